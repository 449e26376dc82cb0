"""How a process ends: with an exception or without, and as a child of `multiprocessing`."""

import sys
from collections.abc import Callable


def is_ending_with_exception() -> bool:
    """Prompts, pytest and tkinter also set `sys.last_traceback`, and carry on. Only the traceback
    of an exception that nothing caught starts at the program's first frame."""
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None or hasattr(sys, "ps1"):
        return False
    frame = traceback.tb_frame
    return frame.f_back is None and frame.f_globals.get("__name__") in ("__main__", "runpy")


def at_end_of_child(finish: Callable[[], None]) -> bool:
    """A child of `multiprocessing` skips our `atexit` function. This has it call `finish`, before
    it closes its queues. True if this is a child that is already past that point."""
    if "multiprocessing.util" not in sys.modules:
        return False
    from multiprocessing import parent_process, util

    def finish_if_child() -> None:
        if parent_process() is not None:
            finish()

    def register(_: object) -> None:
        util.Finalize(None, finish_if_child, exitpriority=sys.maxsize)

    register(None)
    # A child that is still importing the script drops its finalizers when it starts its work.
    util.register_after_fork(finish, register)
    return parent_process() is not None and util.is_exiting()
