"""`give` and `release`: what C may keep."""

from typing import TypeVar

from pyvtable.core import View, given_buffers, lend
from pyvtable.errors import describe
from pyvtable.functions.callbacks import identity
from pyvtable.functions.pointer import Handle
from pyvtable.memory.given import end_if_placed, give_view, given, giving, keep_for_c, stop_keeping
from pyvtable.types.opaque import copy_of_text, view_of_anything

T = TypeVar("T")


def give(thing: T) -> T:
    """Keeps a struct, array, buffer or text alive for C, and returns it.

    It lasts until `release(thing)`, or until C has called a slot marked as its destructor.
    """
    if isinstance(thing, Handle):
        thing._hand_over()
    elif isinstance(thing, View):
        give_view(thing)
    elif not callable(thing):  # passing a function gives it anyway
        with giving:
            view = given_buffers.get(id(thing))
            if view is None:
                is_text = isinstance(thing, str | bytes)
                view = copy_of_text(thing) if is_text else view_of_anything(thing)  # type: ignore[arg-type]
            lend(view)
            keep_for_c(id(thing), thing, view)
            given_buffers[id(thing)] = view
    return thing


def release(thing: object) -> None:
    """Says that C has let go of a function or of something passed through `give`.

    A function that went to C twice needs two releases. A `FunctionPointer` needs one.
    """
    if isinstance(thing, Handle):
        target = thing._function.target
        # One that was read from a field stands for whichever of its kind has gone to C.
        is_for_another = (
            thing._is_temporary and id(thing) not in given and identity(target) in given
        )
        thing._release()
        if not is_for_another:
            return
        thing = target
    with giving:
        record = given.get(key := identity(thing))
        if record is None:
            raise ReferenceError(
                f"cannot release {describe(thing)}: C does not hold it. It was released already, "
                "or only lent for a call."
            )
        if not record.count:
            next(reversed(record.pointers.values()))._release()
            return
        record.count -= 1
        if record.count:
            return
        kept = stop_keeping(key)
    if isinstance(thing, View):
        end_if_placed(thing)
    del kept
