"""What the compiler makes of a header, read from the debugging information that it writes."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

_NODE = re.compile(r"\s*<(\d+)><([0-9a-f]+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)")
_ATTRIBUTE = re.compile(r"\s*<[0-9a-f]+>\s+DW_AT_(\w+)\s*: (?:\(.*?\):? )*(.*)")
_SEE_THROUGH = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")


class Node:
    def __init__(self, tag: str, everything: dict[int, "Node"]) -> None:
        self.tag, self._everything = tag, everything
        self.attributes: dict[str, str] = {}
        self.children: list[Node] = []

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute, "0").split()[0], 0)

    @property
    def type(self) -> "Node":
        reference = re.search(r"0x([0-9a-f]+)", self.attributes.get("type", ""))
        return self._everything[int(reference[1], 16)] if reference else VOID

    def chain(self) -> Iterator["Node"]:
        """This type, and what each typedef and qualifier stands for."""
        yield self
        if self.tag in _SEE_THROUGH:
            yield from self.type.chain()

    @property
    def bare(self) -> "Node":
        return list(self.chain())[-1]

    def all(self, *tags: str) -> list["Node"]:
        return [child for child in self.children if child.tag in tags]

    def __str__(self) -> str:
        if self.tag in ("pointer_type", "reference_type"):
            return str(self.type) if self.type.bare.tag == "subroutine_type" else f"{self.type} *"
        if self.tag in ("subroutine_type", "subprogram"):
            parameters = [str(each.type) for each in self.all("formal_parameter")]
            return (
                f"{self.type} "
                f"({', '.join(parameters + ['...'] * bool(self.all('unspecified_parameters')))})"
            )
        if self.tag in ("const_type", "array_type"):
            return f"const {self.type}" if self.tag == "const_type" else f"{self.type} []"
        return self.name or (
            str(self.type) if "type" in self.attributes else self.tag.removesuffix("_type")
        )


VOID = Node("void", {})


def _run(command: list[str], source: str = "") -> str:
    environment = os.environ | {"LC_ALL": "C"}
    result = subprocess.run(command, input=source, capture_output=True, text=True, env=environment)
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        raise OSError(f"{command[0]} could not read the header: {(errors or [result.stderr])[0]}")
    return result.stdout


def describe(header: str, source: str, include_dirs: Sequence[str], is_cpp: bool) -> Node:
    """Every type that `header` and `source` declare. Nothing is linked or run."""
    compiler = shlex.split(os.environ.get("CXX", "c++") if is_cpp else os.environ.get("CC", "cc"))
    flags = ["-x", "c++" if is_cpp else "c", "-c", "-gdwarf-4", "-fno-eliminate-unused-debug-types"]
    if is_cpp:
        flags.append(
            "-fstandalone-debug"
            if "clang" in _run([*compiler, "--version"])
            else "-femit-class-debug-always"
        )
    with tempfile.TemporaryDirectory() as folder:
        # The compiler would read a quote or a leading @ in a name as syntax, but follows a link.
        output, link = str(Path(folder, "probe.o")), Path(folder, "header.h")
        if os.path.exists(header):
            link.symlink_to(path := os.path.abspath(header))
            flags += ["-iquote", os.path.dirname(path)]
        elif not re.fullmatch(r"[\w./+-]+", header):
            raise FileNotFoundError(f"there is no header {header!r}. Give its path.")
        include = f'#include "{link}"' if link.exists() else f"#include <{header}>"
        flags += [f"-I{os.path.abspath(each)}" for each in include_dirs]
        _run([*compiler, *flags, "-o", output, "-"], f"{include}\n{source}")
        listing = _run(["readelf", "--debug-dump=info", output])
    everything: dict[int, Node] = {}
    path_to: list[Node] = []
    for line in listing.splitlines():
        if found := _NODE.match(line):
            node = everything[int(found[2], 16)] = Node(found[3], everything)
            path_to[int(found[1]) :] = [node]
            if len(path_to) > 1:
                path_to[-2].children.append(node)
        elif path_to and (found := _ATTRIBUTE.match(line)):
            path_to[-1].attributes[found[1]] = found[2].strip()
    return path_to[0] if path_to else Node("compile_unit", {})
