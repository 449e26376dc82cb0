"""The mistakes in Numba, with its default options.

A callback is a `cfunc`, a struct is a `jitclass` or a NumPy record, and a job is a `prange` loop.
No attempt overflows an integer in compiled code, since pyvtable's wraps there too.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, CFUNCTYPE, c_int
from typing import Any

import numpy as np
from numba import cfunc, int32, njit, prange, types
from numba.experimental import jitclass

from benchmarks.mistakes import (
    built,
    double,
    fail_on_two,
    in_new_process,
    press_ctrl_c_during,
    reuse_freed_memory,
    succeeds_in_fork,
)

PLAYER = np.dtype([("health", "i4"), ("mana", "i4")], align=True)
POINT = np.dtype([("x", "i4"), ("y", "i4")], align=True)
PARTY = np.dtype([("leader", PLAYER), ("gold", "i8")], align=True)
SIGNATURE = int32(int32)

# Numba leaves loading a library to ctypes or cffi.
Handler = CFUNCTYPE(c_int, c_int)
host = CDLL(built("host.so"))
host.keep.argtypes = [Handler]
host.sum_over.argtypes = host.call_for.argtypes = [Handler, c_int]
lasting: list[Any] = []


@jitclass([("health", int32), ("mana", int32)])
class Player:
    def __init__(self, health: int = 0, mana: int = 0) -> None:
        self.health = health
        self.mana = mana


def holder_of(field_type: object) -> Any:
    @jitclass([("target", field_type)])
    class Holder:
        def __init__(self, target: Any) -> None:
            self.target = target

    return Holder


def callback(function: Callable[..., object]) -> Any:
    return cfunc(SIGNATURE)(function)


def sum_over(function: Callable[..., object], count: int) -> int:
    handler = callback(function)
    return host.sum_over(handler.ctypes, count)


def drop_callback() -> int:
    host.keep(callback(lambda value: value * 2).ctypes)
    reuse_freed_memory()
    return host.fire_on_thread(21)


def raise_in_callback() -> int:
    return sum_over(fail_on_two, 5)


def interrupt_callbacks() -> None:
    handler = callback(double)
    press_ctrl_c_during(lambda: host.call_for(handler.ctypes, 3))


def interrupt_compiled() -> None:
    @njit
    def spin(value: int) -> int:
        while value:
            value = value * value % 1009
        return value

    spin(0)  # compiles it
    press_ctrl_c_during(lambda: spin(2))


def return_none() -> int:
    return sum_over(lambda value: None, 1)


def return_text() -> int:
    return sum_over(lambda value: "one", 1)


def outlive_original() -> int:
    points = njit(lambda players: players.view(POINT))(np.array([(7, 8)], PLAYER))
    reuse_freed_memory()
    return int(points[0]["x"])


def cast_to_larger() -> object:
    return njit(lambda players: players.view(PARTY))(np.zeros(1, PLAYER))


def cast_misaligned() -> int:
    return njit(lambda data: data[1:9].view(PLAYER)[0].health)(np.zeros(16, np.uint8))


def bind_unfit_function() -> int:
    return sum_over(lambda first, second: 0, 1)


def call_null() -> int:
    return njit(lambda handler: handler(1))(Handler())


def store_too_much() -> int:
    player = Player(0, 0)
    player.health = 2**31
    return player.health


def store_fraction() -> int:
    player = Player(0, 0)
    player.health = 1.5
    return player.health


def misspell_in_assignment() -> int:
    player = Player(0, 0)
    player.helth = 7
    return player.health


def misspell_in_constructor() -> int:
    return Player(helth=7).health


def index_past_end() -> int:
    # From Python, as in the other tools. `compiled_index` tries it in compiled code.
    return njit(lambda: np.zeros(4, np.int32))()[4]


def copy_of_holder(field_type: object, make: Callable[[], object]) -> Any:
    holder = holder_of(field_type)
    duplicate = holder(holder(make()).target)
    reuse_freed_memory()
    return duplicate


def hold_temporary_struct() -> int:
    return copy_of_holder(Player.class_type.instance_type, lambda: Player(7, 8)).target.health


def hold_temporary_text() -> str:
    return copy_of_holder(types.unicode_type, lambda: "a".ljust(40, "a")).target


def outlive_parent() -> int:
    leader = holder_of(Player.class_type.instance_type)(Player(7, 8)).target
    reuse_freed_memory()
    return leader.health


def outlive_array() -> int:
    player = njit(lambda players: players[0])(np.array([(7, 8)], PLAYER))
    reuse_freed_memory()
    return int(player["health"])


def exit_during_callbacks() -> bool:
    lasting.append(callback(double))
    host.keep(lasting[0].ctypes)
    host.fire_through_exit()
    time.sleep(0.05)
    return True


@njit(parallel=True)
def append_digit(numbers: np.ndarray, digit: int) -> None:
    for index in prange(len(numbers)):
        numbers[index] = numbers[index] * 10 + digit


def overlap_jobs() -> list[int]:
    # Each call blocks until its loop ends, which is how Numba keeps them in order.
    numbers = np.zeros(6, np.int64)
    append_digit(numbers[:4], 1)
    append_digit(numbers[2:], 2)
    return numbers.tolist()


def parallel_job_works() -> bool:
    numbers = np.zeros(10_000, np.int64)
    append_digit(numbers, 1)
    return int(numbers.sum()) == 10_000


# These two depend on the threading layer that Numba finds: TBB, else OpenMP, else its own.
def fork_after_jobs() -> bool:
    return parallel_job_works() and succeeds_in_fork(parallel_job_works) and parallel_job_works()


def jobs_from_threads() -> bool:
    with ThreadPoolExecutor(4) as pool:
        return all(pool.map(lambda _: parallel_job_works(), range(100)))


def doubled_health(player: Player) -> int:
    return player.health * 2


def pickle_function() -> int:
    return in_new_process(doubled_health, Player(21, 0))


def compiled_division() -> int:
    return njit(lambda count: 100 // count)(0)


def compiled_index() -> int:
    return njit(lambda numbers, index: numbers[index])(np.zeros(4, np.int64), 4)


@njit
def forever(depth: int) -> int:
    if depth < 0:
        return 1
    return forever(depth + 1) * 3 % 1009


def compiled_recursion() -> int:
    return forever(0)


def write_to_bytes() -> bytes:
    @njit
    def write(data: bytes) -> None:
        np.frombuffer(data, np.int32)[0] = 7

    write(data := bytes(8))
    return data


def write_to_const() -> object:
    @njit
    def write(numbers: np.ndarray) -> None:
        numbers[0] = 7

    numbers = np.zeros(1, np.int32)
    numbers.flags.writeable = False
    write(numbers)
    return numbers


def negative_length() -> object:
    return njit(lambda length: np.zeros(length, PLAYER))(-1)


def huge_length() -> int:
    return len(njit(lambda length: np.zeros(length, PLAYER))(2**62))


def swap() -> list[int]:
    @njit
    def exchange(players: np.ndarray) -> None:
        players[0], players[1] = players[1], players[0]

    exchange(players := np.array([(1, 0), (2, 0)], PLAYER))
    return players["health"].tolist()
