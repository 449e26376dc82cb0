"""`Struct`, the base class."""

import abc
import contextlib
import functools
import inspect
import itertools
import math
import reprlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform, overload

from pyvtable import core
from pyvtable.core import View, admit, lib, real_type
from pyvtable.errors import LayoutError
from pyvtable.memory.views import SINGLE
from pyvtable.structs.casts import view_of_buffer
from pyvtable.structs.equality import equal
from pyvtable.structs.graphs import deep_copy, reduce_view
from pyvtable.structs.layout import Field, Layout
from pyvtable.structs.options import MISSING, ClassOptions
from pyvtable.structs.sending import Passport
from pyvtable.structs.struct_type import IncompleteStructType, StructType
from pyvtable.structs.unions import show_member
from pyvtable.types.annotations import BUILDS_LAZILY, NoScope, Scope, Unresolved
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import for_ctypes, locate
from pyvtable.types.specs import cloudpickle_frame

if TYPE_CHECKING:
    from pyvtable.structs.array import Array
    from pyvtable.types.checkers import AnySlice

_serials = itertools.count()


class _WithoutHooks:
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


class StructMeta(abc.ABCMeta):
    def __new__(
        meta,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        /,
        **options: Any,
    ) -> "StructMeta":
        if isinstance(arrived := namespace.get("__dict__"), StructMeta):
            return arrived  # see sending.Passport
        scope = Scope.of_caller()
        scope.names = {key: value for key, value in namespace.items() if key[:1].isupper()}
        own = ClassOptions(
            **{key: options.pop(key) for key in ClassOptions._fields if key in options}
        )
        kind = IncompleteStructType(_native_base(name, bases), scope, own)
        kind.keywords, namespace = options, _with_our_members(namespace, kind)
        if namespace["__slots__"]:
            raise LayoutError(f"{name} cannot have __slots__. Declare `name: Py[...]` fields.")
        if "__del__" in namespace:
            namespace["__del__"] = _for_owners_only(namespace["__del__"])
        cls = super().__new__(meta, name, bases, namespace, **options)
        # When a notebook's cell runs again, a class that followed this one is still the old one.
        earlier = getattr(scope.find(name), "_pv_serial", math.inf)
        scope.is_stale = lambda other: (
            other is not cls
            and isinstance(other, StructMeta)
            and getattr(other, "_pv_serial", 0) > earlier
        )
        type.__setattr__(cls, "_pv_serial", next(_serials))
        if BUILDS_LAZILY in scope.globals:
            kind.lazy_module = scope.globals
        else:
            with contextlib.suppress(Unresolved):
                kind.complete()
        scope.is_stale = lambda other: False
        return cls

    @staticmethod
    def _pv_blank(
        meta: "type[StructMeta]",
        name: str,
        bases: tuple[type, ...],
        names: dict[str, Any],
        own: ClassOptions,
        keywords: dict[str, Any] | None,
    ) -> "StructMeta":
        """A class that is arriving from another process, with no members yet. Without `keywords`,
        no `__init_subclass__` runs."""
        kind = IncompleteStructType(_native_base(name, bases), NoScope({}), own)
        kind.keywords, kind.waiting, kind.arrived_defaults = keywords or {}, [], {}
        first = (_WithoutHooks,) if keywords is None else ()
        names = _with_our_members(names, kind)
        cls = abc.ABCMeta.__new__(meta, name, (*first, *bases), names, **kind.keywords)
        type.__setattr__(cls, "__bases__", bases)
        type.__setattr__(cls, "_pv_serial", next(_serials))
        return cls

    def __setattr__(cls, name: str, value: object) -> None:
        if cloudpickle_frame() is not None:  # its copies of members, which have come in a parcel
            return
        kind: StructType = vars(cls)["_pv_type"]
        if name in kind.methods or name in kind.fields:
            raise AttributeError(
                f"{kind.name}.{name} is part of a native layout, which is fixed once the class is "
                "defined. Override it in a subclass."
            )
        kind.change(super().__setattr__, name, value)

    def __delattr__(cls, name: str) -> None:
        vars(cls)["_pv_type"].change(super().__delattr__, name)

    # Only real subclasses have the layout, so ABC.register has no say.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__

    @property
    def __signature__(cls) -> inspect.Signature | None:
        if cls.__init__ is not Struct.__init__:  # type: ignore[misc]
            return None
        fields = vars(cls)["_pv_type"].layout.fields.values()
        return inspect.Signature(sorted(map(_as_parameter, fields), key=lambda each: each.kind))


def _with_our_members(namespace: dict[str, Any], kind: StructType) -> dict[str, Any]:
    passport = Passport(namespace.get("__dict__"))
    return {"__slots__": (), **namespace, "_pv_type": kind, "__dict__": passport}


def _as_parameter(field: Field) -> inspect.Parameter:
    how = (
        inspect.Parameter.KEYWORD_ONLY if field.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
    )
    default = ... if field.default is MISSING else field.default
    return inspect.Parameter(field.name, how, default=default, annotation=field.kind or MISSING)


def _native_base(name: str, bases: tuple[type, ...]) -> StructType | None:
    structs: list[Any] = [base for base in bases if isinstance(base, StructMeta)]
    deepest = [base for base in structs if all(issubclass(base, other) for other in structs)]
    if structs and not deepest:
        names = " and ".join(base.__name__ for base in structs)
        raise LayoutError(f"{name} has one native base, not {names}. Make the others fields.")
    return deepest[0]._pv_type if structs else None


def _for_owners_only(finalizer: Any) -> Any:
    @functools.wraps(finalizer)
    def finalize(self: View) -> None:
        if _is_owner(self):
            finalizer(self)

    return finalize


def _is_owner(struct: View) -> bool:
    """Apart, as cloudpickle takes the globals of its caller along."""
    return struct._pv_root is struct and bool(struct._pv_kind == lib.PV_ALLOCATED)


@dataclass_transform()
class Struct(core.Struct, metaclass=StructMeta):
    """A C struct. Its annotations are its fields, and it reads like a dataclass.

    The class statement takes `kw_only`, `packed`, `align`, `union`, `opaque` and `c_name`.
    """

    _pv_type: ClassVar[StructType]  # type: ignore[misc]

    @classmethod
    def _pv_native_type(cls, scope: Scope | None) -> NativeType:
        return cls._pv_type

    @classmethod
    def _pv_from_any_buffer(cls, buffer: Any, offset: int = 0) -> Self:
        struct: Self = view_of_buffer(buffer, offset, cls._pv_type.filling)
        return struct

    @classmethod
    def _pv_at_any(cls, address: Any) -> Self:
        raw, source = locate(address)
        if not raw:
            raise ValueError(f"there is no {cls.__name__} at NULL. Check the pointer first.")
        struct: Self = cls._pv_type.at(raw, SINGLE, source is not None and source._pv_const, source)
        return struct

    @property
    def _pv_description(self) -> str:
        return f"a {'read-only ' * self._pv_const}{self._pv_type.name}"

    @property
    def _as_parameter_(self) -> object:
        return for_ctypes(core.addressof(self))

    @core.with_shortcut
    def __copy__(self) -> Self:
        twin: Self = real_type(self).copy(self)
        return twin

    __eq__, __deepcopy__, __reduce_ex__ = equal, deep_copy, reduce_view

    def __repr__(self) -> str:
        kind = self._pv_type
        if self._pv_expiry:
            return f"<expired {kind.name}>"
        address = admit(self)
        if kind.options.opaque:
            return f"<{kind.name} at {address:#x}>"
        shown = [*_fields_shown(self, kind.layout), *_python_fields_shown(self)]
        return f"{kind.name}({', '.join(shown)})"

    if TYPE_CHECKING:

        @classmethod
        def at(cls, address: Any) -> Self: ...
        @classmethod
        def from_buffer(cls, buffer: Any, offset: int = 0) -> Self: ...
        def _pv_is_struct(self) -> None: ...

        # Each `Any` lets a subclass give its own `__getitem__` other types.
        @overload
        def __getitem__(self, index: AnySlice, /) -> "Array[Self] | Any": ...
        @overload
        def __getitem__(self, index: Any, /) -> Self | Any: ...
        def __getitem__(self, index: Any, /) -> Any: ...
        def __init_subclass__(
            cls,
            *,
            kw_only: bool = False,
            packed: int = 0,
            align: int = 1,
            union: bool = False,
            opaque: bool = False,
            c_name: str | None = None,
        ) -> None: ...


def _fields_shown(
    struct: Struct, layout: Layout, start: int = 0, in_union: bool = False
) -> Iterator[str]:
    in_union = in_union or layout.options.union
    for field, its in layout.native_fields():
        offset = start + field.offset
        if field.is_anonymous:
            yield from _fields_shown(struct, its.layout, offset, in_union)  # type: ignore[attr-defined]
        else:
            shown = show_member(its, struct, offset) if in_union else its.show(struct, offset)
            yield f"{field.name}={shown}"


@reprlib.recursive_repr()
def _python_fields_text(struct: Struct) -> str:
    values = (
        (each.name, getattr(struct, each.name, MISSING)) for each in struct._pv_type.python_fields
    )
    return ", ".join(f"{name}={value!r}" for name, value in values if value is not MISSING)


def _python_fields_shown(struct: Struct) -> list[str]:
    text = _python_fields_text(struct)
    return [text] if text else []
