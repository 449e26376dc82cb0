"""Typed pointers, and the way back from an address to the Python object that owns it."""

import struct
from typing import Any

from pyvtable.codegen import Namespace
from pyvtable.errors import CastError, mismatch
from pyvtable.memory.block import FOREIGN, Block
from pyvtable.memory.buffers import as_buffer, borrow_dense
from pyvtable.memory.holds import deposit, keeper_at
from pyvtable.memory.loans import Loan, gift_key, gifts, give_view
from pyvtable.memory.overwrites import follow, watch
from pyvtable.memory.raw import WORDS
from pyvtable.memory.view import (
    View,
    find_owner,
    lend,
    owner_of,
    place_within,
    refuse_if_movable,
    require_dense,
)
from pyvtable.types.base import Abi, NativeType, Shortcut
from pyvtable.types.scalars import I8, U8, scalar_of_buffer

pack_word = struct.Struct("Q").pack


class Word(NativeType):
    """Any one-word pointer: to data, to text or to a function."""

    size = align = 8
    abi: tuple[Abi, ...] = ("Q",)
    format = "8x"

    def __init__(self, name: str, key: object) -> None:
        self.name, self.key = name, key

    @property
    def pointers(self) -> tuple[tuple[int, "Word"], ...]:  # type: ignore[override]
        return ((0, self),)

    def point(self, value: Any) -> tuple[int, object]:
        """The address that stands for `value`, and what keeps it valid."""
        raise NotImplementedError

    def find_keeper(self, raw: int) -> object:
        return find_owner(raw)

    def load(self, parent: View, address: int) -> Any:
        return self.from_c(WORDS[address], FOREIGN)

    def store(self, parent: View, address: int, value: Any) -> None:
        raw, keeper = self.point(value)
        refuse_if_movable(keeper, "a pointer")
        if (
            _is_out_parameter(parent)
            and isinstance(value, View)
            and value._pv_place[1].storage is not None
        ):
            # C copies it from there at once, so that place cannot be what keeps it alive.
            keeper = None
            if gift_key(value) not in gifts:
                give_view(value)
        deposit(parent, address, (pack_word(raw), [(0, keeper)]))

    def to_c(self, value: Any, loan: Loan) -> int:
        raw, keeper = self.point(value)
        loan.kept.append(keeper)
        return raw

    def as_optional(self) -> NativeType:
        return self


def _is_out_parameter(view: View) -> bool:
    return view._pv_place[1].storage is None and not view._pv_type.is_aggregate


class Pointer(Word):
    """`Ptr[T]`, and a struct in a signature."""

    def __init__(self, target: NativeType, *, const: bool = False, nullable: bool = True) -> None:
        self.target, self.const, self.nullable = target, const, nullable
        name = f"Const[{target.name}]" if const else target.name
        super().__init__(f"Ptr[{name}]" if nullable else name, ("*", target.key, const, nullable))

    def point(self, value: Any) -> tuple[int, object]:
        if value is None and self.nullable:
            return 0, None
        view = value if isinstance(value, View) else self._view_of_buffer(value)
        if view is None or not self._starts(view):
            raise mismatch(self.name, value, self._remedy(value))
        return lend(view, write=not self.const), owner_of(view)

    def may_point_to(self, kind: NativeType) -> bool:
        # A callee could store any Base * through a Base **, so that takes no Derived **.
        loose = self.target.is_aggregate or self.const
        return self.target.accepts(kind) if loose else self.target == kind

    def _starts(self, view: View) -> bool:
        element, length, _ = view._pv_elements()
        if element is view._pv_type:
            return self.may_point_to(element)
        require_dense(view)
        return bool(length and self.nullable and self.target == element)

    def _view_of_buffer(self, value: object) -> View | None:
        buffer = None if hasattr(value, "__round__") else as_buffer(value)  # NumPy's scalars
        if buffer is None or not buffer.nbytes or not buffer_holds(buffer, self.target):
            return None
        view: View = self.target.view(borrow_dense(buffer))
        return view

    def _remedy(self, value: object) -> str:
        if value is None:
            return f"Annotate it `{self.name} | None` if it may be NULL."
        if not self.target.is_aggregate and not isinstance(value, View):
            return f"Make one with Ptr[{self.target.name}](value)."
        return ""

    def to_c(self, value: Any, loan: Loan) -> int:
        raw = super().to_c(value, loan)
        if not self.const and not self.target.is_aggregate and self.target.pointers and raw:
            loan.outputs.append(value)
        return raw

    def from_c(self, raw: int, lease: Block) -> Any:
        if raw:
            return reach(raw, self.target, self.const, lease)
        if self.nullable:
            return None
        raise TypeError(f"expected {self.name}, got NULL. {self._remedy(None)}")

    def load(self, parent: View, address: int) -> Any:
        raw = WORDS[address]
        if not raw:
            return None
        const = self.const or parent._pv_place[2]
        return reach(raw, self.target, const, lease_behind(parent, address, self))

    def show(self, parent: View, address: int) -> str:
        raw = WORDS[address]
        return f"<{self.target.name} at {raw:#x}>" if raw else "None"  # targets may form cycles

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut | None:
        cls = getattr(self.target, "cls", None)
        if cls is None:
            return None
        is_instance = namespace.bind(type.__instancecheck__.__get__(cls))  # past the metaclass
        place = f"{variable}._pv_place"
        writable = "" if self.const else f" and not {variable}_const"
        return Shortcut(
            test=f"{is_instance}({variable})",
            setup=f"{variable}_address, {variable}_block, {variable}_const, _ = {place}",
            recheck=f"{variable}_block.ready{writable}",
            raw=f"{variable}_address",
        )

    def accepts(self, passed: NativeType) -> bool:
        return (
            isinstance(passed, Pointer)
            and self.may_point_to(passed.target)
            and self.const >= passed.const
            and self.nullable >= passed.nullable
        )

    def as_const(self) -> NativeType:
        return Pointer(self.target, const=True, nullable=self.nullable)

    def as_optional(self) -> NativeType:
        return Pointer(self.target, const=self.const)


def buffer_holds(buffer: memoryview, kind: NativeType) -> bool:
    scalar = scalar_of_buffer(buffer)
    return scalar == kind or (scalar, kind) == (U8, I8)  # C's bytes are often signed


def lease_behind(parent: View, location: int, kind: Word) -> Block:
    """The block for what a stored pointer reaches, should that be C's memory: it expires with the
    view that was stored there, or else with the view that it was read from."""
    keeper = keeper_at(parent, location, kind)
    block = (keeper if isinstance(keeper, View) else parent)._pv_place[1]
    return block if block.storage is None else FOREIGN


def real_type(view: View) -> NativeType:
    """The most derived type that the object under `view` is known to have."""
    owner = owner_of(view)
    found: NativeType | None = None
    if owner is not view:
        found = owner._pv_type.find(view._pv_place[0] - owner._pv_place[0], view._pv_type)
    return found or view._pv_type


def whole(view: View) -> View:
    """The object under `view`, with its real class."""
    real = real_type(view)
    result: View = (
        view if real is view._pv_type else real.view(place_within(view, view._pv_place[0]))
    )
    return result


def reach(raw: int, target: NativeType, const: bool, lease: Block) -> Any:
    """The object at an address from C. If Python made it, it has its real class and its owner."""
    owner = find_owner(raw, target.size)
    real = None if owner is None else owner._pv_type.find(raw - owner._pv_place[0], target)
    if (
        real is None
        and target.userdata is not None
        and (moved := _moved(raw, target, const, lease)) is not None
    ):
        return moved
    if owner is None:
        return target.view((raw, lease, const, None))
    _, block, readonly, _ = owner._pv_place
    if real is None:
        check_reinterpreted(owner, raw, target.size, target.name)
    elif real is owner._pv_type and (readonly or not const):
        return owner
    view = (real or target).view((raw, block, const or readonly, owner))
    return watch(view) if target.is_aggregate else follow(view)


def _moved(raw: int, target: NativeType, const: bool, lease: Block) -> Any:
    """A struct that C has moved: its native fields are here, and the rest is with the original."""
    address = WORDS[raw + (target.userdata or 0)]
    original = find_owner(address, target.size)
    if (
        original is None
        or original._pv_place[0] != address
        or not target.accepts(original._pv_type)
    ):
        return None
    block = Block(None, 0)
    block.origin, block.attributes = original, original._pv_place[1].attributes
    if lease is not FOREIGN:
        lease.moved = [*(lease.moved or ()), block]
    return original._pv_type.view((raw, block, const, None))


def check_reinterpreted(owner: View, raw: int, size: int, name: str) -> None:
    start, block, _, _ = owner._pv_place
    if owner._pv_elements()[0].pointers or raw + size > start + block.size:
        raise CastError(
            f"expected {name} at {raw:#x}, but that is byte {raw - start} of "
            f"{owner._pv_description}. Check the pointer and its declared type."
        )
