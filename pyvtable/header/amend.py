"""`amend`: what a header does not say, said beside the file that was generated from it."""

import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, NoReturn

from pyvtable.errors import BAD_VALUE, LayoutError, located, mismatch, suggestion
from pyvtable.functions.function import declared_by
from pyvtable.functions.library import LateImport
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.lazy import building
from pyvtable.structs.class_body import own_annotations
from pyvtable.structs.options import FunctionField
from pyvtable.structs.struct import StructMeta
from pyvtable.types.annotations import Scope, Tag, field_type, passed_type
from pyvtable.types.base import NO_RETURN, NativeType


class _Facts(NamedTuple):
    type: Any
    error: object = None
    borrowed: bool = False
    no_return: bool = False


class _AboutCallback(Tag):
    def __init__(self, facts: _Facts) -> None:
        self.facts = facts

    def _applied_to(self, kind: NativeType) -> NativeType:
        if not isinstance(kind, CodePointer) or kind.signature is None:
            raise LayoutError(f"{kind.name} is not a callback. Only type= applies to it.")
        if self.facts.no_return:
            kind = CodePointer(Signature(kind.signature.parameters, NO_RETURN))
        elif self.facts.error is not None:
            kind = kind.with_error_value(self.facts.error)
        return kind.as_borrowed() if self.facts.borrowed else kind


def amend(
    declaration: object,
    /,
    *names: str,
    type: object = None,
    error: object = None,
    on_error: Callable[..., object] | None = None,
    destructor: bool = False,
    borrowed: bool = False,
    no_return: bool = False,
    userdata: bool = False,
    keeps_gil: bool = False,
) -> None:
    """Corrects members of a generated struct, or parameters of a generated function, before its
    first use. With no names, it is about all of its function pointers that can take the options.

    `type` replaces an annotation. A function's result is named "return", and a parameter of a
    struct's function pointer "member.parameter". `error`, `on_error` and `destructor` are as for
    `@virtual`. A `borrowed` callback lasts only for the call.
    `no_return` is about a callback, or with no names about the function itself. `userdata` is
    as for `field`, and `keeps_gil` as for `Library.function`.
    """
    said = {"type": type, "error": error, "borrowed": borrowed, "no_return": no_return}
    said = {key: value for key, value in said.items() if value is not None and value is not False}
    of_slot = {"on_error": on_error} if on_error else {}
    of_slot |= {"destructor": True} if destructor else {}  # type: ignore[dict-item]
    if not (said or of_slot or userdata or keeps_gil):
        raise TypeError("amend has nothing to change. Give it an option, such as error=.")
    with building:
        subject = _subject_of(declaration)
        if keeps_gil:
            subject.keep_gil()
            if not (said or of_slot or userdata):
                return
        if (of_slot or userdata) and subject.kind is None:
            raise TypeError("on_error=, destructor= and userdata= are for a struct's members.")
        if borrowed and subject.kind is not None:
            raise TypeError("borrowed= is for a function's parameters. A field keeps its function.")
        if not names and subject.kind is None and said == {"no_return": True}:
            names, said = ("return",), {"type": NoReturn}
        elif not names and (type is not None or destructor or no_return or userdata):
            raise TypeError(f"name the part of {subject.name} that this is about.")
        for name in names or subject.callbacks(need_result=error is not None):
            subject.amend(name, said, of_slot)
            if userdata:
                subject.mark_userdata(name)


class _Subject:
    def __init__(self, owner: Any, annotations: dict[str, Any], scope: Scope, kind: Any) -> None:
        self.owner, self.name, self.scope, self.kind = owner, owner.__name__, scope, kind
        if "_pv_facts" not in vars(owner):
            owner._pv_facts = {name: _Facts(each) for name, each in annotations.items()}
        self.facts: dict[str, _Facts] = owner._pv_facts
        self.is_built = False

    def _read(self, annotation: object) -> NativeType:
        return (passed_type if self.kind is None else field_type)(annotation, self.scope)

    def callbacks(self, need_result: bool) -> list[str]:
        kinds = {name: self._read(each.type) for name, each in self.facts.items()}
        found = [
            name
            for name, kind in kinds.items()
            if name != "return"
            and isinstance(kind, CodePointer)
            and kind.signature is not None
            and (not need_result or hasattr(kind.signature.result, "code"))
        ]
        if not found:
            raise LayoutError(f"{self.name} has no function pointer that this could be about.")
        return found

    def amend(self, name: str, said: dict[str, Any], of_slot: dict[str, Any]) -> None:
        name, _, parameter = name.partition(".")
        if name not in self.facts:
            raise LayoutError(f"{self.name} has no {name}. {suggestion(name, self.facts)}")
        if parameter:
            said = said | {"type": self._with_parameter(name, parameter, said.get("type"))}
        facts = self.facts[name]._replace(**said)
        is_plain = facts == _Facts(facts.type) and not of_slot
        annotation = facts.type if is_plain else Annotated[facts.type, _AboutCallback(facts)]
        try:
            self._read(annotation)
        except BAD_VALUE as problem:
            located(problem, f"{self.name}, {name}")
            raise
        if facts != self.facts[name]:
            self._check_unused()
            self.owner.__annotations__[name], self.facts[name] = annotation, facts
        if of_slot:
            if "_pv_slot_options" not in vars(self.owner):
                self.owner._pv_slot_options = {}
            self.owner._pv_slot_options.setdefault(name, {}).update(of_slot)

    def _with_parameter(self, name: str, parameter: str, annotation: object) -> object:
        options = self.kind and self.kind.field_options.get(name, vars(self.owner).get(name))
        if not isinstance(options, FunctionField) or annotation is None:
            raise TypeError(f"{name}.{parameter}: a dot is for type=, of a member's parameter.")
        names = list(options.stub.__annotations__)
        if parameter not in names:
            raise LayoutError(
                f"{self.name}.{name} has no {parameter}. {suggestion(parameter, names)}"
            )
        taken, result = typing.get_args(self.facts[name].type)
        parts = [*taken, result]
        parts[names.index(parameter)] = annotation
        return Callable[parts[:-1], parts[-1]]

    def mark_userdata(self, name: str) -> None:
        if self.is_built and self.kind.userdata == self.kind.layout.fields[name].offset:
            return
        self._check_unused()
        setattr(self.owner, name, vars(self.owner)[name]._replace(userdata=True))

    def keep_gil(self) -> None:
        if self.kind is not None:
            raise TypeError("keeps_gil= is for a function, and not for a struct's members.")
        if not hasattr(self.owner, "_pv_keeps_gil"):
            self._check_unused()
            self.owner._pv_keeps_gil = True

    def _check_unused(self) -> None:
        if self.is_built:
            raise LayoutError(f"{self.name} is in use already. Amend it straight after the import.")


def _subject_of(declaration: Any) -> _Subject:
    if isinstance(function := declared_by(declaration), LateImport):
        stub = function.source
        subject = _Subject(stub, stub.__annotations__, Scope(stub.__globals__), None)
        subject.is_built = function.scope is None
        return subject
    kind = declaration._pv_type if isinstance(declaration, StructMeta) else None  # type: ignore[attr-defined]
    if kind is None or (home := kind.lazy_module) is None:
        remedy = "For one of your own, say it in the declaration."
        raise mismatch("a generated struct or function", declaration, remedy)
    subject = _Subject(declaration, own_annotations(declaration), Scope(home), kind)
    subject.is_built = kind.scope is None
    return subject
