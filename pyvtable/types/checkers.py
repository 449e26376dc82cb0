"""Only type checkers import this, and they read checkers.pyi. `lint-imports` needs the file."""
