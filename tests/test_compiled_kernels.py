"""Kernels against the general loop and plain Python, on generated classes, bodies and data."""

import ctypes
import random

import pytest
from host import libc
from support import define

import pyvtable
from pyvtable import (
    Array,
    FunctionPointer,
    Job,
    Ptr,
    Struct,
    addressof,
    compiled,
    each,
    explain,
    i32,
    i64,
    offsetof,
)

KINDS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "f32", "f64"]


def generate(rng):
    """An element class, and a rule whose inherited method calls an overridden one."""
    fields = {f"f{index}": rng.choice(KINDS) for index in range(rng.choice([1, 2, 2, 3, 5, 8]))}
    whole = [name for name, kind in fields.items() if kind[0] != "f"]

    def expression(names, depth):
        if not depth:
            return rng.choice(
                [f"{owner}.{name}" for owner in ("item", "shared") for name in names]
                + ["3", "self.gain", "self.bonus()"]
            )
        return (
            f"({expression(names, depth - 1)} {rng.choice('+-*')} {expression(names, depth - 1)})"
        )

    def statement():
        name = rng.choice(list(fields))
        value = expression(whole if name in whole else fields, rng.randint(1, 2))
        if rng.random() < 0.1:
            value += f" // {expression(whole, 0)}"
        line = f"{rng.choice(['item', 'item', 'shared'])}.{name} = ({value}) % 101"
        return f"if {expression(fields, 1)} > 20: {line}" if rng.random() < 0.3 else line

    declarations = "; ".join(f"{name}: {kind}" for name, kind in fields.items())
    body = "\n        ".join(statement() for _ in range(rng.randint(1, 4)))
    return (
        fields,
        f"""
class Item(Struct):
    {declarations}

class Rule(Struct):
    gain: i32

    @virtual
    @compiled
    def bonus(self) -> i32:
        return 1

    @virtual
    @compiled
    def apply(self, shared: Item, item: Item) -> f64:
        {body}
        return item.f0

class Special(Rule):
    @compiled
    def bonus(self):
        return self.gain + 5
""",
    )


def run(names, route, rows, scenario):
    item, rule = names["Item"], names["Special"]
    items, rules = (
        Array(item, [item(*row) for row in rows]),
        Array(rule, [rule(n % 7) for n in range(len(rows))]),
    )
    shared = items[len(rows) // 2] if "overlap" in scenario else item(*rows[0])
    walked = items[::-2] if "strided" in scenario else items
    if "rewritten" in scenario:
        at, base = offsetof(rule, "bonus"), names["Rule"]()
        for index in (0, len(rows) // 3):
            ctypes.memmove(addressof(rules[index]) + at, addressof(base) + at, 8)
    receivers = rules[: len(walked)] if "many rules" in scenario else None
    results, failure = [], None
    try:
        if route == "python":
            for index, element in enumerate(walked):
                failure = f"at element {index} "
                results.append(
                    (rules[0] if receivers is None else receivers[index]).apply(shared, element)
                )
            failure = None
        else:
            function = names["Rule"].apply
            if route == "general loop":  # by its bare address, which brings no kernel
                kind = FunctionPointer[[names["Rule"], item, item], pyvtable.f64]
                function = kind(
                    ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 3)(
                        kind(function).address
                    )
                )
            job = Job(
                function, rules[0] if receivers is None else each(receivers), shared, each(walked)
            )
            assert ("compiled kernel" in explain(job)) == (route == "kernel")
            results = list(job.run())
    except ZeroDivisionError as error:
        results, failure = [], failure or error.__notes__[0].partition("of")[0]
    return results, failure, list(map(repr, (*items, shared)))


@pytest.mark.parametrize("seed", range(24))
def test_kernel_general_loop_and_python_agree(seed):
    rng = random.Random(seed)
    fields, source = generate(rng)
    native, plain = define(source), define(source, compiled=lambda function: function)
    for _ in range(3):
        rows = [[rng.randint(0, 100) for _ in fields] for _ in range(rng.choice([2, 37, 300]))]
        scenario = [
            each for each in ("overlap", "strided", "rewritten", "many rules") if rng.random() < 0.3
        ]
        expected = run(plain, "python", rows, scenario)
        assert run(native, "kernel", rows, scenario) == expected, (source, scenario)
        assert run(native, "general loop", rows, scenario) == expected, (source, scenario)


def test_an_inherited_method_that_calls_an_override_is_vectorised():
    names = define("""
        class Player(Struct):
            health: i32
            mana: i32
        class Spell(Struct):
            @virtual
            def damage(self) -> i32: ...
            @virtual
            @compiled
            def cast(self, caster: Player, target: Player) -> None:
                target.health -= self.damage()
                caster.mana -= 1
        class Spark(Spell):
            @compiled
            def damage(self):
                return 3
        caster, targets = Player(), Array(Player, 100_003)
        job = Job(Spark().cast, caster, each(targets))
    """)
    names["job"].run()
    assert explain(names["job"]).endswith("a compiled kernel, vectorised")
    assert bytes(names["targets"]) == bytes(names["Player"](-3)) * 100_003
    assert names["caster"].mana == -100_003


def test_a_kernel_sees_what_python_overrides_and_aliasing_pointers_do():
    names = define("""
        class Tally(Struct):
            count: i64
        class Link(Struct):
            tally: Ptr[Tally]
        class Hook(Struct):
            @virtual
            def run(self) -> None:
                total.count *= 2
        @compiled
        def hooked(hook: Hook, tally: Tally, step: i64) -> None:
            tally.count += step
            hook.run()
        @compiled
        def linked(link: Link, tally: Tally) -> None:
            tally.count += 1
            link.tally.count *= 2
        total = Tally()
    """)
    total = names["total"]
    Job(names["hooked"], names["Hook"](), total, each(range(1, 4))).run()
    assert total.count == 22
    Job(names["linked"], each(Array(names["Link"], [names["Link"](total)] * 2)), total).run()
    assert total.count == 94


CHECKED = """
    class Player(Struct):
        health: i32 = 9
        mana: i32 = 1
    class Totals(Struct):
        count: i32
        weight: f64
        large: i64
        unsigned: u64
    TABLE = Array(i32, range(100, 110))
    @compiled
    def body(totals: Totals, table: Const[Array[i32]], index: i64, player: Player) -> f32:
        totals.count += 1
        {}
        return index / 2
"""


@pytest.mark.parametrize(
    ("statement", "poison", "error"),
    [
        ("player.health -= 5", "players[at].health = -(2**31)", OverflowError),
        ("player.health *= player.mana + 1", "players[at].health = 2**30", OverflowError),
        ("totals.count += player.mana", "totals.count = 2**31 - 2 - 2 * at", OverflowError),
        ("totals.large += player.mana", "totals.large = 2**63 - 1 - at", OverflowError),
        ("totals.unsigned += 1", "totals.unsigned = 2**64 - 1 - at", OverflowError),
        ("player.mana += 1; player.mana = 0", "players[at].mana = 2**31 - 1", OverflowError),
        ("totals.count -= player.health", "players[at].health = 2**31 - 1", OverflowError),
        ("player.health = -700 // player.mana", "players[at].mana = 0", ZeroDivisionError),
        ("player.health = index % player.mana", "players[at].mana = 0", ZeroDivisionError),
        ("totals.weight += 0.1 / player.mana", "players[at].mana = 0", ZeroDivisionError),
        ("player.mana = table[player.health]", "players[at].health = 10", IndexError),
        ("player.mana = TABLE[-player.health]", "players[at].health = 2**31 - 1", IndexError),
        ("if player.mana > 1: raise KeyError(index)", "players[at].mana = 2", KeyError),
        ("player.mana = int(math.sqrt(player.health))", "players[at].health = -1", ValueError),
    ],
)
def test_a_vectorised_kernel_raises_at_the_very_element(statement, poison, error):
    def outcomes(decorator):
        names = define(CHECKED.format(statement), compiled=decorator)
        for at in (0, 31, 7777, 9999):
            totals, players = names["Totals"](), Array(names["Player"], 10_000)
            job = Job(names["body"], totals, names["TABLE"][:], each(range(10_000)), each(players))
            assert explain(job).endswith("kernel, vectorised") == (decorator is pyvtable.compiled)
            clean = bytes(job.run()), bytes(players), bytes(totals)
            players[:] = Array(names["Player"], 10_000)
            exec(poison, {"players": players, "totals": totals, "at": at})
            with pytest.raises(error) as caught:
                job.run()
            assert caught.value.__notes__[0].startswith(f"at element {at} ")
            yield clean, bytes(players), bytes(totals)

    assert list(outcomes(pyvtable.compiled)) == list(outcomes(lambda function: function))


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(len(a)): a[i] += b[i]",
        "for i in range(1, len(a)): a[i] = b[i - 1] + 1",
        "for i, x in enumerate(b): total += x; a[i] = x * 3",
        "for i in range(len(a)): a[i] = 1000 // (b[i] - 700)",
        "for i in range(len(a)): a[i] = b[b[i] + 300]",
        "for i, x in enumerate(b):\n        if x == 500: break\n        a[i] -= x",
    ],
)
def test_a_loop_in_a_function_is_vectorised_and_minds_overlap_and_errors(loop):
    source = f"""@compiled\ndef walk(a: Array[i16], b: Array[i16]) -> i64:
    total = 0
    {loop}
    return total"""

    def outcomes(decorator):
        walk = define(source, compiled=decorator)["walk"]
        assert decorator is not pyvtable.compiled or "elements at once" in explain(walk, ir=True)
        for start, other, length in [(0, 1000, 600), (0, 0, 999), (1, 0, 999), (0, 7, 2000)]:
            numbers = Array(pyvtable.i16, [n % 1000 for n in range(2000)])
            try:
                result = walk(numbers[start : start + length], numbers[other : other + length])
            except (ArithmeticError, IndexError) as error:
                result = type(error)
            yield result, list(numbers)

    assert list(outcomes(pyvtable.compiled)) == list(outcomes(lambda function: function))


@libc.function("llabs")
def pointer_at(address: i64) -> Ptr[i32]: ...


class Dial(Struct):
    level: i32


@compiled
def add_level(values: Array[i32], dial: Dial) -> None:
    for i in range(len(values)):
        if values[i] < 0:
            values[i] += dial.level


@compiled
def add_item(values: Array[i32], others: Ptr[i32], index: i64) -> None:
    for i in range(len(values)):
        if values[i] < 0:
            values[i] += others[index]


@pytest.mark.parametrize("count", [64, 1000])
def test_a_loop_reads_no_address_that_no_element_asks_for(count):
    values = Array(i32, [1] * count)
    add_level(values, Dial.at(4096))
    add_item(values, pointer_at(4096), 5)
    assert "elements at once" in explain(add_level, ir=True)
    for dial in (Dial(3), Dial.from_buffer(bytearray([3, 0, 0, 0]))):
        values[10] = -1
        add_level(values, dial)
        assert list(values) == [1] * 10 + [2] + [1] * (count - 11)


@pytest.mark.parametrize("kind", ["i32", "i64", "f32", "f64"])
@pytest.mark.parametrize("count", [64, 333])
def test_pairs_keep_their_index_their_partner_and_the_order_of_a_float_total(kind, count):
    names = define(
        f"""
class Pair(Struct):
    x: {kind}
    y: {kind}

@compiled
def mix(pairs: Array[Pair], others: Array[Pair], table: Array[{kind}]) -> None:
    for i in range(len(pairs)):
        if pairs[i].x < others[i].y:
            pairs[i].x += i
        else:
            pairs[i].y = pairs[i].x + table[int(others[i].x)]

@compiled
def add(total: Ptr[f64], pair: Pair) -> None:
    total.value += pair.x / 3 * 1e9 + pair.y / 7
"""
    )
    Pair, rng = names["Pair"], random.Random(count)
    rows = [[rng.randrange(100) for _ in range(4)] for _ in range(count)]
    pairs, others = (Array(Pair, [Pair(*row[at : at + 2]) for row in rows]) for at in (0, 2))
    names["mix"](pairs, others, Array(getattr(pyvtable, kind), range(0, 200, 2)))
    expected = [(x + i, y) if x < b else (x, x + 2 * a) for i, (x, y, a, b) in enumerate(rows)]
    assert [(pair.x, pair.y) for pair in pairs] == expected

    Job(names["add"], total := Ptr[pyvtable.f64](), each(pairs)).run()
    plain = 0.0
    for x, y in expected:
        plain += x / 3 * 1e9 + y / 7
    assert total.value == plain
