"""Has libclang parse a request as the system's compiler would, and says which files are its own."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator

from pyvtable.header import libclang
from pyvtable.header.libclang import Cursor, Unit
from pyvtable.header.request import Request, run

# Where the C library and the kernel keep the parts of their public headers.
_PRIVATE_FOLDERS = ("bits/", "asm/", "asm-generic/", "linux/")


@functools.cache
def _compilers_folders(compiler: tuple[str, ...]) -> list[str]:
    try:
        report = run([*compiler, "-E", "-v", "-"]).stderr
    except OSError:
        return []
    found = re.search(r"#include <\.\.\.>.*?\n(.*?)^End", report, re.DOTALL | re.MULTILINE)
    return [os.path.normpath(line.strip()) for line in found[1].splitlines()] if found else []


def _is_builtin(folder: str) -> bool:
    return bool(re.search(r"/(gcc(-cross)?/[^/]+|clang)/[^/]+/include$", folder))


def system_folders(request: Request) -> list[str]:
    """The compiler's, but with libclang's own `stddef.h` and its kin if it has come with them."""
    version = re.search(r"version (\d+)", libclang.load().getClangVersion())
    pattern = f"clang/{version[1] if version else ''}*/include"
    own = glob.glob(f"/usr/lib*/{pattern}") + glob.glob(f"/usr/lib/llvm*/lib/{pattern}")
    folders = _compilers_folders(tuple(request.compiler()))
    if not folders:
        machine = glob.glob(f"/usr/include/{os.uname().machine}-*")
        return [*own[:1], "/usr/local/include", *machine, "/usr/include"]
    return [own[0] if own and _is_builtin(each) else each for each in folders]


@contextlib.contextmanager
def parsed(request: Request, more: str = "") -> Iterator[Unit]:
    """With `more` source after the headers, whose errors are the caller's business."""
    flags = ["-x", "c++", "-std=gnu++17"] if request.cpp else ["-x", "c"]
    flags += ["-w", "-ferror-limit=0", "-fno-spell-checking", "-fno-builtin", *request.flags]
    flags += ["-nostdinc", *(f"-isystem{each}" for each in system_folders(request))]
    with contextlib.closing(Unit(request.source() + more, flags, keep_macros=not more)) as unit:
        for file, line, message in () if more else unit.errors():
            if not _is_builtin(os.path.dirname(file)):  # gcc's intrinsics, which we do not need
                raise _explained(request, file, line, message)
        yield unit


def _explained(request: Request, file: str, line: int, message: str) -> OSError:
    where = "" if file in ("", Unit.NAME) else f"{file}:{line}: "
    if missing := re.match(r"'(.*)' file not found", message):
        remedy = (
            "It comes with a C compiler: install gcc or clang."
            if missing[1] in ("stddef.h", "stdarg.h", "stdbool.h", "float.h", "limits.h")
            else "Install its development package, or give its folder with include_dirs= (-I) or "
            "pkg_config= (--pkg-config)."
        )
        return FileNotFoundError(f"{where}there is no header {missing[1]}. {remedy}")
    if not request.cpp and re.search("'(class|namespace|template|using)'", message):
        remedy = "If it is C++, pass cpp=True (--cpp)."
    elif "byte order mark" in message:
        remedy = "Save it as UTF-8."
    else:
        remedy = (
            "If it needs another header before it, or a definition, pass first= (--first) or "
            "defines= (-D)."
        )
    return OSError(f"cannot read {request.title}: {where}{message}. {remedy}")


def files_of(unit: Unit, request: Request, inclusions: list[Cursor]) -> dict[int, tuple[str, bool]]:
    """The path of each file, and whether it is a requested header or a private part of one."""
    clang, system = unit.clang, system_folders(request)
    paths: dict[int, str] = {}
    included_by: dict[int, list[tuple[int, Cursor]]] = {}
    roots = []
    for cursor in inclusions:
        file, line, _ = libclang.place(clang.getCursorLocation(cursor))
        if target := clang.getIncludedFile(cursor):
            paths[target] = os.path.abspath(clang.getFileName(target))
            included_by.setdefault(file, []).append((target, cursor))
            if line > len(request.first) and clang.getFileName(file) == Unit.NAME:
                roots.append(target)

    def is_part(root: str, path: str, cursor: Cursor) -> bool:
        folder, name = os.path.split(root)
        written = clang.getCursorSpelling(cursor)
        if os.path.basename(path) == name:  # a compiler's header may wrap the C library's
            return True
        return not _is_builtin(os.path.dirname(path)) and (
            (folder not in system and path.startswith(folder + os.sep))
            or unit.tokens(cursor)[-1].startswith('"')
            or written.startswith(os.path.splitext(name)[0])
            or (written.startswith(_PRIVATE_FOLDERS) and root.startswith(tuple(system)))
        )

    own = set(roots)
    for root in roots:
        parts = [root]
        for part in parts:
            for target, cursor in included_by.get(part, ()):
                if target not in own and is_part(paths[root], paths[target], cursor):
                    own.add(target)
                    parts.append(target)
    return {file: (path, file in own) for file, path in paths.items()}
