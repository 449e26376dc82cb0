"""The standard `heapq`, whose functions also take a `List` here. Compiled code can use either."""

import contextlib
import functools
import heapq
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyvtable.containers import heaps
from pyvtable.containers.lists import Draft, List


def _for_either(name: str) -> Callable[..., Any]:
    standard, ours = getattr(heapq, name), getattr(heaps, name)

    @functools.wraps(standard, assigned=("__name__", "__qualname__", "__doc__"))
    def function(heap: Any, /, *item: Any) -> Any:
        if not isinstance(heap, List):
            return standard(heap, *item)
        for version in heap._pv_versions():
            draft = Draft(heap, version)
            try:
                result = ours(draft, *item)
            except Exception:
                if draft.commit():  # as far as it got, which is what the standard one leaves
                    raise
            else:
                if draft.commit():
                    return result

    return function


def _adopt_in(function: Any) -> None:
    """For a compiled function that runs as Python: its module gets these for the standard ones."""
    function, own = inspect.unwrap(function), sys.modules[__name__]
    ours = {id(getattr(heapq, name)): getattr(own, name) for name in heaps.NAMES} | {id(heapq): own}
    names = function.__globals__
    names.update({name: ours[id(each)] for name, each in list(names.items()) if id(each) in ours})
    for cell in function.__closure__ or ():
        with contextlib.suppress(KeyError, ValueError):
            cell.cell_contents = ours[id(cell.cell_contents)]


if TYPE_CHECKING:
    from heapq import *  # noqa: F403
else:
    heappush, heappop, heapreplace, heappushpop, heapify = map(_for_either, heaps.NAMES)

    def __getattr__(name: str) -> Any:
        return getattr(heapq, name)
