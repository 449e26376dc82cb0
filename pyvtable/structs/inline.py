"""Elements side by side: an inline array, the memory of any Array, and `char name[n]`."""

from collections.abc import Iterable
from typing import Any, NoReturn

from pyvtable.errors import CastError
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CHAR
from pyvtable.types.scalars import Scalar
from pyvtable.types.specs import kind_of, readers
from pyvtable.types.wide_text import WCHAR, not_wide_text


class InlineArray(NativeType):
    """`T[length]`."""

    is_aggregate = True
    form = "array"

    def __init__(self, element: NativeType, length: int) -> None:
        self.element, self.length = element, length
        self.size, self.align = element.size * length, element.align
        self._describe(self.form, self.size, self.align, target=element, length=length)

    @classmethod
    def checked(cls, element: NativeType, length: object) -> "InlineArray":
        return cls(element, element.checked_length(length))

    @classmethod
    def covering(cls, element: NativeType, size: int) -> "InlineArray":
        element.check_element()
        length, spare = divmod(size, element.size)
        if spare:
            raise CastError(
                f"{size} bytes are not a whole number of {element.name}, at {element.size} each. "
                "Slice the source first."
            )
        return cls(element, length)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"Array[{self.element.name}] of {self.length:,}"

    @property
    def key(self) -> object:  # type: ignore[override]
        return ("[]", self.element.key, self.length)

    @property
    def spec(self) -> Any:
        return "inline", self.element.spec, self.length

    @property
    def format(self) -> str:  # type: ignore[override]
        inner = self.element.format
        return f"({self.length},{inner[1:]}" if inner[0] == "(" else f"({self.length}){inner}"

    @property
    def pointers(self) -> tuple[tuple[int, Any], ...]:  # type: ignore[override]
        starts = range(0, self.size, self.element.size) if self.element.pointers else ()
        return tuple((start + at, kind) for start in starts for at, kind in self.element.pointers)

    @property
    def allocated_as(self) -> NativeType:
        return self.element.allocated_as

    def children(self) -> Iterable[tuple[int, NativeType, int]] | None:
        if isinstance(self.element, Scalar):
            return None
        return ((index, self.element, index * self.element.size) for index in range(self.length))


class InlineText(InlineArray):
    form = "chars"

    def __init__(self, length: int) -> None:
        super().__init__(CHAR, length)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"char[{self.length}]"

    @property
    def spec(self) -> Any:
        return "text", self.length

    @property
    def format(self) -> str:  # type: ignore[override]
        return f"{self.length}s"


class InlineWideText(InlineArray):
    form = "chars"

    def __init__(self, length: int) -> None:
        super().__init__(WCHAR, length)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"wchar_t[{self.length}]"

    @property
    def spec(self) -> Any:
        return "wide text", self.length

    def refuse(self, value: object, count: int) -> NoReturn:
        if count <= self.length:
            raise not_wide_text(value)
        raise ValueError(f"this text takes {count} wchar_t, and {self.name} has no room for them.")


readers["wide text"] = InlineWideText
readers["inline"] = lambda element, length: InlineArray(kind_of(element), length)
readers["text"] = InlineText
