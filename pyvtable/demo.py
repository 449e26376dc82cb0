"""`pyvtable demo`: the worked example, on one target and then on a million."""

import array
import timeit
from dataclasses import dataclass

from pyvtable import Array
from pyvtable.spells import CastJob, Fireball, LifeSteal, Player

TARGETS = 1_000_000


def show(title: str, caster: Player, target: Player) -> None:
    print(f"{title}:")
    for role, player in (("Caster", caster), ("Target", target)):
        print(f"{role}: Health={player.health}, Mana={player.mana}")
    print()


def duel() -> None:
    caster = Player(health=100, mana=10)
    targets = Array(Player, [Player(health=100, mana=10)])
    show("Start", caster, targets[0])
    CastJob(Fireball(1, 10), caster, targets).run()
    show("After fireball", caster, targets[0])
    CastJob(LifeSteal(1, 5, 5), caster, targets).run()
    show("After life steal", caster, targets[0])


@dataclass(slots=True)
class PlainPlayer:
    health: int = 0
    mana: int = 0


@dataclass(slots=True)
class PlainLifeSteal:
    mana_cost: int
    damage: int
    healing: int

    def cast(self, caster: PlainPlayer, target: PlainPlayer) -> None:
        caster.mana -= self.mana_cost
        target.health -= self.damage
        caster.health += self.healing


def crowd() -> None:
    caster, targets = Player(), Array(Player, TARGETS)
    job = CastJob(LifeSteal(1, 5, 5), caster, targets)
    plain_caster, plain_targets = PlainPlayer(), [PlainPlayer() for _ in range(TARGETS)]
    spell = PlainLifeSteal(1, 5, 5)

    def plain_loop() -> None:
        for target in plain_targets:
            spell.cast(plain_caster, target)

    native, plain = (min(timeit.repeat(run, number=1, repeat=3)) for run in (job.run, plain_loop))
    players = (plain_caster, *plain_targets)
    expected = array.array("i", (n for each in players for n in (each.health, each.mana)))
    if bytes(caster) + bytes(targets) != expected.tobytes():
        raise SystemExit("The batch kernel and plain Python disagree.")
    print(f"Life steal on {TARGETS:,} targets, best of three, with equal results:")
    print(f"Batch kernel: {native * 1e3:.2f} ms")
    print(f"Plain Python: {plain * 1e3:.2f} ms ({plain / native:,.0f} times as long)")


def main() -> None:
    duel()
    crowd()
