"""Buffers, files and listeners behind a pointer are let go in time, and in order."""

import gc
import mmap
import threading
import weakref

import pytest
from host import library
from support import c_library, run_script

from pyvtable import (
    Array,
    FunctionPointer,
    MulticastDelegate,
    PolyArray,
    Ptr,
    Py,
    Struct,
    VoidPtr,
    compiled,
    field,
    i32,
    u8,
)


class Stream(Struct):
    data: Array[u8] = field()


class Log(Struct):
    file: Py[object] = None


class Node(Struct):
    log: Ptr[Log] = field()
    next: "Ptr[Node]" = field()
    on_event: FunctionPointer[[], None] = field()


@library.function("identity")
def show_to_c(pointer: VoidPtr) -> VoidPtr: ...


def chain(length, log=None):
    head = Node(log)
    for _ in range(length - 1):
        head = Node(None, head)
    return head


DROPS = {
    "the field is cleared": lambda holders: setattr(holders[0], "data", None),
    "the field is assigned": lambda holders: setattr(holders[0], "data", bytearray(1)),
    "the struct dies": list.clear,
}


@pytest.mark.parametrize("how", DROPS)
def test_a_buffer_can_be_resized_as_soon_as_no_field_holds_it(how):
    buffer = bytearray(4)
    holders = [Stream(buffer)]
    show_to_c(holders[0])
    holders[0].data = buffer
    with pytest.raises(BufferError):
        buffer.clear()
    DROPS[how](holders)
    buffer.clear()


def test_or_c_has_moved_the_pointer_to_its_end():
    class Cursor(Struct):
        at: VoidPtr

    @c_library("void advance(char **at, int count) { *at += count; }").function
    def advance(cursor: Cursor, count: i32) -> None: ...

    cursor = Cursor(buffer := bytearray(100))
    advance(cursor, 100)
    gc.collect()
    with pytest.raises(BufferError):
        buffer.clear()
    cursor.at = None
    buffer.clear()


def test_what_c_unlinks_does_not_pile_up():
    script = """
        import weakref
        from support import c_library
        from test_resources import Log, Node
        @c_library("void replace(void **node, void *log) { *node = log; }").function
        def replace(node: Node, log: Log) -> None: ...
        node, alive, most = Node(), weakref.WeakSet(), 0
        for _ in range(3000):
            alive.add(payload := (lambda: lambda: None)())  # nested, so it can end at once
            replace(node, Log(file=payload))
            most = max(most, len(alive))
        print(most)
    """
    assert int(run_script(script)) <= 100


def test_or_no_element():
    with mmap.mmap(-1, 16) as mapped:
        streams, mixed = Array(Stream, [Stream(mapped)]), PolyArray(Stream)
        handle = mixed.append(streams[0])
        streams[0] = Stream()
        with pytest.raises(BufferError):
            mapped.close()
        mixed.remove(handle)
    assert mapped.closed


@pytest.mark.parametrize("first", [0, 1])
def test_a_buffer_in_two_structs_is_held_by_either(first):
    buffer = bytearray(b"kept")
    streams = [Stream(buffer), Stream(buffer)]
    del streams[first]
    with pytest.raises(BufferError):
        buffer.clear()
    assert bytes(streams.pop().data) == b"kept"
    buffer.clear()


def test_a_weak_listener_ends_with_the_last_pointer_to_it():
    class Counter(Struct):
        count: i32

        def on_event(self) -> None:
            heard.append(self.count)

    heard, counters, event = [], Array(Ptr[Counter], [Counter(1)]), MulticastDelegate[[]]()
    event.add(counters[0].on_event, weak=True)
    event()
    counters[0] = Counter(2)
    event()
    assert heard == [1]


@pytest.mark.parametrize("length", [1, 3, 100])
@pytest.mark.parametrize("ending", ["", "del app", "del app; import gc; gc.collect()"])
def test_a_file_behind_pointers_is_flushed(tmp_path, length, ending):
    script = f"""
        from test_resources import Log, chain
        app = chain({length}, Log(file=(file := open({str(tmp_path / "log")!r}, "w"))))
        file.write("hello")
        del file
        {ending}
    """
    run_script(script)
    assert (tmp_path / "log").read_text() == "hello"


@pytest.mark.parametrize("length", [1, 100])
def test_a_finalizer_behind_pointers_finds_its_file_open(tmp_path, length):
    class Closing(Node):
        def __del__(self):
            with self.log.file as file:
                file.write("goodbye")

    head = chain(length)
    head.log = Log(file=(tmp_path / "log").open("w"))
    head = Node(None, Closing(head.log, head))
    del head
    gc.collect()
    assert (tmp_path / "log").read_text() == "goodbye"


@pytest.mark.parametrize("length", [1, 100])
@pytest.mark.parametrize("name", ["log", "on_event"])
def test_few_are_left_waiting_for_a_collection(length, name):
    script = f"""
        import weakref
        from test_resources import Log, chain
        head, alive, most = chain({length}), weakref.WeakSet(), 0
        for _ in range(3000):
            alive.add(payload := (lambda: lambda: None)())  # nested, so it can end at once
            head.{name} = Log(file=payload) if {name == "log"} else payload
            most = max(most, len(alive))
        print(most)
    """
    assert int(run_script(script)) <= (1 if length == 1 else 100)


def test_threads_that_take_turns_in_native_code_do_not_keep_garbage():
    @compiled
    def spin(stream: Stream) -> i32:
        total = 0
        for _ in range(100):
            for byte in stream.data:
                total ^= byte
        return total

    def read():
        while not is_over.is_set():
            spin(stream)

    stream, is_over, made = Stream(Array(u8, 1)), threading.Event(), []
    spin(stream)
    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for _ in range(100):
        stream.data = Array(u8, 2_000_000)
        made.append(weakref.ref(stream.data))
    alive = sum(each() is not None for each in made)
    is_over.set()
    for reader in readers:
        reader.join()
    assert alive < 50


def test_a_struct_that_holds_a_view_of_its_own_bytes_is_collected():
    class Raw(Struct):
        stream: Array[i32] = field(length=2)
        views: Py[object]

    raw = Raw()
    raw.views, alive = [memoryview(raw), memoryview(raw.stream)], weakref.ref(raw)
    del raw
    gc.collect()
    assert alive() is None


def test_a_refused_buffer_does_not_keep_the_callers_variables():
    def refuse():
        local, streams = Log(), PolyArray(Stream)
        streams.remove(handle := streams.append(Stream()))
        with pytest.raises(ReferenceError):
            memoryview(handle)
        return weakref.ref(local)

    alive = refuse()
    gc.collect()
    assert alive() is None
