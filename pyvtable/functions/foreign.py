"""Function pointers that cffi, ctypes or Numba made, and ours in their terms."""

import functools
import struct
from typing import Any, NamedTuple

from pyvtable.core import address_of, ffi
from pyvtable.errors import SignatureError
from pyvtable.functions.function import Closure, Function
from pyvtable.functions.signature import Signature, misfit
from pyvtable.lazy import imported
from pyvtable.system import LONG_CODE
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, foreign_pointer
from pyvtable.types.scalars import Enumeration, Scalar, scalar_of_code
from pyvtable.types.wide import Wide
from pyvtable.weaktable import WeakTable

# Other tools know less about a pointer's target than we do, so only this much is compared.
POINTER, STRUCT = "pointer", "struct"

_INT64 = "long" if LONG_CODE == "q" else "long long"
_C_NAMES = {
    **{"b": "signed char", "h": "short", "i": "int", "q": _INT64},
    **{"B": "unsigned char", "H": "unsigned short", "I": "unsigned int", "Q": f"unsigned {_INT64}"},
    **{"f": "float", "d": "double", "?": "_Bool"},
}
_CTYPES_NAMES = {"signed char": "byte", "unsigned char": "ubyte", "_Bool": "bool"}


_with_gil = WeakTable()  # by the id of the ctypes function, which each keeps alive


class _Word(NamedTuple):
    """What is compared of a parameter or a result."""

    code: str
    listed: tuple[int, ...] | None = None  # an enum's values


def _c_parts(kind: NativeType) -> list[NativeType]:
    return list(getattr(kind, "parts", [kind]))


def _our_word(kind: NativeType) -> _Word:
    if isinstance(kind, Enumeration):
        return _Word(kind.code, tuple(vars(kind.python_type)["_member_map_"].values()))
    if isinstance(kind, Scalar):
        return _Word(kind.code)
    if isinstance(kind, Wide):
        return _Word(kind.format)
    return _Word(
        "void" if kind == VOID else f"{STRUCT} {kind.size}" if kind.is_aggregate else POINTER
    )


def _agree(ours: _Word, theirs: _Word) -> bool:
    """An enum's sign is the compiler's choice, so it counts only if a value depends on it."""
    code = ours.code.lower()
    if (ours.listed is None and theirs.listed is None) or code not in ("b", "h", "i", "q"):
        return ours.code == theirs.code
    limit = 1 << 8 * struct.calcsize(code) - 1
    values = (*(ours.listed or ()), *(theirs.listed or ()))
    return ours.code == theirs.code or (
        code == theirs.code.lower() and all(0 <= value < limit for value in values)
    )


def _fits(theirs: list[_Word], wanted: Signature) -> bool:
    kinds = (wanted.result, *wanted.parameters)
    ours = [_our_word(part) for kind in kinds for part in _c_parts(kind)]
    return len(ours) == len(theirs) and all(map(_agree, ours, theirs))


def _cffi_word(ctype: Any) -> _Word:
    if ctype.kind == "enum":
        return _Word(_cffi_integer(ctype), tuple(ctype.elements))
    return _Word(_cffi_code(ctype))


def _cffi_code(ctype: Any) -> str:
    if ctype.kind in ("struct", "union"):
        return f"{STRUCT} {ffi.sizeof(ctype)}"
    if ctype.kind != "primitive":
        return "void" if ctype.kind == "void" else POINTER
    known = {name: code for code, name in _C_NAMES.items()} | {"char": "b"}
    if ctype.cname in known or "double" in ctype.cname or "complex" in ctype.cname.lower():
        return str(known.get(ctype.cname, ctype.cname))
    return _cffi_integer(ctype)


def _cffi_integer(ctype: Any) -> str:
    code = "bhiq"[ffi.sizeof(ctype).bit_length() - 1]
    return code if int(ffi.cast(ctype, -1)) < 0 else code.upper()


def _ctypes_code(ctype: Any) -> str:
    import ctypes

    if ctype is None:
        return "void"
    if issubclass(ctype, ctypes.Structure | ctypes.Union):
        return f"{STRUCT} {ctypes.sizeof(ctype)}"
    code = getattr(ctype, "_type_", None)
    if not isinstance(code, str) or code in "PzZO":
        return POINTER
    scalar = scalar_of_code("b" if code == "c" else code)
    return scalar.code if scalar else code


def needs_gil(target: Any) -> bool:
    """Whether it is from `PYFUNCTYPE`, a `PyDLL` or `ctypes.pythonapi`, and is not NULL."""
    ctypes = imported("ctypes")
    return (
        ctypes is not None
        and isinstance(target, ctypes._CFuncPtr)
        and bool(target and target._flags_ & ctypes._FUNCFLAG_PYTHONAPI)
    )


def with_gil(target: Any, signature: Signature, error: int) -> Function:
    """A function that takes the GIL, calls `target`, and raises the exception that it has set."""
    candidates: list[Closure] = _with_gil.objects(id(target))
    for known in candidates:
        if (known.signature, known.error) == (signature, error):
            return known
    name = getattr(target, "__name__", "the ctypes function")
    closure = Closure(name, signature, "pv_gate_call_with_gil", error, foreign_pointer(target) or 0)
    closure.keep = target
    _with_gil.add(id(target), closure)
    return closure


def foreign_function(target: Any, wanted: Signature, error: int) -> Function | None:
    """`target` as a Function, if another tool made it. C gets `error` if it can raise, and does."""
    pointer = (
        target.ctypes if type(target).__module__.startswith("numba.core.ccallback") else target
    )
    if type(getattr(target, "__self__", None)).__module__ == "_cffi_backend":  # API mode
        pointer = ffi.addressof(target.__self__, target.__name__)
    ctypes = imported("ctypes")
    if isinstance(pointer, ffi.CData) and (ctype := ffi.typeof(pointer)).kind == "function":
        shape = [_cffi_word(each) for each in (ctype.result, *ctype.args)]
        name, spelling, address = "the cffi function", ctype.cname, address_of(pointer)
        if ctype.ellipsis and ctype.cname.count("...") > sum(
            a.cname.count("...") for a in ctype.args
        ):
            raise misfit(name, spelling, wanted, "Variadic functions are not supported.")
    elif ctypes is not None and isinstance(pointer, ctypes._CFuncPtr):
        name, address = (
            getattr(target, "__name__", "the ctypes function"),
            foreign_pointer(pointer) or 0,
        )
        if pointer.argtypes is None:  # it declares nothing, so the wanted signature stands
            if needs_gil(pointer):
                return with_gil(pointer, wanted, error)
            return Function(name, wanted, address, target).register(is_known=False)
        declared = (pointer.restype, *pointer.argtypes)
        shape = [_Word(_ctypes_code(each)) for each in declared]
        result, *parameters = (getattr(each, "__name__", "None") for each in declared)
        spelling = f"({', '.join(parameters)}) -> {result}"
    else:
        return None
    if not _fits(shape, wanted):
        raise misfit(name, spelling, wanted)
    if needs_gil(pointer):
        return with_gil(pointer, wanted, error)
    return Function(name, wanted, address, target).register()


def _c_spelling(kind: NativeType) -> str:
    if isinstance(kind, Scalar):
        return _C_NAMES[kind.code]
    if kind.is_aggregate or isinstance(kind, Wide):
        raise SignatureError(
            f"another tool needs its own declaration of {kind.name}. Cast `.address` to that."
        )
    target = getattr(kind, "target", None)
    if isinstance(target, Scalar):
        return f"{_c_spelling(target)} *"
    return "void" if kind == VOID else "char *" if kind == CSTR else "void *"


@functools.lru_cache(maxsize=256)
def _cffi_type(spelling: str) -> Any:
    return ffi.typeof(spelling)


def as_cffi(signature: Signature, address: int) -> Any:
    parts = [_c_spelling(part) for kind in signature.parameters for part in _c_parts(kind)]
    spelling = f"{_c_spelling(signature.result)} (*)({', '.join(parts) or 'void'})"
    return ffi.cast(_cffi_type(spelling), address)


def as_ctypes(signature: Signature, address: int) -> Any:
    import ctypes

    known: dict[str, Any] = {"void": None, "void *": ctypes.c_void_p, "char *": ctypes.c_char_p}
    known |= {
        name: getattr(
            ctypes, f"c_{_CTYPES_NAMES.get(name, name)}".replace("unsigned ", "u").replace(" ", "")
        )
        for name in _C_NAMES.values()
    }

    def convert(kind: NativeType) -> Any:
        spelling = _c_spelling(kind)
        return known[spelling] if spelling in known else ctypes.POINTER(known[spelling[:-2]])

    parts = [convert(part) for kind in signature.parameters for part in _c_parts(kind)]
    return ctypes.CFUNCTYPE(convert(signature.result), *parts)(address)
