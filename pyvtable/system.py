"""What C is like on this platform. compiler/llvm/abi.py and machine.py have the compiler's part."""

import os
import sys
from collections.abc import Callable

IS_WINDOWS = sys.platform == "win32"
IS_X86_64 = IS_WINDOWS or os.uname().machine == "x86_64"  # or else AArch64
IS_APPLE = sys.platform == "darwin"
IS_FREE_THREADED = "free-threading" in sys.version

_IS_APPLE_ARM = IS_APPLE and not IS_X86_64  # "Writing ARM64 code for Apple platforms" lists these
_IS_STANDARD_ARM = not (IS_APPLE or IS_X86_64)

CHAR_CODE = "B" if _IS_STANDARD_ARM else "b"
LONG_DOUBLE_SIZE = 8 if _IS_APPLE_ARM or IS_WINDOWS else 16
LONG_CODE = "i" if IS_WINDOWS else "q"
WCHAR_CODE = "H" if IS_WINDOWS else "I" if _IS_STANDARD_ARM else "i"
UNNAMED_BITS_ALIGN = _IS_STANDARD_ARM  # the struct that holds them

VA_LIST_WORDS = 1 if IS_WINDOWS or _IS_APPLE_ARM else 3 if IS_X86_64 else 4
EXTRA_ARGUMENTS_DIFFER = _IS_APPLE_ARM  # from declared ones: a variadic call has them on the stack

# x86 shows one thread's stores to others in order, and makes its loads in order.
IS_WEAKLY_ORDERED = not IS_X86_64

MATH_LIBRARY = "ucrtbase.dll" if IS_WINDOWS else "libSystem.B.dylib" if IS_APPLE else "libm.so.6"
CACHE_HOME = "~/AppData/Local" if IS_WINDOWS else "~/.cache"


def usable_cpus() -> int:
    return (os.cpu_count() or 1) if IS_APPLE or IS_WINDOWS else len(os.sched_getaffinity(0))


def at_fork(**hooks: Callable[[], object]) -> None:
    if not IS_WINDOWS:
        os.register_at_fork(**hooks)
