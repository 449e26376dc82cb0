"""The `pyvtable` command."""

import argparse
from importlib.metadata import version

from pyvtable import demo, get_include


def main() -> None:
    parser = argparse.ArgumentParser(prog="pyvtable")
    parser.add_argument("--version", action="version", version=version("pyvtable"))
    commands = parser.add_subparsers(required=True, metavar="command")
    command = commands.add_parser("demo", help="run the worked example")
    command.set_defaults(run=lambda options: demo.main())
    command = commands.add_parser("include", help="print the folder of pyvtable.h")
    command.set_defaults(run=lambda options: print(get_include()))
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
