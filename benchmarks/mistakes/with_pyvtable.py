"""The mistakes in pyvtable."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.mistakes import (
    SOURCES,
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
from pyvtable import (
    Array,
    Borrowed,
    Const,
    CStr,
    Delegate,
    FunctionPointer,
    Job,
    Library,
    Ptr,
    Struct,
    VoidPtr,
    addressof,
    check_header,
    compiled,
    downcast,
    each,
    f32,
    f64,
    i32,
    i64,
    ref_to_ref,
    release,
)

Handler = FunctionPointer[[i32], i32]
host = Library(built("host.so"))


class Player(Struct):
    health: i32
    mana: i32


class Point(Struct):
    x: i32
    y: i32


class Party(Struct):
    leader: Player
    gold: i64


class Spell(Struct):
    cost: i32


class Fireball(Spell):
    damage: i32


class Heal(Spell):
    amount: f32


class Holder(Struct):
    player: Ptr[Player]
    name: CStr
    handler: Handler
    address: VoidPtr


@host.function
def keep(handler: Handler) -> None: ...
@host.function
def fire(value: i32) -> i32: ...
@host.function
def fire_on_thread(value: i32) -> i32: ...
@host.function
def fire_through_exit() -> None: ...
@host.function
def sum_over(handler: Borrowed[Handler], count: i32) -> i32: ...
@host.function
def call_for(handler: Borrowed[Handler], seconds: i32) -> None: ...
@host.function
def lend_player(visit: Borrowed[Callable[[Player], None]]) -> None: ...
@host.function
def fetch_player(get: Borrowed[Callable[[], Player | None]]) -> None: ...
@host.function
def fetched_health() -> i32: ...


def drop_callback() -> int:
    keep(lambda value: value * 2)
    reuse_freed_memory()
    return fire_on_thread(21)


def raise_in_callback() -> int:
    return sum_over(fail_on_two, 5)


def interrupt_callbacks() -> None:
    press_ctrl_c_during(lambda: call_for(double, 3))


def interrupt_compiled() -> None:
    @compiled
    def spin(value: i64) -> i64:
        while value:
            value = value * value % 1009
        return value

    Job(spin, each(range(1))).run()  # compiles it
    press_ctrl_c_during(Job(spin, each(range(5))).run)


def return_none() -> int:
    return sum_over(lambda value: None, 1)


def return_text() -> int:
    return sum_over(lambda value: "one", 1)


def return_too_much() -> int:
    return sum_over(lambda value: 2**31, 1)


def outlive_original() -> int:
    point = ref_to_ref(Player(7, 8), Point)
    reuse_freed_memory()
    return point.x


def cast_to_larger() -> int:
    return ref_to_ref(Player(7, 8), Party).gold


def cast_to_sibling() -> float:
    return downcast(ref_to_ref(Fireball(1, 10), Spell), Heal).amount


def cast_misaligned() -> int:
    return Player.from_buffer(bytearray(16), 1).health


def restore_wrong_signature() -> float:
    return Handler(double).erase().generic(FunctionPointer[[f64], f64])(21.0)


def bind_unfit_function() -> int:
    return sum_over(lambda first, second: 0, 1)


def call_null() -> int:
    return Holder().handler(1)


def call_unbound_delegate() -> int:
    return Delegate[[i32], i32]().execute(1)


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
    return Array(i32, 4)[4]


def copy_of_holder(field: str, make: Callable[[], object]) -> Holder:
    holder, copies = Holder(), Array(Holder, 1)
    setattr(holder, field, make())
    copies[0] = holder
    del holder
    reuse_freed_memory()
    return copies[0]


def hold_temporary_struct() -> int:
    return copy_of_holder("player", lambda: Player(7, 8)).player.health


def hold_temporary_text() -> str:
    return copy_of_holder("name", lambda: "a".ljust(40, "a")).name


def hold_temporary_callback() -> int:
    return copy_of_holder("handler", lambda: lambda value: value * 2).handler(21)


def outlive_parent() -> int:
    leader = Party(Player(7, 8)).leader
    reuse_freed_memory()
    return leader.health


def outlive_array() -> int:
    player = Array(Player, [Player(7, 8)])[0]
    reuse_freed_memory()
    return player.health


def exit_during_callbacks() -> bool:
    keep(double)
    fire_through_exit()
    time.sleep(0.05)
    return True


def release_from_inside() -> int:
    def once(value: int) -> int:
        release(holders.pop())
        reuse_freed_memory()
        return value * 2

    holders = [Handler(once)]
    keep(holders[0])
    return fire(21)


@compiled
def append_digit(number: Ptr[i64], digit: i64) -> None:
    number.value = number.value * 10 + digit


def overlap_jobs() -> list[int]:
    numbers = Array(i64, 6)
    first = Job(append_digit, each(numbers[:4]), 1, parallel=True).schedule()
    second = Job(append_digit, each(numbers[2:]), 2, parallel=True).schedule()
    second.complete()
    first.complete()
    return list(numbers)


def parallel_job_works() -> bool:
    numbers = Array(i64, 10_000)
    Job(append_digit, each(numbers), 1, parallel=True).run()
    return sum(numbers) == 10_000


def fork_after_jobs() -> bool:
    return parallel_job_works() and succeeds_in_fork(parallel_job_works) and parallel_job_works()


def jobs_from_threads() -> bool:
    with ThreadPoolExecutor(4) as pool:
        return all(pool.map(lambda _: parallel_job_works(), range(100)))


def call_handler(holder: Holder) -> int:
    return holder.handler(21)


def pickle_function() -> int:
    return in_new_process(call_handler, Holder(handler=double))


def pickle_address() -> int:
    player = Player()
    return in_new_process(id, Holder(address=addressof(player)))


def compiled_division() -> object:
    @compiled
    def share(count: i64) -> i64:
        return 100 // count

    return Job(share, each(range(3))).run()


def compiled_index() -> object:
    @compiled
    def pick(numbers: Array[i64], index: i64) -> i64:
        return numbers[index]

    return Job(pick, Array(i64, 4), each(range(5))).run()


@compiled
def forever(depth: i64) -> i64:
    return 1 if depth < 0 else forever(depth + 1) * 3 % 1009


def compiled_recursion() -> object:
    return Job(forever, each(range(1))).run()


def write_to_bytes() -> bytes:
    data = bytes(8)
    Player.from_buffer(data).health = 7
    return data


def write_to_const() -> int:
    class Watcher(Struct):
        player: Ptr[Const[Player]]

    player = Player()
    Watcher(player).player.health = 7
    return player.health


def slice_subclass() -> object:
    spells = Array(Spell, 1)
    spells[0] = Fireball(1, 10)
    return spells[0]


def keep_argument() -> int:
    kept = []
    lend_player(lambda player: kept.append(player))
    reuse_freed_memory()
    return kept[0].health


def destroy_in_flight() -> int:
    calls = []
    destructor = FunctionPointer[[VoidPtr], None](lambda capsule: calls.append(capsule))
    destroy_while_unwinding(destructor.address)
    return len(calls)


def fork_when_hardened() -> int:
    def replace_callback() -> bool:
        release(handler)
        return sum_over(lambda value: 5, 1) == 5

    forbid_writable_code()
    keep(handler := Handler(double))
    return succeeds_in_fork(replace_callback) and fire(21)


def drift_from_header() -> None:
    class Player(Struct):
        mana: i32
        health: i32

    check_header(SOURCES / "host.h", Player)


def negative_length() -> object:
    return Array(Player, -1)


def huge_length() -> int:
    return len(Array(Player, 2**62))


def swap() -> list[int]:
    players = Array(Player, [Player(1), Player(2)])
    players[0], players[1] = players[1], players[0]
    return [player.health for player in players]


def return_temporary() -> int:
    fetch_player(lambda: Player(7, 8))
    reuse_freed_memory()
    return fetched_health()
