"""An Arrow C stream of Python's making, which pyarrow reads."""

import errno
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow

from pyvtable import (
    Array,
    CStr,
    Ptr,
    Py,
    Struct,
    UnboundError,
    VoidPtr,
    addressof,
    c_int,
    check_header,
    emplace,
    field,
    give,
    guard,
    i64,
    virtual,
)

# The declarations, as in arrow/c/abi.h. A released struct is one whose `release` is NULL.

releases = virtual(before="private_data", destructor=True, optional=True)


class ArrowSchema(Struct):
    format: CStr = ""
    name: CStr = ""
    metadata: VoidPtr = 0
    flags: i64 = 0
    n_children: i64 = 0
    children: VoidPtr = 0
    dictionary: "Ptr[ArrowSchema]" = field()
    private_data: VoidPtr = field(userdata=True)

    @releases
    def release(self) -> None: ...


class ArrowArray(Struct):
    length: i64 = 0
    null_count: i64 = 0
    offset: i64 = 0
    n_buffers: i64 = 0
    n_children: i64 = 0
    buffers: VoidPtr = 0
    children: VoidPtr = 0
    dictionary: "Ptr[ArrowArray]" = field()
    private_data: VoidPtr = field(userdata=True)

    @releases
    def release(self) -> None: ...


def remember(error: BaseException, stream: "ArrowArrayStream", out: object) -> None:
    stream.last_error = repr(error)


class ArrowArrayStream(Struct, kw_only=True):
    private_data: VoidPtr = field(userdata=True)
    last_error: Py[str] = ""

    @virtual(before="private_data", error=errno.EIO, on_error=remember)
    @abstractmethod
    def get_schema(self, out: ArrowSchema) -> c_int: ...

    @virtual(before="private_data", error=errno.EIO, on_error=remember)
    @abstractmethod
    def get_next(self, out: ArrowArray) -> c_int: ...

    @virtual(before="private_data")
    def get_last_error(self) -> CStr:
        return self.last_error

    @virtual(before="private_data", destructor=True)
    def release(self) -> None: ...


# The implementation.


class Parent:
    child: Any = None

    def release(self) -> None:
        with suppress(UnboundError):  # the consumer may have moved the child out
            if self.child is not None:
                self.child.release()


class Schema(Parent, ArrowSchema):
    child: "Py[Schema | None]" = None


class Column(Parent, ArrowArray):
    child: "Py[Column | None]" = None


class Numbers(ArrowArrayStream):
    """Batches of one column of integers, named x."""

    batches: Py[Iterator[Iterable[int]]]

    def get_schema(self, out: ArrowSchema) -> int:
        x = give(Schema("l", "x"))
        emplace(out, Schema("+s", n_children=1, children=Array(VoidPtr, [x]), child=x))
        return 0

    def get_next(self, out: ArrowArray) -> int:
        batch = ArrowArray()  # a released one ends the stream
        if (items := next(self.batches, None)) is not None:
            values = Array(i64, items)
            x = give(Column(len(values), n_buffers=2, buffers=Array(VoidPtr, [None, values])))
            batch = Column(len(values), n_buffers=1, n_children=1, child=x)
            batch.buffers, batch.children = Array(VoidPtr, 1), Array(VoidPtr, [x])
        emplace(out, batch)
        return 0


def read(batches: Iterable[Iterable[int]]) -> pyarrow.RecordBatchReader:
    return pyarrow.RecordBatchReader._import_from_c(addressof(give(Numbers(iter(batches)))))


# Trying it.

if __name__ == "__main__":
    structs = ArrowSchema, ArrowArray, ArrowArrayStream
    check_header("arrow/c/abi.h", *structs, include_dirs=[pyarrow.get_include()])

    table = read([[1, 2], [3]]).read_all()
    print("the batches outlive their stream:", table["x"].to_pylist())
    print("dropped half-read:", read([[4], [5]]).read_next_batch()["x"].to_pylist())
    try:
        print([read([[6]]), 1 / 0])
    except ZeroDivisionError:
        print("dropped during an exception")
    try:
        with guard():
            read([[2**70]]).read_all()
    except OverflowError as error:
        print("Python raises OverflowError, and Arrow said:", str(error.__context__)[:13])
    still_open_at_exit = read([[7], [8]])
    still_held_at_exit = still_open_at_exit.read_next_batch()
