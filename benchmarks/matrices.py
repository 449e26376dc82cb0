"""Matrices and columns, with their checks, against Numba with none."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from benchmarks.harness import Result, benchmark, race
from pyvtable import Array, Array2D, Array3D, Const, compiled, f32, f64, i32

PEER = "Numba with `boundscheck=False`"


def by_rows(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def by_columns(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for j in range(1, a.shape[1] - 1):
        for i in range(1, a.shape[0] - 1):
            out[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def in_place(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = 0.25 * (out[i - 1, j] + a[i + 1, j] + out[i, j - 1] + a[i, j + 1])


def in_depth(a: Const[Array3D[f64]], out: Array3D[f64]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            for k in range(1, a.shape[2] - 1):
                across = a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k]
                out[i, j, k] = (across + a[i, j, k - 1] + a[i, j, k + 1]) * 0.125


def blur(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            total = 0.0
            for down in range(-1, 2):
                for right in range(-1, 2):
                    total += a[i + down, j + right]
            out[i, j] = total / 9


def periodic(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    n, m = a.shape
    for i in range(n):
        for j in range(m):
            across = a[(i - 1) % n, j] + a[(i + 1) % n, j]
            out[i, j] = across + a[i, (j - 1) % m] + a[i, (j + 1) % m]


def in_integers(a: Const[Array2D[i32]], out: Array2D[i32]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1] - 4 * a[i, j]


def weighted(a: Const[Array2D[f32]], out: Array2D[f32]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            across = 0.3 * a[i - 1, j] + 0.3 * a[i + 1, j]
            out[i, j] = across + 0.2 * a[i, j - 1] + 0.2 * a[i, j + 1]


def in_singles(a: Const[Array2D[f32]], out: Array2D[f32]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def product(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            scale = a[i, k]
            for j in range(a.shape[1]):
                out[i, j] += scale * a[k, j]


def row_sums(a: Const[Array2D[i32]], out: Array2D[i32]) -> None:
    for i in range(a.shape[0]):
        total = 0
        for j in range(a.shape[1]):
            total += a[i, j]
        out[i, 0] = total


def along(a: Const[Array[f64]], out: Array[f64]) -> None:
    for i in range(len(a)):
        out[i] = 2 * a[i] + 1


def _race_on(body: Callable[..., None], given: Any, tolerance: float = 0) -> tuple[float, float]:
    functions = compiled(body), numba.njit(boundscheck=False)(body)
    results = np.zeros_like(given), np.zeros_like(given)
    for function, out in zip(functions, results, strict=True):
        function(given, out)
    assert abs(results[0] - results[1]).max() <= tolerance
    ours, peer = (functools.partial(each, given, results[0]) for each in functions)
    return race(ours, peer, given.size)


@benchmark
def stencils() -> Iterator[Result]:
    numbers = np.random.default_rng(1).random
    integers = (1000 * numbers((200, 200))).astype("i")
    cases: dict[str, tuple[Callable[..., None], Any]] = {
        "A 2-D stencil, 1,000 by 1,000": (by_rows, numbers((1000, 1000))),
        "The same in Fortran order": (by_columns, numbers((1000, 1000)).T),
        "A 2-D stencil, 200 by 200": (by_rows, numbers((200, 200))),
        "A 2-D stencil, 64 by 64": (by_rows, numbers((64, 64))),
        "A 2-D stencil, 16 by 16": (by_rows, numbers((16, 16))),
        "A 2-D stencil with loops over its neighbours": (blur, numbers((200, 200))),
        "A 2-D stencil that wraps around": (periodic, numbers((200, 200))),
        "A 2-D stencil of `i32`": (in_integers, integers),
        "A 2-D stencil of `f32`, with weights": (weighted, numbers((200, 200), "f")),
        "A 2-D stencil that reads what it has written": (in_place, numbers((200, 200))),
        "A 2-D stencil over every second column": (by_rows, numbers((200, 400))[:, ::2]),
        "A 2-D stencil whose inner loop crosses the rows": (by_columns, numbers((100, 100))),
        "A 3-D stencil": (in_depth, numbers((100, 100, 100))),
        "A product of matrices": (product, numbers((200, 200))),
        "A loop over a matrix's column": (along, numbers((50_000, 2))[:, 0]),
    }
    for work, (body, given) in cases.items():
        yield Result(work, PEER, _race_on(body, given), within=1.2)
    work = "A 2-D stencil of `f32`, whose sums Numba rounds to `f32`"
    yield Result(work, PEER, _race_on(in_singles, numbers((200, 200), "f"), tolerance=1e-6))
    yield Result("Sums of rows of `i32`, which Numba lets wrap", PEER, _race_on(row_sums, integers))
