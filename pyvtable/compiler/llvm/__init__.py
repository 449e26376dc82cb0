"""From the IR to machine code in this process."""
