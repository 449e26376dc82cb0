"""`List` and `Dict` from Python: in fields, calls, pickles, jobs and threads."""

import copy
import enum
import gc
import heapq as standard_heapq
import itertools
import operator
import pickle
import random
import threading
import weakref

import numpy as np
import pytest
from support import interrupted_at, reuse_freed_memory, run_script

from pyvtable import (
    Array,
    Const,
    Dict,
    FunctionPointer,
    Job,
    LayoutError,
    List,
    Ptr,
    Py,
    RaceError,
    Struct,
    VoidPtr,
    addressof,
    c_header,
    compiled,
    each,
    explain,
    f32,
    f64,
    field,
    heapq,
    i64,
    u8,
    virtual,
)


class Suit(enum.IntEnum):
    CLUBS = 1
    HEARTS = 2


class Node(Struct):
    value: i64 = 0
    children: "List[Node]" = field()
    weights: List[f64] = field(default_factory=list)
    table: "Dict[tuple[i64, Suit], tuple[f32, Node | None]]" = field()


@compiled
def fill(node: Node, count: i64) -> None:
    for i in range(count):
        node.weights.append(i)


@compiled
def mean(numbers: List[f64]) -> f64:
    return sum(numbers) / len(numbers)


@compiled
def pad(rows: List[List[i64]]) -> None:
    for row in rows:
        if not row:
            row.append(0)


def outcome(action, *arguments):
    try:
        return repr(action(*arguments))
    except (LookupError, ValueError, TypeError, RuntimeError) as error:
        return repr(error)


LIST_ACTIONS = [
    lambda x, a, b, c: x.append(a),
    lambda x, a, b, c: x.extend(range(a)),
    lambda x, a, b, c: x.extend(x) if len(x) < 9 else x.clear(),
    lambda x, a, b, c: x.insert(a, b),
    lambda x, a, b, c: x.pop(a),
    lambda x, a, b, c: x.pop(),
    lambda x, a, b, c: x.remove(a),
    lambda x, a, b, c: (x.count(b), a in x, x.index(a, c)),
    lambda x, a, b, c: x.reverse(),
    lambda x, a, b, c: x.sort(key=abs, reverse=a > 0),
    lambda x, a, b, c: (x[a:b], x[a], x[a:b:c]),
    lambda x, a, b, c: operator.setitem(x, a, b),
    lambda x, a, b, c: operator.setitem(x, slice(a, b), range(c)),
    lambda x, a, b, c: operator.setitem(x, slice(a, None, c), x[b::c]),
    lambda x, a, b, c: operator.delitem(x, a),
    lambda x, a, b, c: operator.delitem(x, slice(a, b, c or None)),
    lambda x, a, b, c: (
        operator.add(x, x),
        operator.add([a], x),
        c * x,
        x < [a],
        x == [a],
        [b] != x,
    ),
    lambda x, a, b, c: operator.imul(x, c % 3),
    lambda x, a, b, c: [x.pop(0) for _ in reversed(x)],
    lambda x, a, b, c: [x.remove(each) for each in x],
    lambda x, a, b, c: heapq.heapify(x),
    lambda x, a, b, c: heapq.heappush(x, a),
    lambda x, a, b, c: (heapq.heappushpop(x, a), heapq.heappop(x), heapq.heapreplace(x, b)),
]
DICT_ACTIONS = [
    lambda x, a, b, c: operator.setitem(x, a, b),
    lambda x, a, b, c: x.update([(a, 1), (b, 2), (c, 3)]),
    lambda x, a, b, c: (x.get(a / 2), x.get("a", 5), a in x, 2**70 in x, x[b]),
    lambda x, a, b, c: operator.delitem(x, a),
    lambda x, a, b, c: (x.pop(a, None), x.pop(b)),
    lambda x, a, b, c: x.popitem(),
    lambda x, a, b, c: x.setdefault(a, b),
    lambda x, a, b, c: a == b and x.clear(),
    lambda x, a, b, c: (x.keys(), x.items(), list(reversed(x.values())), x | {a: b}, x == {a: b}),
    lambda x, a, b, c: [x.setdefault(a, key) for key in x],
]


@pytest.mark.parametrize(
    ("kind", "plain", "actions"),
    [(List[i64], list, LIST_ACTIONS), (Dict[i64, i64], dict, DICT_ACTIONS)],
)
def test_generated_operations_do_what_pythons_do(kind, plain, actions):
    for seed in range(30):
        chance, ours, pythons = random.Random(seed), kind(), plain()
        for _ in range(150):
            action, numbers = chance.choice(actions), [chance.randint(-7, 7) for _ in range(3)]
            assert outcome(action, ours, *numbers) == outcome(action, pythons, *numbers), seed
            assert repr(ours) == repr(pythons), seed


def test_fields_start_empty_and_each_has_its_own():
    class Outer(Struct):
        inner: Node = Node(5)
        more: List[u8] = []  # noqa: RUF012

    for one, other in (Outer(), Outer()), Array(Outer, 2):
        one.inner.weights.append(1)
        one.more += b"ab"
        assert one.more is one.more
        assert (one.inner.weights, bytes(one.more), other.inner.weights) == ([1], b"ab", [])


def test_a_plain_list_is_copied_into_a_field_and_a_native_one_is_shared():
    plain, native = [1, 2], List[f64]([3])
    one, other = Node(weights=plain), Node(weights=native)
    plain.append(0)
    native.append(4)
    assert (one.weights, other.weights) == ([1, 2], [3, 4])
    assert np.asarray(other.weights).tolist() == [3, 4]


def test_a_bad_item_changes_nothing():
    node = Node(weights=[1])
    with pytest.raises(TypeError, match=r"an item of List\[f64\]: expected a number"):
        node.weights.extend([2, "three"])
    with pytest.raises(TypeError, match="expected Node, got None"):
        node.children.append(None)
    with pytest.raises(ValueError, match="a key of"):
        node.table[1, 7] = 0.5, None
    with pytest.raises(TypeError, match="It must have 2 items"):
        node.table[1, Suit.CLUBS] = 0.5
    with pytest.raises(ValueError, match="NaN"):
        Dict[f64, i64]({float("nan"): 1})
    assert node == Node(weights=[1])


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (list[f64], field(), "Use pyvtable's List"),
        (List[float], field(), "no fixed C type"),
        (List[Array[f64]], field(), "Put it in a struct"),
        (List[tuple[f64, ...]], field(), "lists its items"),
        (List[f64] | None, field(), "never None"),
        (Dict[Node, i64], field(), "a key is a number"),
        (Dict[f32, i64], field(), "Use f64"),
        (List[f64], [1.0], "starts empty"),
    ],
)
def test_bad_declarations_are_refused(annotation, default, message):
    with pytest.raises(LayoutError, match=message):
        type(Struct)("Bad", (Struct,), {"__annotations__": {"x": annotation}, "x": default})


def test_a_plain_argument_is_refused_only_if_a_change_is_lost():
    assert mean([1, 2]) == 1.5
    native = List[i64]()
    pad([[1], native])
    assert native == [0]
    with pytest.raises(TypeError, match=r"changes to that are lost. Pass List\[List\[i64\]\]"):
        pad([[1], []])


def test_python_overrides_and_callbacks_take_and_give_containers():
    class Source(Struct):
        @virtual
        def more(self, so_far: List[i64]) -> List[i64]:
            so_far.append(1)
            return [2, 3]

    @compiled
    def gather(source: Source, look: FunctionPointer[[Const[List[i64]]], i64]) -> i64:
        items = [0]
        for _ in range(2):
            items += source.more(items)
        return look(items)

    def look(items):
        assert items == [0, 1, 2, 3, 1, 2, 3]
        items.clear()

    with pytest.raises(TypeError, match="read-only"):
        gather(Source(), look)


def test_copies_pickles_and_equality_follow_long_and_cyclic_structures():
    root = last = Node(weights=[0.5])
    for value in range(2000):
        last.children.append(last := Node(value))
    last.children.append(root)
    root.table[1, Suit.HEARTS] = 0.25, last
    for twin in pickle.loads(pickle.dumps(root)), copy.deepcopy(root):
        assert twin == root
        assert twin.table[1, 2][1].children[0] is twin
        twin.table[1, 2][1].value = -1
        assert twin != root
    assert "weights=[0.5], table={(1, <Suit.HEARTS: 2>): (0.25, <Node at" in repr(root)
    assert pickle.loads(pickle.dumps(root.weights)) == copy.copy(root.weights) == [0.5]
    fresh = Node()
    assert copy.copy(fresh).weights is fresh.weights


def test_items_live_while_they_are_held_and_cycles_are_freed():
    class Keeper(Struct):
        others: "List[Keeper]"
        note: Py[object] = None

    one = Keeper()
    one.others.append(Keeper([one], "kept"))
    reuse_freed_memory()
    assert one.others[0].note == "kept"
    one.note, alive = one.others, weakref.ref(one)
    del one
    gc.collect()
    assert alive() is None


def test_c_is_not_given_a_lists_address():
    for give in addressof, Ptr[VoidPtr]:
        with pytest.raises(TypeError, match="has no address"):
            give(List[u8](b"text"))


def test_the_standard_heapq_says_that_it_takes_no_native_list():
    with pytest.raises(TypeError, match="list"):
        standard_heapq.heappush(List[i64](), 1)


def test_heaps_and_sorts_take_any_true_value_for_less():
    class Rank(Struct):
        value: i64

        @compiled
        def __lt__(self, other: "Rank") -> i64:
            return max(other.value - self.value, 0)

    def drain(heap: List[Rank]) -> List[i64]:
        heapq.heapify(heap)
        return [heapq.heappop(heap).value for _ in range(len(heap))]

    def rank(items: List[Rank]) -> List[i64]:
        return [each.value for each in sorted(items)]

    values = [i * 170 % 400 for i in range(40)]
    for function in drain, compiled(drain), rank, compiled(rank):
        assert function(List[Rank](map(Rank, values))) == sorted(values)


def test_ctrl_c_leaves_a_heap_whole():
    for moment in itertools.count():
        heap = List[i64](range(20))
        if not interrupted_at(moment, lambda heap=heap: heapq.heappop(heap)):
            break
        assert sorted(heap) in (list(range(20)), list(range(1, 20)))
    assert moment > 5


def test_headers_and_explain_show_a_container_field():
    assert "void *weights;" in c_header(Node)
    assert "List[f64]" in explain(Node)


def test_a_parallel_job_may_change_each_elements_own_list():
    nodes = Array(Node, 300)
    for _ in range(2):
        Job(fill, each(nodes), 20, parallel=True).schedule().complete()
    assert all(node.weights == [*range(20)] * 2 for node in nodes)
    nodes[7].weights = nodes[8].weights
    with pytest.raises(RaceError):
        Job(fill, each(nodes), 1, parallel=True).schedule()
    nodes[7].weights = []
    nodes[7].children = nodes[8].children.copy() + [shared := Node()]  # noqa: RUF005
    nodes[8].children.append(shared)
    with pytest.raises(RaceError):
        Job(fill, each(nodes), 1, parallel=True).schedule()


def test_a_job_walks_and_returns_lists():
    @compiled
    def twice(items: List[i64], number: i64) -> List[i64]:
        items.append(number)
        return items * 2

    lists = Array(List[i64], 2)
    results = Job(twice, each(lists), each(range(2)), parallel=True).run()
    assert (list(lists), list(results)) == ([[0], [1]], [[0, 0], [1, 1]])


def test_python_waits_for_a_job_that_changes_a_list():
    node = Node()
    weights = node.weights
    handle = Job(fill, each(Array(Ptr[Node], [node] * 200)), 1000).schedule()
    assert len(weights) == 200_000
    handle.complete()


def test_python_threads_take_turns():
    heap, table = List[i64](), Dict[i64, i64]()

    def work(first):
        for number in range(first, 3000, 3):
            heapq.heappush(heap, -number)
            table.setdefault(number % 50, number)

    threads = [threading.Thread(target=work, args=[first]) for first in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert [heapq.heappop(heap) for _ in range(3000)] == list(range(-2999, 1))
    assert sorted(table) == list(range(50))


def test_threads_that_misuse_a_container_raise_or_take_turns():
    script = """
        import threading

        class Item(Struct):
            value: i64

        class Shared(Struct):
            items: List[Item]
            table: Dict[i64, Item]

        @compiled
        def change(shared: Shared, done: Array[i64], count: i64) -> None:
            for i in range(count):
                shared.items.append(Item(7))
                done[0] += 1
                shared.table[i % 99] = Item(7)
                shared.table.pop(i * 7 % 99, None)
                if i % 2:
                    shared.items.pop(-min(len(shared.items), 5))
                    done[0] -= 1

        @compiled
        def read(shared: Const[Shared]) -> bool:
            return all(x.value == 7 for x in shared.items) and all(
                x.value == 7 for x in shared.table.values()
            )

        def repeat(action):
            for _ in range(150):
                try:
                    assert action() is not False
                except RuntimeError as error:
                    assert "another thread" in str(error) or "during iteration" in str(error)

        def from_python():
            shared.items.append(Item(7))
            counts[2] += 1
            return all(x.value == 7 for x in [*shared.items[-9:], *shared.table.values()])

        shared, counts = Shared([], {}), Array(i64, 3)
        change(shared, counts, 1), read(shared)
        actions = [lambda: change(shared, counts, 2000), lambda: change(shared, counts[1:], 2000)]
        actions += [lambda: read(shared), from_python]
        threads = [threading.Thread(target=repeat, args=[each]) for each in actions]
        [each.start() for each in threads]
        [each.join() for each in threads]
        is_whole = len(shared.table) == len([*shared.table])
        print(len(shared.items) == sum(counts), read(shared), is_whole)
    """
    assert run_script(script) == "True True True"
