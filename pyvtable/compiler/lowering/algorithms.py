"""The longer methods of containers. As in prelude.py, each compiles in place."""

# ruff: noqa: C408 - a display would take one more pass to become a list in memory

from typing import Any

RUN = 8  # items, which are sorted by insertion
MASK, MODULUS = 2**64 - 1, 2**61 - 1


# lists.py and tables.py have the code for these.


def reserve(items: Any, more: int) -> None: ...
def empty_like(items: Any) -> Any:
    """A container with the very same type."""


def splice(items: Any, start: int, removed: int, source: Any) -> None:
    """`source` is from `empty_like`."""


def check_order(key: Any) -> None:
    """Raises for NaN."""


def put_in_room(items: Any, index: int, item: Any) -> None:
    """So far past its end, where room has been reserved."""


def version_of(items: Any) -> Any:
    """It takes a list that threads may share. This then stays the same until an item changes."""


def put_back(items: Any, rows: Any, is_reversed: Any) -> None:
    """`store_rows`, as one change."""


def tidy(items: Any) -> None:
    """A set, after removals."""


def take_items(items: Any, source: Any) -> None:
    """A set's, from one that is not used again."""


# Lists.


def extend(items: Any, source: Any) -> None:
    """By a sequence, which may be the list itself."""
    count = len(source)
    reserve(items, count)
    for index in range(count):
        items.append(source[index])


def fill_room(items: Any, source: Any) -> int:
    """The same, but its count stays as it is. Gives how many."""
    count = len(source)
    reserve(items, count)
    for index in range(count):
        put_in_room(items, index, source[index])
    return count


def assign(array: Any, source: Any) -> None:
    for index in range(len(array)):
        array[index] = source[index]


def joined(one: Any, other: Any) -> Any:
    made: list[Any] = list()
    reserve(made, len(one) + len(other))
    made += one
    made += other
    return made


def repeated(items: Any, times: int) -> Any:
    made: list[Any] = list()
    if times > 0 and items:
        reserve(made, min(times, 2**48 // len(items) + 1) * len(items))
        for _ in range(times):
            for item in items:
                made.append(item)
    return made


def repeat(items: Any, times: int) -> None:
    items[:] = items * times


def positions(length: int, start: Any, stop: Any, step: Any) -> range:
    """Those of a slice."""
    if step is None:
        first = 0 if start is None else _clamped(start, length, 0)
        return range(first, length if stop is None else _clamped(stop, length, 0))
    if not step:
        raise ValueError("slice step cannot be zero")
    low = -1 if step < 0 else 0
    first = (length - 1 if low else 0) if start is None else _clamped(start, length, low)
    last = (-1 if low else length) if stop is None else _clamped(stop, length, low)
    return range(first, last, step)


def _clamped(bound: int, length: int, low: int) -> int:
    return min(max(bound + length if bound < 0 else bound, low), length + low)


def part(items: Any, start: Any, stop: Any, step: Any) -> Any:
    made: list[Any] = list()
    places = positions(len(items), start, stop, step)
    reserve(made, len(places))
    for place in places:
        made.append(items[place])
    return made


def set_part(items: Any, start: Any, stop: Any, step: Any, source: Any) -> None:
    """`source` is from `empty_like`."""
    places = positions(len(items), start, stop, step)
    if step is None or step == 1:
        splice(items, 0 if start is None else _clamped(start, len(items), 0), len(places), source)
        return
    if len(source) != len(places):
        raise ValueError(
            f"attempt to assign sequence of size {len(source)} to extended slice of size "
            f"{len(places)}"
        )
    for index, place in enumerate(places):
        items[place] = source[index]


def delete_part(items: Any, start: Any, stop: Any, step: Any) -> None:
    kept = empty_like(items)
    if step is None:
        set_part(items, start, stop, None, kept)
        return
    places = positions(len(items), start, stop, step)
    for place, item in enumerate(items):
        if place not in places:
            kept.append(item)
    splice(items, 0, len(items), kept)


def position_of(items: Any, wanted: Any, start: Any, stop: Any) -> int:
    for place in positions(len(items), start, stop, None):
        if place < len(items) and wanted in (items[place],):
            return place
    return -1


def holds(items: Any, wanted: Any) -> bool:
    return any(wanted in (item,) for item in items)


def count(items: Any, wanted: Any) -> int:
    total = 0
    for item in items:
        total += wanted in (item,)
    return total


def remove(items: Any, wanted: Any) -> None:
    place = position_of(items, wanted, None, None)
    if place < 0:
        raise ValueError("list.remove(x): x not in list")
    del items[place]


def reverse(items: Any) -> None:
    last = len(items) - 1
    for place in range(len(items) // 2):
        items[place], items[last - place] = items[last - place], items[place]


def first_difference(one: Any, other: Any) -> int:
    shorter = min(len(one), len(other))
    for place in range(shorter):
        if other[place] not in (one[place],):
            return place
    return shorter


def same_lists(one: Any, other: Any) -> bool:
    return len(one) == len(other) and first_difference(one, other) == len(one)


def in_order(one: Any, other: Any, compare: Any) -> Any:
    place = first_difference(one, other)
    if place < len(one) and place < len(other):
        return compare(one[place], other[place])
    return compare(len(one), len(other))


# Sorting.


def sort(items: Any, key: Any, is_reversed: Any) -> None:
    rows: list[Any] = list()
    version = version_of(items)
    length = len(items)
    reserve(rows, length)
    for place in range(length):
        item = items[place]
        row = (item,) if key is None else (key(item), item)
        if length > 1:
            check_order(row[0])
        rows.append(row)
    if is_reversed:  # twice, so that equal items keep their order
        rows.reverse()
    rows = _sorted_rows(rows)
    if version_of(items) != version or len(items) != length:
        raise ValueError("list modified during sort")
    put_back(items, rows, is_reversed)


def store_rows(items: Any, rows: Any, is_reversed: Any) -> None:
    length = len(rows)
    for place in range(length):
        items[place] = rows[length - 1 - place if is_reversed else place][-1]


def _sorted_rows(rows: Any) -> Any:
    """By their first items, and stably: short runs, which are then merged in pairs."""
    length = len(rows)
    for place in range(1, length):
        row, to = rows[place], place
        while to % RUN and row[0] < rows[to - 1][0]:
            rows[to] = rows[to - 1]
            to -= 1
        rows[to] = row
    if length <= RUN:
        return rows
    merged, width = empty_like(rows), RUN
    splice(merged, 0, 0, rows)
    while width < length:
        for start in range(0, length, 2 * width):
            left, middle, end = start, min(start + width, length), min(start + 2 * width, length)
            right = middle
            for to in range(start, end):
                is_right = left == middle or (right < end and bool(rows[right][0] < rows[left][0]))
                merged[to] = rows[right if is_right else left]
                left, right = left + (not is_right), right + is_right
        rows, merged, width = merged, rows, 2 * width
    return rows


def first_of(count: int, items: Any, key: Any, is_reversed: bool) -> Any:
    items.sort(key=key, reverse=is_reversed)
    return items[: max(count, 0)]


# Dicts.


def same_dicts(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(
        key in other and other[key] in (value,) for key, value in one.items()
    )


def holds_pair(items: Any, pair: Any) -> bool:
    key, value = pair
    return key in items and value in (items[key],)


# Sets. Each takes CPython's steps, as they decide the order.


def hash_whole(number: int) -> int:
    if 0 <= number < MODULUS:
        return number
    hashed = number % MODULUS if number > 0 else -(-number % MODULUS)
    return -2 if hashed == -1 else hashed


def hash_more(so_far: int, hashed: int) -> int:
    so_far = (so_far + hashed * 14029467366897019727) & MASK
    return (so_far << 31 | so_far >> 33) * 11400714785074694791 & MASK


def hash_end(so_far: int, length: int) -> int:
    so_far = (so_far + (length ^ 2870177450012600261 ^ 3527539)) & MASK
    return 1546275796 if so_far == MASK else so_far


def is_subset(one: Any, other: Any) -> bool:
    return len(one) <= len(other) and all(key in other for key in one)


def is_proper_subset(one: Any, other: Any) -> bool:
    return len(one) < len(other) and is_subset(one, other)


def same_sets(one: Any, other: Any) -> bool:
    return len(one) == len(other) and is_subset(one, other)


def is_disjoint(one: Any, other: Any) -> bool:
    return not any(key in one for key in other)


def union(one: Any, other: Any) -> Any:
    made = one.copy()
    if other is not one:
        made.update(other)
    return made


def intersection(one: Any, other: Any) -> Any:
    made = empty_like(one)
    if isinstance(other, set):
        if other is one:
            return one.copy()
        if len(other) > len(one):
            one, other = other, one
    for key in other:
        if key in one:
            made.add(key)
    return made


def intersection_update(one: Any, other: Any) -> None:
    take_items(one, intersection(one, other))


def difference(one: Any, other: Any) -> Any:
    if isinstance(other, set | dict) and len(one) >> 2 <= len(other):
        made = empty_like(one)
        for key in one:
            if key not in other:
                made.add(key)
    else:
        made = one.copy()
        difference_update(made, other)
    return made


def difference_update(one: Any, other: Any) -> None:
    if other is one:
        one.clear()
        return
    for key in other:
        one.discard(key)
    tidy(one)


def symmetric_difference(one: Any, other: Any) -> Any:
    made = set(other)
    symmetric_difference_update(made, one)
    return made


def symmetric_difference_update(one: Any, other: Any) -> None:
    if other is one:
        one.clear()
        return
    for key in other if isinstance(other, set | dict) else set(other):
        if key in one:
            one.remove(key)
        else:
            one.add(key)
