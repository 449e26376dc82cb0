"""A LADSPA effect: a chain of filters. Try it with:

pyvtable export tone && applyplugin in.wav out.wav ./libtone.so tone 2000 4
"""

import math
from abc import abstractmethod
from collections.abc import Callable

from pyvtable import (
    Array,
    Const,
    CStr,
    Ptr,
    Struct,
    VoidPtr,
    addressof,
    amend,
    bind_header,
    c_int,
    c_ulong,
    compiled,
    export,
    f32,
    f64,
    field,
    give,
    table_of,
    virtual,
)

c = bind_header("ladspa.h")


class Filter(Struct):
    @virtual
    @compiled
    def tune(self, cutoff: f64, drive: f64) -> None:
        """The cutoff is a part of the sample rate."""

    @virtual
    @compiled
    def reset(self) -> None: ...

    @virtual
    @abstractmethod
    def process(self, samples: Array[f32]) -> None: ...


class LowPass(Filter):
    weight: f64 = 1
    level: f64 = 0

    @compiled
    def reset(self) -> None:
        self.level = 0

    @compiled
    def tune(self, cutoff: f64, drive: f64) -> None:
        self.weight = 1 - math.exp(-2 * math.pi * cutoff)

    @compiled
    def process(self, samples: Array[f32]) -> None:
        level, weight = self.level, self.weight
        for i in range(len(samples)):
            level += weight * (samples[i] - level)
            samples[i] = level
        self.level = level


class RumbleFilter(LowPass):
    """Takes away what lies far below the cutoff."""

    @compiled
    def tune(self, cutoff: f64, drive: f64) -> None:
        super().tune(cutoff / 100, drive)

    @compiled
    def process(self, samples: Array[f32]) -> None:
        level, weight = self.level, self.weight
        for i in range(len(samples)):
            level += weight * (samples[i] - level)
            samples[i] -= level
        self.level = level


class Overdrive(Filter):
    gain: f64 = 1

    @compiled
    def tune(self, cutoff: f64, drive: f64) -> None:
        self.gain = drive

    @compiled
    def process(self, samples: Array[f32]) -> None:
        gain = self.gain
        for i in range(len(samples)):
            driven = gain * samples[i]
            samples[i] = driven / (1 + abs(driven))


PORTS = CUTOFF, DRIVE, INPUT, OUTPUT = range(4)


class Tone(Struct):
    rate: f64
    filters: Array[Ptr[Filter]]
    ports: Array[VoidPtr] = field(length=len(PORTS))

    @staticmethod
    @compiled
    def instantiate(descriptor: Const[c.LADSPA_Descriptor], rate: c_ulong) -> VoidPtr:
        return addressof(give(Tone(rate, [RumbleFilter(), Overdrive(), LowPass()])))

    @compiled
    def connect_port(self, port: c_ulong, memory: VoidPtr) -> None:
        self.ports[port] = memory

    @compiled
    def activate(self) -> None:
        for each in self.filters:
            each.reset()

    @compiled
    def run(self, count: c_ulong) -> None:
        cutoff = Array.at(f32, self.ports[CUTOFF], 1)[0]
        drive = Array.at(f32, self.ports[DRIVE], 1)[0]
        samples = Array.at(f32, self.ports[OUTPUT], count)
        samples[:] = Array.at(f32, self.ports[INPUT], count)
        for each in self.filters:
            each.tune(cutoff / self.rate, drive)
            each.process(samples)

    @compiled
    def cleanup(self) -> None: ...


# The header calls an instance `void *`, and does not say that `cleanup` ends it.
amend(c.LADSPA_Descriptor, "connect_port", type=Callable[[Tone, c_ulong, VoidPtr], None])
amend(c.LADSPA_Descriptor, "activate", "cleanup", type=Callable[[Tone], None])
amend(c.LADSPA_Descriptor, "run", type=Callable[[Tone, c_ulong], None])
amend(c.LADSPA_Descriptor, "cleanup", destructor=True)

CONTROL, AUDIO = c.LADSPA_PORT_CONTROL, c.LADSPA_PORT_AUDIO
IN, OUT = c.LADSPA_PORT_INPUT, c.LADSPA_PORT_OUTPUT
BOUNDED = c.LADSPA_HINT_BOUNDED_BELOW | c.LADSPA_HINT_BOUNDED_ABOVE | c.LADSPA_HINT_DEFAULT_MIDDLE
RANGES = (BOUNDED, 20, 8000), (BOUNDED, 0, 10), (0, 0, 0), (0, 0, 0)
DESCRIPTOR = table_of(
    c.LADSPA_Descriptor,
    Tone,
    UniqueID=1,
    Label="tone",
    Name="Tone and overdrive",
    Maker="pyvtable",
    Copyright="None",
    Properties=c.LADSPA_PROPERTY_HARD_RT_CAPABLE,
    PortCount=len(PORTS),
    PortDescriptors=Array(c_int, [IN | CONTROL, IN | CONTROL, IN | AUDIO, OUT | AUDIO]),
    PortNames=Array(CStr, ["Cutoff (Hz)", "Drive", "Input", "Output"]),
    PortRangeHints=Array(
        c.LADSPA_PortRangeHint, [c.LADSPA_PortRangeHint(*each) for each in RANGES]
    ),
)


@export
@compiled
def ladspa_descriptor(index: c_ulong) -> Const[c.LADSPA_Descriptor] | None:
    return DESCRIPTOR if index == 0 else None
