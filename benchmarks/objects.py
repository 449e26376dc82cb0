"""Programs made of objects: an XML reader, the ray tracer as plain Python, and linked nodes."""

import collections
import inspect
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import cffi

import pyvtable
from benchmarks.harness import Result, benchmark, growth, race
from examples import raytracer
from pyvtable import (
    Array,
    Borrowed,
    Const,
    CStr,
    FunctionPointer,
    Job,
    Library,
    MulticastDelegate,
    Ptr,
    Struct,
    VoidPtr,
    c_int,
    compiled,
    each,
    i32,
    i64,
)

ELEMENTS = 20_000
XML = b"<all>" + b'<item id="1">some text</item>' * ELEMENTS + b"</all>"


def expat_in_pyvtable() -> Callable[[], int]:
    function = Library("libexpat.so.1").function
    Start = FunctionPointer[[VoidPtr, CStr, Ptr[CStr]], None]
    End = FunctionPointer[[VoidPtr, CStr], None]
    Text = FunctionPointer[[VoidPtr, Ptr[Const[pyvtable.u8]], c_int], None]

    @function
    def XML_ParserCreate(encoding: CStr | None) -> VoidPtr: ...
    @function
    def XML_ParserFree(parser: VoidPtr) -> None: ...
    @function
    def XML_SetElementHandler(parser: VoidPtr, a: Borrowed[Start], b: Borrowed[End]) -> None: ...
    @function
    def XML_SetCharacterDataHandler(parser: VoidPtr, text: Borrowed[Text]) -> None: ...
    @function
    def XML_Parse(parser: VoidPtr, data: Const[VoidPtr], size: c_int, is_last: c_int) -> c_int: ...

    seen: list[object] = []
    u8 = pyvtable.u8

    @Start
    def start(_: int, name: str, attributes: Any) -> None:
        pair = Array.at(CStr, attributes, 2) if attributes.value else None
        seen.append((name, pair and {pair[0]: pair[1]}))

    end = End(lambda _, name: seen.append(name))
    text = Text(lambda _, data, size: seen.append(bytes(Array.at(u8, data, size)).decode()))

    def parse() -> int:
        seen.clear()
        parser = XML_ParserCreate(None)
        XML_SetElementHandler(parser, start, end)
        XML_SetCharacterDataHandler(parser, text)
        XML_Parse(parser, XML, len(XML), 1)
        XML_ParserFree(parser)
        return len(seen)

    return parse


def expat_in_cffi() -> Callable[[], int]:
    ffi = cffi.FFI()
    ffi.cdef("""
        void *XML_ParserCreate(const char *);
        void XML_ParserFree(void *);
        void XML_SetElementHandler(void *, void *, void *);
        void XML_SetCharacterDataHandler(void *, void *);
        int XML_Parse(void *, const char *, int, int);
    """)
    lib: Any = ffi.dlopen("libexpat.so.1")
    string, unpack = ffi.string, ffi.unpack
    seen: list[object] = []

    @ffi.callback("void(void *, char *, char **)")
    def start(_: Any, name: Any, pair: Any) -> None:
        attributes = {string(pair[0]).decode(): string(pair[1]).decode()} if pair[0] else None
        seen.append((string(name).decode(), attributes))

    end = ffi.callback("void(void *, char *)", lambda _, name: seen.append(string(name).decode()))
    text = ffi.callback(
        "void(void *, char *, int)", lambda _, data, size: seen.append(unpack(data, size).decode())
    )

    def parse() -> int:
        seen.clear()
        parser = lib.XML_ParserCreate(ffi.NULL)
        lib.XML_SetElementHandler(parser, start, end)
        lib.XML_SetCharacterDataHandler(parser, text)
        lib.XML_Parse(parser, XML, len(XML), 1)
        lib.XML_ParserFree(parser)
        return len(seen)

    return parse


@benchmark
def expat() -> Iterator[Result]:
    ours, theirs = expat_in_pyvtable(), expat_in_cffi()
    assert ours() == theirs() == 3 * ELEMENTS + 2
    work = "expat's handlers, for an element with an attribute and text"
    yield Result(work, "cffi", race(ours, theirs, ELEMENTS), faster=1)


class Slotted(type):
    """Makes a plain class of a struct's declaration, as one would write it by hand."""

    def __new__(meta, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
        own = {field: members.pop(field, None) for field in members.get("__annotations__", ())}
        fields = {**getattr(bases[0], "fields", {}), **own} if bases else own
        parameters = "".join(f", {field}={default!r}" for field, default in fields.items())
        body = "".join(f"\n    self.{field} = {field}" for field in fields)
        exec(f"def __init__(self{parameters}):{body or ' pass'}", members := dict(members))
        members.pop("__builtins__")
        return super().__new__(
            meta, name, bases, members | {"__slots__": tuple(own), "fields": fields}
        )


def interpreted(module: Any, **replacements: object) -> dict[str, Any]:
    source = re.sub(r"(?m)^ *@(compiled|portable|compiles_as.*)\n", "", inspect.getsource(module))
    source = re.sub(r"(?m)^from pyvtable(\.\S+)? import (\([^)]*\)|.*)", "", source)
    names = {"__name__": "interpreted", **vars(pyvtable), **replacements}
    exec(source, names)
    return names


@benchmark
def interpreted_ray_tracer() -> Iterator[Result]:
    def unchanged(function: object) -> object:
        return function

    plain = {"Struct": Slotted("Plain", (), {}), "const": unchanged, "virtual": unchanged}
    plain |= {"Array": lambda element, items: items, "Ptr": collections.defaultdict(int)}
    plain["Random"] = interpreted(inspect.getmodule(pyvtable.Random), **plain)["Random"]

    def renderer(names: dict[str, Any]) -> Callable[[], list[int]]:
        scene = names["make_scene"](width=32, samples=2)
        return lambda: [scene.pixel(index).red for index in range(scene.width * scene.height)]

    ours, theirs = renderer(interpreted(raytracer)), renderer(interpreted(raytracer, **plain))
    assert ours() == theirs()
    work, peer = "The ray tracer with `@compiled` taken off", "plain classes with `__slots__`"
    headline = "An uncompiled ray tracer, beside plain classes"
    yield Result(work, peer, race(ours, theirs), within=3, headline=headline)


class Node(Struct):
    value: i64
    next: "Ptr[Node]"


def chain(length: int) -> Node | None:
    head = None
    for value in range(length):
        head = Node(value, head)
    return head


def peak_growth(length: int) -> int:
    """The most memory that making a chain takes, in a process of its own."""
    source = f"""if True:
        import gc, resource
        from benchmarks.objects import chain
        from benchmarks.harness import resident_bytes
        gc.collect()
        before = resident_bytes()
        head = chain({length})
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before)
    """
    command = ["sh", "-c", '"$0" -c "$1"', sys.executable, source]  # so its peak is its own
    return int(subprocess.check_output(command))


def times_to_make_and_free(length: int) -> tuple[float, float]:
    """In a process of its own, or only the smaller would fit in what earlier work has freed."""
    source = f"""if True:
        import gc
        from benchmarks.harness import growth
        from benchmarks.objects import chain
        print(*growth(lambda length: (bool(chain(length)), gc.collect()), {length}, rounds=3))
    """
    large, small = map(float, subprocess.check_output([sys.executable, "-c", source]).split())
    return large, small


@compiled
def total(head: Const[Node]) -> i64:
    found = head.value
    node = head.next
    while node is not None:
        found += node.value
        node = node.next
    return found


@benchmark
def linked_nodes() -> Iterator[Result]:
    small, large = peak_growth(200_000), peak_growth(2_000_000)
    sizes = (large / 2_000_000, 160)
    yield Result("A linked node of 16 bytes, made from Python", "the limit", sizes, None, 1, "B")
    yield Result("2,000,000 linked nodes: memory", "200,000", (large, small), within=12, unit="B")

    times = times_to_make_and_free(1_000_000)
    yield Result("Making and freeing 1,000,000 linked nodes", "100,000", times, within=12)

    head = chain(100_000)

    def relink_and_schedule() -> None:
        head.next = head.next  # so that its reach is found anew
        job.schedule().complete()

    job = Job(total, head)
    times = race(relink_and_schedule, lambda: total(head))
    yield Result("Scheduling a job over 100,000 linked nodes", "calling it", times, within=5)


@benchmark
def beside_a_pending_job() -> Iterator[Result]:
    @compiled
    def first(head: Const[Node]) -> i64:
        return head.value

    def calls() -> None:
        for _ in range(100_000):
            first(head)

    def calls_while_pending() -> None:
        may_end = threading.Event()
        handle = Job(lambda node: may_end.wait() and None, other).schedule()
        calls()
        may_end.set()
        handle.complete()

    head, other = chain(50_000), chain(10)
    times = race(calls_while_pending, calls, 100_000)
    work = "A call on 50,000 linked nodes while another job is pending"
    yield Result(work, "with none pending", times, within=1.5)


@benchmark
def many_owners() -> Iterator[Result]:
    class Owner:
        def hear(self, value: int) -> None: ...

    def add_and_remove(count: int) -> None:
        event, owners = MulticastDelegate[[i32]](), [Owner() for _ in range(count)]
        for owner in owners:
            event.add(owner.hear)
        for owner in owners:
            event.remove_all(owner)

    times = growth(add_and_remove, 10_000)
    yield Result("Adding listeners of 10,000 owners, then `remove_all`", "1,000", times, within=12)


@benchmark
def tangled_jobs() -> Iterator[Result]:
    @compiled
    def write(node: Ptr[i64]) -> None:
        node.value += 1

    @compiled
    def read(node: Ptr[Const[i64]]) -> None:
        pass

    def schedule(count: int) -> None:
        numbers, may_end = Array(i64, count), threading.Event()
        Job(lambda: may_end.wait() and None).schedule()
        for i in range(count):
            job = Job(write, each(numbers[i : i + 1])) if i % 2 else Job(read, each(numbers))
            last = job.schedule()
        may_end.set()
        last.complete()

    times = growth(schedule, 5000, rounds=3)
    work = "5,000 pending jobs, which write one element or read them all"
    yield Result(work, "500", times, within=12)
