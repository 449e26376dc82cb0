"""Signatures, function pointers, callbacks and C libraries."""
