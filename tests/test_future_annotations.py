from __future__ import annotations

import weakref

import pytest
from host import library

from pyvtable import (
    Array,
    ByValue,
    FunctionPointer,
    Job,
    LayoutError,
    Ptr,
    Struct,
    compiled,
    each,
    i32,
    sizeof,
    virtual,
)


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


def test_names_of_enclosing_functions_resolve():
    class Leaf(Struct):  # and hides the global one
        size: i32

    def middle():
        def inner():
            class Twig(Struct):
                leaf: Leaf
                bud: Ptr[Bud]

            @compiled
            def size_of(leaf: Leaf) -> i32:
                return leaf.size

            return Twig, size_of

        return inner()

    twig, size_of = middle()

    class Bud(Struct):
        size: i32

    assert (size_of(twig(Leaf(3), Bud()).leaf), sizeof(twig)) == (3, 16)


def test_a_callers_names_are_not_an_enclosing_functions():
    class Seed(Struct):
        size: i32

    with pytest.raises(LayoutError, match="'Seed' is not defined"):
        sizeof(pod_of_unknown_seeds())


def pod_of_unknown_seeds():
    class Pod(Struct):
        seed: Seed  # noqa: F821

    return Pod


def test_a_name_that_python_has_lost_gets_a_remedy_that_works():
    def factories():
        class Leaf(Struct):  # the global one must not stand in for it
            size: i32

        def forgets():
            class Pod(Struct):
                seed: Leaf

            return Pod

        def keeps():
            nonlocal Leaf

            class Pod(Struct):
                seed: Leaf

            return Pod

        return forgets, keeps

    forgets, keeps = factories()
    with pytest.raises(LayoutError, match="Write `nonlocal Leaf` in the inner function"):
        sizeof(forgets())
    assert sizeof(keeps()) == 4
