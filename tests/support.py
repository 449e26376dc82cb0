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
_folder = tempfile.TemporaryDirectory()


@functools.cache
def compile_library(source, compiler="cc", suffix=".c", libraries=()):
    stem = Path(tempfile.mkdtemp(dir=_folder.name), "library")
    stem.with_suffix(suffix).write_text(source)
    flags = ["-O2", "-fwrapv", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror"]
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
    path.write_text("from pyvtable import *\n" + textwrap.dedent(script))
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")]),
        **environment,
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, path], env=environment, text=True, **pipes)


def _finish(process, may_linger):
    """On a slow machine, C that goes on after a failure lingers for long enough to be reported."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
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
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, output, errors


def interrupt_script(script, may_linger=False, **environment):
    """Presses Ctrl-C soon after the script prints its first line, and gives the rest."""
    process = _start(script, PYTHONUNBUFFERED="1", **environment)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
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
    exec(textwrap.dedent(source), namespace)
    return namespace


def interpreting():
    """Within it, `@compiled` keeps the signature and runs the body as Python."""
    return unittest.mock.patch.dict(os.environ, PYVTABLE_INTERPRET="1")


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
