"""The native types of containers and their items. native/container.h describes their memory."""

import typing
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyvtable import core
from pyvtable.core import View, ffi, lib, word_in
from pyvtable.errors import LayoutError, mismatch
from pyvtable.lazy import building
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import Qualifier, Scope, peel, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import F32, Real, Scalar
from pyvtable.types.specs import kind_of, readers
from pyvtable.weaktable import interruptible

WORD = 8
MOST_KEY_WORDS = 31
LIST_PREFIX, TABLE_PREFIX = ffi.sizeof("pv_items"), ffi.sizeof("pv_table")


class Item(NativeType):
    """Some values side by side in a container: a tuple, or all of an element or an entry."""

    def __init__(self, parts: Sequence[NativeType], is_wide: bool = False, start: int = 0) -> None:
        """If it `is_wide`, as a key is, each number has a word to itself."""
        self.parts, self.offsets, end = parts, [], start
        self.align = max([WORD if is_wide else 1, *(part.align for part in parts)])
        for part in parts:
            self.offsets.append(end := end + -end % (WORD if is_wide else part.align))
            end += part.size
        self.size = end + -end % self.align
        self.name = f"tuple[{', '.join(map(spelled, parts))}]"
        self.key = "item", *(part.key for part in parts)
        fields = tuple(map(core.Field, parts, self.offsets))
        self._describe("item", self.size, self.align, fields=fields)

    @property
    def spec(self) -> Any:
        return "item", *(part.spec for part in self.parts)

    def coerce(self, value: Any, is_stored: bool) -> object:
        raise mismatch(self.name, value, f"It must have {len(self.parts)} items.")


def leaves(kind: NativeType) -> Iterator[NativeType]:
    if isinstance(kind, Item):
        for part in kind.parts:
            yield from leaves(part)
    else:
        yield kind


def flattened(kind: NativeType, value: Any) -> Iterator[Any]:
    """A value for each of the `leaves`."""
    if isinstance(kind, Item):
        for pair in zip(kind.parts, value, strict=True):
            yield from flattened(*pair)
    else:
        yield value


def assembled(kind: NativeType, values: Iterator[Any]) -> Any:
    if isinstance(kind, Item):
        return tuple(assembled(part, values) for part in kind.parts)
    return next(values)


def spelled(kind: NativeType) -> str:
    """As in a container's brackets."""
    if isinstance(kind, Pointer) and kind.nullable:
        return f"{Pointer(kind.target, const=kind.const, nullable=False).name} | None"
    return kind.name


def form_of(words: Iterable[int]) -> int:
    """A key's form, from what each of its words is."""
    return sum(word << 2 * index for index, word in enumerate(words))


def _widened(key: NativeType) -> NativeType:
    return Item(list(map(_widened, key.parts)), is_wide=True) if isinstance(key, Item) else key


class ContainerType(NativeType):
    """The header of a `List[T]` or a `Dict[K, V]`. There is one for each, with its own class."""

    size, align, format = 3 * WORD, WORD, "24x"

    def __init__(self, base: Any, parts: Sequence[NativeType]) -> None:
        self.is_dict, self.parts = len(parts) == 2, parts
        self.name = f"{base.__name__}[{', '.join(map(spelled, parts))}]"
        self.key = "container", *(part.key for part in parts)
        self.key_form = 0
        if self.is_dict:
            self.items = Item([_widened(parts[0]), parts[1]], is_wide=True, start=WORD)
            self.key_form = form_of(
                lib.PV_REAL_WORD if isinstance(each, Real) else lib.PV_WHOLE_WORD
                for each in leaves(parts[0])
            )
        else:
            self.items = Item(parts)
        core.describe_items(
            self.items, TABLE_PREFIX if self.is_dict else LIST_PREFIX, self.key_form
        )
        namespace = {"__slots__": (), "__module__": "pyvtable", "_pv_type": self}
        self.cls = type(base)(self.name, (base,), namespace)
        self.pointers = ((0, items := Pointer(self.items)),)
        self._describe(
            "struct", self.size, self.align, cls=self.cls, fields=(core.Field(items, 0),)
        )

    @property
    def spec(self) -> Any:
        return "container", *(part.spec for part in self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return kind_of, (self.spec,)

    def new(self) -> Any:
        return self.cls._pv_empty()

    def slot_methods(self) -> Iterator[Any]:
        return iter(())


class ContainerPointer(Pointer):
    """A container as a field, an element, a parameter or a result."""

    target: ContainerType

    def __init__(
        self, target: ContainerType, *, const: bool = False, nullable: bool = False
    ) -> None:
        super().__init__(target, const=const, nullable=nullable)
        if nullable:
            self.name = spelled(self)

    @property
    def spec(self) -> Any:
        return "container at", self.target.spec, self.const, self.nullable

    def coerce(self, value: Any, is_stored: bool) -> object:
        wanted = Mapping if self.target.is_dict else Iterable
        is_list_of_keys = not self.target.is_dict and isinstance(value, Mapping | str)
        if not isinstance(value, wanted) or is_list_of_keys:
            raise mismatch(self.name, value)
        return self.target.cls(value)

    def watch(self, copy: Any, original: Any) -> Any:
        return copy._pv_watch(original)

    def show(self, parent: View, offset: int) -> str:
        held = self.load(parent, offset) if word_in(parent, offset) else self.target.new()
        return _shown(held)

    def check_storable(self) -> None:
        if self.nullable:
            raise LayoutError(
                f"a stored {self.target.name} starts empty, and is never None. Leave out `| None`."
            )

    def check_default(self, default: Any) -> None:
        if default is not self.target.cls._pv_plain and (callable(default) or len(default)):
            raise LayoutError(
                f"a {self.target.name} starts empty, and takes no other default. Fill it in "
                "__post_init__."
            )

    def as_const(self) -> NativeType:
        return ContainerPointer(self.target, const=True, nullable=self.nullable)

    def as_optional(self) -> NativeType:
        return ContainerPointer(self.target, const=self.const, nullable=True)


def _shown(value: Any) -> str:
    """It follows no pointer to a struct, as those may form cycles."""
    if isinstance(value, core.Dict):
        return f"{{{', '.join(f'{key!r}: {_shown(each)}' for key, each in value._pv_snapshot())}}}"
    if isinstance(value, core.List):
        return f"[{', '.join(map(_shown, value._pv_snapshot()))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value))}{',' * (len(value) == 1)})"
    is_struct = isinstance(value, View)
    return f"<{value._pv_type.name} at {value._pv_address:#x}>" if is_struct else repr(value)


# From annotations.

bases: dict[int, type] = {}  # `List` and `Dict`, by how many types they take
_types: weakref.WeakValueDictionary[Hashable, ContainerType] = interruptible(
    weakref.WeakValueDictionary()
)


def _identity(key: Any) -> Hashable:
    """A type's key, with no reference that would keep its classes alive."""
    if isinstance(key, tuple):
        return tuple(map(_identity, key))
    return id(key) if isinstance(key, type) else key


def container_of(*parts: NativeType) -> ContainerType:
    key = _identity(tuple(part.key for part in parts))
    with building:
        known = _types.get(key)
        if known is None:
            known = _types[key] = ContainerType(bases[len(parts)], parts)
    return known


def _text_refused(is_key: bool) -> LayoutError:
    if is_key:
        return LayoutError(
            "text cannot be a key. Use an IntEnum, or give each text a number. Py[dict] is for a "
            "field that only Python sees."
        )
    return LayoutError("a container cannot hold text. Put it in a struct, as a CStr field.")


def _part(annotation: object, scope: Scope, is_key: bool = False) -> NativeType:
    inner, qualifiers = peel(annotation, scope)
    if typing.get_origin(inner) is tuple and not qualifiers:
        if not inner.__args__ or ... in inner.__args__:
            raise LayoutError("a native tuple lists its items, as tuple[f64, i32]. Use a List.")
        return Item([_part(each, scope, is_key) for each in inner.__args__])
    is_struct = isinstance(getattr(inner, "_pv_type", None), StructType) and isinstance(inner, type)
    if is_struct and qualifiers <= {Qualifier.CONST, Qualifier.OPTIONAL}:
        const, nullable = (each in qualifiers for each in (Qualifier.CONST, Qualifier.OPTIONAL))
        return Pointer(inner._pv_type, const=const, nullable=nullable)
    if inner is str or inner is bytes:
        raise _text_refused(is_key)
    kind, const = target_type(annotation, scope)
    if kind.is_text:
        raise _text_refused(is_key)
    if isinstance(kind, ContainerPointer):
        kind.check_storable()
    elif (
        not isinstance(kind, Scalar) and not isinstance(getattr(kind, "target", 0), StructType)
    ) or (kind.c_parameters > 1):
        raise LayoutError(
            "a container holds numbers, enums, structs, other containers and tuples of those, "
            f"not {kind.name}. Put it in a struct."
        )
    return kind.as_const() if const else kind


def list_type(arguments: tuple[Any, ...], scope: Scope) -> ContainerPointer:
    if len(arguments) != 1:
        raise LayoutError("List takes the type of its elements, as List[f64].")
    return ContainerPointer(container_of(_part(arguments[0], scope)))


def dict_type(arguments: tuple[Any, ...], scope: Scope) -> ContainerPointer:
    if len(arguments) != 2:
        raise LayoutError("Dict takes the types of its keys and values, as Dict[i64, f64].")
    key, value = _part(arguments[0], scope, is_key=True), _part(arguments[1], scope)
    for index, leaf in enumerate(leaves(key)):
        if not isinstance(leaf, Scalar) or index >= MOST_KEY_WORDS:
            raise LayoutError(
                f"a key is a number, an enum or a tuple of up to {MOST_KEY_WORDS} of them, not "
                f"{spelled(key)}. Give each object a number, and use that."
            )
        if leaf == F32:
            raise LayoutError("an f32 key would not equal the float that it came from. Use f64.")
    return ContainerPointer(container_of(key, value))


readers["item"] = lambda *parts: Item(list(map(kind_of, parts)))
readers["container"] = lambda *parts: container_of(*map(kind_of, parts))
readers["container at"] = lambda target, const, nullable: ContainerPointer(
    kind_of(target), const=const, nullable=nullable
)
