"""Binding a header, importing what was generated, and calling through it."""

import compileall
import functools
import re
import subprocess
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import cffi

from benchmarks.harness import FOLDER, Result, benchmark, in_new_process, race, repeated
from pyvtable import bind_header


def sqlite_for_cffi() -> str:
    """The declarations of sqlite3.h, cleaned as a cffi user has to."""
    source = re.sub("#include.*", "", open("/usr/include/sqlite3.h").read())  # noqa: SIM115
    text = subprocess.check_output(["cc", "-E", "-P", "-"], input=source, text=True)
    return f"typedef ... *va_list;\n{text}"


@benchmark
def binding() -> Iterator[Result]:
    declarations = sqlite_for_cffi()
    ours = functools.partial(bind_header, "sqlite3.h", "libsqlite3.so.0")
    times = race(ours, lambda: cffi.FFI().cdef(declarations), rounds=2)
    yield Result("`bind_header` of sqlite3.h, from its cache", "`cdef` in cffi", times, faster=2)


@benchmark
def importing() -> Iterator[Result]:
    for header, package in (("sqlite3.h", "sqlite3"), ("glib.h", "glib-2.0")):
        path = f"{FOLDER.name}/{header[:-2]}_c.py"
        words = ["bind", header, "--pkg-config", package, "-o", path]
        subprocess.run([sys.executable, "-m", "pyvtable", *words], check=True)
        compileall.compile_file(path, quiet=1)
        ours, bare = in_new_process(f"import {header[:-2]}_c"), in_new_process("import pyvtable")
        work = f"A program that imports the module for {header}"
        yield Result(work, "one that imports pyvtable", race(ours, bare), within=2)


@benchmark
def generated_calls() -> Iterator[Result]:
    ours = bind_header(["zlib.h", "sqlite3.h"], ["libz.so.1", "libsqlite3.so.0"])
    ffi, data = cffi.FFI(), b"sixteen letters."
    ffi.cdef("""
        unsigned long compressBound(unsigned long);
        unsigned long adler32(unsigned long, const unsigned char *, unsigned);
        int sqlite3_strnicmp(const char *, const char *, int);
    """)
    z: Any = ffi.dlopen("libz.so.1")
    sqlite: Any = ffi.dlopen("libsqlite3.so.0")
    assert ours.adler32(1, data, 16) == z.adler32(1, data, 16) == zlib.adler32(data)
    cases = [
        ("an integer", "c.compressBound(100)", z),
        ("bytes", "c.adler32(1, data, 16)", z),
        ("two texts", "c.sqlite3_strnicmp(data, data, 16)", sqlite),
    ]
    for what, statement, peer in cases:
        works = (repeated(statement, 10_000, c=each, data=data) for each in (ours, peer))
        times = race(next(works), next(works), 10_000, seconds=0.5)
        yield Result(f"A generated function's call, with {what}", "cffi", times, faster=1)
