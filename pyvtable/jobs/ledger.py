"""The scheduler's books: which tasks are pending, and what memory each claims.

A task's claims stand until it has finished. A failed task keeps those on what it wrote, so that
the next touch raises, until the failure has been raised or that memory has died.
"""

import collections
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence

from pyvtable.core import ffi, lib
from pyvtable.jobs.claims import Claims
from pyvtable.jobs.task import Task
from pyvtable.lazy import fork_safe_lock
from pyvtable.memory.block import Scheduling
from pyvtable.memory.view import View, owner_of

_EDGES = ffi.typeof("pv_edge[]")


class Ledger:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.lock = fork_safe_lock()
        self._claims: Claims[Task] = Claims()
        self._lone: Task | None = None  # a plain run, whose claims are filed only if someone asks
        self.pending: dict[int, Task] = {}
        self.failed: dict[Task, list[weakref.ref[View]]] = {}  # with the owner of each claim
        self.parallel_python: set[Task] = set()  # whose every write must be looked at
        self._background: dict[Task, None] = {}  # those that Python's touches wait for
        self._barrier: Task | None = None  # the last task that conflicts with every other
        self._since_barrier: dict[Task, None] = {}
        self._order = itertools.count()
        # A finalizer can run in the middle of anything, so it only leaves a note and wakes us.
        self._bereaved: collections.deque[Task] = collections.deque()
        self._wake = wake

    @property
    def claims(self) -> Claims[Task]:
        if self._lone is not None:
            lone, self._lone = self._lone, None
            self._file(lone)
        return self._claims

    def _file(self, task: Task) -> None:
        for start, end, writes, *_ in task.claims:
            self._claims.add(task, start, end, writes)

    def enter(self, task: Task, after: Sequence[Task], is_opaque: bool, is_nested: bool) -> None:
        """Hands a task to the pool, behind all that it conflicts with."""
        with self.lock:
            earlier = dict.fromkeys(after, True) if after else {}
            for start, end, writes, *_ in task.claims if self.claims.starts else ():
                for other, is_vital in self.claims.conflicts(start, end, writes).items():
                    earlier[other] = is_vital or earlier.get(other, False)
            if not is_nested and (is_opaque or self._barrier):
                for other in (
                    *(self._since_barrier if is_opaque else ()),
                    *filter(None, [self._barrier]),
                ):
                    earlier.setdefault(other, False)
            edges = ffi.NULL
            if earlier:
                edges = ffi.new(_EDGES, [(each.native, vital) for each, vital in earlier.items()])
                task.earlier, task.edges = earlier, edges
            try:
                self._record(task, is_opaque)
            finally:  # even after Ctrl-C, as others may follow it
                self.pending[task.id] = task
                lib.pv_pool_submit(task.native, edges, len(earlier))

    def _record(self, task: Task, is_opaque: bool) -> None:
        task.order = next(self._order)
        is_plain_run = task.is_the_callers and not task.is_parallel
        if is_plain_run and not self.pending:
            self._lone = task
        else:
            self._file(task)
        if is_plain_run:
            return
        self._background[task] = None
        Scheduling.begin_era()
        task.era = Scheduling.era.number
        if is_opaque and task.is_parallel:
            self.parallel_python.add(task)
        if is_opaque and not task.is_the_callers:
            self._barrier, task.is_barrier = task, True
            self._since_barrier.clear()
        elif not task.is_the_callers:
            self._since_barrier[task] = None

    def reap(self) -> None:
        """Concludes every task that C has finished. What they kept dies outside the lock."""
        unneeded: list[object] = []
        finished = []
        with self.lock:
            while finished_id := lib.pv_pool_take_finished():
                finished.append(task := self.pending[finished_id])
                unneeded.append(self.conclude(task))
            while self._bereaved:
                unneeded.append(task := self._bereaved.popleft())
                self._drop_dead_claims(task)
        for task in finished:
            for wake in task.on_finish:
                wake()

    def conclude(self, task: Task) -> object:
        unneeded = task.conclude(), task.claims
        del self.pending[task.id]
        self._background.pop(task, None)
        self._since_barrier.pop(task, None)
        self.parallel_python.discard(task)
        if self._barrier is task:
            self._barrier = None
        failure = task.failure
        if failure is None or failure.is_raised or task.is_the_callers:
            self.drop_claims(task)
            return unneeded
        for start, end, *_ in task.claims:
            self.claims.remove(task, start, end, as_writer=False)
        written = [claim for claim in task.claims if claim.writes]
        on_death = functools.partial(self._note_death, task)
        self.failed[task] = [weakref.ref(owner_of(claim.view), on_death) for claim in written]
        task.claims = [claim._replace(view=None) for claim in written]
        self._drop_dead_claims(task)
        if task.is_abandoned:
            failure.let_go_of_arguments()
        return unneeded

    def drop_claims(self, task: Task) -> None:
        if task is self._lone:
            self._lone, task.claims = None, ()
        for start, end, *_ in task.claims:
            self.claims.remove(task, start, end, as_writer=True)
        task.claims = ()
        self.failed.pop(task, None)
        Scheduling.is_busy = bool(self._background or self.failed)

    def _note_death(self, task: Task, reference: object) -> None:
        self._bereaved.append(task)
        self._wake()

    def _drop_dead_claims(self, task: Task) -> None:
        owners = self.failed.get(task, [])
        for claim, owner in zip(task.claims, owners, strict=False):
            if owner() is None:
                self.claims.remove(task, claim.start, claim.end, as_writer=True)
        if all(owner() is None for owner in owners):
            self.drop_claims(task)

    @property
    def may_change_pointers(self) -> bool:
        """Whether Python code is still to run, which alone can store a pointer that we follow."""
        return self._barrier is not None

    @property
    def has_news(self) -> bool:
        return bool(self.pending or self._bereaved)
