import asyncio
import copy
import gc
import threading
import time
import weakref

import numpy as np
import pytest
from host import nap
from support import UNDER_THREAD_SANITIZER, bytes_kept_by, interrupt_script, run_script
from workloads import Box, Link, mix, mix_through, slowly_set

from pyvtable import (
    Array,
    Const,
    FunctionPointer,
    Job,
    MulticastDelegate,
    Ptr,
    Py,
    RaceError,
    Struct,
    VoidPtr,
    addressof,
    compiled,
    each,
    i32,
    i64,
)
from pyvtable.spells import CastJob, Fireball, Player


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("threads", ["1", "2", "8"])
def test_random_jobs_over_overlapping_views_equal_the_plain_loops(threads):
    script = "import workloads; print(sum(map(workloads.compare_random_jobs, range(4))))"
    assert int(run_script(script, PYVTABLE_THREADS=threads)) > 40


def test_independent_jobs_and_parallel_elements_run_at_once():
    script = """
        from host import meet
        handles = [Job(meet, 3).schedule() for _ in range(3)]
        print(*(handle.complete()[0] for handle in handles))
        print(*Job(meet, each(Array(i32, [3, 3, 3])), parallel=True).run())
    """
    assert run_script(script, PYVTABLE_THREADS="3").split() == ["True"] * 6


@pytest.mark.skipif(UNDER_THREAD_SANITIZER, reason="it adds a thread of its own")
def test_the_pool_starts_on_first_use_fits_the_cpus_allowed_and_sleeps_when_idle():
    script = """
        import os, time
        from host import negate
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        before = len(os.listdir("/proc/self/task"))  # an emulator has a thread of its own
        Job(negate, each(range(9))).run()
        print(len(os.listdir("/proc/self/task")) - before)
        handle = Job(negate, each(range(9))).schedule()
        handle.complete()
        start = time.process_time()
        time.sleep(0.3)
        print(len(os.listdir("/proc/self/task")) - before, time.process_time() - start < 0.1)
    """
    assert run_script(script, PYVTABLE_THREADS="").split() == ["0", "1", "True"]


def test_a_bad_thread_count_is_refused():
    script = """
        try:
            Job(lambda: None).schedule()
        except ValueError as error:
            print(error)
    """
    assert "PYVTABLE_THREADS is '0'" in run_script(script, PYVTABLE_THREADS="0")


def test_a_chain_of_native_jobs_advances_without_the_gil():
    script = """
        import ctypes
        from host import library
        from workloads import Box, slowly_set
        box = Box()
        handles = [Job(slowly_set, box, 1, 2000).schedule() for _ in range(20)]
        ctypes.PyDLL(library.name).nap(1_000_000)  # holds the GIL throughout
        print(handles[-1].progress)
    """
    assert run_script(script) == "1"


TOUCHES = {
    "a field": lambda boxes, link: boxes[0].value,
    "bytes": lambda boxes, link: bytes(boxes)[0],
    "a copy": lambda boxes, link: copy.copy(boxes[0]).value,
    "a new NumPy view": lambda boxes, link: np.asarray(boxes)["value"][0],
    "repr": lambda boxes, link: int(repr(boxes[0])[10:-1]),
    "a call": lambda boxes, link: mix(Box(), boxes[0], 0),
    "a call that follows a pointer": lambda boxes, link: mix_through(link, Box(), 0) // 3,
    "another job": lambda boxes, link: Job(mix, Box(), boxes[0], 0).run()[0],
    "another view of the same buffer": lambda boxes, link: Array.from_buffer(i64, link.buffer)[0],
}


@pytest.mark.parametrize("touch", TOUCHES)
def test_touching_memory_waits_for_its_job_and_raises_if_that_failed(touch):
    class Holder(Link):
        buffer: Py[object]

    buffer = bytearray(8)
    boxes = Array.from_buffer(Box, buffer) if "buffer" in touch else Array(Box, 1)
    link = Holder(boxes[0], buffer)
    TOUCHES[touch](boxes, link)
    Job(slowly_set, each(boxes), 4).schedule()
    assert TOUCHES[touch](boxes, link) == 25
    Job(slowly_set, each(boxes), 0, 0).schedule()
    with pytest.raises(ZeroDivisionError):
        TOUCHES[touch](boxes, link)
    boxes[0].value = 1


def test_scheduling_viewing_and_touching_other_memory_wait_for_nothing():
    boxes, other, may_finish = Array(Box, 4), Box(7), threading.Event()
    first = Job(lambda box: None if may_finish.wait(20) else 1 / 0, each(boxes[:2])).schedule()
    second = Job(mix, each(boxes[:2]), other, 1).schedule()
    assert (other.value, boxes[3].value, len(boxes[1:]), first.done, second.done) == (
        7,
        0,
        3,
        False,
        False,
    )
    may_finish.set()
    other.value = 0  # which the second reads, so this waits
    assert (second.done, second.progress, second.total, boxes[0].value) == (True, 2, 2, 8)


def test_a_failure_cancels_the_jobs_that_depend_on_it_and_no_others():
    broken, copied, apart, later = Box(), Box(), Box(), Box()
    failing = Job(slowly_set, broken, 0).schedule()
    dependent = Job(mix, copied, broken, 5).schedule()
    ordered = Job(mix, later, Box(), 5).schedule(after=[dependent])
    unrelated = Job(lambda box: setattr(box, "value", 5), apart).schedule()
    unrelated.complete()
    for handle in (ordered, dependent, failing):
        with pytest.raises(ZeroDivisionError) as caught:
            handle.complete()
        assert "element 0" in caught.value.__notes__[0]
    assert [box.value for box in (broken, copied, apart, later)] == [0, 0, 5, 0]


@pytest.mark.parametrize("others", [0, 100])  # so many that their claims are sealed
@pytest.mark.parametrize("has_failed", [False, True])
def test_a_job_of_unknown_reach_outlives_a_failure_that_it_does_not_reach(has_failed, others):
    broken, boxes, may_finish = Box(), Array(Box, others), threading.Event()
    links = [Link(Box(1)), Link(Box(2))]
    if has_failed:
        failing = Job(slowly_set, broken, 0, 0).schedule()
        assert eventually(lambda: failing.done)
    Job(lambda: may_finish.wait(60) and None).schedule()  # it may change any pointer
    if not has_failed:
        failing = Job(slowly_set, broken, 0, 0).schedule()
    for box in boxes:
        Job(slowly_set, box, 1, 0).schedule()
    handles = [Job(mix_through, link, Box(), 0).schedule() for link in links]
    may_finish.set()
    assert [handle.complete()[0] for handle in handles] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        assert broken.value


@pytest.mark.parametrize("is_linked_later", [False, True])
def test_a_job_of_unknown_reach_is_cancelled_by_a_failure_that_it_reaches(is_linked_later):
    broken, may_finish = Box(7), threading.Event()
    link = Link(Box() if is_linked_later else broken)

    def relink() -> None:
        may_finish.wait(60)
        link.box = broken

    Job(relink).schedule()
    Job(slowly_set, broken, 0, 0).schedule()
    handle = Job(mix_through, link, Box(), 0).schedule()
    may_finish.set()
    with pytest.raises(ZeroDivisionError):
        handle.complete()
    assert broken.value == 7


def test_in_parallel_the_lowest_failing_index_is_raised_and_all_before_it_are_done():
    values = Array(i64, [1] * 20_000)
    values[9_000] = values[9_001] = values[15_000] = 0
    for _ in range(10):
        boxes = Array(Box, len(values))
        with pytest.raises(ZeroDivisionError) as caught:
            Job(divide, each(boxes), each(values), parallel=True).run()
        assert "element 9000 " in caught.value.__notes__[0]
        assert np.asarray(boxes)["value"][:9000].all()


@compiled
def divide(box: Box, value: i64) -> None:
    box.value = 100 // value


def test_a_dropped_job_finishes_lets_go_and_reports_its_failure(unraisable):
    boxes, seen = Array(Box, 2), np.zeros(1, "i8")
    alive = weakref.ref(boxes)
    Job(slowly_set, each(boxes), 0).schedule()
    Job(slowly_set, each(Array.from_buffer(Box, seen)), 5).schedule()
    del boxes
    assert eventually(lambda: unraisable and seen[0] == 20)
    assert ([type(error) for error in unraisable], alive()) == ([ZeroDivisionError], None)


def test_pending_jobs_finish_before_exit_and_unseen_failures_are_reported():
    script = """
        import sys, time
        from workloads import Box, slowly_set
        sys.unraisablehook = lambda report: print(type(report.exc_value).__name__)
        kept = Box()
        Job(slowly_set, kept, 0).schedule()
        Job(lambda: time.sleep(0.1) or print("finished")).schedule()
    """
    assert run_script(script).split() == ["finished", "ZeroDivisionError"]


def test_await():
    async def main():
        order, box = [], Box()
        handle = Job(mix, box, Box(2), 0).schedule(after=[Job(nap, 100_000).schedule()])
        asyncio.get_running_loop().call_soon(order.append, "the loop ran")
        order.append(list(await handle))
        with pytest.raises(ZeroDivisionError):
            await Job(slowly_set, box, 0).schedule()
        return order

    assert asyncio.run(main()) == ["the loop ran", [2]]


def test_cast_jobs_schedule_with_new_arguments():
    caster, first, second = Player(), Array(Player, 9), Array(Player, 5)
    job = CastJob(Fireball(1, 2), caster, first)
    job.schedule()
    job.schedule(Fireball(1, 3), caster, second)
    assert (caster.mana, first[0].health, second[0].health) == (-14, -2, -3)


def test_a_progress_bar(capsys):
    Job(nap, each(Array(i32, [1000] * 200))).run(progress=True)
    assert "100%" in capsys.readouterr().err


def test_jobs_from_several_threads():
    boxes = Array(Box, 500)

    @compiled
    def bump(box: Box) -> None:
        box.value += 1

    def work():
        for round_ in range(200):
            job = Job(bump, each(boxes), parallel=round_ % 3 == 0)
            job.schedule() if round_ % 2 else job.run()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {box.value for box in boxes} == {800}


def test_jobs_inside_jobs():
    boxes, handles, go = Array(Box, 3), [], threading.Event()

    def outer(box: Box) -> None:
        go.wait(20)
        Job(mix, box, Box(1), 0).run()
        Job(mix, each(boxes), Box(1), 0, parallel=True).schedule().complete()
        with pytest.raises(RaceError, match="cannot wait"):
            handles[1].complete()

    handles += [Job(outer, boxes[0]).schedule(), Job(mix, each(boxes), Box(), 0).schedule()]
    go.set()
    handles[0].complete()
    assert [box.value for box in boxes] == [12, 3, 3]


def test_inside_a_job_memory_that_another_running_job_holds_is_a_race():
    held = Box()

    def peek():
        starter = threading.Thread(target=lambda: Job(slowly_set, held, 5, 500_000).schedule())
        starter.start()
        starter.join()
        return held.value and None

    with pytest.raises(RaceError, match="nothing waits"):
        Job(peek).run()
    assert held.value == 20


class Reader(Struct):
    box: Ptr[Const[Box]]
    result: i64


@compiled
def read_box(reader: Reader) -> None:
    reader.result = reader.box.value


@compiled
def raw(box: Box, address: VoidPtr) -> None:
    pass


@compiled
def shout(index: i64, event: FunctionPointer[[i64], None]) -> None:
    event(index)


def event_that_writes():
    event = MulticastDelegate[[i64]]()
    event.add(compiled_add, Box())
    return event


@compiled
def compiled_add(amount: i64, box: Box) -> None:
    box.value += amount


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda b: (mix, Box(), each(b), 0), "every element may write target.*Const"),
        (lambda b: (Fireball().cast, Player(), each(Array(Player, 2))), "write self.*@const"),
        (
            lambda b: (mix, each(b), b[3], 0),
            "target writes what other elements reach through source",
        ),
        (lambda b: (mix, each(b[1:]), each(b[:-1]), 0), "target and source overlap"),
        (lambda b: (mix, each(b), each(b[::-1]), 0), "overlap"),
        (
            lambda b: (mix, each(Array(Ptr[Box], [b[0], b[1], b[0]])), Box(), 0),
            "same target through target",
        ),
        (
            lambda b: (mix_through, each(Array(Link, [Link(b[0])] * 2)), Box(), 0),
            "same target through link",
        ),
        (lambda b: (mix_through, each(Array(Link, map(Link, b))), b[2], 0), "link writes what"),
        (lambda b: (raw, each(b), addressof(b)), "write address"),
        (lambda b: (shout, each(range(2)), event_that_writes()), "same target through what"),
    ],
)
def test_a_parallel_job_that_could_race_is_refused(arguments, message):
    with pytest.raises(RaceError, match=message):
        Job(*arguments(Array(Box, 8)), parallel=True)


def test_what_is_read_only_or_apart_never_races():
    boxes, shared = Array(Box, map(Box, range(8))), Box(5)
    readers = Array(Reader, [Reader(shared)] * 9)
    Job(read_box, each(readers), parallel=True).run()
    Job(mix, each(boxes[::2]), each(boxes[1::2]), 0, parallel=True).run()
    Job(mix, each(boxes), each(boxes), 0, parallel=True).run()
    assert list(
        Job(mix_through, each(Array(Link, map(Link, boxes[:2]))), shared, 0, parallel=True).run()
    ) == [17, 17]
    assert readers[8].result == 5


def test_a_pointer_stored_later_is_checked_too():
    links = Array(Link, [Link(Box()), Link(Box())])
    job = Job(mix_through, each(links), Box(), 0, parallel=True)
    job.run()
    links[1].box = links[0].box
    with pytest.raises(RaceError):
        job.run()


def test_a_parallel_python_function_cannot_write_a_struct_that_it_closes_over():
    total, boxes = Box(), Array(Box, 50)

    def add(box):
        box.value = Box(2).value + total.value
        total.value += 1

    with pytest.raises(RaceError, match="other elements can reach a Box"):
        Job(add, each(boxes), parallel=True).run()
    assert (total.value, boxes[0].value) == (0, 2)


@pytest.mark.parametrize(
    "wait", ["job.run()", "job.schedule().complete()", "job.schedule(); boxes[0].value"]
)
@pytest.mark.parametrize("function", ["slowly_set", "spin"])
def test_ctrl_c_stops_every_thread(function, wait):
    script = f"""
        from workloads import Box, slowly_set
        @compiled
        def spin(box: Box, value: i64) -> None:
            while value:
                value = value * value % 1009
        boxes = Array(Box, 100_000)
        Job(spin, each(boxes), 0, parallel=True).run()
        job = Job({function}, each(boxes), 5, parallel=True)
        try:
            print("started")
            {wait}
        except KeyboardInterrupt:
            del job, boxes
            print("interrupted")
    """
    assert interrupt_script(script, PYVTABLE_THREADS="4") == "interrupted"


def test_after_a_fork_both_processes_run_jobs_and_a_pending_one_fails_in_the_child():
    script = """
        import os, sys, warnings
        from workloads import Box, mix, slowly_set
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        def total():
            job = Job(mix, each(Array(Box, 1000)), Box(1), 0, parallel=True)
            return sum(job.schedule().complete())
        total()
        box = Box()
        handle = Job(slowly_set, box, 5, 300_000).schedule()
        if not os.fork():
            try:
                handle.complete()
            except RuntimeError as error:
                print("fork" in str(error), total())
            sys.exit()
        os.wait()
        print(box.value, total())
    """
    assert run_script(script).split() == ["True", "1000", "20", "1000"]


def test_memory_stays_flat():
    job = Job(mix, each(Array(Box, 2)), Box(), 0)

    def rounds():
        for _ in range(3000):
            job.schedule()
        job.run()

    rounds()
    assert bytes_kept_by(rounds) < 400_000
