"""The worked example: the structs and functions of native/spells.h, bound as yours would be."""

from importlib.util import find_spec
from typing import Any

from pyvtable import Array, FunctionPointer, Job, JobHandle, Library, Struct, each, i32, virtual

__all__ = ["CastFunction", "CastJob", "Fireball", "LifeSteal", "Player", "Spell"]

_core = find_spec("pyvtable._core")
assert _core is not None and _core.origin is not None
_library = Library(_core.origin)


class Player(Struct):
    """Someone who casts spells, or is their target."""

    health: i32 = 0
    mana: i32 = 0


class Spell(Struct):
    """Takes its cost from the caster's mana."""

    mana_cost: i32 = 0

    @virtual
    @_library.function("spell_cast")
    def cast(self, caster: Player, target: Player) -> None: ...


class Fireball(Spell):
    """Also takes `damage` from the target's health."""

    damage: i32 = 0

    @_library.function("fireball_cast")
    def cast(self, caster: Player, target: Player) -> None: ...


class LifeSteal(Spell):
    """Does as a fireball does, and adds `healing` to the caster's health."""

    damage: i32 = 0
    healing: i32 = 0

    @_library.function("life_steal_cast")
    def cast(self, caster: Player, target: Player) -> None: ...


CastFunction = FunctionPointer[[Spell, Player, Player], None]


def _walking(given: tuple[Any, ...]) -> list[Any]:
    return [each(one) if isinstance(one, Array) else one for one in given]


class CastJob(Job[None]):
    """Casts one spell on each of `targets`, which may also be a single player."""

    def __init__(self, spell: Spell, caster: Player, targets: Array[Player] | Player) -> None:
        super().__init__(Spell.cast, *_walking((spell, caster, targets)))

    def run(self, *given: Any, **options: Any) -> None:  # type: ignore[override]
        """Runs it as it is, or with a new spell, caster and targets."""
        super().run(*_walking(given), **options)

    def schedule(self, *given: Any, **options: Any) -> JobHandle[None]:
        """Schedules it as it is, or with a new spell, caster and targets."""
        return super().schedule(*_walking(given), **options)
