"""Classes and native functions that no worker can import, by value, for cloudpickle.

cloudpickle would make an empty class and then assign its members, but a layout is fixed when its
class is defined, and a method may name an object of that very class. So the first class or function
that it meets goes as a *parcel*, with all the others that it leads to. Their *outlines* come first,
and are enough to lay every class out. Then come their *values*: globals, constants and defaults.
receiving.py has the steps.
"""

import copyreg
import enum
import importlib
import inspect
import operator
import sys
import typing
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, UnionType
from typing import Any

from pyvtable import core
from pyvtable.core import Entry
from pyvtable.errors import LayoutError, SignatureError
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import declared_by, is_def
from pyvtable.functions.library import Library
from pyvtable.functions.pointer import Typed, class_for
from pyvtable.functions.signature import Signature
from pyvtable.functions.values import is_mark, submodules_of, values_of
from pyvtable.structs.cell import Ptr
from pyvtable.structs.options import MISSING, FieldOptions
from pyvtable.structs.receiving import (
    CONSTANTS,
    SHARED,
    Arrival,
    Default,
    field_of,
    outline,
    record_of,
)
from pyvtable.structs.slots import VirtualOptions
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method, method_of
from pyvtable.types.annotations import Marker, u8
from pyvtable.types.base import NativeType
from pyvtable.types.specs import cloudpickle_frame, kind_of

_MADE_AGAIN = {
    *("__dict__", "__weakref__", "__slots__", "_abc_impl", "_pv_type", "_pv_serial"),
    *("__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
}


class Passport(property):
    """A Struct class's `__dict__` member, which is the one that cloudpickle saves before it makes
    the class, and hands to the metaclass. It loads as the finished class."""

    def __init__(self, own: Any = None) -> None:
        super().__init__(own.__get__ if own else lambda struct: super(self.cls, struct).__dict__)

    def __set_name__(self, cls: Any, name: str) -> None:
        self.cls = cls

    def __reduce__(self) -> tuple[Any, ...]:
        return _send(self.cls)


class _Call:
    """Loads as a call's result."""

    token = ""  # of the class or function that it makes
    state: tuple[Any, ...] = ()

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments, *self.state


class _Departure:
    """The pickler's memo makes one `Arrival` of it for each pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        vars(_pickler())["_pv_sent"] = {}
        return Arrival, ()


_ARRIVAL = _Departure()


def _pickler() -> Any:
    frame = cloudpickle_frame()
    assert frame is not None
    return frame.f_locals["self"]


class _Later:
    """Loads as what `make` gives when the pickler comes to it."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.make()], 0)


def _send(root: Any) -> tuple[Any, ...]:
    if cloudpickle_frame() is None:
        raise TypeError(
            f"{root.__name__} is pickled by its name. Define it in a module that both processes "
            "import, or use cloudpickle."
        )
    return operator.getitem, ((_ARRIVAL, _Later(lambda: _Parcel().pack(root))), 1)


def with_its_names(function: Any) -> Any:
    """What to pickle for a plain function whose annotations must still resolve on arrival."""
    if isinstance(function, FunctionType) and cloudpickle_frame() and _goes_by_value(function):
        return _Later(lambda: _Call(operator.getitem, *_send(function)[1]))
    return function


def _reduce_entry(entry: Any) -> Any:
    if cloudpickle_frame() is not None:
        method = declared_by(entry)
        if isinstance(method, Method):
            return method_of, (method.kind.cls, method.slot.name, entry is method.direct)
        if _goes_by_value(entry):
            return _send(entry)
    return entry.__qualname__


copyreg.pickle(Entry, _reduce_entry)
copyreg.pickle(core.Field, lambda field: (field_of, (field._pv_cls, field._pv_name)))
copyreg.pickle(type(Ptr[u8]), lambda alias: (operator.getitem, (Ptr, *typing.get_args(alias))))


def _goes_by_value(thing: Any) -> bool:
    """As cloudpickle decides it."""
    frame, module = cloudpickle_frame(), thing.__module__ or "__main__"
    assert frame is not None
    registered = frame.f_globals.get("list_registry_pickle_by_value", set)()
    if module == "__main__" or any(f"{module}.".startswith(f"{each}.") for each in registered):
        return True
    found: object = sys.modules.get(module)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is not thing


class _Parcel:
    """A class's functions are the same ones at each arrival, and only their values change. Any
    other function comes in an *edition* for its values, so that no task sees another's."""

    def __init__(self) -> None:
        # By the thing and whether it is shared, what loads as it.
        self.sent: dict[tuple[Any, bool], _Call] = vars(_pickler())["_pv_sent"]
        self.made: dict[tuple[Any, bool], _Call] = {}
        self.unpacked: list[tuple[Any, bool]] = []
        self.outlines: list[object] = []
        self.values: list[_Call] = []
        self.own_values: list[object] = []  # of the functions that are not shared
        self.edition = _Later(self._edition)

    def pack(self, root: Any) -> object:
        made = self.stand_in(root, isinstance(root, type) or (root, True) in self.sent)
        if not self.made:
            return made
        for thing, is_shared in self.unpacked:  # which grows
            if isinstance(thing, type):
                self._pack_class(thing)
            else:
                self._pack_values(thing, is_shared)
        steps: list[object] = [_Call(Arrival.begin, _ARRIVAL), *self.made.values(), *self.outlines]
        steps.append(_Later(lambda: self.sent.update(self.made)))
        # Loading an object may compile a function, so those come last.
        objects = [step for step in self.values if _description(step.arguments[2:]) is None]
        steps += [step for step in self.values if _description(step.arguments[2:]) is not None]
        steps += [_Call(Arrival.update_entries, _ARRIVAL), *objects]
        return _Call(Arrival.end, _ARRIVAL, _Call(operator.getitem, [steps, made], 1))

    def _edition(self) -> str | None:
        """None, for a copy that is this pickle's alone, if any value could change."""
        import hashlib

        text = _description(self.own_values)
        return text and hashlib.sha256(text.encode()).hexdigest()

    def stand_in(self, thing: Any, is_shared: bool) -> _Call:
        key = thing, is_shared
        if key not in self.sent and key not in self.made:
            if isinstance(thing, type):
                self._add(key, Arrival.make_class, *self._class_statement(thing))
            elif isinstance(thing, Entry):
                self._add_entry(thing, is_shared)
            else:
                self._add_function(thing, is_shared)
        return self.sent.get(key) or self.made[key]

    def _add(self, key: tuple[Any, bool], step: Any, *details: object) -> _Call:
        if key not in self.made:
            token = record_of(key[0]).token
            self.made[key] = _Call(step, _ARRIVAL, token, *details)
            self.made[key].token = token
            self.unpacked.append(key)
        return self.made[key]

    def hide(self, value: Any, is_shared: bool = True) -> Any:
        """`value`, with stand-ins for the classes and functions in it, which the pickler must not
        meet before their outlines."""

        def call(function: Any, arguments: Any) -> _Call:
            return _Call(function, *(self.hide(each, is_shared) for each in arguments))

        if isinstance(value, type) and issubclass(value, core.Struct):
            return self.stand_in(value, True) if _goes_by_value(value) else value
        if isinstance(value, type) and issubclass(value, Typed) and hasattr(value, "_spelled"):
            base: Any = value.__base__
            is_users = hasattr(base, "_spelled") or "_spelled" not in vars(value)
            return value if is_users else call(class_for, (base, value._signature()))
        if is_def(value):
            is_plain = not isinstance(declared_by(value), Method) and _goes_by_value(value)
            return self.stand_in(value, is_shared) if is_plain else value
        if type(value) is tuple:
            return tuple(self.hide(each, is_shared) for each in value)
        if isinstance(value, StructType):
            return call(kind_of, [value.cls])
        if isinstance(value, NativeType | Signature):
            return call(*value.__reduce__())
        if isinstance(value, FieldOptions | VirtualOptions):
            return call(type(value), value)
        if type(value) in (staticmethod, classmethod):
            return call(type(value), [value.__func__])
        if type(value) is property:
            return call(property, (value.fget, value.fset, value.fdel, value.__doc__))
        if isinstance(value, MethodType) and isinstance(value.__self__, type):
            return call(_bound, (value.__func__, value.__self__))
        if isinstance(value, typing.ForwardRef):
            return value.__forward_arg__
        if isinstance(value, typing.NewType):
            return call(typing.NewType, (value.__name__, value.__supertype__))
        if type(value).__name__ == "TypeAliasType":
            return self.hide(value.__value__, is_shared)
        if (origin := typing.get_origin(value)) is not None and typing.get_args(value):
            arguments = [
                _Call(list, self.hide(tuple(each), is_shared)) if type(each) is list else each
                for each in typing.get_args(value)
            ]
            origin = typing.Union if origin is UnionType else origin
            only = arguments[0] if len(arguments) == 1 else tuple(arguments)
            return call(operator.getitem, (origin, only))
        return value

    def _hide_all(self, names: dict[Any, Any], is_shared: bool = True) -> dict[Any, Any]:
        return {key: self.hide(value, is_shared) for key, value in names.items()}

    # Classes.

    def _class_statement(self, cls: Any) -> tuple[object, ...]:
        kind = cls._pv_type
        kind.complete()
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        if "__orig_bases__" in vars(cls):  # whose arguments may be the class itself
            names["__orig_bases__"] = tuple(
                each if typing.get_origin(each) is typing.Generic else self.hide(base)
                for each in cls.__orig_bases__
                for base in [typing.get_origin(each) or each]
            )
        # What a hook has done comes with its values, if it travels too.
        hooked = (base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base))
        keywords = None if any(map(_goes_by_value, hooked)) else self._hide_all(kind.keywords)
        return type(cls), cls.__name__, self.hide(cls.__bases__), names, kind.options, keywords

    def _pack_class(self, cls: Any) -> None:
        kind, made = cls._pv_type, self.made[cls, True]
        fixed = {*_MADE_AGAIN, *kind.methods, *kind.fields, kind.table and kind.table.name}
        members = {name: value for name, value in vars(cls).items() if name not in fixed}
        early = {
            name: self._hide_all(value) if type(value) is dict else self.hide(value)
            for name, value in members.items()
            if is_mark(name) or _is_code(value)
        }
        early |= self._hide_all(dict(_own_virtuals(kind)))
        early |= {
            name: self.hide(options._replace(default=MISSING, default_factory=None))
            for name, options in kind.field_options.items()
        }
        early["__annotations__"] = self._hide_all(inspect.get_annotations(cls))
        resolved = self._hide_all(kind.resolved)
        self.outlines.append(_Call(Arrival.outline_class, _ARRIVAL, made, early, resolved))
        for name, value in members.items():
            if not is_mark(name):
                self.values.append(
                    _Call(Arrival.set_member, _ARRIVAL, made, name, self.hide(value))
                )
        for name, each in kind.layout.fields.items():
            if each.default is not MISSING or each.default_factory is not None:
                defaults = self.hide((each.default, each.default_factory))
                self.values.append(_Call(Arrival.set_default, _ARRIVAL, made, name, *defaults))
        self.values.append(_Call(Arrival.close_class, _ARRIVAL, made, tuple(members), kind.shape()))

    # Functions.

    def _add_function(self, function: Any, is_shared: bool) -> None:
        home = function.__globals__
        names = {key: home[key] for key in ("__name__", "__package__", "__file__") if key in home}
        edition, module = SHARED if is_shared else self.edition, record_of(function).module
        made = self._add(
            (function, is_shared), Arrival.make_function, edition, module, function.__code__, names
        )
        by_name = function.__kwdefaults__
        attributes = {
            **{key: getattr(function, key) for key in _NAMES},
            "__annotations__": self._hide_all(function.__annotations__, is_shared),
            "__defaults__": function.__defaults__
            and tuple(_Call(Default) for _ in function.__defaults__),
            "__kwdefaults__": by_name and {key: _Call(Default) for key in by_name},
        }
        made.state = (attributes, self._marks_of(function, is_shared)), None, None, outline

    def _add_entry(self, entry: Any, is_shared: bool) -> None:
        definition, signature = declared_by(entry), None
        if isinstance(definition, Definition):
            decorator, source = definition.decorator(), definition.source
            try:
                signature = definition.signature() if definition.has_own_signature() else None
            except (LayoutError, SignatureError):  # a mixin's method, or its first call will say
                signature = None
        else:
            decorator, source = None, entry._pv_target
        details = decorator, self.hide(source, is_shared), self.hide(signature)
        edition = SHARED if is_shared else self.edition
        made = self._add((entry, is_shared), Arrival.make_entry, edition, *details)
        attributes = {key: getattr(entry, key) for key in _NAMES}
        made.state = (attributes, self._marks_of(entry, is_shared)), None, None, outline

    def _marks_of(self, function: Any, is_shared: bool) -> dict[str, Any]:
        marks = {name: value for name, value in vars(function).items() if is_mark(name)}
        return self._hide_all(marks, is_shared)

    def _pack_values(self, function: Any, is_shared: bool) -> None:
        made = self.made[function, is_shared]
        for place, key, value in values_of(function):
            hidden = self.hide(value, is_shared)
            if place == "annotation" and _description(hidden) is None:
                continue
            place = "__globals__" if place == "annotation" else place
            self.values.append(_Call(Arrival.bind, _ARRIVAL, made, place, key, hidden))
            if not is_shared:
                self.own_values.append((made, place, key, hidden))
        if not is_shared:
            self.own_values.append(made)
        if isinstance(function, FunctionType):
            self.values += [
                _Call(importlib.import_module, name) for name in submodules_of(function)
            ]


_NAMES = ("__name__", "__qualname__", "__module__", "__doc__")


def _bound(function: Any, cls: type) -> MethodType:
    return MethodType(function, cls)


def _is_code(member: Any) -> bool:
    if type(member) is property:
        return all(each is None or _is_code(each) for each in (member.fget, member.fset))
    function = member.__func__ if type(member) in (staticmethod, classmethod) else member
    return is_def(function) and not isinstance(declared_by(function), Method)


def _own_virtuals(kind: StructType) -> Iterator[tuple[str, object]]:
    """The members that give a class's slots their functions, as if its own body had them all."""
    mixins = [base for base in kind.cls.__mro__ if not issubclass(base, core.Struct)]
    for name, method in kind.methods.items():
        source: Any = method.source
        inherited = kind.base and kind.base.methods.get(name)
        if inherited and inherited.definer is method.definer:
            continue
        if source is method.slot.source and (
            method.slot.origin
            or (not method.is_implemented and any(name in vars(m) for m in mixins))
        ):
            continue
        if method.slot.has_self:
            yield name, source
        else:
            is_bound = isinstance(source, MethodType)
            yield name, classmethod(source.__func__) if is_bound else staticmethod(source)


def _description(value: Any) -> str | None:
    """Text that tells a hidden value from all others, unless it is one that can change."""
    if isinstance(value, _Call):
        return value.token or _description((value.function, *value.arguments))
    if type(value) in (tuple, list):
        parts = [_description(each) for each in value]
        return None if None in parts else f"({','.join(map(str, parts))})"
    if type(value) is int:
        return hex(value)  # which has no limit on its length
    if type(value) in CONSTANTS or isinstance(value, Marker | Library):
        return repr(value)
    if isinstance(value, enum.Enum):
        return _description((type(value), value.value))
    if isinstance(value, BuiltinFunctionType):
        is_free = value.__self__ is None or isinstance(value.__self__, ModuleType)
        return f"{value.__module__}.{value.__name__}" if is_free else None
    if isinstance(value, type | ModuleType) or is_def(value):
        return record_of(value).token
    return repr(value) if type(value).__module__ == "typing" else None
