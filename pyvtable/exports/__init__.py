"""Shared libraries that need no Python."""
