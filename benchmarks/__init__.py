"""Every speed target, as a ratio to its peer: `python -m benchmarks [words in a name]`."""
