"""Foxes hunt rabbits that graze on a grid. Both are born, and die."""

from dataclasses import dataclass, field

from dice import Dice

SIDE = 100
RIPE = 12


@dataclass(eq=False)
class Animal:
    x: int
    y: int
    energy: int

    def feed(self, patch: "Patch", day: int) -> None:
        raise NotImplementedError

    def live(self, meadow: "Meadow", born: "list[Animal]") -> None:
        self.feed(meadow.grid[self.y][self.x], meadow.day)
        self.energy -= 1
        if self.energy > 20 and meadow.dice.roll(4) == 0:
            self.energy //= 2
            born.append(type(self)(self.x, self.y, self.energy))

    def wander(self, dice: Dice) -> None:
        self.x = (self.x + dice.roll(3) - 1) % SIDE
        self.y = (self.y + dice.roll(3) - 1) % SIDE


@dataclass(eq=False)
class Patch:
    grazed_on: int
    visitors: list[Animal] = field(default_factory=list)


@dataclass(eq=False)
class Rabbit(Animal):
    def feed(self, patch: Patch, day: int) -> None:
        if day - patch.grazed_on >= RIPE:
            patch.grazed_on = day
            self.energy += 8


@dataclass(eq=False)
class Fox(Animal):
    def feed(self, patch: Patch, day: int) -> None:
        for other in patch.visitors:
            if isinstance(other, Rabbit) and other.energy > 0:
                other.energy = 0
                self.energy += 6
                return


@dataclass(eq=False)
class Meadow:
    dice: Dice
    day: int = 0
    grid: list[list[Patch]] = field(default_factory=list)
    animals: list[Animal] = field(default_factory=list)

    def pass_day(self) -> None:
        self.day += 1
        for animal in self.animals:
            self.grid[animal.y][animal.x].visitors.clear()
        for animal in self.animals:
            animal.wander(self.dice)
            self.grid[animal.y][animal.x].visitors.append(animal)
        born: list[Animal] = []
        for animal in self.animals:
            if animal.energy > 0:
                animal.live(self, born)
        for animal in self.animals:
            if animal.energy <= 0:
                self.grid[animal.y][animal.x].visitors.clear()
        self.animals = [animal for animal in self.animals if animal.energy > 0] + born


def simulate(days: int) -> float:
    """The foxes' mean share of the animals."""
    meadow = Meadow(Dice(1))
    meadow.grid = [[Patch(-meadow.dice.roll(RIPE)) for _ in range(SIDE)] for _ in range(SIDE)]
    for index in range(4000):
        x, y = meadow.dice.roll(SIDE), meadow.dice.roll(SIDE)
        meadow.animals.append(Fox(x, y, 15) if index % 10 == 0 else Rabbit(x, y, 10))
    foxes = everyone = 0
    for _ in range(days):
        meadow.pass_day()
        foxes += sum(1 for animal in meadow.animals if isinstance(animal, Fox))
        everyone += len(meadow.animals)
    return foxes / everyone
