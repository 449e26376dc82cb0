/* What C holds: objects that it has been given, and those that are stored in its memory, which no mark pass may read. */
#include <stdlib.h>

#include "library.h"
#include "mark.h"

enum { FIRST_BUCKETS = 64 };

typedef struct record {
    struct record *next;
    const char *key; /* a given object, or a place in C's memory */
    char *target;
    size_t count;    /* of the times that it was given; 0 for a place */
} record;

static record **buckets;
static size_t bucket_count, record_count;
size_t pv_stored_count;

static record **bucket_of(const char *key) { return &buckets[(uintptr_t)key * 0x9E3779B97F4A7C15 >> 32 & (bucket_count - 1)]; }

static record **link_to(const char *key, bool is_given) {
    record **link = buckets ? bucket_of(key) : NULL;
    while (link && *link && ((*link)->key != key || !(*link)->count == is_given)) link = &(*link)->next;
    return link && *link ? link : NULL;
}

static void insert(record *one) { one->next = *bucket_of(one->key), *bucket_of(one->key) = one; }

static void grow(void) {
    size_t old_count = bucket_count, count = old_count ? 2 * old_count : FIRST_BUCKETS;
    record **old = buckets, **grown = calloc(count, sizeof *grown);
    if (!grown) return;
    buckets = grown, bucket_count = count;
    for (size_t i = 0; i < old_count; i++)
        for (record *one; (one = old[i]); insert(one)) old[i] = one->next;
    free(old);
}

static bool add(const char *key, char *target, size_t count) {
    if (record_count >= bucket_count) grow();
    record *one = buckets ? malloc(sizeof *one) : NULL;
    if (!one) return false;
    *one = (record){NULL, key, target, count};
    insert(one), record_count++;
    __atomic_store_n(&pv_stored_count, pv_stored_count + !count, __ATOMIC_RELAXED);
    return true;
}

static void remove_at(record **link) {
    record *one = *link;
    *link = one->next, record_count--;
    __atomic_store_n(&pv_stored_count, pv_stored_count - !one->count, __ATOMIC_RELAXED);
    free(one);
}

void pv_each_held(void (*visit)(char *, void *), void *context) {
    for (size_t i = 0; i < bucket_count; i++)
        for (record *one = buckets[i]; one; one = one->next) visit(one->target, context);
}

void pv_free_held(void) {
    for (size_t i = 0; i < bucket_count; i++)
        while (buckets[i]) remove_at(&buckets[i]);
    free(buckets);
}

/* Compiled code calls the functions that end this file. Each gives whether it has succeeded. */

typedef struct {
    char *address, *source;
    Type *type;
    bool is_out, is_done;
} request;

static bool in_visit(void (*run)(void *), request request) { return pv_visit(run, &request), request.is_done; }

static bool give(char *address) {
    record **link = link_to(address, true);
    return link ? ++(*link)->count : add(address, address, 1);
}

/* C may move a struct that has a field for this. */
static void note_original(char *address, const Type *type) {
    if (type && type->userdata >= 0) memcpy(address + type->userdata, &address, sizeof address);
}

static char *original_of(char *address, const Type *type) {
    char *original = type && type->userdata >= 0 ? pv_read_pointer(address + type->userdata) : NULL;
    return original && !pv_find(address, 1) ? original : address;
}

static void let_go(char *address) {
    record **link = link_to(address, true);
    if (link) remove_at(link);
    pv_owner *owner = pv_find(address, 1);
    if (owner && owner->kind == PV_PLACED && pv_start(owner) == address) pv_free(owner);
}

static void on_give(void *context) {
    request *request = context;
    char *original = original_of(request->address, request->type);
    note_original(original, request->type);
    request->is_done = give(original);
}

static void on_release(void *context) {
    request *request = context;
    char *original = original_of(request->address, request->type);
    record **link = link_to(original, true);
    if (!(request->is_done = link)) return;
    if ((*link)->count > 1) (*link)->count--;
    else let_go(original);
}

static void on_place(void *context) {
    request *request = context;
    size_t size = request->type->layout.size;
    let_go(request->address); /* whatever lay there, C has let go of */
    memcpy(request->address, request->source, size);
    request->is_done = pv_describe(PV_PLACED, &request->type->layout, request->address, size) && give(request->address);
}

static void on_begin_destroying(void *context) {
    request *request = context;
    char *original = original_of(request->address, request->type);
    pv_owner *owner = pv_find(original, 1);
    request->is_done = owner && owner->expiry != PV_DESTROYED;
    if (request->is_done && pv_start(owner) == original && pv_count(owner) == 1) owner->expiry = PV_DESTROYED;
    request->source = original;
}

static void on_end_destroying(void *context) { let_go(((request *)context)->address); }

static void on_store(void *context) {
    request *request = context;
    const pv_layout *layout = &request->type->layout;
    memcpy(request->address, request->source, layout->size);
    request->is_done = true;
    PV_EACH_POINTER(pointer, location, layout, request->address, 1, 0) {
        pv_owner *owner = pv_target_of(pointer, location);
        char *target = pv_read_pointer(location);
        record **link = link_to(location, false);
        if (link) remove_at(link);
        if (!owner) continue;
        if (request->is_out && pointer->kind == PV_TO_ONE) note_original(target, (Type *)pointer->target), request->is_done &= give(target);
        else if (owner->is_native) request->is_done &= add(location, target, 0);
    }
}

static void on_ask(void *context) { ((request *)context)->is_done = link_to(((request *)context)->address, true); }

bool pv_give(char *address, Type *type) { return in_visit(on_give, (request){address, .type = type}); }
bool pv_release(char *address, Type *type) { return in_visit(on_release, (request){address, .type = type}); }
bool pv_place(char *address, char *source, Type *type) { return in_visit(on_place, (request){address, source, .type = type}); }
bool pv_store_for_c(char *address, char *source, Type *type, int64_t is_out) { return in_visit(on_store, (request){address, source, type, .is_out = is_out}); }
void pv_end_destroying(char *original) { in_visit(on_end_destroying, (request){.address = original}); }

/* Gives the object itself, or NULL if it is not ours or has been destroyed. */
char *pv_begin_destroying(char *address, Type *type) {
    request request = {address, .type = type};
    pv_visit(on_begin_destroying, &request);
    return request.is_done ? request.source : NULL;
}

bool pv_is_ours_at(char *address) {
    pv_owner *owner = pv_find_on_any_thread(address, 1);
    return owner && pv_is_ours(owner);
}

PV_UNCHECKED_READS bool pv_would_be_lost(const void *compiled_callee, const void *function, const char *result) {
    pv_owner *owner = compiled_callee == function ? NULL : pv_find_on_any_thread(result, 1);
    return owner && owner->is_native && !in_visit(on_ask, (request){.address = (char *)result});
}
