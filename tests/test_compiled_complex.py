"""Complex numbers and long doubles in compiled code give what they give in Python."""

import math
import random

import numpy as np
import pytest
from support import c_library, define

from pyvtable import (
    Array,
    Borrowed,
    CompileError,
    FunctionPointer,
    Job,
    Ptr,
    Struct,
    c_double_complex,
    c_float_complex,
    c_longdouble,
    compiled,
    each,
    f64,
    i64,
    system,
)

both_ways = pytest.mark.parametrize("way", [lambda function: function, compiled])
PARTS = [0.0, -0.0, 1.0, -2.0, 0.3, 3.0, 101.0, 1e-320, 1.5e308, math.inf, -math.inf, math.nan]


def outcome(function, *arguments):
    math.exp(0)  # abs() of a NaN takes an earlier errno for its own
    try:
        result = complex(function(*arguments))
    except ArithmeticError as error:
        return type(error)
    if system.IS_X86_64:
        return repr(result)
    return f"{result + 0:.9g}"  # elsewhere Python's own products may be fused


@pytest.mark.parametrize(
    "expression",
    [
        *(f"{a} {sign} {b}" for sign in "+-*/" for a, b in ("zw", "zx", "xw")),
        *("z ** w", "z ** x", "x ** w", "z ** 2", "z ** -3", "z * 2 + True", "1j * n - 0.5j"),
        *("abs(z)", "-z", "+z.conjugate()", "z == w", "z != x", "n == z", "not z"),
        *("complex(x, n)", "complex(z)", "x.imag + n.real", "(z if x > 0 else x) * w"),
        *("sum((z, w, 0.1j, -z))", "sum((x, 0.1, z, 1))", "math.prod([z, w])"),
    ],
)
def test_each_operator_on_awkward_numbers(expression):
    parameters = "z: c_double_complex, w: c_double_complex, x: f64, n: i64"
    plain = define(f"def work({parameters}) -> c_double_complex: return {expression}")["work"]
    native, draw = compiled(plain), random.Random(expression)
    for _ in range(3000):
        a, b, c, d, x = draw.choices(PARTS if system.IS_X86_64 else PARTS[:6], k=5)
        given = complex(a, b), complex(c, d), x, draw.choice([0, 1, -2, 2**53 + 1])
        assert outcome(native, *given) == outcome(plain, *given), given


class Wave(Struct):
    amplitude: c_float_complex
    phase: c_double_complex = 1j


TURNS, TURN = np.array([1, 1j]), 1


@both_ways
def test_in_members_arrays_lists_and_messages(way):
    @way
    def work(wave: Wave, samples: Array[c_double_complex]) -> c_double_complex:
        wave.amplitude *= wave.phase * TURNS[1] * (TURN + 0j)
        total, seen = 0, [wave.amplitude]
        for i in range(len(samples)):
            samples[i] /= 2
            total += samples[i]
            seen.append(samples[i] ** 2)
        if not isinstance(total, complex) or total.imag < 0:
            raise ValueError(f"{total:.1f} is too low")
        return total + seen[-1]

    wave, samples = Wave(1 + 2j), np.array([2, 4j])
    assert (work(wave, samples), wave.amplitude, samples[1]) == (-3 + 2j, -1 - 2j, 2j)
    with pytest.raises(ValueError, match=r"0\.0-1\.0j is too low"):
        work(wave, np.array([-2j]))
    with pytest.raises(OverflowError):
        work(Wave(1e30, 1e30), samples)


def test_a_job_takes_and_gives_them():
    @compiled
    def scaled(z: c_float_complex, by: c_longdouble, shift: c_double_complex) -> c_double_complex:
        return z * by + shift

    numbers = np.arange(1000, dtype=np.complex64) * 1j
    for scale in 2, each(Array(c_longdouble, [2] * 1000)):
        results = Job(scaled, each(numbers), scale, 1, parallel=True).run()
        assert list(results) == list(2 * numbers + 1)


@both_ways
def test_cs_functions_take_them(way):
    library = c_library(FIRST)

    @library.function
    def negated(x: c_longdouble) -> c_longdouble: ...
    @library.function
    def first(count: i64, *numbers: object) -> c_longdouble: ...

    @way
    def work(x: f64) -> c_longdouble:
        return negated(x) + first(1, (c_longdouble, x * 10))

    assert work(-1.5) == -13.5


FIRST = """#include <stdarg.h>
long double negated(long double x) { return -x; }
long double first(long long count, ...) {
    va_list list;
    va_start(list, count);
    long double it = va_arg(list, long double);
    return va_end(list), it;
}"""


def test_c_gets_the_error_value_of_a_long_double():
    library = c_library("double got; void call(long double (*f)(long long)) { got = f(0); }")

    @library.function
    def call(function: Borrowed[FunctionPointer[[i64], c_longdouble]]) -> None: ...

    @compiled
    def fail(divisor: i64) -> c_longdouble:
        return 1 / divisor

    with pytest.raises(ZeroDivisionError):
        call(fail)
    assert math.isnan(library.variable("got", Ptr[f64]).value)


@pytest.mark.parametrize(
    "expression", ["z < 1", "z // 2", "float(z)", "math.sin(z)", "z in {1: 2}", "z"]
)
def test_what_python_refuses_is_refused(expression):
    with pytest.raises(CompileError, match="complex number"):
        define(f"@compiled\ndef work(z: c_double_complex) -> f64: return {expression}\nwork(1)")


def test_a_numpy_array_must_have_the_same_elements():
    @compiled
    def first(items: Array[c_double_complex]) -> c_double_complex:
        return items[0]

    assert first(np.array([2j])) == 2j
    for other in np.complex64, np.float64, np.longdouble, np.dtype(complex).newbyteorder():
        with pytest.raises(TypeError, match="c_double_complex"):
            first(np.ones(4, other))
