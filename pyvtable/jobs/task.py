"""One run of a job, and what became of it."""

import itertools
import math
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from pyvtable.core import (
    Extent,
    InUse,
    address_of,
    as_hook,
    ffi,
    lib,
    snapshot_context,
    take_failures,
)
from pyvtable.errors import UnboundError, foremost
from pyvtable.jobs.cpus import thread_count
from pyvtable.jobs.plan import Plan
from pyvtable.jobs.totals import Totals
from pyvtable.structs.inline import InlineArray
from pyvtable.weaktable import WeakTable

_TASK, _SHARES, _CHARS = map(ffi.typeof, ("pv_task *", "pv_share[]", "char *"))
_NO_FAILURE = lib.PV_FINE, lib.PV_OVERTAKEN
_ids = itertools.count(1)
_failures = WeakTable()  # all under the key 0


class Failure:
    """A job's exception, shared with the jobs that it cancelled. If it is dropped without ever
    being raised, it goes to `sys.unraisablehook`."""

    is_known = True  # if Ctrl-C cuts __init__ short, the job makes another

    def __init__(self, error: BaseException, is_cancellation: bool = False) -> None:
        _failures.add(0, self)
        self.error, self.traceback = error, error.__traceback__
        self.is_cancellation = self.is_known = is_cancellation
        self.is_raised = False

    def throw(self) -> NoReturn:
        self.is_known = self.is_raised = True
        raise self.error.with_traceback(self.traceback)

    def report(self) -> None:
        """Now, as it may never be dropped. Only a finalizer can call `sys.unraisablehook`."""
        if not self.is_known:
            self.is_known = True
            Failure(self.error.with_traceback(self.traceback))

    def let_go_of_arguments(self) -> None:
        traceback.clear_frames(self.traceback)

    @as_hook
    def __del__(self) -> None:
        if not self.is_known:
            self.throw()


def living_failures() -> list[Failure]:
    return _failures.objects(0)


_NO_TASKS: "dict[Task, bool]" = {}  # never changed


class Task:
    # Very many may be pending, and with so many attributes each would get a dict of its own.
    __slots__ = (
        *("_errors", "_immutable", "_in_use", "_kept", "_native_totals", "_overflow", "_shares"),
        *("_snapshot", "_totals", "address", "claimed_until", "count", "earlier", "edges"),
        *("extent", "failure", "id", "is_abandoned", "is_barrier", "is_concluded", "is_idle"),
        *("is_interrupted", "is_parallel", "is_the_callers", "known_extent", "may_be_solo"),
        *("may_link", "name", "native", "on_finish", "order", "outer", "plan", "results"),
        *("walks", "was_brief", "written"),
    )

    def __init__(self, plan: Plan, is_the_callers: bool) -> None:
        # The ledger sets these.
        self.earlier = _NO_TASKS  # for each, whether its failure cancels this one
        self.on_finish: tuple[Callable[[], object], ...] = ()
        self.edges: Any = None
        self.order = 0
        self.claimed_until = math.inf  # by `order`
        self.is_barrier = self.is_abandoned = self.is_interrupted = False
        self.outer: Task | None = None  # the outermost one that it runs inside
        self.known_extent: Extent | None = None  # what it had before it took everything

        self.results: Any = None
        self.was_brief = False
        self._snapshot: object = None
        self._totals: Totals | None = None
        self._overflow: BaseException | None = None  # of a total
        self._errors: list[Any] | None = None
        self.plan: Plan | None = plan  # until it is submitted, as it may then wait long
        self.is_concluded = False
        self._kept = plan.prepared.kept
        self._immutable = plan.immutable
        self.extent = Extent()
        self.id, self.name, self.count = next(_ids), plan.function.name, plan.count
        self.is_parallel = plan.needs_workers(is_the_callers)
        self.written = plan.written if self.is_parallel else ()  # to tell its threads' apart
        self.is_the_callers = is_the_callers
        self.may_be_solo = not (self.is_parallel or plan.immutable)
        self.failure: Failure | None = None
        self.native = native = ffi.new(_TASK)
        self.address = address_of(native)
        self._shares = ffi.new(_SHARES, thread_count() if self.is_parallel else 1)
        native.id, native.jobs, native.count = self.id, plan.prepared.jobs, plan.count
        native.shares, native.share_count, native.is_the_callers = (
            self._shares,
            len(self._shares),
            is_the_callers,
        )
        native.is_steady = plan.prepared.is_steady
        if plan.totals and self.is_parallel:
            self._totals = plan.totals
            native.totals = self._native_totals = ffi.new("pv_totals *")
            native.totals.holds_pointers = plan.totals.holds_pointers
        self.may_link, self.walks = plan.has_pointers and plan.may_link, plan.walks
        self.begin(plan)

    def begin(self, plan: Plan) -> None:
        """All that is new for each run."""
        self.is_idle = False  # true once it has run alone, and can again
        if plan.is_parallel or not self.is_the_callers:
            self._snapshot = snapshot_context()
            self.native.snapshot = id(self._snapshot)
        if plan.element is not None:
            self.results = InlineArray.checked(plan.element, plan.count).new()
            self.native.results = ffi.cast(_CHARS, self.results._pv_address)
            if plan.mixed is not None:
                plan.mixed._vouch_for(self.results)
        self._in_use = InUse(plan.views, self.may_link, lib.pv_has_storing_code and plan.may_store)
        if plan.passes_functions and plan.function.language != "Python":
            for argument in plan.lowered:
                argument.hand_over()

    def go_idle(self) -> Any:
        """In place of `conclude`, after a run that went well and was never submitted."""
        results, self.results, self._snapshot = self.results, None, None
        self._in_use.end(results)
        self.was_brief = self.native.is_brief
        lib.pv_task_rewind(self.native)
        self.is_idle = True
        return results

    def take_everything(self) -> bool:
        """Nothing can be known of what it will reach, so it runs alone and on one thread."""
        self.claim_everything()
        self.native.share_count, self.is_parallel = 1, False
        return True

    def claim_everything(self) -> None:
        self.known_extent = Extent()
        self.known_extent.include_spans(self.extent)
        self.extent.take_everything()

    def follow_links_of(self, other: "Task") -> None:
        """C that runs first may make its pointers lead to anything that C reaches. Its elements
        stay apart only if that C walks the same ones in parallel."""
        self.extent.include_spans(other.extent)
        if self._totals or not (other.is_parallel and other.walks == self.walks):
            self.native.share_count, self.is_parallel = 1, False

    def become_part_of(self, outer: "Task") -> None:
        self.native.share_count, self.is_parallel = 1, False
        self.native.is_the_callers = self.is_the_callers = True
        self.outer = outer

    def waits_for_part_of(self, outer: "Task") -> bool:
        """Whether it is that task or runs inside it, or cannot start before such a one ends."""
        found, seen = [self], {self}
        for task in found:
            if outer in (task, task.outer) and not task.native.is_finished:
                return True
            found += (fresh := task.earlier.keys() - seen)
            seen |= fresh
        return False

    def hide_our_frames(self, error: BaseException) -> None:
        if self.failure is not None and error is self.failure.error:
            error.__traceback__ = self.failure.traceback

    def has_met_interrupt(self) -> bool:
        return self.native.is_cancelled and any(share.guard.interrupted for share in self._shares)

    def conclude(self) -> object:
        """Collects its outcome, once C has finished it. Returns what it no longer needs."""
        if self.native.has_failed:
            self.failure = self.failure or self._own_failure() or self._inherited_failure()
            self.failure.is_raised |= self.is_interrupted
        self._in_use.end(self.results)
        self.was_brief = self.native.is_brief
        for argument in self._immutable:
            try:
                argument.check_unchanged()
            except (TypeError, ReferenceError) as error:
                self.failure = self.failure or Failure(error)
        unneeded = self._kept, self._immutable, self.written, self.earlier, self.plan, self._totals
        snapshot, self._snapshot = self._snapshot, None
        self._kept = self.plan = self.edges = self._totals = None
        self._immutable, self.written, self.earlier, self.is_concluded = (), (), _NO_TASKS, True
        return unneeded, snapshot

    def _own_failure(self) -> Failure | None:
        found = []
        if self._totals and self._native_totals.error:
            self._overflow = self._totals.take_failure(self.native)
        if self._overflow:
            found.append((self._native_totals.failed_at, [self._overflow]))
        failed = (each for each in self._shares if each.outcome not in _NO_FAILURE)
        shares = sorted(failed, key=lambda share: share.failed_at)
        guards = [address_of(ffi.addressof(share, "guard")) for share in shares]
        taken = self._errors = self._errors or []
        taken += map(take_failures, guards)  # in one step, as C gives them only once
        for share, errors in zip(shares, map(list, taken), strict=False):
            if share.outcome == lib.PV_EMPTY_SLOT:
                errors.append(
                    UnboundError(f"the slot of {self.name} is NULL in this object. Have C fill it.")
                )
            elif share.outcome == lib.PV_NULL_ELEMENT:
                errors.append(
                    TypeError(f"{self.name} got None, which its parameter does not allow.")
                )
            found.append((share.failed_at, errors))
        if not found:
            return None
        # The plain loop would not have reached the later ones, but Ctrl-C counts wherever it lands.
        interrupted = (each for each in found if isinstance(each[1][0], KeyboardInterrupt))
        index, errors = next(interrupted, min(found, key=lambda each: each[0]))
        error = foremost(errors)
        error.add_note(f"at element {index} of the job that runs {self.name}")
        is_turned_away = isinstance(error, SystemExit) and not error.__traceback__  # by the gate
        return Failure(error, is_turned_away or isinstance(error, KeyboardInterrupt))

    def _inherited_failure(self) -> Failure:
        for earlier, is_vital in self.earlier.items():
            if is_vital and earlier.failure:
                return earlier.failure
        from concurrent.futures import CancelledError

        return Failure(
            CancelledError(f"Ctrl-C cancelled the job that runs {self.name}."), is_cancellation=True
        )
