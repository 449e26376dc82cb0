"""The classes that the stateful test uses, and their model in plain Python objects.

The model's objects refer to each other as the real ones should, so Python's own collector says
what must live and what must die.
"""

from host import Handler, library, nap, sum_over

import pyvtable as pv
from pyvtable import Array, Const, CStr, Ptr, Struct, compiled, i32, i64, usize

MODULUS = 1_000_003


class Cell(Struct):
    value: i64 = 1


class Twin(Struct):
    value: i64


class Node(Struct):
    value: i64 = 1
    cell: Cell
    row: Array[Cell] = pv.field(length=3)
    next: "Ptr[Node]"
    cells: Array[Cell]
    name: CStr
    handler: Handler

    @pv.virtual
    @compiled
    def bump(self, amount: i32) -> None:
        self.value = (self.value * 2 + amount) % MODULUS


class CompiledNode(Node):
    friend: Ptr[Cell]

    @compiled
    def bump(self, amount):
        self.value = (self.value * 3 + amount) % MODULUS


class PythonNode(Node):
    def bump(self, amount):
        self.value = (self.value * 5 + amount) % MODULUS


FACTORS = {Node: 2, CompiledNode: 3, PythonNode: 5}
NODES = tuple(FACTORS)


# The model runs these as they stand. None commutes, so a wrong order shows in the values.
def mix(target: Cell, source: Const[Cell], salt: i64) -> i64:
    target.value = (target.value * 7 + source.value + salt) % MODULUS
    return target.value


def push(node: Node, salt: i64) -> i64:
    following = node.next
    if following is not None:
        following.cell.value = (following.cell.value * 11 + node.value + salt) % MODULUS
    return node.cell.value


def add_to(amount: i32, cell: Cell) -> None:
    cell.value = (cell.value * 13 + amount) % MODULUS


compiled_mix, compiled_push, compiled_add_to = map(compiled, (mix, push, add_to))


@compiled
def mix_slowly(target: Cell, source: Const[Cell], salt: i64) -> i64:
    nap(100)  # so that later steps find the job still running
    return compiled_mix(target, source, salt)


@library.function
def store_word(holder: Node, offset: usize, value: Node) -> None: ...
@library.function("store_word")
def store_cell(holder: Node, offset: usize, value: Cell) -> None: ...
@library.function
def swap_bytes(one: Node, other: Node, offset: usize, size: usize) -> None: ...


class Allocation:
    """Any part of it keeps the whole alive. Each element of a PolyArray counts as one."""

    def __init__(self, moves=False):
        self.moves, self.structs = moves, []


class StructModel:
    def __init__(self, cls, home):
        self.cls, self.home, self.value = cls, home, 1
        home.structs.append(self)
        if cls is not Cell:
            self.cell = StructModel(Cell, home)
            self.row = ArrayModel([StructModel(Cell, home) for _ in range(3)])
            self.next = self.cells = self.name = self.handler = self.friend = None

    def contents(self):
        if self.cls is Cell:
            return {"value": self.value}
        own = {name: value for name, value in vars(self).items() if name not in ("cls", "home")}
        return own | {"cell": self.cell.contents(), "row": self.row.contents()}

    def fill(self, contents):
        for name, value in contents.items():
            if name in ("cell", "row"):
                getattr(self, name).fill(value)
            else:
                setattr(self, name, value)

    def parts(self):
        return [self] if self.cls is Cell else [self, self.cell, *self.row.items]

    def bump(self, amount):
        self.value = (self.value * FACTORS[self.cls] + amount) % MODULUS


class ArrayModel:
    def __init__(self, items, is_dense=True):
        self.items, self.is_dense = items, is_dense
        self.cls, self.home = items[0].cls, items[0].home

    def contents(self):
        return [item.contents() for item in self.items]

    def fill(self, contents):
        for item, own in zip(self.items, contents, strict=True):
            item.fill(own)


def reader_of(struct):
    return lambda offset: struct.value + offset


def compare(real, model, seen):
    """Compares all that `real` reaches. `seen` stops at cycles."""
    if isinstance(model, ArrayModel):
        for item, item_model in zip(real, model.items, strict=True):
            compare(item, item_model, seen)
        return
    assert model.home.moves or model.home.real() is not None, "died early"
    assert real.value == model.value
    if model.cls is Cell or (model, pv.addressof(real)) in seen:
        return
    seen.add((model, pv.addressof(real)))
    real = pv.downcast(real, model.cls)
    assert (type(real), real.name) == (model.cls, model.name)
    for name in ("cell", "row", "next", "cells", *["friend"] * (model.cls is CompiledNode)):
        if getattr(model, name) is None:
            assert not getattr(real, name)
        else:
            compare(getattr(real, name), getattr(model, name), seen)
    assert sum_over(real.handler, 1) == model.handler(0) if model.handler else not real.handler
