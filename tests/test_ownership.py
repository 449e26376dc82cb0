"""What lives, and until when: pointers that anyone wrote, native frames, and garbage."""

import gc
import os
import threading
import time
import weakref

import numpy as np
import pytest
from host import nap
from support import c_library, reuse_freed_memory, run_script

from pyvtable import (
    Array,
    Borrowed,
    Const,
    CStr,
    FunctionPointer,
    Job,
    Ptr,
    Py,
    Struct,
    addressof,
    compiled,
    f64,
    field,
    give,
    i32,
    i64,
    release,
    u8,
    usize,
    virtual,
)

library = c_library("""
    #include <stdatomic.h>
    #include <stddef.h>
    #include <stdint.h>
    #include <unistd.h>
    typedef struct Node { int64_t value; struct Node *next; } Node;
    static Node *kept;
    static atomic_int stage;
    void copy_word(void **words) { words[1] = words[0]; }
    void link_last(Node *at, Node *node) { while (at->next) at = at->next; at->next = node; }
    void link_made(Node *head, Node *(*make)(void)) { head->next = make(); }
    void keep_node(Node *node) { kept = node; }
    void link_to_kept(Node *node) { kept->next = node; }
    void set_text(const char **holder, const char *text) { *holder = text; }
    int64_t pop_and_wait(Node *head) {
        Node *popped = head->next;
        head->next = NULL;
        for (stage = 1; stage == 1;) usleep(100);
        return popped->value;
    }
    int get_stage(void) { return stage; }
    void set_stage(int value) { stage = value; }
    int64_t read_around(Node *head, void (*between)(void)) {
        Node *next = head->next;
        between();
        return next->value;
    }
    void loop(Node *head, void (*turn)(void), int count) { while (head && count--) turn(); }
    double call_with(double (*function)(void *), void *argument) { return function(argument); }
""")


class Node(Struct):
    value: i64 = 0
    next: "Ptr[Node]" = field()


class Cursor(Struct):
    head: Ptr[Node] = field()
    at: Ptr[Node] = field()


class Label(Struct):
    text: CStr


Action = Borrowed[FunctionPointer[[], None]]


@library.function
def copy_word(cursor: Cursor) -> None: ...
@library.function
def link_last(head: Node, node: Node) -> None: ...
@library.function
def link_made(head: Node, make: Borrowed[FunctionPointer[[], Node]]) -> None: ...
@library.function
def keep_node(node: Node) -> None: ...
@library.function
def link_to_kept(node: Node) -> None: ...
@library.function
def set_text(label: Label, text: CStr) -> None: ...
@library.function
def pop_and_wait(head: Node) -> i64: ...
@library.function
def get_stage() -> i32: ...
@library.function
def set_stage(value: i32) -> None: ...
@library.function
def read_around(head: Node, between: Action) -> i64: ...
@library.function
def loop(head: Node, turn: Action, count: i32) -> None: ...


def chain(length):
    head = None
    for value in range(length):
        head = Node(value, head)
    return head


def last_of(node):
    while node.next is not None:
        node = node.next
    return node


def test_a_pointer_that_c_copied_keeps_its_target():
    cursor = Cursor(Node(1))
    target = weakref.ref(cursor.head)
    copy_word(cursor)
    cursor.head = None
    gc.collect()
    assert cursor.at is target() and target().value == 1
    cursor.at = None
    gc.collect()
    assert target() is None


@pytest.mark.parametrize("length", [1, 5, 500])
def test_an_argument_that_c_links_lives_on(length):
    head = chain(length)
    link_last(head, Node(77))
    reuse_freed_memory()
    assert last_of(head).value == 77


def test_so_does_text_a_callbacks_result_and_what_c_links_to_a_struct_that_it_keeps():
    label, head, made, kept = Label(), Node(), [Node(5)], give(Node())
    set_text(label, "from an argument")
    link_made(head, lambda: made[0])
    made.clear()
    keep_node(kept)
    link_to_kept(Node(6))
    release(kept)
    reuse_freed_memory()
    assert (label.text, head.next.value, kept.next.value) == ("from an argument", 5, 6)


def test_what_no_pointer_ever_pointed_to_goes_with_its_last_reference():
    class Lone(Struct):
        node: Ptr[Node]

    @library.function("copy_word")
    def touch(lones: Ptr[Lone]) -> None: ...

    things = [Node(1, Node(2)), Array(Lone, [Lone(chain(3))] * 200), Array(u8, 10**6)]
    touch(things[1])
    references = [weakref.ref(thing) for thing in things]
    things.clear()
    assert [each() for each in references] == [None] * 3


class Buffer(Struct):
    data: Array[f64]

    @virtual
    def grow(self) -> None:
        self.data = Array(f64, 2 * len(self.data))
        reuse_freed_memory()


@compiled
def last_before_growing(buffer: Buffer) -> f64:
    old = buffer.data
    buffer.grow()
    return old[-1]


@library.function
def call_with(function: Borrowed[FunctionPointer[[Buffer], f64]], argument: usize) -> f64: ...


@pytest.mark.parametrize("length", [3, 5_000_000])
@pytest.mark.parametrize(
    "route",
    [
        last_before_growing,
        lambda buffer: Job(last_before_growing, buffer).schedule().complete()[0],
        lambda buffer: call_with(last_before_growing, addressof(buffer)),
    ],
)
def test_compiled_code_keeps_what_python_replaces(route, length):
    buffer = Buffer(Array(f64, length))
    buffer.data[-1] = 7
    assert route(buffer) == 7


def test_so_does_c():
    head = Node(0, Node(7))

    def unlink():
        head.next = None
        gc.collect()
        [Node(-1) for _ in range(100)]

    assert read_around(head, unlink) == 7


def test_compiled_code_keeps_returned_text():
    class Unit(Struct):
        number: i64

        @virtual
        def name(self) -> CStr:
            gc.collect()
            return f"unit{self.number}"

    @compiled
    def clash(a: Unit, b: Unit, c: Unit) -> bool:
        name = a.name()
        return name == b.name() or name == c.name()

    assert (clash(Unit(1), Unit(2), Unit(3)), clash(Unit(1), Unit(2), Unit(1))) == (False, True)


@compiled
def total(buffer: Const[Buffer]) -> f64:
    result, data = 0.0, buffer.data
    for value in data:
        result += value
    return result / len(data)


def test_another_thread_replaces_an_array_that_compiled_code_is_reading():
    buffer, replaced = Buffer(Array(f64, np.ones(10))), []

    def replace():
        for length in [1_000_000, 10] * 20:
            replaced.append(weakref.ref(buffer.data))
            buffer.data = Array(f64, np.ones(length))

    thread = threading.Thread(target=replace)
    thread.start()
    while thread.is_alive():
        assert (total(buffer), Job(total, buffer).run()[0]) == (1, 1)
    assert sum(each() is None for each in replaced) > 10


def test_a_thread_waiting_in_c_keeps_what_it_was_lent_and_nothing_else():
    head, other, results = Node(0, Node(7)), chain(3), []
    popped, unrelated = weakref.ref(head.next), weakref.ref(other.next)
    set_stage(0)
    thread = threading.Thread(target=lambda: results.append(pop_and_wait(head)))
    thread.start()
    while not get_stage():
        time.sleep(0.001)
    del other
    gc.collect()
    seen = popped() is not None, unrelated()
    set_stage(2)
    thread.join()
    gc.collect()
    assert (seen, results, popped()) == ((True, None), [7], None)


def test_so_does_compiled_code_that_waits_in_c():
    @compiled
    def wait_and_read(head: Const[Node]) -> i64:
        following = head.next
        set_stage(1)
        while get_stage() == 1:
            nap(100_000)
        return following.value

    head, other, results = Node(0, Node(7)), chain(3), []
    unrelated = weakref.ref(other.next)
    set_stage(0)
    thread = threading.Thread(target=lambda: results.append(wait_and_read(head)))
    thread.start()
    while not get_stage():
        time.sleep(0.001)
    head.next = other = None
    reuse_freed_memory()
    seen = unrelated()
    set_stage(2)
    thread.join()
    assert (seen, results) == (None, [7])


@compiled
def compiled_loop(head: Node, turn: FunctionPointer[[], None], count: i32) -> None:
    for _ in range(count):
        if head.next is None or head.next.value >= 0:
            turn()


@pytest.mark.parametrize("run", [loop, compiled_loop])
def test_garbage_made_during_one_long_call_is_freed_during_it(run):
    head, made, most_alive = Node(), [], []

    def turn():
        head.next = Node(len(made))
        made.append(weakref.ref(head.next))
        if len(made) % 20 == 0:
            gc.collect()
            most_alive.append(sum(each() is not None for each in made))

    with FunctionPointer[[], None](turn) as pointer:
        run(head, pointer, 100)
    assert max(most_alive) <= 4


class Owner(Struct):
    next: "Ptr[Owner]" = field()
    others: "Array[Ptr[Owner]]" = field()
    on_event: FunctionPointer[[], None] = field()
    anything: Py[object] = None

    def method(self):
        pass


CYCLES = {
    "pointers": lambda a, b: setattr(b, "next", a),
    "an array": lambda a, b: setattr(b, "others", [a]),
    "a Py field": lambda a, b: setattr(b, "anything", [a]),
    "a bound method": lambda a, b: setattr(b, "on_event", a.method),
    "a closure": lambda a, b: setattr(b, "on_event", lambda: a and None),
}


@pytest.mark.parametrize("through", CYCLES)
def test_a_cycle_lives_while_it_is_reachable_and_goes_in_one_collection(through):
    first = Owner(Owner())
    CYCLES[through](first, first.next)
    references, outside = [weakref.ref(first), weakref.ref(first.next)], Owner(first.next)
    del first
    gc.collect()
    assert references[0]().next is outside.next is references[1]()
    del outside
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_what_a_finalizer_unlinks_goes_in_the_same_collection():
    class Unlinker:
        def __del__(self):
            self.itself = holder.next = None

    holder, unlinker = Node(1, Node(2, Node(3))), Unlinker()
    reference, unlinker.itself = weakref.ref(holder.next), unlinker
    del unlinker
    gc.collect()
    assert reference() is None


def test_an_object_that_only_a_pointer_holds_keeps_its_identity_and_attributes():
    holder = Owner(Owner(anything=["kept"]))
    identity = id(holder.next)
    reuse_freed_memory()
    assert (id(holder.next), holder.next.anything) == (identity, ["kept"])


def test_a_finalizer_sees_its_pointers_and_may_save_their_targets():
    seen, saved = [], Cursor()

    class Last(Node):
        def __del__(self):
            seen.append(self.next.next.value)
            saved.head = self.next

    Node(0, Last(1, Node(2, Node(3))))
    gc.collect()
    reuse_freed_memory()
    assert (seen, saved.head.value, saved.head.next.value) == ([3], 2, 3)


LINKED = """
    import gc
    from support import peak_memory as peak
    class Node(Struct):
        value: i64
        next: "Ptr[Node]"
        data: Array[u8]
        name: CStr
        extra: Py[object]
"""
unsanitized = pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="sanitizers hoard memory")


@unsanitized
@pytest.mark.parametrize(
    ("garbage", "times"),
    [
        ("head.data = Array(u8, b'x' * 5_000_000)", 200),
        ("head.name = 'x' * 1000", 500_000),
        ("head.next = Node(1, Node(2)); head.next.next.next = head.next", 500_000),
        ("head.next = Node(data=Array(u8, b'x' * 5_000_000)); head.next.extra = head.next", 200),
    ],
)
def test_garbage_is_reclaimed_with_no_call_from_the_user(garbage, times):
    script = f"""{LINKED}
    head, before = Node(), peak()
    for _ in range({times}):
        {garbage}
    print((peak() - before) >> 20)
    """
    assert int(run_script(script)) < 100


@unsanitized
def test_a_linked_node_of_16_bytes_takes_at_most_160():
    script = """
        from support import resident_memory
        class Node(Struct):
            value: i64
            next: "Ptr[Node]"
        before, head = resident_memory(), None
        for value in range(200_000):
            head = Node(value, head)
        print((resident_memory() - before) // 200_000)
    """
    assert 16 < int(run_script(script)) <= 160


def test_finalizers_of_linked_objects_run_at_exit():
    script = """
        class Node(Struct):
            next: "Ptr[Node]"
            def __del__(self, write=__import__("os").write):
                write(1, b"ended ")
        head = Node(Node())
    """
    assert run_script(script) == "ended ended"
