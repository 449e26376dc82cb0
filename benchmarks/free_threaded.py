"""Jobs of Python functions where there is no GIL. Other interpreters have no rows here."""

import sys
from collections.abc import Iterator

from benchmarks.harness import Result, benchmark, race
from pyvtable import Array, Job, Struct, each, f64, i64


class Body(Struct):
    position: f64 = 1.0
    speed: f64 = 0.0


class Vector(Struct):
    x: f64 = 1.0
    y: f64 = 1.0


class Ship(Struct):
    place: Vector
    speed: Vector


def settle(steps: i64) -> f64:
    x = 0.5
    for _ in range(steps):
        x = 3.7 * x * (1 - x)
    return x


def swing(body: Body) -> None:
    position, speed = body.position, body.speed
    for _ in range(100):
        speed -= 0.01 * position
        position += 0.01 * speed
    body.position, body.speed = position, speed


def drift(body: Body) -> None:
    body.position += body.speed


def sail(ship: Ship) -> None:
    for _ in range(5):
        ship.place.x += 0.1 * ship.speed.x
        ship.place.y += 0.1 * ship.speed.y


def turn(ship: Ship) -> None:
    ship.speed = Vector(ship.speed.y, -ship.speed.x)


@benchmark
def python_on_two_cores() -> Iterator[Result]:
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return
    for work, function, items, target in (
        ("A job of a Python function on two cores", settle, Array(i64, [200] * 8000), 1.6),
        ("The same, updating structs", swing, Array(Body, 12_000), 1.6),
        ("The same, with one addition for each struct", drift, Array(Body, 200_000), 1.3),
        ("The same, updating embedded structs", sail, Array(Ship, 20_000), 1.6),
        ("The same, making a struct for each", turn, Array(Ship, 60_000), None),
    ):
        jobs = (
            Job(function, each(items), parallel=is_parallel).run for is_parallel in (True, False)
        )
        yield Result(work, "one core", race(*jobs, units=len(items), seconds=3), faster=target)
