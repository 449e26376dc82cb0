"""`@compiled`: Python functions as machine code.

Numba reads a function's bytecode into its IR (frontend.py), and its LLVM optimises and loads the
result (jit.py). The typing and lowering between the two are ours, because Numba's own differ from
Python in ways that raise nothing: here an operation either matches Python or is a CompileError.
Only decorator.py is imported before the first compilation.
"""
