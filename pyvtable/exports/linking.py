"""Runs `cc`: on the core, whose object is cached, and then to link."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from pyvtable.compiler.llvm import cache
from pyvtable.errors import CompileError
from pyvtable.header.inline import Inline

HOST = Path(__file__).parent / "host"
_SHIPPED = Path(__file__).parent / "native"
NATIVE = _SHIPPED if _SHIPPED.exists() else Path(__file__).parents[2] / "native"  # in a clone
CORE = "blocks container depth dict frames group mark natives numbers owner pairs raised"
CORE += " ranges set sweep system"
FLAGS = [
    *("-std=gnu11", "-O2", "-fPIC", "-fwrapv", "-ffp-contract=off", "-fno-plt", "-pthread"),
    *("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-DPV_IN_LIBRARY"),
    *(f"-I{NATIVE}", f"-I{HOST}"),
]


def _cc(*arguments: object, folder: str, flags: Sequence[str] = FLAGS) -> str:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    command = [*compiler, *flags, *shlex.split(os.environ.get("CFLAGS", "")), *map(str, arguments)]
    try:
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CompileError(
            f"an export needs a C compiler, and {compiler[0]} does not run ({error.strerror}). "
            "Install gcc, or name another in CC."
        ) from None
    if result.returncode:
        raise CompileError(f"{compiler[0]} could not make the library:\n{result.stderr.rstrip()}")
    return result.stdout


def _core_object(folder: str) -> bytes:
    """The host comes last, so that it is set up after the core."""
    sources = [*(NATIVE / f"{name}.c" for name in CORE.split()), *sorted(HOST.glob("*.c"))]
    headers = sorted([*NATIVE.glob("*.h"), *NATIVE.glob("hosted/*.h"), *HOST.glob("*.h")])
    settings = [os.environ.get(name, "") for name in ("CC", "CFLAGS")]
    key = [_cc("--version", folder=folder), *FLAGS, *settings]

    def make() -> bytes:
        _cc("-r", "-nostdlib", *sources, "-o", "core.o", folder=folder)
        return Path(folder, "core.o").read_bytes()

    return cache.remembered("\n".join([*key, *(x.read_text() for x in (*sources, *headers))]), make)


def _inline_objects(inlines: Mapping[Inline, str], folder: str) -> Iterator[str]:
    """One for each header, so that its functions share their static variables."""
    for index, request in enumerate(dict.fromkeys(each.request for each in inlines)):
        aliases = (
            f'extern __typeof({each.name}) {symbol} __attribute__((alias("{each.name}")));\n'
            for each, symbol in inlines.items()
            if each.request == request
        )
        Path(folder, f"inline{index}.c").write_bytes(
            os.fsencode(request.source() + "".join(aliases))
        )
        flags = ["-O2", "-w", "-fPIC", "-fgnu89-inline", *request.flags]
        _cc("-c", f"inline{index}.c", folder=folder, flags=flags)
        yield f"inline{index}.o"


def link(
    code: bytes,
    tables: str,
    symbols: Collection[str],
    libraries: Collection[str],
    inlines: Mapping[Inline, str],
    needs_host: bool,
) -> bytes:
    """A shared library that exports only `symbols`."""
    libraries = dict.fromkeys([*libraries, *(path for each in inlines for path in each.libraries)])
    needs_host |= any(not each.libraries for each in inlines)
    with tempfile.TemporaryDirectory() as folder:
        script = (
            f"{{ global: {' '.join(f'{chr(34)}{each}{chr(34)};' for each in symbols)} local: *; }};"
        )
        files = {"code.o": code, "tables.c": tables.encode(), "core.o": _core_object(folder)}
        for name, contents in (files | {"exported": script.encode()}).items():
            Path(folder, name).write_bytes(contents)
        options = "--version-script=exported,--gc-sections,--as-needed,-z,now,-z,noexecstack"
        options += ",-z,defs" * (
            not needs_host and "-fsanitize" not in os.environ.get("CFLAGS", "")
        )
        _cc(
            "-shared",
            "-w",
            f"-Wl,{options}",
            *files,
            *_inline_objects(inlines, folder),
            *libraries,
            "-lm",
            "-ldl",
            "-o",
            "made.so",
            folder=folder,
        )
        return Path(folder, "made.so").read_bytes()
