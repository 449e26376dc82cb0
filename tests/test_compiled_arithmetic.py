"""Compiled arithmetic against the interpreter's: the same bits, or the same exception."""

import itertools
import math
import random

import numpy as np
import pytest
from support import define

import pyvtable
from pyvtable import (
    Array,
    CompileError,
    Job,
    Struct,
    compiled,
    each,
    f32,
    f64,
    i8,
    i32,
    i64,
    u8,
    u32,
    u64,
    wrap,
)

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
    plain = define(f"def f({declared}) -> {result}:\n    return {expression}", np=np)["f"]
    return plain, compiled(plain)


def agree(expression, parameters, result):
    plain, native = both(expression, parameters, result)
    compared = 0
    for arguments in itertools.product(*(VALUES[kind] for kind in parameters)):
        if "<< b" in expression and arguments[1] > 70:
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
@pytest.mark.parametrize("kinds", list(itertools.product(["i64", "u64"], repeat=2)))
def test_integer_operators(operator, kinds):
    agree(f"a {operator} b", kinds, kinds[0])


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("(a * 6364136223846793005 + b * c) & 0xFFFF_FFFF_FFFF_FFFF", "u64"),
        ("(a * b * c - 1) % 2**32", "u64"),
        ("(a << 13 | b >> 51) & (1 << 64) - 1", "u64"),
        ("(a * b >> 64) & 0xFFFF", "u64"),
        ("a * b % c", "i64"),
        ("a * b % c", "u64"),
        ("(a + b) % c", "i64"),
        ("pow(a, b, c)", "i64"),
    ],
)
@pytest.mark.parametrize("kinds", [["i64"] * 3, ["u64"] * 3, ["u64", "i64", "u64"]])
def test_masks_and_remainders_are_exact(expression, result, kinds):
    agree(expression, kinds, result)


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
    "log10 cbrt erf erfc fabs degrees radians gamma lgamma ulp exp2"
)


@pytest.mark.parametrize(
    ("expression", "parameters", "result"),
    [
        *((f"math.{name}(a)", ["f64"], "f64") for name in ONE.split()),
        *(
            (f"math.{name}(a, b)", ["f64"] * 2, "f64")
            for name in ["atan2", "pow", "fmod", "copysign", "hypot", "remainder", "nextafter"]
        ),
        *((f"{name}(a)", ["f64"], "i64") for name in ["int", "round", "math.floor", "math.ceil"]),
        *((f"math.{name}(a)", ["f64"], "bool") for name in ["isnan", "isinf", "isfinite"]),
        ("math.isclose(a, b, abs_tol=0.2)", ["f64"] * 2, "bool"),
        ("math.ldexp(a, b)", ["f64", "i64"], "f64"),
        ("math.frexp(a)", ["f64"], "tuple[f64, i32]"),
        ("math.modf(a)", ["f64"], "tuple[f64, f64]"),
        ("math.gcd(a, b)", ["i64"] * 2, "i64"),
        ("math.isqrt(a)", ["i64"], "i64"),
        ("math.isqrt(a)", ["u64"], "u64"),
        ("math.gcd(a, b)", ["u64"] * 2, "u64"),
        ("math.lcm(a % 999, b % 77, 6)", ["i64"] * 2, "i64"),
        ("math.comb(a % 67, b % 70)", ["i64"] * 2, "i64"),
        ("math.perm(a % 20, b % 22) + math.factorial(b % 19)", ["i64"] * 2, "i64"),
        ("math.fsum((a, b, c, 0.1))", ["f64"] * 3, "f64"),
        ("sum((a, b, c, 0.1))", ["f64", "i64", "f64"], "f64"),
        ("math.prod((a, b), start=2)", ["f64"] * 2, "f64"),
        ("math.hypot(a, b, 3, 4.5)", ["f64"] * 2, "f64"),
        ("round(a, b)", ["f64", "i64"], "f64"),
        ("round(a // 4, -(b % 18))", ["i64"] * 2, "i64"),
        ("a.bit_length() * 100 + a.bit_count()", ["i64"], "i64"),
        ("a.is_integer()", ["f64"], "bool"),
        ("(1 << a % 64) >> 1", ["u64"], "u64"),
        ("(a % 5) ** (b % 9 - 4)", ["i64"] * 2, "f64"),
        ("((0.5 if c else a // 2) + 1) - b // 4", ["i64", "i64", "bool"], "f64"),
        ("(b if c else a) < 2**53 + 1", ["i64", "f64", "bool"], "bool"),
        ("(a, b) < (b, 1.5)", ["i64", "f64"], "bool"),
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
    "expression",
    [
        "sum((a, b, 0.5, 1e100, 1.0, -1e100))",
        "sum((b, 0.5, 1e100, 1.0, -1e100), a)",
        "sum((1e100, 1.0, a, -1e100, b, 1e100, 1.0, -1e100))",
        "sum((0.5, 1e100, 1.0, -1e100), a > b)",
        "sum(x for x in [a, b, 0.5, 1e100, 1.0, -1e100, a, 1e100, 1.0, -1e100] if x != 2)",
    ],
)
def test_sum_stops_compensating_where_python_does(expression):
    """That is at an integer that C's `long` cannot hold."""
    plain, native = both(expression, ["i64", "i64"], "f64")
    edges = [0, 1, -1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**61]
    for pair in itertools.product(edges, repeat=2):
        assert native(*pair) == plain(*pair), pair
    if "[" not in expression:
        plain, native = both(expression, ["u64", "u64"], "f64")
        for pair in itertools.product([0, 1, 2**62, 2**63 - 1], [0, 1, 2**62, 2**63]):
            assert native(*pair) == plain(*pair), pair


@pytest.mark.parametrize(
    "expression",
    [
        *("a ** 2", "math.hypot(a, b, c)", "a * b + c", "2.0 ** a", "a % b", "a // b"),
        *("math.gamma(a * 18)", "math.lgamma(a * b)", "round(a * b, 2)", "sum((a, b, c, a * b))"),
        *("math.fsum((a * 1e16, b, c * 1e-9, -a * 1e16))", "np.sqrt(abs(a))", "np.exp(a)"),
        *("np.sin(a)", "np.tanh(a)", "np.log(abs(a))", "np.arctan2(a, b)", "np.maximum(a, 0)"),
    ],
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


@pytest.mark.parametrize(
    ("field", "kind", "value"),
    [
        *(("whole", "i64", value) for value in (2**31, -(2**31) - 1)),
        *(("small", "i64", value) for value in (-1, 2**32)),
        ("huge", "i64", -1),
        ("total", "f64", 1e300),
    ],
)
def test_a_store_that_python_refuses_is_refused_in_the_same_words(field, kind, value):
    source = f"def f(cell: Cell, value: {kind}) -> None:\n    cell.{field} = value"
    plain, cell = define(source, Cell=Cell)["f"], Cell(1, 2, 3, 4, 5)
    refusal = outcome(plain, (cell, value))
    assert refusal[0] is OverflowError
    assert outcome(compiled(plain), (cell, value)) == refusal
    assert cell == Cell(1, 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 << a", 70),
        ("a * a", 2**32),
        ("3 ** a", 41),
        ("-a", -(2**63)),
        ("a // -1", -(2**63)),
        ("math.factorial(a)", 21),
        ("int(a * 1e10)", 10**10),
    ],
)
def test_an_integer_beyond_64_bits_raises_with_a_remedy(expression, value):
    with pytest.raises(OverflowError, match=r"Use a float, or keep its low bits"):
        both(f"float({expression})", ["i64"], "f64")[1](value)


def test_a_series_whose_factorial_outgrows_64_bits_raises():
    @compiled
    def exp(x: f64, terms: i64) -> f64:
        total, factorial = 1.0, 1
        for k in range(1, terms):
            factorial *= k
            total += x**k / factorial
        return total

    assert exp(5.0, 21) == exp.__wrapped__(5.0, 21)
    with pytest.raises(OverflowError):
        exp(5.0, 30)


@pytest.mark.parametrize("kind", [i8, u8, i32, u32, i64, u64])
def test_wrap_is_a_cast_in_c(kind):
    source = "def f(a: i64, b: u64) -> kind:\n    return wrap(kind, a * b * b - 7)"
    plain = define(source, kind=kind)["f"]
    native, dtype = compiled(plain), np.asarray(Array(kind, 1)).dtype
    for a, b in itertools.product(INTEGERS, UNSIGNED):
        in_c = np.array((a * b * b - 7) % 2**64, "u8").astype(dtype).item()
        assert native(a, b) == plain(a, b) == in_c


def test_wrap_takes_only_integers():
    for kind, value in (f64, 1), (i32, 1.5):
        with pytest.raises(TypeError):
            wrap(kind, value)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("cell.whole = 7.5", r"Cell\.whole \(i32\), got 7\.5.*int\(\)"),
        ("cell.whole /= 2", "got a float"),
        ("cell.whole += 1 << 200", "does not fit 64 bits"),
        ("cell.total = np.power(cell.whole, 2)", r"Convert with float\(\)"),
        ("cell.total = random.random()", "pyvtable.Random"),
    ],
)
def test_what_would_differ_from_python_is_refused(statement, message):
    function = define(
        f"def f(cell: Cell) -> None:\n    {statement}", Cell=Cell, random=random, np=np
    )["f"]
    with pytest.raises(CompileError, match=message):
        compiled(function)(Cell())


@pytest.mark.parametrize("kind", ["i64", "u64"])
@pytest.mark.parametrize(
    "question",
    ["a + b > 2**63 - 1", "a - b < -2**63", "abs(a * b) >= 2**63", "a + b > 2**64 - 1"],
)
def test_asking_whether_a_result_would_overflow_gets_the_answer(question, kind):
    plain, native = both(question, [kind, kind], "bool")
    pairs = list(itertools.product(VALUES[kind], repeat=2))
    assert [native(*pair) for pair in pairs] == [plain(*pair) for pair in pairs]


def test_a_check_stays_when_it_has_made_a_test_needless():
    with pytest.raises(OverflowError):
        both("(a + b) // 2 >= 2**62", ["i64", "i64"], "bool")[1](2**63 - 1, 1)


def test_a_product_may_be_rounded_as_it_is_scaled_down():
    _, native = both("(a * b + 500_000) // 10**6", ["i64", "i64"], "i64")
    assert native(10**15 + 1, 1_500_000) == 15 * 10**14 + 2


@pytest.mark.parametrize("expression", ["-0.0", "a * -0.0", "-0.0 - a", "np.clip(a, -1.0, 0.5)"])
def test_zeros_keep_their_signs(expression):
    plain, native = both(f"float({expression})", ["f64"], "f64")
    assert [repr(native(x)) for x in FLOATS] == [repr(plain(x)) for x in FLOATS]


def test_a_remainder_is_exact_on_both_sides_of_64_bits():
    @compiled
    def remainders(a: i64, b: i64, c: i64) -> tuple[i64, i64]:
        return (a * b + c) % 1_000_003, (a - b - c) % 7

    edges = [0, 1, -1, 3_037_000_499, -3_037_000_500, 2**62, 2**63 - 1, -(2**63)]
    for given in itertools.product(edges, repeat=3):
        assert remainders(*given) == remainders.__wrapped__(*given)


@pytest.mark.parametrize(
    "kind", ["c_float_complex", "c_double_complex", "c_longdouble_complex", "c_longdouble"]
)
def test_a_wide_result_comes_back_whole(kind):
    wide, value = getattr(pyvtable, kind), 2.5 if kind == "c_longdouble" else 1.5 + 2j

    @compiled
    def raised(number: wide) -> wide:
        return number * 3 + 1

    @compiled
    def twice(number: wide) -> wide:
        return raised(raised(number))

    assert (raised(value), twice(value)) == (value * 3 + 1, value * 9 + 4)


@pytest.mark.parametrize("kind", ["i64", "u64"])
@pytest.mark.parametrize("statement", ["if c: a += b", "if not c: a -= b", "if c: a += 1"])
def test_a_sum_under_a_condition_overflows_only_if_it_is_made(statement, kind):
    source = f"def f(a: {kind}, b: {kind}, c: bool) -> {kind}:\n    {statement}\n    return a"
    plain = define(source)["f"]
    native = compiled(plain)
    for arguments in itertools.product(VALUES[kind], VALUES[kind], VALUES["bool"]):
        if plain(*arguments) in RANGES[kind]:
            assert native(*arguments) == plain(*arguments)
        else:
            with pytest.raises(OverflowError):
                native(*arguments)


@pytest.mark.parametrize("exponent", ["2", "3", "4", "2.0"])
def test_a_small_power_of_a_float_is_the_c_librarys_to_the_last_bit(exponent):
    raised = define(f"@compiled\ndef raised(x: f64) -> f64: return x ** {exponent}")["raised"]
    rng, by = random.Random(1), float(exponent)
    bases = [math.ldexp(rng.uniform(-1, 1), rng.randint(-140, 140)) for _ in range(100_000)]
    bases += [0.0, -0.0, 1e-200, -1e-108, 5e-324, math.inf, -math.inf, math.nan, -3.0]
    results = Job(raised, each(Array(f64, bases))).run()
    assert list(map(repr, results)) == [repr(each**by) for each in bases]
    with pytest.raises(OverflowError):
        raised(1e200)
