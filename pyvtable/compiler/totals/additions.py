"""Recognises an addition: a store of what was loaded from the same place, with something added.

Its operations move to the fold unchanged, so it has the same rounding, checks and exceptions there.
"""

from typing import NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.ir import Block, Function, Op
from pyvtable.compiler.passes.prune import sources_of
from pyvtable.compiler.totals.places import STORES

_EITHER_SIDE = ("add", "fadd", "or", "min", "max", "select")
_FIRST_SIDE = ("sub", "fsub", "narrow", "same", "to_single", "from_flag", "compare")
_IMPURE = ("parameter", "local", "call", "routine", "native")


class Detour(NamedTuple):
    """Blocks that only a rare branch leads to, as for a float that may be too large."""

    blocks: list[Block]
    join: Block

    def ops(self) -> list[Op]:
        inside = (op for block in self.blocks for op in (*block.parameters, *block.ops))
        return [*inside, *self.join.parameters]


class Addition(NamedTuple):
    load: Op
    store: Op
    ops: list[Op]  # in order, from the load to the store
    detours: dict[Op, Detour]  # of its branches

    def all_ops(self) -> list[Op]:
        return [*self.ops, *(op for each in self.detours.values() for op in each.ops())]


def code_of(access: Op) -> str:
    """Of a load or a store."""
    return str(access.detail[0] if access.name.endswith("_in") else access.detail)


def is_same(one: Op, other: Op) -> bool:
    """Whether they surely have one value."""
    return one is other or (
        one.name not in _IMPURE
        and not one.name.startswith("load")
        and _is_spelled_as(one, other)
        and all(map(is_same, one.operands, other.operands))
    )


def _is_spelled_as(one: Op, other: Op) -> bool:
    is_equal = one.name == other.name and len(one.operands) == len(other.operands)
    return is_equal and one.detail == other.detail


class Additions:
    """Those of one function."""

    def __init__(self, function: Function) -> None:
        self.function, self._sources = function, sources_of(function)
        self._home = {op: block for block in function.blocks for op in block.ops}
        self._order = {op: index for index, op in enumerate(function.ops())}
        self._places = {block: index for index, block in enumerate(function.blocks)}

    def ending_at(self, store: Op) -> Addition | None:
        value, address = store.operands
        pending = [value]
        for op in pending:
            if op.name in ("load", "load_in") and code_of(op) == code_of(store):
                found = self._is_alike(op.operands[0], address, set()) and self._between(op, store)
                if found:
                    return found
            elif op.name in (*_EITHER_SIDE, *_FIRST_SIDE, "parameter"):
                pending += [x for x in self._sources.get(op, op.operands) if x not in pending]
        return None

    def _is_alike(self, one: Op, other: Op, assumed: set[tuple[Op, Op]]) -> bool:
        """Whether one expression could have given both. If they differ, the fold is still right."""
        if one is other or (one, other) in assumed or one.name == other.name == "local":
            return True
        assumed.add((one, other))
        own, theirs = (self._sources.get(each, each.operands) for each in (one, other))
        if not _is_spelled_as(one, other) or (one.name == "parameter" and not own):
            return False
        pairs = zip(own, theirs, strict=False)
        return len(own) == len(theirs) and all(self._is_alike(*pair, assumed) for pair in pairs)

    def _between(self, load: Op, store: Op) -> Addition | None:
        after, detours = {load}, {}
        for op in list(self._order)[self._order[load] : self._order[store]]:
            if op in after or after.isdisjoint(op.operands) or op.name == "jump":
                continue
            after.add(op)
            if op.name == "branch" and op.detail.is_rare and (detour := self._detour_from(op)):
                detours[op] = detour
                after.update(detour.ops())
        if store.operands[1] in after or not self._only_adds(store.operands[0], load, after):
            return None
        needed, homes = [store], {self._home[store]}
        for op in needed:
            needed += [each for each in op.operands if each in after and each not in needed]
            homes.add(self._home.get(op))  # type: ignore[arg-type]
        detours = {
            branch: detour
            for branch, detour in detours.items()
            if self._home[branch] in homes or detour.join in homes
        }
        inside = [op for detour in detours.values() for op in detour.ops()]
        checks = [op for op in after if op.name == "check" and self._home[op] in homes]
        needed = list({*needed, *detours, *checks, *inside})
        for op in needed:
            needed += [each for each in op.operands if each in after and each not in needed]
        ops = sorted(set(needed).difference(inside), key=self._order.__getitem__)
        if any(op.name in ("parameter", "call", "load", "load_in") for op in ops[1:-1]):
            return None
        detours = {op: detours[op] for op in ops if op in detours}
        return Addition(load, store, ops, detours)

    def _only_adds(self, op: Op, load: Op, after: set[Op]) -> bool:
        while op is not load:
            if op.name == "parameter" and op in after:  # of a detour, as for an enum's odd bits
                return any(self._only_adds(each, load, after) for each in self._sources[op])
            sides = op.operands[op.name == "select" :]
            own = [each for each in sides if each in after]
            if len(own) != 1 or op.name not in (*_EITHER_SIDE, *_FIRST_SIDE):
                return False
            if op.name in _FIRST_SIDE and own[0] is not sides[0]:
                return False
            if op.name == "compare" and (op.detail, ir.known(sides[1])) != ("ne", 0):
                return False  # which is how a bool is read
            if op.name == "select" and not _picks_an_extreme(op):
                return False
            op = own[0]
        return True

    def _detour_from(self, branch: Op) -> Detour | None:
        blocks, pending = [], set(branch.detail[:2])
        while len(pending) > 1:
            pending.remove(block := min(pending, key=self._places.__getitem__))
            last = block.ops[-1]
            if any(op.name in (*STORES, "copy", "call", "native", "return") for op in block.ops):
                return None
            targets = {"jump": [last.detail], "branch": last.name == "branch" and last.detail[:2]}
            for target in targets.get(last.name, ()):
                if self._places[target] <= self._places[block]:
                    return None
                pending.add(target)
            blocks.append(block)
        return Detour(blocks, pending.pop()) if pending else None

    def meanwhile(self, addition: Addition) -> list[Op]:
        """What may run after its load and before its store, perhaps the store itself."""
        load, store = addition.load, addition.store
        first, last = self._home[load], self._home[store]
        start, end = first.ops.index(load), last.ops.index(store)
        if first is last:
            return first.ops[start + 1 : end]
        onward = list(dict.fromkeys(first.successors()))
        for block in onward:
            onward += [x for x in dict.fromkeys(block.successors()) if x not in (first, *onward)]
        leading: list[Block] = []
        for block in (targets := [last]):
            earlier = [x for x in onward if x not in leading and block in x.successors()]
            leading += earlier
            targets += earlier
        inside = (op for block in leading if block is not first for op in block.ops)
        return [*first.ops[start + 1 :], *inside, *last.ops[:end]]


def _picks_an_extreme(select: Op) -> bool:
    flag, one, other = select.operands
    if flag.name == "parameter":  # of a detour that compares an integer with a float
        return True
    if flag.name != "compare" or flag.detail in ("eq", "ne"):
        return False
    left, right = flag.operands
    pairs = ((left, one), (right, other)), ((left, other), (right, one))
    return any(all(is_same(*pair) for pair in each) for each in pairs)
