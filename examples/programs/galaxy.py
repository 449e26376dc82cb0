"""Two galaxies collide. Barnes and Hut's tree lets far stars pull as one."""

import math

from dice import Dice

from pyvtable import Array, List, Struct, compiled, f64, field, i64, virtual

OPENING = 0.7
SOFTENING = 0.002
SMALLEST_CELL = 1e-9


class Node(Struct):
    mass: f64
    x: f64
    y: f64

    @virtual
    @compiled
    def insert(self, body: "Body", left: f64, top: f64, size: f64) -> "Node":
        raise NotImplementedError

    @virtual
    @compiled
    def pull(self, body: "Body") -> None:
        dx, dy = self.x - body.x, self.y - body.y
        squared = dx * dx + dy * dy + SOFTENING
        strength = self.mass / (squared * math.sqrt(squared))
        body.ax += dx * strength
        body.ay += dy * strength


class Body(Node):
    vx: f64
    vy: f64
    ax: f64 = 0.0
    ay: f64 = 0.0

    @compiled
    def insert(self, body: "Body", left: f64, top: f64, size: f64) -> Node:
        if size < SMALLEST_CELL:
            return self
        cell = Cell(0.0, 0.0, 0.0, size, [None, None, None, None])
        cell.insert(self, left, top, size)
        return cell.insert(body, left, top, size)


class Cell(Node):
    size: f64
    children: Array[Node | None] = field(length=4)

    @compiled
    def insert(self, body: Body, left: f64, top: f64, size: f64) -> Node:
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

    @compiled
    def pull(self, body: Body) -> None:
        dx, dy = self.x - body.x, self.y - body.y
        if self.size * self.size < OPENING * OPENING * (dx * dx + dy * dy):
            super().pull(body)
            return
        for child in self.children:
            if child is not None and child is not body:
                child.pull(body)


class Sky(Struct):
    bodies: List[Body] = field()

    @compiled
    def add_galaxy(self, dice: Dice, stars: i64, x: f64, y: f64, vx: f64) -> None:
        self.bodies.append(Body(1.0, x, y, vx, 0.0))
        for _ in range(stars - 1):
            radius, angle = 0.1 + 0.6 * dice.fraction(), math.tau * dice.fraction()
            speed, across, down = math.sqrt(1 / radius), math.cos(angle), math.sin(angle)
            at_x, at_y = x + radius * across, y + radius * down
            self.bodies.append(Body(0.1 / stars, at_x, at_y, vx - speed * down, speed * across))

    @compiled
    def step(self, time: f64) -> None:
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


@compiled
def two_galaxies(stars: i64) -> Sky:
    sky, dice = Sky(), Dice(1)
    sky.add_galaxy(dice, stars // 2, -1.6, -0.55, 0.45)
    sky.add_galaxy(dice, stars // 2, 1.6, 0.55, -0.45)
    return sky


@compiled
def simulate(stars: i64) -> f64:
    """The kinetic energy after a while."""
    sky = two_galaxies(stars)
    for _ in range(10):
        sky.step(0.01)
    energy = 0.0
    for body in sky.bodies:
        energy += body.mass * (body.vx * body.vx + body.vy * body.vy) / 2
    return energy
