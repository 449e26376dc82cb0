"""What C keeps beyond a call, until the user releases it or its destructor runs."""

from collections.abc import Hashable
from typing import Any

from pyvtable import core
from pyvtable.core import View, lib
from pyvtable.lazy import fork_safe_lock
from pyvtable.memory.views import is_foreign, is_movable, refuse_if_movable, set_word


class Given:
    """What is kept on account of one thing that the user can release."""

    def __init__(self, thing: object) -> None:
        self.thing = thing  # so that its id stays its own
        self.count = 0
        self.kept: dict[int, Any] = {}  # all of it until the count is zero: any may be in use
        self.pointers: dict[int, Any] = {}  # the FunctionPointers made from it that C holds


given: dict[Hashable, Given] = {}
giving = fork_safe_lock()
core.immortalise(given)  # C may use it all while the interpreter ends, and after


def record_for(key: Hashable, thing: object) -> Given:
    return given.get(key) or given.setdefault(key, Given(thing))


def keep_for_c(key: Hashable, thing: object, kept: object) -> None:
    with giving:
        record = record_for(key, thing)
        record.count += 1
        record.kept[id(kept)] = kept


def stop_keeping(key: Hashable) -> object:
    """Returns what was kept, so that its finalizers can run outside the lock."""
    with giving:
        record = given[key]
        kept, record.kept, record.count = record.kept, {}, 0
        if not record.pointers:
            del given[key]
        return kept, record, core.given_buffers.pop(id(record.thing), None)


def original_of(view: View) -> View:
    """The object itself, where `view` sees a copy that C has moved."""
    original: View = view._pv_source if view._pv_kind == lib.PV_MOVED else view
    return original


def key_of(view: View) -> Hashable:
    """The same for any view of one object, such as one that has come back from C."""
    view = original_of(view)
    return (
        id(view) if is_foreign(view) or is_movable(view) else (id(view._pv_root), view._pv_address)
    )


def give_view(view: View) -> None:
    refuse_if_movable(view, "C")
    view = original_of(view)
    address, key, root = core.addressof(view), key_of(view), view._pv_root
    if view._pv_type.userdata is not None:
        set_word(address + view._pv_type.userdata, address)
    keep_for_c(key, core.pinned_to_place(view), root)


def end_if_placed(view: View) -> None:
    """Once C has let go of an object in its own memory, it may free that memory."""
    if view._pv_kind == lib.PV_PLACED:
        core.abandon(view)
