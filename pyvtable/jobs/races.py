"""Refuses a parallel job in which two elements could reach the same writable memory."""

import itertools
from collections.abc import Sequence

from pyvtable.core import first_race
from pyvtable.errors import RaceError
from pyvtable.jobs.reach import Reach
from pyvtable.memory.views import span_of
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
        use.parameter for use in uses if use.writes and not (use.walks and use.view._pv_elements[2])
    ]
    for parameter in shared + [parameter for parameter, writes in raw_addresses if writes]:
        mark = "the method @const" if parameter == "self" else "it Const[...]"
        raise refuse(
            f"every element may write {parameter}",
            f"Mark {mark} if it is only read, give each element its own with each(...), "
            "return values and add them up",
        )
    starts = [*uses, *(use for use in reach.bound if not use.view._pv_expiry)]
    race = first_race([(u.view, u.writes, u.writes or u.writes_through, u.walks) for u in starts])
    culprits = [starts[position].parameter for position in race or ()]
    for parameter in [use.parameter for use in reach.bound if use.writes] + culprits * (
        len(culprits) == 1
    ):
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
    if culprits:
        raise refuse(
            f"{culprits[0]} writes what other elements reach through {culprits[1]}",
            "Read from a copy",
        )


def _cross(one: Use, other: Use) -> bool:
    """Whether an element of one overlaps an element of the other that has another index."""
    a, b = span_of(one.view), span_of(other.view)
    if a.stop <= b.start or b.stop <= a.start:
        return False
    (kind, length, stride), (other_kind, _, other_stride) = (
        one.view._pv_elements,
        other.view._pv_elements,
    )
    if stride != other_stride:
        return length > 1
    distance = other.view._pv_address - one.view._pv_address
    nearest = -distance // stride
    shifts = {
        max(1 - length, min(shift, length - 1)) for shift in range(nearest - 1, nearest + 3)
    } - {0}
    return any(-other_kind.size < distance + shift * stride < kind.size for shift in shifts)
