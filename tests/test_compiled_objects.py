"""Compiled code makes, links and drops objects."""

import contextlib
import copy
import ctypes
import gc
import os
import pickle
import threading
import time
import weakref
from collections.abc import Callable

import numpy as np
import pytest
from host import health_of_returned
from support import c_library, define, interpreting, reuse_freed_memory, run_script

from pyvtable import (
    Array,
    ByValue,
    CompileError,
    Const,
    CppInterface,
    CStr,
    Job,
    List,
    PolyArray,
    Ptr,
    Py,
    RaceError,
    Struct,
    compiled,
    each,
    explain,
    f64,
    i32,
    i64,
    virtual,
)
from pyvtable.spells import Player


class Node(Struct):
    value: i64 = 0
    next: "Node | None" = None

    @virtual
    @compiled
    def weight(self) -> i64:
        return self.value

    @virtual
    @compiled
    def successor(self) -> "Node":
        return type(self)(self.value + 1, self)


class Heavy(Node):
    extra: i64 = 100

    @compiled
    def weight(self) -> i64:
        return self.value + self.extra


class Chain(Struct):
    head: Ptr[Node]


@compiled
def push(chain: Chain, node: Node) -> None:
    node.next, chain.head = chain.head, node


@compiled
def grow(chain: Chain, count: i64) -> None:
    for value in range(count):
        push(chain, Heavy(value) if value % 3 == 0 else Node(value))


@compiled
def total(chain: Chain) -> i64:
    result, node = 0, chain.head
    while node is not None:
        result, node = result + node.weight(), node.next
    return result


@compiled
def churn(count: i64) -> i64:
    chain, kept = Chain(), 0
    for _ in range(count):
        grow(chain, 2)
        chain.head.next.next = chain.head
        kept, chain.head = kept + chain.head.value, None
    return kept


def overwrite_garbage():
    reuse_freed_memory()
    churn(30_000)


def values(chain):
    found, node = [], chain.head
    while node:
        found.append(node.value)
        node = node.next
    return found


def test_python_sees_ordinary_instances():
    chain = Chain()
    grow(chain, 4)
    overwrite_garbage()
    assert chain.head is chain.head
    assert chain.head == Heavy(3, Node(2, Node(1, Heavy(0))))
    assert pickle.loads(pickle.dumps(chain)) == copy.deepcopy(chain) == chain
    second, chain.head = chain.head.next, None
    alive = weakref.ref(second.next)
    overwrite_garbage()
    assert (second.next.next.weight(), alive() is second.next) == (100, True)
    second.next = None
    gc.collect()
    assert alive() is None


def test_a_long_chain_survives_the_collections_that_it_causes():
    chain = Chain()
    grow(chain, 300_000)
    assert churn(300_000) == 300_000
    assert total(chain) == sum(range(300_000)) + 100 * 100_000


def test_a_chain_that_grows_among_garbage_survives_pythons_looks_at_it():
    class Tagged(Struct):  # of one size with the next, so that they share pages
        tag: Node | None
        next: "Tagged | None"

    class Pair(Struct):
        first: i64
        second: "Pair | None"

    @compiled
    def lengthen(head: Tagged, tag: Node | None, count: i64) -> None:
        for value in range(count):
            head.next = Tagged(tag if value == 7 else None, head.next)
            garbage = Pair(value, None)
            garbage.second = Pair(value, garbage)

    @compiled
    def measure(head: Tagged) -> i64:
        result, link = 0, head.next
        while link is not None:
            result, link = result + (1 if link.tag is None else link.tag.value), link.next
        return result

    head = Tagged(None, None)
    for turn in range(6):
        lengthen(head, Node(1001), 100_000)
        if turn % 2:
            head.next = head.next.next
            gc.collect()
    overwrite_garbage()
    assert measure(head) == 6 * 101_000 - 3


@pytest.mark.parametrize("cls", [Node, Heavy])
def test_a_new_object_keeps_what_python_has_let_go_of(cls):
    later = cls(1).successor().successor()
    overwrite_garbage()
    assert later == cls(3, cls(2, cls(1)))


def test_an_object_with_no_pointers_of_its_own_is_kept_too():
    class Leaf(Struct):
        size: f64

    class Twig(Struct):
        leaf: Ptr[Leaf]
        sizes: Array[f64]
        name: CStr
        scale: Callable[[f64], f64]

    @compiled
    def twig(leaf: Leaf, sizes: Array[f64], name: CStr, scale: Callable[[f64], f64]) -> Twig:
        return Twig(leaf, sizes[1:], name, scale)

    made = twig(Leaf(2), np.arange(3.0), "birch".upper(), lambda x: 2 * x)
    results = Job(twig, each(Array(Leaf, [Leaf(7)])), np.ones(2), "oak", made.scale).run()
    overwrite_garbage()
    assert (made.leaf.size, list(made.sizes), made.name, made.scale(4)) == (2, [1, 2], "BIRCH", 8)
    assert (results[0].leaf.size, list(results[0].sizes), results[0].name) == (7, [1], "oak")


def test_a_modules_object_is_kept_after_its_name_is_rebound():
    names = define("""
        class Kind(Struct):
            size: i64
        class Thing(Struct):
            kind: Ptr[Const[Kind]]
        USUAL = Kind(5)
        @compiled
        def make() -> Thing:
            return Thing(USUAL)
    """)
    first = names["make"]()
    names["USUAL"] = names["Kind"](6)
    second = names["make"]()
    names.clear()
    overwrite_garbage()
    assert (first.kind.size, second.kind.size) == (5, 6)


def test_a_class_lives_for_as_long_as_its_objects():
    chain = Chain()
    names = define(
        """
        class Rare(Node):
            @compiled
            def weight(self) -> i64:
                return 7
        @compiled
        def add(chain: Chain) -> None:
            chain.head = Rare()
        """,
        Node=Node,
        Chain=Chain,
    )
    names["add"](chain)
    alive = weakref.ref(names["Rare"])
    del names
    overwrite_garbage()
    assert total(chain) == 7 and alive()
    chain.head = None
    for _ in range(3):
        gc.collect()
    assert alive() is None


def test_a_cycle_through_a_python_attribute_is_collected():
    class Noted(Node):
        note: Py[object] = None

    @compiled
    def ring(first: Node) -> None:
        first.next = Node(1, Node(2, first))

    ring(first := Noted())
    first.note, alive = first.next.next, weakref.ref(first)
    del first
    gc.collect()
    assert alive() is None


def test_what_does_not_escape_is_not_allocated():
    class Vec(Struct):
        x: f64

    @compiled
    def smaller(a: Node, b: Node) -> Node:
        return a if a.value < b.value else b

    @compiled
    def work(node: Node, vectors: Array[Vec]) -> f64:
        vectors[0] = Vec(smaller(Node(1), Node(2, node)).value)
        return Vec(node.weight()).x

    assert work(Node(3), Array(Vec, 1)) == 3
    assert "pv_new_" not in explain(work, ir=True)


def test_a_local_escapes_through_any_route():
    class Box(Struct):
        inner: Node

    class Keeper(Chain):
        @virtual
        def keep(self, node: Node) -> None:
            push(self, node)

    @compiled
    def descend(chain: Chain, node: Node, depth: i64) -> None:
        if depth:
            descend(chain, Node(depth), depth - 1)
        push(chain, node)

    @compiled
    def same(node: Node) -> Node:
        return node

    @compiled
    def by_value(value: i64) -> ByValue[Node]:
        return Node(value)

    @compiled
    def fill(chain: Keeper) -> None:
        descend(chain, Node(3), 2)
        push(chain, same(Node(4)))
        push(chain, Box(Node(5)).inner)
        push(chain, by_value(6))
        chain.keep(Node(7))
        push(chain, copy.copy(chain.head))
        for value in (8, 9):
            node = Node()
            push(chain, node)
            node.value = value

    fill(chain := Keeper())
    overwrite_garbage()
    assert values(chain) == [9, 8, 7, 7, 6, 5, 4, 3, 2, 1]


def test_structs_with_pointers_are_assigned_whole_and_arrays_hold_links():
    @compiled
    def shuffle(chains: Array[Chain], nodes: Array[Ptr[Node]], out: Ptr[Ptr[Node]]) -> None:
        chains[1] = Chain(Node(1))
        chains[0], chains[1] = chains[1], chains[0]
        nodes[-1], out.value = Heavy(2), Node(3)

    chains, nodes, out = Array(Chain, 500), Array(Ptr[Node], 500), Ptr[Ptr[Node]]()
    shuffle(chains, nodes, out)
    overwrite_garbage()
    assert (chains[0].head, chains[1].head) == (Node(1), None)
    assert (nodes[-1], out.value) == (Heavy(2), Node(3))


def test_a_pointer_in_cs_memory_keeps_its_target():
    @compiled
    def fill(chain: Chain, other: Chain) -> None:
        chain.head = Node(4, Node(5))
        Array.at(Chain, other, 1)[0] = Chain(Node(6))

    memory = ctypes.create_string_buffer(16)
    chain, other = (Chain.at(ctypes.addressof(memory) + offset) for offset in (0, 8))
    fill(chain, other)
    other = Chain.at(ctypes.addressof(memory) + 8)  # it was replaced
    overwrite_garbage()
    assert (values(chain), values(other)) == ([4, 5], [6])
    chain.head = other.head = None


def test_cs_out_parameter_gives_it_the_object():
    @c_library("""static long *kept;
        long ask(void (*make)(long **)) { if (make) make(&kept); return *kept; }""").function
    def ask(make: Callable[[Ptr[Ptr[Node]]], None] | None) -> i64: ...

    @compiled
    def make(out: Ptr[Ptr[Node]]) -> None:
        out.value = Node(11)

    ask(make)
    overwrite_garbage()
    assert ask(None) == 11


def test_a_new_object_is_returned_to_any_caller_but_c():
    @compiled
    def new_player() -> Player | None:
        return Player(5)

    class Lazy(Node):
        def successor(self) -> Node:
            return Heavy(9)

    @compiled
    def follow(node: Node, make: Callable[[], Player | None]) -> i64:
        later, player = node.successor(), make()
        churn(30_000)
        return later.weight() + player.health

    assert follow(Lazy(), new_player) == follow(Lazy(), lambda: Player(5)) == 114
    with pytest.raises(TypeError, match="temporary"):
        health_of_returned(new_player)


def test_a_class_with_a_table_can_be_made():
    class Shape(CppInterface):
        @virtual
        @compiled
        def twin(self) -> "Shape":
            return Shape()

        @virtual
        def sides(self) -> i32:
            return 3

    first = Shape()
    reuse_freed_memory()
    assert first.twin().twin().sides() == 3


def test_an_exception_keeps_the_object_that_it_shows():
    @compiled
    def fail() -> None:
        chain = Chain()
        grow(chain, 2)
        try:
            raise KeyError(chain.head)
        finally:
            chain.head = None
            churn(50_000)

    with pytest.raises(KeyError) as caught:
        fail()
    assert caught.value.args == (Node(1, Heavy(0)),)


def test_what_python_would_refuse_to_point_to_is_refused():
    herd = PolyArray(Node, [Node(1)])
    with pytest.raises(TypeError, match="PolyArray"):
        push(Chain(), herd[0])

    @compiled
    def link(chain: Chain, node: Const[Node]) -> None:
        chain.head = node

    with pytest.raises(CompileError, match="read-only"):
        link(Chain(), Node())


def test_a_local_moves_to_the_heap_once_a_later_class_could_keep_it():
    class Plain(Struct):
        value: i64

    class Visitor(Struct):
        @virtual
        def visit(self, plain: Plain) -> None: ...

    @compiled
    def show(visitor: Visitor) -> None:
        visitor.visit(Plain(1))

    show(Visitor())

    class Hoarder(Visitor):
        kept: Ptr[Plain]

        @compiled
        def visit(self, plain: Plain) -> None:
            self.kept = plain

    show(hoarder := Hoarder())
    overwrite_garbage()
    assert hoarder.kept == Plain(1)


@pytest.mark.parametrize(
    ("member", "message"),
    [("note: Py[str] = ''", r"Odd\.note is Py"), ("def __del__(self): pass", "Odd has a __del__")],
)
def test_a_class_that_needs_python_is_refused_by_name(member, message):
    names = define(f"""
        class Odd(Struct):
            value: i64
            {member}
        @compiled
        def make() -> Odd:
            return Odd(1)
    """)
    with pytest.raises(CompileError, match=message):
        names["make"]()


def test_interpreted_bodies_return_new_objects_too():
    with interpreting():

        @compiled
        def pair() -> Node:
            return Node(1, Node(2))

    assert pair() == Node(1, Node(2))


def test_threads_build_and_collect_at_once():
    def work(chain):
        for _ in range(3):
            chain.head = None
            grow(chain, 30_000)
            churn(30_000)

    chains = [Chain() for _ in range(4)]
    threads = [threading.Thread(target=work, args=[chain]) for chain in chains]
    [thread.start() for thread in threads]
    while any(thread.is_alive() for thread in threads):
        gc.collect()
        time.sleep(0.05)
    assert {total(chain) for chain in chains} == {sum(range(30_000)) + 100 * 10_000}


def test_a_parallel_job_builds_each_elements_own_chain():
    chains = Array(Chain, 64)
    Job(grow, each(chains), 3000, parallel=True).run()
    assert set(Job(total, each(chains), parallel=True).run()) == {sum(range(3000)) + 100_000}


@compiled
def share_heads(chains: Array[Chain]) -> None:
    churn(300_000)
    chains[0].head = chains[1].head = Node()


@compiled
def bump(chain: Chain) -> None:
    for _ in range(100_000):
        chain.head.value = chain.head.weight() + 1


def test_a_race_that_compiled_code_has_made_is_refused_or_runs_in_order():
    chains = Array(Chain, 2)
    job = Job(bump, each(chains), parallel=True)
    Job(share_heads, chains).schedule()
    with contextlib.suppress(RaceError):  # if that has finished already
        job.schedule().complete()
        assert chains[0].head.value == 200_000
    with pytest.raises(RaceError):
        job.run()


def test_python_waits_for_a_job_on_objects_that_did_not_exist_when_it_was_scheduled():
    @compiled
    def read_late(chains: Const[Array[Chain]]) -> i64:
        churn(1_000_000)
        return chains[0].head.value

    chains = Array(Chain, 2)
    read_late(Array(Chain, [Chain(Node())]))
    first, second = Job(share_heads, chains).schedule(), Job(read_late, chains).schedule()
    first.complete()
    chains[0].head.value = 5
    assert second.complete()[0] == 0


PROGRAM = """
    import threading, time
    from support import peak_memory
    from test_compiled_objects import *
    def peak():
        return peak_memory() >> 20
"""
sanitized = pytest.mark.skipif(
    "san" in str(os.environ.get("LD_PRELOAD")), reason="it measures memory"
)


@sanitized
def test_garbage_is_reclaimed_during_one_call_while_another_thread_waits_in_c():
    script = """
    from host import nap
    @compiled
    def wait(chain: Chain) -> None:
        grow(chain, 10)
        nap(60_000_000)
    churn(100_000)
    threading.Thread(target=wait, args=[Chain()], daemon=True).start()
    time.sleep(0.5)
    before = peak()
    churn(5_000_000)
    print(peak() - before)
    """
    assert int(run_script(PROGRAM + script)) < 50


@sanitized
def test_running_out_of_memory_is_a_memory_error():
    script = """
    import resource
    grow(chain := Chain(), churn(1))
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), resource.RLIM_INFINITY))
    if resource.getrlimit(resource.RLIMIT_AS)[0] != used + (100 << 20):
        raise SystemExit(print("no limit"))
    try:
        grow(chain, 10**9)
    except MemoryError:
        chain.head = None
    print(churn(1_000_000))
    """
    if (printed := run_script(PROGRAM + script)) == "no limit":
        pytest.skip("qemu ignores a limit on memory")
    assert printed == "1000000"


def test_each_of_many_new_objects_has_its_own_class():
    class Cargo(Struct):
        weight: i64 = 0

    class Crate(Cargo):
        inner: Cargo

    class Pallet(Struct):  # it starts with a Crate, and is none
        first: Crate

    class Barrel(Cargo):
        level: i64 = 0

    deep = Barrel
    for level in range(10):
        deep = type(f"Deep{level}", (deep,), {})

    @compiled
    def load(count: i64) -> List[Cargo]:
        cargo = List[Cargo]()
        for _ in range(count):
            crate = Crate()
            cargo.extend([crate, crate.inner, Pallet().first, Barrel(), deep(), Cargo()])
        return cargo

    @compiled
    def count(cargo: List[Cargo]) -> tuple[i64, i64, i64, i64]:
        crates = sum(isinstance(each, Crate) for each in cargo)
        barrels = sum(isinstance(each, Barrel) for each in cargo)
        plain = sum(type(each) is Cargo for each in cargo)
        return crates, barrels, plain, sum(isinstance(each, deep) for each in cargo)

    cargo = load(3000)
    for _ in range(3):  # the room that each leaves is used again, by its class or by others
        del cargo[: len(cargo) // 12 * 6]
        gc.collect()
        gc.collect()
        cargo += load(1000)
        sixth = len(cargo) // 6
        assert count(cargo) == count.__wrapped__(cargo) == (2 * sixth,) * 3 + (sixth,)
