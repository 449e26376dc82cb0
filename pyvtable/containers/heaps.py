"""A binary heap, with the comparisons of CPython's `heapq` in their order. Python runs this on a
`List`, and compiled code has it in place."""

from typing import Any

NAMES = ("heappush", "heappop", "heapreplace", "heappushpop", "heapify")


def _rise(heap: Any, top: int, position: int) -> None:
    item = heap[position]
    while position > top:
        above = (position - 1) >> 1
        parent = heap[above]
        if not item < parent:
            break
        heap[position] = parent
        heap[above] = item
        position = above


def _sink(heap: Any, top: int) -> None:
    """All the way down and then back up, as that takes fewest comparisons."""
    position, end, item = top, len(heap), heap[top]
    while position < end >> 1:
        child = 2 * position + 1
        if child + 1 < end:
            child += not heap[child] < heap[child + 1]
        heap[position] = heap[child]
        heap[child] = item
        position = child
    _rise(heap, top, position)


def heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


def heappop(heap: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heapreplace(heap: Any, item: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    first = heap[0]
    heap[0] = item
    _sink(heap, 0)
    return first


def heappushpop(heap: Any, item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top)
