"""Keeping NumPy from writing over the pointers, slots and bit-fields that it sees as padding.

`np.put`, `np.take(out=)` and assignment by a list of indices copy whole records, padding and all,
unless the dtype is flagged as holding objects. NumPy's own selection of some fields from records
with objects keeps that flag, so ours is made the same way: it is *guarded*.

No format can ask for such a dtype, and NumPy tries `__array__` only where `memoryview` fails too.
So a format carries a mark, and we wrap NumPy's reader of formats. The flag also stops views, and
makes `np.save` write a file that `np.load` misreads, so those get the dtype without it.
Every other dtype passes through unchanged.
"""

import contextlib
import copyreg
import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from types import FunctionType
from typing import Any

MARK = "0x0x"  # ends a struct that hides something. To any other reader it is no padding at all.

_PLACEHOLDER = "hidden fields"  # no field can have this name
_HAS_NO_BYTES = 2  # a dtype's flag, which stops `tofile`


def guard_numpy() -> bool:
    """False if NumPy has not been imported. It is then guarded as it is, as a `memoryview` that
    is made now may be given to it later."""
    if not sys.modules.get("numpy"):
        if _NumpyFinder not in sys.meta_path:
            sys.meta_path.insert(0, _NumpyFinder)
        return False
    numpy = importlib.import_module("numpy")  # which waits for a thread that has begun that
    is_imported = hasattr(numpy, "save")
    if is_imported:
        _wrap_all(numpy)
    return is_imported


class _NumpyFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "numpy" else None
        if spec and spec.loader:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), guard_numpy())
        return spec


@functools.cache
def _wrap_all(numpy: Any) -> None:
    internal = sys.modules.get("numpy._core._internal") or sys.modules["numpy.core._internal"]
    _wrap(internal._dtype_from_pep3118, _read_format)
    _wrap(internal._view_is_safe, lambda check, *dtypes: check(*map(_unguarded, dtypes)))
    _wrap(numpy.lib.format.write_array, _write_array)
    if "1.25.0" <= numpy.lib.NumpyVersion(numpy.__version__) < "2.5.2":
        _wrap_implementation(numpy.putmask, _putmask)
    copyreg.pickle(type(numpy.dtype("V")), _reduce)


def _wrap(function: Any, wrapper: Callable[..., Any]) -> None:
    """A Python function, in place, as it may have been imported by name already."""

    def forward(*given: Any, _wrapper: Any = None, **named: Any) -> Any:
        return _wrapper(*given, **named)

    own = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    own.__kwdefaults__, function.__wrapped__ = function.__kwdefaults__, own
    function.__kwdefaults__ = {"_wrapper": functools.partial(wrapper, own)}
    function.__code__ = forward.__code__


def _wrap_implementation(dispatcher: Any, wrapper: Callable[..., Any]) -> None:
    """The same for a C function of NumPy's, which `np.putmask(np.asarray(items), ...)` has looked
    up before the first export. Its `_implementation` has no setter, so this finds that word."""
    import ctypes

    own, size = dispatcher._implementation, type(dispatcher).__basicsize__
    words = (ctypes.c_void_p * (size // 8)).from_address(id(dispatcher))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(wrapped := functools.partial(wrapper, own)))
    with contextlib.suppress(ValueError):  # another thread has just replaced it
        words[list(words).index(id(own))] = id(wrapped)


def _read_format(read: Callable[[str], Any], format: str) -> Any:
    if MARK + "}" not in format:
        return read(format)
    return _rebuilt(read(format.replace(MARK + "}", f"(0)O:{_PLACEHOLDER}:}}")))


def _write_array(write: Callable[..., None], fp: Any, array: Any, *rest: Any, **named: Any) -> None:
    dtype = _unguarded(array.dtype)
    write(fp, array if dtype is array.dtype else array.view(dtype), *rest, **named)


def _putmask(putmask: Callable[..., None], records: Any, /, mask: Any, values: Any) -> None:
    """For a guarded dtype, NumPy's own frees memory without the GIL, and crashes."""
    dtype = records.dtype if isinstance(records, sys.modules["numpy"].ndarray) else None
    if dtype is None or _unguarded(dtype) is dtype:
        return putmask(records, mask, values)
    putmask(copy := records.astype(_unguarded(dtype)), mask, values)
    records[...] = copy


def _reduce(dtype: Any) -> Any:
    """The flag must stay, as joblib chooses by it both how to write and how to read."""
    make, *rest = dtype.__reduce__()
    return make if _unguarded(dtype) is dtype else restore_dtype, *rest


def restore_dtype(*arguments: Any) -> Any:
    """Pickles name this, so that the process that loads a guarded dtype has the wrappers too."""
    numpy = importlib.import_module("numpy")
    guard_numpy()
    return numpy.dtype(*arguments)


def _unguarded(dtype: Any) -> Any:
    plain = _rebuilt(dtype)
    return dtype if plain.hasobject else plain


def _rebuilt(dtype: Any) -> Any:
    """Guarded where it had a placeholder, which is taken out, and nowhere else."""
    if not dtype.hasobject or dtype.kind != "V":
        return dtype
    make = sys.modules["numpy"].dtype
    if dtype.subdtype:
        return make((_rebuilt(dtype.base), dtype.shape))
    whole = make(
        {
            "names": dtype.names,
            "formats": [_rebuilt(dtype[name]) for name in dtype.names],
            "offsets": [dtype.fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
        }
    )
    if _PLACEHOLDER not in dtype.names:
        return whole
    make, arguments, state = whole[list(dtype.names[:-1])].__reduce__()
    (guarded := make(*arguments)).__setstate__((*state[:7], state[7] & ~_HAS_NO_BYTES, *state[8:]))
    return guarded
