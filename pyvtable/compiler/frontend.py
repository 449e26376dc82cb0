"""A function's bytecode as Numba's IR: blocks of simple statements."""

import dis
import linecache
import re
import sys
import weakref
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from numba.core import bytecode, errors, interpreter, ir, postproc

from pyvtable.errors import CompileError
from pyvtable.functions.declarations import name_of

__all__ = ["Flow", "Location", "SuperAttribute", "flow_of", "ir"]


class Location(NamedTuple):
    function: Any
    line: int

    def __str__(self) -> str:
        return (
            f'File "{self.function.__code__.co_filename}", line {self.line}, in '
            f"{name_of(self.function)}"
        )

    def error(self, problem: str) -> CompileError:
        filename = self.function.__code__.co_filename
        source = linecache.getline(filename, self.line, self.function.__globals__).strip()
        return CompileError(f"{problem}\n  {self}\n    {source}".rstrip())


class Flow(NamedTuple):
    blocks: dict[int, Any]
    order: list[int]  # every block before those that it leads to, loops apart
    live: dict[int, set[str]]  # the variables that each block needs
    in_loops: set[int]


@dataclass(frozen=True)
class SuperAttribute:
    """`super().name` reads as the tuple (SuperAttribute(name), class, self)."""

    name: str


_flows: weakref.WeakKeyDictionary[FunctionType, Flow] = weakref.WeakKeyDictionary()

_UNSUPPORTED = {
    "PUSH_EXC_INFO": "`try` and `with` do not compile. Check first, or catch it in the caller.",
    "MAKE_FUNCTION": "nested functions and comprehensions do not compile. Use a loop, or define a "
    "@compiled function outside.",
    "STORE_GLOBAL": "globals are constants in compiled code. Keep this in a struct's field.",
    "STORE_DEREF": "a closure's variables are constants in compiled code. Keep this in a field.",
    "IMPORT_NAME": "`import` does not compile. Move it to the top of the module.",
}
_UNSUPPORTED["LOAD_FAST_AND_CLEAR"] = _UNSUPPORTED["MAKE_FUNCTION"]


def flow_of(function: FunctionType) -> Flow:
    """Globals are read here, once, so that every use of a function sees the same constants."""
    if function not in _flows:
        program = _translate(function)
        lifetimes = program.variable_lifetime
        in_loops = {label for loop in lifetimes.cfg.loops().values() for label in loop.body}
        _flows[function] = Flow(
            program.blocks, _reverse_postorder(program.blocks), lifetimes.livemap, in_loops
        )
    return _flows[function]


def forget(function: FunctionType) -> None:
    """After a failure, so that a name defined since is found the next time."""
    _flows.pop(function, None)


class _Interpreter(interpreter.Interpreter):  # type: ignore[misc]
    def _remove_unused_temporaries(self) -> None:
        """Numba's own also removes some that are used, as in `if (y := x) > 3`."""


def _translate(function: FunctionType) -> Any:
    line = function.__code__.co_firstlineno
    for instruction in dis.get_instructions(function):
        line = (instruction.positions and instruction.positions.lineno) or line
        if instruction.opname == "RAISE_VARARGS" and instruction.arg == 2:
            raise Location(function, line).error(
                "`raise ... from` does not compile. Leave out `from`."
            )
        if instruction.opname in _UNSUPPORTED:
            raise Location(function, line).error(_UNSUPPORTED[instruction.opname])
    code = _without_super_opcode(function.__code__)
    readable = FunctionType(code, function.__globals__, closure=function.__closure__)
    try:
        identity = bytecode.FunctionIdentity.from_function(readable)
        program = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
        postproc.PostProcessor(program).run(emit_dels=True)
        return program
    except (errors.NumbaError, errors.UnsupportedBytecodeError, ValueError) as error:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip()
        found = re.search(r"line (\d+)|\((\d+)[:)]", text)
        line = int(found[1] or found[2]) if found else code.co_firstlineno
        reason = re.split(r"\n|\. Raised from", text)[0].rstrip(".")
        problem = f"this syntax does not compile ({reason}). Write it with plain statements."
        raise Location(function, line).error(problem) from None


def _without_super_opcode(code: CodeType) -> CodeType:
    """From Python 3.12, `super().name` has an opcode that Numba lacks. This puts a tuple in its
    place, in as many bytes, so that jumps and line numbers stand."""
    raw, constants = bytearray(code.co_code), list(code.co_consts)
    instructions = list(dis.get_instructions(code))
    load_super = 0

    def overwrite(index: int, *replacements: tuple[str, int]) -> None:
        first = index
        while instructions[first - 1].opname == "EXTENDED_ARG":
            first -= 1
        start, end = instructions[first].offset, instructions[index + 1].offset
        padded = [*replacements, *[("NOP", 0)] * ((end - start) // 2 - len(replacements))]
        raw[start:end] = bytes(byte for name, value in padded for byte in (dis.opmap[name], value))

    for index, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval == "super":
            load_super = index
        elif instruction.opname == "LOAD_SUPER_ATTR":
            null = [("PUSH_NULL", 0)] * ((instruction.arg or 0) & 1)
            before, after = (null, []) if sys.version_info < (3, 13) else ([], null)
            high, low = divmod(len(constants), 256)
            constants.append(SuperAttribute(instruction.argval))
            overwrite(load_super, *before, ("EXTENDED_ARG", high), ("LOAD_CONST", low))
            overwrite(index, ("BUILD_TUPLE", 3), *after)
    return code.replace(co_code=bytes(raw), co_consts=tuple(constants))


def _reverse_postorder(blocks: dict[int, Any]) -> list[int]:
    first = min(blocks)
    order, seen = [], {first}
    path = {first: iter(sorted(blocks[first].terminator.get_targets(), reverse=True))}
    while path:
        label = next(reversed(path))
        successor = next(path[label], None)
        if successor is None:
            order.append(path.popitem()[0])
        elif successor not in seen:
            seen.add(successor)
            path[successor] = iter(sorted(blocks[successor].terminator.get_targets(), reverse=True))
    return order[::-1]
