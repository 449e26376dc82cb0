"""Windows' `GetLastError`, which the core keeps as it does `errno`."""

from pyvtable import core
from pyvtable.system import IS_WINDOWS
from pyvtable.types.scalars import U32

WINDOWS_ONLY = "only Windows has GetLastError. Use get_errno() and set_errno()."


def get_last_error() -> int:
    """`GetLastError()` as C left it: after this thread's last call, or as it entered this
    callback."""
    if not IS_WINDOWS:
        raise OSError(WINDOWS_ONLY)
    return core.get_last_error()


def set_last_error(value: int) -> None:
    """Sets it for C: for this thread's next call, or for when this callback returns."""
    if not IS_WINDOWS:
        raise OSError(WINDOWS_ONLY)
    core.set_last_error(U32.check(value))
