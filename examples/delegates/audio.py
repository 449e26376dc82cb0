"""A C thread pulls audio from a compiled oscillator, and goes on while Python holds the GIL."""

import math
import sys
import time

import device

from pyvtable import Array, Delegate, Struct, compiled, f32, f64, release


class Oscillator(Struct):
    frequency: f64
    volume: f64
    phase: f64 = 0

    @compiled
    def fill(self, samples: Array[f32]) -> None:
        for index in range(len(samples)):
            samples[index] = self.volume * math.sin(self.phase)
            self.phase = (self.phase + math.tau * self.frequency / 48_000) % math.tau


source = Delegate[[Array[f32]], None](Oscillator(440, volume=0.5).fill)
device.start_audio(source)

sys.setswitchinterval(60)  # so that no other thread gets the GIL during this loop
before, end = device.blocks_played(), time.monotonic() + 0.3
while time.monotonic() < end:
    pass
played = device.blocks_played() - before

device.stop()
release(source)
print(f"{played} blocks played while Python held the GIL, peaking at {device.peak_level():.2f}")
