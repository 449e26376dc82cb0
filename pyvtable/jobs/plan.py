"""A job with its arguments checked and laid out for the C loop."""

import itertools
from collections.abc import Sequence
from typing import Any

from pyvtable.core import address_of, ffi, lib, take_failures
from pyvtable.errors import BAD_VALUE, SignatureError, UnboundError, located, raise_failures
from pyvtable.functions.function import Function, JobShape, functions_at
from pyvtable.jobs.arguments import Each, refuse_forgotten_each, walked
from pyvtable.memory.holds import adopt
from pyvtable.memory.loans import Loan
from pyvtable.memory.raw import WORDS
from pyvtable.memory.view import admit, span_of
from pyvtable.structs.array import InlineArray
from pyvtable.structs.columns import Column, Use, shared
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR
from pyvtable.types.pointers import Pointer

_JOB, _WALK, _KERNEL = map(ffi.typeof, ("pv_job *", "pv_walk *", "pyvtable_kernel"))
_VOID_POINTER = ffi.typeof("void *")


class Plan:
    def __init__(
        self, function: Function, names: Sequence[str], arguments: Sequence[object]
    ) -> None:
        self.function, self.loan = function, Loan()
        self.columns: list[Column] = []
        self.uses: list[Use] = []
        for kind, name, argument in zip(
            function.signature.parameters, names, arguments, strict=True
        ):
            try:
                if isinstance(argument, Each):
                    columns, uses = walked(kind, argument.items, name)
                else:
                    refuse_forgotten_each(kind, argument)
                    columns, uses = shared(kind, argument, name, self.loan)
            except BAD_VALUE as error:
                located(error, f"{function.name}, argument {name}")
                raise
            self.columns += columns
            self.uses += uses
        self.count = _common_length(function, names, arguments)
        self.element = _result_element(function)
        self.native_columns = ffi.new("pyvtable_column[]", self.columns)
        known = {use.parameter: use.view._pv_elements()[0] for use in self.uses if use.is_exact}
        self.shape = JobShape(
            tuple(column[1:] for column in self.columns),
            tuple(map(known.get, names)),
            function.slot,
            _entanglement(self.uses),
        )

    def callee(self) -> Function | None:
        """The function that the first element will run, if we know it."""
        if self.function.slot is None:
            return self.function
        first = self.columns[0]
        receiver = 0 if not self.count else WORDS[first.origin] if first.stored else first.origin
        known = functions_at(WORDS[receiver + self.function.slot]) if receiver else []
        return max(known, key=lambda each: each.kernel, default=None)

    def native(self, results: int) -> Any:
        """The `pv_job *`."""
        job, function, callee = ffi.new(_JOB), self.function, self.callee()
        job.signature, job.columns = function.signature.native, self.native_columns
        job.slot = -1 if function.slot is None else function.slot
        job.results = ffi.cast(_VOID_POINTER, results)
        if callee is not None:
            job.function = ffi.cast(_VOID_POINTER, callee.address)
            kernel = callee.choose_kernel(self.shape)
            job.kernel, job.kernel_reads_slot = ffi.cast(_KERNEL, kernel.address), kernel.reads_slot
        return job

    def run(self) -> Any:
        for use in self.uses:
            admit(use.view, write=use.writes)
        results = (
            None if self.element is None else InlineArray.checked(self.element, self.count).new()
        )
        job, walk = self.native(0 if results is None else results._pv_place[0]), ffi.new(_WALK)
        walk.end = self.count
        if self.function.language != "Python":
            self.loan.hand_over()
        try:
            while (outcome := lib.pv_job_walk(job, walk)) == lib.PV_PAUSED:
                pass  # Ctrl-C lands here
        finally:
            self.loan.end()
        if outcome != lib.PV_FINISHED:
            raise_failures(self._failures(outcome, walk))
        if results is not None:
            adopt(results)
        return results

    def _failures(self, outcome: int, walk: Any) -> list[BaseException]:
        name = self.function.name
        failures = take_failures(address_of(ffi.addressof(walk, "guard")))
        if outcome == lib.PV_EMPTY_SLOT:
            failures.append(
                UnboundError(f"the slot of {name} is NULL in this object. Have C fill it.")
            )
        elif outcome == lib.PV_NULL_ELEMENT:
            failures.append(TypeError(f"{name} got None, which its parameter does not allow."))
        failures[0].add_note(f"at element {walk.next} of the job that runs {name}")
        return failures


def _common_length(function: Function, names: Sequence[str], arguments: Sequence[object]) -> int:
    pairs = zip(names, arguments, strict=True)
    lengths = {name: len(argument.items) for name, argument in pairs if isinstance(argument, Each)}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"{function.name}: every each(...) needs the same length, but {sizes}.")
    return next(iter(lengths.values()), 1)


def _result_element(function: Function) -> NativeType | None:
    result = function.signature.result
    if result == VOID:
        return None
    if any(kind is CSTR for _, kind in result.pointers):
        raise SignatureError(
            f"{function.name} returns text, which lasts only until its next call, so a job cannot "
            "collect it. Store the text in a field instead."
        )
    if isinstance(result, Pointer):
        return result.as_optional()
    element: NativeType = getattr(result, "target", result)
    return element


def _entanglement(uses: list[Use]) -> str:
    """Why a kernel may not take it that what one argument writes, no other reaches."""
    for use in uses:
        if use.view._pv_elements()[0].held:
            return f"{use.parameter} holds pointers, which may alias"
    for one, other in itertools.combinations(uses, 2):
        a, b = span_of(one.view), span_of(other.view)
        if (one.writes or other.writes) and a.start < b.stop and b.start < a.stop:
            return f"{one.parameter} and {other.parameter} overlap"
    return ""
