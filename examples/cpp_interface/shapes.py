"""A C++ abstract class, implemented in Python for C++ to use, and the reverse."""

import os
import subprocess
import tempfile
from abc import abstractmethod
from pathlib import Path

from pyvtable import (
    CppInterface,
    CStr,
    Library,
    c_int,
    check_header,
    compiled,
    const,
    f64,
    give,
    virtual,
)

HERE = Path(__file__).parent
with tempfile.TemporaryDirectory() as folder:
    compiler, built = os.environ.get("CXX", "c++"), Path(folder, "geometry.so")
    subprocess.run(
        [compiler, "-O2", "-shared", "-fPIC", HERE / "geometry.cpp", "-o", built], check=True
    )
    geometry = Library(built)


class Shape(CppInterface, c_name="geo::Shape"):
    @virtual(destructor=True)
    def delete(self) -> None: ...

    @virtual
    @const
    @abstractmethod
    def area(self) -> f64: ...

    @virtual
    @abstractmethod
    def scale(self, factor: f64) -> None: ...


class Polygon(Shape, c_name="geo::Polygon"):
    @virtual
    @const
    @abstractmethod
    def corners(self) -> c_int: ...


@geometry.function
def make_circle(radius: f64) -> Shape:
    raise NotImplementedError


@geometry.function
def consume(shape: Shape) -> CStr:
    raise NotImplementedError


@geometry.function
def circles_alive() -> c_int:
    raise NotImplementedError


class Square(Polygon):
    side: f64

    def delete(self) -> None:
        print("C++ deletes the square")

    @compiled
    def area(self) -> float:
        return self.side * self.side

    def scale(self, factor: float) -> None:
        self.side *= factor

    def corners(self) -> int:
        return 4


if __name__ == "__main__":
    check_header(HERE / "geometry.hpp", Shape, Polygon, make_circle, consume, circles_alive)
    print("C++ saw", consume(give(Square(1.5))))

    circle = make_circle(1)
    circle.scale(10)
    print(f"Python saw a circle of area {circle.area():.1f}")
    circle.delete()
    print("circles left:", circles_alive())
