"""Delegates: any function or method as a callback that C can keep."""
