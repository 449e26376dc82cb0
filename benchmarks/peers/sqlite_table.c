/* The table of examples/sqlite_table.py, in C. */
#include <sqlite3.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct { sqlite3_vtab_cursor base; int64_t index; } Cursor;

static const int64_t *items;
static int64_t count;

static int connect(sqlite3 *db, void *aux, int argc, const char *const *argv, sqlite3_vtab **out, char **error) {
    *out = calloc(1, sizeof **out);
    return sqlite3_declare_vtab(db, "CREATE TABLE x(a)");
}
static int best_index(sqlite3_vtab *table, sqlite3_index_info *info) { return SQLITE_OK; }
static int disconnect(sqlite3_vtab *table) { return free(table), SQLITE_OK; }
static int open_cursor(sqlite3_vtab *table, sqlite3_vtab_cursor **out) { return *out = calloc(1, sizeof(Cursor)), SQLITE_OK; }
static int close_cursor(sqlite3_vtab_cursor *cursor) { return free(cursor), SQLITE_OK; }
static int filter(sqlite3_vtab_cursor *cursor, int plan, const char *name, int argc, sqlite3_value **argv) {
    return ((Cursor *)cursor)->index = 0;
}
static int next(sqlite3_vtab_cursor *cursor) { return ((Cursor *)cursor)->index++, SQLITE_OK; }
static int eof(sqlite3_vtab_cursor *cursor) { return ((Cursor *)cursor)->index >= count; }
static int column(sqlite3_vtab_cursor *cursor, sqlite3_context *context, int index) {
    return sqlite3_result_int64(context, items[((Cursor *)cursor)->index]), SQLITE_OK;
}

void add_c_table(sqlite3 *db, const int64_t *numbers, size_t length) {
    static const sqlite3_module module = {1, NULL, connect, best_index, disconnect, NULL, open_cursor,
                                          close_cursor, filter, next, eof, column};
    items = numbers, count = (int64_t)length;
    sqlite3_create_module(db, "in_c", &module, NULL);
}
