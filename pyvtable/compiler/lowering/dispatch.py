"""Virtual calls. The slot decides, but the overrides that it is likely to hold are in this unit: a
few are tested for in turn, and many are found in a table. Any other is called as C would."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import ALL_ONES, FLAG, INT, POINTER, Op
from pyvtable.compiler.lowering import calls, function_addresses, views
from pyvtable.compiler.lowering.calls import Arguments
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import Ref, Value, changed
from pyvtable.core import array_of
from pyvtable.functions.function import declared_by
from pyvtable.functions.signature import Signature
from pyvtable.structs.virtuals import Method
from pyvtable.types.scalars import U64

MOST_TESTED = 6
MOST_LEAVES_TESTED = 3  # ahead of a table
MOST_IN_TABLE = 64
LONGEST_LEAF = 100  # bytes of bytecode
DEEPEST_INLINING = 8  # each unit keeps the classes that it inlines, so reruns of a cell could chain
ADDRESS_BITS = 56  # of a word in a table, above which lies the override's position
GOLDEN = 0x9E3779B97F4A7C15


def run_method(frame: Frame, method: Method, arguments: Arguments) -> Value:
    """One class's function for a slot, whatever the slot holds."""
    method.kind.complete()
    definition, signature = declared_by(method.source), method.definer.own_signature
    if isinstance(definition, Compiled):
        return calls.run_compiled(frame, definition, signature, arguments)
    address = frame.pointer(method.body.address, method.body)
    return calls.run_native(frame, method.name, address, signature, arguments)


def run_virtual(frame: Frame, method: Method, receiver: Ref, arguments: Arguments) -> Value:
    signature = method.signature()
    if (
        receiver.const
        and receiver.exact
        and getattr(method.definer.own_signature.parameters[0], "const", False)
    ):
        signature = Signature(
            [signature.parameters[0].as_const(), *signature.parameters[1:]], signature.result
        )
    if receiver.trusted and _can_inline(method):
        frame.unit.trusted_methods.add(method)
        return run_method(frame, method, arguments)
    held = function_addresses.read_slot(frame, receiver.address, method.slot.place)
    likely = [method] * _can_inline(method) if receiver.exact else _overrides_in_use(frame, method)

    def given_to(own: Method) -> Arguments:
        is_known = receiver.target is own.kind or own.kind.accepts(receiver.target)
        narrowed = receiver if is_known else changed(receiver, target=own.kind)
        return {**arguments, next(iter(arguments)): narrowed}

    def test_for(own: Method) -> Case:
        is_held = frame.compare("eq", held, function_addresses.address_of(frame, own))
        return Case(is_held, functools.partial(run_method, frame, own, given_to(own)))

    def as_c_would() -> Value:
        name = f"the slot of {method.name}"
        return calls.run_pointer(frame, name, held, signature, arguments, _may_be_c(method))

    def by_table(listed: Sequence[Method]) -> Value:
        is_listed, position = _look_up(frame, listed, held)
        choices = [(declared_by(own.source), own.own_signature, given_to(own)) for own in listed]
        return frame.cases(
            Case(frame.negate(is_listed), as_c_would, is_rare=True),
            Case(None, lambda: calls.run_one_of(frame, choices, position)),  # type: ignore[arg-type]
        )

    otherwise: Callable[[], Value] = as_c_would
    if is_noting := frame.unit.methods_met is not None:
        likely, otherwise = _for_noting(frame, method, receiver, held, as_c_would)
    if not likely:
        return otherwise()
    if len(likely) > MOST_TESTED and not (is_noting or frame.unit.is_exported):
        leaves = list(filter(_is_leaf, likely))[:MOST_LEAVES_TESTED]
        rest = [own for own in likely if own not in leaves]
        return frame.cases(*map(test_for, leaves), Case(None, lambda: by_table(rest)))
    *first, (is_last, last, _) = map(test_for, likely)
    assert is_last is not None
    other = Case(frame.negate(is_last), otherwise, is_rare=True)
    return frame.cases(*first, other, Case(None, last))


def _is_leaf(method: Method) -> bool:
    """So short that a call would cost more than its body, and not just a base's placeholder."""
    code = declared_by(method.source).body.__code__  # type: ignore[union-attr]
    is_short = len(code.co_code) <= LONGEST_LEAF
    return is_short and not {method.slot.name, "NotImplementedError"} & {*code.co_names}


def _look_up(frame: Frame, methods: Sequence[Method], held: Op) -> tuple[Op, Op]:
    """Whether an address is one of theirs, and whose. The table's first word is a multiplier that
    hashes those addresses apart."""
    bits = (len(methods) ** 2).bit_length()
    for method in methods:
        function_addresses.address_of(frame, method)
    kept: list[object] = []

    def build() -> int:
        addresses = [method.function.address for method in methods]
        for multiplier in itertools.count(GOLDEN, 2 * GOLDEN):
            places = [(each * multiplier & ALL_ONES) >> 64 - bits for each in addresses]
            if len(set(places)) == len(set(addresses)):
                break
        words = [1] * (1 << bits)  # which is no function's address, nor NULL
        for position, (place, address) in enumerate(zip(places, addresses, strict=True)):
            words[place] = position << ADDRESS_BITS | address
        kept.append(table := array_of(U64, [multiplier & ALL_ONES, *words]))
        return int(table._pv_address)

    index = frame.unit.link(0, kept, key=("overrides", *methods))
    frame.unit.late_links.setdefault(index, build)
    table, address = frame.link(index), views.to_address(frame, held)

    def word_at(place: Op) -> Op:
        return frame.emit("load_slot", INT, place, bounds=(0, ALL_ONES))

    product = frame.exactly("mul", address, word_at(table))
    place = frame.exactly("shr", frame.emit("wrap", INT, product, detail=(0, ALL_ONES)), 64 - bits)
    word = word_at(frame.emit("element", POINTER, frame.offset(table, 8), place, detail=8))
    listed = frame.exactly("and", word, (1 << ADDRESS_BITS) - 1)
    return frame.compare("eq", listed, address), frame.exactly("shr", word, ADDRESS_BITS)


def _may_be_c(method: Method) -> bool:
    """As far as the classes tell. C may also make objects of its own."""
    sources = (kind.methods[method.slot.name].source for kind in method.kind.family())
    return any(hasattr(declared_by(source), "library") for source in sources)


def _for_noting(
    frame: Frame, method: Method, receiver: Ref, held: Op, call: Callable[[], Value]
) -> tuple[list[Method], Any]:
    """All the overrides that the job may meet. Any other must wait until it can add for itself."""
    met = [
        each
        for each in frame.unit.methods_met or ()
        if each.slot is method.slot and receiver.target.accepts(each.kind)
    ]
    met = [method] if receiver.exact else sorted({x.definer for x in met}, key=lambda x: x.name)
    inline = [x for x in met if _can_inline(x) and not declared_by(x.source).on_error]  # type: ignore[union-attr]

    def in_turn() -> Value:
        turn = frame.routine("pv_take_turn", FLAG)
        others = [x.function for x in met if x not in inline and x.is_implemented]
        frame.unit.slot_calls[held] = turn, others
        frame.fail_if(frame.negate(turn), RuntimeError, "an earlier element has failed.")
        return call()

    return inline, in_turn


def _can_inline(method: Method) -> bool:
    is_special = method.slot.options.destructor or method.signature().result.never_returns
    is_plain = method.is_implemented and not is_special
    return is_plain and isinstance(declared_by(method.source), Compiled)


def _overrides_in_use(frame: Frame, method: Method) -> list[Method]:
    """Those that have been compiled, and read no module's memory that a job would then claim. An
    override that calls its own slot is likely to meet all the others, so it hopes for them."""
    unit, lessons = frame.unit, frame.unit.lessons
    family = sorted(method.kind.family(), key=lambda kind: kind.cls._pv_serial)
    newest = {repr(kind.cls): kind for kind in family}.values()
    found, depth = [], 0
    for own in dict.fromkeys(kind.methods[method.slot.name].definer for kind in newest):
        definition: Any = declared_by(own.source)
        if not _can_inline(own) or definition.on_error:
            continue
        key = own.own_signature, own.error
        built = None if unit.is_exported else definition.built.get(key)
        if built and (built.is_bound or built.code.inlining_depth >= DEEPEST_INLINING):
            continue
        if built and built.code.is_current():
            found.append(own)
            depth = max(depth, built.code.inlining_depth + 1)
        elif (definition, *key) in unit.entries or (definition, *key) in lessons.entries:
            found.append(own)
        else:
            unit.missed[definition, *key] = bool(built) or _is_override_of(frame, method)
    if len(found) > MOST_IN_TABLE:
        return []
    unit.inlining_depth = max(unit.inlining_depth, depth)
    return found


def _is_override_of(frame: Frame, method: Method) -> bool:
    return bool(frame.location.function.__name__ == method.slot.name)
