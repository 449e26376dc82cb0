"""The mistakes in cffi.

This is API mode with `extern "Python"` callbacks, as cffi's documentation recommends.
`ffi.callback` appears only where the mistake needs a callback that can be freed.
"""

import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.mistakes import (
    built,
    destroy_while_unwinding,
    double,
    fail_on_two,
    forbid_writable_code,
    in_new_process,
    press_ctrl_c_during,
    reuse_freed_memory,
    succeeds_in_fork,
)

sys.path.append(built(""))
_module = importlib.import_module("_host_cffi")
ffi, host = _module.ffi, _module.lib


def extern(function: Callable[..., object], name: str = "handler") -> Any:
    ffi.def_extern(name=name)(function)
    return getattr(host, name)


def drop_callback() -> int:
    host.keep(extern(lambda value: value * 2))
    reuse_freed_memory()
    return host.fire_on_thread(21)


def raise_in_callback() -> int:
    return host.sum_over(extern(fail_on_two), 5)


def interrupt_callbacks() -> None:
    press_ctrl_c_during(lambda: host.call_for(extern(double), 3))


def return_none() -> int:
    return host.sum_over(extern(lambda value: None), 1)


def return_text() -> int:
    return host.sum_over(extern(lambda value: "one"), 1)


def return_too_much() -> int:
    return host.sum_over(extern(lambda value: 2**31), 1)


def outlive_original() -> int:
    point = ffi.cast("Point *", ffi.new("Player *", [7, 8]))
    reuse_freed_memory()
    return point.x


def cast_to_larger() -> int:
    player = ffi.new("Player *", [7, 8])
    return ffi.cast("Party *", player).gold


def cast_to_sibling() -> float:
    fireball = ffi.new("Fireball *", [[1], 10])
    return ffi.cast("Heal *", ffi.cast("Spell *", fireball)).amount


def cast_misaligned() -> int:
    data = ffi.new("char[16]")
    return ffi.cast("Player *", data + 1).health


def restore_wrong_signature() -> float:
    return ffi.cast("double (*)(double)", ffi.cast("void *", extern(double)))(21.0)


def bind_unfit_function() -> int:
    return host.sum_over(extern(lambda first, second: 0), 1)


def call_null() -> int:
    holder = ffi.new("Holder *")
    return holder.handler(1)


def store_too_much() -> int:
    player = ffi.new("Player *")
    player.health = 2**31
    return player.health


def store_fraction() -> int:
    player = ffi.new("Player *")
    player.health = 1.5
    return player.health


def misspell_in_assignment() -> int:
    player = ffi.new("Player *")
    player.helth = 7
    return player.health


def misspell_in_constructor() -> int:
    return ffi.new("Player *", {"helth": 7}).health


def index_past_end() -> int:
    return ffi.new("int[4]")[4]


def copy_of_holder(field: str, make: Callable[[], object]) -> Any:
    holder, duplicate = ffi.new("Holder *"), ffi.new("Holder *")
    setattr(holder, field, make())
    duplicate[0] = holder[0]
    del holder
    reuse_freed_memory()
    return duplicate


def hold_temporary_struct() -> int:
    return copy_of_holder("player", lambda: ffi.new("Player *", [7, 8])).player.health


def hold_temporary_text() -> str:
    holder = copy_of_holder("name", lambda: ffi.new("char[]", b"a" * 40))
    return ffi.string(holder.name, 40).decode("latin-1")


def hold_temporary_callback() -> int:
    return copy_of_holder("handler", lambda: extern(lambda value: value * 2)).handler(21)


def outlive_parent() -> int:
    leader = ffi.new("Party *", [[7, 8]]).leader
    reuse_freed_memory()
    return leader.health


def outlive_array() -> int:
    player = ffi.new("Player[]", [[7, 8]])[0]
    reuse_freed_memory()
    return player.health


def exit_during_callbacks() -> bool:
    host.keep(extern(double))
    host.fire_through_exit()
    time.sleep(0.05)
    return True


def release_from_inside() -> int:
    def once(value: int) -> int:
        holders.clear()
        reuse_freed_memory()
        return value * 2

    holders = [ffi.callback("Handler", once)]
    host.keep(holders[0])
    return host.fire(21)


def call_handler(holder: Any) -> int:
    return holder.handler(21)


def pickle_function() -> int:
    return in_new_process(call_handler, ffi.new("Holder *", {"handler": extern(double)}))


def pickle_address() -> int:
    player = ffi.new("Player *")
    return in_new_process(id, ffi.new("Holder *", {"address": player}))


def write_to_bytes() -> bytes:
    data = bytes(8)
    ffi.from_buffer("Player[]", data)[0].health = 7  # `require_writable` is off by default
    return data


def write_to_const() -> int:
    player = ffi.new("Player *")
    ffi.cast("const Player *", player).health = 7
    return player.health


def slice_subclass() -> object:
    spells = ffi.new("Spell[1]")
    spells[0] = ffi.new("Fireball *", [[1], 10])[0]
    return spells[0].cost


def keep_argument() -> int:
    kept = []
    host.lend_player(extern(lambda player: kept.append(player), "visit"))
    reuse_freed_memory()
    return kept[0].health


def destroy_in_flight() -> int:
    calls = []
    destructor = extern(lambda capsule: calls.append(capsule), "destroy")
    destroy_while_unwinding(int(ffi.cast("uintptr_t", destructor)))
    return len(calls)


def fork_when_hardened() -> int:
    forbid_writable_code()
    host.keep(extern(double))
    child_works = succeeds_in_fork(lambda: host.sum_over(extern(lambda value: 5), 1) == 5)
    return child_works and host.fire(21)


def drift_from_header() -> object:
    return ffi.new("Drifted *")


def negative_length() -> object:
    return ffi.new("Player[]", -1)


def huge_length() -> int:
    return len(ffi.new("Player[]", 2**62))


def swap() -> list[int]:
    players = ffi.new("Player[]", [[1], [2]])
    players[0], players[1] = players[1], players[0]
    return [player.health for player in players]


def return_temporary() -> int:
    host.fetch_player(extern(lambda: ffi.new("Player *", [7, 8]), "get"))
    reuse_freed_memory()
    return host.fetched_health()
