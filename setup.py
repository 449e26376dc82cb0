"""Builds the C core. Everything else about the package is in pyproject.toml."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError, ExecError

SYSTEM_NEEDS = [
    ("a C compiler", "stddef.h", "apt install gcc` or `dnf install gcc"),
    ("libffi's headers", "ffi.h", "apt install libffi-dev` or `dnf install libffi-devel"),
]
if sys.platform == "win32":
    SYSTEM_NEEDS = [
        ("a C compiler, MinGW-w64's gcc,", "stddef.h", "pacman -S mingw-w64-ucrt-x86_64-gcc")
    ]

if sys.platform == "darwin":
    SYSTEM_NEEDS = [("Apple's command line tools", "ffi/ffi.h", "xcode-select --install")]


def lacking(need: str, commands: str) -> SystemExit:
    return SystemExit(f"pyvtable needs {need} to build. Try `{commands}`.")


class BuildCore(build_ext):
    def initialize_options(self) -> None:
        super().initialize_options()
        if sys.platform == "win32":
            self.compiler = "mingw32"  # Microsoft's has no 128-bit integers or variable arrays

    def build_extensions(self) -> None:
        for need, header, commands in SYSTEM_NEEDS:
            if not self.can_include(header):
                raise lacking(need, commands)
        # cffi adds this, which clashes with the empty definition in build_ffi.py and in its own C.
        core = self.extensions[0]
        core.define_macros = [
            it for it in core.define_macros if it != ("_CFFI_NO_LIMITED_API", None)
        ]
        super().build_extensions()

    def can_include(self, header: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(f"#include <{header}>\n")
            try:
                self.compiler.compile([str(probe)], output_dir=folder)
            except (CCompilerError, ExecError, OSError):
                return False
        return True

    def run(self) -> None:
        # There setuptools runs the compiler before any of our checks.
        if sys.platform == "win32" and not shutil.which((os.getenv("CC") or "gcc").split()[0]):
            need, _, commands = SYSTEM_NEEDS[0]
            raise lacking(need, commands)
        # Python started in the checkout imports the source folder, so the core goes there too.
        self.inplace = True
        super().run()


class BuildPackage(build_py):
    def run(self) -> None:
        """`pyvtable export` compiles the core into each library, so its sources ship."""
        super().run()
        shipped = Path(self.build_lib, "pyvtable", "exports", "native")
        skipped = shutil.ignore_patterns("python")
        shutil.copytree("native", shipped, ignore=skipped, dirs_exist_ok=True)


setup(
    cffi_modules=["build_ffi.py:builder"],
    cmdclass={"build_ext": BuildCore, "build_py": BuildPackage},
)
