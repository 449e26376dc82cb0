"""Foxes hunt rabbits that graze on a grid. Both are born, and die."""

from dice import Dice

from pyvtable import List, Struct, compiled, f64, field, i64, virtual

SIDE = 100
RIPE = 12


class Animal(Struct):
    x: i64
    y: i64
    energy: i64

    @virtual
    @compiled
    def feed(self, patch: "Patch", day: i64) -> None:
        raise NotImplementedError

    @compiled
    def live(self, meadow: "Meadow", born: "List[Animal]") -> None:
        self.feed(meadow.grid[self.y][self.x], meadow.day)
        self.energy -= 1
        if self.energy > 20 and meadow.dice.roll(4) == 0:
            self.energy //= 2
            born.append(type(self)(self.x, self.y, self.energy))

    @compiled
    def wander(self, dice: Dice) -> None:
        self.x = (self.x + dice.roll(3) - 1) % SIDE
        self.y = (self.y + dice.roll(3) - 1) % SIDE


class Patch(Struct):
    grazed_on: i64
    visitors: List[Animal] = field()


class Rabbit(Animal):
    @compiled
    def feed(self, patch: Patch, day: i64) -> None:
        if day - patch.grazed_on >= RIPE:
            patch.grazed_on = day
            self.energy += 8


class Fox(Animal):
    @compiled
    def feed(self, patch: Patch, day: i64) -> None:
        for other in patch.visitors:
            if isinstance(other, Rabbit) and other.energy > 0:
                other.energy = 0
                self.energy += 6
                return


class Meadow(Struct):
    dice: Dice
    day: i64 = 0
    grid: List[List[Patch]] = field()
    animals: List[Animal] = field()

    @compiled
    def pass_day(self) -> None:
        self.day += 1
        for animal in self.animals:
            self.grid[animal.y][animal.x].visitors.clear()
        for animal in self.animals:
            animal.wander(self.dice)
            self.grid[animal.y][animal.x].visitors.append(animal)
        born: List[Animal] = []
        for animal in self.animals:
            if animal.energy > 0:
                animal.live(self, born)
        for animal in self.animals:
            if animal.energy <= 0:
                self.grid[animal.y][animal.x].visitors.clear()
        self.animals = [animal for animal in self.animals if animal.energy > 0] + born


@compiled
def simulate(days: i64) -> f64:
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
