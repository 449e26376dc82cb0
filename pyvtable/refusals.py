"""The wording for the C in native/python/, which calls these by name.

Most return the exception that it is to raise. The rest name a place, for `locate` to put in front.
"""

import contextlib
import inspect
import itertools
import os
import sys
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NoReturn

from pyvtable.errors import (
    BAD_VALUE,
    MOST_NOTES,
    CastError,
    UnboundError,
    describe,
    first_few,
    located,
    mismatch,
    suggestion,
)
from pyvtable.errors import LeftOut as LeftOut
from pyvtable.errors import Unwinding as Unwinding
from pyvtable.errors import foremost as foremost
from pyvtable.hidden_fields import guard_numpy as guard_numpy

# Places.


def locate(error: BaseException, where: str) -> None:
    if isinstance(error, BAD_VALUE):
        located(error, where)


def named(where: str) -> str:
    return where


def item(index: int) -> str:
    return f"item {index}"


def element(array: Any, index: object) -> str:
    return (
        f"{array._pv_type.name}, element {index if isinstance(index, slice) else describe(index)}"
    )


def cell_value(kind: Any) -> str:
    return f"Ptr[{kind.name}].value"


def cell_item(kind: Any, index: object) -> str:
    return f"Ptr[{kind.name}], element {describe(index)}"


def argument(function: str, names: Sequence[str] | None, index: int) -> str:
    return f"{function}, argument {names[index] if names and index < len(names) else index + 1}"


def result(function: str) -> str:
    return f"{function}, result"


def result_of(function: str) -> str:
    return f"the result of {function}"


def called_from_c(function: str) -> str:
    return f"{function}, called from C"


# Views.

_EXPIRIES = (  # by pv_expiry
    "",
    "it was C's, lent to a callback that has returned. Keep copy.copy of it instead.",
    "it was in C's memory, and its destructor has run or it has been released.",
    "its element was removed from the PolyArray.",
    "its PolyArray has changed size since. Call .of(Class) again.",
)

IN_USE = (
    "another thread is changing this container, or a comparison of its items has. Give each thread "
    "its own, or let one finish first."
)
GLOBAL_IS_TESTED = "a C global is a Ptr to its value, and is never NULL. Test its .value."
NOT_A_COMPLEX = "It is a struct, not a C complex type. Build one from .real and .imag."
NAN_KEY = "NaN equals nothing, so it cannot be a key or be sorted. Check it with math.isnan."
REPLACED = (
    "its element has been replaced, so it is the old value and cannot be written. Index again "
    "for the new one, or write to copy.copy of it."
)


def not_its_value(cell: object) -> str:
    return f"{cell} is a pointer, not the number in it. Use its .value."


def expired(view: Any, expiry: int) -> Exception:
    return ReferenceError(f"this {view._pv_type.name} has expired: {_EXPIRIES[expiry]}")


def read_only(view: Any) -> Exception:
    return TypeError(
        f"this {view._pv_type.name} is read-only, as a Const or a view of immutable bytes. "
        "Use copy.copy for one that can be written."
    )


def replaced(view: Any) -> Exception:
    return ReferenceError(f"this {view._pv_type.name} is out of date: {REPLACED}")


def was_written(is_replaced: bool) -> Exception:
    if is_replaced:
        return ReferenceError(f"native code wrote to a view that is out of date: {REPLACED}")
    return TypeError("C wrote to a read-only buffer, which has been restored. Pass a bytearray.")


def not_a_view(thing: object) -> Exception:
    try:
        memoryview(thing).release()  # type: ignore[arg-type]
    except BAD_VALUE:
        return mismatch("a struct, an array or a Ptr", thing)
    remedy = (
        "A VoidPtr takes the buffer itself. For its address, keep Array.from_buffer(u8, buffer), "
        "and pass that."
    )
    return mismatch("a struct, an array or a Ptr", thing, remedy)


def no_memory(kind: Any, count: int) -> Exception:
    return MemoryError(f"cannot allocate {kind.size * count:,} bytes. Ask for fewer elements.")


def not_there(root: Any, offset: int, kind: Any, length: int) -> Exception:
    name = kind.name if length < 0 else f"Array[{kind.name}] of {length:,}"
    return CastError(
        f"expected {name} at {root._pv_allocation[0] + offset:#x}, but that is byte {offset} of "
        f"{root._pv_description}. Check the pointer and its declared type."
    )


def no_elements(kind: Any, length: int) -> Exception:
    kind.checked_length(length)
    return ValueError(f"there are no {length} elements at NULL. Check the pointer first.")


def null(kind: Any) -> Exception:
    return TypeError(f"expected {kind.name}, got NULL. {kind.remedy(None)}")


def movable(holder: str) -> Exception:
    return TypeError(
        f"{holder} cannot keep an element of a PolyArray, since elements move. Keep the handle "
        "in Python, or make the object outside the PolyArray."
    )


def only_lent(view: Any) -> Exception:
    return TypeError(
        f"a container cannot keep {describe(view)} that C has only lent to a callback. Keep a copy."
    )


def no_address(container: Any) -> Exception:
    return TypeError(f"{describe(container)} has no address, as it moves. Use an Array.")


def container_in_use() -> Exception:
    return RuntimeError(IN_USE)


def nan_key() -> Exception:
    return ValueError(NAN_KEY)


def item_of(container: Any) -> str:
    return f"an item of {container.name}"


def key_of(container: Any) -> str:
    return f"a key of {container.name}"


def not_dense() -> Exception:
    return BufferError("a slice with a step is not contiguous. Use copy.copy for one that is.")


def unwritable_bytes(view: Any, is_const: bool) -> Exception:
    reason = "it is read-only" if is_const else "it holds pointers or slots"
    return BufferError(f"cannot write the bytes of {view._pv_description}: {reason}.")


def as_numpy(view: Any, arguments: tuple[Any, ...], named: dict[str, Any] | None) -> Any:
    return sys.modules["numpy"].array(memoryview(view), *arguments, **(named or {}))


# Structs.


def not_constructible(cls: type) -> Exception:
    return TypeError(f"{cls.__name__} cannot be constructed until its class statement has ended.")


def bad_fields(kind: Any, count: int, names: Sequence[str] | None) -> Exception:
    if count > len(kind.positional):
        return TypeError(
            f"{kind.name}() takes at most {len(kind.positional)} positional arguments "
            f"({', '.join(kind.positional)}), but got {count}."
        )
    for name in names or ():
        if name in kind.positional[:count]:
            return TypeError(f"{kind.name}() got {name} both by position and by name.")
        if name not in kind.fields:
            return TypeError(f"{kind.name} has no field {name!r}. {suggestion(name, kind.fields)}")
    raise AssertionError(kind)


def overlapping(kind: Any, one: str, other: str) -> Exception:
    if kind.options.union:
        return TypeError(f"{kind.name} is a union, so give it one field, not {one} and {other}.")
    return TypeError(f"{kind.name}.{one} and {other} share their bytes, so give it one of them.")


def another_member(field: str, word: int) -> Exception:
    return ValueError(
        f"{field} holds {word:#x}, which is no address. Its union holds another member, so read "
        "that one."
    )


UNKNOWN_LENGTH = (
    "only C knows how long this flexible array is. Name the field that counts it, as in "
    'field(length="count"), or use Array.at on it.'
)


def unknown_length() -> Exception:
    return TypeError(UNKNOWN_LENGTH)


def miscounted(count: int, room: int) -> Exception:
    there = f", but there is room for {room:,}" * (room >= 0)
    return ValueError(f"its count is {count:,}{there}. Correct the count, or make a larger one.")


def no_such_field(kind: Any, name: str) -> Exception:
    if name in kind.methods:
        return AttributeError(
            f"{kind.name}.{name} is a virtual method. Override it in a subclass, or use a "
            "FunctionPointer field for a function that changes."
        )
    if name == "__class__":
        return AttributeError("an object's class is its layout. Use ref_to_ref or downcast.")
    return AttributeError(
        f"{kind.name} has no field {name!r}. {suggestion(name, kind.fields)} Declare "
        f"`{name}: Py[...]` for an attribute that only Python sees."
    )


def not_set(field: str) -> Exception:
    return AttributeError(f"{field} is not set. Assign it, or give it a default.")


def no_attributes(field: str) -> Exception:
    return AttributeError(f"{field} is Py[...], which only an object made in Python can keep.")


def not_deletable(field: str) -> Exception:
    return AttributeError(f"{field} cannot be deleted. Assign it instead.")


def does_not_fit_chars(kind: Any, value: object, size: int, room: int) -> Exception:
    if size < 0:
        return mismatch(f"text ({kind.name})", value, "Use str().")
    return ValueError(
        f"{kind.name} holds {room} bytes and no NUL among them, and this is {size}. Shorten it."
    )


# Arrays.


def bad_index(index: object) -> Exception:
    remedy = "To pick several, use a comprehension, or index np.asarray(items)."
    is_several = isinstance(index, list) or hasattr(index, "shape")
    return mismatch("an integer or a slice as an index", index, remedy * is_several)


def outside(array: Any, index: Any) -> Exception:
    return IndexError(f"index {describe(index.__index__())} is outside an {array._pv_type.name}.")


def beyond(kind: Any, index: Any, low: int, end: int) -> Exception:
    return IndexError(
        f"index {describe(index.__index__())} is outside the memory of this Ptr[{kind.name}], "
        f"which has indices {low:,} to {end - 1:,}."
    )


def no_longer_in_place(kind: Any) -> Exception:
    return ReferenceError(
        f"this {kind.name} no longer points into its array, as that element has been replaced. Use "
        "the array, or its new element. For the old value, use copy.copy of it."
    )


def not_replaceable(kind: Any) -> Exception:
    return TypeError(
        f"a {kind.name} cannot be replaced through a pointer. Set its fields, or slice the pointer "
        "to an array, as [:count], and use that from then on."
    )


def endless_slice() -> Exception:
    return ValueError("a pointer has no length, so slice it forwards and to a stop, as [:count].")


def nothing_at_null() -> Exception:
    return ValueError("there is nothing at NULL. Check the pointer first.")


def too_few_bytes(length: int, room: int) -> Exception:
    return IndexError(f"expected {length:,} bytes there, but that object has only {room:,} left.")


def not_by_columns() -> Exception:
    return BufferError("an array of several dimensions lies by rows, not by columns. Copy it.")


def cannot_resize() -> Exception:
    return TypeError("an array cannot resize. Make another, or use a PolyArray.")


def items_for(value: object, length: int) -> Sized:
    """What is assigned to `length` elements, if it is as many."""
    if not isinstance(value, Iterable):
        raise mismatch(f"an iterable of {length} elements", value)
    items = value if isinstance(value, Sized) else list(itertools.islice(value, length + 1))
    if len(items) != length:
        raise ValueError(f"expected {length} elements, got {len(items)}. An array cannot resize.")
    return items


def ambiguous_slice() -> Exception:
    return ValueError(
        "this slice was taken before it was assigned over, so it could mean either value. Take "
        "copy.copy(view) beforehand for the old one, or slice again for the new one."
    )


def not_an_item(base: Any, item: object) -> Exception:
    return mismatch(f"a {base.name}", item)


def not_of_base(base: Any, kind: Any) -> Exception:
    return TypeError(f"expected a {base.name} or a subclass of it, got {kind.name}.")


def not_an_element(kind: Any) -> Exception:
    return ValueError(
        f"this {kind.name} is not an element of this PolyArray. Pass the handle that append() or "
        "iteration gave, not the object that was copied in."
    )


def in_use(kind: Any) -> Exception:
    return BufferError(
        f"cannot add or remove a {kind.name} while a NumPy view, a job or a native call is using "
        "them. Delete the view, or wait until the call returns."
    )


def in_pieces(kind: Any) -> Exception:
    return BufferError(
        f"the elements of {kind.name} are not side by side until the call or job that added to "
        "them has returned. Loop over the PolyArray."
    )


def read_only_polyarray() -> Exception:
    return TypeError("this PolyArray is read-only, as a Const. Annotate it without that.")


def changed_size() -> Exception:
    return RuntimeError("the PolyArray changed size during iteration. Loop over list(it).")


# Calls.


def wrong_count(name: str, signature: Any, count: int, keywords: Iterable[str] | None) -> Exception:
    wanted = len(signature.parameters)
    got = " and ".join([str(count), *(f"{keyword}=" for keyword in keywords or ())])
    arguments = "1 argument" if wanted == 1 else f"{wanted} arguments"
    return TypeError(f"{name} takes {arguments}, by position, but got {got}.")


def bad_arguments(entry: Any, count: int, keywords: Sequence[str] | None) -> Exception:
    names, defaults = entry._pv_names, entry._pv_defaults
    defaults = [inspect.Parameter.empty] * (len(names) - len(defaults)) + list(defaults)
    defaults = [inspect.Parameter.empty if each is NotImplemented else each for each in defaults]
    ways = [inspect.Parameter.POSITIONAL_OR_KEYWORD] * entry._pv_positional
    triples = itertools.zip_longest(names, ways, defaults, fillvalue=inspect.Parameter.KEYWORD_ONLY)
    signature = inspect.Signature(
        [inspect.Parameter(name, way, default=default) for name, way, default in triples]  # type: ignore[arg-type]
    )
    takes = f"It takes ({', '.join(names)})."
    for keyword in keywords or ():
        if keyword not in names:
            return TypeError(f"{entry.__qualname__}() has no parameter {keyword!r}. {takes}")
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords or ()))
    except TypeError as error:
        return TypeError(f"{entry.__qualname__}(): {error}. {takes}")
    raise AssertionError(entry)


def not_one_row(kind: Any, rank: int) -> Exception:
    return other_rank(kind.name, 1, rank)


def other_rank(name: str, wanted: int, rank: int) -> Exception:
    remedy = "Pass one row, or all with reshape(-1)" if wanted == 1 else "Reshape it"
    if rank <= 3:
        remedy += f", or annotate it Array{f'{rank}D' * (rank > 1)}[...]"
    return TypeError(f"expected {name}, got {rank} dimension{'s' * (rank > 1)}. {remedy}.")


def code_was_freed() -> Exception:
    return ReferenceError("C called compiled code after its release. Release it later.")


def temporary(function: str, is_container: bool = False) -> Exception:
    if is_container:
        return TypeError(
            f"{function} returned a temporary container to C, which cannot keep it alive. Put it "
            "in a field of a struct, and return that struct through give()."
        )
    return TypeError(
        f"{function} returned a temporary to C, which cannot keep it alive. Return "
        "ByValue[...], or keep the object elsewhere, or pass it through give()."
    )


def kept_buffer(function: str) -> Exception:
    return ReferenceError(
        f"{function} kept a NumPy or buffer view of C's memory, which is valid only until it "
        "returns. Keep a copy instead."
    )


def no_closure(errno: int) -> Exception:
    return OSError(errno, f"cannot make a callback's code: {os.strerror(errno)}")


_TURNED_AWAY = (  # by pv_refusal
    (
        ReferenceError,
        "C called {} after its release, or after the struct that held it was freed. Keep it, or "
        "give() it, until C has let go of it.",
    ),
    (UnboundError, "C called {}, which has no function to run. Give it one first."),
    (ReferenceError, "C called {} for a delegate that is gone, or with the wrong userdata."),
    (TypeError, "{} returned to C, but is annotated NoReturn. Give it a function that raises."),
    (RecursionError, "{} fires itself without end. Unbind it from itself."),
)


def turned_away(name: str, refusal: int) -> Exception:
    error, message = _TURNED_AWAY[refusal]
    return error(message.format(name))


def unbound(delegate: str) -> Exception:
    return UnboundError(f"this {delegate} is unbound. Bind it, or use execute_if_bound.")


def too_many_delegates() -> Exception:
    return MemoryError("there are too many delegates. Release those that C has let go of.")


def listeners_failed(failures: list[Any], is_ended: bool) -> BaseException:
    if not is_ended:
        return ExceptionGroup("listeners failed", failures)
    last: BaseException = failures[-1]
    for earlier in failures[:-1][: max(MOST_NOTES - len(getattr(last, "__notes__", ())), 0)]:
        last.add_note(f"An earlier listener had raised {earlier!r}")
    return last


def did_return(function: str | None) -> Exception:
    return TypeError(f"{function or _UNNAMED} returned, but is annotated NoReturn. Use None.")


# What is printed, as it cannot be raised.


def print_overdue(failures: list[BaseException]) -> None:
    import traceback

    shown, more = first_few(failures)
    lines = [
        "A callback has failed, and C has not returned. To stop a main loop when that happens, "
        "run it in guard(on_error=...).\n",
        *(line for failure in shown for line in traceback.format_exception(failure)),
        f"And {more} more.\n" * bool(more),
    ]
    print(end="".join(lines), file=sys.stderr, flush=True)


_UNNAMED = "a C function"
_CANNOT_GO_ON = (  # by pv_stop_reason
    "{} jumped out of a callback, as longjmp or a C++ exception does, over frames that Python or "
    "compiled code was running. If it only sometimes jumps, use one that returns an error instead. "
    "If it always does, declare it `-> NoReturn`.",
    "{} is annotated NoReturn, but no pyvtable call entered the C that called it, so it has "
    "nowhere to go. Call that C through a Library, on the same thread.",
    "{} returned, but is annotated NoReturn, and the callback that called it has ended. Use None.",
)


def stop(reason: int, function: str | None, waiting: BaseException | None) -> NoReturn:
    import traceback

    with contextlib.suppress(Exception):
        sys.stdout.flush()
    lines = traceback.format_exception(waiting) if waiting else []
    cause = _CANNOT_GO_ON[reason].format(function or _UNNAMED)
    print("".join(lines) + f"pyvtable cannot go on: {cause}", file=sys.stderr, flush=True)
    os._exit(70)  # EX_SOFTWARE, which Windows does not name
