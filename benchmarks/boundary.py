"""Everyday operations between Python and C, beside the fastest of ctypes and cffi's two modes."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks import bindings
from benchmarks.bindings import LENGTH
from benchmarks.harness import Result, benchmark, race_all, repeated

TIMES = 10_000
TOOLS = {
    "pyvtable": bindings.in_pyvtable,
    "ctypes": bindings.in_ctypes,
    "cffi, ABI mode": bindings.in_cffi_abi,
    "cffi, API mode": bindings.in_cffi_api,
}


class Row(NamedTuple):
    """A peer's statement is ours unless it is given."""

    work: str
    ours: str
    ctypes: str = ""
    cffi: str = ""
    units: int = 1  # in one statement
    within: float | None = None
    headline: str = ""


FIELDS = [
    Row("Reading a field", "p.health", headline="Reading a field"),
    Row("Writing a field", "p.health = 7"),
    Row("Reading a float field", "team.rating"),
    Row("A field of an embedded struct", "team.leader.health"),
    Row("Assigning an embedded struct", "team.leader = p", cffi="team.leader = by_value"),
    Row("A field through a pointer", "team.rival.health", "team.rival[0].health"),
    Row("Storing a pointer", "team.rival = p", "team.rival = to_p", within=1.5),
    Row("Reading a `str` field", "team.name", "team.name.decode()", "string(team.name).decode()"),
    Row(
        "Writing a `str` field",
        "team.name = 'blues'",
        "team.name = 'blues'.encode()",
        "team.name = kept = new(Text, 'blues'.encode())",
    ),
    Row("Reading a bit-field", "team.wins"),
    Row("Writing a bit-field", "team.wins = 3"),
    Row("Reading an enum field", "team.colour"),
    Row("Writing an enum field", "team.colour = GREEN"),
    Row("An element of an array field", "team.scores[2]"),
    Row("Writing an element of an array field", "team.scores[2] = 7"),
    Row("Storing a function pointer", "team.rule = pointer", within=1.5),
]

ARRAYS = [
    Row("An array's element", "numbers[3]"),
    Row("Writing an array's element", "numbers[3] = 7"),
    Row("A field of an array's element", "players[3].health"),
    Row("Walking an array of numbers", "for n in numbers: pass", units=LENGTH),
    Row("Walking an array of structs", "for each in players: each.health", units=LENGTH),
    Row("A field through a `PolyArray` handle", "handle.health"),
    Row("Walking a `PolyArray`", "for each in mixed: each.health", units=LENGTH),
    Row("Making a struct", "Player(1, 2)", cffi="new(Player, [1, 2])", headline="Making a struct"),
    Row("Making an array", f"Array(i32, {LENGTH})", "Numbers()", "new(Numbers)"),
    Row("A cast to another struct", "ref_to_ref(p, Pair)", "cast(to_p, Pair)", "cast(Pair, p)"),
    Row("A struct's size", "sizeof(p)", cffi="sizeof(by_value)"),
    Row("Copying a struct", "copy(p)", "Player.from_buffer_copy(p)", "new(Player, by_value)"),
    Row("A struct's address", "addressof(p)", cffi="int(cast(Address, p))"),
    Row(
        "A struct at an address",
        "Player.at(address)",
        "Player.from_address(address)",
        "cast(Player, address)",
    ),
    Row(
        "A struct in a buffer", "Player.from_buffer(buffer)", cffi="from_buffer(Players, buffer)[0]"
    ),
    Row("An element through a pointer", "cursor[3]"),
    Row("Writing an element through a pointer", "cursor[3] = 7"),
    Row("The same read, in our own array", "own_cursor[3]", *["cursor[3]"] * 2),
    Row("A struct's field, by index through a pointer", "to_players[3].health"),
    Row("Bytes at an address", "bytes_at(letters, 5)", "letters[:5]", "unpack(letters, 5)"),
    Row("Bytes up to a NUL", "bytes_at(letters)", "string_at(letters)", "string(letters)"),
    Row(
        "Text at an address",
        "text_at(letters)",
        "string_at(letters).decode()",
        "string(letters).decode()",
    ),
]

CALLS = [
    Row("A call with two integers", "add(1, 2)", headline="A call with two integers"),
    Row("A call with two structs", "heal(p, q)", "heal(by_p, to_q)"),
    Row("A struct by value, in and out", "stronger(p)", cffi="stronger(by_value)"),
    Row(
        "A call that returns a pointer",
        "leader_of(team)",
        "leader_of(to_team)",
        headline="A call that returns a pointer",
    ),
    Row("A call with `bytes` as text", "length_of(b'hello')"),
    Row("A call with a `str`", "length_of('hello')", *["length_of('hello'.encode())"] * 2),
    Row(
        "A call that returns a `str`",
        "greeting()",
        "greeting().decode()",
        "string(greeting()).decode()",
    ),
    Row(
        "A call with a small buffer",
        "first_byte(buffer)",
        "first_byte(byref(char.from_buffer(buffer)))",
        "first_byte(from_buffer(buffer))",
    ),
    Row(
        "A call with a NumPy array",
        "total(values)",
        "total(byref(double.from_buffer(values)), len(values))",
        "total(from_buffer(Doubles, values), len(values))",
        headline="A call with a NumPy array",
    ),
    Row("A call with an enum, in and out", "next_colour(GREEN)"),
    Row(
        "A call with a new out-parameter",
        "out = Ptr[i32](); halve(8, out); out.value",
        "out = c_int(); halve(8, byref(out)); out.value",
        "out = new(Int); halve(8, out); out[0]",
    ),
    Row("A variadic call", "add_all(2, 3, 4)", cffi="add_all(2, cast(Int32, 3), cast(Int32, 4))"),
    Row("A call through a function pointer", "pointer(1, 2)"),
    Row("A call through a function-pointer field", "team.rule(1, 2)"),
    Row("A virtual call", "actor.power(1)", "actor.power(to_actor, 1)", "actor.power(actor, 1)"),
    Row("Firing a delegate from Python", "delegate(1, 2)"),
    Row(
        "Passing a Python function to C",
        "with_numbers(function, 0)",
        "with_numbers(Rule(function), 0)",
        "with_numbers(callback(Rule, function), 0)",
    ),
]

CALLBACKS = [
    Row("A callback with two integers", "with_numbers(on_numbers, 1000)", units=1000, within=1.3),
    Row(
        "The same in a delegate",
        "with_numbers(delegate, 1000)",
        *["with_numbers(on_numbers, 1000)"] * 2,
        units=1000,
        within=1.3,
    ),
    Row(
        "A callback with two structs, updating a field",
        "with_players(on_players, p, q, 1000)",
        "with_players(on_players, by_p, to_q, 1000)",
        units=1000,
        headline="A callback with two structs",
    ),
    Row("The same with C's own structs", "with_own_players(on_players, 1000)", units=1000),
    Row("A callback with a `str`", "with_text(on_text, 1000)", units=1000),
]


@functools.cache
def names_in(tool: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    return tool()


def timed(statement: str, tool: Callable[[], dict[str, Any]], units: int) -> Callable[[], object]:
    names = names_in(tool)
    used = {name: names[name] for name in re.findall(r"\w+", statement) if name in names}
    return repeated(statement, TIMES // units, **used)


def measure(rows: list[Row]) -> Iterator[Result]:
    for row in rows:
        statements = row.ours, row.ctypes or row.ours, *[row.cffi or row.ours] * 2
        works = [timed(*pair, row.units) for pair in zip(statements, TOOLS.values(), strict=True)]
        ours, *peers = race_all(works, TIMES, seconds=1)
        best, peer = min(zip(peers, list(TOOLS)[1:], strict=True))
        headline = row.headline and f"{row.headline}, beside {peer.partition(',')[0]}"
        faster = None if row.within else 1
        yield Result(row.work, peer, (ours, best), faster, row.within, headline=headline)


@benchmark
def fields() -> Iterator[Result]:
    return measure(FIELDS)


@benchmark
def arrays() -> Iterator[Result]:
    return measure(ARRAYS)


@benchmark
def calls() -> Iterator[Result]:
    return measure(CALLS)


@benchmark
def callbacks() -> Iterator[Result]:
    return measure(CALLBACKS)


@benchmark
def beside_nanobind() -> Iterator[Result]:
    rows = [
        Row(
            "A call with two integers", "add(1, 2)", within=1.5, headline="A call, beside nanobind"
        ),
        Row("A call with two structs", "heal(p, q)", within=1.5),
        Row("Making a struct", "Player(1, 2)", within=2),
    ]
    for row in rows:
        works = [timed(row.ours, tool, 1) for tool in (bindings.in_pyvtable, bindings.in_nanobind)]
        ours, theirs = race_all(works, TIMES, seconds=1)
        yield Result(row.work, "nanobind", (ours, theirs), within=row.within, headline=row.headline)
    names_in.cache_clear()  # or nanobind reports its objects as leaked
