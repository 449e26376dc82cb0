"""Pickling and deep-copying all that a view leads to, with no recursion.

Each object that a pointer leads to is first made empty, and filled in its turn. Only the pickler
knows which it has already, so the walk is made of small objects, whose `__reduce__` it calls in
order.
"""

import collections
import copy
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from pyvtable.core import View
from pyvtable.memory.views import type_of, whole
from pyvtable.structs.pickling import Alias, fill, restore_view, state_of
from pyvtable.types.specs import VERSION, named_in_pickles

_thread = threading.local()


def _roots_in(state: tuple[Any, ...]) -> Iterator[View]:
    """The objects that its pointers lead to. One with its own way to be saved is left to that."""
    for targets in state[2].values():
        for target in targets:
            root = target.root if isinstance(target, Alias) else target
            cls: Any = type(root)
            if cls.__reduce_ex__ is reduce_view and cls.__deepcopy__ is deep_copy:
                yield root


def reduce_view(self: View, protocol: Any) -> tuple[Any, ...]:
    view = whole(self)
    empty = restore_view, (VERSION, type_of(view).spec)
    walk = vars(_thread).pop("walk", lambda: None)()
    if walk is not None and walk.expected is self:
        walk.unfilled.append(view)
        return empty
    state = state_of(view, protocol)
    if next(_roots_in(state), None) is None:
        return *empty, state, None, None, fill
    walk = _Walk(protocol)
    return *empty, (walk.introduce(state), state, _Round(walk, 1)), None, None, fill_first


class _Walk:
    def __init__(self, protocol: int) -> None:
        self.protocol = protocol
        self.unfilled: collections.deque[View] = collections.deque()
        self.expected: View | None = None

    def introduce(self, state: tuple[Any, ...]) -> list[object]:
        """What to save before a state, so that its targets are there already, if only empty."""
        steps: list[object] = []
        for root in _roots_in(state):
            steps += [_Expect(self, root), root]
        return [*steps, _Expect(self, None)] if steps else steps


class _Expect:
    """If the pickler has yet to meet the object that follows this, it is to be left empty."""

    def __init__(self, walk: _Walk, root: View | None) -> None:
        self.walk, self.root = walk, root

    def __reduce__(self) -> tuple[Any, ...]:
        self.walk.expected, _thread.walk = self.root, weakref.ref(self.walk)
        return tuple, ()


class _Step:
    """Fills the next object, if there is one."""

    def __init__(self, walk: _Walk) -> None:
        self.walk = walk

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.walk.unfilled:
            return tuple, ()
        view = self.walk.unfilled.popleft()
        state = state_of(view, self.walk.protocol)
        return fill_next, (self.walk.introduce(state), view, state)


class _Round:
    """Some steps, and then a round of twice as many: the depth grows as the length's logarithm."""

    def __init__(self, walk: _Walk, length: int) -> None:
        self.walk, self.length = walk, length

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.walk.unfilled:
            return tuple, ()
        steps = [_Step(self.walk) for _ in range(self.length)]
        return tuple, ([*steps, _Round(self.walk, 2 * self.length)],)


@named_in_pickles
def fill_first(view: View, steps: tuple[object, tuple[Any, ...], object]) -> None:
    fill(view, steps[1])


@named_in_pickles
def fill_next(targets: object, view: View, state: tuple[Any, ...]) -> None:
    fill(view, state)


def deep_copy(self: View, memo: dict[int, Any]) -> Any:
    def empty_twin(view: View) -> Any:
        memo.setdefault(id(memo), []).append(view)  # as `copy` does, so that its id stays its own
        twin = memo[id(view)] = restore_view(VERSION, type_of(whole(view)).spec)
        unfilled.append(view)
        return twin

    unfilled: list[View] = []
    first = empty_twin(self)
    for view in unfilled:
        schema, data, values, attributes = state = state_of(whole(view), 4)
        for root in _roots_in(state):
            if id(root) not in memo:
                empty_twin(root)
        fill(memo[id(view)], (schema, data, *copy.deepcopy((values, attributes), memo)))
    return first
