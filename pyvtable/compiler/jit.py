"""From LLVM assembly to code in this process. Loaded code stays, since C may hold its addresses."""

import functools
import re
from typing import Any

import llvmlite.binding as llvm

from pyvtable.core import address_of, ffi, immortalise, lib

IS_X86_64 = llvm.get_process_triple().startswith("x86_64")

# Across the fields of structs, these are slower than scalar code, whatever LLVM reckons.
_NO_GATHER = ",+prefer-no-gather,+prefer-no-scatter"

_RUNTIME = (
    "pv_failures pv_skipping_guards pv_guard_failed_since pv_guard_fail pv_guard_admits "
    "pv_descend pv_poll pv_enter pv_leave"
)


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten() + _NO_GATHER * IS_X86_64,
        opt=3,
        jit=True,
    )


_optimiser_machine = _machine()
_engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
immortalise(_engine)
for _name in _RUNTIME.split():
    llvm.add_symbol(_name, address_of(ffi.addressof(lib, _name)))


@functools.cache
def c_symbol(name: str) -> str:
    """A name for a function of the C library. LLVM would rewrite calls to one that it knows, such
    as `pow`, and change the last bit."""
    library = lib.dlopen(b"libm.so.6", 2)
    llvm.add_symbol(f"pv_c_{name}", address_of(lib.dlsym(library, name.encode())))
    return f"pv_c_{name}"


class Code:
    """One module, optimised and loaded."""

    def __init__(self, text: str) -> None:
        self.module = module = llvm.parse_assembly(text)
        module.triple, module.data_layout = llvm.get_process_triple(), str(_engine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.slp_vectorization = True
        builder = llvm.create_pass_builder(_optimiser_machine, tuning)
        builder.getModulePassManager().run(module, builder)
        self.is_vectorised = bool(re.search(r"^vector\.body", str(module), re.MULTILINE))
        _engine.add_module(module)
        _engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(_engine.get_function_address(symbol))

    def listing(self) -> str:
        return str(_optimiser_machine.emit_assembly(self.module.clone()))
