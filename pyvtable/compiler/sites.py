"""A *site* is a place where compiled code raises, or asks Python for something, with a few words.
This turns those words back into Python's values, and an error's record into its exception."""

import copy
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, TracebackType
from typing import Any, NamedTuple

from pyvtable.compiler.ir import INT, REAL, Op
from pyvtable.compiler.location import Location
from pyvtable.compiler.lowering import values
from pyvtable.compiler.lowering.contents import boxed
from pyvtable.compiler.lowering.values import Value
from pyvtable.core import address_of, ffi, immortalise, lib, object_at, strided_at
from pyvtable.errors import without_our_frames
from pyvtable.memory.views import SINGLE, is_foreign
from pyvtable.structs.strided import Strided
from pyvtable.types.base import NativeType


class Site(NamedTuple):
    location: Location
    shape: Value | None = None  # of the exception, or of the call. None if errors only pass here.
    cls: type | None = None  # of the exception, unless only Python can tell
    result: NativeType | None = None  # of the call


def can_box(value: Value) -> bool:
    functions = values.Code | values.Bound | values.Closure
    return not isinstance(value, functions | values.Inherited | values.Generator | values.Poly)


def evaluate(sites: Sequence[Site], index: int, words: Any) -> Any:
    def take(reg: Op) -> Any:
        word = next(remaining)
        if reg.type is INT:  # as three, so that every width and sign fits
            return word + (next(remaining) << 64) - ((next(remaining) & 1) << 128)
        return struct.unpack("d", struct.pack("Q", word))[0] if reg.type is REAL else word

    shape = sites[index].shape
    assert shape is not None
    remaining: Iterator[int] = map(words.__getitem__, range(sys.maxsize))
    return _box(values.transform(shape, take), sites)


def _box(value: Any, sites: Sequence[Site]) -> Any:
    """`value` has numbers in place of its registers."""
    match value:
        case values.Static():
            return value.value
        case values.Flag():
            return bool(value.reg)
        case values.Int() if value.enum is not None:
            try:
                return value.enum(value.reg)
            except ValueError:  # it came from C
                return value.reg
        case values.Int() | values.Real():
            return value.reg
        case values.Complex():
            return complex(value.real, value.imag)  # type: ignore[call-overload]
        case values.Mixed():
            return value.whole if value.is_int else value.real
        case values.Text():
            text = ffi.cast("char *", value.address)
            return ffi.string(text).decode("utf-8", "surrogateescape") if text else None
        case values.Group():
            return (list if value.is_list else tuple)(_box(each, sites) for each in value.items)
        case values.Container():
            return boxed(value.contents, value.address, value.const, lambda each: _box(each, sites))  # type: ignore[arg-type]
        case values.Entries():
            return getattr(_box(value.box, sites), value.how)()
        case values.Either():
            return _box(value.options[value.tag], sites)  # type: ignore[call-overload]
        case values.Deferred():
            arguments = _box(value.arguments, sites)
            count = len(arguments) - len(value.names)
            named = dict(zip(value.names, arguments[count:], strict=True))
            return value.function.value(*arguments[:count], **named)
        case values.Caught():
            return exception_of(sites, ffi.cast("pv_error *", value.error))
    return _box_view(value)


def _box_view(value: Any) -> Any:
    if isinstance(value, values.Range):
        return range(value.start, value.stop, value.step or 1)  # type: ignore[call-overload]
    if isinstance(value, values.Iterated):
        return "<iterator>"
    element, address = getattr(value.target, "element", value.target), value.address
    if isinstance(value, values.Span):
        element = value.target
    if isinstance(value, values.Grid):
        axes: Any = [each.reg for each in (*value.shape.items, *value.strides.items)]  # type: ignore[attr-defined]
        return strided_at(Strided(element, len(axes) // 2, value.const), address, *axes)
    if isinstance(value, values.Span) and value.stride is not None:
        view = strided_at(Strided(element, 1, value.const), address, value.length, value.stride)
    elif isinstance(value, values.Span):
        view = element.at(address, value.length, value.const, None)
    else:
        length = getattr(value.target, "length", SINGLE)
        view = element.at(address, length, value.const, None) if address else None
    if view is None or not is_foreign(view):
        return view
    is_opaque = getattr(getattr(element, "options", None), "opaque", False)
    return view if is_opaque else copy.copy(view)  # it may outlive the stack that it is on


def exception_of(sites: Sequence[Site], error: Any) -> BaseException:
    """A record's exception, which is made once, with the frames that it has passed since."""
    made, pending = {}, [error]
    for each in pending:
        if each and each not in made:
            made[each] = _own_exception(sites, each)
            pending += each.cause, each.context
    for each, exception in made.items():
        if each.context and exception.__context__ is None and made[each.context] is not exception:
            exception.__context__ = made[each.context]
        if each.hides_context:
            exception.__cause__ = made.get(each.cause)
        each.cause, each.context, each.hides_context = ffi.NULL, ffi.NULL, False
    for link in pending[1:]:  # the exceptions hold them now
        lib.pv_release_error(link)
    return made[error]


def link_again(exception: BaseException, handled: BaseException | None, *cause: Any) -> None:
    """What `raise` does to an exception that has been raised before."""
    if cause:
        exception.__cause__ = None if cause[0] is None else as_exception(cause[0])
    if handled is None or handled is exception:
        return
    link, seen = handled, set()
    while link.__context__ is not None and id(link) not in seen:
        seen.add(id(link))
        if link.__context__ is exception:
            link.__context__ = None
        link = link.__context__ or link
    exception.__context__ = handled


def _own_exception(sites: Sequence[Site], error: Any) -> BaseException:
    exception: BaseException
    if error.object:
        exception = without_our_frames(object_at(address_of(error.object)))
    elif error.site == lib.PV_NO_SITE:
        return (
            SystemExit() if error.is_reported else MemoryError("compiled code ran out of memory.")
        )
    else:
        try:
            exception = as_exception(evaluate(sites, error.site, error.words))
        except Exception as problem:
            exception = without_our_frames(problem)
        immortalise(exception)  # until the record is released
        error.object = ffi.cast("void *", id(exception))
    for index in range(error.depth):
        location = sites[error.frames[index]].location
        if not location.is_ours:
            frame = _frame_at(location)
            exception.__traceback__ = TracebackType(
                exception.__traceback__, frame, frame.f_lasti, location.line
            )
    error.depth = 0
    return exception


def as_exception(thing: Any) -> BaseException:
    made = thing() if isinstance(thing, type) else thing
    if not isinstance(made, BaseException):
        return TypeError("exceptions must derive from BaseException")
    return made


def _blank() -> Iterator[None]:
    yield


def _frame_at(location: Location) -> FrameType:
    """A frame of no consequence, which a traceback shows as the user's line."""
    theirs, units = location.function.__code__, len(_blank.__code__.co_code) // 2
    same_line_no_columns = bytes([0x80 | 13 << 3, 0])
    code = _blank.__code__.replace(
        co_filename=theirs.co_filename,
        co_name=theirs.co_name,
        co_qualname=theirs.co_qualname,
        co_firstlineno=location.line,
        co_linetable=same_line_no_columns * units,
    )
    generator = FunctionType(code, location.function.__globals__)()
    frame: FrameType = generator.gi_frame
    generator.close()  # here, since its finalizer could not pass Ctrl-C on
    return frame


def as_python_would(function: Callable[..., object], fallback: BaseException) -> Callable[..., Any]:
    """Makes the exception that `function` raises on the same values, or else `fallback`."""

    def make(*arguments: object) -> BaseException:
        try:
            function(*arguments)
        except Exception as error:
            return error.with_traceback(None)
        return copy.copy(fallback)

    vars(make).update(function=function, fallback=fallback)  # for an export
    return make
