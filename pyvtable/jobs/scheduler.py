"""Starts jobs in the order that their memory demands, and makes Python wait for them."""

import atexit
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from pyvtable.core import View, claimants, current_task, ffi, immortalise, lend, lib
from pyvtable.errors import RaceError
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.jobs.cpus import thread_count
from pyvtable.jobs.exits import at_end_of_child, is_ending_with_exception
from pyvtable.jobs.ledger import Ledger, in_use_by
from pyvtable.jobs.reach import Reach
from pyvtable.jobs.solo import Solo
from pyvtable.jobs.task import Failure, Task, living_failures
from pyvtable.lazy import is_building
from pyvtable.memory.views import span_of
from pyvtable.structs.columns import Use
from pyvtable.system import at_fork
from pyvtable.types.base import VOID


class ScheduledTask(Task):
    """native/python/claims.c calls these on a claimant when Python may have met some job's memory.
    `is_shared` says that this is inside a parallel job, which did not make that memory."""

    __slots__ = ()

    @staticmethod
    def admit(view: View, start: int, end: int, writes: bool, is_shared: bool) -> None:
        outer = _ledger.pending.get(current_task())
        if outer is not None:
            _check_inside(outer, view, (start, end, writes), is_shared)
            return
        if is_building() and not _ledger.is_known_to_be_used(start, end):
            return  # a class's own memory: the job may be waiting to build something too
        if _ledger.failed:
            _ledger.reap()
        for task in claimants(start, end, writes):
            complete(task, is_mine=False)

    @staticmethod
    def admit_reach(start: View | Function, writes: bool, is_shared: bool) -> None:
        """For a call, which may follow pointers or use what a function is bound to."""
        outer = _ledger.pending.get(current_task())
        if outer is None:
            _ledger.reap()
            if not (_ledger.pending or _ledger.failed):
                return
        is_view = isinstance(start, View)
        reach = Reach([Use("", start, writes, False)], ()) if is_view else Reach((), [start])  # type: ignore[arg-type, list-item]
        if outer is None:
            for task in reach.extent.conflicts(True)[0]:
                complete(task, is_mine=False)
        elif isinstance(start, View):
            for span in reach.extent.spans():
                _check_inside(outer, start, span, is_shared)


@functools.cache
def _notifier() -> Any:
    callback = Callback(lambda: _ledger.reap(), Signature((), VOID), 0)
    immortalise(callback)
    return ffi.cast("void (*)(void)", callback.address)


def watch(task: Task | None = None) -> None:
    """Has the task concluded when it finishes, even if nobody asks."""
    lib.pv_pool_watch(ffi.NULL if task is None else task.native, _notifier())


_ledger = Ledger(ScheduledTask, watch)
_solo = Solo(_ledger)
_exiting_thread: int | None = None
_child_has_waited = False


@functools.cache
def _start_workers() -> None:
    global _child_has_waited
    _notifier()  # now, as it is first needed in finalizers
    if not lib.pv_pool_start(thread_count()):
        raise OSError("cannot start a thread for the job pool. Raise the limit on threads.")
    _child_has_waited = at_end_of_child(_finish_in_child)


def _submit(task: Task, after: Sequence[Task]) -> None:
    if _solo.task:
        _solo.hand_in(_solo.task)
    if _ledger.has_news:
        _ledger.reap()
    if (outer := _ledger.pending.get(current_task())) is not None:
        _submit_inside(task, outer)
    else:
        others = bool(_ledger.pending or _ledger.failed)
        is_opaque = _ledger.find_extent(task)
        if others or task.is_parallel or not task.is_the_callers:
            _start_workers()
        with _ledger.lock:
            _solo.hand_in(_solo.task)  # another thread's may just have begun
            _ledger.enter(task, after, is_opaque)
    task.plan = None


def _submit_inside(task: Task, outer: Task) -> None:
    plan = task.plan
    assert plan is not None
    for use in plan.uses:
        lend(use.view, use.writes)
    task.become_part_of(outer)
    is_alone = all(outer in (each, each.outer) for each in list(_ledger.pending.values()))
    task.extent.include(plan.own_extent if is_alone else Reach(plan.uses, plan.functions()).extent)
    _ledger.enter_nested(task)


def run(task: Task, may_be_solo: bool = False) -> Any:
    try:
        if may_be_solo and _solo.begin(task):
            lib.pv_pool_wait(task.native, True)
            if _solo.end(task):
                return task.go_idle()
        else:
            _submit(task, ())
        return complete(task)
    finally:
        if _solo.task is task:
            _solo.hand_in(task)
        if task.id in _ledger.pending:  # interrupted, and nobody else would ever run it
            _cancel(task)


def schedule(task: Task, after: Sequence[Task], background: bool) -> None:
    if not current_task():
        _submit(task, after)
        if task.extent.is_visible and not background:
            _wait(task, may_work=True)
        elif _child_has_waited and _is_joined_at_exit(threading.current_thread()):
            # Before Python 3.12.4, a child runs its finalizers first and joins its threads after.
            threading.Thread(target=_finish_in_child).start()
        return
    # To wait inside a job could be to wait for ever, so this one runs now, as part of it.
    for earlier in after:
        complete(earlier)
    run(task)


def _is_joined_at_exit(thread: threading.Thread) -> bool:
    return not thread.daemon and thread is not threading.main_thread()


def _cancel(task: Task) -> None:
    task.is_interrupted = True
    lib.pv_pool_cancel(task.native)
    watch(task)


def complete(task: Task, *, is_mine: bool = True) -> Any:
    """Waits for it, and gives its results or raises its failure."""
    if not task.is_concluded:
        _wait(task, is_mine or not task.is_the_callers)
    if task.failure is None or (task.is_interrupted and not is_mine):  # Ctrl-C has been raised
        return task.results
    with _ledger.lock:
        for other in [each for each in _ledger.failed if each.failure is task.failure]:
            _ledger.drop_claims(other)
    if task.failure.is_cancellation:
        _end_if_daemon()
    task.failure.throw()


def _wait(task: Task, may_work: bool) -> None:
    if not task.is_the_callers and current_task() and not task.native.is_finished:
        raise RaceError(
            f"a job cannot wait for the job that runs {task.name}, which may be waiting for it. "
            "Order them with schedule(after=[...])."
        )
    hooks = _missing_hooks() if may_work and not task.is_the_callers else ()
    try:
        for install, hook in hooks:
            install(hook)
        has_met_interrupt = False
        while not lib.pv_pool_wait(task.native, may_work):
            if has_met_interrupt:  # and the other threads are in long calls
                raise KeyboardInterrupt
            has_met_interrupt = task.has_met_interrupt()
    except KeyboardInterrupt:
        if may_work:
            _cancel(task)
        _end_if_daemon()
        raise
    finally:
        for install, _ in hooks:
            install(None)
    _ledger.reap()


def _missing_hooks() -> Sequence[tuple[Callable[[Any], None], object]]:
    """A thread that waits may run the job in a worker's place, so it needs a worker's hooks."""
    trace, profile = threading.gettrace(), threading.getprofile()
    if trace is None and profile is None:
        return ()
    kinds = (sys.settrace, trace, sys.gettrace()), (sys.setprofile, profile, sys.getprofile())
    return [(install, hook) for install, hook, own in kinds if hook is not None and own is None]


def _end_if_daemon() -> None:
    """Exit has cancelled this thread's job, and `SystemExit` ends a thread with no traceback."""
    if _exiting_thread not in (None, threading.get_ident()) and not current_task():
        raise SystemExit


def is_done(task: Task) -> bool:
    if not task.is_concluded and task.native.is_finished:
        _ledger.reap()
    return task.is_concluded


def abandon(task: Task) -> None:
    """Nobody holds its handle any more."""
    task.is_abandoned = True
    if not task.is_concluded:
        watch(task)
    elif task.failure is not None and not task.failure.is_known:
        task.failure.let_go_of_arguments()


def _check_inside(outer: Task, view: View, span: tuple[int, int, bool], is_shared: bool) -> None:
    """Inside a job nothing waits."""
    if outer.is_barrier and not outer.is_parallel and not _ledger.failed:
        return  # it runs alone
    if is_shared and outer.is_parallel and not _is_this_threads(outer, *span):
        raise RaceError(
            f"{outer.name} runs in parallel, and its other elements can reach "
            f"{view._pv_description} too. Pass it with each(...), return a value instead, or "
            "leave out parallel=True."
        )
    goes_first = outer.is_barrier or outer.extent.meets(*span[:2], False)
    for other in claimants(*span):
        if other.native.is_finished:
            complete(other)
        elif not ((other.order > outer.order and goes_first) or other.waits_for_part_of(outer)):
            raise in_use_by(other, view._pv_description)


def _is_this_threads(task: Task, start: int, end: int, writes: bool) -> bool:
    """Whether a parallel job's elements on other threads leave these bytes alone."""
    walked = tuple(
        ((span := span_of(view)).start, span.stop, *rest) for view, *rest in task.written
    )
    return task.extent.is_this_threads(start, end, writes, walked)


def _finish_at_exit() -> None:
    """Jobs finish before the program does, as threads do, unless it is ending with an error."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    _solo.hand_in(_solo.task)
    immortalise(_ledger.pending)  # C may be working on them to the last
    has_failed = is_ending_with_exception()
    for task in list(_ledger.pending.values()):
        is_a_daemons = task.is_the_callers and task.outer is None  # other threads have ended
        if is_a_daemons or has_failed:
            _cancel(task)
    _finish_scheduled()


def _finish_in_child() -> None:
    global _child_has_waited
    _child_has_waited = True
    _finish_scheduled()
    for failure in living_failures():
        failure.report()


def _finish_scheduled() -> None:
    for task in list(_ledger.pending.values()):
        if not task.is_the_callers:
            _wait(task, may_work=True)
    with _ledger.lock:
        for task in list(_ledger.failed):
            _ledger.drop_claims(task)


def _fail_in_child() -> None:
    global _exiting_thread, _child_has_waited
    _exiting_thread, _child_has_waited = None, False
    _start_workers.cache_clear()
    thread_count.cache_clear()
    for failure in living_failures():
        failure.is_known = True  # the parent reports it
    if _solo.task:
        _solo.hand_in(_solo.task)
        _ledger.reap()  # the pool, which starts empty here, may now have it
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


atexit.register(_finish_at_exit)
at_fork(after_in_child=_fail_in_child)
