"""A run of a job's elements, as one `pv_job`."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyvtable.core import Argument, ffi
from pyvtable.errors import BAD_VALUE, located
from pyvtable.functions.function import NO_SLOT, Function, JobShape, Kernel, functions_at
from pyvtable.jobs.arguments import Each, refuse_forgotten_each, walked
from pyvtable.memory.views import span_of, word_at
from pyvtable.refusals import not_one_row
from pyvtable.structs.columns import Column, Use, shared
from pyvtable.structs.polyarray import LentPolyArray, PolyArray
from pyvtable.system import IS_FREE_THREADED
from pyvtable.types.opaque import AnyPointer

_COLUMNS, _KERNEL, _VOID_POINTER = map(
    ffi.typeof, ("pyvtable_column[]", "pyvtable_kernel", "void *")
)


class Lent(NamedTuple):
    """A PolyArray that all of a job's elements share, as it was when that was planned."""

    array: PolyArray[Any]
    writes: bool
    version: int
    roots: list[Any]

    def is_current(self) -> bool:
        roots = self.array._roots(self.writes)
        is_same = len(roots) == len(self.roots) and all(map(operator.is_, roots, self.roots))
        return is_same and self.array._version == self.version


class Part:
    """Elements that lie at even steps: all of a job's, or those of one class in a PolyArray."""

    def __init__(
        self,
        function: Function,
        names: Sequence[str],
        arguments: Sequence[object],
        lowered: list[Argument],
    ) -> None:
        self.function = function
        self.columns: list[Column] = []
        self.uses: list[Use] = []
        self.lent: list[Lent] = []
        self.raw_addresses: list[tuple[str, bool]] = []  # parameters, and whether they write
        for kind, name, argument in zip(
            function.signature.parameters, names, arguments, strict=True
        ):
            try:
                if isinstance(argument, Each):
                    assert not isinstance(argument.items, PolyArray)
                    columns, uses = walked(kind, argument.items, name)
                else:
                    refuse_forgotten_each(kind, argument)
                    columns, uses = shared(kind, argument, name, lowered)
                    if isinstance(kind, LentPolyArray) and isinstance(argument, PolyArray):
                        roots = argument._roots(not kind.const)
                        uses += [
                            Use(name, each, not kind.const, False, only_grows=True)
                            for each in roots
                        ]
                        self.lent.append(Lent(argument, not kind.const, argument._version, roots))
            except BAD_VALUE as error:
                located(error, f"{function.name}, argument {name}")
                raise
            self.columns += columns
            self.uses += uses
            if (
                isinstance(kind, AnyPointer)
                and not isinstance(argument, Each)
                and columns[0].origin
            ):
                self.raw_addresses.append((name, not kind.const))
        self.count = _common_length(function, names, arguments)
        _refuse_matrices(self, names, arguments)
        self.native_columns = ffi.new(_COLUMNS, self.columns)
        known = {use.parameter: use.view._pv_elements[0] for use in self.uses if use.is_exact}
        entangled = _entanglement(self.uses, self.raw_addresses)
        self.shape = JobShape(
            tuple(column[1:] for column in self.columns),
            tuple(map(known.get, names)),
            function.slot,
            entangled,
        )

    def classes(self) -> list[type]:
        """Those of the structs that it is given."""
        kinds = (use.view._pv_elements[0] for use in self.uses)
        return [cls for kind in kinds if (cls := getattr(kind, "cls", None))]

    def first_slot(self) -> int:
        """What the first element's slot holds."""
        first = self.columns[0]
        receiver = 0 if not self.count else word_at(first.origin) if first.stored else first.origin
        return self.function.slot.read(receiver) if receiver and self.function.slot else 0

    def callee(self) -> Function | None:
        """The function that the first element will run, if we know it."""
        if self.function.slot is None:
            return self.function
        return max(functions_at(self.first_slot()), key=lambda each: each.kernel, default=None)

    def describe_to_c(self, job: Any, callee: Function | None) -> Kernel | None:
        function, kernel = self.function, None
        job.signature, job.columns, job.count = (
            function.signature.native,
            self.native_columns,
            self.count,
        )
        job.slot = function.slot or NO_SLOT
        if callee is not None and self.count:
            job.function = ffi.cast(_VOID_POINTER, callee.address)
            job.is_python_without_gil = IS_FREE_THREADED and callee.language == "Python"
            if self.count > 1:
                kernel = callee.choose_kernel(self.shape)
                job.kernel, job.kernel_reads_slot = (
                    ffi.cast(_KERNEL, kernel.address),
                    kernel.reads_slot,
                )
        return kernel


def _refuse_matrices(part: Part, names: Sequence[str], arguments: Sequence[object]) -> None:
    for kind, name, argument in zip(
        part.function.signature.parameters, names, arguments, strict=True
    ):
        rank = getattr(argument, "ndim", 1) if kind.c_parameters == 2 else 1
        if rank > 1 and (callee := part.callee()) and callee.takes_rows:
            raise located(not_one_row(kind, rank), f"{part.function.name}, argument {name}")


def _common_length(function: Function, names: Sequence[str], arguments: Sequence[object]) -> int:
    pairs = zip(names, arguments, strict=True)
    lengths = {name: len(argument.items) for name, argument in pairs if isinstance(argument, Each)}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"{function.name}: every each(...) needs the same length, but {sizes}.")
    return next(iter(lengths.values()), 1)


def _entanglement(uses: list[Use], raw_addresses: list[tuple[str, bool]]) -> str:
    """Why a kernel may not take it that what one argument writes, no other reaches."""
    for parameter, _ in raw_addresses:
        return f"{parameter} is a raw address"
    for use in uses:
        if use.view._pv_elements[0].held:
            return f"{use.parameter} holds pointers, which may alias"
    for one, other in itertools.combinations(uses, 2):
        a, b = span_of(one.view), span_of(other.view)
        if (one.writes or other.writes) and a.start < b.stop and b.start < a.stop:
            return f"{one.parameter} and {other.parameter} overlap"
    return ""
