"""What each site raises, as pieces that host/messages.c can put together with no Python.

What it cannot show is `...`, and a message that is nothing else is the line of source.
"""

import contextlib
import itertools
import linecache
import math
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyvtable.compiler import sites
from pyvtable.compiler.ir import INT, Op
from pyvtable.compiler.lowering import errors, text, values
from pyvtable.compiler.lowering.values import Deferred, Int, Real, Static
from pyvtable.compiler.sites import Site

_SPEC = re.compile(r"(<(?=[1-9])|>?)([+ ]?0?\d{0,3})(\.\d{1,3})?([a-zA-Z]?)")
_FIRST_SAMPLE = 7_123_456_789_012_345_671 * 3  # too large for any type


class Piece(NamedTuple):
    kind: str  # a pv_piece_kind
    text: str | None = None
    word: Any = 0  # the position of its first, which stands in place of a register


class Raises(NamedTuple):
    cls: type
    message: tuple[Piece, ...]


def _literal(words: str) -> Piece:
    return Piece("PV_LITERAL", words)


_UNKNOWN = _literal("...")


def can_run(site: Site) -> bool:
    """For one that would be given to Python at once."""
    assert isinstance(site.shape, Deferred)
    return site.shape.function.value in (text._carry, errors._raise, sites.link_again)


def raised_at(site: Site) -> Raises | None:
    if site.shape is None:
        return None
    shape = _numbered(site.shape)
    function = shape.function.value if isinstance(shape, Deferred) else None
    if function is sites.link_again:
        return None
    if function is text._carry:
        return Raises(text._Carrier, tuple(_shown(shape.arguments.items[0])))
    cls, message = _exception(
        shape.arguments.items[0] if function is errors._raise else shape, site.cls
    )
    if message == (_UNKNOWN,):
        code, line = site.location.function.__code__, site.location.line
        source = linecache.getline(code.co_filename, line).strip()
        message = (_literal(f"in `{source}`" if source else f"in {code.co_qualname}"),)
    return Raises(cls, message)


def _numbered(shape: values.Value) -> Any:
    """With the position of each register's first word in its place."""
    count = 0

    def take(reg: Op) -> int:
        nonlocal count
        first, count = count, count + (3 if reg.type is INT else 1)
        return first

    return values.transform(shape, take)


def _made(value: Any) -> BaseException:
    try:
        return sites.as_exception(sites._box(value, ()))
    except Exception as problem:
        return problem


def _exception(value: Any, known: type | None) -> Raises:
    function: Any = value.function.value if isinstance(value, Deferred) else None
    if not values.registers(value):
        if not (function is None or errors.is_exception_class(function) or _is_ours(function)):
            return Raises(
                known or RuntimeError, (_UNKNOWN,)
            )  # a call that is refused, if it is used
        made = _made(value)
        return Raises(type(made), (_literal(str(made)),))
    if errors.is_exception_class(function):
        return Raises(function, tuple(_shown(value)))
    if fallback := getattr(function, "fallback", None):
        is_apt = type(fallback) is (known or type(fallback)) and str(fallback)
        usual = _literal("math domain error") if function.function is math.sqrt else _UNKNOWN
        return Raises(known or type(fallback), (_literal(str(fallback)) if is_apt else usual,))
    return (_is_ours(function) and _by_example(value, known)) or Raises(
        known or RuntimeError, (_UNKNOWN,)
    )


def _is_ours(function: Any) -> bool:
    """Whether it only words one of our own checks."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.startswith(
        ("pyvtable.compiler.", "pyvtable.refusals", "pyvtable.errors", "pyvtable.structs.matrix")
    )


def _by_example(call: Deferred, known: type | None) -> Raises | None:
    """Has the message made for numbers that nothing else in it looks like, and finds those."""
    pieces: dict[str, Piece] = {}
    samples, given = itertools.count(_FIRST_SAMPLE, 1001), []
    for each in call.arguments.items:
        if isinstance(each, Int | Real):
            sample = next(samples) * (1e100 if isinstance(each, Real) else 1)
            (pieces[repr(sample)],) = _shown(each)
            if isinstance(each, Int):
                (pieces[f"{sample:,}"],) = _shown(each, ",")
            each = Static(sample)
        elif values.registers(each):
            return None
        given.append(each)
    made = _made(values.changed(call, arguments=values.Group(tuple(given))))
    parts = re.split(f"({'|'.join(map(re.escape, pieces))})", str(made))
    if not isinstance(made, known or BaseException) or any(
        re.search(r"[\d,]{20}", x) for x in parts[::2]
    ):
        return None
    return Raises(type(made), tuple(pieces.get(each) or _literal(each) for each in parts if each))


def _shown(value: Any, spec: str = "", is_repr: bool = False) -> Iterator[Piece]:
    match value:
        case Static(constant):
            yield _literal(
                format(repr(constant) if is_repr else constant, spec)
                if spec
                else (repr if is_repr else str)(constant)
            )
        case values.Flag() if not spec:
            yield Piece("PV_TRUTH", None, value.reg)
        case Int() if spec in (",", ",d"):
            yield Piece("PV_GROUPED", None, value.reg)
        case Int() if spec in ("#x", "#o"):
            yield Piece("PV_WHOLE", f"0{spec[1]}%ll{spec[1]}", value.reg)
        case Int():
            yield Piece("PV_WHOLE", _for_printf(spec, "dxXo", "ll"), value.reg)
        case Real():
            yield Piece("PV_REAL", _for_printf(spec, "feEgG"), value.reg)
        case values.Mixed():
            yield Piece("PV_EITHER_NUMBER", _for_printf(spec, "feEgG"), value.is_int)
        case values.Text():
            padding = re.fullmatch(r"([<>]?)([1-9]\d{0,2})s?", spec)
            width = padding and "-" * (padding[1] != ">") + padding[2]
            yield Piece("PV_QUOTED" if is_repr else "PV_STRING", width, value.address)
        case values.Caught():
            yield Piece("PV_MESSAGE", None, value.error)
        case values.Group(items):
            yield _literal("[" if value.is_list else "(")
            for index, each in enumerate(items):
                yield from (*[_literal(", ")] * bool(index), *_shown(each, is_repr=True))
            yield _literal("]" if value.is_list else ",)" if len(items) == 1 else ")")
        case Deferred() if is_repr and not errors.is_exception_class(value.function.value):
            yield from (_literal("'"), *_result_of(value), _literal("'"))
        case Deferred():
            yield from _result_of(value)
        case _:
            yield _UNKNOWN


def _result_of(call: Any) -> Iterator[Piece]:
    function, given = call.function.value, call.arguments.items
    if function in (text.joined, operator.add, operator.iadd, text._carried):
        yield from (piece for each in given for piece in _shown(each))
    elif function is format and all(isinstance(each, Static) for each in given[1:]):
        yield from _shown(given[0], *(each.value for each in given[1:]))
    elif function is operator.mod and isinstance(getattr(given[0], "value", 0), str):
        yield from _interpolated(given[0].value, given[1])
    elif function in (str, repr, ascii) and len(given) == 1:
        yield from _shown(given[0], is_repr=function is not str)
    elif function is hex and isinstance(given[0], Int):
        yield Piece("PV_WHOLE", "0x%llx", given[0].reg)
    elif function is getattr and given[1] == Static("__name__") and _is_class_of_error(given[0]):
        yield Piece("PV_TYPE_NAME", None, given[0].arguments.items[0].error)
    elif errors.is_exception_class(function) and errors._plain_class(call) and len(given) == 1:
        yield from _shown(given[0], is_repr=issubclass(function, KeyError))
    elif errors.is_exception_class(function) and errors._plain_class(call):
        yield from _shown(call.arguments) if given else ()
    else:
        yield _UNKNOWN


def _interpolated(template: str, given: Any) -> list[Piece]:
    """For `template % given`."""
    is_tuple = isinstance(given, values.Group) and not given.is_list
    rest, pieces = list(given.items) if is_tuple else [given], []
    for index, part in enumerate(re.split(r"(%[^a-zA-Z%]*.)", template)):
        if index % 2 == 0 or part == "%%":
            pieces.append(_literal(part.replace("%%", "%")))
            continue
        if not rest or re.search(r"[(*]", part):
            return [_UNKNOWN]
        value, spec, letter = rest.pop(0), part[1:-1], part[-1]
        if isinstance(value, Static):
            with contextlib.suppress(TypeError, ValueError):
                value = Static(part % (value.value,))
            pieces += _shown(value)
        elif letter in "sra":
            width = spec.replace("-", "<") if "-" in spec else spec and f">{spec}"
            pieces += _shown(value, width, is_repr=letter != "s")
        else:
            pieces += _shown(value, spec + letter.replace("i", "d"))
    return pieces


def _is_class_of_error(value: Any) -> bool:
    is_class = isinstance(value, Deferred) and value.function.value is type
    return is_class and isinstance(value.arguments.items[0], values.Caught)


def _for_printf(spec: str, letters: str, length: str = "") -> str | None:
    """None, which shows the number plainly, unless printf has the same form."""
    if not (spec and (match := _SPEC.fullmatch(spec))):
        return None
    side, width, precision, letter = match.groups("")
    width = "-" * (side == "<") + width
    letter = letter or ("d" if length else "g" if precision else "")
    return f"%{width}{precision}{length}{letter}" if letter and letter in letters else None
