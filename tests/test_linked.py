"""Long and cyclic structures compare, print, copy and pickle with no recursion."""

import copy
import io
import itertools
import pickle

import pytest

from pyvtable import Array, Ptr, Py, Struct, field, i64

LENGTH = 5000


class Node(Struct):
    value: i64 = 0
    next: "Ptr[Node]" = field()
    previous: "Ptr[Node]" = field()


class Tree(Struct):
    children: "Array[Ptr[Tree]]" = field()
    label: Py[str] = ""


class Rounded(Node):
    def __eq__(self, other):
        return self.value // 10 == other.value // 10


def ring(length):
    nodes = [Node(value) for value in range(length)]
    for node, following in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        node.next, following.previous = following, node
    return nodes


def deep_tree(depth):
    tree = Tree(label="leaf")
    for _ in range(depth):
        tree = Tree([tree, Tree()])
    return tree


def with_python_pickler(thing):
    pickle._Pickler(file := io.BytesIO()).dump(thing)
    return pickle.loads(file.getvalue())


COPIERS = {
    "deepcopy": copy.deepcopy,
    "protocol 2": lambda thing: pickle.loads(pickle.dumps(thing, 2)),
    "protocol 5": lambda thing: pickle.loads(pickle.dumps(thing, 5)),
    "Python's pickler": with_python_pickler,
}


@pytest.mark.parametrize("copier", COPIERS)
def test_a_ring_and_a_deep_tree_are_copied_whole(copier):
    nodes, tree = ring(LENGTH), deep_tree(LENGTH // 5)
    twins, twin_tree = COPIERS[copier]((nodes[::-1], tree))
    assert all(node.next is after for after, node in itertools.pairwise(twins))
    assert twins[-1] == nodes[0] and twins[-1] is not nodes[0] and twin_tree == tree
    twins[LENGTH // 2].value = -1
    assert twins[-1] != nodes[0]


def test_a_pickle_of_every_node_grows_in_proportion():
    small, large = (len(pickle.dumps(ring(length))) for length in (300, 3000))
    assert large < 12 * small


def test_a_pickle_that_fails_half_way_does_not_spoil_the_next():
    tree = deep_tree(3)
    tree.children[0].children[0].label = lambda: None
    with pytest.raises((pickle.PicklingError, AttributeError)):
        pickle.dumps(tree)
    tree.children[0].children[0].label = "mended"
    assert pickle.loads(pickle.dumps(tree.children[0])) == tree.children[0]


def test_cycles_compare_and_print():
    one, other, longer = ring(1)[0], ring(1)[0], ring(2)[0]
    assert one == other != longer
    assert repr(one).startswith("Node(value=0, next=<Node at 0x")
    assert len(repr(deep_tree(LENGTH))) < 100


def test_a_class_with_its_own_equality_is_asked():
    assert Node(1, Rounded(21)) == Node(1, Rounded(29)) != Node(1, Rounded(31))


def test_a_cycle_through_a_py_field_compares():
    class Item(Struct):
        value: i64
        parent: Py[object]

    one, same, other = Item(1), Item(1), Item(2)
    one.parent, same.parent, other.parent = one, same, other
    assert one == same != other
