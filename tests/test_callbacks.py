import copy
import ctypes
import errno
import gc
import itertools
import math
import os
import traceback
import weakref

import numpy as np
import pytest
from host import (
    Handler,
    alternate,
    fire,
    fire_on_thread,
    health_of_returned,
    keep,
    last,
    lend_numbers,
    lend_player,
    library,
    sum_over,
)
from support import (
    bytes_kept_by,
    c_library,
    compile_library,
    interrupt_script,
    interrupted_at,
    reuse_freed_memory,
    run_script,
)

from pyvtable import (
    Array,
    CStr,
    Delegate,
    FunctionPointer,
    Job,
    Ptr,
    Struct,
    VoidPtr,
    addressof,
    compiled,
    emplace,
    f64,
    get_errno,
    give,
    guard,
    i32,
    release,
    set_errno,
    u8,
    virtual,
)
from pyvtable.spells import Player

through_ctypes = ctypes.CDLL(library.name)


def fail(value):
    raise KeyError(value)


def test_a_lambda_that_only_c_holds_runs_later_on_cs_own_thread():
    keep(lambda value: value * 2)
    reuse_freed_memory()
    assert fire_on_thread(21) == 42


def test_the_caller_gets_the_exception_and_c_gets_the_error_value():
    calls = []

    def third_fails(value):
        calls.append(value)
        return fail(value) if value == 2 else 0

    with pytest.raises(KeyError) as caught:
        sum_over(third_fails, 100)
    assert (calls, last()) == ([0, 1, 2], -1)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][-2:] == ["third_fails", "fail"]
    assert sum_over(third_fails, 2) == 0


def test_other_callbacks_still_run_and_later_failures_become_notes():
    calls = []
    with pytest.raises(KeyError) as caught:
        alternate(fail, lambda value: calls.append(value) or 1 // (2 - value), 10)
    assert calls == [0, 1, 2]
    assert "ZeroDivisionError" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("result", "error", "expected"),
    [(i32, None, -1), (i32, 9, 9), (u8, None, 0), (VoidPtr, None, None), (f64, 2.5, 2.5)],
)
def test_error_values(result, error, expected):
    with (
        FunctionPointer[[i32], result](fail, error=error) as pointer,
        pytest.raises(KeyError),
        guard(),
    ):
        got = pointer.ctypes(1)
    assert got == expected


def test_a_float_callback_fails_with_nan():
    with FunctionPointer[[i32], f64](fail) as pointer, pytest.raises(KeyError), guard():
        got = pointer.cffi(1)
    assert math.isnan(got)


def test_a_handled_inner_failure_does_not_reach_the_outer_call():
    def outer(value):
        with pytest.raises(KeyError):
            sum_over(fail, 1)
        return 1

    assert sum_over(outer, 3) == 3


def test_with_no_guard_each_exception_is_reported(unraisable):
    with Handler(fail) as pointer:
        keep(pointer)
        assert fire_on_thread(1) == -1
        assert through_ctypes.sum_over(pointer, 2) == -2
    assert [error.args for error in unraisable] == [(1,), (0,), (1,)]


@pytest.mark.parametrize(
    ("result", "error"), [(None, TypeError), ("1", TypeError), (2**31, OverflowError)]
)
def test_a_bad_result_names_the_function_and_the_type(result, error):
    def culprit(value):
        return result

    with pytest.raises(error, match=r"result of culprit: .*i32"):
        sum_over(culprit, 1)


def test_release_ends_cs_hold_and_a_late_call_is_caught():
    def handler(value):
        return value

    alive = weakref.ref(handler)
    keep(handler)
    keep(handler)
    release(handler)
    assert fire(5) == 5
    release(handler)
    with pytest.raises(ReferenceError, match="handler after its release"):
        fire(5)
    assert last() == -1
    with pytest.raises(ReferenceError, match="does not hold"):
        release(handler)
    del handler
    gc.collect()
    assert alive() is None


def test_each_pointer_is_a_holder_of_the_same_address():
    class Target:
        def method(self, value):
            return value

    target = Target()
    first, second, other = (
        Handler(target.method),
        Handler(target.method),
        Handler(target.method, error=3),
    )
    assert first.address == second.address != other.address
    keep(first)
    release(other)
    release(first)
    assert fire(1) == 1
    with pytest.raises(ReferenceError):
        first(1)
    release(target.method)
    with pytest.raises(ReferenceError):
        fire(1)


def test_a_borrowed_callback_is_let_go_and_memory_stays_flat():
    sum_over(lambda value: value, 1)
    assert (
        bytes_kept_by(lambda: [sum_over(lambda value: value, 1) for _ in range(2000)].clear())
        < 50_000
    )


def test_a_released_address_rests_before_reuse():
    output = run_script("""
        def address():
            with FunctionPointer[[], None](lambda: None) as pointer:
                return int(pointer.address)
        first = address()
        print(next(count for count in range(1, 80_000) if address() == first))
    """)
    assert 65_536 < int(output) < 75_000


def test_a_callback_may_release_itself():
    def once(value):
        release(pointer)
        reuse_freed_memory()
        return value + 1

    pointer = Handler(once)
    keep(pointer)
    assert fire(1) == 2
    with pytest.raises(ReferenceError):
        fire(1)


def test_give_keeps_data_until_release():
    player = give(Player(5))
    address, alive = addressof(player), weakref.ref(player)
    del player
    reuse_freed_memory()
    assert Player.at(address).health == 5
    release(Player.at(address))
    assert alive() is None


def test_given_text_stays_where_c_saw_it():
    @library.function
    def identity(text: CStr) -> VoidPtr: ...

    text = "a name that C keeps"
    address = identity(give(text))
    reuse_freed_memory()
    assert ctypes.string_at(address) == text.encode()
    release(text)


def test_a_view_of_cs_memory_expires_with_the_callback():
    class Box(Struct):
        player: Ptr[Player]

    kept = []

    def visit(player):
        player.health += 1
        kept.extend([player, Box(player), copy.copy(player)])

    lend_player(visit)
    lend_numbers(lambda numbers: kept.append(numbers[1:]))
    player, box, twin, numbers = kept
    assert twin == Player(8, 8)
    uses = [lambda: player.health, lambda: setattr(player, "mana", 1), lambda: bytes(player)]
    uses += [
        lambda: box.player.mana,
        lambda: numbers[0],
        lambda: addressof(player),
        lambda: memoryview(numbers),
    ]
    for use in uses:
        with pytest.raises(ReferenceError, match="expired"):
            use()


def test_numpy_may_use_cs_memory_but_not_keep_it():
    lend_numbers(lambda numbers: np.asarray(numbers).fill(5))
    assert last() == 15
    kept = []
    with pytest.raises(ReferenceError, match="kept a NumPy"):
        lend_numbers(lambda numbers: kept.append(np.asarray(numbers)))


def test_a_temporary_cannot_be_returned_by_reference():
    lasting = Player(4)
    assert (health_of_returned(lambda: lasting), health_of_returned(lambda: None)) == (4, -1)
    with pytest.raises(TypeError, match="ByValue"):
        health_of_returned(lambda: Player(5))


def test_returned_text_lives_until_the_next_call():
    with FunctionPointer[[i32], CStr](lambda number: f"number {number}") as pointer:
        address = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(pointer.address)(7)
        reuse_freed_memory()
        assert ctypes.string_at(address) == b"number 7"


@pytest.mark.parametrize(
    "loop",
    [
        "sum_over(lambda x: 0, 30_000_000)",
        "alternate(lambda x: 0, lambda x: 1, 20_000_000)",
        "ctypes.CDLL(library.name).sum_over(Handler(lambda x: time.sleep(0.1) or 0), 20)",
    ],
)
def test_ctrl_c_ends_a_c_loop_of_callbacks(loop):
    script = f"""
        import ctypes, time
        from host import *
        try:
            print("started")
            {loop}
            time.sleep(60)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script, may_linger=True) == "interrupted"


@pytest.mark.parametrize("attempt", range(3))
def test_exit_is_clean_while_c_still_calls_back(attempt):
    script = """
        import time
        from host import *
        keep(lambda value: time.sleep(0.001) or value)
        fire_through_exit()
        time.sleep(0.05)
    """
    assert run_script(script) == "at exit -1"


def test_a_finalizer_at_exit_can_still_use_callbacks():
    script = """
        from host import Handler, sum_over
        class Late:
            def __del__(self, sum_over=sum_over, handler=Handler(abs), print=print):
                print(sum_over(handler, 4))
        late = Late()
    """
    assert run_script(script) == "6"


def test_a_destructor_runs_while_an_exception_unwinds():
    script = """
        import ctypes
        new_capsule = ctypes.pythonapi.PyCapsule_New
        new_capsule.restype, new_capsule.argtypes = ctypes.py_object, [ctypes.c_void_p] * 3
        destructor = FunctionPointer[[VoidPtr], None](lambda capsule: print("destroyed"))
        try:
            [new_capsule(1, None, destructor.address), 1 / 0]
        except ZeroDivisionError:
            print("survived")
    """
    assert run_script(script).split() == ["destroyed", "survived"]


def test_callbacks_need_no_writable_code_and_a_fork_cannot_disturb_them():
    output = run_script("""
        import os
        from host import *
        @libc.function
        def prctl(option: i32, a: u64, b: u64, c: u64, d: u64) -> i32: ...
        if prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE: no page may gain execute permission
            print("unsupported")
            raise SystemExit
        before = Handler(lambda x: 1)
        read, write = os.pipe()
        if not os.fork():
            os.read(read, 1)
            release(before)
            made = [Handler(lambda x: 3) for _ in range(500)]
            os._exit(sum(sum_over(each, 1) for each in made) != 1500)
        after = [Handler(lambda x: 2) for _ in range(500)]
        os.write(write, b"!")
        print(os.wait()[1], sum_over(before, 1), {sum_over(each, 1) for each in after})
    """)
    if output == "unsupported":
        pytest.skip("this kernel cannot forbid writable code")
    assert output == "0 1 {2}"


def test_a_callback_that_outlasts_exit_is_not_unwound():
    source = """
        #include <cstdlib>
        #include <pthread.h>
        #include <unistd.h>
        static void *run(void *callback) {
            try { ((void (*)())callback)(); } catch (...) { abort(); }
            return nullptr;
        }
        extern "C" void start(void (*callback)()) {
            pthread_t thread;
            pthread_create(&thread, nullptr, run, (void *)callback);
            atexit([] { usleep(200000); });
        }
    """
    script = f"""
        import threading, time
        from collections.abc import Callable
        @Library({compile_library(source, "c++", ".cpp")!r}).function
        def start(callback: Callable[[], None]) -> None: ...
        def for_ever():
            while not started.set():
                time.sleep(0.001)
        started = threading.Event()
        start(for_ever)
        print(started.wait())
    """
    assert run_script(script) == "True"


edges = c_library("""
    #include <errno.h>
    #include <stdarg.h>
    int errno_after(int (*callback)(int)) { errno = 5; callback(0); return errno; }
    int errno_after_method(int (**object)(void *)) { errno = 5; (*object)(object); return errno; }
    static double total;
    double add_up(int count, ...) {
        va_list list;
        va_start(list, count);
        for (total = 0; count--;) total += va_arg(list, double);
        va_end(list);
        return total;
    }
    double latest_total(void) { return total; }
    const char *ask(const char *(**object)(void *)) { return (*object)(object); }
""")


@edges.function
def errno_after(callback: Handler) -> i32: ...


def add_to_errno(value: i32) -> i32:
    set_errno(get_errno() + 6)
    return 0


@pytest.mark.parametrize(
    "callback", [add_to_errno, compiled(add_to_errno), Delegate[[i32], i32](add_to_errno)]
)
def test_a_callback_reads_and_sets_errno(callback):
    assert errno_after(callback) == get_errno() == 11
    set_errno(1)
    with Handler(callback) as pointer:
        assert ctypes.CDLL(edges.name).errno_after(pointer) == 11
    assert get_errno() == 1


def test_pythons_own_system_calls_leave_errno_alone_and_an_error_hook_may_set_it():
    class File(Struct):
        @virtual(on_error=lambda error, self: set_errno(error.errno))
        def open(self) -> i32:
            return os.open("/no/such/file", os.O_RDONLY)

    assert errno_after(lambda value: os.path.exists("/no/such/file")) == 5
    file = File()
    with pytest.raises(FileNotFoundError), guard():
        seen = ctypes.CDLL(edges.name).errno_after_method(ctypes.c_void_p(addressof(file)))
    assert seen == errno.ENOENT


def test_a_variadic_function_gets_its_doubles_on_every_route():
    @edges.function
    def add_up(count: i32, a: f64, b: f64) -> f64: ...
    @edges.function("add_up")
    def just_add_up(count: i32, a: f64, b: f64) -> None: ...
    @edges.function
    def latest_total() -> f64: ...

    @compiled
    def from_compiled(count: i32, a: f64, b: f64) -> None:
        just_add_up(count, a, b)

    delegate = Delegate[[i32, f64, f64], None](just_add_up)
    routes = [add_up, just_add_up, from_compiled, delegate, delegate.pointer]
    routes += [lambda *arguments: Job(just_add_up, *arguments).run()]
    for number, route in enumerate(routes):
        route(2, number + 0.5, 0.25)
        assert latest_total() == number + 0.75


class Named(Struct):
    @virtual(before="number")
    def name(self) -> CStr:
        return f"number {self.number}"

    number: i32


@edges.function
def ask(thing: VoidPtr) -> VoidPtr: ...


def test_a_methods_text_lasts_until_the_next_call_on_that_object():
    owned, block = Named(1), ctypes.create_string_buffer(16)
    placed = emplace(ctypes.addressof(block), Named(3))
    things = [owned, Array(Named, [Named(2)])[0], ctypes.addressof(block), Named(4)]
    addresses = [ask(thing) for thing in things]
    reuse_freed_memory()
    assert [ctypes.string_at(each)[-1:] for each in addresses] == [b"1", b"2", b"3", b"4"]
    release(placed)
    assert bytes_kept_by(lambda: [ask(each) for each in [owned, Named()] * 2000].clear()) < 20_000
    assert bytes_kept_by(lambda: [ask(Named()) for _ in range(2000)].clear()) < 20_000


def test_a_plain_run_of_a_job_shares_errno_with_its_caller():
    set_errno(1)
    Job(add_to_errno, 0).run()
    assert get_errno() == 7


def test_ctrl_c_while_an_address_is_taken_leaves_the_pointer_able_to_be_released():
    for moment in itertools.count():

        def identity(number):
            return number

        reference = weakref.ref(identity)
        with FunctionPointer[[i32], i32](identity) as pointer:
            was_interrupted = interrupted_at(moment, lambda own=pointer: own.address)
        del identity
        gc.collect()
        assert reference() is None
        if not was_interrupted:
            break
    assert moment > 5
