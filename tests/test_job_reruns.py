"""One job that is run again and again, alone or while other jobs turn up."""

import contextlib
import gc
import os
import threading
import time
import weakref

import pytest
from support import PATIENCE, interrupted_at, run_script

from pyvtable import Array, Job, PolyArray, RaceError, Struct, accumulate, compiled, each, i32


class Cell(Struct):
    value: i32 = 0


@compiled
def bump(cell: Cell) -> i32:
    cell.value += 1
    return 12 // (3 - cell.value)


@compiled
def double(cell: Cell) -> None:
    cell.value *= 2


@compiled
def count(cell: Cell) -> None:
    cell.value += 1


def values_of(cells):
    return [cell.value for cell in cells]


def test_each_run_has_its_own_results_and_a_failure_spoils_no_later_one():
    job = Job(bump, each(Array(Cell, 2)))
    first, second = job.run(), job.run()
    with pytest.raises(ZeroDivisionError):
        job.run()
    assert (list(first), list(second)) == ([6, 6], [12, 12])
    with pytest.raises(ZeroDivisionError) as caught:
        job.run()
    assert "at element 1" in caught.value.__notes__[0]
    assert list(job.run()) == [-6, -12]


def test_between_runs_it_holds_no_element_in_place_and_keeps_no_results():
    cells = PolyArray(Cell, [Cell(-9)])
    job = Job(bump, each(cells))
    for length in range(1, 6):
        results = weakref.ref(job.run())
        assert results() is None
        assert len(job.run()) == length
        cells.append(Cell(-99))


def test_a_dropped_job_lets_go_of_its_arguments_at_once():
    cells = Array(Cell, 2)
    job, reference = Job(double, each(cells)), weakref.ref(cells)
    job.run()
    gc.disable()
    try:
        del job, cells
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("fails", [False, True])
def test_a_job_from_another_thread_follows_a_run_in_progress(fails):
    cells, handles = Array(Cell, 3), []

    def schedule_other():
        handles.append(Job(double, each(cells)).schedule())

    def step(cell):
        if cell is cells[0] and cell.value == 1:
            (thread := threading.Thread(target=schedule_other)).start()
            thread.join(PATIENCE)
        if fails and cell is cells[2] and cell.value == 1:
            raise KeyError
        cell.value += 1

    job = Job(step, each(cells))
    job.run()
    if fails:
        with pytest.raises(KeyError):
            job.run()
        with pytest.raises(KeyError):
            handles[0].complete()
    else:
        job.run()
    assert values_of(cells) == ([2, 2, 1] if fails else [4, 4, 4])


def test_a_brief_parallel_job_gives_the_plain_loops_result_and_failure_every_time():
    @compiled
    def add(total: Cell, cell: Cell) -> None:
        total.value += cell.value

    total, cells = Cell(), Array(Cell, [Cell(1000)] * 1000)
    job = Job(add, accumulate(total), each(cells), parallel=True)
    for runs in range(1, 50):
        job.run()
        assert total.value == runs * 1_000_000
    total.value = 2**31 - 500_001
    with pytest.raises(OverflowError) as caught:
        job.run()
    assert "at element 500 " in caught.value.__notes__[-1]
    assert total.value == 2**31 - 1


def test_threads_that_run_one_job_take_turns():
    cells = Array(Cell, 20_000)
    job = Job(count, each(cells))
    assert not in_threads(*[lambda: [job.run() for _ in range(300)]] * 3)
    assert set(values_of(cells)) == {900}


def in_threads(*works):
    """Starts them together, and gives what they raised."""
    gate, errors = threading.Barrier(len(works)), []

    def start(work):
        gate.wait()
        try:
            work()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=start, args=(work,)) for work in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return errors


@pytest.mark.parametrize("start", [Job.run, lambda job: job.schedule().complete()])
def test_threads_may_share_the_run_that_compiles_a_job(start):
    for _ in range(6):

        @compiled
        def add(cell: Cell) -> i32:
            cell.value += int(step)  # noqa: B023
            return cell.value

        cells, step = Array(Cell, 10), 1
        job = Job(add, each(cells))
        assert not in_threads(*[lambda job=job: [start(job) for _ in range(500)]] * 4)
        step = 1.5  # which compiles it again
        assert not in_threads(*[lambda job=job: [start(job) for _ in range(500)]] * 4)
        assert values_of(cells) == [4000] * 10


def test_a_job_inside_a_job_never_overlaps_another_threads_run():
    cells, is_inside, may_end = Array(Cell, 2), threading.Event(), threading.Event()

    def wait(cell):
        is_inside.set()
        assert may_end.wait(PATIENCE)
        cell.value += 1

    def inside(job):
        return Job(lambda: job.run()).run

    def once_inside(work):
        assert is_inside.wait(PATIENCE)
        try:
            work()
        finally:
            may_end.set()

    waiting, doubling = Job(wait, each(cells)), Job(double, each(cells))
    (error,) = in_threads(waiting.run, lambda: once_inside(inside(doubling)))
    assert isinstance(error, RaceError)
    assert values_of(cells) == [1, 1]

    is_inside.clear(), may_end.clear()
    assert not in_threads(inside(waiting), lambda: once_inside(doubling.schedule))
    assert values_of(cells) == [4, 4]


def test_a_polyarray_may_grow_while_another_thread_starts_a_job_over_it():
    cells, has_ended = PolyArray(Cell, [Cell()]), threading.Event()
    job = Job(count, each(cells))

    def append():
        while not has_ended.is_set() and len(cells) < 100_000:
            with contextlib.suppress(BufferError):
                cells.append(Cell())
            time.sleep(0)

    def run():
        try:
            for _ in range(500):
                job.run()
        finally:
            has_ended.set()

    job.run()
    assert not in_threads(append, run)
    assert next(iter(cells)).value == 501


@pytest.mark.parametrize(
    ("function", "parallel"), [(double, False), (double, True), (lambda cell: double(cell), True)]
)
def test_ctrl_c_at_any_moment_leaves_it_and_other_jobs_able_to_run(function, parallel):
    cells = Array(Cell, 2)
    job, moment = Job(function, each(cells), parallel=parallel), 0
    job.run()
    while interrupted_at(moment := moment + 1, job.run):
        cells[0].value = cells[1].value = 1
        Job(double, each(cells)).schedule().complete()
        job.run()
        assert values_of(cells) == [4, 4]
    assert moment > 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_child_can_run_the_job_that_another_thread_was_running():
    script = """
        import os, threading, warnings
        from pyvtable import Array, Job, each, i32
        warnings.simplefilter("ignore")
        is_inside, may_end, parent = threading.Event(), threading.Event(), os.getpid()

        def wait(number: i32) -> i32:
            if os.getpid() == parent:
                is_inside.set(), may_end.wait()
            return number + 1

        job = Job(wait, each(Array(i32, [1, 2])))
        threading.Thread(target=job.run).start()
        is_inside.wait()
        if not os.fork():
            print(list(job.run()), list(job.schedule().complete()), flush=True)
            os._exit(0)
        os.wait()
        may_end.set()
    """
    assert run_script(script).strip() == "[2, 3] [2, 3]"


def test_a_job_whose_scheduling_was_interrupted_never_runs_behind_pythons_back():
    def double_late(cell):
        time.sleep(0.002)
        cell.value *= 2

    cells, handles = Array(Cell, 1), []
    job, moment = Job(double_late, each(cells)), 0
    job.schedule().complete()
    while interrupted_at(moment := moment + 1, lambda: handles.append(job.schedule())):
        cells[0].value = 1
        time.sleep(0.005)
        assert values_of(cells) == [1]
    handles[-1].complete()
    assert moment > 5
