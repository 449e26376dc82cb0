"""Refuses a parallel job in which two elements could reach the same writable memory."""

import functools
import itertools
from collections.abc import Sequence

from pyvtable.core import first_race
from pyvtable.errors import RaceError
from pyvtable.jobs.reach import Reach
from pyvtable.memory.views import span_of
from pyvtable.structs.columns import Use


def _refusal(name: str, problem: str, remedy: str) -> RaceError:
    return RaceError(
        f"{name} cannot run in parallel: {problem}. {remedy}, or leave out parallel=True."
    )


def shared_write(name: str, parameter: str) -> RaceError:
    mark = "the method @const" if parameter == "self" else "it Const[...]"
    return _refusal(
        name,
        f"every element may write {parameter}",
        f"Mark {mark} if it is only read, give each element its own with each(...), "
        "pass accumulate(...) if it is only added to",
    )


def check_parallel(
    name: str,
    parts: Sequence[Sequence[Use]],
    raw_addresses: Sequence[tuple[str, bool]],
    reach: Reach,
) -> None:
    refuse = functools.partial(_refusal, name)
    if any(use.accumulates for use in parts[0]):  # totals.py sees that the others are only read
        parts = [
            [
                use
                if use.walks or use.accumulates or not use.writes
                else use._replace(writes=False)
                for use in part
            ]
            for part in parts
        ]
    uses = [use for part in parts for use in part if part is parts[0] or not use.accumulates]
    shared = [
        use.parameter
        for use in uses
        if use.writes
        and not (use.accumulates or (use.walks and (use.rows.stride or not use.rows.size)))
    ]
    for parameter in shared + [parameter for parameter, writes in raw_addresses if writes]:
        raise shared_write(name, parameter)
    for use in uses:
        if use.writes and use.walks and _cross(use, use):
            raise refuse(f"the elements of {use.parameter} overlap", "Write to a separate array")
    followed = [use for use in uses if not (use.accumulates and use.only_grows)]
    starts = [*followed, *(use for use in reach.bound if not use.view._pv_expiry)]
    race = _first_race(starts, follows_totals_items=True)
    if race and any(use.accumulates for use in starts):  # as when it has appended its elements
        race, reach.has_shared_items = _first_race(starts, follows_totals_items=False), True
    culprits = [starts[position].parameter for position in race or ()]
    for parameter in [use.parameter for use in reach.bound if use.writes] + culprits * (
        len(culprits) == 1
    ):
        raise refuse(
            f"several elements may write the same target through {parameter}, since its pointers "
            "meet, or lead where we cannot follow: to C's memory or through a VoidPtr",
            "Declare its pointers to Const[...], use threads if you know them to be apart",
        )
    for total in (use for use in uses if use.accumulates):
        for other in (
            use for use in uses if use.parameter != total.parameter and _overlap(total, use)
        ):
            raise refuse(
                f"{other.parameter} overlaps accumulate({total.parameter})", "Keep the total apart"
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


def _first_race(starts: Sequence[Use], follows_totals_items: bool) -> tuple[int, ...] | None:
    return first_race(
        [
            (
                use.view,
                use.writes,
                use.writes or use.writes_through,
                use.walks,
                use.accumulates,
                follows_totals_items or not use.accumulates,
            )
            for use in starts
        ]
    )


def _overlap(one: Use, other: Use) -> bool:
    a, b = span_of(one.view), span_of(other.view)
    return bool(a and b) and a.start < b.stop and b.start < a.stop


def _cross(one: Use, other: Use) -> bool:
    """Whether an element of one overlaps an element of the other that has another index."""
    return _overlap(one, other) and one.rows.may_cross(other.rows)
