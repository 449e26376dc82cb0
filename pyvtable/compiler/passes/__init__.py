"""Passes over the IR. pipeline.py gives their order."""
