"""Views and their owners, as Python's slower paths see them. native/owner.h has the rules."""
