"""A path tracer written as ordinary classes. Take off every @compiled and the pixels are the same.

python examples/raytracer.py [--width 640] [--samples 64] [--output raytracer.png]
"""

from __future__ import annotations

import argparse
import math
import time
from abc import abstractmethod

from PIL import Image

from pyvtable import (
    Array,
    ByValue,
    Const,
    Job,
    Ptr,
    Random,
    Struct,
    compiled,
    const,
    each,
    f64,
    i64,
    u8,
    virtual,
)

NEAR = 1e-6
BOUNCES = 12


class Vec(Struct):
    x: f64 = 0
    y: f64 = 0
    z: f64 = 0

    @compiled
    @const
    def __add__(self, other: Const[Vec]) -> ByValue[Vec]:
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    @compiled
    @const
    def __sub__(self, other: Const[Vec]) -> ByValue[Vec]:
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    @compiled
    @const
    def __mul__(self, factor: f64) -> ByValue[Vec]:
        return Vec(self.x * factor, self.y * factor, self.z * factor)

    @compiled
    @const
    def tinted(self, other: Const[Vec]) -> ByValue[Vec]:
        return Vec(self.x * other.x, self.y * other.y, self.z * other.z)

    @compiled
    @const
    def dot(self, other: Const[Vec]) -> f64:
        return self.x * other.x + self.y * other.y + self.z * other.z

    @compiled
    @const
    def unit(self) -> ByValue[Vec]:
        return self * (1 / math.sqrt(self.dot(self)))

    @compiled
    @const
    def reflected(self, normal: Const[Vec]) -> ByValue[Vec]:
        return self - normal * (2 * self.dot(normal))


@compiled
def random_direction(random: Random) -> ByValue[Vec]:
    while True:
        point = Vec(random.uniform(-1, 1), random.uniform(-1, 1), random.uniform(-1, 1))
        if NEAR < point.dot(point) <= 1:
            return point.unit()


class Ray(Struct):
    origin: Vec
    direction: Vec  # of length 1
    colour: Vec  # how much of the light that it finds will reach the camera


class Material(Struct):
    colour: Vec

    @virtual
    @const
    @abstractmethod
    def scatter(self, ray: Ray, normal: Const[Vec], random: Random) -> bool:
        """Sends the ray on from this surface. False if the surface gives light and ends the ray."""


class Matte(Material):
    @compiled
    def scatter(self, ray: Ray, normal: Const[Vec], random: Random) -> bool:
        ray.direction = (normal * (1 + NEAR) + random_direction(random)).unit()
        ray.colour = ray.colour.tinted(self.colour)
        return True


class Tiles(Matte):
    @compiled
    def scatter(self, ray: Ray, normal: Const[Vec], random: Random) -> bool:
        if (math.floor(ray.origin.x) + math.floor(ray.origin.z)) % 2:
            ray.colour = ray.colour * 0.3
        return super().scatter(ray, normal, random)


class Metal(Material):
    roughness: f64 = 0

    @compiled
    def scatter(self, ray: Ray, normal: Const[Vec], random: Random) -> bool:
        blur = random_direction(random) * self.roughness
        ray.direction = (ray.direction.reflected(normal) + blur).unit()
        ray.colour = ray.colour.tinted(self.colour)
        return True


class Glass(Material):
    index: f64 = 1.5

    @compiled
    def scatter(self, ray: Ray, normal: Const[Vec], random: Random) -> bool:
        entering = ray.direction.dot(normal) < 0
        facing = normal * (1 if entering else -1)
        ratio = 1 / self.index if entering else self.index
        cosine = -ray.direction.dot(facing)
        through = 1 - ratio * ratio * (1 - cosine * cosine)
        grazing = (1 - cosine) * (1 - cosine)
        if through < 0 or random.random() < 0.04 + 0.96 * grazing * grazing * (1 - cosine):
            ray.direction = ray.direction.reflected(facing)
        else:
            ray.direction = ray.direction * ratio + facing * (ratio * cosine - math.sqrt(through))
            ray.colour = ray.colour.tinted(self.colour)
        return True


class Lamp(Material):
    @compiled
    def scatter(self, ray: Ray, normal: Const[Vec], random: Random) -> bool:
        ray.colour = ray.colour.tinted(self.colour)
        return False


class Shape(Struct):
    material: Ptr[Material]

    @virtual
    @const
    @abstractmethod
    def distance(self, ray: Const[Ray]) -> f64:
        """How far along the ray its surface is, or infinity."""

    @virtual
    @const
    @abstractmethod
    def normal(self, point: Const[Vec]) -> ByValue[Vec]:
        """The outward direction at a point of its surface."""


class Sphere(Shape):
    centre: Vec
    radius: f64

    @compiled
    def distance(self, ray: Const[Ray]) -> f64:
        offset = self.centre - ray.origin
        middle = offset.dot(ray.direction)
        squared = middle * middle - offset.dot(offset) + self.radius * self.radius
        if squared < 0:
            return math.inf
        half = math.sqrt(squared)
        nearest = middle - half if middle - half > NEAR else middle + half
        return nearest if nearest > NEAR else math.inf

    @compiled
    def normal(self, point: Const[Vec]) -> ByValue[Vec]:
        return (point - self.centre).unit()


class Ground(Shape):
    @compiled
    def distance(self, ray: Const[Ray]) -> f64:
        if ray.direction.y > -1e-3 or ray.origin.y < NEAR:
            return math.inf
        return -ray.origin.y / ray.direction.y

    @compiled
    def normal(self, point: Const[Vec]) -> ByValue[Vec]:
        return Vec(0, 1, 0)


@compiled
def slab(offset: f64, direction: f64, half: f64) -> tuple[f64, f64]:
    """Where a ray enters and leaves the space between two parallel planes."""
    speed = 1 / (direction or NEAR)
    return offset * speed - abs(half * speed), offset * speed + abs(half * speed)


class Cube(Shape):
    centre: Vec
    half: f64

    @compiled
    def distance(self, ray: Const[Ray]) -> f64:
        offset = self.centre - ray.origin
        x_in, x_out = slab(offset.x, ray.direction.x, self.half)
        y_in, y_out = slab(offset.y, ray.direction.y, self.half)
        z_in, z_out = slab(offset.z, ray.direction.z, self.half)
        enters = max(x_in, y_in, z_in)
        return enters if NEAR < enters < min(x_out, y_out, z_out) else math.inf

    @compiled
    def normal(self, point: Const[Vec]) -> ByValue[Vec]:
        out = (point - self.centre) * ((1 + NEAR) / self.half)
        return Vec(int(out.x), int(out.y), int(out.z)).unit()


class Pixel(Struct):
    red: u8
    green: u8
    blue: u8


@compiled
def encode(light: f64) -> u8:
    return int(255 * math.sqrt(min(light, 1.0)))


class Scene(Struct):
    width: i64
    height: i64
    samples: i64
    shapes: Array[Ptr[Shape]]

    @compiled
    @const
    def trace(self, ray: Ray, random: Random) -> ByValue[Vec]:
        for _ in range(BOUNCES):
            nearest, hit = math.inf, None
            for shape in self.shapes:
                distance = shape.distance(ray)
                if distance < nearest:
                    nearest, hit = distance, shape
            if hit is None or hit.material is None:
                dusk = Vec(1.0, 0.62, 0.42) + Vec(-1.5, -0.45, 0.75) * min(ray.direction.y, 0.55)
                return ray.colour.tinted(dusk)
            ray.origin = ray.origin + ray.direction * nearest
            if not hit.material.scatter(ray, hit.normal(ray.origin), random):
                return ray.colour
        return Vec()

    @compiled
    @const
    def pixel(self, index: i64) -> ByValue[Pixel]:
        row, column = divmod(index, self.width)
        random, light = Random(index), Vec()
        for _ in range(self.samples):
            across = (column + random.random() - self.width / 2) / self.width
            up = (self.height * 0.3 - row - random.random()) / self.width
            ray = Ray(Vec(0.6, 2.1, 9), Vec(across - 0.06, up, -1).unit(), Vec(1, 1, 1))
            light = light + self.trace(ray, random)
        light = light * (1 / self.samples)
        return Pixel(encode(light.x), encode(light.y), encode(light.z))


def make_scene(width: int, samples: int) -> Scene:
    shapes = [
        Ground(Tiles(Vec(0.8, 0.8, 0.8))),
        Sphere(Glass(Vec(0.97, 1, 0.99)), Vec(0, 1, 0.8), 1),
        Sphere(Metal(Vec(0.95, 0.95, 0.95)), Vec(-2.3, 1.2, -1), 1.2),
        Sphere(Metal(Vec(1, 0.72, 0.3), 0.25), Vec(1.7, 0.45, 2.6), 0.45),
        Sphere(Matte(Vec(0.8, 0.08, 0.1)), Vec(-1.5, 0.4, 2.7), 0.4),
        Sphere(Lamp(Vec(5, 3.6, 2)), Vec(2.6, 1.95, -0.6), 0.35),
        Cube(Matte(Vec(0.1, 0.35, 0.75)), Vec(2.6, 0.8, -0.6), 0.8),
        Cube(Metal(Vec(0.4, 0.85, 0.6), 0.05), Vec(-0.45, 0.25, 3.4), 0.25),
    ]
    return Scene(width, width * 9 // 16, samples, Array(Ptr[Shape], shapes))


def main() -> None:
    parser = argparse.ArgumentParser(description="Renders a scene to a PNG.")
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--samples", type=int, default=64, help="rays for each pixel")
    parser.add_argument("--output", default="raytracer.png")
    options = parser.parse_args()
    scene, start = make_scene(options.width, options.samples), time.perf_counter()
    indices = range(scene.width * scene.height)
    pixels = Job(scene.pixel, each(indices), parallel=True).run(progress=True)
    Image.frombytes("RGB", (scene.width, scene.height), bytes(pixels)).save(options.output)
    print(f"Wrote {options.output} in {time.perf_counter() - start:.1f} s.")


if __name__ == "__main__":
    main()
