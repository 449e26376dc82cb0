"""Pointers that C writes where no call of ours could see it, or while the collector runs."""

import ctypes
import gc
import weakref

import pytest
from support import compile_library, reuse_freed_memory, run_script

from pyvtable import (
    Array,
    Borrowed,
    FunctionPointer,
    Library,
    PolyArray,
    Ptr,
    Py,
    Struct,
    VoidPtr,
    addressof,
    field,
    give,
    i64,
    release,
    usize,
)

PATH = compile_library("""
    #include <stdint.h>
    typedef struct Node { int64_t value; struct Node *next; } Node;
    void append(Node *at, Node *node) { while (at->next) at = at->next; at->next = node; }
    void splice(Node *from, Node *to) { append(to, from->next); from->next = 0; }
    void watch(int64_t **table, int64_t *pair) { table[99] = pair + 1; }
    int64_t read_later(Node *(*get)(void), void (*between)(void)) {
        Node *node = get();
        between();
        return node ? node->value : 0;
    }
""")
library = Library(PATH)


class Node(Struct):
    value: i64 = 0
    next: "Ptr[Node]" = field()


@library.function("append")
def append_at(address: usize, node: Node) -> None: ...
@library.function
def splice(source: Node, target: Node) -> None: ...
@library.function
def watch(table: VoidPtr, pair: VoidPtr) -> None: ...
@library.function
def read_later(
    get: Borrowed[FunctionPointer[[], Node]], between: Borrowed[FunctionPointer[[], None]]
) -> i64: ...


def chain(length, value=0):
    head = None
    for _ in range(length):
        head = Node(value, head)
    return head


def nodes_of(node):
    while node is not None:
        yield node
        node = node.next


@pytest.mark.parametrize("length", [1, 100, 5000])
def test_what_is_linked_through_ctypes_lives_on(length):
    head = chain(length)
    ctypes.CDLL(PATH).append(head, Node(7))
    reuse_freed_memory()
    assert list(nodes_of(head))[-1].value == 7


class Mixin:
    pass


@pytest.mark.parametrize("bases", [(Node,), (Node, Mixin)])
@pytest.mark.parametrize("length", [1, 5000])
@pytest.mark.parametrize("is_in_a_cycle", [False, True])
def test_what_c_links_to_a_struct_that_it_keeps_is_not_finalized(bases, length, is_in_a_cycle):
    class Tagged(*bases):
        tag: Py[object]

        def __del__(self):
            ended.append(self.value)

    ended, head, node = [], give(chain(length)), Tagged(7, Node(8), tag="plain")
    if is_in_a_cycle:
        node.tag = node
    append_at(addressof(head), node)
    del node
    reuse_freed_memory()
    assert [node.value for node in nodes_of(head)][-2:] == [7, 8] and not ended
    release(head)
    del head
    gc.collect()
    assert ended == [7]


def test_a_pointer_to_a_field_keeps_its_struct():
    class Pair(Struct):
        first: i64
        second: i64

    table = Array(Ptr[i64] | None, 100)
    watch(table, Pair(1, 7))
    reuse_freed_memory()
    assert table[99].value == 7


def test_a_finalizer_has_c_move_its_nodes_to_a_live_list():
    class Borrower(Node):
        cycle: Py[object]

        def __del__(self):
            splice(self, pool)

    pool, borrower = chain(100), Borrower(0, chain(3, 7))
    borrower.cycle = borrower
    del borrower
    reuse_freed_memory()
    assert [node.value for node in nodes_of(pool)] == [0] * 100 + [7] * 3


def test_a_polyarray_grows_during_a_collection():
    nodes = PolyArray(Node, [Node(0, Node(7))])
    gc.callbacks.append(lambda phase, details: nodes.extend([Node()] * 100))
    try:
        gc.collect()
    finally:
        gc.callbacks.pop()
    reuse_freed_memory()
    assert next(iter(nodes)).next.value == 7


def test_a_callback_cannot_return_what_only_a_temporary_pointed_to():
    with pytest.raises(TypeError, match="temporary"):
        read_later(lambda: Node(0, Node(3)).next, reuse_freed_memory)


def test_where_that_cannot_be_told_the_result_lasts_for_the_call():
    returned = []

    def last_of_many():
        node = list(nodes_of(chain(50, 3)))[-1]
        returned.append(weakref.ref(node))
        return node

    assert read_later(last_of_many, reuse_freed_memory) == 3
    gc.collect()
    assert returned[0]() is None


def test_an_exception_in_flight_survives_the_search_for_links():
    script = """
        class Node(Struct):
            next: "Ptr[Node]"
        class Fresh(Node):
            pass
        addressof(kept := Node())
        def lent():
            addressof(node := Fresh())
            return node
        try:
            [lent(), 1 / 0]
        except ZeroDivisionError:
            print("raised")
    """
    assert run_script(script) == "raised"
