"""From what a user writes to a NativeType."""

import builtins
import collections.abc
import enum
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, Never, NoReturn, TypeVar

from pyvtable.core import know_annotation, known_type
from pyvtable.errors import LayoutError
from pyvtable.system import CHAR_CODE, LONG_CODE
from pyvtable.types import scalars, wide
from pyvtable.types.base import NO_RETURN, VOID, NativeType
from pyvtable.types.frames import enclosing, locals_of
from pyvtable.types.opaque import CHARS, CSTR, VOID_POINTER
from pyvtable.types.pointers import Pointer
from pyvtable.types.tuples import NumberTuple, OptionalNumber
from pyvtable.types.wide_text import WCHAR, WSTR

if TYPE_CHECKING:
    from pyvtable.types.checkers import Address
else:
    Address = Any

T = TypeVar("T")


class Marker:
    """Tags `int` or `float` with a native type. `typing` would merge two equal tags."""

    def __init__(self, kind: NativeType) -> None:
        self.kind = kind

    def __repr__(self) -> str:
        return self.kind.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _marker_of, (self.kind.name,)


def _marker_of(name: str) -> object:
    return globals()[name].__metadata__[0]


class Qualifier(enum.Enum):
    CONST = "Const"
    BY_VALUE = "ByValue"
    BORROWED = "Borrowed"
    PYTHON = "Py"
    OPTIONAL = "| None"
    UNSTATED = "Nullable"
    REFERENCE = "Ref"


class Tag:
    """In an `Annotated`, it changes the type."""

    def _applied_to(self, kind: NativeType) -> NativeType:
        raise NotImplementedError


Qualifiers = set[Qualifier | Tag]

i8 = Annotated[int, Marker(scalars.I8)]
i16 = Annotated[int, Marker(scalars.I16)]
i32 = Annotated[int, Marker(scalars.I32)]
i64 = Annotated[int, Marker(scalars.I64)]
u8 = Annotated[int, Marker(scalars.U8)]
u16 = Annotated[int, Marker(scalars.U16)]
u32 = Annotated[int, Marker(scalars.U32)]
u64 = Annotated[int, Marker(scalars.U64)]
isize = Annotated[int, Marker(scalars.ISIZE)]
usize = Annotated[int, Marker(scalars.USIZE)]
f32 = Annotated[float, Marker(scalars.F32)]
f64 = Annotated[float, Marker(scalars.F64)]
c_char = Annotated[int, Marker(scalars.Integer("c_char", CHAR_CODE))]
c_schar = Annotated[int, Marker(scalars.Integer("c_schar", "b"))]
c_uchar = Annotated[int, Marker(scalars.Integer("c_uchar", "B"))]
c_short = Annotated[int, Marker(scalars.Integer("c_short", "h"))]
c_ushort = Annotated[int, Marker(scalars.Integer("c_ushort", "H"))]
c_int = Annotated[int, Marker(scalars.Integer("c_int", "i"))]
c_uint = Annotated[int, Marker(scalars.Integer("c_uint", "I"))]
c_long = Annotated[int, Marker(scalars.Integer("c_long", LONG_CODE))]
c_ulong = Annotated[int, Marker(scalars.Integer("c_ulong", LONG_CODE.upper()))]
c_longlong = Annotated[int, Marker(scalars.Integer("c_longlong", "q"))]
c_ulonglong = Annotated[int, Marker(scalars.Integer("c_ulonglong", "Q"))]
c_longdouble = Annotated[float, Marker(wide.LONG_DOUBLE)]
c_float_complex = Annotated[complex, Marker(wide.FLOAT_COMPLEX)]
c_double_complex = Annotated[complex, Marker(wide.DOUBLE_COMPLEX)]
c_longdouble_complex = Annotated[complex, Marker(wide.LONG_DOUBLE_COMPLEX)]
c_wchar = Annotated[int, Marker(WCHAR)]
CStr = Annotated[str, Marker(CSTR)]
WStr = Annotated[str, Marker(WSTR)]
VoidPtr = Annotated[Address, Marker(VOID_POINTER)]
Chars = Annotated[str | bytes | Any, Marker(CHARS)]
Const = Annotated[T, Qualifier.CONST]
ByValue = Annotated[T, Qualifier.BY_VALUE]
Borrowed = Annotated[T, Qualifier.BORROWED]
Ref = Annotated[T, Qualifier.REFERENCE]
Py = Annotated[T, Qualifier.PYTHON]

for _each in list(globals().values()):
    _marker = _each.__metadata__[0] if typing.get_origin(_each) is Annotated else None
    if isinstance(_marker, Marker):
        know_annotation(_each, _marker.kind)
know_annotation(bool, scalars.BOOL)

_CHOICES = {
    int: "i8, i16, i32, i64, u8, u16, u32, u64, isize or usize",
    float: "f32 or f64",
    complex: "c_float_complex or c_double_complex",
    str: "CStr",
    bytes: "Const[Array[u8]], CStr or VoidPtr",
}

# How the layers above add `Ptr[T]`, `Array[T]` and `Callable[...]`: origin -> f(arguments, scope).
generic_types: dict[object, Callable[[tuple[Any, ...], "Scope"], NativeType]] = {}


# In the globals of a module whose classes are completed at their first use.
BUILDS_LAZILY = "_pv_builds_lazily"


class Unresolved(LayoutError):
    """An annotation names something that is not defined yet."""


class Scope:
    """Where the names in a string annotation are looked up."""

    def __init__(self, globals_: dict[str, Any], frame: types.FrameType | None = None) -> None:
        self.globals = globals_
        self.frame = frame  # of the function that holds the definition, which may define more yet
        self.names: dict[str, Any] = {}
        self.owner: Any = None  # the Struct class that `Self` means
        self.is_stale: Callable[[object], bool] = lambda value: False  # it is about to be redefined
        # What each text has meant, by the module of the function that it annotates. A class takes
        # this to another process, where it is `recorded`.
        self.module: str | None = None
        self.resolved: dict[tuple[str | None, str], object] = {}
        self.recorded: dict[tuple[str | None, str], object] = {}
        self.postponed: list[object] = []  # annotations that wait for it, if no class has them

    def __reduce__(self) -> tuple[Any, ...]:
        for text in texts_in(self.postponed):
            self.evaluate(text)
        return Scope, ({},), {"recorded": self.recorded | self.resolved}

    @classmethod
    def of_caller(cls) -> "Scope":
        """The scope of the nearest code that is not pyvtable's own machinery."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_MACHINERY):
            frame = frame.f_back
        return cls(frame.f_globals, frame)

    def around(self, function: Any) -> "Scope":
        """This scope, with the globals of a function that may come from another module."""
        scope = Scope(getattr(inspect.unwrap(function), "__globals__", self.globals), self.frame)
        scope.names, scope.is_stale, scope.owner = self.names, self.is_stale, self.owner
        scope.resolved, scope.recorded = self.resolved, self.recorded
        scope.module = scope.globals.get("__name__")
        return scope

    def _locals(self) -> dict[str, Any]:
        return {**locals_of(self.frame), **self.names} if self.frame else self.names

    def find(self, name: str) -> object:
        return self._locals().get(name, self.globals.get(name))

    def _left_behind(self, name: str) -> dict[str, Any]:
        """cloudpickle gives a function a copy of the globals that its code names, and so none that
        only a postponed annotation does. Ours can be found again."""
        is_copy = "__package__" in self.globals and "__loader__" not in self.globals
        if not is_copy or name in self.globals or hasattr(builtins, name):
            return {}
        if name not in sys.modules["pyvtable"].__all__:
            raise Unresolved(
                f"name {name!r} is not defined, as only the globals that a function's code uses "
                "come from another process. Name it in the function's body too."
            )
        return {name: getattr(sys.modules["pyvtable"], name)}

    def evaluate(self, text: str) -> object:
        if (key := (self.module, text)) in self.recorded:
            return self.recorded[key]
        code, names = compile(text.strip(), "<annotation>", "eval"), self._locals()
        functions = [(self.frame.f_code, self.frame), *enclosing(self.frame)] if self.frame else []
        try:
            for name in code.co_names[:1] + tuple(n for n in code.co_names if f".{n}" not in text):
                if name not in names:
                    names = names | (_local_named(name, functions) or self._left_behind(name))
                if self.is_stale(names.get(name, self.globals.get(name))):
                    raise NameError(f"name {name!r} is not defined")
            self.resolved[key] = eval(code, self.globals, names)
        except NameError as error:
            raise Unresolved(f"{error}. Define or import it before this is first used.") from None
        return self.resolved[key]


def texts_in(annotation: object) -> Iterator[str]:
    """The parts of an annotation, or of a list of them, that are postponed."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(text, str):
        yield text
    for each in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from texts_in(each)


def _local_named(
    name: str, functions: list[tuple[types.CodeType, types.FrameType | None]]
) -> dict[str, Any]:
    """From the innermost function that has such a variable, which hides any global."""
    for code, frame in functions:
        if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            if frame is None:
                raise Unresolved(
                    f"{name} belongs to {code.co_name}(), which has returned, and Python keeps no "
                    f"name for a postponed annotation. Write `nonlocal {name}` in the inner "
                    "function, or move the class to the module."
                )
            if name not in (names := locals_of(frame)):
                raise NameError(f"name {name!r} is not defined")
            return {name: names[name]}
    return {}


class NoScope(Scope):
    """For what must not resolve a name yet, as it may mean a class that is still to come."""

    def evaluate(self, text: str) -> object:
        raise Unresolved(text)


_MACHINERY = (
    *(
        f"pyvtable.{layer}."
        for layer in (
            "types",
            "functions",
            "structs",
            "containers",
            "compiler",
            "delegates",
            "jobs",
        )
    ),
    "typing",
)


def peel(annotation: object, scope: Scope | None) -> tuple[Any, Qualifiers]:
    """An annotation's core, and the qualifiers around it."""
    qualifiers: Qualifiers = set()
    while Qualifier.PYTHON not in qualifiers:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if isinstance(annotation, ForwardRef):
            annotation = annotation.__forward_arg__
        elif isinstance(annotation, str):
            annotation = (scope or Scope.of_caller()).evaluate(annotation)
        elif origin is Annotated:
            qualifiers.update(tag for tag in arguments if isinstance(tag, Qualifier | Tag))
            annotation = _tagged(*arguments)
        elif origin in _UNIONS and len(native := _native_among(arguments)) == 1:
            qualifiers.update([Qualifier.OPTIONAL] * (type(None) in arguments))
            annotation = native[0]
        elif origin is typing.Final or isinstance(annotation, typing.NewType):
            annotation = arguments[0] if arguments else annotation.__supertype__  # type: ignore[attr-defined]
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__  # type: ignore[attr-defined]
        else:
            break
    return annotation, qualifiers


def _native_among(options: tuple[Any, ...]) -> list[Any]:
    """`CStr | Path` and `Ptr[CStr] | list[str]` tell a type checker what else is taken."""

    def is_converted(option: Any) -> bool:
        cls = typing.get_origin(option) or option
        return isinstance(cls, type) and issubclass(cls, os.PathLike | list | bytes)

    present = [each for each in options if each is not type(None)]
    return [each for each in present if not is_converted(each)] or present


def _tagged(core: Any, *tags: object) -> object:
    """`Annotated[Colour, u8]` is an enum of that width."""
    markers = [
        each
        for tag in tags
        for each in (tag, *getattr(tag, "__metadata__", ()))
        if isinstance(each, Marker)
    ]
    if markers and _is_enum(core) and isinstance(markers[0].kind, scalars.Integer):
        return Marker(scalars.Enumeration(core, markers[0].kind))
    return markers[0] if markers else core


def _is_enum(core: object) -> bool:
    return isinstance(core, type) and issubclass(core, enum.IntEnum | enum.IntFlag)


_UNIONS = (typing.Union, types.UnionType)


def _core_type(core: Any, scope: Scope | None) -> NativeType:
    origin = typing.get_origin(core)
    if isinstance(core, Marker):
        return core.kind
    if core is None or core is type(None):
        return VOID
    if core is NoReturn or core is Never:
        return NO_RETURN
    if core is bool:
        return scalars.BOOL
    if _is_enum(core):
        return scalars.Enumeration(core)
    if origin is tuple:
        return NumberTuple([field_type(item, scope) for item in core.__args__])
    if origin in generic_types:
        return generic_types[origin](typing.get_args(core), scope or Scope.of_caller())
    if scope and scope.owner and _means_owner(core, scope.owner):
        core = scope.owner
    describe_itself = getattr(core, "_pv_native_type", None) if isinstance(core, type) else None
    if describe_itself is not None:
        kind: NativeType = describe_itself(scope)
        return kind
    if isinstance(core, collections.abc.Hashable) and core in _CHOICES:
        raise LayoutError(f"{core.__name__} has no fixed C type. Use {_CHOICES[core]}.")
    if (origin or core) in (list, dict):
        raise LayoutError(
            f"{core!r} is Python's own. Use pyvtable's List[T] or Dict[K, V], or Py[...] for a "
            "field that only Python sees."
        )
    if (origin or core) in (set, frozenset):
        raise LayoutError(
            "a set can only be a local of compiled code. Use the keys of a Dict[K, bool], or "
            "Py[...] for a field that only Python sees."
        )
    if inspect.isroutine(core) or hasattr(core, "__wrapped__"):
        name, module = core.__name__, getattr(inspect.unwrap(core), "__globals__", ())
        tags = [tag for word in ("struct", "union", "enum") if (tag := f"{word}_{name}") in module]
        remedy = "A pointer to one is FunctionPointer[[...], R]."
        remedy = f"The type of that name is {tags[0]}." if tags else remedy
        raise LayoutError(f"{name} is a function, not a type. {remedy}")
    name = core.__name__ if isinstance(core, type) and origin is None else repr(core)
    if getattr(origin or core, "__module__", "").startswith("numpy") and "rray" in name:
        raise LayoutError(
            f"{name} is not a native type. Take it as Array[T], Array2D[T] or Array3D[T]. A field "
            "may be an Array[T], or Py[...] if only Python sees it."
        )
    raise LayoutError(
        f"{name} is not a native type. Use a scalar such as i32, an IntEnum, a Struct, Array[T], "
        "List[T], Ptr[T], CStr, VoidPtr or FunctionPointer[[...], R], or Py[...] for a field that "
        "only Python sees."
    )


def _means_owner(core: object, owner: type) -> bool:
    """`Self` does, and so does a mixin's name, as that class has no layout of its own."""
    is_base = any(core is each for each in owner.__mro__[:-1])
    return core is typing.Self or (is_base and not hasattr(core, "_pv_native_type"))


def _with_tags(kind: NativeType, qualifiers: Qualifiers) -> NativeType:
    tags = [each for each in qualifiers if isinstance(each, Tag)]
    if len(tags) > 1:
        raise LayoutError(f"{kind.name} has {len(tags)} error values. Keep one.")
    return tags[0]._applied_to(kind) if tags else kind


def _refuse(qualifiers: Qualifiers, refused: tuple[Qualifier, ...], remedy: str) -> None:
    for qualifier in refused:
        if qualifier in qualifiers:
            raise LayoutError(f"{qualifier.value}[...] {remedy}")


def target_type(annotation: object, scope: Scope | None) -> tuple[NativeType, bool]:
    """The `T` of `Ptr[T]` or `Array[T]`, and whether it is `Const`."""
    known = known_type(annotation)
    if known is not None:
        return known, False
    core, qualifiers = peel(annotation, scope)
    _refuse(qualifiers, (Qualifier.PYTHON,), "is only for a field of a Struct.")
    _refuse(qualifiers, (Qualifier.BY_VALUE, Qualifier.BORROWED), "is only for signatures.")
    kind = _with_tags(_core_type(core, scope), qualifiers)
    if kind == VOID or isinstance(kind, NumberTuple) or kind.c_parameters > 2:
        kind.check_storable()
    if Qualifier.REFERENCE in qualifiers and not hasattr(kind, "methods"):
        raise LayoutError(f"Ref[...] is for a Struct. Use Ptr[{kind.name}].")
    if qualifiers & {Qualifier.OPTIONAL, Qualifier.REFERENCE}:
        kind = kind.as_optional()
    return kind, Qualifier.CONST in qualifiers


def field_type(annotation: object, scope: Scope | None = None) -> NativeType:
    """The type of a value in memory."""
    kind, const = target_type(annotation, scope)
    if const and (kind.is_aggregate or not kind.pointers):
        raise LayoutError(f"a field cannot be Const. Use {kind.name} or Ptr[Const[{kind.name}]].")
    return kind.as_const() if const else kind


def passed_type(annotation: object, scope: Scope | None) -> NativeType:
    """The type of a parameter or a result."""
    core, qualifiers = peel(annotation, scope)
    _refuse(qualifiers, (Qualifier.PYTHON,), "cannot pass through C. Pass a Struct that holds it.")
    kind = _with_tags(_core_type(core, scope), qualifiers)
    kind = kind.by_value() if Qualifier.BY_VALUE in qualifiers else kind.as_parameter()
    if Qualifier.CONST in qualifiers:
        kind = kind.as_const()
    if Qualifier.OPTIONAL in qualifiers:
        kind = OptionalNumber(kind) if isinstance(kind, scalars.Scalar) else kind.as_optional()
    if Qualifier.UNSTATED in qualifiers and isinstance(kind, Pointer):
        kind.is_unstated = True
    return kind.as_borrowed() if Qualifier.BORROWED in qualifiers else kind
