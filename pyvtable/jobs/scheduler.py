"""Starts jobs in the order that their memory demands, and makes Python wait for them."""

import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from pyvtable.core import current_batch, current_task, ffi, immortalise, lib
from pyvtable.errors import RaceError
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.jobs.ledger import Ledger
from pyvtable.jobs.plan import Claim
from pyvtable.jobs.reach import Reach
from pyvtable.jobs.task import Failure, Task, thread_count
from pyvtable.memory.block import Scheduling
from pyvtable.memory.view import View, owner_of
from pyvtable.structs.columns import Use
from pyvtable.types.base import VOID


@functools.cache
def _notifier() -> Any:
    callback = Callback(lambda: _ledger.reap(), Signature((), VOID), 0)
    immortalise(callback)
    return ffi.cast("void (*)(void)", callback.address)


def watch(task: Task | None = None) -> None:
    """Has the task concluded when it finishes, even if nobody asks."""
    lib.pv_pool_watch(ffi.NULL if task is None else task.native, _notifier())


_ledger = Ledger(watch)
_thread = threading.local()


@contextlib.contextmanager
def planning() -> Iterator[None]:
    """Laying out a job's arguments touches none of their bytes, so it waits for no job."""
    before, _thread.is_planning = getattr(_thread, "is_planning", False), True
    try:
        yield
    finally:
        _thread.is_planning = before


@functools.cache
def _start_workers() -> None:
    _notifier()  # now, as it is first needed in finalizers
    if not lib.pv_pool_start(thread_count()):
        raise OSError("cannot start a thread for the job pool. Raise the limit on threads.")


def _submit(task: Task, after: Sequence[Task]) -> None:
    if _ledger.has_news:
        _ledger.reap()
    is_opaque = task.stake_claims(_ledger.may_change_pointers and not current_task())
    outer = _ledger.pending.get(current_task())
    if outer is not None:
        for start, end, writes, view, _ in task.claims:
            _check_inside(outer, view, start, end, writes)
        task.become_part_of_another()
    elif task.is_parallel or not task.is_the_callers:
        _start_workers()
    _ledger.enter(task, after, is_opaque, is_nested=outer is not None)


def run(task: Task) -> Any:
    try:
        _submit(task, ())
        return complete(task)
    finally:
        if task.id in _ledger.pending:  # interrupted, and nobody else would ever run it
            _cancel(task)


def schedule(task: Task, after: Sequence[Task]) -> None:
    if not current_task():
        _submit(task, after)
        return
    # To wait inside a job could be to wait for ever, so this one runs now, as part of it.
    for earlier in after:
        complete(earlier)
    run(task)


def _cancel(task: Task) -> None:
    task.is_interrupted = True
    lib.pv_pool_cancel(task.native)
    watch(task)


def complete(task: Task, *, is_mine: bool = True) -> Any:
    """Waits for it, and gives its results or raises its failure."""
    if task.kept is not None:
        _wait(task, is_mine or not task.is_the_callers)
    if task.failure is None:
        return task.results
    with _ledger.lock:
        for other in [each for each in _ledger.failed if each.failure is task.failure]:
            _ledger.drop_claims(other)
    task.failure.throw()


def _wait(task: Task, may_work: bool) -> None:
    if not task.is_the_callers and current_task() and not task.native.is_finished:
        raise RaceError(
            f"a job cannot wait for the job that runs {task.name}, which may be waiting for it. "
            "Order them with schedule(after=[...])."
        )
    try:
        has_met_interrupt = False
        while not lib.pv_pool_wait(task.native, may_work):
            if has_met_interrupt:  # and the other threads are in long calls
                raise KeyboardInterrupt
            has_met_interrupt = task.has_met_interrupt()
    except KeyboardInterrupt:
        if may_work:
            _cancel(task)
        raise
    _ledger.reap()


def is_done(task: Task) -> bool:
    if task.kept is not None and task.native.is_finished:
        _ledger.reap()
    return task.kept is None


def abandon(task: Task) -> None:
    """Nobody holds its handle any more."""
    task.is_abandoned = True
    if task.kept is not None:
        watch(task)
    elif task.failure is not None and not task.failure.is_known:
        task.failure.let_go_of_arguments()


def _wait_for_memory(
    view: View, start: int, end: int, writes: bool, through_pointers: bool
) -> None:
    if getattr(_thread, "is_planning", False):
        return
    spans = [(start, end, writes)]
    if through_pointers and view._pv_elements()[0].pointers:
        spans += [touch[:3] for touch in Reach([Use("", view, writes, False)], ()).touches]
    outer = _ledger.pending.get(current_task())
    for span in spans:
        if outer is not None:
            _check_inside(outer, view, *span)
            continue
        if _ledger.failed:
            _ledger.reap()
        with _ledger.lock:
            earlier = _ledger.claims.conflicts(*span)
        for task in earlier:
            complete(task, is_mine=False)
    if outer is None:
        _clear_if_unclaimed(view)


def _wait_for_function(function: Function) -> None:
    if not current_task():
        for touch in Reach((), [function]).touches:
            assert touch.owner is not None
            _wait_for_memory(touch.owner, touch.start, touch.end, touch.writes, False)


def _clear_if_unclaimed(view: View) -> None:
    """Lets a block back on the fast paths until the next job is scheduled."""
    start, block, _, _ = owner_of(view)._pv_place
    with _ledger.lock:
        claims = _ledger.claims
        is_claimed = (
            claims.conflicts(start, start + block.size, True) if block.is_ours else claims.starts
        )
        if not (is_claimed or _ledger.parallel_python or block.expired or block.displaced):
            block.barred = Scheduling.era.barred


def _check_inside(outer: Task, view: View, start: int, end: int, writes: bool) -> None:
    """Inside a job nothing waits."""
    if outer.is_barrier and not outer.is_parallel and not _ledger.failed:
        return  # it runs alone
    own = [claim for claim in outer.claims if claim.start < end and start < claim.end]
    is_old = view._pv_place[1].born < outer.era
    if outer.is_parallel and is_old and not _is_this_threads(own, start, end, writes):
        raise RaceError(
            f"{outer.name} runs in parallel, and its other elements can reach "
            f"{view._pv_description} "
            "too. Pass it with each(...), return a value instead, or leave out parallel=True."
        )
    with _ledger.lock:
        others = _ledger.claims.conflicts(start, end, writes)
    for other in others:
        if other.native.is_finished:
            complete(other)
        elif other is not outer and not (other.order > outer.order and (outer.is_barrier or own)):
            raise RaceError(
                f"the job that runs {other.name} is using {view._pv_description}, and inside a job "
                "nothing waits. Make it an argument of this job, or complete the other first."
            )


def _is_this_threads(claims: list[Claim], start: int, end: int, writes: bool) -> bool:
    """Whether a parallel job's elements on other threads leave these bytes alone."""
    written = [claim for claim in claims if claim.writes]
    first, stop = current_batch()
    for claim in written:
        if claim.first_index is None:  # reached through pointers, which were checked to be apart
            return True
        element, _, stride = claim.view._pv_elements()
        places = (
            divmod(at - claim.view._pv_place[0] - (element.size - 1) * (stride < 0), stride)
            for at in (start, end - 1)
        )
        if all(
            first <= claim.first_index + index < stop and abs(rest) < element.size
            for index, rest in places
        ):
            return True
    return not (written or writes)


def _finish_at_exit() -> None:
    """Jobs finish before the program does, as threads do, unless it is ending with an error."""
    try:
        for task in list(_ledger.pending.values()):
            if task.is_the_callers or hasattr(sys, "last_value"):  # the first is a daemon thread's
                _cancel(task)
        for task in list(_ledger.pending.values()):
            if not task.is_the_callers:
                _wait(task, may_work=True)
    finally:
        immortalise(list(_ledger.pending.values()))
    with _ledger.lock:
        for task in list(_ledger.failed):
            _ledger.drop_claims(task)


def _fail_in_child() -> None:
    _start_workers.cache_clear()
    thread_count.cache_clear()
    for task in _ledger.failed:
        assert task.failure is not None
        task.failure.is_known = True  # the parent reports it
    for task in list(_ledger.pending.values()):
        if not task.native.is_finished:
            message = (
                f"the job that runs {task.name} was pending at a fork, and ran only in the "
                "parent. Complete it before forking."
            )
            task.failure = Failure(RuntimeError(message))
            lib.pv_pool_orphan(task.native)
        _ledger.conclude(task)
        if task.failure is not None:
            task.failure.is_known = True


Scheduling.wait = staticmethod(_wait_for_memory)
Scheduling.wait_for_function = staticmethod(_wait_for_function)
atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_fail_in_child)
