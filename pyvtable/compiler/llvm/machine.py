"""This processor, and LLVM's optimiser and loader for it."""

import functools
import re
from typing import Any

import llvmlite.binding as llvm

from pyvtable.compiler.llvm import cache
from pyvtable.compiler.llvm.abi import IS_X86_64
from pyvtable.core import address_of, ffi, lib

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()

_TRIPLE, _CPU = llvm.get_process_triple(), llvm.get_host_cpu_name()
_FEATURES = llvm.get_host_cpu_features().flatten()
_SPEED_LEVEL = 3

VECTOR_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16

# Across the fields of structs, LLVM's own gathers are slower than scalar code, whatever it reckons.
_NO_GATHER = ",+prefer-no-gather,+prefer-no-scatter" * IS_X86_64
ATTRIBUTES = f"""
attributes #0 = {{"target-cpu"="{_CPU}" "target-features"="{_FEATURES}{_NO_GATHER}"}}
attributes #1 = {{"target-cpu"="{_CPU}" "target-features"="{_FEATURES}"
    "min-legal-vector-width"="{8 * VECTOR_BYTES}" "prefer-vector-width"="{8 * VECTOR_BYTES}"}}
"""


def _new_machine() -> Any:
    target = llvm.Target.from_triple(_TRIPLE)
    return target.create_target_machine(_CPU, _FEATURES, opt=_SPEED_LEVEL, jit=True)


# A machine that has compiled holds some 350 kB, so all share this one, under the `building` lock.
_compiling_machine = functools.cache(_new_machine)


def _optimised(text: str) -> Any:
    """In a context of its own, as LLVM's shared one never frees a constant."""
    module, machine = llvm.parse_assembly(text, llvm.create_context()), _compiling_machine()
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
def _provide(name: str) -> None:
    """The C library's functions have other names here, as LLVM would rewrite calls to one that it
    knows, such as `pow`, and change the last bit."""
    if name.startswith("c."):
        address = lib.dlsym(lib.dlopen(b"libm.so.6", 2), name[2:].encode())
    else:
        address = lib.pv_wide_routine(name.encode()) or ffi.addressof(lib, name)
    llvm.add_symbol(name, address_of(address))


class Loaded:
    """A module's machine code, which lasts as long as this does."""

    def __init__(self, text: str) -> None:
        named = re.findall(r"^declare [^@]*@((?:pv_|c\.)\w+)", text, re.MULTILINE)
        for name in (*named, "__udivti3", "__umodti3", "__floattidf", "__floatuntidf"):
            _provide(name)
        key = f"{llvm.llvm_version_info} {_TRIPLE} {_SPEED_LEVEL}\n{text}"
        code = cache.remembered(key, lambda: _compiling_machine().emit_object(_optimised(text)))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._code = code  # which the engine does not copy

    def address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))
