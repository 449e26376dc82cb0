"""`raise` and `except`, on the records of native/raised.h."""

from typing import Any, NoReturn

from pyvtable.compiler.ir import FALSE, FLAG, INT, NOTHING, NULL, POINTER, TRUE, Op
from pyvtable.compiler.lowering import text
from pyvtable.compiler.lowering.frame import HANDLING, Frame
from pyvtable.compiler.lowering.joins import shape_of
from pyvtable.compiler.lowering.unit import CODE
from pyvtable.compiler.lowering.values import (
    NONE,
    Caught,
    Deferred,
    Either,
    Static,
    Value,
    deferred,
    registers,
    within,
)
from pyvtable.compiler.sites import Site, as_exception, link_again


def is_exception_class(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, BaseException)


def _raise(thing: Any) -> NoReturn:
    raise as_exception(thing)


def _plain_class(value: Value) -> type | None:
    """Its class, if that is sure and making it can do nothing else."""
    cls: Any = (
        value.function.value if isinstance(value, Deferred) else getattr(value, "value", None)
    )
    if isinstance(cls, BaseException):
        return type(cls)
    has_names = isinstance(value, Deferred) and value.names
    if not is_exception_class(cls) or cls is OSError or has_names:
        return None
    is_own = any(
        "__init__" in vars(each) or "__new__" in vars(each)
        for each in cls.__mro__
        if each.__module__ != "builtins"
    )
    return None if is_own else cls


def _record(frame: Frame, value: Value) -> Value:
    """A new reference to a record of it, with this line in its traceback."""
    if isinstance(value, Caught):
        error = frame.routine("pv_retain_error", POINTER, value.error)
    elif not (
        isinstance(value, Deferred)
        or _plain_class(value)
        or is_exception_class(getattr(value, "value", 0))
    ):
        frame.wrong_type(value, f"only an exception can be raised, not {value}.")
    elif _can_wait(value):
        regs = registers(value)
        site = frame.unit.site(Site(frame.location, shape_of(value), _plain_class(value)))
        count = sum(3 if reg.type is INT else 1 for reg in regs)
        return Caught(
            frame.routine("pv_raise", POINTER, site, frame.emit("words", POINTER, *regs), count)
        )
    else:
        error, _ = frame.run_in_python(deferred(_raise, value))
    return Caught(
        frame.routine("pv_trace", POINTER, error, frame.unit.site(Site(frame.location), "passes"))
    )


def _can_wait(value: Value) -> bool:
    holds_record = any(isinstance(part, Caught) for part in within(value))
    return bool(_plain_class(value)) and not holds_record and not text.may_change(value)


def throw(frame: Frame, value: Value, cause: Value | None) -> NoReturn:
    frame.check_boxable(value)
    if cause is None and _can_wait(value):
        frame.raise_if(TRUE, value, _plain_class(value))
        frame.end()
    error: Any = frame.split(value, lambda own: _linked_record(frame, own, cause))
    frame.leave(error.error)


def _linked_record(frame: Frame, value: Value, cause: Value | None) -> Value:
    def link_in_python(handled: Value) -> Value:
        is_news = TRUE if cause else FALSE
        if isinstance(handled, Caught) and isinstance(value, Caught):
            is_news = frame.either(is_news, frame.compare("ne", handled.error, value.error))
        if is_news is not FALSE:
            with frame.when(is_news):
                text.run(frame, deferred(link_again, value, handled, *filter(None, [cause])))
        return NONE

    def link(own: Value) -> Value:
        earlier: Any = Caught(NULL) if own == NONE else own
        if not isinstance(earlier, Caught):
            earlier = _record(frame, own)
        frame.routine("pv_set_cause", NOTHING, error.error, earlier.error)
        if earlier is not own:
            frame.routine("pv_release_error", NOTHING, earlier.error)
        return NONE

    if isinstance(value, Caught):
        frame.split(frame.variables.get(HANDLING, NONE), link_in_python)
    error: Any = _record(frame, value)
    if cause is not None and not isinstance(value, Caught):
        frame.split(cause, link)
    return error  # type: ignore[no-any-return]


def throw_again(frame: Frame, value: Value) -> NoReturn:
    if not isinstance(value, Caught):
        frame.refuse("a bare `raise` compiles only inside `except`. Name the exception.")
    frame.leave(frame.routine("pv_retain_error", POINTER, value.error))


def matches(frame: Frame, caught: Caught, classes: Value) -> Op:
    pending, found = [getattr(classes, "value", None)], FALSE
    for cls in pending:
        if isinstance(cls, tuple):
            pending += cls
        elif not (isinstance(classes, Static) and isinstance(cls, type)):
            frame.refuse(f"`except` takes a class or a tuple of them, not {classes}.")
        else:
            is_it = frame.routine(
                "pv_error_is", FLAG, frame.link(CODE), caught.error, frame.object(cls)
            )
            found = frame.either(found, is_it)
    return found


def keep(frame: Frame, key: object, value: Value) -> None:
    """For a variable, which may outlast the handler."""
    if isinstance(value, Either) and any(isinstance(part, Caught) for part in within(value)):
        frame.split(value, lambda own: keep(frame, key, own) or NONE)  # type: ignore[func-returns-value]
        return
    for index, part in enumerate(each for each in within(value) if isinstance(each, Caught)):
        frame.hold((key, index), frame.routine("pv_retain_error", POINTER, part.error))
