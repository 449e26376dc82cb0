/* The extension of examples/export/collatz.py, in C. */
#include <sqlite3ext.h>
#include <stdint.h>
#include <stdlib.h>

SQLITE_EXTENSION_INIT1

typedef struct { sqlite3_vtab_cursor base; int64_t start, value, row; } Cursor;

/* Or 0, where the example raises. */
static int64_t following(int64_t number) {
    if (number < 1) return 0;
    if (!(number & 1)) return number >> 1;
    return __builtin_mul_overflow(number, 3, &number) ? 0 : number + 1;
}

static void steps(sqlite3_context *context, int argc, sqlite3_value **argv) {
    int64_t number = sqlite3_value_int64(argv[0]), count = 0;
    for (; number != 1; count++)
        if (!(number = following(number))) return sqlite3_result_error(context, "out of range", -1);
    sqlite3_result_int64(context, count);
}

static int connect(sqlite3 *db, void *aux, int argc, const char *const *argv, sqlite3_vtab **out, char **error) {
    *out = calloc(1, sizeof **out);
    return sqlite3_declare_vtab(db, "CREATE TABLE x(value, start HIDDEN)");
}

static int best_index(sqlite3_vtab *table, sqlite3_index_info *info) {
    for (int i = 0; i < info->nConstraint; i++) {
        if (info->aConstraint[i].iColumn != 1 || info->aConstraint[i].op != SQLITE_INDEX_CONSTRAINT_EQ) continue;
        info->aConstraintUsage[i].argvIndex = info->aConstraintUsage[i].omit = info->aConstraint[i].usable;
        return info->aConstraint[i].usable ? SQLITE_OK : SQLITE_CONSTRAINT;
    }
    return SQLITE_OK;
}

static int disconnect(sqlite3_vtab *table) { return free(table), SQLITE_OK; }
static int open_cursor(sqlite3_vtab *table, sqlite3_vtab_cursor **out) { return *out = calloc(1, sizeof(Cursor)), SQLITE_OK; }
static int close_cursor(sqlite3_vtab_cursor *cursor) { return free(cursor), SQLITE_OK; }

static int filter(sqlite3_vtab_cursor *cursor, int plan, const char *name, int argc, sqlite3_value **argv) {
    Cursor *self = (Cursor *)cursor;
    self->start = self->value = argc ? sqlite3_value_int64(argv[0]) : 0, self->row = 1;
    return self->start < 1 ? SQLITE_ERROR : SQLITE_OK;
}

static int next(sqlite3_vtab_cursor *cursor) {
    Cursor *self = (Cursor *)cursor;
    if (self->value == 1) self->value = 0;
    else if (!(self->value = following(self->value))) return SQLITE_ERROR;
    self->row++;
    return SQLITE_OK;
}

static int eof(sqlite3_vtab_cursor *cursor) { return !((Cursor *)cursor)->value; }

static int column(sqlite3_vtab_cursor *cursor, sqlite3_context *context, int index) {
    return sqlite3_result_int64(context, index ? ((Cursor *)cursor)->start : ((Cursor *)cursor)->value), SQLITE_OK;
}

int sqlite3_collatz_init(sqlite3 *db, char **error, const sqlite3_api_routines *api) {
    static const sqlite3_module module = {1, NULL, connect, best_index, disconnect, NULL, open_cursor, close_cursor, filter, next, eof, column};
    SQLITE_EXTENSION_INIT2(api);
    sqlite3_create_function(db, "collatz_steps", 1, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL, steps, NULL, NULL);
    return sqlite3_create_module(db, "collatz", &module, NULL);
}
