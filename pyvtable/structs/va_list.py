"""`VaList`: C's `va_list`, which a callback receives and passes on."""

from typing import Any, NoReturn

from pyvtable.errors import LayoutError
from pyvtable.structs.array import Array
from pyvtable.structs.by_value import Copied
from pyvtable.structs.options import field
from pyvtable.structs.struct import Struct
from pyvtable.structs.struct_type import StructType
from pyvtable.system import VA_LIST_WORDS
from pyvtable.types.annotations import u64
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer
from pyvtable.types.specs import readers


def _refuse(*arguments: object, **named: object) -> NoReturn:
    raise TypeError(
        "only C makes a va_list, and it lasts for one call. Pass it on to a function such as "
        "vsnprintf, and keep the result."
    )


class VaList(Struct, c_name="va_list"):
    """The arguments of a variadic call. Each function that it is passed to gets its own copy."""

    _state: Array[u64] = field(length=VA_LIST_WORDS)

    __new__ = __copy__ = __deepcopy__ = __reduce_ex__ = _refuse

    def __repr__(self) -> str:
        return f"<{'expired ' * bool(self._pv_expiry)}VaList>"


class PassedVaList(Pointer):
    """One of several words is passed by its address."""

    spec: Any = ("VaList",)

    def __init__(self) -> None:
        self.target, self.const, self.nullable = VaList._pv_type, False, False
        self.name, self.key = "VaList", "va_list"
        self._describe("pointer", self.size, self.align, target=self.target, copied=True)

    def remedy(self, value: object) -> str:
        return "Pass the one that a callback has received, or call the variadic function."

    def accepts(self, passed: NativeType) -> bool:
        return self == passed

    def as_const(self) -> NativeType:
        return self

    def as_optional(self) -> NativeType:
        raise LayoutError("a VaList cannot be None. Use Ptr[VaList] for a `va_list *`.")


class _OneWordVaList(Copied):
    spec: Any = ("VaList",)

    def __init__(self) -> None:
        self.target, self.name, self.key = VaList._pv_type, "VaList", "va_list"
        self._describe("copy", target=self.target, copied=True)

    remedy, as_optional = PassedVaList.remedy, PassedVaList.as_optional


class _VaListType(StructType):
    def as_parameter(self) -> NativeType:
        return _OneWordVaList() if VA_LIST_WORDS == 1 else PassedVaList()

    by_value = as_parameter


VaList._pv_type.__class__ = _VaListType
readers["VaList"] = VaList._pv_type.as_parameter
