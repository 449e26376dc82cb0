"""`JobHandle`, and the progress bar."""

import contextlib
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar, overload

from pyvtable.core import as_hook
from pyvtable.errors import mismatch
from pyvtable.jobs import scheduler
from pyvtable.jobs.task import Task
from pyvtable.structs.array import Array

R = TypeVar("R")


class JobHandle(Generic[R]):
    """A scheduled job. It runs to its end whether or not this is kept. It can be awaited."""

    __slots__ = ("__weakref__", "_task")

    def __init__(self, task: Task) -> None:
        self._task = task

    @as_hook
    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and hasattr(self, "_task"):  # Ctrl-C may have cut __init__ short
            scheduler.abandon(self._task)

    @overload
    def complete(self: "JobHandle[None]") -> None: ...
    @overload
    def complete(self) -> Array[R]: ...
    def complete(self) -> Any:
        """Waits for the job, and gives its results or raises its exception. Ctrl-C cancels it."""
        try:
            return scheduler.complete(self._task)
        except BaseException as error:
            self._task.hide_our_frames(error)
            raise

    @property
    def done(self) -> bool:
        """Whether it has finished, well or not."""
        return scheduler.is_done(self._task)

    @property
    def progress(self) -> int:
        """How many of its `total` elements are done."""
        return int(self._task.native.done)

    @property
    def total(self) -> int:
        """How many elements it has."""
        return self._task.count

    @overload
    def __await__(self: "JobHandle[None]") -> Generator[Any, None, None]: ...
    @overload
    def __await__(self) -> Generator[Any, None, Array[R]]: ...
    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        loop, finished = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finished.set)

        self._task.on_finish += (wake,)
        if not self.done:
            scheduler.watch(self._task)
            yield from finished.wait().__await__()
        return self.complete()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a scheduled job belongs to this process. Pickle the Job instead.")

    def __repr__(self) -> str:
        return f"<JobHandle of {self._task.name}, {self.progress:,} of {self.total:,} done>"


def tasks_of(handles: Iterable[JobHandle[Any]] | JobHandle[Any]) -> list[Task]:
    listed = list(handles) if isinstance(handles, Iterable) else [handles]
    for handle in listed:
        if not isinstance(handle, JobHandle):
            raise mismatch("handles in after=[...]", handle, "Pass what schedule() returned.")
    return [handle._task for handle in listed]


@contextlib.contextmanager
def progress_bar(task: Task) -> Iterator[None]:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError(
            'progress=True needs tqdm. In a clone of pyvtable, run: pip install ".[progress]"'
        ) from None
    ended = threading.Event()

    def draw() -> None:
        with tqdm(total=task.count, desc=task.name, unit_scale=True) as bar:
            while not ended.wait(0.1):
                bar.update(task.native.done - bar.n)
            bar.update(task.native.done - bar.n)

    # On a thread of its own, since this one works on the job.
    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield
    finally:
        ended.set()
        drawer.join()
