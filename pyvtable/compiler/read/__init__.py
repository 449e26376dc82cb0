"""From bytecode to blocks of instructions that are the same on every version of Python."""
