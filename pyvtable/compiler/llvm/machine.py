"""This processor, and LLVM's optimiser and loader for it."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from pyvtable.compiler.llvm import cache, unwinding
from pyvtable.core import address_of, ffi, lib
from pyvtable.functions.loader import find_symbol, open_library
from pyvtable.system import IS_APPLE, IS_WINDOWS, IS_X86_64, MATH_LIBRARY

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()

_TRIPLE, _CPU = llvm.get_process_triple(), llvm.get_host_cpu_name()
if IS_WINDOWS:  # the same ABI, without the sections that only Microsoft's linker merges
    _TRIPLE = "x86_64-pc-windows-gnu"
_FEATURES = llvm.get_host_cpu_features().flatten()
_SPEED_LEVEL = 3

# Where a module is loaded in one block, its code needs no register to reach its tables.
_IS_NEAR = IS_X86_64 and not (IS_WINDOWS or IS_APPLE)
_FAR = "large" if IS_WINDOWS else "jitdefault"  # with which Windows would have no unwind table
_ADDRESSING = ("pic", "small") if _IS_NEAR else ("default", _FAR)

# Across the fields of structs, LLVM's own gathers are slower than scalar code, whatever it reckons.
_NO_GATHER = ",+prefer-no-gather,+prefer-no-scatter" * IS_X86_64
_FRAMES = ' "frame-pointer"="non-leaf"' * IS_APPLE  # which its ABI demands
_FRAMES += " uwtable" * IS_WINDOWS


class Cpu(NamedTuple):
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        return 64 if "+avx512bw" in self.features else 32 if "+avx2" in self.features else 16

    @property
    def attributes(self) -> str:
        name, features, bits = *self, 8 * self.vector_bytes
        return f"""
attributes #0 = {{"target-cpu"="{name}" "target-features"="{features}{_NO_GATHER}"{_FRAMES}}}
attributes #1 = {{"target-cpu"="{name}" "target-features"="{features}"{_FRAMES}
    "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"}}
"""


NATIVE = Cpu(_CPU, _FEATURES)
PORTABLE = Cpu("x86-64", "+sse2") if IS_X86_64 else Cpu("generic", "+neon")
VECTOR_BYTES = NATIVE.vector_bytes


def _new_machine() -> Any:
    target = llvm.Target.from_triple(_TRIPLE)
    return target.create_target_machine(_CPU, _FEATURES, _SPEED_LEVEL, *_ADDRESSING, jit=True)


# A machine that has compiled holds some 350 kB, so all share this one, under the `building` lock.
_compiling_machine = functools.cache(_new_machine)


def _optimised(text: str, machine: Any = None) -> Any:
    """In a context of its own, as LLVM's shared one never frees a constant."""
    module = llvm.parse_assembly(text, llvm.create_context())
    machine = machine or _compiling_machine()
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=_SPEED_LEVEL)
    tuning.slp_vectorization = False  # pairing the fields of one struct costs more than it saves
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    llvm.newpassmanagers.NewPassManager._dispose(passes)  # its own `close` frees nothing
    passes.detach()
    return module


def assembly(text: str) -> str:
    return str(_compiling_machine().emit_assembly(_optimised(text)))


@functools.cache
def _lay_out_with_care() -> None:
    """For fewer taken branches in a loop that has an `if`. It holds for the process."""
    llvm.set_option("pyvtable", "-enable-ext-tsp-block-placement")


def object_for_library(text: str, cpu: Cpu, aliases: Mapping[str, str]) -> bytes:
    """Position-independent, with `pv_` before each name that it defines or leaves to the loader.
    The `aliases`, which must be names in C, are further ones for its entries."""
    _lay_out_with_care()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(
        *cpu, opt=_SPEED_LEVEL, reloc="pic", codemodel="small"
    )
    lines = (
        f'module asm ".globl {name}; .type {name}, %function; .set {name}, pv_{entry}"\n'
        for name, entry in aliases.items()
    )
    module = _optimised("".join(lines) + text, machine)
    for each in (*module.functions, *module.global_variables):
        if each.name.startswith("c."):  # only now, as `_provide` explains
            each.name = f"\1{each.name[2:]}"
        elif each.name == "links" or (each.name and not each.is_declaration):
            each.name = f"pv_{each.name}"
    return bytes(machine.emit_object(module))


@functools.cache
def _provide(name: str) -> None:
    """The C library's functions have other names here, as LLVM would rewrite calls to one that it
    knows, such as `pow`, and change the last bit."""
    if name.startswith("c."):
        address = find_symbol(open_library(MATH_LIBRARY), name[2:])
    else:
        address = address_of(lib.pv_wide_routine(name.encode()) or ffi.addressof(lib, name))
    llvm.add_symbol(name, address)


if IS_WINDOWS:  # for a frame of more than a page
    llvm.add_symbol("___chkstk_ms", find_symbol(open_library("ntdll.dll"), "__chkstk"))


class Loaded:
    """A module's machine code, which lasts as long as this does."""

    def __init__(self, text: str) -> None:
        named = re.findall(r"^declare [^@]*@((?:pv_|c\.)\w+)", text, re.MULTILINE)
        named += re.findall(r"^@(pv_\w+) = external global", text, re.MULTILINE)
        for name in (*named, "__udivti3", "__umodti3", "__floattidf", "__floatuntidf"):
            _provide(name)
        text = unwinding.PREAMBLE * IS_WINDOWS + text
        key = f"{llvm.llvm_version_info} {_TRIPLE} {_SPEED_LEVEL} {_ADDRESSING}\n{text}"
        code = cache.remembered(key, lambda: _compiling_machine().emit_object(_optimised(text)))
        in_one_block = _IS_NEAR or IS_WINDOWS or None  # an unwind table's addresses have 32 bits
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), _new_machine(), in_one_block
        )
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._code = code  # which the engine does not copy
        if IS_WINDOWS:
            unwinding.register(self, code, self.address)

    def address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))
