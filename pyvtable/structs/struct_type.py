"""The native type of a Struct class, and of one passed by value."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyvtable import core
from pyvtable.core import View, admit, copy_of, real_type
from pyvtable.errors import LayoutError, SignatureError, mismatch
from pyvtable.functions.definition import Definition
from pyvtable.lazy import building, lazy
from pyvtable.memory.views import is_foreign, is_ours, set_word, word_at
from pyvtable.refusals import NOT_A_COMPLEX
from pyvtable.structs import sized
from pyvtable.structs.array import Array
from pyvtable.structs.by_value import Copied, abi_of
from pyvtable.structs.class_body import lay_out
from pyvtable.structs.forwarding import add_forwarders, check_forwarding
from pyvtable.structs.function_fields import may_fill_table
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.layout import Layout
from pyvtable.structs.mixins import mix_in, native_methods
from pyvtable.structs.options import MISSING, ClassOptions, FieldOptions
from pyvtable.structs.slots import Slot, TablePointer, receiver_of
from pyvtable.structs.tables import table_pointer_of
from pyvtable.structs.virtuals import Method, declare_methods
from pyvtable.types.annotations import NoScope, Scope, Unresolved
from pyvtable.types.base import Abi, NativeType
from pyvtable.types.opaque import AnyPointer
from pyvtable.types.pointers import Pointer, Word
from pyvtable.types.specs import cloudpickle_frame, kind_of
from pyvtable.weaktable import interruptible

REQUEST = "_pv_request"  # in a module of bindings: how its header was read


class StructType(NativeType):
    """Its layout is made by `complete`, which forward references put off until first use."""

    is_aggregate = True
    cls: Any
    layout: Layout
    options: ClassOptions
    unsized: "StructType | None" = None  # these two are for one object's type: see sized.py
    room = 0
    lazy_module: dict[str, Any] | None = None  # its globals, if it is from a generated file
    check_layout: Callable[[Layout], None] | None = None

    def __init__(self, base: "StructType | None", scope: Scope, options: ClassOptions) -> None:
        if base is not None:
            options = options._replace(
                union=options.union or base.options.union,
                opaque=options.opaque or base.options.opaque,
            )
        self.base, self.options = base, options
        self.table: TablePointer | None = None
        self.scope: Scope | None = scope
        self.request: Any = scope.globals.get(REQUEST)
        self.methods: dict[str, Method] = {}
        self.supplied: set[str] = set()  # the methods that its own body lacks
        self.mixed_in: dict[Definition, Definition] = {}  # see mixins.py
        self.fields: dict[str, core.Field] = {}  # their descriptors
        self._added_slots: list[Slot] | None = None
        self._in_progress = False
        self.is_held_by_value = False  # anywhere, so far
        self._prototypes: list[View] = []  # one, unless threads have raced
        self.dependents = interruptible(weakref.WeakSet[Any]())  # code made for its family
        # What it takes to define the class again in another process: see sending.py.
        self.keywords: dict[str, Any] = {}
        self.resolved = scope.resolved
        self.field_options: dict[str, FieldOptions] = {}
        self.waiting: list[tuple[int, Callable[[], None]]] | None = None  # while it arrives
        self.arrived_defaults: dict[str, object] | None = None  # for compiled code to watch

    def __set_name__(self, cls: type, attribute: str) -> None:
        self.cls, self.key, self.name = cls, cls, cls.__name__
        self._describe("struct", cls=cls)

    @property
    def spec(self) -> Any:
        return ("sized", self.cls, self.room) if self.room else self.cls

    def children(self) -> Iterable[tuple[str, NativeType, int]]:
        return [(field.name, kind, field.offset) for field, kind in self.layout.native_fields()]

    @lazy
    def pointers(self) -> tuple[tuple[int, Any], ...]:  # type: ignore[override]
        return self.layout.pointers()

    @property
    def c_name(self) -> str:
        return self.options.c_name or self.name

    def __reduce__(self) -> tuple[Any, ...]:
        if cloudpickle_frame() is None:
            raise TypeError(
                f"{self.name} is pickled by its name. Define it in a module that both processes "
                "import, or use cloudpickle."
            )
        return kind_of, (self.spec,)

    def shape(self) -> tuple[Any, ...]:
        """What two processes must agree on."""
        offsets = tuple((name, each.offset) for name, each in self.layout.fields.items())
        slots = tuple((name, *each.slot.place) for name, each in self.methods.items())
        return self.size, offsets, slots

    def take_default(self, name: str, default: Any, factory: Any) -> None:
        """For a class from another process. Defaults come late, as they may lead to objects of it,
        and with each arrival, as a global may name the same object."""
        field, is_first = self.layout.fields[name], self.waiting is not None
        is_target = isinstance(default, View) and field.kind and not field.kind.is_aggregate
        if not (is_first or is_target or field.kind is None):
            return
        self.layout.fields[name] = field._replace(default=default, default_factory=factory)
        self.python_fields = [each for each in self.layout.fields.values() if each.kind is None]
        if factory is not None and is_first:
            self.fields[name]._pv_factory = factory
        if field.kind is None and default is not MISSING:
            self.fields[name]._pv_default = default
        elif field.kind is not None:
            assert self.arrived_defaults is not None
            self.arrived_defaults[name] = default
            for prototype in self._prototypes:
                field.kind.store(prototype, field.offset, default)

    def declare(self) -> list[Slot]:
        """Gives the class its virtual methods, and returns the slots that it adds."""
        if isinstance(self.scope, NoScope):
            raise Unresolved(f"{self.name} is used before all of it has been loaded.")
        if self._added_slots is None:
            self.table = table_pointer_of(self)
            add_forwarders(self)
            self.methods, self._added_slots = declare_methods(self)
            self.supplied = self.methods.keys() - vars(self.cls).keys()
            for name, method in self.methods.items():
                type.__setattr__(self.cls, name, method.in_class)
        return self._added_slots

    def complete(self) -> None:
        with building:
            if self.scope is not None:
                core.uninterrupted(self._complete_and_announce, self.scope)

    def _complete_and_announce(self, scope: Scope) -> None:
        if self._in_progress:
            raise LayoutError(f"{self.name} cannot contain itself. Use Ptr[{self.name}].")
        self._in_progress = True
        try:
            self._complete(scope)
        finally:
            self._in_progress = False
        self.scope, self.__class__ = None, StructType
        self.announce_change()

    def _complete(self, scope: Scope) -> None:
        scope.names[self.name] = scope.owner = self.cls
        added = self.declare()
        new_table = None if self.base and self.base.table else self.table
        inline = added if self.table is None else self.table.inline(added)
        layout = lay_out(
            self.cls,
            self.base.layout if self.base else Layout(),
            inline,
            new_table,
            scope,
            self.options,
        )
        check_forwarding(self, layout)
        if self.check_layout is not None:
            self.check_layout(layout)
        if self.table is not None:
            self.table.settle(self, added)
        for method in self.methods.values():
            is_new = method.slot in added and not (method.slot.origin or method.slot.was_field)
            method.check(scope, introduces=is_new)
        for name, definition, has_self in native_methods(self.cls):
            receiver = [receiver_of(self, definition.entry)] * has_self
            definition.join_class(receiver, scope.around(definition.source))
            try:
                definition.signature()
            except (LayoutError, SignatureError):
                if not may_fill_table(self, name):
                    raise
        mix_in(self, scope)
        self.size, self.align, self.format = layout.size, layout.align, layout.format()
        self.layout, self.userdata = layout, layout.userdata
        members = vars(self.cls).items()
        self.field_options = {name: it for name, it in members if isinstance(it, FieldOptions)}
        self._install_fields(layout)

    def family(self) -> "list[StructType]":
        """It and the subclasses that can have objects yet."""
        classes = [self.cls]
        for cls in classes:
            classes += [each for each in type.__subclasses__(cls) if each not in classes]
        kinds = (each._pv_type for each in classes[1:])
        return [self, *(each for each in kinds if each.scope is None and each.waiting is None)]

    def change(self, action: Callable[..., None], *arguments: object) -> None:
        """Compiled code must hear of what `action` does to the class, whatever Ctrl-C does."""

        def act_and_announce() -> None:
            action(*arguments)
            self.announce_change()

        with building:
            core.uninterrupted(act_and_announce)

    def announce_change(self) -> None:
        """It is new, or one of its members is."""
        related = self.family()[::-1]
        while (base := related[-1].base) is not None:
            related.append(base)
        for dependent in {each for kind in related for each in kind.dependents}:
            dependent.class_changed(self)

    def slot_methods(self) -> Iterator[tuple[int, Method]]:
        """Each method, with the offset of the struct that it is of: this one, or one inside."""
        for field, kind in self.layout.native_fields():
            unit = kind.allocated_as
            if isinstance(unit, StructType) and len(unit.held) < len(unit.pointers):
                for start in range(field.offset, field.offset + kind.size, unit.size):
                    yield from ((start + at, method) for at, method in unit.slot_methods())
        yield from ((0, method) for method in self.methods.values())

    def slot_words(self) -> set[tuple[int, int]]:
        return {
            (at + method.slot.place.offset, method.word()) for at, method in self.slot_methods()
        } | self._table_word()

    def _table_word(self) -> set[tuple[int, int]]:
        return {(self.table.offset, self.table_address)} if self.table else set()

    @lazy
    def _own_table(self) -> tuple[object, int]:
        """With its address, as building it can compile a method that builds another."""
        assert self.table is not None
        return self.table.build(self)

    @property
    def table_address(self) -> int:
        return self._own_table[1]

    def _install_fields(self, layout: Layout) -> None:
        cls = self.cls
        overlaid = _overlaid(layout)
        for each in cls.__mro__:
            shortcuts = vars(each).get("_pv_shortcuts", {}).items()
            overlaid |= {name for name, path in shortcuts if _leads_to_overlaid(layout, path)}
        for name, field in (layout.fields | layout.promoted).items():
            is_python = field.kind is None and field.default is not MISSING
            self.fields[name] = core.Field(
                *(field.kind, field.offset, cls, name, f"{self.name}.{name}"),
                **({"default": field.default} if is_python else {}),
                factory=field.default_factory,
                overlaid=name in overlaid,
            )
            type.__setattr__(cls, name, self.fields[name])
        for _, unnamed in layout.unnamed:
            type.__delattr__(cls, unnamed.name)
        if self.table is not None:
            type.__setattr__(cls, self.table.name, property(self.table.read))
        self.positional = tuple(name for name, each in layout.fields.items() if not each.kw_only)
        self.python_fields = [each for each in layout.fields.values() if each.kind is None]
        if "__match_args__" not in vars(cls):
            type.__setattr__(cls, "__match_args__", self.positional)
        # Like a dataclass, a class that adds fields takes them all, whatever its base takes.
        adds_fields = self.base and layout.fields.keys() - self.base.layout.fields.keys()
        if adds_fields and "__init__" not in vars(cls):
            type.__setattr__(cls, "__init__", core.Struct.__init__)
        self.describe(self.fields)

    def describe(self, fields: dict[str, core.Field], **details: Any) -> None:
        cls, layout = self.cls, self.layout
        self._describe(
            *("struct", layout.size, layout.align),
            cls=cls,
            fields=tuple(fields[name] for name in layout.fields),
            positional=tuple(self.fields[name] for name in self.positional),
            known=self.fields,
            userdata=-1 if layout.userdata is None else layout.userdata,
            slots=len(self.held) < len(self.pointers),
            post_init=hasattr(cls, "__post_init__"),
            union=self.options.union,
            overlaps=self.options.union or bool(layout.promoted),
            flexible=layout.flexible is not None,
            **details,
        )

    # With a flexible array.

    def sized_for(self, arguments: tuple[Any, ...], named: dict[str, Any] | None) -> Any:
        return sized.with_room(self, sized.length_for(self, arguments, named or {}))

    def start_flexible(self, struct: View) -> None:
        sized.start(self, struct)

    def fitted_to(self, view: View) -> Any:
        tail: Any = self.layout.flexible
        if tail is None or self.room or view._pv_is_array:
            return self
        is_whole = is_ours(view) and view._pv_root is view
        length = 0 if is_whole else tail.kind.length_in(view, tail.offset)
        return sized.with_room(self, length or 0)

    def check_length_is_known(self, view: View) -> None:
        tail: Any = self.layout.flexible
        if tail is not None and not view._pv_is_array:
            tail.kind.checked_length_in(view, tail.offset)

    def filling(self, size: int) -> Any:
        tail: Any = self.layout.flexible
        if tail is None or size < self.size:
            return self
        return sized.with_room(self.unsized or self, (size - tail.offset) // tail.kind.unit.size)

    def check_element(self) -> None:
        super().check_element()
        if self.layout.flexible is not None:
            raise LayoutError(
                f"{self.name} ends in a flexible array, so it cannot be an element. Use "
                f"Ptr[{self.name}]."
            )

    # Making and copying objects.

    def make_prototype(self) -> View:
        """An object with every default and slot in place. It keeps the defaults' targets alive."""
        self.check_concrete()
        prototype: View = InlineArray(self, 1).new()  # not an instance, which might have a __del__
        for field, kind in self.layout.native_fields():
            unit = kind.allocated_as
            if field.default is not MISSING:
                kind.store(prototype, field.offset, field.default)
            elif isinstance(unit, StructType) and unit.layout.flexible:  # with no room
                kind.store(prototype, field.offset, core.Struct.__new__(unit.cls))
            elif isinstance(unit, StructType) and kind.size:
                fresh = Array(unit.cls, kind.size // unit.size)
                fresh._pv_type.store(prototype, field.offset, fresh)
        self.empty_containers(prototype)
        for offset, word in self.slot_words():
            set_word(prototype._pv_address + offset, word)
        self._prototypes.append(prototype)
        return prototype

    def missing(self) -> list[str]:
        virtual = (name for name, method in self.methods.items() if method.is_abstract)
        return sorted({*self.cls.__abstractmethods__, *virtual})

    def check_concrete(self) -> None:
        if self.options.opaque:
            raise LayoutError(
                f"{self.name} is opaque, so only C can make one. Use Ptr[{self.name}]."
            )
        missing = self.missing()
        if missing:
            raise LayoutError(
                f"{self.name} is abstract: it lacks {', '.join(missing)}. Use a subclass that has "
                f"them, or hold subclasses in a PolyArray or behind a Ptr[{self.name}]."
            )

    def check_storable(self) -> None:
        self.complete()
        self.check_concrete()
        if self.python_fields:
            raise LayoutError(
                f"{self.name}.{self.python_fields[0].name} is Py[...], with no native storage, "
                f"so a {self.name} cannot be held by value. Use Ptr[{self.name}]."
            )
        self.note_held_by_value()

    def note_held_by_value(self) -> None:
        if not self.is_held_by_value:
            self.is_held_by_value = True
            self.announce_change()

    def check_exact(self, value: object) -> View:
        """`value`, if copying `size` bytes of it copies all of it."""
        if not isinstance(value, View) or not isinstance(value, self.cls):
            raise mismatch(f"a {self.name}", value, NOT_A_COMPLEX * isinstance(value, complex))
        address = admit(value)
        real = real_type(value)
        if real.unsized is self:
            raise TypeError(
                f"a copy would lose this {self.name}'s flexible array. Use Ptr[{self.name}]."
            )
        if real is not self:
            raise TypeError(
                f"expected exactly a {self.name}, got a {real.name}, which a copy would slice. "
                f"Hold subclasses in a PolyArray, or behind a Ref[{self.name}] or a "
                f"Ptr[{self.name}]."
            )
        if is_foreign(value) and not self._has_own_slots(address):
            raise TypeError(
                f"this {self.name} is C's, and its slots show that it is really some subclass, "
                f"which a copy would slice. Keep it behind a Ptr[{self.name}]."
            )
        return value

    def _has_own_slots(self, address: int) -> bool:
        return not self.missing() and all(
            word_at(address + at) == word for at, word in self.slot_words()
        )

    def copy(self, struct: View) -> Any:
        if self.options.opaque:
            self.check_concrete()
        self.check_length_is_known(struct)
        own = self.fitted_to(struct)
        twin = copy_of(own.check_exact(own.view(struct)))
        if self.userdata is not None:
            set_word(twin._pv_address + self.userdata, 0)
        if self.python_fields:
            twin._pv_attributes.update(struct._pv_attributes)
        return twin

    # In a signature.

    def accepts(self, passed: NativeType) -> bool:
        return passed is self or (
            isinstance(passed, StructType) and issubclass(passed.cls, self.cls)
        )

    def as_optional(self) -> NativeType:
        return Pointer(self, const=False, nullable=True)

    def as_parameter(self) -> NativeType:
        return Pointer(self, nullable=False)

    def by_value(self) -> NativeType:
        return Copied(self)

    @property
    def abi(self) -> tuple[Abi, ...]:  # type: ignore[override]
        return abi_of(self)


def _overlaid(layout: Layout, in_union: bool = False) -> set[str]:
    """The names of the pointers that reading would follow, and that lie in a union."""
    found, in_union = set(), in_union or layout.options.union
    for field, kind in layout.native_fields():
        if field.is_anonymous:
            found |= _overlaid(kind.layout, in_union)  # type: ignore[attr-defined]
        elif in_union and _is_followed(kind):
            found.add(field.name)
    return found


def _leads_to_overlaid(layout: Layout, path: str) -> bool:
    trail = layout.follow(path)
    layouts = [layout, *(getattr(each.kind, "layout", None) for each in trail)]
    in_union = any(own and _is_in_union(own, each.name) for own, each in zip(layouts, trail))  # noqa: B905
    return in_union and _is_followed(trail[-1].kind)


def _is_in_union(layout: Layout, name: str) -> bool:
    inner: list[Any] = [its for field, its in layout.native_fields() if field.is_anonymous]
    holders = (each.layout for each in inner if each.layout.member(name))
    return layout.options.union or any(_is_in_union(each, name) for each in holders)


def _is_followed(kind: NativeType | None) -> bool:
    return isinstance(kind, Word) and not isinstance(kind, AnyPointer)


class IncompleteStructType(StructType):
    """A StructType until it is complete. Apart, because a `__getattr__` slows every attribute."""

    @property
    def userdata(self) -> int | None:
        self.complete()
        return self.layout.userdata

    @userdata.setter
    def userdata(self, offset: int | None) -> None:
        vars(self)["userdata"] = offset

    def __getattr__(self, name: str) -> Any:
        if name not in ("layout", "size", "align", "format", "positional", "python_fields"):
            raise AttributeError(name)
        self.complete()
        return vars(self)[name]
