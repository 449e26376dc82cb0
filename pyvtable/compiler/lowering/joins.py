"""The type that a variable takes where paths meet. A *shape* is a value with blank registers."""

from typing import Any, TypeVar

from pyvtable.compiler.ir import FLAG, INT, POINTER, REAL, Type, undefined
from pyvtable.compiler.lowering.values import (
    NONE,
    Bound,
    Closure,
    Code,
    Container,
    Either,
    Grid,
    Group,
    Int,
    Mixed,
    Real,
    Ref,
    Span,
    Static,
    Text,
    V,
    Value,
    changed,
    concrete,
    rebuild,
)

View = TypeVar("View", Ref, Span)

BLANK = {type: undefined(type) for type in Type}
_MIXED = Mixed(BLANK[FLAG], BLANK[INT], BLANK[REAL])
_TEXT = Text(BLANK[POINTER])


def shape_of(value: V) -> V:
    shape: V = rebuild(value, lambda reg: BLANK[reg.type], shape_of)
    return changed(shape, now=None) if getattr(shape, "now", None) else shape


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Either) else (value,)


def join(one: Value, other: Value) -> Value:
    """The shape that can hold either."""
    options = [shape_of(each) for each in options_of(one)]
    for option in map(shape_of, options_of(other)):
        for index, own in enumerate(options):
            if (joined := join_alike(own, option)) is not None:
                options[index] = joined
                break
        else:
            options.append(option)
    return options[0] if len(options) == 1 else Either(BLANK[INT], tuple(options))


def join_alike(one: Value, other: Value) -> Value | None:
    """The same for two shapes, where it needs no tag."""
    if one == other:
        return one
    one, other = shape_of(concrete(one)), shape_of(concrete(other))
    return one if one == other else _join(one, other) or _join(other, one)


def _join(one: Value, other: Value) -> Value | None:
    match one, other:
        case (Mixed(), Int(enum=None) | Real()) | (Real(), Int(enum=None)):
            return _MIXED
        case Text() | Static(str()), Static(str() | None) if _is_c_text(one) and _is_c_text(other):
            return one if isinstance(one, Text) else _TEXT
        case Text(), Text():
            return changed(one, sites=one.sites | other.sites)
        case Ref(), Static(None):
            return changed(one, nullable=True)
        case Ref(), Ref():
            return _join_refs(one, other)
        case Span(), Span() if one.target == other.target:
            whole = one.whole if one.whole is other.whole else None
            return changed(_join_views(one, other), stride=one.stride or other.stride, whole=whole)
        case Grid(), Grid() if (one.target, one.shape) == (other.target, other.shape):
            return changed(one, const=one.const or other.const)
        case Code(), Code() if one.signature == other.signature:
            return (
                one
                if (one.optional, one.is_delegate) == (other.optional, other.is_delegate)
                else None
            )
        case Bound(method=None), Bound():  # two classes may each have added a slot of that name
            joined: Any = _join_parts(one, other)
            return joined if joined and one.name in joined.receiver.target.methods else None
        case Container(), Container() if one.contents.unite(other.contents, join):
            return changed(
                one,
                const=one.const or other.const,
                origins=one.origins and other.origins and one.origins | other.origins,
                was_copied=one.was_copied or other.was_copied,
                has_twin=one.has_twin or other.has_twin,
                is_new=one.is_new or other.is_new,
                is_unnamed=one.is_unnamed and other.is_unnamed,
            )
        case Group(is_list=True), Group(is_list=True) if one.origins != other.origins:
            origins = one.origins | other.origins
            return join_alike(changed(one, origins=origins), changed(other, origins=origins))
        case (Ref() | Span() | Code() | Container() | Static(), _) | (_, Static()):
            return None
    return _join_parts(one, other) if type(one) is type(other) else None


def _is_c_text(value: Value) -> bool:
    if value == NONE or not isinstance(value, Static):
        return True
    return type(value.value) is str and value.value.replace("\n", "").isprintable()


def _join_parts(one: Value, other: Value) -> Value | None:
    """For a tuple, an iterator and the like, whose parts may differ in type."""
    changes: dict[str, Any] = {}
    for name, own in vars(one).items():
        theirs = getattr(other, name)
        if own == theirs or (name == "function" and isinstance(one, Closure)):
            continue
        if isinstance(own, Value) and not isinstance(own, Static) and isinstance(theirs, Value):
            changes[name] = join_alike(own, theirs)
        elif name in ("items", "parts") and isinstance(own, tuple) and len(own) == len(theirs):
            changes[name] = tuple(map(join, own, theirs))
        if changes.get(name) is None:
            return None
    return changed(one, **changes)


def _join_views(one: View, other: View) -> View:
    return changed(
        one,
        is_old=one.is_old or other.is_old,
        const=one.const or other.const,
        is_private=one.is_private and other.is_private,
        sites=one.sites | other.sites,
        copies=one.copies | other.copies,
    )


def _join_refs(one: Ref, other: Ref) -> Ref | None:
    target: Any = one.target
    while target is not None and not target.accepts(other.target):
        target = getattr(target, "base", None)
    if target is None or (target is not one.target and target.base is None):
        return None
    same = one.target == other.target
    return changed(
        _join_views(one, other),
        target=target,
        nullable=one.nullable or other.nullable,
        exact=same and one.exact and other.exact,
        trusted=same and one.trusted and other.trusted,
        is_whole=one.is_whole and other.is_whole,
    )
