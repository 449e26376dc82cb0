"""A cursor for sqlite_table.py in compiled code, so SQLite scans an Array without Python."""

from sqlite_table import add_table, c, query

from pyvtable import Array, CStr, Ptr, compiled, i64


class ArrayScan(c.sqlite3_vtab_cursor):
    items: Array[i64]
    count: i64 = 0
    index: i64 = 0

    @compiled
    def xFilter(self, plan: int, name: CStr, argc: int, argv: object) -> int:
        self.index, self.count = 0, len(self.items)
        return 0

    @compiled
    def xNext(self) -> int:
        self.index += 1
        return 0

    @compiled
    def xEof(self) -> int:
        return self.index >= self.count

    @compiled
    def xColumn(self, context: c.sqlite3_context, column: int) -> int:
        c.sqlite3_result_int64(context, self.items[self.index])
        return 0

    @compiled
    def xRowid(self, out: Ptr[i64]) -> int:
        """By these, RIGHT JOIN and FULL JOIN remember which rows have matched."""
        out.value = self.index + 1
        return 0

    def xClose(self) -> int:
        return 0


if __name__ == "__main__":
    c.sqlite3_open(":memory:", db := Ptr[Ptr[c.sqlite3]]())
    numbers = Array(i64, range(100_000))
    add_table(db.value, "numbers", lambda: ArrayScan(numbers))
    print("numbers:", query(db.value, "SELECT sum(a) FROM numbers"))
