"""Natural programs, which test_types.py runs and gives to mypy and pyright. Each ignore must be
needed by both."""

from collections.abc import Collection
from typing import assert_type

import numpy as np
import numpy.typing as npt
import pandas as pd

from pyvtable import (
    Array,
    Array2D,
    Array3D,
    Const,
    Dict,
    Job,
    Library,
    List,
    PolyArray,
    Ptr,
    Struct,
    VoidPtr,
    accumulate,
    compiled,
    const,
    each,
    f64,
    field,
    i32,
    i64,
    u8,
    usize,
    virtual,
)


class Node(Struct):
    value: i64 = 0
    next: Ptr["Node"] = field()
    other: "Node | None" = None


class Tree(Struct):
    children: Array[Ptr["Tree"]] = field(length=2)
    weights: Array[f64] = field(length=2)


@compiled
def push(head: Node | None, value: i64) -> Node:
    return Node(value, head)


@compiled
def reverse(head: Node | None) -> Node | None:
    previous: Node | None = None
    while head is not None:
        head.next, previous, head = previous, head, head.next
    return previous


@compiled
def total(nodes: Array[Ptr[Node]]) -> i64:
    result = 0
    for i, node in enumerate(nodes):
        if node is not None:
            result += i * node.value
    return result


@compiled
def depth(tree: Tree | None) -> i64:
    return 0 if tree is None else 1 + max(depth(child) for child in tree.children)


def value_of(node: Node) -> i64:
    return node.value


def count(items: Collection[Node]) -> int:
    return len(items)


class Graph(Struct):
    nodes: List[Node] = field()
    by_value: Dict[i64, Node] = field()

    @compiled
    def add(self, value: i64) -> i64:
        self.nodes.append(node := Node(value))
        self.by_value[value] = node
        scratch = Array(i64, [each.value for each in self.nodes])
        return int(sum(scratch))


def links() -> None:
    head = push(push(None, 1), 2)
    assert_type(head.next, Node | None)
    head.other, head.next = head.next, None
    if head.next is None:
        head.next = Node()
    head.next.value = 3
    assert reverse(head)
    nodes = Array(Ptr[Node], [head, Node(4)])
    nodes[0] = None
    nodes[:1] = [head]
    walker = nodes[0]
    walker = walker.next
    assert value_of(nodes[1]) == max(nodes, key=value_of).value == total(nodes)
    assert_type(list(nodes), list[Node])
    assert_type(next(reversed(nodes[1:])), Node)
    assert [a.value + b.value for a, b in zip(nodes, sorted(nodes, key=value_of), strict=True)]
    assert list(Job(value_of, each(nodes)).run()) == [2, 4] and count(nodes) == 2
    assert Graph().add(2) == 2
    tree = Tree()
    tree.children[0] = Tree()
    tree.weights[:] = np.ones(2)
    tree.weights = np.zeros(2)
    assert_type(Tree([None, tree], [1, 2]).weights[0], float)
    assert depth(tree) == 2
    assert_type(next(iter(PolyArray(Node, [Node()]))), Node)


@compiled
def mean(values: Const[Array[f64]], scale: f64 = 1) -> f64:
    return scale * sum(values) / len(values)


@compiled
def scatter(amount: f64, at: Const[Array[i64]], out: Array[f64]) -> None:
    for i in at:
        out[i] += amount


@compiled
def first(data: Const[Array[u8]]) -> u8:
    return data[0]


@compiled
def smooth(a: Const[Array2D[f64]], out: Array2D[f64]) -> f64:
    rows, columns = a.shape
    for i in range(1, rows):
        for j in range(columns):
            out[i, j] = (a[i - 1, j] + a[i][j]) / 2
    out[0] = 0
    return mean(a[:, 0]) + sum(mean(row) for row in a.T[1:, ::2])


@compiled
def corner(block: Const[Array3D[i32]]) -> i32:
    return block[0, 0, 0] + block[1][0, 0] + block[:, 1][0][0] + block[0, 1][0]


@compiled
def tally(index: i64, weight: f64, counts: Array[f64]) -> None:
    counts[index] += weight


def last(values: Array[f64]) -> f64:
    return values[-1]


class Model(Struct):
    gain: f64 = 2

    @virtual
    @const
    @compiled
    def apply(self, row: Const[Array[f64]]) -> f64:
        return self.gain * row[0]


class Offset(Model):
    def apply(self, row: Const[Array[f64]]) -> f64:
        return row[0] + self.gain


libc = Library(None)


@libc.function
def strnlen(text: Const[Array[u8]]) -> usize:
    raise NotImplementedError


@libc.function
def memcmp(one: Const[VoidPtr], other: Const[VoidPtr], size: usize) -> i32:
    raise NotImplementedError


def arrays() -> int:
    matrix: npt.NDArray[np.float64] = np.ones((3, 3))
    indices, line = np.arange(3), np.zeros(3)
    assert_type(mean(line) + mean(matrix[:, 0], scale=2) + mean(values=[1.0]), float)
    assert mean(pd.Series([1.0, 3.0])) == mean(Array(f64, line + 2))
    scatter(1, indices, line)
    assert first(b"a") == first(bytearray(b"a")) and strnlen(np.zeros(2, np.uint8)) == 0
    assert_type(smooth(matrix, np.zeros_like(matrix)), float)
    assert_type(corner(np.zeros((2, 2, 2), np.int32)), int)
    assert_type(Model().apply(line), float)
    assert_type(Job(mean, each(matrix), 1, parallel=True).run(), Array[float])
    assert_type(Job(Model().apply, each(matrix)).run()[0], float)
    Job(scatter, each(line.copy()), indices, line).run()
    Job(tally, each(indices), each(matrix[0]), accumulate(line), parallel=True).run()
    Job(push, None, each(indices)).run()
    Job(last, line).run()
    own: Array[i64] = Array(i64, indices)
    assert own[1:][0] == Array2D.from_buffer(f64, matrix)[0, 0] and 2 in own
    assert np.asarray(Array(f64, 3)).sum() == 0 and isinstance(Array(f64, 3), Array)
    return memcmp(line, line, 8)


def mistakes(node: Node, nodes: Array[Ptr[Node]], a: Array2D[f64], line: Array[f64]) -> None:
    print(node.next.value)  # type: ignore[union-attr]
    node.next = Tree()  # type: ignore[assignment]
    print(nodes[0].valeu)  # type: ignore[union-attr]
    push(line, 1)  # type: ignore[arg-type]
    corner(line)  # type: ignore[arg-type]
    line[0] = "one"  # type: ignore[call-overload]
    a[0, 0].upper()  # type: ignore[attr-defined]
    mean(line).upper()  # type: ignore[attr-defined]


class Row(Struct):
    cells: Array[f64] = field(length=2)

    def __getitem__(self, column: i64) -> f64:
        return self.cells[column]


def pointers(first: Node, row: Row) -> float:
    first[1].value = sum(node.value for node in first[:2])
    print(first[0].valeu)  # type: ignore[union-attr]
    return assert_type(row[0], float)
