from __future__ import annotations

import weakref

from host import library

from pyvtable import Array, ByValue, FunctionPointer, Job, Ptr, Struct, each, i32, virtual


class Tree(Struct):
    leaves: Array[Leaf]
    grow: FunctionPointer[[Tree], ByValue[Leaf]]

    @virtual
    def first(self) -> Leaf:
        return self.leaves[0]


class Leaf(Struct):
    size: i32
    tree: Ptr[Tree]


def test_forward_references_resolve_at_first_use():
    tree = Tree([Leaf(4)], lambda tree: Leaf(tree.first().size + 1))
    assert tree.grow(tree).size == 5


def test_local_names_resolve_and_local_objects_still_die():
    leaf = Leaf()
    dead = weakref.ref(leaf)

    class Counter(Struct):
        count: i32

    class Pair(Struct):
        left: Counter

    @library.function
    def identity(pair: Pair) -> Counter: ...

    def bump(counter: Counter) -> None:
        counter.count += 1

    counters = Array(Counter, 1)
    Job(bump, each(counters)).run()
    assert identity(Pair(counters[0])).count == 1
    del leaf
    assert dead() is None
