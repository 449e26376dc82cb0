"""`SELECT sum(a)` over a virtual table, written four ways."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apsw
import cffi

from benchmarks.harness import Result, benchmark, build, race
from pyvtable import Array, Const, Library, Ptr, Py, addressof, i64

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from sqlite_scan import ArrayScan
from sqlite_table import add_table, c, query

OK, ROWS = 0, 1_000_000
set_result = c.sqlite3_result_int64  # for which the example keeps the GIL


@Library("libsqlite3.so.0").function
def sqlite3_result_int64(context: c.sqlite3_context, value: i64) -> None: ...


class PythonScan(c.sqlite3_vtab_cursor):
    items: Py[list[int]]
    index: i64 = 0

    def xFilter(self, plan: int, name: str, argc: int, argv: object) -> int:
        self.index = 0
        return OK

    def xNext(self) -> int:
        self.index += 1
        return OK

    def xEof(self) -> int:
        return self.index >= len(self.items)

    def xColumn(self, context: c.sqlite3_context, column: int) -> int:
        sqlite3_result_int64(context, self.items[self.index])
        return OK

    def xClose(self) -> int:
        return OK


class ScanThatKeepsGil(PythonScan):
    """APSW too keeps the GIL while it gives SQLite a result."""

    def xColumn(self, context: c.sqlite3_context, column: int) -> int:
        set_result(context, self.items[self.index])
        return OK


def add_cffi_table(db: int, items: list[int]) -> object:
    """Returns what must be kept alive."""
    ffi = cffi.FFI()
    ffi.cdef("""
        typedef struct { void *table; int64_t index; } Cursor;
        int sqlite3_declare_vtab(void *, const char *);
        int sqlite3_create_module(void *, const char *, void *, void *);
        void sqlite3_result_int64(void *, int64_t);
    """)
    lib: Any = ffi.dlopen("libsqlite3.so.0")
    table, cursor, result = ffi.new("void *[3]"), ffi.new("Cursor *"), lib.sqlite3_result_int64

    @ffi.callback("int(void *, void *, int, void *, void **, void *)")
    def connect(db: Any, aux: Any, argc: int, argv: Any, out: Any, error: Any) -> int:
        out[0] = table
        return lib.sqlite3_declare_vtab(db, b"CREATE TABLE x(a)")

    @ffi.callback("int(void *, void **)")
    def open_cursor(table: Any, out: Any) -> int:
        out[0], cursor.index = cursor, 0
        return OK

    @ffi.callback("int(Cursor *)")
    def advance(cursor: Any) -> int:
        cursor.index += 1
        return OK

    @ffi.callback("int(Cursor *, void *, int)")
    def column(cursor: Any, context: Any, index: int) -> int:
        result(context, items[cursor.index])
        return OK

    at_end = ffi.callback("int(Cursor *)", lambda cursor: cursor.index >= len(items))
    fine, null = ffi.callback("int(void *)", lambda anything: OK), ffi.NULL
    slots = [
        null,
        null,
        connect,
        fine,
        fine,
        null,
        open_cursor,
        fine,
        fine,
        advance,
        at_end,
        column,
    ]
    module = ffi.new("void *[25]", slots)
    lib.sqlite3_create_module(ffi.cast("void *", db), b"in_cffi", module, null)
    return module, slots


class ApswTable:
    """The module, the table and the cursor in one."""

    def __init__(self, items: list[int]) -> None:
        self.items, self.index = items, 0

    def Connect(self, *arguments: object) -> tuple[str, "ApswTable"]:
        return "CREATE TABLE x(a)", self

    def Open(self) -> "ApswTable":
        return ApswTable(self.items)

    def Next(self) -> None:
        self.index += 1

    def Eof(self) -> bool:
        return self.index >= len(self.items)

    def Column(self, column: int) -> int:
        return self.items[self.index]

    def BestIndex(self, *arguments: object) -> None: ...

    Filter = Close = Disconnect = BestIndex


@benchmark
def sqlite() -> Iterator[Result]:
    @Library(build("sqlite_table.c", "-lsqlite3")).function
    def add_c_table(db: c.sqlite3, numbers: Const[Array[i64]]) -> None: ...

    c.sqlite3_open(":memory:", out := Ptr[Ptr[c.sqlite3]]())
    db, items, numbers = out.value, list(range(ROWS)), Array(i64, range(ROWS))
    add_c_table(db, numbers)
    kept = add_cffi_table(addressof(db), items)
    add_table(db, "compiled", lambda: ArrayScan(numbers))
    add_table(db, "python", lambda: PythonScan(items))
    add_table(db, "keeping", lambda: ScanThatKeepsGil(items))
    other = apsw.Connection(":memory:")
    other.create_module("in_apsw", ApswTable(items), eponymous_only=True)

    def total(table: str) -> None:
        sql = f"SELECT sum(a) FROM {table}"
        assert (
            int(other.execute(sql).get if table == "in_apsw" else query(db, sql)[0])
            == ROWS * (ROWS - 1) // 2
        )

    cases = [
        ("compiled", "in_c", "the table in C", {"within": 1.5}),
        ("python", "in_cffi", "the table in cffi", {"faster": 1}),
        ("keeping", "in_apsw", "APSW", {"within": 1.5}),
        ("python", "in_apsw", "APSW", {}),
        ("compiled", "in_apsw", "APSW", {}),
    ]
    headlines = {
        ("compiled", "in_c"): "A compiled SQLite table, beside one in C",
        ("python", "in_cffi"): "A Python SQLite table, beside one in cffi",
        ("python", "in_apsw"): "A Python SQLite table, beside one in APSW",
    }
    methods = {
        "compiled": "compiled methods",
        "python": "Python methods",
        "keeping": "Python methods and `keeps_gil`",
    }
    for table, peers, peer, target in cases:
        times = race(
            functools.partial(total, table), functools.partial(total, peers), ROWS, rounds=2
        )
        yield Result(
            f"SQLite sums 1,000,000 rows, with {methods[table]}",
            peer,
            times,
            headline=headlines.get((table, peers), ""),
            **target,
        )
    del kept
