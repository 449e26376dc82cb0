"""A million units of four classes fight it out, with the same result on any number of threads.

python examples/battle.py [--units 1000000] [--frames 200] [--output battle.gif]
"""

import argparse
import math
import time
import zlib
from abc import abstractmethod
from collections.abc import Callable

from PIL import Image

from pyvtable import (
    Array,
    Borrowed,
    ByValue,
    Const,
    Job,
    MulticastDelegate,
    PolyArray,
    Random,
    Struct,
    compiled,
    const,
    each,
    f32,
    f64,
    i32,
    i64,
    u8,
    virtual,
)

WIDTH, HEIGHT = 480, 270


class Cell(Struct):
    red: i32 = 0  # the strength of each army here
    blue: i32 = 0

    @compiled
    def clear(self) -> None:
        self.red = self.blue = 0


@compiled
def cell_at(x: f64, y: f64) -> i64:
    return min(max(int(y), 0), HEIGHT - 1) * WIDTH + min(max(int(x), 0), WIDTH - 1)


class Unit(Struct):
    x: f32 = 0
    y: f32 = 0
    heading: f32 = 0  # +1 for red, who marches right, and -1 for blue
    health: f32 = 100
    luck: Random = Random()

    @virtual
    @const
    @abstractmethod
    def strength(self) -> i32: ...

    @virtual
    @abstractmethod
    def move(self, field: Const[Array[Cell]]) -> None: ...

    @compiled
    @const
    def enemies(self, field: Const[Array[Cell]], ahead: f64, aside: f64) -> i32:
        cell = field[cell_at(self.x + ahead * self.heading, self.y + aside)]
        return cell.blue if self.heading > 0 else cell.red

    @compiled
    def march(self, speed: f64, drift: f64) -> None:
        self.x += speed * self.heading + self.luck.uniform(-0.3, 0.3)
        self.y += drift + self.luck.uniform(-0.3, 0.3)

    @compiled
    def deploy(self, index: i64, rank: f64, wave: i64) -> None:
        self.luck = Random((wave << 32) + index)
        self.heading = 1 if index % 2 else -1
        block = self.luck.randrange(7)
        depth = rank + self.luck.uniform(0, 34) + 16 * math.sin(block * 1.7 + self.heading)
        self.x = WIDTH / 2 - self.heading * depth
        self.y = 22 + 33 * block + self.luck.uniform(0, 27)

    @compiled
    @const
    def muster(self, field: Array[Cell]) -> None:
        cell = field[cell_at(self.x, self.y)]
        if self.heading > 0:
            cell.red += self.strength()
        else:
            cell.blue += self.strength()

    @compiled
    def fight(self, field: Const[Array[Cell]]) -> bool:
        """One frame of its life. True if it has fallen or left the field."""
        threat = self.enemies(field, 0, 0) + self.enemies(field, 1, 0)
        self.health -= threat * self.luck.uniform(0, 0.25)
        self.move(field)
        return self.health <= 0 or not -99 < self.x < WIDTH + 99


class Infantry(Unit):
    @compiled
    def strength(self) -> i32:
        return 2

    @compiled
    def move(self, field: Const[Array[Cell]]) -> None:
        pull = self.enemies(field, 3, 3) - self.enemies(field, 3, -3)
        self.march(0.1 if self.enemies(field, 1, 0) else 0.9, min(max(pull * 0.02, -0.5), 0.5))


class Skirmisher(Unit):
    @compiled
    def strength(self) -> i32:
        return 1

    @compiled
    def move(self, field: Const[Array[Cell]]) -> None:
        gap = self.enemies(field, 6, -5) - self.enemies(field, 6, 5)
        self.march(1.1, min(max(gap * 0.1, -1.2), 1.2))


class Cavalry(Unit):
    @compiled
    def strength(self) -> i32:
        return 4

    @compiled
    def move(self, field: Const[Array[Cell]]) -> None:
        lead = (self.x - WIDTH / 2) * self.heading  # ride wide, then wheel into the flank
        self.march(1.9, (self.y - HEIGHT / 2) * (0.003 if lead < -70 else -0.018))


class Captain(Infantry):
    health: f32 = 400

    @compiled
    def strength(self) -> i32:
        return 30

    @compiled
    @const
    def report(self, on_fall: Borrowed[Callable[[bool], None]]) -> None:
        if self.health <= 0:
            on_fall(self.heading > 0)


class Pixel(Struct):
    red: u8
    green: u8
    blue: u8


@compiled
def paint(cell: Const[Cell], exposure: f64) -> ByValue[Pixel]:
    red, blue = (1 - math.exp(-cell.red * exposure)), (1 - math.exp(-cell.blue * exposure))
    green = 0.3 * red + 0.55 * blue + 0.9 * red * blue
    return Pixel(int(16 + 239 * red), int(18 + 237 * min(green, 1)), int(28 + 227 * blue))


def recruit(
    units: PolyArray[Unit], cls: Callable[..., Unit], count: int, rank: float, wave: int
) -> None:
    recruits = Array(cls, count)
    Job(Unit.deploy, each(recruits), each(range(count)), rank, wave, parallel=True).run()
    units.extend(recruits)


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulates a battle and draws it.")
    parser.add_argument("--units", type=int, default=1_000_000)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--output", default="battle.gif")
    options = parser.parse_args()

    units, field = PolyArray(Unit), Array(Cell, WIDTH * HEIGHT)
    armies = (
        (Infantry, 0.599, 45),
        (Captain, 0.001, 45),
        (Skirmisher, 0.2, 100),
        (Cavalry, 0.2, 170),
    )
    for wave, (cls, share, rank) in enumerate(armies):
        recruit(units, cls, round(options.units * share), rank, wave)
    fallen: list[bool] = []
    on_fall = MulticastDelegate[[bool]]()
    on_fall.add(fallen.append)

    clear = Job(Cell.clear, each(field))
    muster = Job(Unit.muster, each(units), field)
    draw = Job(paint, each(field), 14_000 / options.units, parallel=True)
    fight = Job(Unit.fight, each(units), field, parallel=True)
    pictures, start = [], time.perf_counter()
    for frame in range(options.frames):
        # Nothing declares the order: each job waits for those that it conflicts with.
        clear.schedule()
        muster.schedule()
        pixels, lost = draw.schedule(), fight.schedule()
        Job(Captain.report, each(units.of(Captain)), on_fall).schedule()
        units.remove(lost.complete())
        if frame % 50 == 49:
            recruit(units, Cavalry, options.units // 10, 230, frame)
        if frame % 5 == 0:
            pictures.append(Image.frombytes("RGB", (WIDTH, HEIGHT), bytes(pixels.complete())))
    seconds = time.perf_counter() - start

    pictures = [picture.quantize(24, dither=Image.Dither.NONE) for picture in pictures]
    pictures[0].save(options.output, save_all=True, append_images=pictures[1:], duration=90, loop=0)
    print(
        f"{len(units):,} units stand. Captains lost: {sum(fallen)} red, {fallen.count(False)} blue."
    )
    print(f"Checksum of the field: {zlib.crc32(field):08x}")
    print(f"{seconds / options.frames * 1e3:.1f} ms a frame. Wrote {options.output}.")


if __name__ == "__main__":
    main()
