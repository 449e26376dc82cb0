"""Draws the two galaxies of galaxy.py after they have passed each other."""

import argparse

import numpy as np
from galaxy import Sky, two_galaxies
from PIL import Image
from tqdm import trange

from pyvtable import Array3D, compiled, f64

WIDTH, HEIGHT = 640, 360
PIXELS_TO_A_UNIT = 80
TINTS = ((1.0, 0.6, 0.3), (0.35, 0.6, 1.0))


@compiled
def expose(sky: Sky, light: Array3D[f64]) -> None:
    for index, body in enumerate(sky.bodies):
        column = round(WIDTH / 2 + body.x * PIXELS_TO_A_UNIT)
        row = round(HEIGHT / 2 + body.y * PIXELS_TO_A_UNIT)
        if 0 <= column < WIDTH and 0 <= row < HEIGHT:
            for channel, share in enumerate(TINTS[2 * index // len(sky.bodies)]):
                light[row, column, channel] += share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stars", type=int, default=40_000)
    parser.add_argument("--steps", type=int, default=330)
    parser.add_argument("--output", default="galaxies.png")
    options = parser.parse_args()
    sky, light = two_galaxies(options.stars), np.zeros((HEIGHT, WIDTH, 3))
    for _ in trange(options.steps):
        sky.step(0.01)
    expose(sky, light)
    Image.fromarray((255 * (1 - np.exp(-light / 2.5)) ** 0.7).astype(np.uint8)).save(options.output)


if __name__ == "__main__":
    main()
