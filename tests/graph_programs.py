"""Generates programs that build, relink and drop graphs, and compares their two runs."""

import copy
import gc
import random

from support import define, interpreting

from pyvtable import Array

CLASSES = """
class Node(Struct):
    value: i64 = 0
    left: "Node | None" = None
    right: "Node | None" = None

    @virtual
    @compiled
    def grow(self, other: "Node | None") -> "Node":
        return type(self)(self.value + 1, self, other)

    @virtual
    @compiled
    def adopt(self, other: "Node | None") -> None:
        self.left, self.right = other, self.left

class Bag(Node):
    items: List[Node] = field()

    @compiled
    def adopt(self, other: Node | None) -> None:
        if other is not None:
            self.items.append(other)

class Slow(Node):
    def grow(self, other: Node | None) -> Node:
        return Slow(self.value - 1, other, Node(7, self))

    def adopt(self, other: Node | None) -> None:
        self.right = other

class Pair(Struct):
    first: Node | None = None
    inner: Node = field()

class World(Struct):
    root: Node | None = None
    pair: Pair = field()
    slots: Array[Node | None] = field(length=3)
    nodes: List[Node] = field()
    named: Dict[i64, Node] = field()

@compiled
def either(one: Node | None, other: Node | None, choice: i64) -> Node | None:
    return one if choice & 1 else other

@compiled
def tree(depth: i64, leaf: Node | None) -> Node | None:
    return Node(depth, tree(depth - 1, leaf), tree(depth - 2, None)) if depth > 0 else leaf

@compiled
def hang(world: World, node: Node | None, depth: i64) -> None:
    if depth > 0:
        hang(world, Node(depth, node), depth - 1)
    else:
        world.root = node
"""
VARIABLES = "a", "b", "c"


class Generator:
    def __init__(self, rng):
        self.rng = rng

    def one_of(self, *choices):
        choice = self.rng.choice(choices)
        return choice() if callable(choice) else choice

    def number(self):
        return self.one_of("n", "n + 1", "n * 3", str(self.rng.randrange(9)))

    def place(self):
        return self.one_of(
            "world.root",
            "world.pair.first",
            "world.pair.inner.left",
            lambda: f"world.slots[({self.number()}) % 3]",
            lambda: f"many[({self.number()}) % len(many)]",
            *(f"{name}.{side}" for name in VARIABLES for side in ("left", "right")),
        )

    def node(self, depth=2):
        """Never None."""
        if not depth:
            return self.one_of(*VARIABLES, "Node(n)")
        below = lambda: self.optional(depth - 1)  # noqa: E731
        return self.one_of(
            *VARIABLES,
            lambda: f"{self.one_of('Node', 'Node', 'Bag', 'Slow')}(n, {below()}, {below()})",
            lambda: f"{self.node(depth - 1)}.grow({below()})",
            lambda: f"({below()} or {self.node(0)})",
            lambda: f"copy.copy(Node({self.number()}, {below()}))",
            lambda: f"Pair({below()}).inner",
            lambda: f"world.named.get({self.number()}, {self.node(0)})",
            lambda: f"(world.nodes.pop() if world.nodes else {self.node(0)})",
        )

    def optional(self, depth=2):
        simple = "None", self.place, self.place, lambda: self.node(depth)
        if not depth:
            return self.one_of(*simple)
        below = lambda: self.optional(depth - 1)  # noqa: E731
        return self.one_of(
            *simple,
            lambda: f"either({below()}, {below()}, {self.number()})",
            lambda: f"tree(({self.number()}) % 4, {below()})",
        )

    def statement(self, depth):
        name = self.one_of(*VARIABLES)
        simple = [
            lambda: f"{name} = {self.node()}",
            lambda: f"{self.place()} = {self.optional()}",
            lambda: f"{self.place()} = {self.optional()}",
            lambda: f"{self.place()}, {self.place()} = {self.place()}, {self.optional(1)}",
            lambda: f"{self.node(1)}.adopt({self.optional(1)})",
            lambda: f"world.pair = Pair({self.optional(1)}, Node(n, {self.optional(1)}))",
            lambda: f"world.nodes.append({self.node()})",
            lambda: f"world.nodes = [x for x in world.nodes if x.value != {self.number()}]",
            lambda: f"world.named[{self.number()}] = {self.node()}",
            lambda: f"hang(world, {self.optional(1)}, n % 3)",
            lambda: f"{name}.value += 1",
            lambda: f"n = (n * 5 + {self.node(1)}.value) % 11",
            lambda: f"if {self.place()} is {self.place()}: n += 1",
        ]
        nested = [
            lambda: f"for _ in range({self.number()}):\n{self.block(depth - 1)}",
            lambda: f"if {self.place()}:\n{self.block(depth - 1)}\nelse:\n{self.block(depth - 1)}",
            lambda: (
                f"try:\n{self.block(depth - 1)}\n    n += {self.place()}.value % 2\n"
                f"except AttributeError:\n{self.block(depth - 1)}"
            ),
        ]
        return self.one_of(*simple, *nested * bool(depth))

    def block(self, depth, most=3):
        statements = [self.statement(depth) for _ in range(self.rng.randint(1 + most // 2, most))]
        return "    " + "\n".join(statements).replace("\n", "\n    ")

    def program(self):
        return (
            f"{CLASSES}\n@compiled\n"
            "def main(world: World, many: Array[Node | None], a: Node, n: i64) -> Node | None:\n"
            f"    b, c = Node(n), Bag(1, a)\n{self.block(2, 9)}\n    return {self.optional()}\n"
        )


def shape_of(roots):
    """Everything that they lead to, with each object as the order in which it was met."""
    found, numbers = [], {}

    def number(node):
        if node is not None and id(node) not in numbers:
            numbers[id(node)] = len(found)
            found.append(node)
        return numbers.get(id(node))

    shape = [list(map(number, roots))]
    for node in found:
        links = map(number, [node.left, node.right, *getattr(node, "items", ())])
        shape.append((type(node).__name__, node.value, *links))
    return shape


def history_of(names):
    world, many, seen = names["World"](), Array(names["Node"] | None, 200), []
    for turn in range(6):
        result = names["main"](world, many, names["Slow" if turn == 3 else "Node"](turn), turn)
        if turn == 2:
            gc.collect()
        roots = [result, world.root, world.pair.first, world.pair.inner, *world.slots, *many]
        seen.append((shape_of([*roots, *world.nodes, *world.named.values()]), list(world.named)))
    return seen


def compare(seeds):
    """Gives how many objects it has compared."""
    count = 0
    for seed in seeds:
        source = Generator(random.Random(seed)).program()
        with interpreting():
            expected = history_of(define(source, copy=copy))
        assert history_of(define(source, copy=copy)) == expected, f"program {seed}:\n{source}"
        count += sum(len(shape) for shape, _ in expected)
    return count
