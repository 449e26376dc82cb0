"""From a function's blocks to typed IR. All of Python's meaning is decided here.

A module calls those above it only through the abstract methods of `Frame`, which body.py supplies.
"""
