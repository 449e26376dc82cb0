"""Builds device.c and binds it, for audio.py and asyncio_events.py."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from pyvtable import Array, Library, f32, i32, i64

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows keeps a DLL
    source, built = Path(__file__).with_suffix(".c"), Path(folder, "device.so")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-pthread", source, "-o", built], check=True)
    library = Library(built)


@library.function
def start_audio(fill: Callable[[Array[f32]], None]) -> None: ...


@library.function
def start_sensor(on_reading: Callable[[i32], None]) -> None: ...


@library.function
def blocks_played() -> i64:
    raise NotImplementedError


@library.function
def peak_level() -> f32:
    raise NotImplementedError


@library.function
def stop() -> None: ...
