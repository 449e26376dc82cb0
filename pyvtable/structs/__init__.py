"""Struct classes, their slots, arrays of them, and casts between them."""
