"""`@compiled`: Python functions as machine code that gives Python's answer, or raises.

It works in stages. `read` makes blocks of a function's bytecode, `lowering` types them into the IR
of ir.py, `passes` work out what each integer needs and what can be vectorised, and `llvm` makes and
loads the code. build.py runs them. Only decorator.py is imported before the first compilation.
"""
