"""A newcomer's mistakes: each error names a remedy, and that remedy works."""

from collections import deque

import numpy as np
import pytest
from support import define, interpreting

from pyvtable import Array, CompileError, LayoutError, SignatureError, u8

PRELUDE = """
import dataclasses

class State(Struct):
    count: i64 = 0
    seen: List[i64] = field()

class Pair(Struct):
    parts: Array[f64] = field(length=2)

class Stream(Struct):
    next_in: VoidPtr = 0

@dataclasses.dataclass
class Plain:
    x: float

state, counts, scene = State(), Array(i64, 2), PolyArray(Pair, [Pair()])
event = MulticastDelegate[[i32]]()

@compiled
def first(pair: ByValue[Pair]) -> f64:
    return pair.parts[0]

@compiled
def head(items: Ptr[Const[f64]]) -> f64:
    return items[0]
"""


def run(body, is_compiled=True):
    source = f"def f(data: Const[Array[u8]]) -> f64:\n    {body}"
    return define(PRELUDE + "@compiled\n" * is_compiled + source)["f"](Array(u8, b"abc"))


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ("state.count += 1", r"write through T\.at\(addressof\(name\)\)"),
        ("counts[0] = 1", r"Array\.at\(T, addressof\(name\), len\(name\)\)"),
        ("state.seen.append(1)", r"reach that through T\.at"),
        ("event.add(first)", r"a delegate's \.add does not compile.*listeners in Python"),
        ("data[:] += 1", "a loop over the elements"),
        ("return len(scene)", "PYVTABLE_INTERPRET=1"),
        ("Stream().next_in = data", r"pass addressof\(\) of it.*amend"),
        ("return Plain(1.0).x", "Make it a Struct"),
        ("return first(1 + 2j)", r"from \.real and \.imag"),
        ("return i64(data[0] > 1)", r"int\(x\), float\(x\), or wrap"),
        ("d = {'a': 1}; d['a'] += 1", "text keys.*IntEnum"),
        ("d = {'a': 1}; del d['a']", "text keys.*IntEnum"),
        ("d = {'a': 1}; d.pop('a'); return len(d)", "text keys.*IntEnum"),
        ("d = e = {'a': 1}; d |= {'b': 2}; return len(e)", "text keys.*IntEnum"),
        ("return {'a': 1}[chr(data[0])]", "text keys.*IntEnum"),
    ],
)
def test_compiled_code_names_the_remedy(mistake, remedy):
    with pytest.raises(CompileError, match=remedy):
        run(mistake)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ("addressof(bytearray(4))", r"Array\.from_buffer\(u8, buffer\)"),
        ("first(1 + 2j)", r"from \.real and \.imag"),
        ("each([State()])", r"Array\(Ptr\[T\], items\)"),
        ("each(List[State]())", r"Array\(Ptr\[T\], items\)"),
        ("head([1.0, 2.0])", r"Pass Array\(f64, items\)"),
    ],
)
def test_python_names_the_remedy(mistake, remedy):
    with pytest.raises(TypeError, match=remedy):
        run(mistake, is_compiled=False)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("State.at(addressof(state)).count += 2; return state.count", 2),
        ("State.at(addressof(state)).seen.append(4); return state.seen[0]", 4),
        ("Array.at(i64, addressof(counts), len(counts))[1] = 3; return counts[1]", 3),
        ("s = Stream(); s.next_in = addressof(data); return Array.at(u8, s.next_in, 3)[2]", 99),
        ("rates = {'a': 0.5, 'b': 1, 'b': len(data)}; return rates['a'] * rates['b']", 1.5),
    ],
)
def test_the_remedy_works(body, result, is_compiled):
    assert run(body, is_compiled) == result


def test_a_modules_polyarray_serves_interpreted_code():
    with interpreting():
        assert run("scene.append(Pair()); return len(scene)") == 2


@pytest.mark.parametrize("annotation", ["List[i64]", "Py[list[int]]"])
def test_the_field_of_dataclasses_is_refused(annotation):
    body = f"items: {annotation} = dataclasses.field(default_factory=list)"
    with pytest.raises(LayoutError, match="Import field from pyvtable"):
        define(f"import dataclasses\nclass Holder(Struct):\n    {body}\nHolder()")


def test_a_missing_text_key_is_a_key_error():
    with pytest.raises(KeyError, match="'b'"):
        run("return {'a': 1}['b']")


@pytest.mark.parametrize(
    ("annotation", "remedy"),
    [
        ("Dict[str, i64]", "text cannot be a key"),
        ("Dict[CStr, i64]", "text cannot be a key"),
        ("Dict[tuple[i64, str], i64]", "text cannot be a key"),
        ("Dict[i64, str]", "in a struct, as a CStr field"),
        ("List[CStr]", "in a struct, as a CStr field"),
    ],
)
def test_text_in_a_container_is_refused_at_once(annotation, remedy):
    with pytest.raises(LayoutError, match=remedy):
        define(f"class Holder(Struct):\n    items: {annotation}\nHolder()")


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("def f(a: np.ndarray) -> f64: return a[0, 0]", r"Array2D\[T\]"),
        ("def f(self, a: Array2D[f64]) -> f64: return a[0, 0]", "Derive its class from Struct"),
        ("def f(a: Array2D[f64]) -> Array2D[f64]: return a", "Fill one that is a parameter"),
        ("def f(a: Array2D[f64]) -> f64: return np.zeros(3)[0]", r"Array\(T, n\)"),
        ("def f(a: Array2D[f64]) -> f64: return len(deque())", "the index of its front"),
        ("def f(a: Array2D[f64]) -> f64: return a.sum()", r"sum\(sum\(row\) for row in a\)"),
    ],
)
def test_a_habit_from_numpy_names_the_remedy(source, remedy):
    with pytest.raises((CompileError, LayoutError, SignatureError), match=remedy):
        define(f"@compiled\n{source}", np=np, deque=deque)["f"](np.ones((2, 3)))


def test_a_matrix_is_summed_by_its_rows():
    source = "@compiled\ndef f(a: Array2D[f64]) -> f64: return sum(sum(row) for row in a)"
    assert define(source)["f"](np.ones((2, 3))) == 6
