"""Typed pointers."""

from collections.abc import Callable
from typing import Any

from pyvtable.core import View, word_in
from pyvtable.errors import mismatch
from pyvtable.memory.buffers import as_buffer, borrow, require_contiguous
from pyvtable.memory.given import give_view, given, key_of
from pyvtable.memory.views import require_dense
from pyvtable.types import pointer_lists
from pyvtable.types.base import Abi, NativeType
from pyvtable.types.scalars import buffer_holds
from pyvtable.types.specs import kind_of, readers


class Word(NativeType):
    """Any one-word pointer: to data, to text or to a function."""

    size = align = 8
    abi: tuple[Abi, ...] = ("Q",)
    format = "8x"

    def __init__(self, form: str, name: str, key: object, **details: Any) -> None:
        self.name, self.key = name, key
        self._describe(form, self.size, self.align, **details)

    @property
    def pointers(self) -> tuple[tuple[int, "Word"], ...]:  # type: ignore[override]
        return ((0, self),)

    def give(self, view: View) -> None:
        """For an object that is stored in C's out-parameter."""
        if key_of(view) not in given:
            give_view(view)

    def as_optional(self) -> NativeType:
        return self


class Pointer(Word):
    """`Ptr[T]`, and a struct in a signature."""

    is_unstated = False  # no header says if it may be NULL, so a callback's annotation decides

    def __init__(self, target: NativeType, *, const: bool = False, nullable: bool = True) -> None:
        self.target, self.const, self.nullable = target, const, nullable
        name = f"Const[{target.name}]" if const else target.name
        name, key = f"Ptr[{name}]" if nullable else name, ("*", target.key, const, nullable)
        super().__init__("pointer", name, key, target=target, const=const, optional=nullable)

    @property
    def spec(self) -> Any:
        return "Ptr", self.target.spec, self.const, self.nullable

    def coerce(self, value: Any, is_stored: bool) -> object:
        if isinstance(value, View):
            require_dense(value)
            if not value._pv_is_array and self.may_point_to(value._pv_type):
                return self.target.view(value)
            rows, count, _ = value._pv_elements
            if count and hasattr(rows, "element") and rows.allocated_as == self.target:
                return self.target.view(value)
        elif isinstance(value, list | tuple) and self.points_to_pointers:
            return self.target.view(pointer_lists.array_for(value, self.target, is_stored))
        elif value is not None and not hasattr(value, "__round__"):  # NumPy's scalars have buffers
            buffer = as_buffer(value)
            if buffer is not None and buffer.nbytes and buffer_holds(buffer, self.target):
                length = buffer.nbytes // self.target.size
                array = borrow(require_contiguous(buffer), self.target, length)
                return self.target.view(array)
        raise mismatch(self.name, value, self.remedy(value))

    def watch(self, copy: View, original: Any) -> Callable[[], None]:
        """For what `coerce` has copied from a list: gives what deals with native code's changes."""
        return pointer_lists.watch(original, copy._pv_root)

    @property
    def points_to_pointers(self) -> bool:
        return isinstance(self.target, Word) and self.target.c_parameters == 1

    def may_point_to(self, kind: NativeType) -> bool:
        # A callee could store any Base * through a Base **, so that takes no Derived **.
        loose = self.target.is_aggregate or self.const
        return self.target.accepts(kind) if loose else self.target == kind

    def remedy(self, value: object) -> str:
        if value is None:
            return f"Annotate it `{self.name} | None` if it may be NULL."
        if isinstance(value, View) and getattr(value._pv_type, "target", None) == self.target:
            return "Pass its .value."
        if isinstance(value, list | tuple):
            return f"Pass Array({self.target.name}, items)."
        if not self.target.is_aggregate and not isinstance(value, View):
            return f"Make one with Ptr[{self.target.name}](value)."
        return ""

    def show(self, parent: View, offset: int) -> str:
        raw = word_in(parent, offset)
        return f"<{self.target.name} at {raw:#x}>" if raw else "None"  # targets may form cycles

    def accepts(self, passed: NativeType) -> bool:
        return (
            isinstance(passed, Pointer)
            and self.may_point_to(passed.target)
            and self.const >= passed.const
            and (self.nullable >= passed.nullable or passed.is_unstated)
        )

    def as_const(self) -> NativeType:
        return Pointer(self.target, const=True, nullable=self.nullable)

    def as_optional(self) -> NativeType:
        return Pointer(self.target, const=self.const)


readers["Ptr"] = lambda target, const, nullable: Pointer(
    kind_of(target), const=const, nullable=nullable
)
