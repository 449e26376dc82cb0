"""`pyvtable export`: delegates and PolyArrays, beside the same code under Python."""

import copy
import ctypes
import threading

import exported_events as own
import pytest
from test_export import Error, export_source, run, run_export

from pyvtable import CompileError, PolyArray, compiled, i64

WORD = ctypes.c_int64


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = run_export("exported_events", tmp_path_factory.mktemp("events") / "libmade.so")
    run("cc", "-Wall", "-Werror", "-fsyntax-only", path.with_name("made.h"))
    loaded = ctypes.CDLL(path)
    loaded.made_take_error.restype = ctypes.POINTER(Error)
    return loaded


def error_in(library):
    error = library.made_take_error()
    return error and (error.contents.type.decode(), error.contents.message.decode())


def address_in(library, name):
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


@pytest.mark.parametrize(("number", "expected"), [(6, 1103), (7, -20), (-1, -10), (-2, -10)])
def test_compiled_code_fires_delegates_as_under_python(library, number, expected):
    assert library.fire(WORD(number)) == own.fire(number) == expected
    assert library.take_log() == own.take_log() != 0
    assert not error_in(library)


def test_the_host_fires_them_by_name_or_through_a_field(library):
    library.heard(WORD(7))
    assert library.take_log() == 1427
    button = own.Button.at(address_in(library, "button"))
    button.on_press(5)
    assert library.take_log() == 1425
    assert (library.half(WORD(8)), library.magnitude(WORD(-4))) == (4, 4)
    assert button.on_drag(own.context, 8) == 4 and not error_in(library)
    assert button.on_drag(own.context + 1, 8) == -5 and "wrong userdata" in error_in(library)[1]


def test_a_listener_follows_its_slot_and_so_does_a_pointer_to_a_method(library):
    ear, button = address_in(library, "ear"), address_in(library, "button")
    slot, seen = ctypes.c_void_p.from_address(ear), []
    hear = ctypes.CFUNCTYPE(None, ctypes.c_void_p, WORD)
    usual, hosts = slot.value, hear(lambda *arguments: seen.append(arguments))
    slot.value = ctypes.cast(hosts, ctypes.c_void_p).value
    library.heard(WORD(3))
    hear.from_address(button + 16)(ear, 4)
    slot.value = usual
    assert library.take_log() == 423 and seen == [(ear, 3), (ear, 4)]


def test_the_host_hears_of_their_failures(library):
    library.heard(WORD(-2))
    error = library.made_take_error().contents
    assert (error.type, error.function) == (b"ExceptionGroup", b"with_payload")
    assert error.message == b"listeners failed: ValueError: -2 is negative; KeyError: -2"
    assert library.take_log() == 1920 - 2
    assert library.half(WORD(3)) == -5 and error_in(library) == ("ValueError", "odd")
    assert library.unbound(WORD(3)) == -3 and error_in(library)[0] == "UnboundError"
    library.echo()
    assert error_in(library)[1].count("RecursionError") == 2


def test_a_polyarray_is_walked_and_grows_as_under_python(library):
    monsters, theirs = copy.deepcopy(own.monsters), ctypes.c_void_p(address_in(library, "monsters"))
    for _ in range(9):
        assert library.split(theirs) == own.split(monsters)
        library.litter(WORD(100_000))
    assert library.split(ctypes.c_void_p(address_in(library, "ghosts"))) == -1
    assert error_in(library) == (
        "TypeError",
        "this PolyArray is of a class that Troll does not derive from.",
    )
    assert library.split(None) == -1 and "got NULL" in error_in(library)[1]
    assert library.point_into(theirs, ctypes.byref(ctypes.c_void_p())) == -1
    assert "elements move" in error_in(library)[1]


def test_threads_append_to_a_polyarray_by_its_name(tmp_path):
    source = """
        class Item(Struct):
            value: i64
        class Heavy(Item):
            more: i64 = 1
        items = PolyArray(Item, [Item(5)])
        @export
        @compiled
        def add(count: i64) -> None:
            for i in range(count):
                items.append(Heavy(i)) if i % 2 else items.append(Item(i))
        @export
        @compiled
        def total() -> i64:
            return sum(each.value + isinstance(each, Heavy) for each in list(items)) + len(items)
    """
    library = ctypes.CDLL(export_source(source, tmp_path))
    threads = [threading.Thread(target=library.add, args=[WORD(10_000)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert library.total() >= 6
    assert library.total() == 6 + 3 * (sum(range(10_000)) + 15_000)


def test_under_python_a_polyarray_must_be_passed():
    items = PolyArray(own.Monster)

    @compiled
    def count() -> i64:
        return len(items)

    with pytest.raises(CompileError, match=r"only an exported library .* Pass it"):
        count()


FORWARDING = """
    class Methods(Struct):
        @staticmethod
        @virtual(error=-1)
        @compiled
        def size(file: "File", more: i64) -> i64:
            return file.length + more

    class File(Struct):
        methods: Ptr[Const[Methods]] = field(table=Methods)
        length: i64 = 0

        @virtual(error=-1)
        @compiled
        def share(self, parts: i64) -> i64:
            return self.length // parts

        @virtual
        @compiled
        def twin(self) -> "File":
            return File(self.length)

    class Wrapper(File):
        real: Ptr[File] = field(forward=True)

    @export
    @compiled
    def ask(depth: i64, parts: i64) -> i64:
        file: File = File(60) if depth > 0 else Wrapper()
        for _ in range(depth):
            file = Wrapper(real=file)
        if depth < 0:
            downcast(file, Wrapper).real = file
        return 100 * file.size(1) + file.share(parts) + file.twin().length

    wrapper = export(Wrapper(real=File(60)))
"""


def test_a_library_forwards_slots_and_tables(tmp_path):
    made = ctypes.CDLL(export_source(FORWARDING, tmp_path))
    made.made_take_error.restype = ctypes.POINTER(Error)
    assert made.ask(WORD(3), WORD(4)) == 6175 and not error_in(made)
    for depth, name in (2, "ZeroDivisionError"), (0, "UnboundError"), (-1, "RecursionError"):
        made.ask(WORD(depth), WORD(0))
        assert error_in(made)[0] == name
    wrapper = address_in(made, "wrapper")
    twin = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p).from_address(wrapper + 24)
    assert twin(wrapper) is None and "returned a temporary" in error_in(made)[1]


def test_a_forwarded_destructor_must_be_written_out(tmp_path):
    source = """
        class File(Struct):
            @virtual(destructor=True)
            @compiled
            def close(self) -> None: ...

        class Wrapper(File):
            real: Ptr[File] = field(forward=True)

        wrapper = export(Wrapper(real=File()))
    """
    with pytest.raises(SystemExit, match="Write a @compiled one that calls"):
        export_source(source, tmp_path)
