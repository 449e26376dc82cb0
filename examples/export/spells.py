"""The spells as a library. Build it for duel.cpp with:

pyvtable export spells && c++ duel.cpp -L. -lspells -Wl,-rpath,. -o duel
"""

from pyvtable import List, Struct, compiled, export, give, i32, virtual


class Player(Struct):
    health: i32 = 100
    mana: i32 = 10


class OutOfMana(Exception):
    pass


class Spell(Struct):
    mana_cost: i32

    @virtual(error=False)
    @compiled
    def cast(self, caster: Player, target: Player) -> bool:
        if caster.mana < self.mana_cost:
            raise OutOfMana(f"this costs {self.mana_cost}, and the caster has {caster.mana}")
        caster.mana -= self.mana_cost
        return True

    @virtual(destructor=True)
    @compiled
    def forget(self) -> None: ...


class Fireball(Spell):
    damage: i32

    @compiled
    def cast(self, caster: Player, target: Player) -> bool:
        super().cast(caster, target)
        target.health -= self.damage
        return True


class LifeSteal(Fireball):
    healing: i32

    @compiled
    def cast(self, caster: Player, target: Player) -> bool:
        super().cast(caster, target)
        caster.health += self.healing
        return True


class Combo(Spell):
    parts: List[Spell]

    @compiled
    def cast(self, caster: Player, target: Player) -> bool:
        return all(part.cast(caster, target) for part in self.parts)


@export
@compiled
def new_fireball(damage: i32) -> Spell:
    return give(Fireball(1, damage))


@export
@compiled
def new_life_steal(damage: i32, healing: i32) -> Spell:
    return give(LifeSteal(1, damage, healing))


@export
@compiled
def new_combo(first: Spell, second: Spell) -> Spell:
    """It keeps its parts alive, so the host may forget those."""
    return give(Combo(0, [first, second]))
