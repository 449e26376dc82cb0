"""A SQLite virtual table over Python data. sqlite_scan.py adds one that runs without Python."""

from collections.abc import Callable
from typing import Any

from pyvtable import Ptr, Py, amend, bind_header, give, i64, table_of


def report(error: BaseException, cursor: Any, *others: object) -> None:
    c.sqlite3_free(cursor.pVtab.zErrMsg)  # an earlier message that SQLite has not taken
    cursor.pVtab.zErrMsg = c.sqlite3_mprintf("%s", str(error))


c = bind_header("sqlite3.h", "libsqlite3.so.0")
amend(c.sqlite3_module, error=c.SQLITE_ERROR)  # which is also true, for xEof
amend(c.sqlite3_module, "xFilter", "xNext", "xColumn", "xRowid", on_error=report)
amend(c.sqlite3_module, "xDisconnect", "xClose", destructor=True)
amend(c.sqlite3_exec, borrowed=True)
amend(c.sqlite3_result_int64, keeps_gil=True)


class ListScan(c.sqlite3_vtab_cursor):
    items: Py[list[Any]]
    index: i64 = 0
    xClose = lambda self: 0  # noqa: E731

    def xFilter(self, plan: int, name: str, argc: int, argv: object) -> int:
        self.index = 0
        return 0

    def xNext(self) -> int:
        self.index += 1
        return 0

    def xEof(self) -> int:
        return self.index >= len(self.items)

    def xColumn(self, context: c.sqlite3_context, column: int) -> int:
        c.sqlite3_result_int64(context, int(self.items[self.index]))
        return 0

    def xRowid(self, out: Ptr[i64]) -> int:
        out.value = self.index + 1
        return 0


def add_table(db: c.sqlite3, name: str, make_cursor: Callable[[], c.sqlite3_vtab_cursor]) -> None:
    class OneColumn(c.sqlite3_vtab):
        xBestIndex = xDisconnect = lambda *_: 0

        @staticmethod
        def xConnect(db: c.sqlite3, aux: int, argc: int, argv: Any, out: Any, error: Any) -> Any:
            out.value = OneColumn()
            return c.sqlite3_declare_vtab(db, "CREATE TABLE x(a)")

        def xOpen(self, out: Ptr[Ptr[c.sqlite3_vtab_cursor]]) -> int:
            out.value = make_cursor()
            return 0

    module = table_of(c.sqlite3_module, OneColumn, type(make_cursor()), iVersion=1)
    c.sqlite3_create_module(db, name, give(module), None)


def query(db: c.sqlite3, sql: str) -> list[str | None]:
    rows: Any = []
    if c.sqlite3_exec(db, sql, lambda _, n, row, names: rows.append(row[0]) or 0, None, None):
        raise RuntimeError(c.sqlite3_errmsg(db))
    return list(rows)


if __name__ == "__main__":
    c.sqlite3_open(":memory:", db := Ptr[Ptr[c.sqlite3]]())
    add_table(db.value, "words", lambda: ListScan(["1", "20", "300"]))
    print("words:", query(db.value, "SELECT a FROM words WHERE a > 1"))
