"""Matrices and columns, with their checks, against Numba with none."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from benchmarks.harness import Result, benchmark, race
from pyvtable import Array, Array2D, Array3D, Const, compiled, f64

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


def product(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            scale = a[i, k]
            for j in range(a.shape[1]):
                out[i, j] += scale * a[k, j]


def along(a: Const[Array[f64]], out: Array[f64]) -> None:
    for i in range(len(a)):
        out[i] = 2 * a[i] + 1


@benchmark
def stencils() -> Iterator[Result]:
    numbers = np.random.default_rng(1).random
    cases: dict[str, tuple[Callable[..., None], Any]] = {
        "A 2-D stencil, 1,000 by 1,000": (by_rows, numbers((1000, 1000))),
        "The same in Fortran order": (by_columns, numbers((1000, 1000)).T),
        "A 2-D stencil, 200 by 200": (by_rows, numbers((200, 200))),
        "A 2-D stencil, 64 by 64": (by_rows, numbers((64, 64))),
        "A 2-D stencil that reads what it has written": (in_place, numbers((200, 200))),
        "A 2-D stencil over every second column": (by_rows, numbers((200, 400))[:, ::2]),
        "A 3-D stencil": (in_depth, numbers((100, 100, 100))),
        "A product of matrices": (product, numbers((200, 200))),
        "A loop over a matrix's column": (along, numbers((50_000, 2))[:, 0]),
    }
    for work, (body, given) in cases.items():
        functions = compiled(body), numba.njit(boundscheck=False)(body)
        results = np.zeros_like(given), np.zeros_like(given)
        for function, out in zip(functions, results, strict=True):
            function(given, out)
        assert (results[0] == results[1]).all()
        ours, peer = (functools.partial(each, given, results[0]) for each in functions)
        yield Result(work, PEER, race(ours, peer, given.size), within=1.2)
