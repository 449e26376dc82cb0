"""Attributes, special methods and truth. For a struct, its real class decides."""

import enum
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, NULL, TRUE, Op
from pyvtable.compiler.lowering import (
    calls,
    classes,
    complexes,
    enums,
    function_addresses,
    items,
    marshal,
    matrices,
    pointers,
    polyarrays,
    sequences,
    structs,
    text,
)
from pyvtable.compiler.lowering.arithmetic import as_real, in_64_bits, whole
from pyvtable.compiler.lowering.constants import definer_of, lift, read_name, watch_member
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    NONE,
    TEXT_KEYS,
    Bound,
    Caught,
    Closure,
    Code,
    Complex,
    Container,
    Deferred,
    Either,
    Entries,
    Flag,
    Grid,
    Group,
    Inherited,
    Int,
    Iterated,
    Mixed,
    Poly,
    Range,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    concrete,
    deferred,
    flag,
    has_text_keys,
    struct_in,
)
from pyvtable.compiler.names import ABSENT
from pyvtable.containers.kinds import ContainerPointer
from pyvtable.errors import suggestion
from pyvtable.functions.function import declared_by, is_def
from pyvtable.functions.signature import Signature
from pyvtable.structs.slices import Slice
from pyvtable.structs.strided import Strided
from pyvtable.structs.struct import Struct, StructMeta
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import StaticSlot
from pyvtable.types.annotations import BUILDS_LAZILY
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import BOOL, F64, I64, Enumeration
from pyvtable.types.wide import DOUBLE_COMPLEX

_NUMBER_METHODS = ("bit_length", "bit_count", "is_integer")
_CHANGES_LISTENERS = ("add", "remove", "remove_all", "clear", "bind", "unbind")
_ONLY_CONSTANTS = "Compiled code reads structs, and the constants of modules and classes."


def get_attribute(frame: Frame, value: Value, name: str) -> Value:
    match value:
        case Either() | Mixed():
            return frame.split(value, lambda own: get_attribute(frame, own, name))
        case Ref():
            return _of_struct(
                frame, marshal.present(frame, value, f"reading .{name}", AttributeError), name
            )
        case Inherited(Static(after), Ref() as receiver):
            return _member(frame, receiver, name, after)
        case Code() if name in ("execute", "broadcast"):  # a delegate, which is its address here
            return value
        case Code() if value.is_delegate or name in _CHANGES_LISTENERS:
            frame.refuse(
                f"a delegate's .{name} does not compile, as compiled code can only fire one. Set "
                "its listeners in Python. For those that come later, keep a List of structs with "
                "a FunctionPointer field, and call each."
            )
        case _ if has_text_keys(value):
            frame.refuse(TEXT_KEYS)
        case Int() if value.enum and name in ("value", "name"):
            return Int(value.reg) if name == "value" else deferred(getattr, value, name)
        case Int() | Real() if name in _NUMBER_METHODS:
            return Bound(
                name, value, Static(getattr(int if isinstance(value, Int) else float, name, None))
            )
        case _ if name in complexes.ATTRIBUTES and complexes.takes(value):
            return complexes.attribute(frame, value, name)
        case Deferred() | Caught() | Text():
            return text.make(frame, getattr, value, Static(name))
        case Static(None):
            frame.fail(AttributeError, f"'NoneType' object has no attribute {name!r}")
        case Static(
            ModuleType() | type() | enum.Enum() | tuple() | str() | int() | float() as constant
        ):
            return _of_constant(frame, constant, name)
        case Poly():
            return polyarrays.method(frame, value, name)
        case Container() | Group(is_list=True):
            sort = value.contents.sort if isinstance(value, Container) else list
            if not hasattr(sort, name):
                known = [each for each in dir(sort) if not each.startswith("_")]
                frame.wrong_type(
                    value, f"{value} has no method {name!r}. {suggestion(name, known)}"
                )
            return Bound(name, items.real(frame, value), Static(getattr(sort, name)))
        case Span() | Grid() if name in matrices.ATTRIBUTES[: 3 + isinstance(value, Grid)]:
            return matrices.attribute(frame, value, name)
        case Span():
            frame.refuse(f"cannot read .{name} of {value}. Use len, sum, min, max or a loop.")
        case Grid():
            frame.refuse(
                f"cannot read .{name} of {value}. Walk its rows, as in `sum(sum(row) for row in "
                "a)`, or let NumPy do this before the call."
            )
    frame.refuse(f"cannot read .{name} of {value}. {_ONLY_CONSTANTS}")


def _of_constant(frame: Frame, constant: Any, name: str) -> Value:
    try:
        getattr(constant, name)
    except AttributeError as error:
        is_bound_header = BUILDS_LAZILY in getattr(constant, "__dict__", ())  # which knows why
        frame.refuse(
            str(error)
            if is_bound_header
            else f"{Static(constant)} has no attribute {name!r}. {suggestion(name, dir(constant))}"
        )
    watched = None
    if frame.is_ours:
        pass
    elif isinstance(constant, ModuleType):
        watched = frame.unit.name(vars(constant), name)
        if constant.__name__ in ("math", "numpy"):  # nobody sweeps over pi
            watched = None
    elif isinstance(constant, type):
        watched = watch_member(frame, constant, name)
        if isinstance(constant, StructMeta):
            itself = Ref(NULL, constant._pv_type, exact=True)  # type: ignore[attr-defined]
            classes.answers_of(frame, itself, (name, None), classes.member_question(name))
    if watched is None or watched.value is ABSENT or hasattr(type(watched.value), "__get__"):
        return lift(frame, getattr(constant, name))
    return read_name(frame, watched)


def _of_struct(frame: Frame, owner: Ref, name: str) -> Value:
    def read(own_way: Value | None, own: Ref) -> Value:
        if own_way is not None:
            frame.refuse(
                f"{own.target.name} has its own __getattribute__, which does not compile. "
                "Use properties."
            )
        if field := structs.native_field(frame, own, name):
            return structs.read_at(frame, own, *field)
        return class_of(frame, own) if name == "__class__" else _member(frame, own, name)

    return special(frame, owner, "__getattribute__", read)


def class_of(frame: Frame, struct: Ref) -> Value:
    return classes.by_exact_class(frame, struct, lambda own: Static(own.target.cls))  # type: ignore[attr-defined]


def _member(frame: Frame, owner: Ref, name: str, after: type | None = None) -> Value:
    kind = owner.target
    assert isinstance(kind, StructType)
    if after is None and name in kind.methods:
        return _bind(frame, kind.methods[name].in_class, owner, name, after)
    if after is not None and after not in kind.cls.__mro__:
        frame.refuse(f"super() needs {owner} to be a {after.__name__}.")
    ask = classes.member_question(name, after)
    return classes.by_class(
        frame, owner, (name, after), ask, lambda found, own: _bind(frame, found, own, name, after)
    )


def _bind(frame: Frame, member: Any, owner: Ref, name: str, after: type | None) -> Value:
    """`member` is an answer to `member_question`."""
    kind: Any = owner.target
    watch_member(frame, kind.cls, name, after)
    match member:
        case (classmethod() as method, cls):
            return Bound(name, Static(cls), Static(method.__func__))
        case (NativeType() as own, offset):
            return structs.read_at(frame, owner, own, frame.offset(owner.address, offset))
        case [type() as definer]:
            constant = vars(definer)[name]
            if constant is Struct.__init__:
                return Bound(name, owner, Static(constant))
            if hasattr(type(constant), "__get__"):
                frame.refuse(
                    f"{kind.name}.{name} is a {type(constant).__name__}, which does not compile. "
                    "Use a property."
                )
            return read_name(frame, frame.unit.name(definer, name))
        case property():
            return frame.call(Bound(name, owner, Static(member.fget)), [])
        case StaticSlot():
            return Code(
                function_addresses.read_slot(frame, owner.address, member.method.slot.place),
                member.method.signature(),
            )
        case staticmethod():
            return Static(member.__func__)
    if is_def(member):
        is_virtual = after is None and name in kind.methods
        if getattr(member, "__isabstractmethod__", False) and not is_virtual:
            frame.refuse(f"{kind.name}.{name} is abstract. Override it, or make it @virtual.")
        return Bound(name, owner, None if is_virtual else Static(member))
    if member is ABSENT and frame.is_one_of_several and not hasattr(kind.cls, "__getattr__"):
        frame.fail(AttributeError, f"this {kind.name} has no attribute {name!r}.")
    known = [each for each in dir(kind.cls) if not each.startswith("_")]
    frame.refuse(f"{kind.name} has no native field or method {name!r}. {suggestion(name, known)}")


def special_question(name: str) -> classes.Question:
    """A class's own `__add__` or the like, or else None."""

    def ask(kind: StructType) -> Any:
        definer = definer_of(kind.cls, name)
        return None if definer is None or definer in Struct.__mro__ else vars(definer)[name]

    return ask


def special(
    frame: Frame, value: Value, name: str, lower: Callable[[Value | None, Any], Value]
) -> Value:
    """`lower`, with a value's own special method or None, and the value."""
    if not (isinstance(value, Ref) and struct_in(value)):
        return lower(None, value)

    def bound(member: Any, own: Ref) -> Value:
        watch_member(frame, own.target.cls, name)  # type: ignore[attr-defined]
        is_virtual = name in own.target.methods  # type: ignore[attr-defined]
        return lower(member and Bound(name, own, None if is_virtual else Static(member)), own)

    return classes.by_class(frame, value, name, special_question(name), bound)


def is_in_python(method: Value) -> bool:
    own = getattr(method, "method", None)
    return (
        own is not None
        and declared_by(own.value) is None
        and not hasattr(own.value, "_pv_portable")
    )


def ask_python(
    frame: Frame, function: Callable[..., Any], result: NativeType, *arguments: Value
) -> Value:
    """For what a class says in Python about its own objects, such as whether two are equal."""

    def ask(*own: Value) -> Value:
        signature = Signature([_kind_of(frame, each) for each in own], result)
        numbered = {str(index): each for index, each in enumerate(own, 1)}
        return calls.run_python(frame, function, signature, numbered)

    return frame.split_all(arguments, ask, Either | Mixed)


def _kind_of(frame: Frame, value: Value) -> NativeType:
    match own := concrete(value):
        case Ref():
            return Pointer(own.target, const=own.const, nullable=own.nullable)
        case Span():
            kind = Slice(own.target, own.const)
            return kind.with_stride() if own.stride else kind
        case Grid():
            return Strided(own.target, len(own.axes), own.const)
        case Container() if own.contents.declared:
            return ContainerPointer(own.contents.declared, const=own.const)
        case Int():
            return Enumeration(own.enum) if own.enum else I64
        case Real():
            return F64
        case Complex():
            return DOUBLE_COMPLEX
        case Flag():
            return BOOL
        case Text() | Static(str() | None):
            return CSTR.as_optional()
    frame.refuse(f"cannot pass {value} to a method in Python. Decorate the method with @compiled.")


def set_attribute(frame: Frame, target: Value, name: str, value: Value) -> Value:
    if isinstance(target, Either):
        return frame.split(target, lambda own: set_attribute(frame, own, name, value))
    if target == NONE:
        get_attribute(frame, target, name)
    is_global = getattr(getattr(target, "value", None), "_pv_is_global", None)
    if is_global and is_global(name):
        variable = get_attribute(frame, target, name)
        if not pointers.is_cell(variable):
            frame.refuse(f"{name} is a C global that cannot be assigned whole. Set its parts.")
        return set_attribute(frame, variable, "value", value)
    if is_global:
        get_attribute(frame, target, name)  # which knows what a misspelling meant
    if not isinstance(target, Ref):
        frame.refuse(
            f"cannot set .{name} of {target}. Compiled code writes only to structs and arrays."
        )

    def write(own_way: Value | None, owner: Ref) -> Value:
        if own_way is not None:
            return ask_python(frame, setattr, VOID, owner, Static(name), value)
        if field := structs.native_field(frame, owner, name):
            structs.write_at(frame, owner, *field, value, f"{owner.target.name}.{name}")
            return NONE
        return classes.by_class(
            frame, owner, (name, None), classes.member_question(name), write_member
        )

    def write_member(member: Any, owner: Ref) -> Value:
        what = f"{owner.target.name}.{name}"
        match member:
            case (NativeType() as own, offset):
                structs.write_at(
                    frame, owner, own, frame.offset(owner.address, offset), value, what
                )
            case property(fset=setter) if setter:
                frame.call(Bound(name, owner, Static(setter)), [value])
            case _ if frame.is_one_of_several:
                frame.fail(AttributeError, f"{what} is not a field.")
            case _:
                frame.refuse(f"{what} is not a field. {suggestion(name, owner.target.fields)}")  # type: ignore[attr-defined]
        return NONE

    return special(
        frame,
        marshal.present(frame, target, f"setting .{name}", AttributeError),
        "__setattr__",
        write,
    )


# Length and truth.


def length(frame: Frame, value: Value, /) -> Value:
    def measure(method: Value | None, own: Value) -> Value:
        if method is None:
            if isinstance(own, Iterated):
                frame.refuse("an iterator has no length. Measure what it walks.")
            count = in_64_bits(frame, sequences.count_of(frame, own))
            return Int(count) if ir.known(count) is None else Static(count.detail)
        if is_in_python(method):
            return ask_python(frame, len, I64, own)
        count = whole(frame, frame.call(method, []))
        frame.fail_if(frame.compare("lt", count, 0), ValueError, "__len__() should return >= 0")
        return Int(count)

    if isinstance(value, Static) and isinstance(value.value, str | frozenset):
        return Static(len(value.value))
    if isinstance(value, Text | Deferred):
        return text.run(frame, deferred(len, value), I64)
    return special(
        frame,
        marshal.present(frame, value, "len") if isinstance(value, Ref) else value,
        "__len__",
        measure,
    )


def truth(frame: Frame, value: Value) -> Op:
    match value:
        case Flag():
            return value.reg
        case Static(constant) if not isinstance(constant, list | dict | set):
            return TRUE if constant else FALSE
        case Closure():
            return TRUE
        case Group(items):
            return TRUE if items else FALSE
        case Int():
            enums.refuse_own(frame, "bool", value)
            return frame.compare("ne", value.reg, 0)
        case Real() | Mixed():
            return frame.compare("ne", as_real(frame, value), 0)
        case Complex():
            return frame.either(*(frame.compare("ne", x, 0) for x in (value.real, value.imag)))
        case Span() | Range() | Poly() | Grid() | Container() | Entries():
            return frame.compare("ne", sequences.count_of(frame, value), 0)
        case Code(is_delegate=False):
            return frame.compare("ne", value.address, NULL)
        case Text():
            first = Case(None, lambda: Flag(frame.compare("ne", frame.load("B", value.address), 0)))
            return truth(
                frame,
                frame.cases(
                    Case(frame.compare("eq", value.address, NULL), lambda: Static(False)), first
                ),
            )
        case Deferred() | Caught():
            return truth(frame, text.run(frame, deferred(bool, value), BOOL))
        case Either():
            return truth(frame, frame.split(value, lambda own: flag(truth(frame, own))))
        case Ref() if pointers.is_global(frame, value):
            frame.wrong_type(value, refusals.GLOBAL_IS_TESTED)
        case Ref():
            return truth(frame, frame.or_none(value, lambda own: _truth_of_object(frame, own)))
    frame.refuse(f"{value} is neither true nor false in compiled code. Test it in Python.")


def _truth_of_object(frame: Frame, value: Value) -> Value:
    def by_length(method: Value | None, own: Value) -> Value:
        return Static(own != NONE) if method is None else flag(truth(frame, length(frame, own)))

    def by_bool(method: Value | None, own: Value) -> Value:
        if method is None:
            return special(frame, own, "__len__", by_length)
        return (
            ask_python(frame, bool, BOOL, own)
            if is_in_python(method)
            else flag(truth(frame, frame.call(method, [])))
        )

    return special(frame, value, "__bool__", by_bool)
