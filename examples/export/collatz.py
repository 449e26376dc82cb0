"""A SQLite extension with a function and a virtual table. Try it with:

pyvtable export collatz
sqlite3 :memory: ".load ./libcollatz" "SELECT collatz_steps(27)" "SELECT value FROM collatz(6)"
"""
# mypy: disable-error-code="union-attr"

from collections.abc import Callable

from pyvtable import (
    Array,
    CStr,
    ErrorInfo,
    Ptr,
    Struct,
    VoidPtr,
    addressof,
    amend,
    bind_header,
    c_int,
    compiled,
    error_value,
    export,
    field,
    i64,
    table_of,
    virtual,
)

c, libc = bind_header("sqlite3ext.h"), bind_header("string.h", "libc.so.6")
amend(c.sqlite3_api_routines, "result_error", type=Callable[[c.sqlite3_context, CStr, c_int], None])


class Host(Struct):
    """SQLite passes a table of its functions, so the library does not link to it."""

    api: Ptr[c.sqlite3_api_routines] = field()


HOST = Host()


@compiled
def following(number: i64) -> i64:
    if number < 1:
        raise ValueError(f"a sequence starts from a positive number, not {number}")
    return 3 * number + 1 if number % 2 else number // 2


# The function.


@compiled
def tell_context(error: ErrorInfo, context: c.sqlite3_context) -> None:
    HOST.api.result_error(context, error.message, -1)


class Functions(Struct):
    @staticmethod
    @virtual(on_error=tell_context)
    @compiled
    def steps(
        context: c.sqlite3_context | None, argc: c_int, argv: Ptr[Ptr[c.sqlite3_value]]
    ) -> None:
        number, count = HOST.api.value_int64(argv.value), 0
        while number != 1:
            number, count = following(number), count + 1
        HOST.api.result_int64(context, count)


# The table.


@compiled
def tell_table(error: ErrorInfo, cursor: c.sqlite3_vtab_cursor) -> None:
    HOST.api.free(cursor.pVtab.zErrMsg)  # an earlier message that SQLite has not taken
    cursor.pVtab.zErrMsg = memory = HOST.api.malloc(libc.strlen(error.message) + 1)
    if memory:
        libc.strcpy(memory, error.message)


amend(c.sqlite3_module, error=c.SQLITE_ERROR)
amend(c.sqlite3_module, "xFilter", "xNext", on_error=tell_table)
amend(c.sqlite3_module, "xDisconnect", "xClose", destructor=True)
VALUE, START = range(2)


class Cursor(c.sqlite3_vtab_cursor):
    start: i64 = 0
    value: i64 = 0  # or 0 at the end
    row: i64 = 0

    @compiled
    def xFilter(self, plan: int, name: CStr, argc: int, argv: Ptr[Ptr[c.sqlite3_value]]) -> int:
        if not argc:
            raise TypeError("give the number to start from, as in collatz(27)")
        self.start = self.value = HOST.api.value_int64(argv.value)
        self.row = 1
        following(self.start)
        return c.SQLITE_OK

    @compiled
    def xNext(self) -> int:
        self.value = 0 if self.value == 1 else following(self.value)
        self.row += 1
        return c.SQLITE_OK

    @compiled
    def xEof(self) -> int:
        return self.value == 0

    @compiled
    def xColumn(self, context: c.sqlite3_context, column: int) -> int:
        HOST.api.result_int64(context, self.value if column == VALUE else self.start)
        return c.SQLITE_OK

    @compiled
    def xRowid(self, out: Ptr[i64]) -> int:
        out.value = self.row
        return c.SQLITE_OK

    @compiled
    def xClose(self) -> int:
        return c.SQLITE_OK


class Table(c.sqlite3_vtab):
    @staticmethod
    @compiled
    def xConnect(
        db: c.sqlite3,
        aux: VoidPtr,
        argc: int,
        argv: object,
        out: Ptr[Ptr[c.sqlite3_vtab]],
        error: object,
    ) -> int:
        out.value = Table()
        return HOST.api.declare_vtab(db, "CREATE TABLE x(value, start HIDDEN)")

    @compiled
    def xBestIndex(self, info: c.sqlite3_index_info) -> int:
        """Asks for `start` as the argument of xFilter."""
        usages = Array.at(c.sqlite3_index_constraint_usage, info.aConstraintUsage, info.nConstraint)
        for i, each in enumerate(
            Array.at(c.sqlite3_index_constraint, info.aConstraint, info.nConstraint)
        ):
            if each.iColumn == START and each.op == c.SQLITE_INDEX_CONSTRAINT_EQ:
                usages[i].argvIndex = usages[i].omit = each.usable
                return c.SQLITE_OK if each.usable else c.SQLITE_CONSTRAINT
        return c.SQLITE_OK

    @compiled
    def xOpen(self, out: Ptr[Ptr[c.sqlite3_vtab_cursor]]) -> int:
        out.value = Cursor()
        return c.SQLITE_OK

    @compiled
    def xDisconnect(self) -> int:
        HOST.api.free(self.zErrMsg)
        return c.SQLITE_OK


MODULE = table_of(c.sqlite3_module, Table, Cursor, iVersion=1)


@export
@error_value(c.SQLITE_ERROR)
@compiled
def sqlite3_collatz_init(db: c.sqlite3, error: VoidPtr, api: c.sqlite3_api_routines) -> c_int:
    Host.at(addressof(HOST)).api = api  # by its name it is read-only
    flags = c.SQLITE_UTF8 | c.SQLITE_DETERMINISTIC
    status = api.create_function(db, b"collatz_steps", 1, flags, None, Functions.steps, None, None)
    return status or api.create_module(db, "collatz", MODULE, None)
