"""A `List` or a `Dict` that one thread reads, or forks with, while another changes it."""

import contextlib
import heapq
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import UNDER_THREAD_SANITIZER, define

from pyvtable import Array, Dict, FunctionPointer, List, Struct, compiled, field, i8, i64
from pyvtable import heapq as our_heapq

pytestmark = pytest.mark.skipif(UNDER_THREAD_SANITIZER, reason="these race on purpose")

SIZE = 4000
Row = tuple[i64, i64, i64, i64, i64, i64, i64, i64, i64]


class Item(Struct):
    value: i64

    @compiled
    def __lt__(self, other: "Item") -> bool:
        steps = self.value + 27
        while steps != 1:  # a loop, where a thread can be asked to pause
            steps = 3 * steps + 1 if steps % 2 else steps // 2
        return self.value < other.value


class Shared(Struct):
    numbers: List[i64]
    rows: List[Row]
    table: Dict[i64, i64]
    wide: Dict[i64, Row]
    optional: Dict[i64, Item | None] = field()
    heap: List[Item] = field()


def make_shared():
    numbers = list(range(SIZE))
    return Shared(numbers, [(0,) * 9], dict.fromkeys(numbers, 0), {0: (0,) * 9})


def function_of(signature, body):
    source = f"@compiled\ndef function{signature}:\n    {body}"
    return define(source, Shared=Shared, Item=Item, SIZE=SIZE, heapq=heapq)["function"]


@contextlib.contextmanager
def changed_by(statement, shared):
    """Another thread repeats it in compiled code."""
    body = f"for i in range(first, first + 500):\n        {statement}"
    change = function_of("(s: Shared, first: i64) -> None", body)
    change(shared, 1)
    has_begun, is_over = threading.Event(), threading.Event()

    def repeat():
        has_begun.set()
        while not is_over.is_set():
            change(shared, 1)

    (thread := threading.Thread(target=repeat)).start()
    has_begun.wait()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def outcomes(statement, read, times):
    """All that it gives during the changes, and once after them."""
    shared, seen = make_shared(), set()
    read(shared)
    with changed_by(statement, shared):
        for _ in range(times):
            try:
                seen.add(read(shared))
            except RuntimeError as error:
                assert "another thread" in str(error) or "during iteration" in str(error)
    return seen | {read(shared)}


# After each operation in these no number is there twice, and at most one is missing.
REARRANGEMENTS = [
    "s.numbers.reverse()",
    "s.numbers.sort(reverse=i % 2 == 0)",
    "s.numbers.insert(0, s.numbers.pop())",
    "s.numbers.append(s.numbers.pop(0))",
    "s.numbers[::-1] = s.numbers",
    "heapq.heappush(s.numbers, heapq.heappop(s.numbers))",
]


def is_whole(numbers):
    return len(set(numbers)) == len(numbers) >= SIZE - 1


@pytest.mark.parametrize("statement", REARRANGEMENTS)
def test_python_copies_a_list_between_changes(statement):
    def read(shared):
        return is_whole(shared.numbers.copy()) and is_whole(shared.numbers[::-1])

    assert outcomes(statement, read, 100) == {True}


@pytest.mark.parametrize("statement", REARRANGEMENTS)
def test_compiled_code_copies_a_list_between_changes(statement):
    copy = function_of("(s: Const[Shared]) -> List[i64]", "return list(s.numbers)")
    assert outcomes(statement, lambda shared: is_whole(copy(shared).copy()), 100) == {True}


@pytest.mark.parametrize(
    "test",
    [
        "sum(s.numbers) == SIZE * (SIZE - 1) // 2",
        "max(s.numbers) == SIZE - 1",
        "7 in s.numbers",
        "s.numbers.count(7) == 1",
        "sum(s.numbers[:] + s.numbers) == SIZE * (SIZE - 1)",
        "len(set(s.numbers)) == SIZE",
        "sorted(s.numbers) == list(range(SIZE))",
    ],
)
def test_a_builtin_reads_a_list_in_one_step(test):
    read = function_of("(s: Const[Shared]) -> bool", f"return {test}")
    assert outcomes("s.numbers.reverse()", read, 300) == {True}


@pytest.mark.parametrize(
    "statement",
    [
        "s.numbers.insert(0, 7); s.numbers.pop(0)",
        "s.numbers.insert(9, 7); del s.numbers[9]",
        "s.numbers[:0] = [7, 7]; del s.numbers[:2]",
    ],
)
def test_compiled_code_reads_no_item_that_is_being_moved(statement):
    read = function_of("(s: Const[Shared]) -> i64", "return s.numbers[-1]")
    assert outcomes(statement, read, 20_000) == {SIZE - 1}


@pytest.mark.parametrize(
    "body", ["return s.numbers[0]", "for n in s.numbers: return n\n    return -1"]
)
def test_compiled_code_reads_no_heap_in_the_middle_of_a_pop(body):
    statement = "for j in range(99): heapq.heappush(s.numbers, heapq.heappop(s.numbers))"
    read = function_of("(s: Const[Shared]) -> i64", body)
    assert outcomes(statement, read, 20_000) <= {0, 1}


@pytest.mark.parametrize(
    "test", ["len(s.table) in (0, SIZE)", "0 not in s.table or SIZE - 1 in s.table or not s.table"]
)
def test_compiled_code_sees_no_part_of_an_update(test):
    statement = "keys = dict.fromkeys(range(SIZE), 0); s.table.clear(); s.table.update(keys)"
    read = function_of("(s: Const[Shared]) -> bool", f"return {test}")
    assert outcomes(statement, read, 20_000) == {True}


@pytest.mark.parametrize("source", ["range(64)", "[0] * 64", "s.table.keys()"])
def test_a_list_is_extended_in_one_step(source):
    statement = f"s.numbers.clear(); s.numbers.extend({source})"
    assert outcomes(statement, lambda s: len(s.numbers) in (0, 64, SIZE), 20_000) == {True}


def test_a_dict_is_updated_in_one_step():
    statement = "s.table.update(dict.fromkeys(range(SIZE), i))"
    assert outcomes(statement, lambda s: len(set(s.table.copy().values())), 100) == {1}
    total = function_of("(s: Const[Shared]) -> i64", "return sum(s.table.values()) % SIZE")
    assert outcomes(statement, total, 300) == {0}


ROW = f"({'i + j, ' * 9})"


@pytest.mark.parametrize("name", ["rows", "wide"])
def test_python_reads_no_torn_tuple(name):
    statement = f"for j in range(99): s.{name}[0] = {ROW}"
    assert outcomes(statement, lambda s: len(set(getattr(s, name)[0])), 20_000) == {1}


@pytest.mark.parametrize("name", ["rows", "wide"])
def test_compiled_code_reads_no_torn_tuple(name):
    statement = f"for j in range(99): s.{name}[0] = {ROW}"
    read = function_of("(s: Const[Shared]) -> bool", f"row = s.{name}[0]; return row[0] == row[8]")
    assert outcomes(statement, read, 20_000) == {True}


def test_a_dict_that_grows_keeps_its_keys():
    statement = "for j in range(99): s.table[SIZE + j] = 0; del s.table[SIZE + j]"
    read = function_of(
        "(s: Const[Shared]) -> bool", "return all(k in s.table for k in range(SIZE))"
    )
    assert outcomes(statement, lambda s: read(s) and s.table[7] == 0, 300) == {True}


def test_two_threads_that_set_one_default_get_one_value():
    body = "key = len(s.optional); return key, s.optional.setdefault(key, Item(who)).value"
    claim = function_of("(s: Shared, who: i64) -> tuple[i64, i64]", body)
    shared, claims = Shared(), set()

    def work(who):
        for _ in range(100_000):
            with contextlib.suppress(RuntimeError):
                claims.add(claim(shared, who))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert claims == {(key, item.value) for key, item in shared.optional.items()}


def test_a_value_that_is_being_removed_is_not_none():
    statement = "s.optional[0] = item = Item(7)\n        for j in range(99): "
    statement += "del s.optional[0]; s.optional[0] = item"
    read = function_of("(s: Const[Shared]) -> bool", "return s.optional.get(0, Item(7)) is None")
    assert outcomes(statement, read, 20_000) == {False}


@pytest.mark.parametrize("statement", REARRANGEMENTS[:4])
def test_a_forked_child_has_a_whole_list_that_it_may_change(statement):
    shared, statuses = make_shared(), set()
    with changed_by(statement, shared), warnings.catch_warnings(action="ignore"):
        for _ in range(20):
            if not (child := os.fork()):
                try:
                    shared.numbers.append(-1)
                    os._exit(not is_whole(shared.numbers.copy()))
                finally:
                    os._exit(2)
            statuses.add(os.waitpid(child, 0)[1])
    assert statuses == {0}


def test_a_fork_waits_for_a_heap_whose_comparison_has_a_loop():
    shared, statuses = Shared(heap=[Item(value) for value in range(1000)]), set()
    statement = "heapq.heapreplace(s.heap, s.heap[0])"
    with changed_by(statement, shared), warnings.catch_warnings(action="ignore"):
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(shared.heap[0].value != 0)
            statuses.add(os.waitpid(child, 0)[1])
    assert statuses == {0}


def test_a_change_that_raises_has_ended():
    @compiled
    def fail_and_visit(numbers: List[i64], visit: FunctionPointer[[], None]) -> None:
        try:  # noqa: SIM105 - that does not compile
            heapq.heappop(numbers)
        except IndexError:
            pass
        visit()

    def visit() -> None:
        (thread := threading.Thread(target=our_heapq.heappush, args=[numbers, 7])).start()
        thread.join()

    fail_and_visit(numbers := List[i64](), visit)
    assert numbers == [7]


def test_an_extension_that_raises_adds_nothing():
    @compiled
    def extend(small: List[i8], numbers: Array[i64]) -> None:
        small.extend(numbers)

    with pytest.raises(OverflowError):
        extend(small := List[i8]([1]), Array(i64, [2, 999]))
    assert small == [1]
