"""An Arrow C stream of Python's making, which pyarrow reads."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow

import pyvtable as pv

c = pv.bind_header("arrow/c/abi.h", include_dirs=[pyarrow.get_include()])
for struct in (c.ArrowSchema, c.ArrowArray, c.ArrowArrayStream):
    pv.amend(struct, "release", destructor=True)
    pv.amend(struct, "private_data", userdata=True)  # C moves them all
pv.amend(c.ArrowArrayStream, error=errno.EIO, on_error=lambda e, self, _: self.errors.append(e))


class Parent:
    def release(self: Any) -> None:
        with suppress(pv.UnboundError):  # the consumer may have moved the child out
            if self.n_children:
                self.children[0].release()


class Schema(Parent, c.ArrowSchema): ...


class Column(Parent, c.ArrowArray): ...


class Numbers(c.ArrowArrayStream):
    batches: pv.Py[Iterator[Iterable[int]]]
    errors: pv.Py[list[BaseException]] = pv.field(default_factory=list)

    def release(self) -> None: ...

    def get_last_error(self) -> str:
        return repr(self.errors[-1])

    def get_schema(self, out: c.ArrowSchema) -> int:
        x = pv.Array(pv.Ptr[c.ArrowSchema], [pv.give(Schema(format="l", name="x"))])
        pv.emplace(out, Schema(format="+s", name="", n_children=1, children=x))
        return 0

    def get_next(self, out: c.ArrowArray) -> int:
        batch = c.ArrowArray()  # one whose `release` is NULL ends the stream
        if (items := next(self.batches, None)) is not None:
            values = pv.Array(pv.i64, items)
            x = Column(length=len(values), n_buffers=2, buffers=pv.Array(pv.VoidPtr, [0, values]))
            batch = Column(length=x.length, n_buffers=1, buffers=x.buffers, n_children=1)
            batch.children = pv.Array(pv.Ptr[c.ArrowArray], [pv.give(x)])
        pv.emplace(out, batch)
        return 0


def read(batches: Iterable[Iterable[int]]) -> pyarrow.RecordBatchReader:
    return pyarrow.RecordBatchReader._import_from_c(pv.addressof(pv.give(Numbers(iter(batches)))))


if __name__ == "__main__":
    print("the batches outlive their stream:", read([[1, 2], [3]]).read_all()["x"].to_pylist())
