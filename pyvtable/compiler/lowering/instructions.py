"""The instructions that stay within a block, as steps of a stack machine. See also walker.py."""

import builtins
import functools
import operator
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any

from pyvtable.compiler.lowering import (
    closures,
    containers,
    errors,
    indexing,
    instances,
    items,
    lists,
    members,
    operators,
    sequences,
    sharing,
    tables,
    text,
    walks,
)
from pyvtable.compiler.lowering.constants import lift, read_name
from pyvtable.compiler.lowering.frame import HANDLING, Frame
from pyvtable.compiler.lowering.values import (
    NO_SELF,
    UNBOUND,
    Caught,
    Closure,
    Cursor,
    Deferred,
    Either,
    Generator,
    Group,
    Inherited,
    Iterated,
    Static,
    Value,
    changed,
    deferred,
    flag,
    group,
    within,
)
from pyvtable.compiler.names import ABSENT
from pyvtable.compiler.read.flow import Step
from pyvtable.compiler.read.versions import DEFAULTS, KEYWORD_DEFAULTS

_MATCHES_AS_A_SEQUENCE = 1 << 5  # of a class's `__flags__`


class Instructions:
    """For one piece of code: a function, or what is compiled in place inside its `caller`."""

    step: Step
    closure: Closure | None = None  # that it is the code of

    def __init__(
        self, frame: Frame, function: Any, code: CodeType, caller: "Instructions | None"
    ) -> None:
        self.frame, self.function, self.code, self.caller = frame, function, code, caller
        self.depth: int = caller.depth + 1 if caller else 0

    def push(self, *values: Value) -> None:
        self.frame.stack += values

    def take(self, count: int) -> list[Any]:
        stack = self.frame.stack
        taken, stack[len(stack) - count :] = stack[len(stack) - count :], []
        taken = list(map(items.as_named, taken))
        self.frame.operands = self.frame.operands + taken
        return taken

    def apply(self, function: Callable[..., Value], count: int, *details: Any) -> None:
        result = function(self.frame, *self.take(count), *details)
        self.push(result)

    # The stack.

    def do_constant(self, constant: object) -> None:
        self.push(Static(constant))

    def do_null(self, _: object) -> None:
        self.push(NO_SELF)

    def do_pop(self, _: object) -> None:
        self.take(1)

    def do_copy(self, depth: int) -> None:
        stack = self.frame.stack
        stack[-depth] = items.as_named(stack[-depth])
        self.push(stack[-depth])

    def do_swap(self, depth: int) -> None:
        stack = self.frame.stack
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    def do_refuse(self, problem: str) -> None:
        self.frame.refuse(problem)

    # Names.

    def key_of(self, name: str) -> Hashable:
        """None for a variable of an enclosing Python function."""
        if name not in self.code.co_freevars:
            return self.depth, name
        if self.closure:
            return self.closure.cells[self.code.co_freevars.index(name)]  # type: ignore[no-any-return]
        return (
            self.caller.key_of(name)
            if self.caller and self.code is not self.function.__code__
            else None
        )

    def set(self, key: Hashable, value: Value | None) -> None:
        variables = self.frame.variables = dict(self.frame.variables)  # others may hold the last
        if value is None:
            variables.pop(key, None)
        else:
            variables[key] = value

    def _is_dead(self, name: str) -> bool:
        return self.step.is_last_use and name not in self.code.co_freevars

    def do_load(self, name: str) -> None:
        frame, key = self.frame, self.key_of(name)
        if key is None:
            cell = self.function.__closure__[self.function.__code__.co_freevars.index(name)]
            self.push(self._read(name, cell))
            return
        value = own = frame.variables.get(key, UNBOUND)
        message = f"cannot access local variable {name!r} where it is not associated with a value"
        error: type[NameError] = UnboundLocalError
        if name in self.code.co_freevars:
            error, message = NameError, f"{message.replace('local', 'free', 1)} in enclosing scope"
        if value == UNBOUND:
            frame.fail(error, message)
        if isinstance(value, Either) and UNBOUND in value.options:
            index = value.options.index(UNBOUND)
            frame.fail_if(frame.compare("eq", value.tag, index), error, message)
            rest = value.options[:index] + value.options[index + 1 :]
            tag = frame.select(
                frame.compare("gt", value.tag, index), frame.exactly("sub", value.tag, 1), value.tag
            )
            own = rest[0] if len(rest) == 1 else Either(tag, rest)
        if any(getattr(part, "has_twin", False) for part in within(own)):
            frame.refuse(
                f"{name} has been copied into a field or a container, and would not stay the same "
                "as it. Make it a List[T](...) or a Dict[K, V](...), which is shared, or store its "
                ".copy()."
            )
        if self._is_dead(name):
            self.set(key, None)
        self.push(own)

    def do_store(self, name: str) -> None:
        (value,), key = self.take(1), self.key_of(name)
        if key is None:
            self.frame.refuse(
                "compiled code cannot rebind a `nonlocal`. Keep this in a struct's field."
            )
        if isinstance(value, Iterated) and value.how == "snapshot":  # `list` of a PolyArray
            value = lists.make(self.frame, value)
        if isinstance(value, Iterated | Generator) and not self._is_dead(name):
            self.frame.refuse(
                "an iterator in a variable does not compile. Make it where it is used."
            )
        if name in self.code.co_freevars:
            closures.check_lasts(self.frame, value, key[0])  # type: ignore[index]
        if not self._is_dead(name):
            errors.keep(self.frame, key, value)
        self.set(key, None if self._is_dead(name) else value)

    def do_peek(self, name: str) -> None:
        self.push(self.frame.variables.get(self.key_of(name), UNBOUND))

    def do_set_aside(self, name: str) -> None:
        """For a comprehension, which stores it again at its end."""
        self.do_peek(name)
        self.set(self.key_of(name), None)

    def do_delete(self, name: str) -> None:
        self.do_load(name)
        self.take(1)
        self.set(self.key_of(name), None)

    def do_load_global(self, name: str) -> None:
        if name.startswith("@py"):
            self.frame.fail(AssertionError)  # pytest has rewritten an `assert`
        self.push(self._read(name, self.function.__globals__, self.function.__builtins__))

    def _read(self, name: str, *holders: Any) -> Value:
        frame = self.frame
        if frame.is_ours:
            return lift(frame, holders[0].get(name, vars(builtins).get(name)))
        for holder in holders:
            watched = frame.unit.name(holder, name)
            if watched.value is not ABSENT:
                return read_name(frame, watched)
        frame.refuse(f"the name {name!r} is not defined. Define it before this compiles.")

    # Attributes, items and operators.

    def do_attribute(self, name: str) -> None:
        self.apply(members.get_attribute, 1, name)

    def do_set_attribute(self, name: str) -> None:
        value, target = self.take(2)
        members.set_attribute(self.frame, target, name, value)

    def do_inherited(self, name: str) -> None:
        _, cls, receiver = self.take(3)
        self.push(members.get_attribute(self.frame, Inherited(cls, receiver), name))

    def do_item(self, _: object) -> None:
        self.apply(indexing.get_item, 2)

    def do_set_item(self, _: object) -> None:
        value, target, index = self.take(3)
        indexing.set_item(self.frame, target, index, value)

    def do_delete_item(self, _: object) -> None:
        indexing.delete_item(self.frame, *self.take(2))

    def do_slice(self, count: int) -> None:
        parts = self.take(count)
        is_constant = all(isinstance(each, Static) for each in parts)
        self.push(
            Static(slice(*(each.value for each in parts)))
            if is_constant
            else deferred(slice, *parts)
        )

    def do_unary(self, function: Callable[..., Any]) -> None:
        self.push(operators.unary(self.frame, function, *self.take(1)))

    def do_truth(self, _: object) -> None:
        self.push(flag(self.frame.truth(*self.take(1))))

    def do_binary(self, how: tuple[Callable[..., Any], bool]) -> None:
        (function, in_place), (first, second) = how, self.frame.stack[-2:]
        joins = how == (operator.add, False) and lists.is_list(first) and lists.is_list(second)
        may_extend = joins and getattr(first, "is_unnamed", False)
        left, right = self.take(2)
        result = operators.binary(self.frame, function, left, right, in_place or may_extend)
        self.push(items.as_unnamed(result) if joins else result)

    # Tuples, containers and text.

    def do_tuple(self, count: int) -> None:
        self.push(group(self.take(count)))

    def do_list(self, count: int) -> None:
        self.push(items.as_unnamed(items.display(self.frame, self.take(count))))

    def do_set(self, count: int) -> None:
        keys, box = self.take(count), tables.make_set(self.frame)
        for key in keys:
            tables.add(self.frame, box, key)
        self.push(box)

    def do_add(self, depth: int) -> None:
        (key,) = self.take(1)
        tables.add(self.frame, self.frame.stack[-depth], key)

    def do_put(self, depth: int) -> None:
        key, value = self.take(2)
        tables.put(
            self.frame, lists.of_sort(self.frame, self.frame.stack[-depth], dict), key, value
        )

    def do_update(self, depth: int) -> None:
        (source,), box = self.take(1), self.frame.stack[-depth]
        self.frame.call(members.get_attribute(self.frame, box, "update"), [source])

    def _spread(self, value: Value) -> tuple[Value, ...]:
        known = sequences.sequence(self.frame, value)
        if not isinstance(known, Group):
            self.frame.refuse(f"only a tuple can follow `*` here, not {value}.")
        return known.items

    def _grow(self, depth: int, more: Value) -> None:
        """A list that lies deeper is a comprehension's."""
        own, known = self.frame.stack[-depth], sequences.sequence(self.frame, more)
        if depth == 1 and isinstance(own, Group) and isinstance(known, Group):
            self.frame.stack[-1] = changed(own, items=own.items + known.items)
        else:
            self.frame.split(
                more, functools.partial(lists.extend, self.frame, items.real(self.frame, own))
            )

    def do_append(self, depth: int) -> None:
        self._grow(depth, Group(tuple(self.take(1))))

    def do_extend(self, depth: int) -> None:
        self._grow(depth, *self.take(1))

    def do_to_tuple(self, _: object) -> None:
        self.push(group(self._spread(*self.take(1))))

    def do_unpack(self, counts: tuple[int, int | None]) -> None:
        (value,) = self.take(1)

        def unpack(own: Value) -> Value:
            if counts[1] is None or isinstance(sequences.sequence(self.frame, own), Group):
                with sharing.reading(self.frame, own):
                    return sequences.unpack(self.frame, own, *counts)
            return containers.unpack_starred(self.frame, own, counts[0], counts[1])

        self.push(*reversed(self._spread(self.frame.split(value, unpack))))

    def do_join_text(self, count: int) -> None:
        self.push(text.make(self.frame, text.joined, *self.take(count)))

    def do_format(self, how: tuple[Callable[[Any], str] | None, bool]) -> None:
        value, *spec = self.take(1 + how[1])
        self.push(
            text.make(
                self.frame, format, text.make(self.frame, how[0], value) if how[0] else value, *spec
            )
        )

    # Calls.

    def do_function(self, _: object) -> None:
        code = self.frame.stack[-1].value  # type: ignore[attr-defined]
        if code.co_name != "<genexpr>" and not code.co_name.endswith("comp>"):
            self.frame.stack[-1] = closures.make(self.frame, self.function, code, self.key_of)

    def do_equip(self, part: int) -> None:
        """Annotations mean nothing to a nested function, as in Python."""
        given, function = self.take(2)
        if part == DEFAULTS:
            function = closures.with_defaults(function, self._spread(given))
        elif part == KEYWORD_DEFAULTS:
            function = closures.with_defaults(function, given.arguments.items, given.names)
        self.push(function)

    def _keywords(self, keys: list[Value], values: list[Value]) -> None:
        """Or with other keys than names, a dict."""
        names: Any = [getattr(each, "value", None) for each in keys]
        if names and all(isinstance(name, str) for name in names):
            self.push(Deferred(Static(dict), Group(tuple(values)), tuple(names)))
            return
        box = tables.make_dict(self.frame)
        for key, value in zip(keys, values, strict=True):
            tables.put(self.frame, box, key, value)
        self.push(box)

    def do_keywords(self, count: int) -> None:
        taken = self.take(2 * count)
        self._keywords(taken[::2], taken[1::2])

    def do_named_keywords(self, count: int) -> None:
        *values, names = self.take(count + 1)
        self._keywords(list(map(Static, names.value)), values)

    def _call(self, given: list[Value], names: tuple[str, ...]) -> None:
        callee, *arguments = (each for each in given if each is not NO_SELF)
        count = len(arguments) - len(names)
        self.push(
            self.frame.call(
                callee, arguments[:count], dict(zip(names, arguments[count:], strict=True))
            )
        )

    def do_call(self, how: tuple[int, bool]) -> None:
        names = self.take(1)[0].value if how[1] else ()
        self._call(self.take(how[0] + 2), names)

    def do_call_spread(self, count: int) -> None:
        callee, arguments, *rest = (each for each in self.take(count) if each is not NO_SELF)
        named = rest[0] if rest else deferred(dict)
        self._call([callee, *self._spread(arguments), *named.arguments.items], named.names)

    def do_iterate(self, _: object) -> None:
        walked = walks.begin(self.frame, *self.take(1))
        self.push(
            walked
            if isinstance(walked, Cursor)
            else Cursor(walked, sequences.count_of(self.frame, walked))
        )

    # Exceptions and patterns.

    def do_throw(self, count: int) -> None:
        if not count:
            errors.throw_again(self.frame, self.frame.variables[HANDLING])
        exception, *cause = self.take(count)
        errors.throw(self.frame, exception, cause[0] if cause else None)

    def do_throw_again(self, _: object) -> None:
        errors.throw_again(self.frame, *self.take(1))

    def do_begin_handling(self, _: object) -> None:
        (caught,) = self.take(1)
        self.push(self.frame.variables[HANDLING], caught)
        self.set(HANDLING, caught)

    def do_end_handling(self, _: object) -> None:
        self.set(HANDLING, *self.take(1))

    def do_matches(self, _: object) -> None:
        (classes,), caught = self.take(1), self.frame.stack[-1]
        assert isinstance(caught, Caught)
        self.push(flag(errors.matches(self.frame, caught, classes)))

    def do_match_class(self, count: int) -> None:
        subject, pattern, names = self.take(3)
        self.push(instances.match_class(self.frame, subject, pattern, count, names.value))

    def do_match_sequence(self, _: object) -> None:
        def is_sequence(cls: Any) -> Value:
            return Static(
                isinstance(cls, Static) and bool(cls.value.__flags__ & _MATCHES_AS_A_SEQUENCE)
            )

        self.push(
            self.frame.split(instances.type_of(self.frame, self.frame.stack[-1]), is_sequence)
        )

    def do_length(self, _: object) -> None:
        self.push(
            self.frame.split(self.frame.stack[-1], functools.partial(members.length, self.frame))
        )
