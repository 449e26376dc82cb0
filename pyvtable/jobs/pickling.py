"""A job as its function and arguments, of which those that overlap must still overlap."""

from collections.abc import Sequence
from typing import Any

from pyvtable import core
from pyvtable.core import View
from pyvtable.jobs.arguments import Accumulated, Each, unmarked
from pyvtable.memory.views import is_movable, span_of
from pyvtable.structs.matrix import Matrix, bytes_of
from pyvtable.structs.pickling import aliased
from pyvtable.structs.sending import with_its_names
from pyvtable.types.specs import VERSION, check_version, named_in_pickles


def reduce_job(
    cls: type, function: Any, given: Sequence[object], parallel: bool
) -> tuple[Any, ...]:
    receiver = getattr(function, "__self__", None)
    if isinstance(receiver, core.Struct) and getattr(receiver, function.__name__) == function:
        function, given = getattr(type(receiver), function.__name__), [receiver, *given]
    values = [each.items if isinstance(each, Each) else unmarked(each) for each in given]
    views = [each for each in values if isinstance(each, View)]
    if any(isinstance(each, core.PolyArray) for each in values) and any(map(is_movable, views)):
        raise TypeError(
            "cannot pickle a job over a PolyArray and a handle, which would come apart. "
            "Pass a copy."
        )
    matrices = [bytes_of(each) for each in values if isinstance(each, Matrix)]
    if any(_overlapping(each, [*views, *matrices]) for each in matrices):
        raise TypeError("cannot pickle a job whose matrix overlaps another argument. Pass a copy.")
    values = [_with_its_aliases(each, views) if isinstance(each, View) else each for each in values]
    values = [
        Accumulated(value) if isinstance(each, Accumulated) else value
        for each, value in zip(given, values, strict=True)
    ]
    arguments = [(isinstance(each, Each), value) for each, value in zip(given, values, strict=True)]
    return restore_job, (VERSION, cls, with_its_names(function), arguments, parallel)


def _overlapping(view: View, all_views: list[View]) -> list[View]:
    span = span_of(view)
    return [
        other
        for other in all_views
        if other is not view
        and span.start < span_of(other).stop
        and span_of(other).start < span.stop
    ]


def _with_its_aliases(view: View, all_views: list[View]) -> object:
    span, overlapping = span_of(view), _overlapping(view, all_views)
    if any(other._pv_root is not view._pv_root for other in overlapping):
        raise TypeError(
            "cannot pickle a job whose buffers overlap. Take them as slices of one Array."
        )
    may_be_pointed_to = any(each._pv_elements[0].held for each in all_views)
    return aliased(view) if overlapping or (may_be_pointed_to and span) else view


@named_in_pickles
def restore_job(
    version: int, cls: Any, function: Any, arguments: list[tuple[bool, Any]], parallel: bool
) -> Any:
    check_version(version)
    job = cls.__new__(cls)
    job._set_up(function, [Each(each) if walks else each for walks, each in arguments], parallel)
    return job
