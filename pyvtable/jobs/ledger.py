"""The scheduler's books: which tasks are pending, and which each must follow.

A task's claims stand until it has finished. A failed task keeps those on what it wrote, so that
the next touch raises, until the failure has been raised or that memory has died.

A task that conflicts with very many others seals their claims behind a `Join`. Later tasks follow
that one in their place, so that the edges stay in proportion to the tasks.

A task that claims everything has a `Join` of its own, which finds what it reaches once its turn has
come. Only a failure there cancels it.
"""

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence

from pyvtable.core import Extent, View, as_hook, ffi, lib
from pyvtable.errors import RaceError
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.signature import Signature
from pyvtable.jobs.plan import Plan
from pyvtable.jobs.reach import Reach
from pyvtable.jobs.task import Task
from pyvtable.lazy import fork_safe_lock
from pyvtable.types.base import VOID

MOST_EDGES = 64
MOST_UNNEEDED = 128

_EDGES = ffi.typeof("pv_edge[]")


def in_use_by(other: Task, what: str) -> RaceError:
    return RaceError(
        f"the job that runs {other.name} is using {what}, and inside a job nothing waits. "
        "Make it an argument of this job, or complete the other first."
    )


class Join:
    """Runs after the sealed tasks, and cancels the followers that a failure affects."""

    def __init__(self, ledger: "Ledger", sealed: list[Task], previous: "Join | None") -> None:
        self.ledger, self.sealed, self.previous = ledger, sealed, previous
        self.followers: list[Task] = []
        self.has_run = False
        self.plan: Plan | None = None  # of its one follower, if that claims everything
        plan = Plan(Callback(self._run, Signature((), VOID), 0), (), (), is_parallel=False)
        self.task = ledger.task_class(plan, is_the_callers=False)

    def _run(self) -> None:
        self.ledger.reap()
        with self.ledger.lock:
            self.ledger.reap()
            sealed = [*(self.previous.sealed if self.previous else ()), *self.sealed]
            self.sealed, self.previous = [each for each in sealed if each.failure], None
        plan, self.plan = self.plan, None
        reached: Extent | None = None
        if plan is not None and self.sealed:  # outside the lock, as it may compile
            reached = Reach(plan.uses, plan.functions()).extent
        with self.ledger.lock:
            for follower, failed in itertools.product(self.followers, self.sealed):
                is_affected = (reached or follower.extent).uses_what_is_written_by(failed.extent)
                if is_affected and follower.order < failed.claimed_until:
                    follower.earlier = {**follower.earlier, failed: True}
                    lib.pv_pool_cancel(follower.native)
            self.followers, self.has_run = [], True


class Ledger:
    def __init__(self, task_class: type[Task], wake: Callable[[], None]) -> None:
        self.task_class = task_class
        self.lock = fork_safe_lock()
        self.pending: dict[int, Task] = {}
        self.failed: dict[Task, list[weakref.ref[View]]] = {}  # with the memory that each claims
        self.linkers: dict[Task, None] = {}  # pending C that may store pointers
        self._finished: collections.deque[int] = collections.deque()  # ids that C has handed over
        self._barrier: Task | None = None  # the last task that conflicts with every other
        self._since_barrier: dict[Task, None] = {}
        self._join: Join | None = None
        self._order = itertools.count()
        # A finalizer can run in the middle of anything, so it only leaves a note and wakes us.
        self._freed: collections.deque[tuple[Task, int, int]] = collections.deque()
        self._wake = wake

    def enter(self, task: Task, after: Sequence[Task], is_opaque: bool) -> None:
        """Hands a task to the pool, behind all that it conflicts with."""
        with self.lock:
            earlier, meets_sealed = task.extent.conflicts(False)
            join = self._join if meets_sealed and self._join and not self._join.has_run else None
            if len(earlier) > MOST_EDGES:
                self._seal([each for each in earlier if each.id in self.pending])
            if join is not None:
                earlier[join.task] = False
            if is_opaque or self._barrier:
                for other in (
                    *(self._since_barrier if is_opaque else ()),
                    *filter(None, [self._barrier]),
                ):
                    earlier.setdefault(other, False)
            if task.known_extent is not None:
                self._put_off_cancelling(task, earlier, join, after)
            elif join is not None:
                join.followers.append(task)
            if after:
                earlier.update(dict.fromkeys(after, True))
            self._submit(task, earlier, is_opaque)

    def enter_nested(self, task: Task) -> None:
        """It cannot wait, as what it waited for might be waiting for it. Later tasks follow it."""
        outer = task.outer
        assert outer is not None
        with self.lock:
            for other in task.extent.conflicts(True)[0]:
                if not (other.native.is_finished or other.waits_for_part_of(outer)):
                    raise in_use_by(other, f"the memory of {task.name}")
            self._submit(task, {}, is_opaque=False)

    def _put_off_cancelling(
        self, task: Task, earlier: dict[Task, bool], previous: Join | None, after: Sequence[Task]
    ) -> None:
        """For a task that claims everything. An earlier such task may have written anything."""
        writers = [each for each, writes in earlier.items() if writes and not each.known_extent]
        if not writers and previous is None:
            return
        join = Join(self, writers, previous)
        join.plan, join.followers = task.plan, [task]
        join.task.is_barrier = True  # so it may touch what its follower has claimed
        self._submit(join.task, dict.fromkeys([*earlier, *after], False), is_opaque=False)
        earlier.update(dict.fromkeys(writers, False))
        earlier[join.task] = True

    def _seal(self, tasks: list[Task]) -> None:
        previous = self._join if self._join and not self._join.has_run else None
        join = Join(self, tasks, previous)
        earlier = dict.fromkeys([*tasks, previous.task] if previous else tasks, False)
        self._submit(join.task, earlier, is_opaque=False)
        self._join = join
        for task in tasks:
            task.extent.seal()

    def _submit(self, task: Task, earlier: dict[Task, bool], is_opaque: bool) -> None:
        edges, count = ffi.NULL, len(earlier)
        if earlier:
            edges = ffi.new(_EDGES, [(each.native, vital) for each, vital in earlier.items()])
            task.earlier, task.edges = earlier, edges
        try:
            self._record(task, is_opaque)
        except BaseException:
            if task.is_parallel or not task.is_the_callers:  # no worker may run it with no claims
                task.is_interrupted = task.native.is_cancelled = task.native.is_stopped = True
            raise
        finally:  # even after Ctrl-C, as others may follow it
            self.pending[task.id] = task
            lib.pv_pool_submit(task.native, edges, count)

    def _record(self, task: Task, is_opaque: bool) -> None:
        task.order = next(self._order)
        is_plain_run = task.is_the_callers and not task.is_parallel
        task.extent.file(task, task.address, not is_plain_run, is_opaque and task.is_parallel)
        if task.may_link:
            self.linkers[task] = None
        if is_opaque and not task.is_the_callers:
            self._barrier, task.is_barrier = task, True
            self._since_barrier.clear()
        elif not task.is_the_callers:
            self._since_barrier[task] = None

    def reap(self) -> None:
        """Concludes every task that C has finished. What they kept dies outside the lock.

        Ctrl-C may cut this short anywhere, so each step can be taken again by the next call.
        """
        while self._reap_some():
            pass

    def _reap_some(self) -> bool:
        """True if some are left. What a long backlog kept would pile up for Python's collector."""
        unneeded: list[object] = []
        with self.lock:
            self._finished.extend(iter(lib.pv_pool_take_finished, 0))
            while self._finished:
                if len(unneeded) > MOST_UNNEEDED:
                    return True
                finished_id = self._finished[0]
                if (task := self.pending.get(finished_id)) is not None:
                    unneeded += task, self.conclude(task)
                if self._finished and self._finished[0] == finished_id:  # a finalizer may reap too
                    self._finished.popleft()
            while self._freed:
                task, start, end = note = self._freed[0]
                unneeded.append(task)
                task.extent.forget(start, end)
                if all(root() is None for root in self.failed.get(task, ())):
                    self.drop_claims(task)
                if self._freed and self._freed[0] is note:
                    self._freed.popleft()
        return False

    def conclude(self, task: Task) -> object:
        unneeded = task.conclude()
        self._since_barrier.pop(task, None)
        self.linkers.pop(task, None)
        if self._barrier is task:
            self._barrier = None
        if self._join is not None and self._join.task is task:
            self._join = None
        roots, failure = task.extent.keep_only_writes(), task.failure
        if failure is None or failure.is_raised or task.is_the_callers:
            self.drop_claims(task)
        elif roots or not self.failed.get(task):
            self._keep_claims(task, roots)
        for wake in task.on_finish:
            wake()
        self.pending.pop(task.id, None)
        for book in self.pending, self._since_barrier:
            if not book:
                book.clear()  # an emptied dict keeps its table, and each later walk would cross it
        return unneeded, roots

    def _keep_claims(self, task: Task, roots: list[View]) -> None:
        self.failed[task] = [
            weakref.ref(root, functools.partial(self._note_freed, task, start, start + size))
            for root in roots
            for start, size in [root._pv_allocation]
            if not size or task.extent.meets(start, start + size, True)
        ]
        if not self.failed[task]:
            self.drop_claims(task)
        if task.is_abandoned and task.failure:
            task.failure.let_go_of_arguments()

    def drop_claims(self, task: Task) -> None:
        task.extent.drop()
        task.known_extent = None
        task.claimed_until = min(task.claimed_until, next(self._order))
        self.failed.pop(task, None)

    @as_hook
    def _note_freed(self, task: Task, start: int, end: int, reference: object) -> None:
        self._freed.append((task, start, end))
        self._wake()

    def find_extent(self, task: Task) -> bool:
        """Lists the memory that a task will use when its turn comes. True if that may be any."""
        plan, extent = task.plan, task.extent
        assert plan is not None
        if task.is_the_callers and not task.is_parallel and not (self.pending or self.failed):
            extent.include(plan.own_extent)  # to follow its pointers may outlast it
            return False
        if self._barrier is not None and plan.has_pointers:  # Python code is still to run
            extent.include(Reach(plan.uses, plan.functions()).extent)
            return task.take_everything()
        try:
            extent.include(plan.reach().extent)
        except RaceError:
            extent.include(Reach(plan.uses, plan.functions()).extent)
            if not any(extent.uses_what_is_written_by(each.extent) for each in list(self.linkers)):
                raise
            return task.take_everything()  # they may be in the middle of moving a pointer
        if self.linkers and plan.has_pointers:
            earlier, meets_sealed = extent.conflicts(False)
            if meets_sealed:
                return task.take_everything()
            for other in filter(self.linkers.__contains__, earlier):
                task.follow_links_of(other)
                if lib.pv_has_storing_code:  # it will also reach objects that do not exist yet
                    task.claim_everything()
                    return True
        return extent.is_opaque

    def is_known_to_be_used(self, start: int, end: int) -> bool:
        """And not only claimed, by a task that took everything."""
        tasks = [*self.pending.values(), *self.failed]
        return any((each.known_extent or each.extent).meets(start, end, False) for each in tasks)

    @property
    def has_news(self) -> bool:
        return bool(self.pending or self._freed)
