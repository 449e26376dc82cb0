"""Keeping NumPy from writing over the pointers, slots and bit-fields that it sees as padding.

`np.put`, `np.take(out=)` and assignment by a list of indices copy whole records, padding and all,
unless the dtype holds references. NumPy's own selection of some fields from records with objects is
such a dtype, and is what ours must be. No format can ask for one, and NumPy tries `__array__` only
where `memoryview` fails too. So a format carries a mark, and we wrap NumPy's reader of formats.
"""

import sys
from typing import Any

MARK = "0x0x"  # ends a struct that hides something. To any other reader it is no padding at all.

_PLACEHOLDER = "hidden fields"  # no field can have this name


def guard_numpy() -> bool:
    """False if NumPy has not been imported. Formats without the mark are read as before."""
    internal: Any = sys.modules.get("numpy._core._internal") or sys.modules.get(
        "numpy.core._internal"  # before NumPy 2
    )
    read_format = getattr(internal, "_dtype_from_pep3118", None)
    if read_format is None:
        return False

    def read_marked_format(format: str) -> Any:
        if MARK + "}" not in format:
            return read_format(format)
        return _hide(read_format(format.replace(MARK + "}", f"(0)O:{_PLACEHOLDER}:}}")))

    internal._dtype_from_pep3118 = read_marked_format
    return True


def _hide(dtype: Any) -> Any:
    """Takes out the placeholders, at every depth, and leaves their mark on the dtype's flags."""
    if not dtype.hasobject or dtype.kind == "O":
        return dtype
    make = sys.modules["numpy"].dtype
    if dtype.subdtype:
        return make((_hide(dtype.base), dtype.shape))
    whole = make(
        {
            "names": dtype.names,
            "formats": [_hide(dtype[name]) for name in dtype.names],
            "offsets": [dtype.fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
        }
    )
    return whole[[name for name in dtype.names if name != _PLACEHOLDER]]
