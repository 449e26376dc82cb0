"""peers/boundary.h, bound by each tool. Each function gives the names that its statements use."""

import copy
import ctypes
import enum
import importlib.util
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cffi
import nanobind
import numpy as np

import pyvtable as pv
from benchmarks.harness import FOLDER, PEERS, build
from pyvtable import Array, Borrowed, ByValue, Const, CStr, Ptr, Struct, VoidPtr, f64, i32, usize

LENGTH = 100


class Colour(enum.IntEnum):
    RED = 0
    GREEN = 1
    BLUE = 2


def on_numbers(a: Any, b: Any) -> Any:
    return a


def on_players(one: Any, other: Any) -> None:
    other.health += one.mana


def on_text(text: str) -> None:
    pass


def common() -> dict[str, Any]:
    return {"values": np.ones(4), "buffer": bytearray(8), "GREEN": Colour.GREEN}


def in_pyvtable() -> dict[str, Any]:
    function = pv.Library(build("boundary.c")).function
    Rule = pv.FunctionPointer[[i32, i32], i32]

    class Player(Struct):
        health: i32
        mana: i32

    class Pair(Struct):
        first: i32
        second: i32

    class Team(Struct):
        leader: Player
        rival: Ptr[Player]
        name: CStr
        scores: Array[i32] = pv.field(length=4)
        colour: Colour
        rating: f64
        rule: Rule
        losses: pv.u32 = pv.field(bits=5)
        wins: pv.u32 = pv.field(bits=7)

    class Actor(Struct):
        level: i32

        @pv.virtual
        @function
        def power(self, bonus: i32) -> i32: ...

    OnPlayers, OnText = pv.FunctionPointer[[Player, Player], None], pv.FunctionPointer[[CStr], None]

    @function
    def add(a: i32, b: i32) -> i32: ...
    @function
    def heal(healer: Player, patient: Player) -> None: ...
    @function
    def stronger(player: ByValue[Player]) -> ByValue[Player]: ...
    @function
    def leader_of(team: Team) -> Player: ...
    @function
    def length_of(text: CStr) -> usize: ...
    @function
    def greeting() -> CStr: ...
    @function
    def some_numbers() -> Ptr[i32]: ...
    @function
    def some_letters() -> Ptr[pv.c_char]: ...
    @function
    def add_all(count: i32, *numbers: object) -> i32: ...
    @function
    def first_byte(bytes: Const[VoidPtr]) -> i32: ...
    @function
    def total(values: Const[Array[f64]]) -> f64: ...
    @function
    def next_colour(colour: Colour) -> Colour: ...
    @function
    def halve(number: i32, half: Ptr[i32]) -> None: ...
    @function
    def with_numbers(callback: Borrowed[Callable[[i32, i32], i32]], times: i32) -> None: ...
    @function
    def with_players(callback: Borrowed[OnPlayers], a: Player, b: Player, times: i32) -> None: ...
    @function
    def with_own_players(callback: Borrowed[OnPlayers], times: i32) -> None: ...
    @function
    def with_text(callback: Borrowed[OnText], times: i32) -> None: ...

    p, q, actor, half, pointer = Player(1, 2), Player(), Actor(), Ptr[i32](), Rule(add)
    team = Team(rival=Player(), name="reds", rule=add)
    players, numbers = Array(Player, LENGTH), Array(i32, LENGTH)
    mixed = pv.PolyArray(Player, players)
    handle, address = mixed.append(p), pv.addressof(p)
    cursor, letters, own_cursor = some_numbers(), some_letters(), pv.ref_to_ref(numbers, i32)
    to_players, bytes_at, text_at = players[0], pv.bytes_at, pv.text_at
    callbacks = Rule(on_numbers), OnPlayers(on_players), OnText(on_text)
    return (
        {
            **common(),
            **locals(),
            "Array": Array,
            "Ptr": Ptr,
            "i32": i32,
            "addressof": pv.addressof,
            "ref_to_ref": pv.ref_to_ref,
            "sizeof": pv.sizeof,
            "copy": copy.copy,
            "function": lambda a, b: a,
        }
        | dict(zip(("on_numbers", "on_players", "on_text"), callbacks, strict=True))
        | {"delegate": pv.Delegate[[i32, i32], i32](on_numbers)}
    )


def in_ctypes() -> dict[str, Any]:
    """No `argtypes` where ctypes can do without, as it is fastest then."""
    library, c_int = ctypes.CDLL(build("boundary.c")), ctypes.c_int
    Rule = ctypes.CFUNCTYPE(c_int, c_int, c_int)

    class Player(ctypes.Structure):
        _fields_ = (("health", c_int), ("mana", c_int))

    class Team(ctypes.Structure):
        _fields_ = (
            ("leader", Player),
            ("rival", ctypes.POINTER(Player)),
            ("name", ctypes.c_char_p),
            ("scores", c_int * 4),
            ("colour", c_int),
            ("rating", ctypes.c_double),
            ("rule", Rule),
            ("losses", ctypes.c_uint, 5),
            ("wins", ctypes.c_uint, 7),
        )

    class Actor(ctypes.Structure):
        _fields_ = (("level", c_int), ("power", ctypes.CFUNCTYPE(c_int, ctypes.c_void_p, c_int)))

    def on_bytes(text: bytes) -> None:
        text.decode()

    def on_pointers(one: Any, other: Any) -> None:
        other[0].health += one[0].mana

    names = {name: getattr(library, name) for name in FUNCTIONS}
    results = {
        "stronger": Player,
        "leader_of": ctypes.POINTER(Player),
        "length_of": ctypes.c_size_t,
    }
    results |= {"greeting": ctypes.c_char_p, "total": ctypes.c_double, "heal": None, "halve": None}
    results["some_numbers"], results["some_letters"] = map(ctypes.POINTER, (c_int, ctypes.c_char))
    for name, result in results.items():
        names[name].restype = result
    cursor, letters, string_at = library.some_numbers(), library.some_letters(), ctypes.string_at
    p, q, half, pointer = Player(1, 2), Player(), c_int(), ctypes.cast(library.add, Rule)
    team = Team(rival=ctypes.pointer(Player()), name=b"reds", rule=pointer)
    actor = Actor(0, ctypes.cast(library.power, Actor._fields_[1][1]))
    to_p, to_q, to_team, to_actor = ctypes.pointer(p), *map(ctypes.byref, (q, team, actor))
    by_p, to_half, byref, Numbers = (
        ctypes.byref(p),
        ctypes.byref(half),
        ctypes.byref,
        c_int * LENGTH,
    )
    players, numbers, char, double = (Player * LENGTH)(), Numbers(), ctypes.c_char, ctypes.c_double
    cast, sizeof, Pair = ctypes.cast, ctypes.sizeof, ctypes.POINTER(c_int * 2)
    addressof, address = ctypes.addressof, ctypes.addressof(p)
    to_players = cast(players, ctypes.POINTER(Player))
    mixed, handle, OnPlayers = players, players[3], ctypes.CFUNCTYPE(None, *[type(to_p)] * 2)
    callbacks = Rule(on_numbers), OnPlayers(on_pointers)
    return (
        {**common(), **names, **locals(), "function": lambda a, b: a, "delegate": callbacks[0]}
        | dict(zip(("on_numbers", "on_players"), callbacks, strict=True))
        | {"on_text": ctypes.CFUNCTYPE(None, ctypes.c_char_p)(on_bytes)}
    )


HEADER = (PEERS / "boundary.h").read_text()
FUNCTIONS = [
    line.partition("(")[0].split()[-1].lstrip("*")
    for line in HEADER.splitlines()
    if line.endswith(");") and not line.startswith(" ")
]


text_at = cffi.FFI().string


def on_chars(text: Any) -> None:
    text_at(text).decode()


CALLBACKS = {
    "on_numbers": ("int32_t {}(int32_t, int32_t)", on_numbers),
    "on_players": ("void {}(Player *, Player *)", on_players),
    "on_text": ("void {}(const char *)", on_chars),
}


def in_cffi_abi() -> dict[str, Any]:
    ffi = cffi.FFI()
    ffi.cdef(HEADER)
    callbacks = {name: ffi.callback(c.format(""), run) for name, (c, run) in CALLBACKS.items()}
    return _in_cffi(ffi, ffi.dlopen(build("boundary.c"))) | callbacks


def in_cffi_api() -> dict[str, Any]:
    builder = cffi.FFI()
    externs = (f'extern "Python" {c.format(name)};' for name, (c, _) in CALLBACKS.items())
    builder.cdef(HEADER + "".join(externs))
    source = '#include "boundary.c"'
    builder.set_source(
        "boundary_cffi", source, include_dirs=[str(PEERS)], extra_compile_args=["-O3"]
    )
    module = _load("boundary_cffi", builder.compile(tmpdir=FOLDER.name))
    for name, (_, run) in CALLBACKS.items():
        module.ffi.def_extern(name)(run)
    return _in_cffi(module.ffi, module.lib) | {
        each: getattr(module.lib, each) for each in CALLBACKS
    }


def _in_cffi(ffi: Any, lib: Any) -> dict[str, Any]:
    new, string, from_buffer, callback = ffi.new, ffi.string, ffi.from_buffer, ffi.callback
    Player, Int, Numbers = map(ffi.typeof, ("Player *", "int32_t *", f"int32_t[{LENGTH}]"))
    Doubles, Text, Rule = map(ffi.typeof, ("double[]", "char[]", "int32_t (*)(int32_t, int32_t)"))
    p, q, rival, half, name = new(Player), new(Player), new(Player), new(Int), new(Text, b"reds")
    pointer, by_value, numbers = ffi.addressof(lib, "add"), p[0], new(Numbers)
    team = new("Team *", {"rival": rival, "name": name, "rule": pointer})
    actor, players = new("Actor *", [0, ffi.addressof(lib, "power")]), new("Player[]", LENGTH)
    cast, Address, address = ffi.cast, ffi.typeof("uintptr_t"), int(ffi.cast("uintptr_t", p))
    Players, Pair, sizeof = ffi.typeof("Player[]"), ffi.typeof("int32_t (*)[2]"), ffi.sizeof
    cursor, letters, unpack, Int32 = lib.some_numbers(), lib.some_letters(), ffi.unpack, Int.item
    mixed, handle, delegate = players, players[3], callback(Rule, on_numbers)
    to_players = cast(Player, players)
    names = {**common(), **locals(), "function": lambda a, b: a}
    return names | {each: getattr(lib, each) for each in FUNCTIONS}


def in_nanobind() -> dict[str, Any]:
    root = Path(nanobind.__file__).parent
    folders = [sysconfig.get_path("include"), root / "include", root / "ext/robin_map/include"]
    flags = ["-std=c++17", "-DNDEBUG", "-fvisibility=hidden", "-fno-strict-aliasing"]
    sources = [str(root / "src/nb_combined.cpp"), build("boundary.c")]
    path = build("boundary_nanobind.cpp", *flags, *(f"-I{each}" for each in folders), *sources)
    module = _load("boundary_nanobind", path)
    return {**vars(module), "p": module.Player(1, 2), "q": module.Player(0, 0)}


def _load(name: str, path: str) -> Any:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
