"""Refuses a parallel job in which two elements could reach the same writable memory."""

import itertools
from collections.abc import Sequence

from pyvtable.errors import RaceError
from pyvtable.jobs.reach import Reach, Touch
from pyvtable.memory.view import span_of
from pyvtable.structs.columns import Use

_OR_SERIAL = "or leave out parallel=True."


def check_parallel(
    name: str,
    parts: Sequence[Sequence[Use]],
    raw_addresses: Sequence[tuple[str, bool]],
    reach: Reach,
) -> None:
    def refuse(problem: str, remedy: str) -> RaceError:
        return RaceError(f"{name} cannot run in parallel: {problem}. {remedy}, {_OR_SERIAL}")

    uses = [use for part in parts for use in part]
    shared = [
        use.parameter
        for use in uses
        if use.writes and not (use.walks and use.view._pv_elements()[2])
    ]
    for parameter in shared + [parameter for parameter, writes in raw_addresses if writes]:
        mark = "the method @const" if parameter == "self" else "it Const[...]"
        raise refuse(
            f"every element may write {parameter}",
            f"Mark {mark} if it is only read, give each element its own with each(...), "
            "return values and add them up",
        )
    for parameter in reach.untraceable + [
        t.parameter for t in reach.touches if t.writes and t.is_shared
    ]:
        raise refuse(
            f"several elements may write the same target through {parameter}",
            "Declare its pointers to Const[...]",
        )
    for part in parts:
        for one, other in itertools.combinations(part, 2):
            if (one.writes or other.writes) and one.walks and other.walks and _cross(one, other):
                raise refuse(
                    f"{one.parameter} and {other.parameter} overlap at different indices",
                    "Write to a separate array",
                )
    own = [
        Touch(s.start, s.stop, use.writes, use.parameter, not use.walks, None)
        for use in uses
        if (s := span_of(use.view))
    ]
    clash = _first_clash(own, reach.touches)
    if clash:
        raise refuse(
            f"{clash[0].parameter} writes what other elements reach through {clash[1].parameter}",
            "Read from a copy",
        )


def _cross(one: Use, other: Use) -> bool:
    """Whether an element of one overlaps an element of the other that has another index."""
    a, b = span_of(one.view), span_of(other.view)
    if a.stop <= b.start or b.stop <= a.start:
        return False
    (kind, length, stride), (other_kind, _, other_stride) = (
        one.view._pv_elements(),
        other.view._pv_elements(),
    )
    if stride != other_stride:
        return length > 1
    distance = other.view._pv_place[0] - one.view._pv_place[0]
    nearest = -distance // stride
    shifts = {
        max(1 - length, min(shift, length - 1)) for shift in range(nearest - 1, nearest + 3)
    } - {0}
    return any(-other_kind.size < distance + shift * stride < kind.size for shift in shifts)


def _first_clash(own: list[Touch], reached: list[Touch]) -> tuple[Touch, Touch] | None:
    """A write and another touch that overlap. Two walked arguments are `_cross`'s to judge."""
    furthest: dict[tuple[bool, bool], Touch] = {}  # by whether it writes, and is a walked argument
    for touch in sorted(own + reached, key=lambda each: each.start):
        is_walked = touch.owner is None and not touch.is_shared
        for (writes, walks), earlier in furthest.items():
            if earlier.end > touch.start and (writes or touch.writes) and not (walks and is_walked):
                return (earlier, touch) if writes else (touch, earlier)
        key = (touch.writes, is_walked)
        if key not in furthest or touch.end > furthest[key].end:
            furthest[key] = touch
    return None
