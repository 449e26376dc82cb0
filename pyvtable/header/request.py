"""Which headers to read and how: what libclang and the C compiler are both told."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pyvtable.system import IS_WINDOWS

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
Definitions = Mapping[str, object] | Iterable[str] | str

_SHARED = ("/", "/usr", "/usr/local", "/opt")  # folders that are no project's
_CPP_SUFFIXES = (".hpp", ".hh", ".hxx", ".h++")


class Request(NamedTuple):
    headers: tuple[str, ...]  # each an absolute path, or a name to search for
    first: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    cpp: bool = False

    @property
    def title(self) -> str:
        return ", ".join(os.path.basename(h) if os.path.isabs(h) else h for h in self.headers)

    def source(self) -> str:
        """One line for each of `first` and `headers`."""
        return "".join(map(_include, (*self.first, *self.headers)))

    def seen_from(self, folder: str) -> "Request":
        """With relative paths where they share a project, so that a file may go to any machine."""

        def shortened(path: str) -> str:
            is_near = os.path.isabs(path) and os.path.commonpath([path, folder]) not in _SHARED
            return os.path.join(os.curdir, os.path.relpath(path, folder)) if is_near else path

        return self._with_paths(shortened)

    def located_in(self, folder: str) -> "Request":
        """The opposite of `seen_from`."""

        def whole(path: str) -> str:
            is_relative = path.startswith(os.curdir + os.sep)
            return os.path.abspath(os.path.join(folder, path)) if is_relative else path

        return self._with_paths(whole)

    def _with_paths(self, change: Callable[[str], str]) -> "Request":
        flags = (f"-I{change(x[2:])}" if x.startswith("-I") else x for x in self.flags)
        return Request(
            (*map(change, self.headers),), (*map(change, self.first),), (*flags,), self.cpp
        )

    def compiler(self) -> list[str]:
        import shlex

        variable, usual = ("CXX", "c++") if self.cpp else ("CC", "cc")
        return [*shlex.split(os.environ.get(variable) or usual), "-x", "c++" if self.cpp else "c"]


def _include(header: str) -> str:
    for opening, closing in ("<>", '""'):
        if not {closing, "\n", "\r", "\0"} & set(header):
            return f"#include {opening}{header}{closing}\n"
    raise OSError(f"C cannot include a file named {header!r}. Rename it.")


def listed(paths: Paths | None) -> list[Path]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())


def _located(header: Path) -> str:
    if os.path.isdir(header) and (os.path.isabs(header) or not isinstance(header, str)):
        raise IsADirectoryError(f"{os.fspath(header)} is a folder. Name a header in it.")
    is_path = os.path.isfile(header) or not isinstance(header, str)
    return os.path.abspath(header) if is_path else os.fspath(header)


def request_for(
    headers: Paths,
    include_dirs: Paths,
    defines: Definitions,
    first: Paths,
    pkg_config: str | Iterable[str],
    cpp: bool | None,
) -> Request:
    if IS_WINDOWS:
        raise OSError(
            "reading C headers is not ported to Windows. Declare the structs and functions by hand."
        )
    names = tuple(map(_located, listed(headers)))
    if not names:
        raise ValueError("no header is named. Give at least one.")
    if isinstance(defines, Mapping):
        defines = [n if v is None else f"{n}={_as_c(v)}" for n, v in defines.items()]
    flags = [f"-I{os.path.abspath(each)}" for each in listed(include_dirs)]
    flags += [*ask_pkg_config("--cflags", pkg_config), *(f"-D{each}" for each in listed(defines))]
    is_cpp = any(name.endswith(_CPP_SUFFIXES) for name in names) if cpp is None else cpp
    return Request(names, tuple(map(_located, listed(first))), tuple(flags), is_cpp)


def _as_c(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


def run(command: list[str], source: str = "") -> Any:
    import subprocess

    return subprocess.run(
        command,
        input=source,
        capture_output=True,
        env=os.environ | {"LC_ALL": "C"},
        encoding="utf-8",
        errors="surrogateescape",
    )


def ask_pkg_config(question: str, packages: str | Iterable[str]) -> list[str]:
    if not (names := [os.fspath(each) for each in listed(packages)]):
        return []
    import shlex

    try:
        answer = run([os.environ.get("PKG_CONFIG") or "pkg-config", question, "--", *names])
    except FileNotFoundError:
        raise FileNotFoundError(
            "pkg-config is not installed. Install it, or give the include folders and the library."
        ) from None
    if answer.returncode:
        raise FileNotFoundError(
            f"pkg-config does not know {' or '.join(names)}. Install its development package, or "
            "set PKG_CONFIG_PATH."
        )
    return shlex.split(answer.stdout)
