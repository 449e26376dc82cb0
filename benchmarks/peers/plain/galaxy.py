"""Two galaxies collide. Barnes and Hut's tree lets far stars pull as one."""

import math
from dataclasses import dataclass, field

from dice import Dice

OPENING = 0.7
SOFTENING = 0.002
SMALLEST_CELL = 1e-9


@dataclass(eq=False)
class Node:
    mass: float
    x: float
    y: float

    def insert(self, body: "Body", left: float, top: float, size: float) -> "Node":
        raise NotImplementedError

    def pull(self, body: "Body") -> None:
        dx, dy = self.x - body.x, self.y - body.y
        squared = dx * dx + dy * dy + SOFTENING
        strength = self.mass / (squared * math.sqrt(squared))
        body.ax += dx * strength
        body.ay += dy * strength


@dataclass(eq=False)
class Body(Node):
    vx: float
    vy: float
    ax: float = 0.0
    ay: float = 0.0

    def insert(self, body: "Body", left: float, top: float, size: float) -> Node:
        if size < SMALLEST_CELL:
            return self
        cell = Cell(0.0, 0.0, 0.0, size, [None, None, None, None])
        cell.insert(self, left, top, size)
        return cell.insert(body, left, top, size)


@dataclass(eq=False)
class Cell(Node):
    size: float
    children: list[Node | None]

    def insert(self, body: Body, left: float, top: float, size: float) -> Node:
        share = body.mass / (self.mass + body.mass)
        self.mass += body.mass
        self.x += (body.x - self.x) * share
        self.y += (body.y - self.y) * share
        half, quadrant = size / 2, 0
        if body.x >= left + half:
            left, quadrant = left + half, 1
        if body.y >= top + half:
            top, quadrant = top + half, quadrant + 2
        child = self.children[quadrant]
        self.children[quadrant] = body if child is None else child.insert(body, left, top, half)
        return self

    def pull(self, body: Body) -> None:
        dx, dy = self.x - body.x, self.y - body.y
        if self.size * self.size < OPENING * OPENING * (dx * dx + dy * dy):
            super().pull(body)
            return
        for child in self.children:
            if child is not None and child is not body:
                child.pull(body)


@dataclass
class Sky:
    bodies: list[Body] = field(default_factory=list)

    def add_galaxy(self, dice: Dice, stars: int, x: float, y: float, vx: float) -> None:
        self.bodies.append(Body(1.0, x, y, vx, 0.0))
        for _ in range(stars - 1):
            radius, angle = 0.1 + 0.6 * dice.fraction(), math.tau * dice.fraction()
            speed, across, down = math.sqrt(1 / radius), math.cos(angle), math.sin(angle)
            at_x, at_y = x + radius * across, y + radius * down
            self.bodies.append(Body(0.1 / stars, at_x, at_y, vx - speed * down, speed * across))

    def step(self, time: float) -> None:
        reach = max(max(abs(body.x), abs(body.y)) for body in self.bodies)
        root = Cell(0.0, 0.0, 0.0, 2 * reach, [None, None, None, None])
        for body in self.bodies:
            root.insert(body, -reach, -reach, 2 * reach)
        for body in self.bodies:
            body.ax = body.ay = 0.0
            root.pull(body)
        for body in self.bodies:
            body.vx += body.ax * time
            body.vy += body.ay * time
            body.x += body.vx * time
            body.y += body.vy * time


def two_galaxies(stars: int) -> Sky:
    sky, dice = Sky(), Dice(1)
    sky.add_galaxy(dice, stars // 2, -1.6, -0.55, 0.45)
    sky.add_galaxy(dice, stars // 2, 1.6, 0.55, -0.45)
    return sky


def simulate(stars: int) -> float:
    """The kinetic energy after a while."""
    sky = two_galaxies(stars)
    for _ in range(10):
        sky.step(0.01)
    energy = 0.0
    for body in sky.bodies:
        energy += body.mass * (body.vx * body.vx + body.vy * body.vy) / 2
    return energy
