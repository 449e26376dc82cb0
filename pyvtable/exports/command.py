"""`pyvtable export`: from some modules to a library and its header."""

import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from pyvtable.compiler import build, ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.llvm import machine
from pyvtable.compiler.llvm.module import library_text, symbols_for
from pyvtable.compiler.lowering.unit import Lessons, Unit
from pyvtable.core import Delegate, PolyArray, View, admit
from pyvtable.errors import CompileError
from pyvtable.exports import linking
from pyvtable.exports.foreign import is_in_c_library
from pyvtable.exports.header import header_for
from pyvtable.exports.image import Data, Image, calls_from, past, refusal
from pyvtable.exports.marks import marked_in
from pyvtable.exports.messages import can_run
from pyvtable.exports.tables import Tables
from pyvtable.functions.declarations import name_of
from pyvtable.functions.error_values import error_word, own_error_value
from pyvtable.functions.function import declared_by
from pyvtable.lazy import building
from pyvtable.memory.views import require_dense


def export_modules(
    modules: list[ModuleType], output: str | None, cpu: str
) -> tuple[Path, Path, list[str]]:
    """Gives the library, its header, and the symbols that its host must have."""
    marked = marked_in(modules)
    library = Path(output or f"lib{modules[0].__name__.rpartition('.')[2]}.so")
    for module in modules:
        if library.resolve() == Path(module.__file__ or "none").with_suffix(".so").resolve():
            raise CompileError(
                f"Python would import {library} in place of {module.__name__}. Name it "
                f"lib{library.name}, or put it in another folder."
            )
    if library.exists() and not _may_replace(library):
        raise CompileError(
            f"{library} is not a shared library, so it is kept. Give another name with -o."
        )
    stem = library.name.partition(".so")[0]
    stem = stem.removeprefix("lib") or stem
    fetcher = re.sub(r"\W|^(?=\d|pv_)", "_", stem, flags=re.ASCII) + "_take_error"
    for symbol in marked:
        if symbol == fetcher or is_in_c_library(symbol):
            whose = "the library's own" if symbol == fetcher else "the C library's"
            raise CompileError(f'{symbol} is a name of {whose}. Give another: @export("name").')
    with building:
        contents, from_host = _library(
            marked, fetcher, machine.NATIVE if cpu == "native" else machine.PORTABLE
        )
    header, text = library.with_name(f"{stem}.h"), header_for(marked, fetcher)
    if header.exists() and not header.read_bytes().startswith(text.partition("\n")[0].encode()):
        raise CompileError(
            f"{header} is not an export's, so it is kept. Give another name with -o."
        )
    _replace(library, contents, 0o777)
    _replace(header, text.encode(), 0o666)
    return library, header, from_host


def _may_replace(path: Path) -> bool:
    """An empty file may be from mktemp. A program has a library's type, but names a loader."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    is_program = b"/ld-" in start and ".so" not in path.name
    return not start or (start[:4] == b"\x7fELF" and start[16:18] == b"\3\0" and not is_program)


def _replace(path: Path, contents: bytes, mode: int) -> None:
    """As a new file, since a running host may have the old one mapped."""
    fresh = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(contents)
        fresh.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        fresh.unlink(missing_ok=True)


def _library(marked: dict[str, Any], fetcher: str, cpu: machine.Cpu) -> tuple[bytes, list[str]]:
    def survey(unit: Unit) -> tuple[Image, dict[str, Any]]:
        image = Image(unit)
        targets = {symbol: _target(image, symbol, thing) for symbol, thing in marked.items()}
        image.complete()
        return image, targets

    settled: Any = build.settle(set(), survey, Lessons())[1]
    image, targets = settled
    image.finish()
    functions = build.finished(list(image.trails), cpu.vector_bytes)
    _refuse_python(image)
    symbols = symbols_for(functions)
    aliases = {name: symbols[its] for name, its in targets.items() if isinstance(its, ir.Function)}
    named = {
        getattr(its, "start", its): name for name, its in targets.items() if name not in aliases
    }
    if twice := targets.keys() - aliases.keys() - set(named.values()):
        raise CompileError(f"{min(twice)} is exported under two names. Keep one.")
    tables = Tables(image, symbols, named)
    source = tables.source(fetcher)
    if hidden := marked.keys() & {symbol for symbol, _ in tables.imports}:
        raise CompileError(f"{min(hidden)} is both exported and called in C. Give it another name.")
    code = machine.object_for_library(
        library_text(functions, len(image.unit.links), cpu), cpu, aliases
    )
    libraries = dict.fromkeys(os.path.abspath(path) for _, path in tables.imports if path)
    from_host = sorted(symbol for symbol, path in tables.imports if path is None)
    made = linking.link(code, source, [*marked, fetcher], libraries, image.inlines, bool(from_host))
    return made, from_host


def _target(image: Image, symbol: str, thing: Any) -> object:
    trail = (f"exported as {symbol}",)
    if isinstance(thing, View):
        require_dense(thing)
        admit(thing)
        target = image.view(thing, trail)
        if not isinstance(target, Data) or target.offset:
            raise CompileError(f"{symbol} is a part of other memory. Export a copy, or the whole.")
        return target
    if isinstance(thing, PolyArray):
        return image.polyarray(thing, trail)
    if isinstance(thing, Delegate):
        return image.function(thing.pointer._live(), trail)  # type: ignore[attr-defined]
    definition = declared_by(thing)
    if not isinstance(definition, Compiled):
        remedy = "Unset PYVTABLE_INTERPRET." if os.environ.get("PYVTABLE_INTERPRET") else "Wrap it."
        raise refusal(f"{name_of(thing)} is not compiled. {remedy}", trail)
    signature = definition.signature()
    return image.entry(
        (definition, signature, error_word(signature.result, own_error_value(thing))), trail
    )


def _refuse_python(image: Image) -> None:
    """After the passes, which drop the code that cannot run."""
    sites = image.unit.sites
    for entry, first in image.trails.items():
        for function, trail in calls_from(entry, first):
            for op in function.ops():
                routine = op.detail.name if op.name == "routine" else ""
                if routine == "pv_run_site" and not can_run(site := sites[op.operands[1].detail]):
                    name = name_of(site.shape.function.value)
                    problem = f"this needs Python, to call {name}. Use a function of C's."
                elif op.exit and (site := sites[op.exit.site]).cls is CompileError:
                    problem = site.shape.arguments.items[0].value  # type: ignore[union-attr]
                else:
                    continue
                raise refusal(problem, past(op, trail))
