"""A job with its arguments checked and laid out for the C loop."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyvtable.containers.kinds import ContainerPointer
from pyvtable.core import Argument, Extent, check, ffi
from pyvtable.errors import RaceError, SignatureError, located, mismatch
from pyvtable.functions.function import Function
from pyvtable.jobs.arguments import Accumulated, Each, unmarked
from pyvtable.jobs.constants import make_constants_immortal
from pyvtable.jobs.parts import Part
from pyvtable.jobs.races import check_parallel
from pyvtable.jobs.reach import Reach
from pyvtable.jobs.rows import fitted_to_strides
from pyvtable.jobs.totals import Run, Totals
from pyvtable.lazy import lazy
from pyvtable.memory.views import is_movable, span_of
from pyvtable.structs.polyarray import LentPolyArray, PolyArray
from pyvtable.system import IS_FREE_THREADED
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import Text
from pyvtable.types.pointers import Pointer

_JOBS = ffi.typeof("pv_job[]")


class Prepared(NamedTuple):
    """Made in one piece, as threads may each make one and only the first is kept."""

    jobs: Any  # the `pv_job[]`
    callees: list[Function | None]
    codes: list[Any]  # of the kernels that are compiled
    is_steady: bool
    kept: object  # `jobs` and all that it points to, besides the memory of the plan's `views`


class Plan:
    def __init__(
        self,
        function: Function,
        names: Sequence[str],
        arguments: Sequence[object],
        is_parallel: bool,
    ) -> None:
        given: list[tuple[Any, bool]] = [
            (each.items, True) if isinstance(each, Each) else (unmarked(each), False)
            for each in arguments
        ]
        slot, function = function.slot, fitted_to_strides(function, given)
        self._resolved: Any = None  # a slot, its object and its function, whose twin this runs
        if slot is not None and function.slot is None:
            self._resolved = slot, given[0][0], slot.read(check(given[0][0]))
        self.function, self.is_parallel = function, is_parallel
        self.lowered: list[Argument] = []
        marked = [names[at] for at, each in enumerate(arguments) if isinstance(each, Accumulated)]
        arguments = [unmarked(each) for each in arguments] if marked else arguments
        self.mixed = _polyarray_among(function, names, arguments)
        variants = (
            [arguments]
            if self.mixed is None
            else [
                [Each(run) if isinstance(each, Each) else each for each in arguments]
                for run in self.mixed._runs()
            ]
        )
        self.parts = [Part(function, names, each, self.lowered) for each in variants]
        self.count, self.element = sum(part.count for part in self.parts), _result_element(function)
        for part in self.parts if marked else ():
            part.uses = [
                use._replace(accumulates=use.writes and use.parameter in marked)
                for use in part.uses
            ]
        self.uses = [use for part in self.parts for use in part.uses]
        self.views = tuple(use.view for use in self.uses if span_of(use.view))
        self.has_pointers = any(view._pv_elements[0].held for view in self.views)
        self.walks = tuple(
            span_of(use.view) for use in self.uses if use.walks and self.has_pointers
        )
        self.may_move = any(map(is_movable, self.views))
        self.immutable = tuple(each for each in self.lowered if each.original)
        self.passes_functions = any(isinstance(each.holding, Function) for each in self.lowered)
        self._lent = [each for part in self.parts for each in part.lent]
        self._places = [(use.view, use.view._pv_address) for use in self.uses]
        self._version = self.mixed._version if self.mixed is not None else 0
        self._slots = [
            (part, part.first_slot()) for part in self.parts if function.slot is not None
        ]
        self.was_brief = False  # in its last `run()`
        self._reach: Reach | None = None
        self.totals: Totals | None = None
        # Through an index, one element could reach another's memory unseen.
        self.is_held_back = is_parallel and self.reach().indexes_pointers
        self.is_parallel = is_parallel and not self.is_held_back
        if marked and self.is_parallel and self.count > 1:
            self._plan_totals(names)

    def _plan_totals(self, names: Sequence[str]) -> None:
        if totals := frozenset(use.parameter for use in self.uses if use.accumulates):
            written = [use.parameter for use in self.uses if use.writes and not use.walks]
            shared = {names.index(name): name for name in written}
            runs = [Run(part.callee(), part.shape) if part.count else None for part in self.parts]
            self.totals = Totals(self.function, shared, totals, runs, self.reach())
            self.is_parallel = not self.totals.obstacle

    def is_current(self) -> bool:
        """Whether its addresses still stand."""
        if self._lent and not all(each.is_current() for each in self._lent):
            return False
        for view, address in self._places:
            if view._pv_address != address or view._pv_expiry:
                return False
        if self.mixed is not None and self.mixed._version != self._version:
            return False
        if self._resolved is not None:
            slot, receiver, held = self._resolved
            if slot.read(receiver._pv_address) != held:
                return False
        for code in self._codes():
            if not code.is_current():
                return False
        for part, held in self._slots:
            if part.first_slot() != held:
                return False
        return not (self.is_parallel or self.totals) or self._suits_its_reach()

    def _codes(self) -> Sequence[Any]:
        return self.prepared.codes if "prepared" in vars(self) else ()

    def _suits_its_reach(self) -> bool:
        try:
            is_unwatched = self.is_parallel and len(self._codes()) < len(self.parts)
            if is_unwatched and self.reach().indexes_pointers:
                return False
            return self.totals is None or self.totals.suits(self.reach())
        except RaceError:  # the ledger asks again, and knows if a job is moving pointers
            return True

    def needs_workers(self, is_the_callers: bool) -> bool:
        """Waking them takes longer than a brief job gains."""
        if not self.is_parallel or self.count < 2:
            return False
        if not (is_the_callers and self.was_brief and not self.has_pointers):
            return True
        try:
            self.reach()
        except RaceError:  # which is for the ledger to judge
            return True
        return False

    @lazy
    def prepared(self) -> Prepared:
        """Kernels are compiled here, on the first run."""
        jobs, callees = ffi.new(_JOBS, len(self.parts)), [part.callee() for part in self.parts]
        kernels = [part.describe_to_c(jobs + i, callees[i]) for i, part in enumerate(self.parts)]
        # With a slot, the kernel may be the first element's alone.
        is_one_class = self.function.slot is None or not any(
            part.columns[0].stored for part in self.parts
        )
        is_steady = is_one_class and all(
            kernel.is_vectorised if kernel else not part.count
            for part, kernel in zip(self.parts, kernels, strict=True)
        )
        if self.totals:
            self.totals.describe_to_c(jobs)
        old_constants = [
            make_constants_immortal(callee.callable, part.classes())
            for part, callee in zip(self.parts, callees, strict=True)
            if IS_FREE_THREADED and self.is_parallel and callee and callee.language == "Python"
        ]
        codes = [kernel.code for kernel in kernels if kernel and kernel.code]
        columns = [part.native_columns for part in self.parts]
        # Flat, as Python's collector keeps visiting each container of each pending task.
        parts_kept = itertools.chain(callees, codes, columns, self.lowered, old_constants)
        kept = jobs, self.function, self.totals, *parts_kept
        return Prepared(jobs, callees, codes, is_steady, kept)

    def functions(self) -> list[Function]:
        given = [each.holding for each in self.lowered if isinstance(each.holding, Function)]
        return [self.function, *given, *filter(None, (part.callee() for part in self.parts))]

    @lazy
    def may_link(self) -> bool:
        """Whether native code may store pointers in its arguments."""
        return any(use.writes or use.writes_through for use in self.uses) and self.may_store

    @lazy
    def may_store(self) -> bool:
        """Whether it may store pointers anywhere."""
        is_one_function = self.function.slot is None or not any(
            use.walks
            and use.view._pv_elements[0].held
            and not use.view._pv_elements[0].is_aggregate
            for use in self.uses
        )
        is_harmless = all(
            callee and (callee.stores_no_pointers or callee.language == "Python")
            for callee in self.prepared.callees
        )
        return not (is_one_function and is_harmless)

    @lazy
    def written(self) -> tuple[tuple[Any, ...], ...]:
        """Each array that it walks and writes: its view, the numbers of its `Rows`, and its first
        element's place in the job."""
        firsts = itertools.accumulate((part.count for part in self.parts), initial=0)
        return tuple(
            (use.view, *use.rows, first)
            for part, first in zip(self.parts, firsts, strict=False)
            for use in part.uses
            if use.walks and use.writes
        )

    @lazy
    def own_extent(self) -> Extent:
        """Its arguments' own bytes."""
        extent = Extent()
        for use in self.uses:
            extent.add(use.view, use.writes)
        return extent

    def reach(self) -> Reach:
        """All that it may touch. For a parallel job, this raises if two elements could race."""
        known = self._reach
        if known is not None and known.is_current():
            return known
        raw = [each for part in self.parts for each in part.raw_addresses]
        reach = Reach(self.uses, self.functions(), is_opaque=bool(raw))
        may_differ = known is None or self.has_pointers or bool(reach.bound)
        if self.is_parallel and self.count > 1 and may_differ:
            check_parallel(self.function.name, [part.uses for part in self.parts], raw, reach)
        self._reach = reach
        return reach


def _polyarray_among(
    function: Function, names: Sequence[str], arguments: Sequence[object]
) -> PolyArray[Any] | None:
    found = None
    for kind, name, argument in zip(function.signature.parameters, names, arguments, strict=True):
        where = f"{function.name}, argument {name}"
        if isinstance(argument, PolyArray) and not isinstance(kind, LentPolyArray):
            raise located(
                mismatch(kind.name, argument, "Wrap it in each(...) to walk its elements."), where
            )
        if isinstance(argument, Each) and isinstance(found := argument.items, PolyArray):
            if sum(isinstance(each, Each) for each in arguments) > 1:
                raise ValueError(
                    f"{where}: a PolyArray is ordered by class, so it cannot be walked "
                    "with another "
                    "each(...). Make the other values a field, or walk one class with .of(Class)."
                )
            if not (isinstance(kind, Pointer) and kind.may_point_to(found._base)):
                raise located(mismatch(f"each(...) of {kind.name}", found), where)
            return found
    return None


def _result_element(function: Function) -> NativeType | None:
    result = function.signature.result
    if result == VOID:
        return None
    if any(isinstance(kind, Text) for _, kind in result.pointers):
        raise SignatureError(
            f"{function.name} returns text, which lasts only until its next call, so a job cannot "
            "collect it. Store the text in a field instead."
        )
    if isinstance(result, Pointer):
        return result if isinstance(result, ContainerPointer) else result.as_optional()
    element: NativeType = getattr(result, "target", result)
    element.check_storable()
    return element
