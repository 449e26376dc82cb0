"""`Job`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple, overload

from pyvtable.errors import SignatureError, mismatch
from pyvtable.functions.callbacks import callback_for
from pyvtable.functions.declarations import (
    check_synchronous,
    declared_signature,
    python_signature,
    scope_of,
)
from pyvtable.functions.function import Function
from pyvtable.functions.targets import native_target
from pyvtable.jobs import scheduler
from pyvtable.jobs.arguments import Each, infer_type
from pyvtable.jobs.handle import JobHandle, progress_bar, tasks_of
from pyvtable.jobs.pickling import reduce_job
from pyvtable.jobs.plan import Plan
from pyvtable.jobs.scheduler import ScheduledTask
from pyvtable.structs.array import Array
from pyvtable.structs.polyarray import PolyArray
from pyvtable.types.annotations import Scope

if TYPE_CHECKING:
    from pyvtable.types.checkers import MYPY, TakesArray

R = TypeVar("R")
Ts = TypeVarTuple("Ts")

_ATTRIBUTES = ("_target", "_arguments", "_parallel", "_cached", "_idle", "__orig_class__")


class Job(Generic[R]):
    """`Job(f, a, each(items))` is `for item in items: f(a, item)`, in a native loop.

    Arguments marked with `each` are walked together, and the others are shared. With `parallel`,
    all cores share the elements, and `RaceError` is raised if two could reach the same writable
    memory.
    """

    def __init__(
        self,
        function: "TakesArray[R] | Callable[[*Ts], R]",
        /,
        *arguments: *Ts,
        parallel: bool = False,
    ) -> None:
        self._set_up(function, arguments, parallel)

    if TYPE_CHECKING and not MYPY:  # pyright needs overloads for that union, which mypy words badly

        @overload
        def __init__(
            self, function: Callable[[*Ts], R], /, *arguments: *Ts, parallel: bool = False
        ) -> None: ...
        @overload
        def __init__(
            self, function: TakesArray[R], /, *arguments: object, parallel: bool = False
        ) -> None: ...
        def __init__(
            self, function: Any, /, *arguments: object, parallel: bool = False
        ) -> None: ...

    def _set_up(self, function: Any, arguments: Sequence[object], parallel: bool) -> None:
        self._target, self._arguments, self._parallel = function, arguments, parallel
        self._cached = self._plan_for(arguments)
        self._idle: list[ScheduledTask] = []  # at most one. A thread takes it in one step.

    def _plan_for(self, arguments: Sequence[object]) -> Plan:
        return Plan(*_bind(self._target, arguments), self._parallel)

    def _plan(self, arguments: Sequence[object] = ()) -> Plan:
        if arguments:
            return self._plan_for(arguments)
        if not self._cached.is_current():
            self._cached, self._idle = self._plan_for(self._arguments), []
        return self._cached

    def _task(self, arguments: Sequence[object], is_the_callers: bool) -> ScheduledTask:
        while True:  # until the task has pinned its elements, another thread may move them
            versions = _versions_of(arguments or self._arguments)
            try:
                task = ScheduledTask(plan := self._plan(arguments), is_the_callers)
            except ReferenceError:
                if versions == _versions_of(arguments or self._arguments):
                    raise
                continue
            if not plan.may_move or plan.is_current():
                return task

    def _idle_task(self) -> ScheduledTask | None:
        """That of the last run, begun again."""
        try:
            task = self._idle.pop()
        except IndexError:
            return None
        plan = self._cached
        if task.plan is not plan or not plan.is_current() or plan.needs_workers(True):
            return None
        try:
            task.begin(plan)
        except ReferenceError:  # another thread has just moved its elements
            return None
        return task if not plan.may_move or plan.is_current() else None

    @overload
    def run(self: "Job[None]", *arguments: object, progress: bool = False) -> None: ...
    @overload
    def run(self, *arguments: object, progress: bool = False) -> Array[R]: ...
    def run(self, *arguments: object, progress: bool = False) -> Any:
        """Runs the job now, and gives the function's return values as an `Array`.

        Any `arguments` replace the job's own, for this run. `progress` shows a bar.
        """
        task = None if arguments or not self._idle else self._idle_task()
        task = task or self._task(arguments, is_the_callers=True)
        try:
            if progress:
                with progress_bar(task):
                    return scheduler.run(task)
            results = scheduler.run(task, task.may_be_solo)
            if not arguments:
                self._cached.was_brief, self._idle = task.was_brief, [task] if task.is_idle else []
            return results
        except BaseException as error:
            task.hide_our_frames(error)
            raise

    def schedule(
        self, *arguments: object, after: Iterable[JobHandle[Any]] = (), background: bool = False
    ) -> JobHandle[R]:
        """Starts the job in the background, once the jobs that it conflicts with, and those in
        `after`, have finished. Any `arguments` replace the job's own, for this run.

        NumPy cannot be made to wait, so a job whose memory it or another tool can see finishes
        before this returns, unless you ask for the `background`.
        """
        earlier = tasks_of(after) if after else []
        task = self._task(arguments, is_the_callers=False)
        scheduler.schedule(task, earlier, background)
        return JobHandle(task)

    def __reduce__(self) -> tuple[Any, ...]:
        own = {name: value for name, value in vars(self).items() if name not in _ATTRIBUTES}
        return *reduce_job(type(self), self._target, self._arguments, self._parallel), own or None

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self._cached.function.name} over {self._cached.count:,}>"
        )


def _versions_of(arguments: Sequence[object]) -> list[int]:
    walked = (each.items for each in arguments if isinstance(each, Each))
    return [each._version for each in walked if isinstance(each, PolyArray)]


def _bind(
    target: Any, arguments: Sequence[object]
) -> tuple[Function, Sequence[str], Sequence[object]]:
    """The native function, its parameters' names, and an argument for each."""
    native = native_target(target)
    if native is not None:
        function, names, defaults = native.function, native.names, native.defaults
        arguments = (*native.receiver, *arguments)
    elif callable(target):
        function, names, defaults = _python_function(target, arguments)
    else:
        raise mismatch("a function or a method", target)
    missing = len(names) - len(arguments)
    if not 0 <= missing <= len(defaults):
        raise SignatureError(
            f"{function.name} takes {len(names)} arguments ({', '.join(names)}), but the job has "
            f"{len(arguments)}."
        )
    return function, names, (*arguments, *defaults[len(defaults) - missing :])


def _python_function(
    target: Any, arguments: Sequence[object]
) -> tuple[Function, Sequence[str], Sequence[object]]:
    check_synchronous(target)
    spelled = python_signature(target)
    parameters = list(spelled.parameters.values()) if spelled else []
    defaults = [each.default for each in parameters if each.default is not each.empty]
    values = [*arguments, *(each.default for each in parameters[len(arguments) :])]
    inferred = [infer_type(value) for value in values]
    scope = scope_of(target, [kind for kind in inferred if kind is not None], Scope.of_caller())
    signature = declared_signature(target, scope, inferred)
    function = callback_for(target, signature, signature.result.error_value(None))
    return function, [each.name for each in parameters], defaults
