"""One run of a job, and what became of it."""

import functools
import itertools
import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from pyvtable.core import address_of, ffi, lib, take_failures
from pyvtable.errors import UnboundError, foremost
from pyvtable.jobs.plan import Claim, Plan
from pyvtable.jobs.reach import Reach
from pyvtable.memory.holds import adopt
from pyvtable.memory.view import Pin
from pyvtable.structs.array import InlineArray

MOST_THREADS = 1024
MOST_ALLOCATIONS = 1024  # a job that reaches more through its pointers claims all memory
_TASK, _SHARES, _CHARS = map(ffi.typeof, ("pv_task *", "pv_share[]", "char *"))
_ids = itertools.count(1)


@functools.cache
def thread_count() -> int:
    setting = os.environ.get("PYVTABLE_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0))
    if not (setting.isdecimal() and 1 <= int(setting) <= MOST_THREADS):
        raise ValueError(
            f"PYVTABLE_THREADS is {setting!r}. Set it to 1 to {MOST_THREADS}, or unset it."
        )
    return int(setting)


def _allocations(reach: Reach) -> list[Claim]:
    found: dict[int, Claim] = {}
    for touch in reach.touches:
        assert touch.owner is not None
        start, block, _, _ = touch.owner._pv_place
        if touch.writes or id(block) not in found:
            found[id(block)] = Claim(start, start + max(block.size, 1), touch.writes, touch.owner)
    claims = sorted(found.values(), key=lambda claim: claim.writes)
    return (
        claims if len(claims) <= MOST_ALLOCATIONS else [claims[-1]._replace(start=0, end=1 << 64)]
    )


class Failure:
    """A job's exception, shared with the jobs that it cancelled. If it is dropped without ever
    being raised, it goes to `sys.unraisablehook`."""

    def __init__(self, error: BaseException, is_known: bool = False) -> None:
        self.error, self.traceback, self.is_known = error, error.__traceback__, is_known
        self.is_raised = False

    def throw(self) -> NoReturn:
        self.is_known = self.is_raised = True
        raise self.error.with_traceback(self.traceback)

    def let_go_of_arguments(self) -> None:
        traceback.clear_frames(self.traceback)

    def __del__(self) -> None:
        if not self.is_known:
            self.throw()


class Task:
    # The ledger sets these.
    earlier: "dict[Task, bool]" = {}  # noqa: RUF012 - for each, whether its failure cancels this one
    claims: Sequence[Claim] = ()
    on_finish: tuple[Callable[[], object], ...] = ()
    edges: Any = None
    order = era = 0
    is_barrier = is_abandoned = is_interrupted = False

    def __init__(self, plan: Plan, is_the_callers: bool) -> None:
        self.plan: Plan | None = plan  # until it is submitted: a pending task keeps far less
        self.kept: object = plan.baggage  # None once it has concluded
        self._loan = plan.loan if plan.loan.immutable or plan.loan.outputs else None
        self.id, self.name, self.count = next(_ids), plan.function.name, plan.count
        self.is_parallel, self.is_the_callers = plan.is_parallel and plan.count > 1, is_the_callers
        self.results = (
            None if plan.element is None else InlineArray.checked(plan.element, plan.count).new()
        )
        self.failure: Failure | None = None
        self.native = native = ffi.new(_TASK)
        self._shares = ffi.new(_SHARES, thread_count() if self.is_parallel else 1)
        native.id, native.jobs, native.count = self.id, plan.native(), plan.count
        native.shares, native.share_count, native.is_the_callers = (
            self._shares,
            len(self._shares),
            is_the_callers,
        )
        if self.results is not None:
            native.results = ffi.cast(_CHARS, self.results._pv_place[0])
        if self.results is not None and plan.mixed is not None:
            plan.mixed._vouch_for(self.results)
        self._pins = tuple(map(Pin, plan.movable))
        if plan.loan.handovers and plan.function.language != "Python":
            plan.loan.hand_over()

    def stake_claims(self, pointers_may_change: bool) -> bool:
        """Lists the memory that it uses, reads before writes. True if it may touch any other."""
        plan, self.plan = self.plan, None
        assert plan is not None
        self.claims = plan.claims
        if self.is_the_callers and not self.is_parallel:  # to follow its pointers may outlast it
            return not plan.is_self_contained
        if pointers_may_change and any(use.view._pv_elements()[0].held for use in plan.uses):
            # Nothing can be known of what it will reach, so it runs alone and on one thread.
            self.claims = [Claim(0, 1 << 64, True, plan.uses[0].view)]
            self.native.share_count, self.is_parallel = 1, False
            return True
        reach = plan.reach()
        if reach.touches:
            self.claims = sorted(
                [*self.claims, *_allocations(reach)], key=lambda claim: claim.writes
            )
            self.kept = self.kept, reach
        return reach.is_opaque

    def become_part_of_another(self) -> None:
        self.native.share_count, self.is_parallel, self.claims = 1, False, []
        self.native.is_the_callers = self.is_the_callers = True

    def has_met_interrupt(self) -> bool:
        return self.native.is_cancelled and any(share.guard.interrupted for share in self._shares)

    def conclude(self) -> object:
        """Collects its outcome, once C has finished it. Returns what it no longer needs."""
        if self.native.has_failed:
            self.failure = self.failure or self._own_failure() or self._inherited_failure()
            self.failure.is_raised |= self.is_interrupted
        elif self.results is not None:
            adopt(self.results)
        if self._loan is not None:
            try:
                self._loan.end()
            except TypeError as error:
                self.failure = self.failure or Failure(error)
        unneeded = self.kept, self._loan, self.earlier
        self.kept = self._loan = self.edges = None
        self.earlier, self._pins = Task.earlier, ()
        return unneeded

    def _own_failure(self) -> Failure | None:
        found = []
        for share in sorted(
            (each for each in self._shares if each.outcome), key=lambda each: each.failed_at
        ):
            errors = take_failures(address_of(ffi.addressof(share, "guard")))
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
        index, errors = next(interrupted, found[0])
        error = foremost(errors)
        error.add_note(f"at element {index} of the job that runs {self.name}")
        return Failure(error, is_known=isinstance(error, KeyboardInterrupt))

    def _inherited_failure(self) -> Failure:
        for earlier, is_vital in self.earlier.items():
            if is_vital and earlier.failure:
                return earlier.failure
        from concurrent.futures import CancelledError

        return Failure(
            CancelledError(f"Ctrl-C cancelled the job that runs {self.name}."), is_known=True
        )
