"""A unit's functions as one LLVM module."""

from collections.abc import Sequence

from pyvtable.compiler.ir import Function
from pyvtable.compiler.llvm import machine
from pyvtable.compiler.llvm.regions import Split, is_long
from pyvtable.compiler.llvm.scalar import ScalarWriter
from pyvtable.compiler.llvm.text import METADATA
from pyvtable.compiler.llvm.vector import VectorWriter

# A library's, inline: see exports/host/threads.c.
_THREAD_RECORD = """
@pv_thread_key = external hidden constant i32
declare ptr @c.pthread_getspecific(i32) nounwind nonlazybind memory(none) willreturn speculatable
declare ptr @pv_take_thread_record() nounwind cold memory(none) willreturn
define internal ptr @pv_thread_record() alwaysinline nounwind memory(none) willreturn #0 {
start:
  %key = load i32, ptr @pv_thread_key
  %known = call ptr @c.pthread_getspecific(i32 %key)
  %is_new = icmp eq ptr %known, null
  br i1 %is_new, label %new, label %end
new:
  %taken = call ptr @pv_take_thread_record()
  br label %end
end:
  %thread = phi ptr [%known, %start], [%taken, %new]
  ret ptr %thread
}"""
_FILLED = "dso_local externally_initialized global"


def symbols_for(functions: Sequence[Function]) -> dict[Function, str]:
    return {function: f"{function.role}{index}" for index, function in enumerate(functions)}


def module_text(functions: Sequence[Function], link_count: int, slot_bytes: int) -> str:
    """The loader fills `links` and `slots`."""
    tables = [
        f"@links = {_FILLED} [{link_count} x ptr] zeroinitializer, align 8",
        f"@slots = {_FILLED} [{slot_bytes + 1} x i8] zeroinitializer, align 16",
    ]
    return _text(functions, tables, machine.NATIVE, {})


def library_text(functions: Sequence[Function], link_count: int, cpu: machine.Cpu) -> str:
    """Another file of the library defines `links`."""
    table = f"@links = external hidden constant [{link_count} x ptr], align 8"
    return _text(functions, [table], cpu, {"pv_thread_record": _THREAD_RECORD})


def _text(
    functions: Sequence[Function], tables: list[str], cpu: machine.Cpu, own: dict[str, str]
) -> str:
    """`own` has what is defined here, in place of a declaration."""
    declarations: dict[str, str] = {}
    symbols = symbols_for(functions)
    definitions = [
        VectorWriter(declarations, symbols[function], function).text()
        if function.role == "vector"
        else (Split if is_long(function) else ScalarWriter)(declarations, symbols, function).text()
        for function in functions
    ]
    return "\n".join(
        [*tables, *(declarations | own).values(), *definitions, cpu.attributes, METADATA]
    )
