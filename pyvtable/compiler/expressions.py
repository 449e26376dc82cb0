"""What attribute access, truth and calls mean, for each kind of value."""

import copy
import enum
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType, ModuleType
from typing import Any, NoReturn, get_origin

from pyvtable.compiler import arithmetic, calls, loops, marshal, mathematics, structs
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.emit import NULL, Reg, pointer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.values import (
    NONE,
    Bound,
    Code,
    Counted,
    Deferred,
    Flag,
    Group,
    Int,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    concrete,
)
from pyvtable.core import addressof
from pyvtable.errors import BAD_VALUE, suggestion
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import declared_by, is_def
from pyvtable.structs.array import Array
from pyvtable.structs.casts import ref_to_ref
from pyvtable.structs.cell import Ptr
from pyvtable.structs.queries import alignof, offsetof, sizeof
from pyvtable.structs.struct import Struct, StructMeta
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method, StaticSlot

_ABSENT = object()


# Attributes.


def get_attribute(frame: Frame, value: Value, name: str) -> Value:
    match value:
        case Ref():
            owner = marshal.present(frame, value, f"reading .{name}", AttributeError)
            field = structs.field_of(frame, owner, name)
            return structs.read_at(frame, owner, *field) if field else _member(frame, owner, name)
        case Code() if name in ("execute", "broadcast"):  # a delegate, which is its address here
            return value
        case Static(None):
            frame.fail(AttributeError, f"'NoneType' object has no attribute {name!r}")
        case Static(ModuleType() | type() | enum.Enum() | tuple() | str() as constant):
            if not hasattr(constant, name):
                frame.refuse(
                    f"{value} has no attribute {name!r}. {suggestion(name, dir(constant))}"
                )
            return marshal.lift(frame, getattr(constant, name))
        case Bound(Static(builtin), Group((Static(cls), Ref() as receiver))) if builtin is super:
            return inherited(frame, cls, receiver, name)
    frame.refuse(
        f"cannot read .{name} of {value}. Compiled code reads structs, and the "
        "constants of modules and classes."
    )


def _lookup(frame: Frame, owner: Ref, name: str) -> Any:
    """A class's own member. Unless it is virtual, no subclass may change it behind our back."""
    kind = owner.target
    if not isinstance(kind, StructType):
        return _ABSENT
    member = inspect.getattr_static(kind.cls, name, _ABSENT)
    member = member if any(name in vars(cls) for cls in kind.cls.__mro__) else _ABSENT
    if not owner.exact and name not in kind.methods:
        pending = type.__subclasses__(kind.cls)
        for subclass in pending:
            pending += type.__subclasses__(subclass)
            if subclass._pv_type.overrides(kind, name) and member is not _ABSENT:
                frame.refuse(
                    f"{subclass.__name__} overrides {kind.name}.{name}, which is not virtual, so "
                    "compiled code cannot tell which to use. Make it a @virtual method or a field."
                )
        if member is not _ABSENT:
            kind.sealed[name] = name_of(frame.location.function)
    return member


def _member(frame: Frame, owner: Ref, name: str) -> Value:
    member, kind = _lookup(frame, owner, name), owner.target
    if member is _ABSENT:
        known = [each for each in dir(kind.cls) if not each.startswith("_")]  # type: ignore[attr-defined]
        frame.refuse(f"{kind.name} has no field or method {name!r}. {suggestion(name, known)}")
    return _bind_member(frame, member, owner, dispatches=True)


def _bind_member(frame: Frame, member: Any, owner: Ref, dispatches: bool) -> Value:
    if isinstance(member, property):
        return call(frame, Static(member.fget), [owner])
    if isinstance(member, StaticSlot):
        place = member.method.slot.place
        return Code(frame.read_slot(owner.address, place), member.method.signature())
    if isinstance(member, staticmethod):
        return Static(member.__func__)
    if is_def(member):
        return Bound(Static(member), owner, dispatches)
    return marshal.lift(frame, member)


def inherited(frame: Frame, cls: type, receiver: Ref, name: str) -> Value:
    """`super().name`."""
    order = receiver.target.cls.__mro__  # type: ignore[attr-defined]
    for base in order[order.index(cls) + 1 :] if cls in order else ():
        if name in vars(base):
            return _bind_member(frame, vars(base)[name], receiver, dispatches=False)
    frame.refuse(f"no base of {cls.__name__} has {name!r}.")


def _super(frame: Frame, cls: Value | None = None, receiver: Value | None = None, /) -> Value:
    function = frame.location.function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if cls is None and "__class__" in cells:
        cls, receiver = Static(cells["__class__"].cell_contents), frame.first_argument
    if cls is None or not isinstance(receiver, Ref):
        frame.refuse("super() needs a method of a Struct.")
    return Bound(Static(super), Group((cls, receiver)), dispatches=False)


def set_attribute(frame: Frame, target: Value, name: str, value: Value) -> None:
    if target == NONE:
        get_attribute(frame, target, name)
    if not isinstance(target, Ref):
        frame.refuse(
            f"cannot set .{name} of {target}. Compiled code writes only to structs and arrays."
        )
    owner, what = (
        marshal.present(frame, target, f"setting .{name}", AttributeError),
        f"{target.target.name}.{name}",
    )
    field = structs.field_of(frame, owner, name)
    if field is not None:
        if isinstance(owner.target, StructType) and owner.target.has_own_setattr():
            frame.refuse(
                f"{owner.target.name} has its own __setattr__, which compiled code would "
                "skip. Use a property."
            )
        structs.write_at(frame, owner, *field, value, what)
    elif isinstance(member := _lookup(frame, owner, name), property) and member.fset:
        call(frame, Static(member.fset), [owner, value])
    else:
        frame.refuse(f"{what} is not a field. {suggestion(name, owner.target.fields)}")  # type: ignore[attr-defined]


def special_method(frame: Frame, value: Value, name: str) -> Value | None:
    """A struct's own `__add__` or the like."""
    if not isinstance(value, Ref) or (member := _lookup(frame, value, name)) is _ABSENT:
        return None
    is_default = member is inspect.getattr_static(Struct, name, None)
    return None if is_default else _member(frame, marshal.present(frame, value, name), name)


# Length, truth and constants.


def _length(frame: Frame, value: Value, /) -> Value:
    if isinstance(known := concrete(value), Group):
        return Static(len(known.items))
    method = special_method(frame, value, "__len__")
    return loops.counted(frame, value).count if method is None else call(frame, method, [])


def truth(frame: Frame, value: Value, /) -> Value:
    match value:
        case Flag():
            return value
        case Static(constant) if not isinstance(constant, list | dict | set):
            return Static(bool(constant))
        case Group(items):
            return Static(bool(items))
        case Int() | Real():
            return Flag(arithmetic.compare(frame, "ne", value, Static(0)))
        case Span() | Counted():
            return truth(frame, _length(frame, value))
        case Code() | Ref() | Text():
            answer, is_present = frame.reserve(1), frame.compare("ne", value.address, NULL)
            frame.store(is_present, answer)
            with frame.when(is_present):
                method = special_method(frame, value, "__bool__") or special_method(
                    frame, value, "__len__"
                )
                if method is not None:
                    frame.store(as_flag(frame, call(frame, method, [])), answer)
                elif isinstance(value, Text):
                    frame.store(frame.compare("ne", frame.load("i8", value.address), 0), answer)
            return Flag(frame.load("i1", answer))
    frame.refuse(f"{value} is neither true nor false in compiled code.")


def as_flag(frame: Frame, value: Value) -> Reg:
    flag = concrete(truth(frame, value))
    assert isinstance(flag, Flag)
    return flag.reg


def fold(function: Callable[..., Any], *operands: Value) -> Value | None:
    """The result where all is constant. What would raise is left to raise when it runs."""
    constants = [each.value for each in operands if isinstance(each, Static)]
    if len(constants) < len(operands) or any(
        isinstance(each, list | dict | set) or hasattr(each, "dtype") for each in constants
    ):
        return None
    is_huge = (
        function in (operator.pow, operator.lshift)
        and isinstance(constants[1], int)
        and constants[1] > 4096
    )
    try:
        result = None if is_huge else function(*constants)
    except (ArithmeticError, LookupError, ValueError, TypeError):
        return None
    return None if result is None or isinstance(result, complex) else Static(result)


# Calls.


def _query(function: Callable[..., int], frame: Frame, thing: Value, /, *rest: Value) -> Value:
    subject = (
        Static(getattr(thing.target, "cls", None))
        if isinstance(thing, Ref) and thing.exact
        else thing
    )
    return fold(function, subject, *rest) or frame.refuse(
        f"give {function.__name__} a native type."
    )


_HANDLERS: dict[object, mathematics.Handler] = {
    **mathematics.HANDLERS,
    **{each: functools.partial(_query, each) for each in (sizeof, alignof, offsetof)},
    bool: truth,
    len: _length,
    super: _super,
    range: loops.make_range,
    enumerate: loops.make_enumerate,
    zip: loops.make_zip,
    reversed: loops.make_reversed,
    copy.copy: structs.copy_of,
    ref_to_ref: structs.reinterpret,
    addressof: structs.address_of,
}
_REMEDIES = {
    "random": "Embed a pyvtable.Random, whose results repeat on any number of threads.",
    "numpy": "Use `math` and a loop.",
    "print": "Store the value in a field, or call a FunctionPointer to a Python function.",
    "isinstance": "Ask the object through a virtual method.",
    "downcast": "Ask the object through a virtual method.",
    "sum": "Add in a loop.",
    "Array": "Make the array in Python, or inline in a local struct.",
}


def call(
    frame: Frame, callee: Value, arguments: Sequence[Value], named: Mapping[str, Value] = {}
) -> Value:
    match callee:
        case Code(address, signature) if signature is not None and not named:
            numbered = {str(index): value for index, value in enumerate(arguments, 1)}
            raws = calls.run_pointer(frame, "this function pointer", address, signature, numbered)
            return calls.lift_result(frame, signature.result, raws, numbered)
        case Bound(Static(function), receiver, dispatches):
            return _call_function(frame, function, [receiver, *arguments], named, dispatches)
        case Static(function):
            return _call_function(frame, function, arguments, named, dispatches=False)
    method = special_method(frame, callee, "__call__")
    if method is None:
        frame.refuse(f"cannot call {callee} this way. Call a typed function pointer by position.")
    return call(frame, method, arguments, named)


def _call_function(
    frame: Frame,
    function: Any,
    arguments: Sequence[Value],
    named: Mapping[str, Value],
    dispatches: bool,
) -> Value:
    handler = _handler_for(function)
    if handler is not None:
        try:
            inspect.signature(handler).bind(frame, *arguments, **named)
        except TypeError as error:
            frame.refuse(
                f"{name_of(function)}() compiles only in its simplest form ({error}). Do the "
                "rest in steps."
            )
        return handler(frame, *arguments, **named)
    if _is_deferrable(function):
        return _defer(function, arguments, named)
    function = next(
        (ours for theirs, ours in mathematics.IN_PRELUDE.items() if theirs is function), function
    )
    declared = declared_by(function) or frame.unit.portable(function)
    if declared is None:
        _refuse_call(frame, function)
    bound = calls.bind(frame, declared.entry, arguments, named)
    try:
        signature = declared.signature()
    except BAD_VALUE as error:
        frame.refuse(str(error))
    if isinstance(declared, Method):
        receiver = arguments[0] if dispatches else None
        if isinstance(receiver, Ref):
            raws = calls.run_virtual(frame, declared, receiver, bound)
        else:
            raws = calls.run_method(frame, declared, bound)
    elif isinstance(declared, Compiled):
        raws = calls.run_compiled(frame, declared, signature, bound)
    else:
        native = declared.implement(signature, 0)
        raws = calls.run_native(frame, native.name, pointer(native.address), signature, bound)
    return calls.lift_result(frame, signature.result, raws, bound)


def _handler_for(function: Any) -> mathematics.Handler | None:
    if isinstance(function, StructMeta):
        return functools.partial(_construct, function)
    if function is Struct.__init__:
        return _initialise
    if get_origin(function) is Ptr:
        return lambda frame, value=NONE: structs.new_cell(frame, function, value)
    if isinstance(function, BuiltinMethodType) and function.__name__ == "at":
        if isinstance(owner := function.__self__, StructMeta):
            return functools.partial(structs.struct_at, owner._pv_type)  # type: ignore[attr-defined]
        if owner is Array:
            return structs.array_at
    return next((handler for known, handler in _HANDLERS.items() if known is function), None)


def _construct(cls: Any, frame: Frame, /, *arguments: Value, **named: Value) -> Value:
    struct = structs.new_struct(frame, cls._pv_type)
    call(frame, Static(cls.__init__), [struct, *arguments], named)
    return struct


def _initialise(frame: Frame, struct: Any, /, *arguments: Value, **named: Value) -> Value:
    structs.set_fields(frame, struct, *arguments, **named)
    finish = special_method(frame, struct, "__post_init__")
    return NONE if finish is None else call(frame, finish, [])


def _is_deferrable(function: Any) -> bool:
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    makes_text = any(function is each for each in (str, repr, format, hex, slice))
    return is_exception or makes_text or isinstance(getattr(function, "__self__", None), str)


def _defer(function: Any, arguments: Sequence[Value], named: Mapping[str, Value]) -> Value:
    count = len(arguments)

    def with_names(*values: object) -> object:
        return function(*values[:count], **dict(zip(named, values[count:], strict=True)))

    return Deferred(Static(with_names if named else function), Group((*arguments, *named.values())))


def _refuse_call(frame: Frame, function: Any) -> NoReturn:
    name = name_of(function)
    owner = getattr(function, "__self__", None)
    modules = {
        getattr(function, "__module__", None) or "",
        type(owner).__module__,
        type(function).__module__,
    }
    words = [
        word
        for word in _REMEDIES
        if word == name or any(word in each.split(".") for each in modules)
    ]
    remedy = (
        "Decorate it with @compiled, or call it through a @virtual method or a FunctionPointer."
    )
    if not is_def(function):
        remedy = "Do that in Python, or call it through a FunctionPointer."
    frame.refuse(
        f"{name} cannot be called from compiled code. {_REMEDIES[words[0]] if words else remedy}"
    )
