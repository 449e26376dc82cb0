"""Plain classes of methods, mixed into Struct classes."""

import contextlib
import gc
import pickle
import typing
import weakref

import pytest
from support import define, interpreting

from pyvtable import Array, Job, LayoutError, SignatureError, Struct, compiled, each, f64

SOURCE = """
class HasX(typing.Protocol):
    x: float

class Moving:
    {slots}
    DRAG = 0.5
    x: float  # for type checkers
    speed: float

    @compiled
    def move(self, dt: f64 = 1.0) -> None:
        self.x += self.speed * dt * self.DRAG

    @property
    @compiled
    @const
    def energy(self) -> f64:
        return self.speed**2 * self.half()

    @energy.setter
    @compiled
    def energy(self, value: f64) -> None:
        self.speed = math.sqrt(2 * value)

    @staticmethod
    @compiled
    def half() -> f64:
        return 0.5

    @const
    @compiled
    def gap(self: HasX, other: Const[typing.Self]) -> f64:
        return other.x - self.x

    @compiled
    def __lt__(self, other: "Moving") -> bool:
        return self.x < other.x

    @compiled
    def __neg__(self) -> ByValue[typing.Self]:
        return type(self)(x=-self.x, speed=self.speed)

    @compiled
    def __post_init__(self) -> None:
        self.speed += 1

class Doubled:
    {slots}
    @compiled
    def cost(self, scale):
        return 2 * super().cost(scale) + self.x

    @compiled
    def label(self) -> i64:
        return 10 + super().label()

class Taxed:
    {slots}
    @compiled
    def cost(self, scale: f64) -> f64:
        return super().cost(scale) + 0.25

class Aging:
    {slots}
    @virtual
    @compiled
    def age(self) -> f64:
        return self.x + 100

class Thing(Struct):
    @virtual
    @compiled
    def cost(self, scale: f64) -> f64:
        return scale

    @compiled
    def label(self) -> i64:
        return 1

class Ball(Moving, Doubled, Taxed, Thing, Aging):
    x: f64
    speed: f64

class Car(Taxed, Doubled, Thing, Moving, Aging):
    DRAG = 0.25
    wheels: i8 = 4
    speed: f32 = 0
    x: f32 = 0

class Van(Car):
    @compiled
    def move(self, dt: f64 = 1.0) -> None:
        super().move(dt * 2)
        Moving.move(self)

    @compiled
    def age(self) -> f64:
        return -super().age()

class Bus(Car):
    def move(self, dt=1.0):
        super().move(dt * 3)

def use(thing):
    thing.move()
    thing.energy = thing.energy * 4
    thing.move(dt=0.5)
    kinds = isinstance(thing, Moving) + thing.DRAG
    return thing.x, thing.energy, thing.cost(3), thing.label(), thing.age(), kinds

def through(cls):
    @compiled
    def run(thing: cls) -> tuple[f64, f64, f64, i64, f64, f64]:
        thing.move()
        thing.energy = thing.energy * 4
        thing.move(dt=0.5)
        kinds = isinstance(thing, Moving) + thing.DRAG
        return thing.x, thing.energy, thing.cost(3), thing.label(), thing.age(), kinds
    return run

@compiled
def pairs(ball: Ball, car: Car) -> f64:
    return ball.gap(-ball) + car.gap(Van(x=9)) + (car < Car(x=50)) + (Ball(0, 0) < ball)
"""


def outcomes(slots):
    names = define(SOURCE.format(slots=slots), typing=typing)
    by_base, found = names["through"](names["Thing"]), []
    for cls in (names[name] for name in ("Ball", "Car", "Van", "Bus")):
        ways = [names["use"], by_base, names["through"](cls)]
        found.append([way(cls(x=2, speed=3)) for way in ways])
    return found, names["pairs"](names["Ball"](2, 3), names["Car"](x=1))


@pytest.mark.parametrize("slots", ["", "__slots__ = ()"])
def test_a_mixin_serves_each_class_as_in_python(slots):
    found, pairs = outcomes(slots)
    assert found[0] == [(6, 32, 12.5, 11, 106, 1.5)] * 3
    assert all(ways == ways[:1] * 3 for ways in found)
    assert pairs == 6
    with interpreting():
        assert (found, pairs) == outcomes(slots)


class Growing:
    @compiled
    def grow(self, by: f64 = 1.0) -> None:
        self.size += by


class Tree(Growing, Struct):
    size: f64


def test_a_mixins_method_is_a_job_and_pickles():
    trees = Array(Tree, 50)
    Job(pickle.loads(pickle.dumps(Tree.grow)), each(trees), 2, parallel=True).run()
    Job(trees[0].grow, each(Array(f64, [1, 2]))).run()
    assert [tree.size for tree in trees[:2]] == [5, 2]
    with pytest.raises(SignatureError, match="Name it through a Struct class"):
        Job(Growing.grow, each(trees))


def test_a_mixin_does_not_keep_its_classes_alive():
    def make():
        class Weed(Growing, Struct):
            size: f64

        Weed().grow()
        return weakref.ref(Weed)

    made = make()
    for _ in range(3):
        gc.collect()
    assert made() is None


def test_a_mixins_members_are_live():
    names = define(SOURCE.format(slots=""), typing=typing)
    run, ball = names["through"](names["Thing"]), names["Ball"]
    before = run(ball(2, 3))
    names["Moving"].DRAG = 2.0
    del names["Doubled"].label
    assert run(ball(2, 3)) == names["use"](ball(2, 3)) != before


@pytest.mark.parametrize("mode", [contextlib.nullcontext, interpreting])
def test_a_mixin_that_extends_a_bases_mixin_overrides_it(mode):
    with mode():
        names = define("""
            class Scored:
                @virtual
                @compiled
                def score(self) -> i64:
                    return self.points

            class Bonus(Scored):
                @compiled
                def score(self) -> i64:
                    return super().score() + 5

            class Player(Struct, Scored):
                points: i64

            class Lucky(Player, Bonus):
                pass

            class Luckier(Lucky):
                pass

            @compiled
            def score_of(player: Player) -> i64:
                return player.score()
        """)
    players = [names[name](1) for name in ("Player", "Lucky", "Luckier")]
    assert [each.score() for each in players] == list(map(names["score_of"], players)) == [1, 6, 6]
    with pytest.raises(LayoutError, match="List Bonus before Player"):
        type("Own", (names["Player"], names["Bonus"]), {"score": lambda self: 0})
