"""Functions whose code is in the header. The C compiler makes a library of their addresses."""

import os
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from pyvtable.functions.library import Library
from pyvtable.header.request import Request, run
from pyvtable.memory.views import word_at


class Inline(NamedTuple):
    request: Request
    name: str
    libraries: tuple[str, ...]  # the paths of those that it may call


compiled_at: dict[int, Inline] = {}  # for an export, which compiles them again


def compile_inline(
    request: Request, name: str, others: Sequence[str], libraries: Sequence[Library]
) -> dict[str, tuple[Library, int]]:
    """With the `others`, so that they share their static variables, unless one of those fails."""
    try:
        return _compile(request, [name, *others], libraries)
    except OSError:
        if not others:
            raise
    return _compile(request, [name], libraries)


def _path_of(library: Library) -> str:
    """The linker does not search where the loader does."""
    import ctypes

    class LinkMap(ctypes.Structure):
        _fields_ = (("start", ctypes.c_void_p), ("name", ctypes.c_char_p))

    found, link_map = ctypes.POINTER(LinkMap)(), 2
    handle = ctypes.c_void_p(ctypes.CDLL(library.name)._handle)
    ctypes.CDLL(None).dlinfo(handle, link_map, ctypes.byref(found))
    return os.path.abspath(os.fsdecode(found.contents.name))


def _compile(
    request: Request, names: list[str], libraries: Sequence[Library]
) -> dict[str, tuple[Library, int]]:
    listed = ", ".join(f"(void *)&{name}" for name in names)
    table = f'__attribute__((visibility("default"))) void *pv_inline[] = {{{listed}}};\n'
    paths = [_path_of(each) for each in libraries if each.name]
    flags = ["-O2", "-w", "-shared", "-fPIC", *["-fgnu89-inline"] * (not request.cpp)]
    folders = [word for path in paths for word in ("-Xlinker", f"-rpath={os.path.dirname(path)}")]
    with tempfile.TemporaryDirectory() as folder:
        output, compiler = os.path.join(folder, "inline.so"), request.compiler()
        command = [*compiler, *flags, *request.flags, "-", "-x", "none", *paths, *folders, "-lm"]
        try:
            result = run([*command, "-o", output], request.source() + table)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"{names[0]} is an inline function, which needs a compiler, and {compiler[0]} is "
                "not installed. Install it, or name one in CC or CXX."
            ) from None
        if result.returncode:
            errors = [line for line in result.stderr.splitlines() if "error" in line]
            problem = (errors or [result.stderr])[0]
            is_missing = "No such file" in problem or "file not found" in problem
            remedy = "Install that header." if is_missing else "Correct it, or set CC to clang."
            raise OSError(
                f"{names[0]} is an inline function, and {compiler[0]} cannot compile it from "
                f"{request.title}: {problem}. {remedy}"
            )
        library = Library(output)
    start = library._find("pv_inline")
    addresses = {name: word_at(start + 8 * index) for index, name in enumerate(names)}
    compiled_at.update({at: Inline(request, name, (*paths,)) for name, at in addresses.items()})
    return {name: (library, address) for name, address in addresses.items()}
