"""What a scheduled job reaches, who waits for it, and when it cannot go to the background."""

import contextlib
import gc
import itertools
import random
import threading
import time

import numpy as np
import pytest
from support import c_library
from workloads import Box, Link, mix, mix_through, slowly_set

from pyvtable import (
    Array,
    Const,
    Job,
    Ptr,
    RaceError,
    Struct,
    compiled,
    each,
    explain,
    field,
    i64,
)


class Node(Struct):
    value: i64 = 0
    next: "Ptr[Node]" = field()


@compiled
def add_one(head: Node) -> None:
    node = head
    while node is not None:
        node.value += 1
        node = node.next


@compiled
def last_value(head: Const[Node]) -> i64:
    node = head
    while node.next is not None:
        node = node.next
    return node.value


@compiled
def peek(box: Const[Box]) -> i64:
    return box.value


@contextlib.contextmanager
def closed_gate():
    """A job that stays pending until the block ends, as do those that follow it."""
    may_end = threading.Event()
    try:
        yield Job(lambda: may_end.wait(60) and None).schedule()
    finally:
        may_end.set()


def linked(nodes):
    for node, following in itertools.pairwise(nodes):
        node.next = following
    return nodes


@pytest.mark.parametrize("length", [3, 20_000])
def test_a_job_has_all_of_its_chain_and_none_of_one_made_between_its_nodes(length):
    nodes = [Node() for _ in range(2 * length)]
    ours, other = linked(nodes[::2]), linked(nodes[1::2])
    before, job = Node(0, ours[length // 2]), Job(add_one, ours[0])
    Job(add_one, Node()).run(), add_one(Node()), last_value(Node())  # compiled before time counts
    slow = Job(slowly_set, Box(), 1, 300_000).schedule()
    handle = job.schedule(after=[slow])
    add_one(other[0])
    other[-1].value += 1
    assert (last_value(other[0]), handle.done) == (2, False)
    assert (last_value(before), {node.value for node in ours}) == (1, {1})


def test_a_job_follows_pointers_as_they_are_when_it_is_scheduled():
    head, tail = Node(), Node()
    job = Job(add_one, head)
    job.schedule()
    head.next = tail
    job.schedule(after=[Job(slowly_set, Box(), 1).schedule()])
    assert (tail.value, head.value) == (1, 2)


def visible_jobs():
    boxes, buffer, box = Array(Box, 1), bytearray(8), Box()
    yield Job(slowly_set, each(boxes), 4), np.asarray(boxes)["value"]
    yield Job(slowly_set, each(Array.from_buffer(Box, buffer)), 4), memoryview(buffer).cast("q")

    @compiled
    def through(link: Link) -> None:
        slowly_set(link.box, 4)

    yield Job(through, Link(box)), np.frombuffer(box, "i8")


@pytest.mark.parametrize("index", range(3))
def test_a_job_that_another_tool_can_see_finishes_before_schedule_returns(index):
    job, seen = list(visible_jobs())[index]
    assert "finishes it before returning" in explain(job)
    assert (job.schedule().done, seen[0]) == (True, 25)
    seen[0] = 0
    with closed_gate() as gate:
        handle = job.schedule(after=[gate], background=True)
        assert (handle.done, seen[0]) == (False, 0)
    handle.complete()
    assert seen[0] == 25


def test_it_goes_to_the_background_once_the_view_is_gone_or_if_the_bytes_cannot_change():
    link = Link(Box())
    jobs = Job(mix_through, link, Box(), 0), Job(peek, each(Array.from_buffer(Box, bytes(8))))
    view = np.asarray(link.box)
    assert "in the background" not in explain(jobs[0])
    del view
    assert all("in the background" in explain(job) for job in jobs)
    with closed_gate():
        assert [job.schedule().done for job in jobs] == [False, False]


def test_many_jobs_that_write_one_element_or_read_them_all_keep_their_order():
    boxes = Array(Box, 400)
    with closed_gate():
        handles = [
            (Job(mix, boxes[i], Box(i), 0) if i % 2 else Job(peek, each(boxes))).schedule()
            for i in range(len(boxes))
        ]
    for i, handle in list(enumerate(handles))[::2]:
        assert list(handle.complete()) == [j * (j % 2) * (j < i) for j in range(len(boxes))]


def test_among_many_jobs_a_failure_cancels_just_those_that_use_what_it_wrote():
    boxes = Array(Box, 200)
    with closed_gate():
        for i, box in enumerate(boxes):
            Job(slowly_set, box, i, 0).schedule()
        readers = [Job(peek, each(part)).schedule() for part in (boxes[1:], boxes)]
        later = [Job(peek, boxes[i]).schedule() for i in (0, 1, 50)]
        more = [Job(peek, each(part)).schedule() for part in (boxes[:2], boxes[1:3])]
    assert [handle.complete()[0] for handle in (readers[0], *later[1:], more[1])] == [
        100,
        100,
        2,
        100,
    ]
    for handle in (readers[1], later[0], more[0]):
        with pytest.raises(ZeroDivisionError):
            handle.complete()


def test_a_failure_that_is_sealed_with_others_still_cancels_its_users():
    boxes = Array(Box, 200)
    with closed_gate():
        for i, box in enumerate(boxes):
            Job(slowly_set, box, i, 0).schedule()
        handles = [Job(peek, each(part)).schedule() for part in (boxes, boxes[:1], boxes[1:2])]
    assert handles[2].complete()[0] == 100
    for handle in handles[:2]:
        with pytest.raises(ZeroDivisionError):
            handle.complete()


def test_a_job_reaches_what_an_earlier_c_job_links():
    library = c_library("""
        #include <unistd.h>
        void link_slowly(void **node, void *next) { usleep(100000); node[1] = next; }
    """)

    @library.function
    def link_slowly(node: Node, following: Node) -> None: ...

    head, tail, job = Node(), Node(), Job(add_one, Node())
    job.run()
    Job(link_slowly, head, tail).schedule()
    job.schedule(head, after=[Job(slowly_set, Box(), 1, 300_000).schedule()])
    assert tail.value == 1


@pytest.mark.parametrize("length", [3, 20_000])
def test_a_failure_is_not_raised_by_new_objects_in_the_failed_jobs_memory(length):
    def fail(head: Node, survivor: Node) -> None:
        raise ValueError("old failure")

    survivor = Node()
    handle = Job(fail, linked([Node() for _ in range(length)])[0], survivor).schedule()
    while not handle.done:
        time.sleep(0.001)
    del handle
    gc.collect()
    fresh = linked([Node(1) for _ in range(30_000)])
    Job(add_one, fresh[0]).schedule().complete()
    with pytest.raises(ValueError, match="old failure"):
        survivor.value += 1


class Knot(Struct):
    value: i64 = 0
    box: Box = field()
    writes: "Knot | None" = None
    reads: "Const[Knot] | None" = None
    writes_box: Box | None = None


def pull(knot: Knot) -> i64:
    if knot.writes is not None:
        knot.writes.value += 1
    return knot.value


def touched(knot, writes, found):
    """The value of each part that it leads to, with whether that may be written."""
    if knot is not None and (knot.value, writes) not in found:
        boxes = filter(None, [knot.box, knot.writes_box])
        found |= {(part.value, writes) for part in (knot, *boxes)}
        touched(knot.writes, writes, found), touched(knot.reads, False, found)
    return found


def test_a_parallel_job_is_refused_just_where_two_elements_pointers_meet():
    chance, functions, outcomes = random.Random(1), [pull, compiled(pull)], []
    for turn in range(1500):
        elements = Array(Knot, 3)
        groups = [[element, Knot(), Knot(), Knot()] for element in elements]
        for number, knot in enumerate(itertools.chain(*groups)):
            knot.value, knot.box.value = number, 100 + number
        for group in groups:
            for knot, name in itertools.product(group, ("writes", "reads", "writes_box")):
                if chance.random() < 0.4:
                    among = chance.choice(groups) if chance.random() < 0.2 else group
                    target = chance.choice(among)
                    setattr(knot, name, target.box if name == "writes_box" else target)
        reached = [touched(element, True, set()) for element in elements]
        outcomes.append(
            any(
                writes and {(value, True), (value, False)} & other
                for one, other in itertools.permutations(reached, 2)
                for value, writes in one
            )
        )
        if outcomes[-1]:
            with pytest.raises(RaceError):
                Job(functions[turn % 2], each(elements), parallel=True)
            continue
        expected = [element.value + (element.writes is element) for element in elements]
        assert list(Job(functions[turn % 2], each(elements), parallel=True).run()) == expected
    assert 300 < sum(outcomes) < 1200
