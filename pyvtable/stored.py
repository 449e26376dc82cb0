"""The functions that pickles name. They keep their names and arguments in every later release.

Objects are pickled by class and field name, and never by address. Version 1:

- A type is a `spec`: a scalar's code, a class, or a tuple that starts with a word such as "Ptr".
- A view is `restore_view`, and then `fill` with a `schema`, `data`, `values` and its attributes.
  The schema is the element's size and, for each leaf, (path of names and indices, spec, offset,
  size). The data is their little-endian bytes with pointers and slots zeroed. The values map each
  pointer leaf's path to its targets, one an element.
- A container's state is its enums' members, no data, and a column for each leaf of an item.
- A view into another object is that object and a path, so that aliases stay aliases.

Version 2 adds linked objects without nesting: each is restored empty where it is first met, and
filled later by `fill_next`. `fill_first` fills the one that led to them. Its schema may go
on with the names of the `Py` fields, and each enum's members. A pointer in a union has a target
only where it was the live member, and is otherwise left as the data has it. The spec of an object
with a flexible array is ("sized", class, length).

A class that cloudpickle sends by value is no part of the format: as with any such class, both ends
need the same versions of Python and of this package.
"""

from pyvtable.functions.pointer import restore_pointer
from pyvtable.jobs.pickling import restore_job
from pyvtable.structs.graphs import fill_first, fill_next
from pyvtable.structs.matrix import restore_matrix
from pyvtable.structs.pickling import fill, restore_alias, restore_view
from pyvtable.structs.polyarray import fill_polyarray, restore_polyarray

__all__ = [
    "fill",
    "fill_first",
    "fill_next",
    "fill_polyarray",
    "restore_alias",
    "restore_job",
    "restore_matrix",
    "restore_pointer",
    "restore_polyarray",
    "restore_view",
]
