"""The `pyvtable` command."""

import argparse
import os
import pkgutil
import sys
from importlib.metadata import version

from pyvtable import CompileError, c_header, check_header, demo, explain, get_include


def load(target: str) -> object:
    sys.path.insert(0, os.getcwd())  # as `python -m` would
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot load {target}: {error}") from None


def check(options: argparse.Namespace) -> None:
    check_header(
        options.header, *options.targets, include_dirs=options.folders, prefix=options.prefix
    )
    print(f"The declarations match {options.header}.")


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
    command.add_argument(
        "-I", dest="folders", action="append", default=[], help="a folder of headers"
    )
    command.add_argument("--prefix", action="store_true", help="let the header's structs be longer")
    command.set_defaults(run=check)
    options = parser.parse_args()
    try:
        options.run(options)
    except (TypeError, OSError, CompileError) as error:
        sys.exit(f"pyvtable: {error}")


if __name__ == "__main__":
    main()
