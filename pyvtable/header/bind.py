"""`bind_header`, and the text that `pyvtable bind` writes. Both come from one generator."""

import marshal
import os
import re
import sys
import time
import types
from collections.abc import Iterable
from typing import Any

from pyvtable.header.request import (
    Definitions,
    Paths,
    Request,
    ask_pkg_config,
    listed,
    request_for,
)
from pyvtable.lazy import building

# What decides which files the reader finds, and what it makes of them.
_ENVIRONMENT = ["CC", "CXX", "PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"]
_ENVIRONMENT += ["PYVTABLE_LIBCLANG"]
_CLOCK_TICK = 20_000_000  # ns: two writes so close may leave a file with one time


def bind_header(
    header: Paths,
    library: Paths | None = None,
    *,
    include_dirs: Paths = (),
    defines: Definitions = (),
    first: Paths = (),
    pkg_config: str | Iterable[str] = (),
    cpp: bool | None = None,
) -> Any:
    """A new module of a header's functions, structs, enums, constants and variables.

    `header` and `library` are names or paths, one or several. `first` are headers that must be
    included before it. `pkg_config` names packages, which give the folders and the libraries.
    """
    with building:  # a fork would leave its child half an import, and the compiler's pipes
        import linecache

        from pyvtable.compiler.llvm.cache import remembered

        request = request_for(header, include_dirs, defines, first, pkg_config, cpp)
        libraries = libraries_for(library, pkg_config)
        environment = [os.environ.get(name) for name in _ENVIRONMENT]
        key = ascii((request, libraries, environment, sys.version, sys.prefix, __file__))
        entry = remembered(key, lambda: _build(request, libraries), _is_fresh)
        _, source, code = marshal.loads(entry)
        name = code.co_filename
        linecache.cache[name] = len(source), None, source.splitlines(True), name
        return module_from(code, request, is_library_named=bool(library))


def module_from(code: types.CodeType | str, request: Request, is_library_named: bool) -> Any:
    module: Any = types.ModuleType(re.sub(r"\W", "_", os.path.basename(request.headers[0])))
    module._pv_module = module
    exec(code, vars(module))
    del module._pv_module
    if is_library_named:
        module.__getattr__.__self__.check_libraries()
    return module


def libraries_for(library: Paths | None, pkg_config: str | Iterable[str]) -> list[str]:
    if library is not None:
        for each in listed(library):
            if str(each).endswith((".h", ".hh", ".hpp")):
                raise TypeError(f"{each} is not a library. Give several headers as one list.")
        return [
            each if isinstance(each, str) else os.path.abspath(each) for each in listed(library)
        ]
    words = ask_pkg_config("--libs", pkg_config)
    folders = [word[2:] for word in words if word.startswith("-L")]
    return [path for w in words if w.startswith("-l") and (path := _linked_as(w[2:], folders))]


def _linked_as(name: str, folders: list[str]) -> str | None:
    """What the linker's `-l` means to the loader."""
    import ctypes.util

    paths = (os.path.join(folder, f"lib{name}.so") for folder in folders)
    return next(filter(os.path.exists, paths), None) or ctypes.util.find_library(name)


def source_for(
    request: Request, libraries: list[str], command: str, folder: str | None = None
) -> tuple[str, list[str]]:
    """The module's text, and the files and folders that it depends on."""
    from pyvtable.header import libclang
    from pyvtable.header.generate import generate
    from pyvtable.header.parsing import system_folders
    from pyvtable.header.reader import read

    header = read(request)
    searched = [flag[2:] for flag in request.flags if flag.startswith("-I")]
    searched += [*system_folders(request), *map(os.path.dirname, header.files)]
    tools = [libclang.load().path, *(each.path for each in os.scandir(os.path.dirname(__file__)))]
    paths = [*header.files, *searched, *(each for each in tools if "__pycache__" not in each)]
    return generate(header, request, libraries, command, folder), sorted(set(paths))


def _stamp(path: str) -> tuple[int, int]:
    """A folder's changes when a new header could hide one that was found further on."""
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_ctime_ns, status.st_ino


def _build(request: Request, libraries: list[str]) -> bytes:
    start = time.time_ns() - _CLOCK_TICK
    source, paths = source_for(request, libraries, "bind_header")
    stamps = {path: stamp if (stamp := _stamp(path))[0] < start else None for path in paths}
    code = compile(source, f"<bindings of {request.title!a}>", "exec", dont_inherit=True)
    return marshal.dumps((stamps, source, code))


def _is_fresh(entry: bytes) -> bool:
    return all(_stamp(path) == stamp for path, stamp in marshal.loads(entry)[0].items())
