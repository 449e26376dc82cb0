"""Whether a parallel job can share what it accumulates among threads, and with which kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyvtable.core import address_of, ffi, lib
from pyvtable.errors import RaceError
from pyvtable.functions.function import Function, JobShape, Kernel, Noting
from pyvtable.jobs.races import shared_write
from pyvtable.jobs.reach import Reach


class Run(NamedTuple):
    """Elements that have one kernel."""

    callee: Function | None  # the first one's
    shape: JobShape


def _facts_of(reach: Reach) -> object:
    return reach.methods, reach.runs_python, reach.has_shared_items


class Totals:
    def __init__(
        self,
        function: Function,
        names: dict[int, str],
        totals: frozenset[str],
        runs: Sequence[Run | None],
        reach: Reach,
    ) -> None:
        """`names` has the writable shared parameters, by position. An empty run is None."""
        self._function, self._names, self._totals = function, names, totals
        self._methods, self._facts = reach.methods, _facts_of(reach)
        self.obstacle = ""  # to running on several threads
        self.kernels = [run and self._kernel_for(run) for run in runs]
        findings = [kernel.findings for kernel in self.kernels if kernel]
        for own in findings:
            own.refuse_reads(findings)
            for parameter in own.unmarked:
                raise shared_write(function.name, parameter)
        self.holds_pointers = any(own.holds_pointers for own in findings)
        for own in findings:
            self._admit(own.given_to)
            self.obstacle = self.obstacle or "".join(own.obstacles[:1])
            if own.calls_unknown and reach.runs_python:
                self.obstacle = self.obstacle or "it may call Python"
            if own.follows_items and reach.has_shared_items:
                self.obstacle = self.obstacle or "the items of a total's list are shared"

    def suits(self, reach: Reach) -> bool:
        is_same = _facts_of(reach) == self._facts
        return is_same and all(kernel.code.is_current() for kernel in self.kernels if kernel)

    def describe_to_c(self, jobs: Any) -> None:
        for job, kernel in zip(jobs, self.kernels, strict=True):
            if kernel:
                job.noting_kernel = ffi.cast("pyvtable_kernel", kernel.address)
                job.fold = ffi.cast("size_t (*)(pv_folding *)", kernel.fold)

    def take_failure(self, task: Any) -> BaseException:
        """The exception of the fold that has failed in a `pv_task`."""
        native = task.totals
        kernel: Any = self.kernels[native.failed_job - task.jobs]
        exception: BaseException = kernel.code._exception(address_of(native.error))
        error, native.error = native.error, ffi.NULL
        lib.pv_release_error(error)
        return exception

    def _kernel_for(self, run: Run) -> Kernel | None:
        callee, shape = run
        if callee is None:
            raise self._refusal("its slot holds C code")
        others = [each for each in self._overrides(shape) if each is not callee]
        self._admit([each for each in (callee, *others) if each.language != "compiled"])
        if self.obstacle:
            return None
        noting = Noting(tuple(self._names.items()), self._totals, self._methods, tuple(others))
        return callee.choose_kernel(shape._replace(noting=noting))

    def _overrides(self, shape: JobShape) -> list[Function]:
        """What the slot may hold, if the elements are pointers."""
        if shape.slot is None or not shape.columns[0][1]:
            return []
        receiver: Any = self._function.signature.parameters[0]
        found = {
            method.function
            for method in self._methods
            if method.slot.place == shape.slot and receiver.target.accepts(method.kind)
        }
        return sorted(found, key=lambda each: each.name)

    def _admit(self, functions: Sequence[Function]) -> None:
        """These are given what is accumulated, and cannot note their additions."""
        for function in functions:
            if function.language == "C":
                raise self._refusal(f"{function.name} is C")
            what = "is Python" if function.language == "Python" else "is called through its address"
            self.obstacle = self.obstacle or f"{function.name} {what}"

    def _refusal(self, problem: str) -> RaceError:
        names = " and ".join(sorted(self._totals))
        return RaceError(
            f"{self._function.name} cannot run in parallel: {problem}, and may do more to {names} "
            "than add to it. accumulate needs @compiled code: use that, or leave out parallel=True."
        )
