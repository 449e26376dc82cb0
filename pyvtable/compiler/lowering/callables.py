"""What calling means, for each kind of value and each function that we know."""

import copy
import enum
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType, CodeType, MappingProxyType
from typing import Annotated, Any, NoReturn, get_origin

from pyvtable.compiler.decorator import Compiled, by_position, compiled_form_of
from pyvtable.compiler.ir import INT, NOTHING, bounds_of
from pyvtable.compiler.lowering import (
    calls,
    classes,
    closures,
    complex_prelude,
    complexes,
    containers,
    dispatch,
    enums,
    errors,
    flexible,
    handing,
    instances,
    marshal,
    mathematics,
    members,
    pointers,
    polyarrays,
    prelude,
    reductions,
    scratch,
    sequences,
    structs,
    text,
    ufuncs,
    variadic,
)
from pyvtable.compiler.lowering.constants import fold
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Bound,
    Closure,
    Code,
    Deferred,
    Either,
    Generator,
    Inherited,
    Int,
    Ref,
    Static,
    Value,
    deferred,
    flag,
    struct_in,
)
from pyvtable.core import addressof
from pyvtable.errors import BAD_VALUE
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Declared, declared_by, is_def
from pyvtable.functions.last_error import WINDOWS_ONLY, get_last_error, set_last_error
from pyvtable.functions.library import get_errno, set_errno
from pyvtable.functions.signature import Signature
from pyvtable.structs.array import Array
from pyvtable.structs.casts import downcast, ref_to_ref
from pyvtable.structs.cell import Ptr
from pyvtable.structs.mixins import definition_for
from pyvtable.structs.queries import alignof, offsetof, sizeof
from pyvtable.structs.strings import bytes_at, text_at
from pyvtable.structs.struct import Struct, StructMeta
from pyvtable.structs.virtuals import Method
from pyvtable.system import IS_WINDOWS
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import I32, U32

Named = Mapping[str, Value]

_NO_NAMES: Named = MappingProxyType({})
_MAKE_TEXT = (str, repr, ascii, format, hex, bin, oct, chr)
_REMEDIES = {
    "random": "Embed a pyvtable.Random, whose results repeat on any number of threads.",
    "compiled": "A nested function needs no decorator.",
    "cmath": "Use `math` on .real and .imag, or bind C's complex.h.",
    "numpy": "Use `math` and a loop. Make an array with Array(T, n), or take it as a parameter.",
    "deque": "Use a list, and for a queue the index of its front.",
    "collections": "Use a list or a dict.",
    **dict.fromkeys(("map", "filter", "itertools"), "Use a loop or a comprehension."),
    **dict.fromkeys(("operator", "_operator"), "Use a lambda."),
    **dict.fromkeys(("bisect", "_bisect", "iter"), "Write it as a loop."),
    "tuple": "A tuple's length must be known: write out its items, or use a list.",
    "frozenset": "Use a set.",
    "deepcopy": "Use copy.copy, and give the class a compiled method that copies its links.",
    "id": "Use `is`, or give each object a number.",
}


def call(
    frame: Frame, callee: Value, arguments: Sequence[Value], named: Named = _NO_NAMES
) -> Value:
    match callee:
        case Either():
            return frame.split(callee, lambda own: call(frame, own, arguments, named))
        case Code(address, signature) if signature is not None and not named:
            numbered = {str(index): value for index, value in enumerate(arguments, 1)}
            return calls.run_pointer(frame, "this function pointer", address, signature, numbered)
        case Bound(name, Ref() as receiver, None):
            method = receiver.target.methods[name]  # type: ignore[attr-defined]
            return dispatch.run_virtual(
                frame,
                method,
                receiver,
                calls.bind(frame, method.entry, [receiver, *arguments], named),
            )
        case Bound(name, receiver, Static(function)):
            if members.is_in_python(callee) and (
                overridden := _overridden(receiver, name, function)
            ):
                return _call_override(frame, function, overridden, [receiver, *arguments], named)
            return _call_function(frame, function, [receiver, *arguments], named)
        case Closure():
            return frame.call_nested(callee, closures.bind(frame, callee, arguments, named))
        case Static(CodeType() as code):
            is_generator = code.co_name == "<genexpr>"
            return (
                Generator(code, arguments[0])
                if is_generator
                else frame.comprehend(code, arguments[0])
            )
        case Static(function) if function is not None:
            return _call_function(frame, function, arguments, named)
        case Deferred():  # a method of some text or an exception, which may have an effect
            return text.make_now(frame, deferred(operator.call, callee, *arguments, **named))

    def apply(method: Value | None, own: Value) -> Value:
        if method is None:
            frame.wrong_type(
                own, f"cannot call {own} this way. Call a typed function pointer by position."
            )
        return call(frame, method, arguments, named)

    return members.special(
        frame,
        marshal.present(frame, callee, "a call") if isinstance(callee, Ref) else callee,
        "__call__",
        apply,
    )


def _declared(function: object) -> Declared | None:
    return declared_by(function) or compiled_form_of(function)


def _overridden(receiver: Value, name: str, function: object) -> Declared | None:
    """The native method or property that one in Python overrides, and takes its types from."""
    kind, part = struct_in(receiver), "fget"
    for cls in kind.cls.__mro__ if kind else ():
        member = vars(cls).get(name)
        if isinstance(member, property):
            part = "fset" if member.fset is function else part
            member = getattr(member, part)
        if declared := _declared(member):
            return definition_for(declared, kind) if isinstance(declared, Compiled) else declared
    return None


def _call_override(
    frame: Frame, function: Any, overridden: Declared, arguments: Sequence[Any], named: Named
) -> Value:
    """It gets only the arguments that were written, so that its own defaults apply."""
    first, *rest = (wanted := overridden.signature()).parameters
    receiver = Pointer(arguments[0].target, const=arguments[0].const or first.const, nullable=False)  # type: ignore[attr-defined]
    bound = calls.bind(frame, overridden.entry, arguments, named)
    kinds = dict(zip(bound, [receiver, *rest], strict=True))
    written = {name: bound[name] for name in (*list(bound)[: len(arguments)], *named)}
    signature = Signature([kinds[name] for name in written], wanted.result)
    return calls.run_python(frame, by_position(function, list(named)), signature, written)


def _call_function(frame: Frame, function: Any, arguments: Sequence[Value], named: Named) -> Value:
    if function is print:
        return text.run(frame, deferred(print, *arguments, **named))
    if errors.is_exception_class(function) or function is slice:
        return deferred(function, *arguments, **named)
    if any(function is each for each in _MAKE_TEXT) or isinstance(
        getattr(function, "__self__", 0), str
    ):
        return text.make(frame, function, *arguments, **named)
    if (handler := _handler_for(function)) is not None:
        return _handle(frame, function, handler, arguments, named)
    scope = getattr(function, "__globals__", None)
    is_in_place = scope is vars(prelude) or scope is vars(complex_prelude)
    if is_in_place or containers.is_compiled_in_place(function):
        return frame.inline(function, *arguments)
    if generic := getattr(function, "_pv_in_place", None):
        if named or len(arguments) != generic.__code__.co_argcount:
            frame.refuse(f"{name_of(function)}() takes one sequence, by position.")
        return frame.inline(generic, *arguments)
    declared = _declared(function)
    if declared is None:
        _refuse_call(frame, function)
    if isinstance(declared, Compiled) and declared.member_of and arguments:
        return _call_mixed_in(frame, declared, arguments, named)
    return _call_declared(frame, declared, arguments, named)


def _call_mixed_in(
    frame: Frame, definition: Compiled, arguments: Sequence[Value], named: Named
) -> Value:
    assert definition.member_of is not None
    frame.unit.name(*definition.member_of)

    def run(own: Declared, receiver: Value) -> Value:
        return _call_declared(frame, own, [receiver, *arguments[1:]], named)

    def by_class(receiver: Value) -> Value:
        if not (isinstance(receiver, Ref) and struct_in(receiver)):
            return run(definition, receiver)
        ask = functools.partial(definition_for, definition)
        return classes.by_class(frame, receiver, definition, ask, run, lacking=definition)

    return frame.split(arguments[0], by_class)


def _call_declared(
    frame: Frame, declared: Declared, arguments: Sequence[Value], named: Named
) -> Value:
    has_extras = len(arguments) > len(declared.entry._pv_names) and not named
    if has_extras and getattr(declared, "is_variadic", False):
        return variadic.call(frame, declared, arguments)
    bound = calls.bind(frame, declared.entry, arguments, named)
    try:
        signature = declared.signature()
    except BAD_VALUE as error:
        frame.refuse(str(error))
    if isinstance(declared, Method):
        return dispatch.run_method(frame, declared, bound)
    if isinstance(declared, Compiled):
        return calls.run_compiled(frame, declared, signature, bound)
    try:
        native = declared.implement(signature, 0)
    except AttributeError as error:  # its symbol is missing
        frame.refuse(str(error))
    for kind, value in zip(signature.parameters, bound.values(), strict=False):
        if not kind.is_aggregate:  # C might free the copy, or read on past it
            pointers.check_points_into_array(frame, value)
    return calls.run_native(
        frame, native.name, frame.pointer(native.address, native), signature, bound
    )


@functools.cache
def _parameters_of(handler: Callable[..., Value]) -> inspect.Signature:
    return inspect.signature(handler)


def _handle(
    frame: Frame,
    function: Any,
    handler: mathematics.Handler,
    arguments: Sequence[Value],
    named: Named,
) -> Value:
    is_shared = _HANDLERS.get(id(function)) is handler
    try:
        (_parameters_of if is_shared else inspect.signature)(handler).bind(
            frame, *arguments, **named
        )
    except TypeError as error:
        frame.refuse(
            f"{name_of(function)}() does not compile in this form ({error}). Do it in steps."
        )
    if (
        is_shared
        and not named
        and function in mathematics.HANDLERS
        and (folded := fold(function, *arguments))
    ):
        return folded
    if any(isinstance(each, Either) for each in arguments) and function is not list.append:
        return frame.split_all(
            arguments, lambda *own: _handle(frame, function, handler, own, named)
        )
    return handler(frame, *arguments, **named)


def _handler_for(function: Any) -> mathematics.Handler | None:
    if isinstance(function, StructMeta):
        return functools.partial(_construct, function)
    if isinstance(function, enum.EnumType) and issubclass(function, int):
        return lambda frame, value, /: fold(function, value) or enums.member(frame, function, value)
    if get_origin(function) is Ptr:
        return lambda frame, value=NONE: structs.new_cell(frame, function, value)
    if ufuncs.is_ufunc(function):
        return functools.partial(ufuncs.call, function)
    if function is getattr(sys.modules.get("numpy"), "clip", NONE):
        return ufuncs.clip
    if isinstance(function, BuiltinMethodType) and function.__name__ == "at":
        if isinstance(function.__self__, StructMeta):
            return functools.partial(structs.struct_at, function.__self__)
        if function.__self__ is Array:
            return structs.array_at
    return _HANDLERS.get(id(function)) or containers.handler_for(function)


def _construct(cls: Any, frame: Frame, /, *arguments: Value, **named: Value) -> Value:
    def make(own_way: Value | None, struct: Ref) -> Value:
        if own_way is not None:
            frame.refuse(
                f"{cls.__name__} has its own __new__, which does not compile. Make it in Python."
            )
        call(frame, members.get_attribute(frame, struct, "__init__"), arguments, named)
        return struct

    struct = structs.new_struct(frame, cls._pv_type, arguments, named)
    frame.operands = [*frame.operands, struct]
    return members.special(frame, struct, "__new__", make)


def _initialise(frame: Frame, struct: Any, /, *arguments: Value, **named: Value) -> Value:
    structs.set_fields(frame, struct, arguments, named)
    return members.special(
        frame,
        struct,
        "__post_init__",
        lambda method, _: call(frame, method, []) if method else NONE,
    )


def _copy(frame: Frame, value: Value, /) -> Value:
    def copy_of(method: Value | None, own: Value) -> Value:
        if own == NONE:
            return own
        if containers.is_container(own):
            return containers.shallow_copy(frame, own)
        if not (isinstance(own, Ref) and struct_in(own)):
            frame.refuse(f"copy.copy compiles only for a struct or a container, not {own}.")
        return call(frame, method, []) if method else structs.plain_copy(frame, own)

    def of_object(own: Value) -> Value:
        return members.special(frame, own, "__copy__", copy_of)

    return frame.or_none(value, of_object) if isinstance(value, Ref) else of_object(value)


def _super(frame: Frame, cls: Value | None = None, receiver: Value | None = None, /) -> Value:
    function = frame.location.function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if cls is None and "__class__" in cells and not hasattr(function, "_pv_is_nested"):
        cls = Static(cells["__class__"].cell_contents)
        receiver = frame.variables.get((0, function.__code__.co_varnames[0]))
    if not (isinstance(cls, Static) and isinstance(receiver, Ref)):
        frame.refuse("super() needs a method of a Struct.")
    return Inherited(cls, receiver)


def _query(function: Callable[..., int], frame: Frame, thing: Value, /, *rest: Value) -> Value:
    if isinstance(thing, Ref) and (kind := struct_in(thing)):
        if function is sizeof and not kind.options.opaque:
            return classes.by_exact_class(frame, thing, functools.partial(_size_of, frame))
        return frame.split(
            members.class_of(frame, thing), lambda own: _query(function, frame, own, *rest)
        )
    return fold(function, thing, *rest) or frame.refuse(f"give {function.__name__} a native type.")


def _size_of(frame: Frame, struct: Any) -> Value:
    kind = struct.target
    return flexible.size_of(frame, struct) if kind.layout.flexible else Static(kind.size)


def _set_errno(frame: Frame, value: Value) -> Value:
    frame.routine("pv_set_errno", NOTHING, *marshal.to_raw(frame, I32, value, "errno"))
    return NONE


def _get_last_error(frame: Frame) -> Value:
    if not IS_WINDOWS:
        frame.refuse(WINDOWS_ONLY)
    return Int(frame.routine("pv_get_last_error", INT, bounds=bounds_of("I")))


def _set_last_error(frame: Frame, value: Value) -> Value:
    if not IS_WINDOWS:
        frame.refuse(WINDOWS_ONLY)
    frame.routine("pv_set_last_error", NOTHING, *marshal.to_raw(frame, U32, value, "the error"))
    return NONE


_KNOWN: dict[Any, mathematics.Handler] = {
    **mathematics.HANDLERS,
    **reductions.HANDLERS,
    **containers.HANDLERS,
    **handing.HANDLERS,
    **{each: functools.partial(_query, each) for each in (sizeof, alignof, offsetof)},
    bool: lambda frame, value, /: flag(frame.truth(value)),
    **{each: functools.partial(pointers.read_at, each) for each in (bytes_at, text_at)},
    **complexes.HANDLERS,
    len: members.length,
    super: _super,
    type: instances.type_of,
    isinstance: lambda frame, value, classes, /: flag(instances.is_instance(frame, value, classes)),
    range: sequences.make_range,
    enumerate: sequences.make_enumerate,
    zip: sequences.make_zip,
    reversed: sequences.make_reversed,
    Array: scratch.make,
    copy.copy: _copy,
    polyarrays.APPEND: polyarrays.append,
    ref_to_ref: structs.reinterpret,
    downcast: structs.downcast,
    addressof: structs.address_of,
    Struct.__init__: _initialise,
    get_errno: lambda frame, /: Int(frame.routine("pv_get_errno", INT, bounds=bounds_of("i"))),
    set_errno: _set_errno,
    get_last_error: _get_last_error,
    set_last_error: _set_last_error,
}
_HANDLERS = {id(function): handler for function, handler in _KNOWN.items()}  # for unhashables


def _refuse_call(frame: Frame, function: Any) -> NoReturn:
    if get_origin(function) is Annotated:
        frame.refuse(
            "a C type is no conversion. Use int(x), float(x), or wrap(i32, x) for C's cast."
        )
    name, owner = name_of(function), getattr(function, "__self__", None)
    modules = (
        getattr(function, "__module__", None) or "",
        type(owner).__module__,
        type(function).__module__,
    )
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
    if isinstance(function, type) and function.__module__.partition(".")[0] not in (
        *sys.stdlib_module_names,
        "pyvtable",
    ):
        remedy = "Make it a Struct, whose fields have C types."
    frame.refuse(
        f"{name} cannot be called from compiled code. {_REMEDIES[words[0]] if words else remedy}"
    )
