"""Real compilers and real subprocesses, for the tests."""

import functools
import gc
import itertools
import math
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import tracemalloc
import unittest.mock
from pathlib import Path

import pyvtable

TESTS = Path(__file__).parent
ROOT = TESTS.parent
EMULATOR = os.environ.get("PYVTABLE_TEST_EMULATOR")  # which runs the programs that we build
PATIENCE = 1200 if EMULATOR else 120  # seconds, for a subprocess
IS_WINDOWS = sys.platform == "win32"
_DLLS = {
    "libc.so.6": "ucrtbase.dll",
    "libm.so.6": "ucrtbase.dll",
    "libglib-2.0.so.0": "glib-2.0-0.dll",
    "liblua5.4.so.0": "lua54.dll",
    "libuv.so.1": "uv.dll",
}
UNDER_THREAD_SANITIZER = "libtsan" in os.environ.get("LD_PRELOAD", "")

_folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=IS_WINDOWS)  # which keeps loaded files


def for_this_system(text):
    """With this system's names for Linux's libraries."""
    for name, dll in _DLLS.items():
        text = text.replace(name, dll if IS_WINDOWS else name)
    return text


LIBC, LIBM = map(for_this_system, ["libc.so.6", "libm.so.6"])


@functools.cache
def compile_library(source, compiler="cc", suffix=".c", libraries=()):
    stem = Path(tempfile.mkdtemp(dir=_folder.name), "library")
    stem.with_suffix(suffix).write_text(source)
    flags = ["-O2", "-fwrapv", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror"]
    if IS_WINDOWS:  # with Microsoft's `long double`
        flags += ["-mlong-double-64", "-static-libgcc", "-Wl,--export-all-symbols"]
        flags += ["-static-libstdc++"] * (suffix == ".cpp")
        flags += [f"-L{sys.base_prefix}/libs", f"-I{sys.base_prefix}/include"]
    includes = [f"-I{pyvtable.get_include()}", f"-I{ROOT / 'native'}"]
    command = [compiler, *flags, *includes, stem.with_suffix(suffix), "-o", stem.with_suffix(".so")]
    subprocess.run([*command, *(f"-l{name}" for name in libraries)], check=True)
    return str(stem.with_suffix(".so"))


def c_library(source):
    return pyvtable.Library(compile_library(source))


def host_path():
    """tests/c/host.c, built once: subprocesses inherit the path."""
    if "PYVTABLE_TEST_HOST" not in os.environ:
        os.environ["PYVTABLE_TEST_HOST"] = compile_library((TESTS / "c" / "host.c").read_text())
    return os.environ["PYVTABLE_TEST_HOST"]


def _start(script, **environment):
    host_path()
    path = Path(tempfile.mkdtemp(dir=_folder.name), "script.py")
    script = for_this_system(textwrap.dedent(script))
    path.write_text("from pyvtable import *\n" + script, encoding="utf-8")
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")]),
        **environment,
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, path], env=environment, text=True, **pipes)


def _output_of(process):
    with process:
        try:
            return process.communicate(timeout=PATIENCE)
        finally:
            process.kill()


def _finish(process, may_linger):
    """On a slow machine, C that goes on after a failure lingers for long enough to be reported."""
    output, errors = _output_of(process)
    if may_linger and errors.startswith("A callback has failed, and C has not returned."):
        errors = ""
    assert (process.returncode, errors) == (0, ""), output + errors
    return output.strip()


def run_script(script, may_linger=False, **environment):
    """What a script prints. It must exit with status 0 and nothing on stderr."""
    return _finish(_start(script, **environment), may_linger)


def stopped_script(script):
    """The status, output and errors of one that ends early."""
    process = _start(script)
    output, errors = _output_of(process)
    return process.returncode, output, errors


def interrupt_script(script, may_linger=False, **environment):
    """Presses Ctrl-C soon after the script prints its first line, and gives the rest."""
    if IS_WINDOWS:
        return _interrupt_on_windows(script, may_linger, **environment)
    process = _start(script, PYTHONUNBUFFERED="1", **environment)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    return _finish(process, may_linger)


def _interrupt_on_windows(script, may_linger, **environment):
    """A console would interrupt the tests too. So the script has a thread that does as Windows
    does for Ctrl-C, once a file appears."""
    pressed = Path(tempfile.mkdtemp(dir=_folder.name), "pressed")
    path = compile_library((TESTS / "c" / "ctrl_c.c").read_text())
    start = f"__import__('ctypes').CDLL({path!r}).press_ctrl_c_for({str(pressed)!r})\n"
    process = _start(start + textwrap.dedent(script), PYTHONUNBUFFERED="1", **environment)
    process.stdout.readline()
    time.sleep(0.3)
    pressed.touch()
    return _finish(process, may_linger)


def interrupted_at(moment, action):
    """Whether Ctrl-C got in, after so many of the calls and returns where Python looks for it."""
    moments = itertools.count()

    def look(frame, event, argument):
        if sys.version_info >= (3, 15) and event == "c_return" and argument.__name__ == "__enter__":
            return  # Python reports this return, but does not look there
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    gc.disable()  # a finalizer cannot pass Ctrl-C on
    try:
        sys.setprofile(look)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False


def define(source, **names):
    """Runs source text with pyvtable's names and `math` at hand, and gives its globals."""
    namespace = {"__name__": "generated", "math": math, **names}
    namespace = {name: getattr(pyvtable, name) for name in pyvtable.__all__} | namespace
    exec(for_this_system(textwrap.dedent(source)), namespace)
    return namespace


def interpreting():
    """Within it, `@compiled` keeps the signature and runs the body as Python."""
    return unittest.mock.patch.dict(os.environ, PYVTABLE_INTERPRET="1")


def _memory_counters():
    import ctypes

    counters = (ctypes.c_size_t * 9)()
    ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 72)
    return counters


def resident_memory():
    if IS_WINDOWS:
        return _memory_counters()[2]
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def peak_memory():
    """The most bytes that this process has had resident."""
    if IS_WINDOWS:
        return _memory_counters()[1]
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def bytes_kept_by(work):
    """In Python objects: native memory is not traced."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # they keep names
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def reuse_freed_memory():
    """Overwrites whatever has been freed, so that a dangling pointer reads nonsense."""
    gc.collect()
    for size in range(1, 200):
        [pyvtable.Array(pyvtable.u8, b"\xa5" * size) for _ in range(2)]
