"""A user's program, which test_types.py gives to mypy and pyright. Each ignore must be needed."""

from abc import abstractmethod
from collections.abc import Callable
from typing import assert_type

from pyvtable import (
    Array,
    Borrowed,
    ByValue,
    Const,
    CStr,
    Delegate,
    Dict,
    FunctionPointer,
    Job,
    Library,
    List,
    MulticastDelegate,
    NonGenericFunctionPointer,
    Ptr,
    Py,
    Struct,
    VoidPtr,
    const,
    downcast,
    each,
    f64,
    field,
    heapq,
    i32,
    ref_to_ref,
    usize,
    virtual,
)
from pyvtable.spells import CastFunction, CastJob, Fireball, Player, Spell


class Shape(Struct):
    @virtual
    @const
    @abstractmethod
    def area(self) -> f64: ...


class Square(Shape, kw_only=True):
    side: f64
    name: CStr = ""
    corners: Array[i32] = field(length=4)
    owner: Ptr[Player] = field()
    on_hit: FunctionPointer[[i32], None] = field()
    erased: NonGenericFunctionPointer = field()
    notes: Py[list[str]] = field(default_factory=list)

    def area(self) -> float:
        return self.side**2


libc = Library(None)


@libc.function
def qsort(
    base: VoidPtr, count: usize, size: usize, compare: Borrowed[Callable[[Ptr[i32], Ptr[i32]], i32]]
) -> None: ...


def strongest(player: Const[Player], bonus: i32) -> ByValue[Player]:
    return Player(player.health + bonus)


def main() -> None:
    square = Square(side=2, owner=Player(), on_hit=print)
    assert_type(square.owner, Player | None)
    square.owner = None
    square.on_hit(1)
    square.erased = CastFunction(Spell.cast).erase()
    square.erased.generic(CastFunction)(Fireball(1, 2), Player(), Player())
    assert_type(Ptr[i32](0).value, int)
    assert_type(downcast(ref_to_ref(Fireball(), Spell), Fireball), Fireball)
    players = Array(Player, 3)
    assert_type(players[1:][0], Player)
    assert_type(Job(strongest, each(players), 1).run(), Array[Player])
    Job(Fireball().cast, Player(), each(players)).run()
    CastJob(Fireball(), Player(), players).run()
    qsort(Array(i32, [2, 1]), 2, 4, lambda a, b: a.value - b.value)


OnHit = Delegate[[i32, f64], i32]


def delegates() -> None:
    def hit(damage: int, distance: float, bonus: int = 0) -> int:
        return damage + bonus

    delegate = OnHit(hit)
    delegate.bind(hit, 5)
    assert_type(delegate.execute(1, 2.0) + delegate(1, 2.0) + delegate.pointer(1, 2.0), int)
    event = MulticastDelegate[[i32]]()
    with event.add(lambda damage: damage + 1):
        event.broadcast(1)
    Square(side=1, on_hit=event)


def delegate_mistakes(delegate: OnHit, event: MulticastDelegate[[i32]]) -> None:
    delegate.execute("one", 2.0)  # type: ignore[arg-type]
    delegate.bind(len)  # type: ignore[arg-type]
    event(1, 2)  # type: ignore[call-arg]


def mistakes(square: Square, players: Array[Player]) -> None:
    Job(strongest, players, 1)  # type: ignore[arg-type]
    Square(sied=1)  # type: ignore[call-arg]
    square.on_hit("one")  # type: ignore[arg-type]
    square.owner = Fireball()  # type: ignore[assignment]


class Team(Struct):
    players: List[Player]
    scores: Dict[tuple[i32, i32], f64]


def containers(team: Team) -> None:
    team.players = [Player(), *List[Player]()]
    assert_type(team.scores.get((1, 2), 0.0), float)
    heapq.heappush(queue := List[f64](), 1.0)
    assert_type(heapq.heappop(queue), float)
    team.players.append(1)  # type: ignore[arg-type]
