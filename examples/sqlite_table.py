"""SQLite virtual tables: one over Python data, and one that scans an Array without Python."""

from abc import abstractmethod
from collections.abc import Callable

from pyvtable import (
    Array,
    Borrowed,
    Const,
    CStr,
    Library,
    Ptr,
    Py,
    Struct,
    VoidPtr,
    c_int,
    check_header,
    compiled,
    field,
    give,
    i64,
    release,
    table_of,
    u8,
    virtual,
)

# The declarations, as in sqlite3.h.

OK, ERROR = 0, 1
sqlite = Library("libsqlite3.so.0")


class Database(Struct, opaque=True, c_name="sqlite3"): ...


class Context(Struct, opaque=True, c_name="sqlite3_context"): ...


class Table(Struct, c_name="sqlite3_vtab", kw_only=True):
    pModule: VoidPtr = 0
    nRef: c_int = 0
    zErrMsg: VoidPtr = 0


class Cursor(Struct, c_name="sqlite3_vtab_cursor", kw_only=True):
    pVtab: Ptr[Table] = field()


def report(error: BaseException, failed: Table | Cursor, *others: object) -> None:
    """Gives SQLite the exception's message, in memory from its own allocator."""
    table = failed.pVtab if isinstance(failed, Cursor) else failed
    text = f"{error}\0".encode(errors="replace")
    if table is not None and (memory := sqlite3_malloc(len(text))):
        Array.at(u8, memory, len(text))[:] = text
        sqlite3_free(table.zErrMsg)  # an earlier message that SQLite has not taken
        table.zErrMsg = memory


fallible = virtual(error=ERROR, on_error=report)


class Module(Struct, c_name="sqlite3_module"):
    iVersion: c_int = 1

    @staticmethod
    @virtual(optional=True, error=ERROR)
    def xCreate(
        db: Database,
        aux: VoidPtr,
        argc: c_int,
        argv: VoidPtr,
        table: Ptr[Ptr[Table]],
        error: VoidPtr,
    ) -> c_int:
        return ERROR

    @staticmethod
    @virtual(error=ERROR)
    @abstractmethod
    def xConnect(
        db: Database,
        aux: VoidPtr,
        argc: c_int,
        argv: VoidPtr,
        table: Ptr[Ptr[Table]],
        error: VoidPtr,
    ) -> c_int: ...

    @staticmethod
    @fallible
    def xBestIndex(table: Table, info: VoidPtr) -> c_int:
        return OK

    @staticmethod
    @virtual(destructor=True, error=ERROR)
    def xDisconnect(table: Table) -> c_int:
        sqlite3_free(table.zErrMsg)
        return OK

    @staticmethod
    @virtual(destructor=True, optional=True, error=ERROR)
    def xDestroy(table: Table) -> c_int:
        return OK

    @staticmethod
    @fallible
    @abstractmethod
    def xOpen(table: Table, cursor: Ptr[Ptr[Cursor]]) -> c_int: ...

    @staticmethod
    @virtual(destructor=True, error=ERROR)
    def xClose(cursor: Cursor) -> c_int:
        return OK

    @staticmethod
    @fallible
    @abstractmethod
    def xFilter(cursor: Cursor, plan: c_int, name: CStr, argc: c_int, argv: VoidPtr) -> c_int: ...

    @staticmethod
    @fallible
    @abstractmethod
    def xNext(cursor: Cursor) -> c_int: ...

    @staticmethod
    @virtual(error=True)
    @abstractmethod
    def xEof(cursor: Cursor) -> c_int: ...

    @staticmethod
    @fallible
    @abstractmethod
    def xColumn(cursor: Cursor, context: Context, column: c_int) -> c_int: ...

    @staticmethod
    @fallible
    def xRowid(cursor: Cursor, rowid: Ptr[i64]) -> c_int:
        raise LookupError("this query needs rowids, so the cursor must define xRowid")


class ReadOnlyModule(Module, c_name="sqlite3_module"):
    """The rest of version 1, which a read-only table leaves NULL."""

    xUpdate: VoidPtr = 0
    xBegin: VoidPtr = 0
    xSync: VoidPtr = 0
    xCommit: VoidPtr = 0
    xRollback: VoidPtr = 0
    xFindFunction: VoidPtr = 0
    xRename: VoidPtr = 0


OnRow = Callable[[VoidPtr, c_int, Ptr[CStr], Ptr[CStr]], c_int]


@sqlite.function
def sqlite3_open(name: CStr, db: Ptr[Ptr[Database]]) -> c_int:
    raise NotImplementedError


@sqlite.function
def sqlite3_close(db: Database) -> c_int:
    raise NotImplementedError


@sqlite.function
def sqlite3_errmsg(db: Database) -> CStr:
    raise NotImplementedError


@sqlite.function
def sqlite3_malloc(size: c_int) -> VoidPtr: ...
@sqlite.function
def sqlite3_free(memory: VoidPtr) -> None: ...
@sqlite.function
def sqlite3_declare_vtab(db: Database, sql: CStr) -> c_int:
    raise NotImplementedError


@sqlite.function
def sqlite3_result_int64(context: Context, value: i64) -> None: ...
@sqlite.function
def sqlite3_create_module_v2(
    db: Database, name: CStr, module: Const[Module], aux: VoidPtr, destroy: Callable[[Module], None]
) -> c_int:
    raise NotImplementedError


@sqlite.function
def sqlite3_exec(
    db: Database, sql: CStr, on_row: Borrowed[OnRow], aux: VoidPtr, error: VoidPtr
) -> c_int:
    raise NotImplementedError


def connect() -> Database:
    db = Ptr[Ptr[Database]]()
    sqlite3_open(":memory:", db)
    assert db.value is not None
    return db.value


def query(db: Database, sql: str) -> list[str | None]:
    """The first column of each row."""
    rows: list[str | None] = []

    def on_row(aux: int, count: int, values: Ptr[CStr], names: Ptr[CStr]) -> int:
        rows.append(values.value)
        return OK

    if sqlite3_exec(db, sql, on_row, None, None) != OK:
        raise RuntimeError(sqlite3_errmsg(db))
    return rows


# The implementation.


def add_table(db: Database, name: str, make_cursor: Callable[[], Cursor]) -> None:
    class OneColumn(Table):
        @staticmethod
        def xConnect(
            db: Database, _: int, argc: int, argv: int, table: Ptr[Ptr[Table]], error: int
        ) -> int:
            table.value = OneColumn()
            return sqlite3_declare_vtab(db, "CREATE TABLE x(a)")

        def xOpen(self, cursor: Ptr[Ptr[Cursor]]) -> int:
            cursor.value = make_cursor()
            return OK

    module = give(table_of(ReadOnlyModule, OneColumn, type(make_cursor())))
    sqlite3_create_module_v2(db, name, module, module, release)


class Scan(Cursor):
    count: i64
    index: i64 = 0

    @compiled
    def xFilter(self, plan: c_int, name: CStr, argc: c_int, argv: VoidPtr) -> c_int:
        self.index = 0
        return OK

    @compiled
    def xNext(self) -> c_int:
        self.index += 1
        return OK

    @compiled
    def xEof(self) -> c_int:
        return self.index >= self.count

    @compiled
    def xRowid(self, rowid: Ptr[i64]) -> c_int:
        """By these, RIGHT JOIN and FULL JOIN remember which rows have matched."""
        rowid.value = self.index + 1
        return OK


class ListScan(Scan, kw_only=True):
    items: Py[list[str]]

    def xColumn(self, context: Context, column: int) -> int:
        sqlite3_result_int64(context, int(self.items[self.index]))
        return OK


class ArrayScan(Scan, kw_only=True):
    items: Array[i64]

    @compiled
    def xColumn(self, context: Context, column: c_int) -> c_int:
        sqlite3_result_int64(context, self.items[self.index])
        return OK


# Trying it.

if __name__ == "__main__":
    functions = sqlite3_open, sqlite3_close, sqlite3_errmsg, sqlite3_malloc, sqlite3_declare_vtab
    others = sqlite3_free, sqlite3_result_int64, sqlite3_create_module_v2, sqlite3_exec
    check_header("sqlite3.h", Table, Cursor, ReadOnlyModule, *functions, *others, prefix=True)

    db, words, numbers = connect(), ["1", "20", "300"], Array(i64, range(100_000))
    add_table(db, "words", lambda: ListScan(len(words), items=words))
    add_table(db, "numbers", lambda: ArrayScan(len(numbers), items=numbers))
    print("words:", query(db, "SELECT a FROM words WHERE a > 1"))
    print("numbers:", query(db, "SELECT sum(a) FROM numbers"))
    words.append("four")
    try:
        query(db, "SELECT a FROM words")
    except ValueError as error:
        print(f"Python raises {type(error).__name__}, and SQLite says: {sqlite3_errmsg(db)}")
    sqlite3_close(db)
