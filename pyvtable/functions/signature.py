"""A signature, compared by meaning, and its libffi description."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from pyvtable import core
from pyvtable.core import address_of, ffi, lib
from pyvtable.errors import LayoutError, SignatureError
from pyvtable.functions.jumps import LastCall
from pyvtable.lazy import lazy
from pyvtable.types.base import Abi, NativeType

_FFI_SCALARS = {
    **{code: f"sint{8 << power}" for power, code in enumerate("bhiq")},
    **{code: f"uint{8 << power}" for power, code in enumerate("BHIQ")},
    "f": "float",
    "d": "double",
    "g": "longdouble",
    "void": "void",
}


class Signature(core.Signature):
    parameters: tuple[NativeType, ...]
    result: NativeType
    declared_count: int | None = None  # see `VariadicCall`

    def __init__(self, parameters: Iterable[NativeType], result: NativeType) -> None:
        super().__init__(tuple(parameters), result)
        self.key: tuple[Any, ...] = (
            tuple(parameter.key for parameter in self.parameters),
            result.key,
        )
        if result.never_returns:  # C sees a `void`
            self.key += ("never",)
            lib.pv_jumps_are_declared = True
        self._hash = hash(self.key)
        result.check_returnable()
        if result.c_parameters != 1:
            raise LayoutError(
                f"{result.name} is several C values, so it cannot be a result. Fill one that is a "
                "parameter, or return a pointer and wrap it with Array.at."
            )
        if sum(each.c_parameters for each in self.parameters) > lib.PV_MAX_PARAMETERS:
            raise LayoutError(f"more than {lib.PV_MAX_PARAMETERS} C parameters. Pass a struct.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self.parameters, self.result)

    def __repr__(self) -> str:
        return f"({', '.join(each.name for each in self.parameters)}) -> {self.result.name}"

    @lazy
    def abi(self) -> tuple[Abi, ...]:
        """The result and then each C parameter."""
        return tuple(part for each in (self.result, *self.parameters) for part in each.abi)

    @lazy
    def native(self) -> Any:
        """The `pv_signature *`."""
        declared = sum(each.c_parameters for each in self.parameters[: self.declared_count])
        return _native_signature(self.abi, declared)

    @property
    def native_address(self) -> int:
        return address_of(self.native)

    def unwind_for(self, name: str, function: int, arguments: Sequence[object]) -> NoReturn:
        LastCall(name, self, function, arguments).unwind()

    def with_strides(self) -> "Signature":
        return Signature([kind.with_stride() for kind in self.parameters], self.result)

    def fits(self, wanted: "Signature") -> bool:
        """Whether a function with this signature may be called as a `wanted`."""
        return (
            len(self.parameters) == len(wanted.parameters)
            and all(a.accepts(b) for a, b in zip(self.parameters, wanted.parameters, strict=True))
            and wanted.result.accepts(self.result)
        )


class VariadicCall(Signature):
    """For a platform that passes extra arguments otherwise than the declared ones."""

    def __init__(self, declared: Signature, extras: Sequence[NativeType]) -> None:
        super().__init__([*declared.parameters, *extras], declared.result)
        self.declared_count = len(declared.parameters)
        self.key += (self.declared_count,)


def misfit(name: str, actual: object, wanted: Signature, remedy: str = "") -> SignatureError:
    if not remedy:
        remedy = "Change one of them to match."
        remedy += " T.at(address) sees a VoidPtr as a struct." * ("VoidPtr" in str(wanted))
    return SignatureError(f"{name} is {actual}, which does not fit {wanted}. {remedy}")


def _immortal(ctype: str, initial: list[Any]) -> Any:
    """Memory that outlives the interpreter, as the closures that point to it do."""
    return ffi.new_allocator(lib.malloc)(ctype, initial)


@functools.cache
def _ffi_type(abi: Abi) -> Any:
    if abi == "G":
        parts = _immortal("ffi_type *[]", [_ffi_type("g"), ffi.NULL])
        return _immortal("ffi_type *", [32, 16, lib.FFI_TYPE_COMPLEX, parts])
    if isinstance(abi, str):
        return ffi.addressof(lib, f"ffi_type_{_FFI_SCALARS[abi]}")
    size, align, members = abi
    elements = _immortal("ffi_type *[]", [*map(_ffi_type, members), ffi.NULL])
    return _immortal("ffi_type *", [size, align, lib.FFI_TYPE_STRUCT, elements])


@functools.cache
def _native_signature(abi: tuple[Abi, ...], declared: int) -> Any:
    result, *parameters = map(_ffi_type, abi)
    signature = lib.pv_signature_new(result, parameters, len(parameters), declared)
    if not signature:
        raise MemoryError
    return signature
