"""Tables, ownership and error hooks, against a C library that uses each."""

import ctypes
import weakref
from abc import abstractmethod

import pytest
from support import c_library, reuse_freed_memory

from pyvtable import (
    Array,
    CastError,
    Const,
    FunctionPointer,
    Job,
    LayoutError,
    Ptr,
    Py,
    Struct,
    UnboundError,
    VoidPtr,
    addressof,
    compiled,
    each,
    emplace,
    explain,
    field,
    give,
    i32,
    offsetof,
    release,
    table_of,
    virtual,
)

library = c_library("""
#include <stdlib.h>
typedef struct File File;
typedef struct {
    int version;
    int (*limit)(void);
    int (*read)(File *, int);
    int (*seek)(File *);
    void (*close)(File *);
} Methods;
struct File { int status; const Methods *methods; };

int result;
int last_result(void) { return result; }
int read_file(File *f, int n) { return result = f->methods->read(f, n); }
int describe(File *f) {
    return f->methods->version * 1000 + f->methods->limit() * 10 + !!f->methods->seek;
}
void close_file(File *f) { f->methods->close(f); }
File *open_with(void (*open)(File **)) { File *f; open(&f); return f; }
File *room(void) { return malloc(64); }

static int c_read(File *f, int n) { return f->status + n; }
static void c_close(File *f) { free(f); }
File *c_file(void) {
    static const Methods methods = {.read = c_read, .close = c_close};
    File *f = malloc(sizeof *f);
    *f = (File){40, &methods};
    return f;
}
""")


def translate(error, file, count):
    file.status = len(str(error))
    return -2 if isinstance(error, KeyError) else None


class Methods(Struct):
    version: i32 = 1

    @staticmethod
    @virtual
    def limit() -> i32:
        return 0

    @staticmethod
    @virtual(error=-9, on_error=translate)
    @abstractmethod
    def read(file: "File", count: i32) -> i32: ...

    @staticmethod
    @virtual(optional=True)
    def seek(file: "File") -> i32: ...

    @staticmethod
    @virtual(destructor=True)
    def close(file: "File") -> None: ...


class File(Struct):
    status: i32
    methods: Ptr[Const[Methods]] = field(table=Methods)


class Memory(File):
    version = 2
    log: Py[list]

    @classmethod
    def limit(cls):
        return len(cls.__name__)

    def read(self, count):
        return {1: 10, 2: 20}[count] // (2 - count)

    def close(self):
        self.log.append("closed")


class Fast(File):
    @compiled
    def read(self, count):
        if count > 2:
            raise KeyError(count)
        return 10 // (2 - count)

    def seek(self):
        return 5


@library.function
def read_file(file: File, count: i32) -> i32: ...
@library.function
def last_result() -> i32: ...
@library.function
def describe(file: File) -> i32: ...
@library.function
def close_file(file: VoidPtr) -> None: ...
@library.function
def open_with(open: FunctionPointer[[Ptr[Ptr[File]]], None]) -> VoidPtr: ...
@library.function
def room() -> File: ...
@library.function
def c_file() -> File: ...


def test_each_class_has_one_table_with_its_data_static_and_optional_slots():
    assert (describe(Memory()), describe(Fast()), offsetof(File, "methods")) == (2060, 1001, 8)
    assert addressof(Memory().methods) == addressof(Memory().methods) != addressof(Fast().methods)
    assert (Fast().seek(), Memory().methods.limit(), bool(Memory().methods.seek)) == (5, 6, False)
    with pytest.raises(UnboundError, match="optional"):
        Memory().seek()
    assert "at 16 in the table, read: slot -> Fast.read" in explain(Fast)


def test_a_missing_required_slot_is_refused_before_c_can_call_it():
    class Idle(File):
        pass

    with pytest.raises(LayoutError, match="lacks read"):
        Idle()
    with pytest.raises(LayoutError, match="requires read"):
        table_of(Methods, Struct)


def test_python_jobs_and_compiled_code_call_through_any_table():
    @compiled
    def read_one(file: File) -> i32:
        return file.read(1)

    files = Array(Ptr[File], [Memory(), Fast(), c_file()])
    assert [file.read(1) for file in files] == list(map(read_one, files)) == [10, 10, 41]
    assert list(Job(File.read, each(files), 1).run()) == [10, 10, 41]
    assert list(Job(read_one, each(Array(Fast, 3))).run()) == [10] * 3


@pytest.mark.parametrize("cls", [Memory, Fast])
def test_a_hook_translates_the_exception_and_python_still_gets_it(cls, unraisable):
    file = cls()
    with pytest.raises(KeyError):
        read_file(file, 333)
    assert (last_result(), file.status) == (-2, 3)
    with pytest.raises(ZeroDivisionError):
        read_file(file, 2)
    assert last_result() == -9
    assert (ctypes.CDLL(library.name).read_file(file, 4444), file.status) == (-2, 4)
    assert [type(error) for error in unraisable] == [KeyError]


def test_an_object_from_an_out_parameter_lives_until_its_destructor_has_run_once():
    log, made = [], []

    def open_file(out):
        out.value = Memory(log=log)
        made.append(weakref.ref(out.value))

    first, second = open_with(open_file), open_with(open_file)
    reuse_freed_memory()
    kept = made[1]()
    close_file(first)
    close_file(second)
    assert (log, made[0]()) == (["closed"] * 2, None)
    with pytest.raises(ReferenceError, match="destroyed already"):
        close_file(kept)
    assert len(log) == 2


def test_a_destructor_that_raises_still_lets_go():
    file = give(Memory())
    with pytest.raises(AttributeError, match="not set"):
        close_file(file)
    with pytest.raises(ReferenceError, match="does not hold"):
        release(file)


def test_an_object_that_c_made_expires_when_python_destroys_it():
    file = c_file()
    file.close()
    with pytest.raises(ReferenceError, match="destructor has run"):
        file.read(1)


def test_an_object_is_constructed_in_memory_that_c_provides():
    class Large(Memory):
        extra: i32 = 7

    memory, log = room(), []
    with pytest.raises(CastError, match="addressof"):
        emplace(memory, Large())
    placed = emplace(addressof(memory), Large(log=log))
    assert (read_file(memory, 1), File.at(addressof(memory)).extra) == (10, 7)
    close_file(memory)
    assert log == ["closed"]
    with pytest.raises(ReferenceError, match="destructor has run"):
        placed.read(1)


class Movable(Struct):
    count: i32
    owner: VoidPtr = field(userdata=True)

    @virtual(destructor=True)
    def end(self) -> None: ...


def test_a_struct_that_c_moves_is_found_by_its_userdata():
    class Named(Movable):
        seen: Py[list]

        def end(self):
            self.seen += [self.count, self]

    seen = []
    original = give(Named(1, seen=seen))
    moved, alive = ctypes.create_string_buffer(bytes(original)), weakref.ref(original)
    del original
    moved[0] = 2
    end = ctypes.c_void_p.from_buffer(moved, offsetof(Movable, "end"))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(end.value)(moved)
    assert (seen[0], end.value) == (2, None)
    with pytest.raises(ReferenceError):
        _ = seen.pop().count
    assert alive() is None
    with pytest.raises(LayoutError, match="moved by C"):

        class Larger(Movable):
            extra: i32
