"""Classes declared in Python and extended in C. One job runs C, compiled and Python subclasses."""

import subprocess
import tempfile
from abc import abstractmethod
from pathlib import Path

from pyvtable import (
    Job,
    Library,
    PolyArray,
    Struct,
    c_header,
    compiled,
    const,
    each,
    explain,
    f32,
    get_include,
    i64,
    virtual,
)


class Signal(Struct):
    level: f32
    steps: i64 = 0


class Effect(Struct):
    @virtual
    @const
    @abstractmethod
    def apply(self, signal: Signal) -> None: ...


class Clip(Effect):
    limit: f32


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows keeps a DLL
    Path(folder, "effects.h").write_text(c_header(Clip))
    source, built = Path(__file__).with_name("plugin.c"), Path(folder, "plugin.so")
    flags = ["-O3", "-shared", "-fPIC", f"-I{folder}", f"-I{get_include()}"]
    subprocess.run(["cc", *flags, source, "-o", built], check=True)
    plugin = Library(built)


class PluginClip(Clip):
    @plugin.function("clip_apply")
    def apply(self, signal: Signal) -> None: ...


class Gain(Effect):
    factor: f32

    @compiled
    def apply(self, signal: Signal) -> None:
        signal.level *= self.factor
        signal.steps += 1


class Meter(Effect):
    def apply(self, signal: Signal) -> None:
        print(f"level {signal.level} after {signal.steps} steps")


effects = PolyArray(Effect, [Gain(2), Gain(3), PluginClip(5), PluginClip(4), Meter()])
job = Job(Effect.apply, each(effects), Signal(1))
job.run()
print(explain(job))
