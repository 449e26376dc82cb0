"""All that a job can touch: its arguments, and what their pointers, slots and functions lead to."""

from collections.abc import Iterable, Sequence

from pyvtable.core import Extent, link_version
from pyvtable.functions.function import Function, functions_at
from pyvtable.structs.columns import Use
from pyvtable.structs.virtuals import Method


class Reach:
    """The C follows the pointers. This adds what the functions that it meets are bound to."""

    def __init__(
        self, uses: Sequence[Use], functions: Iterable[Function], is_opaque: bool = False
    ) -> None:
        self.extent = Extent()
        self.extent.is_opaque = is_opaque
        self.bound: list[Use] = []  # memory that all elements reach, with no argument for it
        self._version, self.has_delegates = link_version(), False
        self.methods: frozenset[Method] = frozenset()
        self.runs_python = self.indexes_pointers = False
        self.has_shared_items = False  # what a total's lists point to is reached another way too
        self._compiled: list[Function] = []
        self._seen: set[object] = set()
        self._pending = list(uses)
        for function in functions:
            self._add_function(function, f"what {function.name} is bound to")
        for use in self._pending:
            self._add(use)
        del self._seen, self._pending

    def is_current(self) -> bool:
        for function in self._compiled:
            function.refresh()
        return self._version == link_version() and not self.has_delegates

    def _add(self, use: Use) -> None:
        if use.view._pv_expiry:  # a listener's, which raises if it is ever called
            return
        self.extent.add(use.view, use.writes)
        if not use.view._pv_elements[0].pointers and use.view._pv_is_array:
            return
        kinds, addresses = self.extent.follow(use.view, use.writes or use.writes_through)
        for kind in set(kinds.values()) - self._seen:
            self._seen.add(kind)
            methods = [method for _, method in kind.slot_methods() if method.is_implemented]
            self.methods = self.methods.union(methods)
            for method in methods:
                self._add_function(method.function, f"what {method.name} reads")
        for address in addresses:
            for function in functions_at(address):
                self._add_function(function, use.parameter)

    def _add_function(self, function: Function, parameter: str) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        if function.language == "compiled":
            self._compiled.append(function)
            function.refresh()
        footprint = function.footprint()
        self.extent.is_opaque |= footprint.runs_python
        self.runs_python |= footprint.runs_python
        self.indexes_pointers |= footprint.indexes_pointers
        self.has_delegates |= function.language == "delegate"
        bound = [Use(parameter, view, writes, False) for view, writes in footprint.views]
        self.bound += bound
        self._pending += bound
        for inner in footprint.functions:
            self._add_function(inner, parameter)
