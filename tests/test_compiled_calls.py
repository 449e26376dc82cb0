"""Compiled code among C and Python: slots, pointers, callbacks and errors."""

import ctypes
import inspect
import random
import subprocess
import sys
import traceback

import numpy as np
import pytest
from host import Handler, cast_from_c, fire, fire_on_thread, keep, last, qsort, set_slot, sum_over
from support import TESTS, c_library, define, interrupt_script, run_script
from test_layout import SCALARS, generate, scramble

from pyvtable import (
    Array,
    ByValue,
    CompileError,
    Const,
    FunctionPointer,
    Job,
    Ptr,
    Struct,
    UnboundError,
    compiled,
    const,
    each,
    explain,
    i32,
    virtual,
)
from pyvtable.spells import CastJob, Fireball, LifeSteal, Player, Spell


class Meteor(Fireball):
    @compiled
    def cast(self, caster, target):
        super().cast(caster, target)
        target.mana -= 1


class Comet(Meteor):
    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        super().cast(caster, target)
        Spell.cast(self, caster, target)


class Curse(Comet):
    def cast(self, caster, target):
        super().cast(caster, target)
        target.health //= target.mana + 1


class Wand(Struct):
    spell: Ptr[Spell]

    @virtual
    @const
    @compiled
    def charges(self) -> i32:
        return 1

    @virtual
    @compiled
    def wave(self, caster: Player, target: Player) -> None:
        for _ in range(self.charges()):
            self.spell.cast(caster, target)
        caster.health += 1


@pytest.mark.parametrize(
    ("spell", "after"),
    [
        (Fireball(1, 10), (-1, -10, 5)),
        (Meteor(1, 10), (-1, -10, 4)),
        (Comet(1, 10), (-2, -10, 4)),
        (Curse(1, 10), (-2, -2, 4)),
    ],
)
@pytest.mark.parametrize(
    "call", [cast_from_c, lambda s, *ps: s.cast(*ps), lambda s, *ps: Wand(s).wave(*ps)]
)
def test_one_slot_three_languages(spell, after, call):
    caster, target = Player(), Player(0, 5)
    call(spell, caster, target)
    assert (caster.mana, target.health, target.mana) == after


def test_a_subclass_defined_after_its_caller_was_compiled_is_reached():
    Wand(Spell()).wave(Player(), Player())

    class Staff(Wand):
        def charges(self):
            return 3

    class Rod(Wand):
        @compiled
        def charges(self):
            return 2

    targets = Array(Player, 2)
    for wand in (Staff(Fireball(0, 1)), Rod(Fireball(0, 10))):
        Job(wand.wave, Player(), each(targets)).run()
    assert [target.health for target in targets] == [-23, -23]


def test_an_exception_under_compiled_frames_stops_them_all():
    caster = Player()
    with pytest.raises(ZeroDivisionError):
        Wand(Curse(1, 10)).wave(caster, Player())
    assert caster == Player(0, -2)
    spell = Spell()
    set_slot(spell, None)
    with pytest.raises(UnboundError, match=r"Spell\.cast"):
        Wand(spell).wave(caster, caster)
    with pytest.raises(AttributeError, match="None"):
        Wand().wave(caster, caster)


class Unlucky(Exception):
    def __init__(self, number, *, hint):
        super().__init__(number)
        self.hint = hint


@compiled
def picky(value: i32) -> i32:
    if value == 13:
        raise Unlucky(value, hint="skip it")
    return value


@compiled
def relay(handler: Handler, value: i32) -> i32:
    return handler(value) + 100


def test_the_caller_gets_the_real_exception_with_the_users_line():
    for route in (lambda: picky(13), lambda: sum_over(picky, 99), lambda: relay(picky, 13)):
        with pytest.raises(Unlucky) as caught:
            route()
        lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.name == "picky"]
        assert (caught.value.args, caught.value.hint) == ((13,), "skip it")
        assert 'raise Unlucky(value, hint="skip it")' in lines
    assert last() == -1
    assert sum_over(picky, 4) == 6


def test_with_no_guard_a_failure_is_reported_once_and_stops_its_callers(unraisable):
    @compiled
    def outer(value: i32) -> i32:
        return relay(picky, value) + 1

    keep(Handler(outer, error=-5))
    assert (fire_on_thread(13), fire_on_thread(1)) == (-5, 102)
    assert [type(error) for error in unraisable] == [Unlucky]


def test_a_failure_that_python_handles_does_not_stop_compiled_code():
    def forgiving(value):
        with pytest.raises(Unlucky):
            picky(13)
        return value

    assert relay(forgiving, 1) == 101


def test_a_compiled_function_goes_wherever_a_c_one_does():
    @compiled
    def descending(a: Const[Ptr[i32]], b: Ptr[i32]) -> i32:
        return b.value - a.value

    numbers = Array(i32, [1, 3, 2])
    qsort(numbers, 3, 4, descending)
    assert list(numbers) == [3, 2, 1]
    keep(picky)
    assert fire(5) == 5


def test_it_needs_no_gil_and_never_compiles_on_a_call_from_c():
    script = """
        import ctypes
        from host import keep, library
        @compiled
        def handler(value: i32) -> i32:
            return value + 1
        keep(handler)
        print(ctypes.PyDLL(library.name).fire_on_thread(1))  # PyDLL holds the GIL throughout
    """
    assert run_script(script) == "2"


def test_numba_cfuncs_are_function_pointers():
    import numba

    assert relay(numba.cfunc("int32(int32)")(lambda x: -x), 1) == 99


def test_an_assert_that_pytest_has_rewritten_still_raises():
    @compiled
    def positive(value: i32) -> None:
        assert value > 0

    positive(1)
    with pytest.raises(AssertionError):
        positive(0)


def test_a_compile_error_shows_file_line_source_and_remedy():
    class Vandal(Wand):
        @compiled
        def charges(self):
            self.spell.mana_cost = 0
            return 0

    with pytest.raises(CompileError) as caught:
        Vandal()
    line = inspect.unwrap(Vandal.charges).__code__.co_firstlineno + 2
    problem, place, source = str(caught.value).splitlines()
    assert "read-only" in problem and "copy.copy" in problem
    assert place == f'  File "{__file__}", line {line}, in Vandal.charges'
    assert source.strip() == "self.spell.mana_cost = 0"


def test_nothing_is_sliced():
    @compiled
    def shelve(shelf: Array[Spell], spell: Spell) -> None:
        shelf[0] = spell

    shelf = Array(Spell, 1)
    shelve(shelf, Spell(4))
    with pytest.raises(TypeError, match="slice"):
        shelve(shelf, Fireball(5))
    assert shelf[0] == Spell(4)


def test_a_local_of_a_class_whose_method_is_being_compiled():
    class Counter(Struct):
        count: i32

        @virtual
        @compiled
        def after(self, steps: i32) -> "ByValue[Counter]":
            return Counter(self.count + 1).after(steps - 1) if steps else self

    assert Counter(1).after(3).after(1).count == 5


def test_structs_pass_by_value_between_c_and_compiled_code():
    rng = random.Random(5)
    shapes, text = generate(rng, 40, most_fields=3, pointers=False)
    leads = [["double"] * rng.randint(0, 8) + ["int8_t"] * rng.randint(0, 6) for _ in shapes]
    for (cls, _), lead in zip(shapes, leads, strict=True):
        name, values = cls.__name__, [f"a{i}" for i in range(len(lead))]
        declared = ", ".join(
            [*(f"{t} {v}" for t, v in zip(lead, values, strict=True)), f"{name} s", f"{name} t"]
        )
        text += (
            f"{name} pick{name}({declared}) "
            f"{{ return {' + '.join([*values, '0'])} == {-len(lead)} ? t : s; }}\n"
        )
    library = ctypes.CDLL(c_library(text).name)
    for (cls, _), lead in zip(shapes, leads, strict=True):
        kinds = [*(SCALARS[each] for each in lead), ByValue[cls], ByValue[cls]]
        pick = FunctionPointer[kinds, ByValue[cls]].at(getattr(library, f"pick{cls.__name__}"))
        declared = ", ".join(f"a{i}: kinds[{i}]" for i in range(len(kinds)))
        passed = ", ".join(f"a{i}" for i in range(len(kinds)))
        source = f"@compiled\ndef forward({declared}) -> kinds[-1]:\n    return pick({passed})"
        first, second = pair = Array(cls, 2)
        scramble(rng, np.asarray(pair))
        assert (
            define(source, kinds=kinds, pick=pick)["forward"](*[-1] * len(lead), first, second)
            == second
        )


@pytest.mark.parametrize("call", ["return forever(n + 1)", "return pointer[0](n) + 1"])
def test_endless_recursion_raises_on_any_thread(call):
    script = f"""
        import threading
        pointer = Array(FunctionPointer[[i64], i64], 1)
        @compiled
        def forever(n: i64) -> i64:
            {call}
        pointer[0] = forever
        def attempt():
            try:
                Job(forever, each(range(5))).run()
            except RecursionError as error:
                print(error.__notes__[0][:12])
        attempt()
        threading.stack_size(1 << 18)
        threading.Thread(target=attempt).start()
    """
    assert run_script(script, may_linger=True).splitlines() == ["at element 0"] * 2


@pytest.mark.parametrize("loop", ["while n >= 0:", "for _ in range(2**62):"])
@pytest.mark.parametrize("route", ["spin(1)", "Job(spin, each(range(9))).run()"])
def test_ctrl_c_stops_an_endless_compiled_loop(loop, route):
    script = f"""
        @compiled
        def spin(n: i64) -> i64:
            if n < 0:
                return 0
            {loop}
                n = (n * n + 1) % 1009
            return n
        Job(spin, each(range(-9, 0))).run()
        try:
            print("started")
            {route}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script) == "interrupted"


def test_without_llvmlite_the_error_gives_the_install_command():
    script = """
        import sys
        sys.modules["llvmlite"] = None
        @compiled
        def one() -> i32:
            return 1
        print(Random(1).random() < 1)
        try:
            one()
        except ImportError as error:
            print(error)
    """
    assert run_script(script).endswith(
        'True\n@compiled needs llvmlite. In a clone of pyvtable, run: pip install ".[compiled]"'
    )


def test_explain_shows_layout_slots_and_kernels():
    assert explain(Meteor).splitlines() == [
        "Meteor: 24 bytes, aligned to 8",
        "offset  size",
        "     0     4  mana_cost: i32",
        "     4     4  (padding)",
        "     8     8  cast: slot -> Meteor.cast(Meteor, Player, Player) -> None: compiled",
        "    16     4  damage: i32",
        "    20     4  (padding)",
    ]
    spell, targets = LifeSteal(), Array(Player, 9)
    assert "the batch kernel that the C function ships" in explain(
        CastJob(spell, Player(), targets)
    )
    assert "caster and target overlap" in explain(CastJob(spell, targets[0], targets))
    assert "Python function ships no kernel" in explain(CastJob(Curse(), Player(), targets))
    assert "calls through a pointer or into C" in explain(CastJob(Meteor(), Player(), targets))
    assert explain(Handler(abs)) == "abs(i32) -> i32: Python"
    set_slot(spell, None)
    assert "slot -> NULL" in explain(spell)


def test_explain_from_the_shell():
    command = [
        sys.executable,
        "-m",
        "pyvtable",
        "explain",
        "--assembly",
        "test_compiled_calls:picky",
    ]
    output = subprocess.check_output(command, cwd=TESTS, text=True)
    assert output.startswith("picky(i32) -> i32: compiled\n")
    assert "\tret" in output
