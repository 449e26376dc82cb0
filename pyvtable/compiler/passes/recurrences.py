"""Lets a loop keep in a register the float that it stores, if its next turn is likely to load it.

Through memory, `a[i] = a[i - 1] * k + x` takes twice as long, and LLVM sees neither through checks
nor through strides. Addresses are compared as it runs, so a wrong guess costs only time.
This comes after the passes that look into operations, as none of them knows its own.
"""

from pyvtable.compiler import ir
from pyvtable.compiler.ir import NOTHING, NULL, POINTER, REAL, Op
from pyvtable.compiler.passes.loops import Loop

_WRITES = {"store", "store_pair", "store_in", "copy", "clear", "call", "call_one_of", "native"}
_WRITES |= {"note", "next_element", "fence", "routine"}


def keep_last_stores(loops: list[Loop]) -> None:
    """For loops that were found before vectorising, which adds calls to all but the innermost."""
    heads = {loop.head for loop in loops}
    for loop in (each for each in loops if heads.isdisjoint(each.body)):
        writes = [op for block in loop.body for op in block.ops if _may_write(op)]
        if len(writes) == 1 and writes[0].name == "store" and writes[0].operands[0].type is REAL:
            _keep(loop, writes[0])


def _may_write(op: Op) -> bool:
    return op.name in _WRITES and not (op.name == "routine" and op.detail.memory == "none")


def _keep(loop: Loop, store: Op) -> None:
    value, address = store.operands
    ops = [op for block in loop.body for op in block.ops]
    loads = [op for op in ops if op.name == "load" and op.detail == store.detail]
    loads = [op for op in loads if _is_one_back(op.operands[0], address, loop)]
    if not loads:
        return
    last_address, last_value = (Op("local", POINTER, (), (8, 8)) for _ in range(2))
    loop.entrance.ops.insert(-1, Op("store", NOTHING, [NULL, last_address], "P"))
    block = next(each for each in loop.body if store in each.ops)
    block.ops[(after := block.ops.index(store) + 1) : after] = [
        Op("store", NOTHING, [address, last_address], "P"),
        Op("store", NOTHING, [value, last_value], store.detail),
    ]
    for load in loads:
        load.name, load.operands = "load_again", [*load.operands, last_address, last_value]


def _path_to(address: Op) -> tuple[Op, list[tuple[Op, int]]]:
    """An array, and the indices in it, each as a variable plus a constant."""
    indices = []
    while address.name in ("element", "strided", "offset"):
        if address.name != "offset":
            indices.append(_as_sum(address.operands[1]))
        address = address.operands[0]
    return address, indices


def _as_sum(index: Op) -> tuple[Op, int]:
    if index.name in ("within", "position", "same"):
        return _as_sum(index.operands[0])
    if index.name in ("add", "sub") and (term := ir.known(index.operands[1])) is not None:
        variable, constant = _as_sum(index.operands[0])
        return variable, constant + (term if index.name == "add" else -term)
    if index.name == "add" and (term := ir.known(index.operands[0])) is not None:
        variable, constant = _as_sum(index.operands[1])
        return variable, constant + term
    return index, 0


def _is_one_back(loaded: Op, stored: Op, loop: Loop) -> bool:
    (array, own), (other, theirs) = _path_to(loaded), _path_to(stored)
    if array is not other or [each for each, _ in own] != [each for each, _ in theirs]:
        return False
    steps = [(index, ours - its) for (index, ours), (_, its) in zip(own, theirs, strict=True)]
    return [each for each in steps if each[1]] == [(loop.test.operands[0], -1)]
