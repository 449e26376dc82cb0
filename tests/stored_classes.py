"""The classes in the pickles of stored/. They must stay as they are."""

from pyvtable import (
    Array,
    CStr,
    FunctionPointer,
    Job,
    PolyArray,
    Ptr,
    Py,
    Struct,
    each,
    f32,
    field,
    i32,
    virtual,
)
from pyvtable.spells import Fireball, LifeSteal, Player, Spell


def double(value):
    return 2 * value


class Party(Struct):
    name: CStr
    members: Array[Player]
    leader: Ptr[Player]
    spell: Fireball
    weights: Array[f32] = field(length=2)
    on_join: FunctionPointer[[i32], i32] = field()
    rival: "Ptr[Party]" = field()
    notes: Py[list] = field()

    @virtual
    def size(self) -> i32:
        return len(self.members)


def make_everything():
    members = Array(Player, [Player(1, 2), Player(3, 4)])
    party = Party("the näme", members, members[1], Fireball(1, 10), [0.5, 2], double, notes=["x"])
    party.rival = party
    spells = PolyArray(Spell, [Fireball(1, 2), LifeSteal(3, 4, 5)])
    job = Job(Fireball(1, 10).cast, members[0], each(members))
    return party, spells, job, Array(Ptr[Spell], [Fireball(7), None]), Array(i32, [1, 2, 3])[::-1]
