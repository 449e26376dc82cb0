"""The same ordinary mistakes, tried in pyvtable, ctypes, cffi and Numba.

Each `with_*` module has one function for each attempt that its tool can spell. This module holds
what they share, and `__main__` says what each attempt should give.
"""

import ctypes
import functools
import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parent
BUILD_VARIABLE = "PYVTABLE_MISTAKES_BUILD"
_filler: list[object] = []


class Verdict(Exception):
    """An outcome that only the attempt's own process can see."""


def built(name: str) -> str:
    return os.path.join(os.environ[BUILD_VARIABLE], name)


@functools.cache
def helpers() -> ctypes.CDLL:
    return ctypes.CDLL(built("host.so"))


def reuse_freed_memory() -> None:
    """Fills the free blocks of both allocators, so that a dangling pointer reads nonsense."""
    helpers().scribble()  # first, before anything else takes a block and leaves its bytes intact
    gc.collect()
    _filler.extend(bytearray(b"\xa5") * size for size in range(7, 512, 8) for _ in range(200))
    helpers().scribble()


def press_ctrl_c_during(work: Callable[[], object]) -> None:
    helpers().interrupt_after(200)
    start = time.monotonic()
    try:
        work()
    except KeyboardInterrupt:
        # Generous, so that a busy machine does not change the table.
        if time.monotonic() - start > 1.5:
            raise Verdict("late") from None
        raise


def forbid_writable_code() -> None:
    set_mdwe, refuse_exec_gain = 65, 1
    arguments = map(ctypes.c_ulong, (refuse_exec_gain, 0, 0, 0))
    if ctypes.CDLL(None).prctl(set_mdwe, *arguments):
        raise Verdict("n/a")  # Linux has this from 6.3


def succeeds_in_fork(work: Callable[[], bool]) -> bool:
    if not (child := os.fork()):
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(1)
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        raise Verdict("crash")
    return status == 0


def in_new_process(function: Callable[[Any], int], argument: object) -> int:
    # Spawned, since a fork would leave the sender's addresses valid.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, argument).result()


def destroy_while_unwinding(destructor: int) -> None:
    """Has CPython call the function at this address while a `KeyError` is in flight."""
    new_capsule = ctypes.pythonapi.PyCapsule_New
    new_capsule.restype, new_capsule.argtypes = ctypes.py_object, [ctypes.c_void_p] * 3
    empty: dict[str, int] = {}
    try:
        print(new_capsule(1, None, destructor), empty["missing"])
    except KeyError:
        return
    except SystemError as error:
        raise Verdict("exception lost") from error


def double(value: int) -> int:
    return value * 2


def fail_on_two(value: int) -> int:
    if value == 2:
        raise KeyError("two")
    return value
