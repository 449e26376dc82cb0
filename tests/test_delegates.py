import ctypes
import functools
import gc
import sysconfig
import threading
import weakref

import cffi
import pytest
from host import (
    Handler,
    count_atomically,
    emit,
    fire,
    fire_on_thread,
    keep,
    last,
    library,
    negate,
    start_storm,
    stop_storm,
    sum_over,
)
from support import bytes_kept_by, interrupt_script, reuse_freed_memory, run_script

from pyvtable import (
    Array,
    ByValue,
    Const,
    CStr,
    Delegate,
    FunctionPointer,
    Job,
    MulticastDelegate,
    Ptr,
    Py,
    SignatureError,
    Struct,
    UnboundError,
    compiled,
    const,
    each,
    f32,
    f64,
    i32,
    i64,
    ref_to_ref,
    release,
    virtual,
)
from pyvtable.spells import Fireball, Player

Transform = Delegate[[i32], i32]
Event = MulticastDelegate[[i32]]


@pytest.fixture(params=["python", "c"])
def broadcast(request):
    """Fires an event once, with 0."""
    return (
        (lambda event: event.broadcast(0))
        if request.param == "python"
        else lambda event: emit(event, 1)
    )


@pytest.fixture(params=["python", "c"])
def execute(request):
    def from_c(delegate, value):
        keep(delegate)
        try:
            return fire(value)
        finally:
            release(delegate)

    return from_c if request.param == "c" else lambda d, value: d.execute(value)


class Plain:
    def __init__(self, log=None):
        self.log = log

    def method(self, value):
        return -value

    def note(self, value):
        self.log.append(self)

    def __call__(self, value):
        return -value


class Scale(Struct):
    factor: i32 = -1
    total: i64 = 0

    @compiled
    @const
    def apply(self, value: i32) -> i32:
        return self.factor * value

    @virtual
    def virtually(self, value: i32) -> i32:
        return 0

    @compiled
    def add(self, value: i32, times: i64 = 1) -> None:
        self.total += (value + 1) * times

    def plainly(self, value):
        return self.factor * value


class Flip(Scale):
    def virtually(self, value):
        return -value


@compiled
def affine(value: i32, factor: f32, player: ByValue[Player], name: CStr) -> i32:
    return int(value * factor) + player.health + (name == "bonus")


TARGETS = {
    "lambda": lambda: lambda value: -value,
    "partial": lambda: functools.partial(lambda sign, value: sign * value, -1),
    "callable object": Plain,
    "method": lambda: Plain().method,
    "C": lambda: negate,
    "ctypes": lambda: ctypes.CDLL(library.name).negate,
    "cffi": lambda: cffi.FFI().callback("int(int)", lambda value: -value),
    "pointer": lambda: Handler(negate),
    "erased pointer": lambda: Handler(negate).erase(),
    "compiled method": lambda: Scale().apply,
    "const method of a const struct": lambda: ref_to_ref(Scale(), Const[Scale]).apply,
    "virtual method": lambda: ref_to_ref(Flip(), Scale).virtually,
    "plain method of a struct": lambda: Array(Scale, 2)[1].plainly,
    "delegate": lambda: Transform(negate),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_every_kind_of_target_is_kept_alive_and_called(kind, execute):
    delegate = Transform(TARGETS[kind]())
    reuse_freed_memory()
    assert execute(delegate, 4) == -4


def test_a_c_method_and_a_payload(execute):
    delegate, hit, target = Transform(), Delegate[[Player], None](), Player()
    delegate.bind(affine, 2.5, Player(10), "bonus")
    reuse_freed_memory()
    assert execute(delegate, 2) == 16
    delegate.bind(lambda value, extra, more: value + len(extra) + more, [1, 2], 3)
    assert execute(delegate, 2) == 7
    hit.bind(Fireball(1, 10).cast, target)
    hit.execute(Player())
    hit.pointer(Player())
    assert target.health == -20


def test_the_pointer_is_stable_across_rebinding_and_closed_by_release():
    delegate = Transform(error=-9)
    address = delegate.pointer.address
    keep(delegate.pointer)
    assert (delegate.is_bound, delegate.execute_if_bound(1)) == (False, None)
    for call in (delegate.execute, fire):
        with pytest.raises(UnboundError):
            call(1)
    assert last() == -9
    delegate.bind(negate)
    assert (delegate.pointer.address, fire(1), delegate(1), delegate.execute_if_bound(1)) == (
        address,
        -1,
        -1,
        -1,
    )
    release(delegate)
    with pytest.raises(ReferenceError):
        fire(1)
    delegate.unbind()
    assert not delegate


def test_c_alone_keeps_a_delegate_alive():
    keep(Transform(lambda value: value + 1))
    reuse_freed_memory()
    assert fire_on_thread(1) == 2


@pytest.mark.parametrize(
    ("result", "error"), [(None, TypeError), ("1", TypeError), (2**31, OverflowError)]
)
def test_a_bad_result_names_the_target(result, error, execute):
    def culprit(value):
        return result

    with pytest.raises(error, match=r"culprit.*i32"):
        execute(Transform(culprit), 1)


def test_a_failed_target_is_not_entered_again_under_one_c_call():
    calls = []
    delegate = Transform(lambda value: calls.append(value) or 1 // (1 - value), error=7)
    with pytest.raises(ZeroDivisionError):
        sum_over(delegate, 9)
    assert (calls, last()) == ([0, 1], 7)
    assert sum_over(delegate, 1) == 1


async def asynchronous(value): ...
def annotated(value: f64) -> i32: ...


@pytest.mark.parametrize(
    ("target", "payload", "error", "message"),
    [
        (asynchronous, (), SignatureError, "run_coroutine_threadsafe"),
        (annotated, (), SignatureError, r"f64.*does not fit \(i32\) -> i32"),
        (lambda: 0, (), SignatureError, "does not fit"),
        (lambda value: 0, (1,), SignatureError, "does not fit"),
        (affine, (1.0,), SignatureError, "payload of 1"),
        (affine, ("x", Player(), ""), TypeError, "payload factor"),
        (Scale().add, (), SignatureError, "-> None"),
        (ref_to_ref(Flip(), Const[Flip]).virtually, (), SignatureError, "const method"),
        (ref_to_ref(Flip(), Const[Flip]).plainly, (), SignatureError, "const method"),
        (5, (), TypeError, "expected a function"),
    ],
)
def test_a_target_that_does_not_fit_is_refused_and_the_old_one_stays(
    target, payload, error, message
):
    delegate = Transform(negate)
    with pytest.raises(error, match=message):
        delegate.bind(target, *payload)
    assert delegate(1) == -1


def test_arguments_are_checked_and_arrive_as_they_would_from_c():
    seen, event = [], MulticastDelegate[[i32, f32, Const[Player]]]()
    event.add(lambda *arguments: seen.extend(arguments))
    with pytest.raises(OverflowError, match="argument 1"):
        event.broadcast(2**31, 0, Player())
    event(True, 0.1, Player(5))
    assert seen == [1, ctypes.c_float(0.1).value, Player(5)]
    with pytest.raises(TypeError, match="read-only"):
        seen[2].health = 0


def test_listeners_run_in_order_and_are_removed_in_every_way(broadcast):
    log, event = [], Event()
    first, second, third = Plain(log), Plain(log), Plain(log)
    for listener in (first, second, first, third):
        event.add(listener.note)
    with event.add(log.append):
        broadcast(event)
    assert log == [first, second, first, third, 0]
    event.remove(first.note)
    event.remove_all(third)
    del log[:]
    broadcast(event)
    assert (log, len(event)) == ([second, first], 2)
    with pytest.raises(ValueError, match="not a listener"):
        event.remove(third.note)
    event.clear()
    broadcast(event)
    assert (len(log), len(event)) == (2, 0)


def test_changes_from_inside_a_listener(broadcast):
    log, event, doomed = [], Event(), Scale()

    def meddle(value):
        log.append("meddle")
        own.remove()
        event.remove(doomed.add)
        for _ in range(20):  # enough to replace the list that is being walked
            event.add(lambda value: None).remove()
        event.add(lambda value: log.append("new"))
        victim.remove()
        broadcast(event)

    own = event.add(meddle)
    event.add(doomed.add)
    victim = event.add(lambda value: log.append("victim"))
    event.add(lambda value: log.append("last"))
    broadcast(event)
    assert (log, doomed.total) == (["meddle", "last", "new", "last"], 0)


def test_all_listeners_run_and_failures_arrive_as_one_group(broadcast):
    @compiled
    def native(value: i32) -> None:
        raise KeyError(value)

    event, counter = Event(), Scale()
    for listener in (lambda value: 1 / value, counter.add, native, counter.add):
        event.add(listener)
    for total in (2, 4):
        with pytest.raises(ExceptionGroup) as caught:
            broadcast(event)
        assert [type(error) for error in caught.value.exceptions] == [ZeroDivisionError, KeyError]
        assert counter.total == total


def test_ctrl_c_ends_a_broadcast_ungrouped(broadcast):
    def interrupt(value):
        raise KeyboardInterrupt

    event, counter = Event(), Scale()
    for listener in (lambda value: 1 / value, interrupt, counter.add):
        event.add(listener)
    with pytest.raises(KeyboardInterrupt) as caught:
        broadcast(event)
    assert counter.total == 0
    assert "ZeroDivisionError" in caught.value.__notes__[0]


def test_a_real_ctrl_c_ends_a_c_loop_of_broadcasts():
    script = """
        from host import emit
        event = MulticastDelegate[[i32]]()
        event.add(lambda value: None)
        event.add(lambda value: None)
        try:
            print("started")
            emit(event, 10_000_000)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script, may_linger=True) == "interrupted"


class Linked(Scale):
    itself: "Ptr[Linked]"
    event: Py[object]


@pytest.mark.parametrize("kind", ["object", "struct", "element", "struct in a cycle"])
def test_a_weak_target_that_dies_drops_out(kind, broadcast):
    event = Event()
    owner = {"object": Plain([]), "element": Array(Scale, 2), "struct": Scale()}.get(
        kind
    ) or Linked()
    if kind == "struct in a cycle":
        owner.itself = owner
    event.add(
        owner.note if kind == "object" else (owner[1] if kind == "element" else owner).add,
        weak=True,
    )
    broadcast(event)
    assert (
        (len(owner.log) if kind == "object" else (owner[1] if kind == "element" else owner).total)
        == len(event)
        == 1
    )
    del owner
    reuse_freed_memory()
    broadcast(event)
    assert len(event) == 0


def test_a_weak_delegate_unbinds_and_what_would_die_at_once_is_refused():
    delegate, owner = Transform(), Plain()
    delegate.bind(owner, weak=True)
    assert delegate(1) == -1
    del owner
    assert not delegate.is_bound
    for target in (lambda value: 0, functools.partial(abs)):
        with pytest.raises(TypeError, match="die at once"):
            delegate.bind(target, weak=True)


@pytest.mark.parametrize("make", [Plain, Linked])
def test_an_object_that_owns_its_delegate_is_collected(make):
    owner = make()
    owner.event = Event()
    owner.event.add(owner.add if make is Linked else owner.method)
    emit(owner.event, 1)
    dead = weakref.ref(owner)
    del owner
    gc.collect()
    assert dead() is None


def test_a_listener_that_leaves_during_cs_broadcast_is_freed_by_the_next_collection():
    class Once:
        def hear(self, value):
            event.remove_all(self)

    event, once = Event(), Once()
    event.add(once.hear)
    dead = weakref.ref(once)
    del once
    emit(event, 1)
    gc.collect()
    assert dead() is None


def test_a_listener_on_an_element_does_not_keep_the_value_that_was_replaced():
    class Holder(Struct):
        target: Ptr[Linked]

        def hear(self, value): ...

    event, holders = Event(), Array(Holder, [Holder(Linked())])
    dead = weakref.ref(holders[0].target)
    event.add(holders[0].hear)
    holders[0] = Holder()
    gc.collect()
    assert dead() is None
    event.remove(holders[0].hear)
    assert len(event) == 0


def test_a_finalizer_can_leave_a_delegate_that_dies_with_it(unraisable):
    seen = []

    class Owner:
        def __init__(self, event):
            self.event, self.itself = event, self
            self.subscription = event.add(self.hear)
            event.add(self.hear, weak=True)

        def hear(self, value): ...

        def __del__(self):
            self.subscription.remove(), self.event.remove_all(self), self.event.clear()
            seen.append((len(self.event), repr(self.event).endswith("to nothing>")))
            if not sysconfig.get_config_var("Py_GIL_DISABLED"):  # or they run in any order
                with pytest.raises(ReferenceError, match="has been collected"):
                    self.event.broadcast(1)

    gc.collect()
    Owner(Event())  # the delegate is older, so its finalizer runs first
    gc.collect()
    assert (seen, unraisable) == ([(0, True)], [])


def test_a_delegate_cannot_fire_itself_without_end():
    one, other = Event(), Event()
    one.add(other)
    with pytest.raises(SignatureError, match="itself"):
        other.add(one)
    delegate = Transform()
    delegate.bind(delegate.pointer)
    with pytest.raises(RecursionError):
        delegate(1)


def test_userdata_finds_the_delegate():
    double, negative = Transform(lambda value: 2 * value), Transform(negate)
    pointer, userdata = double.with_userdata(0)
    assert pointer(userdata, 4) == pointer.ctypes(userdata, 4) == 8
    assert pointer.cffi(cffi.FFI().cast("void *", userdata), 4) == 8
    assert ctypes.CDLL(library.name).identity(userdata) == userdata
    assert pointer(negative.with_userdata(0)[1], 4) == -4
    last_pointer, userdata = negative.with_userdata(-1)
    assert last_pointer(4, userdata) == -4
    for wrong in (
        0,
        2**40,
        Delegate[[], None]().with_userdata(0)[1],
        Transform(abs).with_userdata(0)[1],
    ):
        with pytest.raises(ReferenceError, match="wrong userdata"):
            pointer(wrong, 1)
    release(pointer)


def test_a_compiled_job_raises_events_through_a_field():
    class Alarm(Struct):
        on_low: FunctionPointer[[i32], None]

        @compiled
        def check(self, player: Player) -> None:
            if player.health < 3:
                self.on_low(player.health)
            player.mana = 1

    seen, event = [], Event()
    event.add(lambda health: seen.append(6 // health))
    players = Array(Player, [Player(1), Player(9), Player(2), Player(0), Player(1)])
    with pytest.raises(ExceptionGroup) as caught:
        Job(Alarm(event).check, each(players)).run()
    assert (seen, [player.mana for player in players]) == ([6, 3], [1, 1, 1, 0, 0])
    assert "element 3" in caught.value.__notes__[0]


def test_native_targets_with_payloads_need_no_gil():
    script = """
        import ctypes
        from host import keep, library
        class Scale(Struct):
            factor: i32
            @virtual
            @compiled
            def apply(self, value: i32, extra: f64) -> i32:
                return int(self.factor * value + extra)
        inner = Delegate[[i32], i32]()
        inner.bind(Scale(3).apply, 1.5)
        keep(Delegate[[i32], i32](inner))
        print(ctypes.PyDLL(library.name).fire_on_thread(2))  # PyDLL holds the GIL throughout
    """
    assert run_script(script) == "7"


def test_changes_from_python_threads_while_c_threads_broadcast(unraisable):
    event, steady, in_python = Event(), Ptr[i64](0), []
    event.add(count_atomically, steady)

    def churn():
        for round_ in range(400):
            totals = [Ptr[i64](0) for _ in range(5)]
            subscriptions = [event.add(count_atomically, total) for total in totals]
            event.add(Linked(itself=Linked()).add, weak=True)
            if round_ % 40 == 0:
                subscriptions.append(event.add(in_python.append))
            del totals
            for subscription in subscriptions:
                subscription.remove()

    threads = [threading.Thread(target=churn) for _ in range(2)]
    start_storm(event)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stop_storm() == steady.value > 0
    release(event)
    gc.collect()
    assert (len(event), unraisable) == (1, [])


def test_exit_is_clean_while_c_threads_broadcast():
    script = """
        import time
        from host import count_atomically, start_storm
        event = MulticastDelegate[[i32]]()
        event.add(count_atomically, Ptr[i64](0))
        event.add(lambda value: None)
        start_storm(event)
        time.sleep(0.1)
    """
    assert run_script(script) == ""


def test_memory_stays_flat():
    event, counter = Event(), Scale()

    def rounds():
        for _ in range(3000):
            with event.add(lambda value: None), event.add(counter.add, 2, weak=True):
                event.broadcast(1)
                emit(event, 1)

    # CPython may rebuild a table of some 40 kB. The smallest object, kept each round, is 48 kB.
    assert min(bytes_kept_by(rounds) for _ in range(2)) < 45_000
