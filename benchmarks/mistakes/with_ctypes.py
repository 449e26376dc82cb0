"""The mistakes in ctypes.

Every function has its `argtypes`, and memory is reinterpreted with `from_buffer`, which checks
more than `cast` does.
"""

import time
from collections.abc import Callable
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    addressof,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_longlong,
    c_void_p,
    cast,
    pointer,
)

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

Handler = CFUNCTYPE(c_int, c_int)


class Player(Structure):
    _fields_ = (("health", c_int), ("mana", c_int))


class Point(Structure):
    _fields_ = (("x", c_int), ("y", c_int))


class Party(Structure):
    _fields_ = (("leader", Player), ("gold", c_longlong))


class Spell(Structure):
    _fields_ = (("cost", c_int),)


class Fireball(Spell):
    _fields_ = (("damage", c_int),)


class Heal(Spell):
    _fields_ = (("amount", c_float),)


class Holder(Structure):
    _fields_ = (
        ("player", POINTER(Player)),
        ("name", c_char_p),
        ("handler", Handler),
        ("address", c_void_p),
    )


Visitor = CFUNCTYPE(None, POINTER(Player))
Getter = CFUNCTYPE(POINTER(Player))
host = CDLL(built("host.so"))
host.keep.argtypes = [Handler]
host.fire.argtypes = host.fire_on_thread.argtypes = [c_int]
host.sum_over.argtypes = host.call_for.argtypes = [Handler, c_int]
host.lend_player.argtypes = [Visitor]
host.fetch_player.argtypes = [Getter]
# Filled on demand: a callback made at import would map its code before a process is hardened.
lasting: list[object] = []


def drop_callback() -> int:
    host.keep(Handler(lambda value: value * 2))
    reuse_freed_memory()
    return host.fire_on_thread(21)


def raise_in_callback() -> int:
    return host.sum_over(Handler(fail_on_two), 5)


def interrupt_callbacks() -> None:
    press_ctrl_c_during(lambda: host.call_for(Handler(double), 3))


def return_none() -> int:
    return host.sum_over(Handler(lambda value: None), 1)


def return_text() -> int:
    return host.sum_over(Handler(lambda value: "one"), 1)


def return_too_much() -> int:
    return host.sum_over(Handler(lambda value: 2**31), 1)


def outlive_original() -> int:
    point = Point.from_buffer(Player(7, 8))
    reuse_freed_memory()
    return point.x


def cast_to_larger() -> int:
    return Party.from_buffer(Player(7, 8)).gold


def cast_to_sibling() -> float:
    return Heal.from_buffer(Fireball(1, 10)).amount


def cast_misaligned() -> int:
    return Player.from_buffer(bytearray(16), 1).health


def restore_wrong_signature() -> float:
    handler = Handler(double)
    return cast(cast(handler, c_void_p), CFUNCTYPE(c_double, c_double))(21.0)


def bind_unfit_function() -> int:
    return host.sum_over(Handler(lambda first, second: 0), 1)


def call_null() -> int:
    return Holder().handler(1)


def store_too_much() -> int:
    player = Player()
    player.health = 2**31
    return player.health


def store_fraction() -> int:
    player = Player()
    player.health = 1.5
    return player.health


def misspell_in_assignment() -> int:
    player = Player()
    player.helth = 7
    return player.health


def misspell_in_constructor() -> int:
    return Player(helth=7).health


def index_past_end() -> int:
    return (c_int * 4)()[4]


def copy_of_holder(field: str, make: Callable[[], object]) -> Holder:
    holder, copies = Holder(), (Holder * 1)()
    setattr(holder, field, make())
    copies[0] = holder
    del holder
    reuse_freed_memory()
    return copies[0]


def hold_temporary_struct() -> int:
    return copy_of_holder("player", lambda: pointer(Player(7, 8))).player.contents.health


def hold_temporary_text() -> str:
    return copy_of_holder("name", lambda: b"a".ljust(40, b"a")).name.decode("latin-1")


def hold_temporary_callback() -> int:
    return copy_of_holder("handler", lambda: Handler(lambda value: value * 2)).handler(21)


def outlive_parent() -> int:
    leader = Party(Player(7, 8)).leader
    reuse_freed_memory()
    return leader.health


def outlive_array() -> int:
    player = (Player * 1)(Player(7, 8))[0]
    reuse_freed_memory()
    return player.health


def exit_during_callbacks() -> bool:
    lasting.append(Handler(double))
    host.keep(lasting[0])
    host.fire_through_exit()
    time.sleep(0.05)
    return True


def release_from_inside() -> int:
    def once(value: int) -> int:
        holders.clear()
        reuse_freed_memory()
        return value * 2

    holders = [Handler(once)]
    host.keep(holders[0])
    return host.fire(21)


def call_handler(holder: Holder) -> int:
    return holder.handler(21)


def pickle_function() -> int:
    return in_new_process(call_handler, Holder(handler=Handler(double)))


def pickle_address() -> int:
    player = Player()
    return in_new_process(id, Holder(address=addressof(player)))


def write_to_bytes() -> bytes:
    data = bytes(8)
    Player.from_buffer(data).health = 7
    return data


def slice_subclass() -> object:
    spells = (Spell * 1)()
    spells[0] = Fireball(1, 10)
    return spells[0]


def keep_argument() -> int:
    kept = []
    host.lend_player(Visitor(lambda player: kept.append(player)))
    reuse_freed_memory()
    return kept[0].contents.health


def destroy_in_flight() -> int:
    calls = []
    destructor = CFUNCTYPE(None, c_void_p)(lambda capsule: calls.append(capsule))
    destroy_while_unwinding(cast(destructor, c_void_p).value)
    return len(calls)


def fork_when_hardened() -> int:
    def replace_callback() -> bool:
        holders.clear()
        return host.sum_over(Handler(lambda value: 5), 1) == 5

    forbid_writable_code()
    holders = [Handler(double)]
    host.keep(holders[0])
    return succeeds_in_fork(replace_callback) and host.fire(21)


def negative_length() -> object:
    return (Player * -1)()


def huge_length() -> int:
    return len((Player * 2**62)())


def swap() -> list[int]:
    players = (Player * 2)(Player(1), Player(2))
    players[0], players[1] = players[1], players[0]
    return [player.health for player in players]


def return_temporary() -> int:
    host.fetch_player(Getter(lambda: pointer(Player(7, 8))))
    reuse_freed_memory()
    return host.fetched_health()
