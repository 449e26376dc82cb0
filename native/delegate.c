#include "delegate.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "gate.h"
#include "jump.h"
#include "watchdog.h"

enum { INDEX_BITS = 22, CHUNK_BITS = 10, CHUNK = 1 << CHUNK_BITS, HANDLE_MASK = 0x7fffffff };

typedef struct list {
    atomic_size_t length;
    size_t capacity, holes;
    struct list *older; /* once retired */
    uint64_t retired_in;
    _Atomic(pv_listener *) listeners[];
} list;

struct pv_delegate {
    _Alignas(64) _Atomic(list *) list;
    atomic_uint open_handle; /* 0 once closed */
    atomic_int readers[2];
    atomic_uint_fast64_t epoch;
    const pv_signature *signature;
    bool is_multicast;
    uint32_t handle;
    list *retired;
    pv_delegate *next_free;
};

static _Atomic(pv_delegate *) chunks[1 << (INDEX_BITS - CHUNK_BITS)];
static pv_delegate *oldest_free, *newest_free;
static uint32_t made, free_count;

/* The writer's side. */

static pv_delegate *take_entry(void) {
    if (free_count > CHUNK) { /* so a handle comes round again only after half a million others */
        pv_delegate *entry = oldest_free;
        oldest_free = entry->next_free;
        free_count--;
        entry->handle = (entry->handle + (1u << INDEX_BITS)) & HANDLE_MASK;
        return entry;
    }
    uint32_t index = made + 1; /* no handle is 0 */
    if (index >> INDEX_BITS) return NULL;
    if (!chunks[index >> CHUNK_BITS]) {
        pv_delegate *chunk = pv_allocate_for_ever(CHUNK * sizeof *chunk, _Alignof(pv_delegate));
        if (!chunk) return NULL;
        chunks[index >> CHUNK_BITS] = memset(chunk, 0, CHUNK * sizeof *chunk);
    }
    pv_delegate *entry = &chunks[index >> CHUNK_BITS][index % CHUNK];
    entry->handle = made = index;
    return entry;
}

pv_delegate *pv_delegate_new(pv_signature *signature, bool is_multicast) {
    pv_delegate *delegate = take_entry();
    if (!delegate) return NULL;
    delegate->signature = signature;
    delegate->is_multicast = is_multicast;
    delegate->open_handle = delegate->handle;
    return delegate;
}

static void publish(pv_delegate *delegate, list *fresh) {
    list *old = atomic_exchange(&delegate->list, fresh);
    if (!old) return;
    old->retired_in = delegate->epoch;
    old->older = delegate->retired;
    delegate->retired = old;
}

static void append(list *list, pv_listener *listener) {
    listener->position = list->length;
    atomic_store_explicit(&list->listeners[list->length], listener, memory_order_release);
    list->length++;
}

/* Publishes the listeners of `source`, then `extra`, with room for as many again. */
static bool rebuild(pv_delegate *delegate, const list *source, pv_listener *extra) {
    size_t length = source ? source->length : 0;
    size_t capacity = 2 * (source ? length - source->holes : 0) + 2;
    list *fresh = calloc(1, sizeof *fresh + capacity * sizeof *fresh->listeners);
    if (!fresh) return false;
    fresh->capacity = capacity;
    for (size_t i = 0; i < length; i++)
        if (source->listeners[i]) append(fresh, source->listeners[i]);
    if (extra) append(fresh, extra);
    publish(delegate, fresh);
    return true;
}

static void prepare(pv_listener *listener) {
    listener->only_adds_receiver =
        listener->function && listener->signature->in_registers && !listener->payload && listener->slot.offset < 0;
}

bool pv_delegate_add(pv_delegate *delegate, pv_listener *listener) {
    prepare(listener);
    list *list = delegate->list;
    if (!list || list->length == list->capacity) return rebuild(delegate, list, listener);
    append(list, listener);
    return true;
}

bool pv_delegate_bind(pv_delegate *delegate, pv_listener *listener) {
    if (!listener) {
        publish(delegate, NULL);
        return true;
    }
    prepare(listener);
    return rebuild(delegate, NULL, listener);
}

void pv_delegate_remove(pv_delegate *delegate, pv_listener *listener) {
    list *list = delegate->list;
    __atomic_store_n(&listener->is_removed, true, __ATOMIC_SEQ_CST);
    list->listeners[listener->position] = NULL;
    if (2 * ++list->holes > list->length) rebuild(delegate, list, NULL); /* or keep the holes */
}

uint32_t pv_delegate_handle(const pv_delegate *delegate) { return delegate->handle; }
uint64_t pv_delegate_epoch(const pv_delegate *delegate) { return delegate->epoch; }

uint64_t pv_delegate_advance(pv_delegate *delegate) {
    for (int step = 0; step < 2 && !delegate->readers[(delegate->epoch + 1) & 1]; step++)
        delegate->epoch++;
    list **link = &delegate->retired;
    while (*link && (*link)->retired_in + 2 > delegate->epoch) link = &(*link)->older;
    for (list *older; *link; *link = older) {
        older = (*link)->older;
        free(*link);
    }
    return delegate->epoch;
}

void pv_delegate_close(pv_delegate *delegate) {
    delegate->open_handle = 0;
    publish(delegate, NULL);
}

void pv_delegate_free(pv_delegate *delegate) {
    *(free_count++ ? &newest_free->next_free : &oldest_free) = delegate;
    newest_free = delegate;
}

/* The readers' side. */

static void call_listener(const pv_listener *listener, pv_closure *closure, void *result,
                          void **arguments, unsigned count) {
    void *all[PV_MAX_PARAMETERS], **next = all, *function = listener->function;
    if (listener->receiver) *next++ = (void *)&listener->receiver;
    for (unsigned i = 0; i < count; i++) *next++ = arguments[i];
    for (pyvtable_column *part = listener->payload; next < all + listener->signature->cif.nargs; part++)
        *next++ = part->stored ? (void *)part->origin : &part->origin;
    if (listener->slot.offset >= 0) function = pv_slot_read(listener->slot, (char *)listener->receiver);
    if (function) (pv_may_jump() ? pv_call_with_landing : pv_call)(listener->signature, function, result, all);
    else pv_gate_refuse(closure, PV_UNBOUND, result);
}

static bool is_ended(const pv_thread *thread) { return pv_local.exit || pv_ends_broadcast(pv_local.last_kind, thread->broadcasts); }

/* Returns the last listener that failed or was turned away, or NULL. */
static const pv_listener *call_all(const pv_delegate *delegate, const list *list, pv_closure *closure,
                                   void *result, void **arguments) {
    const ffi_cif *cif = &delegate->signature->cif;
    pv_registers registers;
    if (delegate->signature->in_registers) pv_load_registers(&registers, cif, arguments);
    const pv_listener *failed = NULL;
    const bool may_jump = pv_may_jump();
    for (size_t i = 0, length = list->length; i < length; i++) {
        const pv_listener *listener = atomic_load_explicit(&list->listeners[i], memory_order_acquire);
        if (!listener || __atomic_load_n(&listener->is_removed, __ATOMIC_RELAXED)) continue;
        const void *identity = (const void *)listener->identity;
        if (__atomic_load_n(&pv_skipping_guards, __ATOMIC_RELAXED) && !pv_guard_admits_part(closure->address, identity)) {
            failed = listener;
            continue;
        }
        uint64_t failures = __atomic_load_n(&pv_failures, __ATOMIC_RELAXED);
        if (listener->only_adds_receiver && !may_jump)
            pv_call_registers(&registers, listener->receiver, cif->rtype, listener->function, result);
        else if (!listener->function && listener->slot.offset < 0) pv_gate_listen(listener, result, arguments);
        else call_listener(listener, closure, result, arguments, cif->nargs);
        if (__atomic_load_n(&pv_failures, __ATOMIC_RELAXED) == failures) continue;
        if (!pv_guard_failed_since(failures)) continue;
        pv_guard_fail_part(closure->address, identity);
        failed = listener;
        if (is_ended(pv_local.thread)) break;
    }
    return failed;
}

static void run(const pv_delegate *delegate, pv_closure *closure, void *result, void **arguments) {
    const list *list = delegate->list;
    if (!list) {
        if (!delegate->is_multicast) pv_gate_refuse(closure, PV_UNBOUND, result);
        return;
    }
    /* Through its own address, a delegate can be its own listener. */
    pv_thread *thread = pv_this_thread();
    pv_descent descent = pv_descend(thread);
    if (descent != PV_GO_ON) {
        if (descent == PV_STOPPED) pv_closure_return_error(closure, result);
        else pv_gate_refuse(closure, PV_TOO_DEEP, result);
        return;
    }
    uint64_t before = __atomic_load_n(&pv_failures, __ATOMIC_RELAXED);
    thread->broadcasts += delegate->is_multicast;
    const pv_listener *failed = call_all(delegate, list, closure, result, arguments);
    bool groups = failed && delegate->is_multicast && !is_ended(thread);
    thread->broadcasts -= delegate->is_multicast;
    if (!failed) return;
    if (failed->error) memcpy(result, failed->error, sizeof *failed->error);
    else pv_closure_return_error(closure, result);
    if (groups && pv_guard_has_exception_since(before)) pv_gate_group(before);
}

/* `expected` is the delegate's signature, where a wrong handle could name another's. */
static void fire(uintptr_t handle, const pv_signature *expected, pv_closure *closure, void *result,
                 void **arguments) {
    uint32_t index = handle & ((1u << INDEX_BITS) - 1);
    pv_delegate *chunk = chunks[index >> CHUNK_BITS];
    bool is_open = false;
    if (chunk && handle) {
        pv_delegate *delegate = &chunk[index % CHUNK];
        atomic_int *readers = &delegate->readers[delegate->epoch & 1];
        ++*readers;
        is_open = delegate->open_handle == handle && delegate->signature == expected;
        if (is_open) run(delegate, closure, result, arguments);
        --*readers;
    }
    if (!is_open) pv_gate_refuse(closure, PV_UNKNOWN_DELEGATE, result);
}

void pv_delegate_fire(pv_closure *closure, void *result, void **arguments) {
    uintptr_t handle = (uintptr_t)__atomic_load_n(&closure->context, __ATOMIC_RELAXED);
    fire(handle, closure->signature, closure, result, arguments);
}

void pv_delegate_fire_by_userdata(pv_closure *closure, void *result, void **arguments) {
    void *others[PV_MAX_PARAMETERS];
    unsigned position = closure->userdata_position;
    for (unsigned i = 0; i + 1 < closure->signature->cif.nargs; i++) others[i] = arguments[i + (i >= position)];
    const pv_signature *expected = __atomic_load_n(&closure->context, __ATOMIC_RELAXED);
    fire(*(uintptr_t *)arguments[position], expected, closure, result, others);
}
