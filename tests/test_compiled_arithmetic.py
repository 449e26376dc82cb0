"""Compiled arithmetic against the interpreter's: the same bits, or the same exception."""

import itertools
import math
import random

import pytest
from support import define

from pyvtable import Array, CompileError, Job, Struct, compiled, each, f32, f64, i32, i64, u32, u64

INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 63, 64, 70, 2**31, -(2**31), 2**53 + 1, 2**63 - 1, -(2**63)]
UNSIGNED = [0, 1, 2, 7, 63, 64, 2**32, 2**53 + 1, 2**63, 2**64 - 1]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -7.25, 0.1, 1e-310, 1e308, 2.0**53, 2.0**63, 2.0**64]
FLOATS += [-(2.0**63), 710.0, math.inf, -math.inf, math.nan]
VALUES = {"i64": INTEGERS, "u64": UNSIGNED, "f64": FLOATS, "bool": [False, True]}
RANGES = {"i64": range(-(2**63), 2**63), "u64": range(2**64)}


def outcome(function, arguments):
    try:
        return repr(function(*arguments))
    except (ArithmeticError, ValueError) as error:
        return type(error), str(error)


def both(expression, parameters, result):
    declared = ", ".join(f"{name}: {kind}" for name, kind in zip("abc", parameters, strict=False))
    plain = define(f"def f({declared}) -> {result}:\n    return {expression}")["f"]
    return plain, compiled(plain)


def agree(expression, parameters, result):
    plain, native = both(expression, parameters, result)
    compared = 0
    for arguments in itertools.product(*(VALUES[kind] for kind in parameters)):
        if "<<" in expression and arguments[1] > 70:
            continue
        try:
            value = plain(*arguments)
        except (ArithmeticError, ValueError):
            value = 0
        if isinstance(value, complex) or (result in RANGES and value not in RANGES[result]):
            continue
        expected = outcome(
            lambda *xs: float(plain(*xs)) if result == "f64" else plain(*xs), arguments
        )
        assert outcome(native, arguments) == expected, arguments
        compared += 1
    assert compared


@pytest.mark.parametrize("operator", ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"])
@pytest.mark.parametrize("kind", ["i64", "u64"])
def test_integer_operators(operator, kind):
    agree(f"a {operator} b", [kind, kind], kind)


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "//", "%", "**"])
@pytest.mark.parametrize("kinds", [("f64", "f64"), ("i64", "f64"), ("f64", "u64")])
def test_float_operators(operator, kinds):
    agree(f"a {operator} b", kinds, "f64")


@pytest.mark.parametrize(
    "kinds", [("i64", "i64"), ("u64", "u64"), ("i64", "f64"), ("f64", "u64"), ("f64", "f64")]
)
def test_comparisons_and_true_division_are_exact(kinds):
    agree("(a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * (a > b)", kinds, "i64")
    agree("a / b", kinds, "f64")


ONE = (
    "sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp expm1 log log1p log2 "
    "log10 cbrt erf erfc fabs degrees radians"
)


@pytest.mark.parametrize(
    ("expression", "parameters", "result"),
    [
        *((f"math.{name}(a)", ["f64"], "f64") for name in ONE.split()),
        *(
            (f"math.{name}(a, b)", ["f64"] * 2, "f64")
            for name in ["atan2", "pow", "fmod", "copysign", "hypot", "remainder"]
        ),
        *((f"{name}(a)", ["f64"], "i64") for name in ["int", "round", "math.floor", "math.ceil"]),
        *((f"math.{name}(a)", ["f64"], "bool") for name in ["isnan", "isinf", "isfinite"]),
        ("math.isclose(a, b, abs_tol=0.2)", ["f64"] * 2, "bool"),
        ("math.ldexp(a, b)", ["f64", "i64"], "f64"),
        ("math.frexp(a)", ["f64"], "tuple[f64, i32]"),
        ("math.modf(a)", ["f64"], "tuple[f64, f64]"),
        ("math.gcd(a, b)", ["i64"] * 2, "i64"),
        ("math.isqrt(a)", ["i64"], "i64"),
        ("(min(a, b), max(a, b), abs(a), -a)", ["f64"] * 2, "tuple[f64, f64, f64, f64]"),
        ("divmod(a, b)", ["f64"] * 2, "tuple[f64, f64]"),
        ("(a // 8, a % 8, a // -3, ~a)", ["i64"], "tuple[i64, i64, i64, i64]"),
        ("(a % 1000) ** (b % 5)", ["i64"] * 2, "i64"),
        ("a ** -2", ["i64"], "f64"),
        ("a and b or not c", ["bool"] * 3, "bool"),
        ("0 + (a if 0 < a <= b else a in (1, -7) or b)", ["i64"] * 2, "i64"),
    ],
)
def test_functions(expression, parameters, result):
    agree(expression, parameters, result)


@pytest.mark.parametrize(
    "expression", ["a ** 2", "math.hypot(a, b, c)", "a * b + c", "2.0 ** a", "a % b"]
)
def test_floats_agree_to_the_last_bit(expression):
    plain, native = both(expression, ["f64"] * 3, "f64")
    rng = random.Random(1)
    columns = [Array(f64, [rng.uniform(-9, 9) for _ in range(5000)]) for _ in range(3)]
    assert list(Job(native, *map(each, columns)).run()) == list(map(plain, *columns))


class Cell(Struct):
    small: u32
    other: u32
    total: f32
    whole: i32
    huge: u64


def test_fields_load_wide_and_narrow_when_stored():
    def step(cell: Cell, amount: f64) -> i64:
        cell.total = cell.total * 0.9 + amount
        return max(cell.small - cell.other, 0)

    plain, native, fast = Cell(1, 2), Cell(1, 2), compiled(step)
    for index in range(1000):
        assert fast(native, index / 7) == step(plain, index / 7) == 0
    assert plain == native


def test_an_integer_too_wide_for_its_field_wraps():
    @compiled
    def store(cell: Cell, value: i64) -> None:
        cell.whole = value

    store(cell := Cell(), 2**31)
    assert cell.whole == -(2**31)


@pytest.mark.parametrize(
    ("expression", "value", "error"), [("1 << a", 70, OverflowError), ("2 ** a", -1, ValueError)]
)
def test_a_result_with_no_64_bit_form_raises(expression, value, error):
    with pytest.raises(error):
        both(expression, ["i64"], "i64")[1](value)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("cell.whole = 7.5", r"Cell\.whole \(i32\), got 7\.5.*int\(\)"),
        ("cell.whole /= 2", "got a float"),
        ("cell.whole = 1 << 70", "does not fit 64 bits"),
        ("cell.huge += cell.whole", "mixes a u64"),
        ("cell.whole = cell.huge < cell.whole", "mixes a u64"),
        ("cell.total = random.random()", "pyvtable.Random"),
    ],
)
def test_what_would_differ_from_python_is_refused(statement, message):
    function = define(f"def f(cell: Cell) -> None:\n    {statement}", Cell=Cell, random=random)["f"]
    with pytest.raises(CompileError, match=message):
        compiled(function)(Cell())
