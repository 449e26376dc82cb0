"""A pickle that is cut short or has wrong bytes raises, or gives objects that are safe to use."""

import os
import pickle

import numpy as np
import pytest
from stored_classes import Party
from support import run_script

from pyvtable import Array, Array2D, CStr, f32

TRIALS = int(os.environ.get("PYVTABLE_TEST_PROGRAMS", "40")) * 50

FUZZ = """
    import faulthandler, gc, pickle, pickletools, random
    import stored_classes
    from support import TESTS, peak_memory
    faulthandler.enable()
    faulthandler.dump_traceback_later({trials} / 20, exit=True)

    class Either(Struct, union=True):
        number: i64
        text: CStr

    class World(Struct):
        either: Either
        names: Array[CStr] = field(length=2)
        rows: List[List[f64]] = field()
        places: Dict[tuple[i32, i32], stored_classes.Player] = field()

    made = stored_classes.make_everything()
    world = World(Either(text="a"), ["b", "c"], [[1, 2], []], {{(1, 2): made[0].leader}})
    samples = [path.read_bytes() for path in sorted(TESTS.glob("stored/*.pickle"))]
    samples += [pickle.dumps((world, made[0].members[::-1]), protocol) for protocol in (4, 5)]
    before, rng, opened = peak_memory(), random.Random(0), 0

    def values_in(sample):
        # Python's own unpickler is not under test, so its opcodes and lengths stay.
        steps = list(pickletools.genops(sample))
        for (op, value, start), (_, _, end) in zip(steps, steps[1:]):
            if op.name.startswith(("BININT", "BINFLOAT")):
                yield range(start + 1, end)
            elif isinstance(value, (bytes, bytearray, str)) and value:
                yield range(end - len(value), end)

    places = [list(values_in(sample)) for sample in samples]
    for trial in range({trials}):
        damaged = bytearray(samples[which := trial % len(samples)])
        for _ in range(rng.choice([1, 1, 2])):
            at = rng.choice(rng.choice(places[which]))
            damaged[at] = rng.choice([0, 1, 2, 127, 255, damaged[at] ^ 1 << rng.randrange(8)])
        try:
            loaded = pickle.loads(damaged[: rng.randrange(len(damaged) * 20)])
        except Exception:
            continue
        opened += 1
        for use in (repr, pickle.dumps, lambda x: x == pickle.loads(damaged)):
            try:
                use(loaded)
            except Exception:
                pass
    gc.collect()
    growth = peak_memory() - before
    print(opened > {trials} / 100, growth < 1 << 30)
"""


def test_damage_neither_crashes_nor_hangs_nor_fills_memory():
    assert run_script(FUZZ.format(trials=TRIALS)) == "True True"


@pytest.mark.parametrize("make", [lambda: Party.__new__(Party), lambda: Array(CStr, 3)])
def test_bytes_never_become_a_pointer(make):
    function, arguments, (schema, data, *rest), *_, fill = make().__reduce_ex__(4)
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        fill(function(*arguments), (schema, b"\1" * len(data), *rest))


@pytest.mark.parametrize("shape", [(2, 300), (-2, -3)])
def test_a_matrix_never_outgrows_its_elements(shape):
    function, (spec, elements, _) = Array2D.from_buffer(f32, np.zeros((2, 3), "f4")).__reduce_ex__(
        4
    )
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        function(spec, elements, shape)
