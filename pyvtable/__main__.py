"""The `pyvtable` command."""

import argparse
import os
import pkgutil
import shlex
import sys
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pyvtable import CompileError, c_header, check_header, demo, explain, get_include
from pyvtable.functions.host_symbols import left_to_host
from pyvtable.header.bind import libraries_for, module_from, source_for
from pyvtable.header.request import request_for


def load(target: str) -> object:
    sys.path.insert(0, os.getcwd())  # as `python -m` would
    drive, rest = os.path.splitdrive(target)  # whose colon comes before no name
    if not rest.startswith(("/", "\\")):  # `m:f` is a module of one letter
        drive, rest = "", target
    file, colon, name = rest.partition(":")
    file = drive + file
    if file.endswith(".py") and os.path.isfile(file):
        sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
        target = Path(file).stem + colon + name
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:
        ours = (os.path.dirname(__file__) + os.sep, "<frozen ", pkgutil.__file__)
        frames = [
            each
            for each in traceback.extract_tb(error.__traceback__)
            if not each.filename.startswith(ours)
            and f"{os.sep}importlib{os.sep}" not in each.filename
        ]
        if not frames and not isinstance(error, SyntaxError):
            raise argparse.ArgumentTypeError(f"cannot load {target}: {error}") from None
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        sys.exit(f"pyvtable: cannot load {target}:\n{''.join(lines).rstrip()}")


def load_for_export(target: str) -> object:
    if sys.platform != "linux":
        system = "Windows" if sys.platform == "win32" else "this system"
        sys.exit(f"pyvtable: exporting a library is not ported to {system}. Export it on Linux.")
    with left_to_host():
        return load(target)


def add_reading_options(command: argparse.ArgumentParser) -> None:
    def add(flag: str, dest: str, metavar: str, text: str) -> None:
        command.add_argument(
            flag, dest=dest, action="append", default=[], metavar=metavar, help=text
        )

    add("-I", "include_dirs", "FOLDER", "a folder of headers")
    add("-D", "defines", "NAME[=VALUE]", "a macro to define")
    add("--first", "first", "HEADER", "a header that must be included first")
    add("--pkg-config", "pkg_config", "PACKAGE", "a package that gives the folders and libraries")
    command.add_argument("--cpp", action="store_true", default=None, help="read it as C++")


def reading(options: argparse.Namespace) -> dict[str, Any]:
    names = ("include_dirs", "defines", "first", "pkg_config", "cpp")
    return {name: getattr(options, name) for name in names}


def bind(options: argparse.Namespace) -> None:
    request = request_for(options.headers, **reading(options))
    libraries = libraries_for(options.libraries, options.pkg_config)
    folder = os.path.dirname(os.path.abspath(options.output or "here"))
    source = source_for(request, libraries, shlex.join(["pyvtable", *sys.argv[1:]]), folder)[0]
    module_from(source, request, is_library_named=bool(options.libraries))
    if options.output is None:
        sys.stdout.buffer.write(source.encode())
    else:
        options.output.write_bytes(source.encode())


def check(options: argparse.Namespace) -> None:
    check_header(options.header, *options.targets, prefix=options.prefix, **reading(options))
    print(f"The declarations match {options.header}.")


def export(options: argparse.Namespace) -> None:
    from pyvtable.exports.command import export_modules

    with left_to_host():
        library, header, from_host = export_modules(options.modules, options.output, options.cpu)
    print(f"Wrote {library} and {header}.")
    if from_host:
        print(f"Its host must provide {', '.join(from_host)}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="pyvtable")
    parser.add_argument("--version", action="version", version=version("pyvtable"))
    commands = parser.add_subparsers(required=True, metavar="command")
    command = commands.add_parser("demo", help="run the worked example")
    command.set_defaults(run=lambda options: demo.main())
    command = commands.add_parser("include", help="print the folder of pyvtable.h")
    command.set_defaults(run=lambda options: print(get_include()))
    command = commands.add_parser("explain", help="describe a class, function, pointer or job")
    command.add_argument("target", type=load, metavar="module:Name")
    command.add_argument("--assembly", action="store_true", help="show compiled code's assembly")
    command.add_argument("--ir", action="store_true", help="show it in the compiler's own IR")
    command.set_defaults(
        run=lambda options: print(explain(options.target, assembly=options.assembly, ir=options.ir))
    )
    command = commands.add_parser("header", help="print a C header for some classes")
    command.add_argument("targets", type=load, nargs="+", metavar="module[:Name]")
    command.set_defaults(run=lambda options: print(c_header(*options.targets), end=""))
    command = commands.add_parser(
        "check-header", help="compare classes and functions with a header"
    )
    command.add_argument("header")
    command.add_argument("targets", type=load, nargs="+", metavar="module:Name")
    add_reading_options(command)
    command.add_argument("--prefix", action="store_true", help="let the header's structs be longer")
    command.set_defaults(run=check)
    command = commands.add_parser("bind", help="write a Python module for a C library's header")
    command.add_argument("headers", nargs="+", metavar="header")
    command.add_argument(
        "--library", dest="libraries", action="append", metavar="NAME", help="such as libz.so.1"
    )
    command.add_argument("-o", "--output", type=Path, metavar="FILE", help="by default, print it")
    add_reading_options(command)
    command.set_defaults(run=bind)
    command = commands.add_parser("export", help="write a shared library that needs no Python")
    command.add_argument("modules", type=load_for_export, nargs="+", metavar="module")
    command.add_argument("-o", dest="output", metavar="FILE", help="by default libMODULE.so")
    command.add_argument("--cpu", choices=["portable", "native"], default="portable")
    command.set_defaults(run=export)
    options = parser.parse_args()
    try:
        options.run(options)
    except (TypeError, OSError, ImportError, CompileError) as error:
        sys.exit("\n".join([f"pyvtable: {error}", *getattr(error, "__notes__", ())]))


if __name__ == "__main__":
    main()
