"""The real class decides. Where a base's subclasses differ, the code asks which one it has.

It is made for the classes that exist. If a later one would act otherwise, it is made again.
"""

import functools
import gc
from collections.abc import Callable, Hashable
from typing import Any

from pyvtable.compiler.ir import FALSE, FLAG, POINTER, TRUE, Op
from pyvtable.compiler.lowering import allocation
from pyvtable.compiler.lowering.constants import definer_of, is_function_like
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.unit import Assumption
from pyvtable.compiler.lowering.values import Ref, Static, Value, changed
from pyvtable.compiler.names import ABSENT
from pyvtable.core import lib
from pyvtable.errors import CompileError
from pyvtable.structs.struct import StructMeta
from pyvtable.structs.struct_type import StructType

Question = Callable[[StructType], Any]


def real_class(frame: Frame, struct: Ref) -> Op:
    if known := frame.known_classes.get(struct.address):
        return known
    frame.unit.asks_classes = frame.effects.is_long = True
    found, declared = frame.new_block(POINTER), frame.object(struct.target)
    if _place_among_bases(frame, struct.target) is not None:
        is_start, whole = allocation.sole_type_at(frame, struct.address)
        with frame.when(is_start), frame.when(is_subclass(frame, whole, struct.target)):
            frame.jump(found, whole)
    frame.jump(found, frame.routine("pv_type_at", POINTER, struct.address, declared, memory="read"))
    frame.block = found
    return found.parameters[0]


def _place_among_bases(frame: Frame, kind: Any) -> int | None:
    """A library's types list none, and totals/ follows no address through arithmetic."""
    if frame.unit.is_exported or frame.unit.methods_met is not None:
        return None
    place = sum(isinstance(each, StructMeta) for each in kind.cls.__mro__) - 1
    return place if place < lib.PV_LISTED_BASES else None


def is_subclass(frame: Frame, real: Op, kind: Any) -> Op:
    place = _place_among_bases(frame, kind)
    if place is None:
        return frame.routine("pv_is_subclass", FLAG, real, frame.object(kind), memory="none")
    base = frame.load("P", real, lib.pv_bases_offset + 8 * place)
    return frame.compare("eq", base, frame.object(kind.cls))


def family_of(struct: Ref) -> list[StructType]:
    kind = struct.target
    assert isinstance(kind, StructType)
    family = [kind] if struct.exact else kind.family()
    if len({repr(each.cls) for each in family}) < len(family):  # a notebook's cell has run again
        del family
        gc.collect()
        family = kind.family()
    return family


def answers_of(frame: Frame, struct: Ref, key: Hashable, ask: Question) -> Assumption:
    kind = struct.target
    assert isinstance(kind, StructType)
    key = kind, struct.exact, key
    if key not in frame.unit.assumptions:
        usual, answers = ask(kind), [(each, ask(each)) for each in family_of(struct)]
        others = {each: answer for each, answer in answers if answer != usual}
        frame.unit.assumptions[key] = Assumption(kind, struct.exact, ask, usual, others)
    return frame.unit.assumptions[key]


def by_class(
    frame: Frame,
    struct: Ref,
    key: Hashable,
    ask: Question,
    lower: Callable[[Any, Ref], Value],
    lacking: object = ABSENT,
) -> Value:
    """`lower`, with the answer of the object's class to a question. `key` names the question, and
    `lacking` is the answer of a class that has no such member."""
    assumed = answers_of(frame, struct, key, ask)
    if not assumed.others:
        return lower(assumed.usual, struct)
    real, cases = real_class(frame, struct), []
    alike: list[tuple[Any, list[StructType]]] = []
    for kind, answer in assumed.others.items():
        kinds = next((kinds for own, kinds in alike if own == answer), None)
        if kinds is None:
            alike.append((answer, kinds := []))
        kinds.append(kind)
    for answer, kinds in alike:
        flag = FALSE
        for kind in kinds:
            flag = frame.either(flag, frame.compare("eq", real, frame.object(kind)))
        narrowed = changed(struct, target=_common_base(kinds), exact=len(kinds) == 1)
        cases.append(Case(flag, _raising_later(frame, lower, answer, narrowed)))
    usual = _raising_later(frame, lower, assumed.usual, struct)
    if not (assumed.usual is lacking or assumed.kind.missing()):  # else only subclasses have it
        usual = functools.partial(lower, assumed.usual, struct)
    with frame.one_of_several():
        return frame.cases(*cases, Case(None, usual))


def _raising_later(
    frame: Frame, lower: Callable[..., Value], *arguments: Any
) -> Callable[[], Value]:
    """What does not compile for one subclass is refused when one turns up, and spares the rest."""

    def attempt() -> Value:
        block, location = frame.block, frame.location
        variables, stack = frame.variables, list(frame.stack)
        try:
            return lower(*arguments)
        except CompileError as error:
            frame.block, frame.location, block.ops = block, location, []
            frame.variables, frame.stack = dict(variables), stack
            frame.fail(CompileError, str(error))

    return attempt


def _common_base(kinds: list[StructType]) -> StructType:
    base = kinds[0]
    while base.base is not None and not all(map(base.accepts, kinds)):
        base = base.base
    return base


def member_question(name: str, after: type | None = None) -> Question:
    """A class's field as its type and offset, a function as itself, and a constant as its class."""

    def ask(kind: StructType) -> Any:
        field = kind.layout.member(name)
        if field is not None and after is None:
            return field.kind, field.offset
        definer = definer_of(kind.cls, name, after)
        member = ABSENT if definer is None else vars(definer)[name]
        if isinstance(member, classmethod):
            return member, kind.cls
        return member if member is ABSENT or is_function_like(member) or not definer else [definer]

    return ask


def by_exact_class(frame: Frame, struct: Ref, lower: Callable[[Ref], Value]) -> Value:
    if struct.exact:
        return lower(struct)
    return by_class(frame, struct, "class", id, lambda _, own: lower(changed(own, exact=True)))


def is_exactly(frame: Frame, struct: Ref, kind: StructType) -> Op:
    if not kind.accepts(struct.target) or len(family_of(struct)) > 1:
        return frame.compare("eq", real_class(frame, struct), frame.object(kind))
    answers_of(frame, struct, "class", id)
    return TRUE if struct.target is kind else FALSE


def instance_test(frame: Frame, struct: Ref, classes: Any) -> Op:
    wanted = vars(classes)["_pv_type"] if isinstance(classes, StructMeta) else None
    if (
        wanted
        and not struct.exact
        and wanted is not struct.target
        and struct.target.accepts(wanted)
    ):
        return is_subclass(frame, real_class(frame, struct), wanted)

    def ask(kind: StructType) -> bool:
        return issubclass(kind.cls, classes)

    key = "instance", classes
    return frame.truth(by_class(frame, struct, key, ask, lambda answer, _: Static(answer)))
