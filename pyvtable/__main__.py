"""The `pyvtable` command."""

import argparse
import os
import pkgutil
import sys
from importlib.metadata import version

from pyvtable import CompileError, demo, explain, get_include


def load(target: str) -> object:
    sys.path.insert(0, os.getcwd())  # as `python -m` would
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot load {target}: {error}") from None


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
    command.set_defaults(
        run=lambda options: print(explain(options.target, assembly=options.assembly))
    )
    options = parser.parse_args()
    try:
        options.run(options)
    except (TypeError, CompileError) as error:
        sys.exit(f"pyvtable: {error}")


if __name__ == "__main__":
    main()
