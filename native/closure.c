#include "closure.h"

#include <stdlib.h>

#include "frames.h"
#include "gate.h"
#include "jump.h"

enum { SMALLEST_SLAB = 64, LARGEST_SLAB = 4096 };

static pv_mutex lock = PV_MUTEX_INITIALIZER;
static pv_closure *oldest_resting, *newest_resting;
static size_t resting;

static void take_lock(void) { pv_lock(&lock); }
static void drop_lock(void) { pv_unlock(&lock); }

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(take_lock, drop_lock, drop_lock); }

PV_NOINLINE static void leave_by_exit(pv_closure *closure, void *result, uint64_t failures) {
    if (closure->never_returns && !pv_guard_failed_since(failures)) pv_gate_refuse(closure, PV_DID_RETURN, result);
    pv_take_exit(closure->address, closure->never_returns);
}

PV_INLINE void enter(pv_closure *closure, void *result, void **arguments) {
    if (PV_UNLIKELY(closure->slot_to_clear >= 0) && *(char **)arguments[0])
        memset(*(char **)arguments[0] + closure->slot_to_clear, 0, sizeof(void *));
    uint64_t failures = __atomic_load_n(&pv_failures, __ATOMIC_RELAXED);
    __atomic_load_n(&closure->handler, __ATOMIC_ACQUIRE)(closure, result, arguments);
    if (pv_may_jump()) leave_by_exit(closure, result, failures);
}

static void enter_from_libffi(ffi_cif *cif, void *result, void **arguments, void *closure) { (void)cif, enter(closure, result, arguments); }

#if PV_MAKES_CODE_PAGES

#define WORDS uint64_t w0, uint64_t w1, uint64_t w2, uint64_t w3, uint64_t w4, pv_closure *closure
#define REGISTERS WORDS, double r0, double r1, double r2, double r3, double r4, double r5, double r6, double r7

/* A narrow value is the start of its register, as the machine is little-endian. */
#define ENTER_FROM_STUB(name, T)                                                          \
    static T name(REGISTERS) {                                                            \
        uint64_t words[] = {w0, w1, w2, w3, w4}, *word = words;                           \
        double reals[] = {r0, r1, r2, r3, r4, r5, r6, r7}, *real = reals;                 \
        void *arguments[PV_WORD_REGISTERS + PV_REAL_REGISTERS];                           \
        const ffi_cif *cif = &closure->signature->cif;                                    \
        for (unsigned i = 0; i < cif->nargs; i++)                                         \
            arguments[i] = pv_is_real(cif->arg_types[i]) ? (void *)real++ : (void *)word++; \
        T result = 0;                                                                     \
        enter(closure, &result, arguments);                                               \
        return result;                                                                    \
    }

ENTER_FROM_STUB(enter_for_word, uint64_t)
ENTER_FROM_STUB(enter_for_real, double)

static uint64_t enter_with_no_reals(WORDS) {
    uint64_t words[] = {w0, w1, w2, w3, w4}, result = 0;
    enter(closure, &result, (void *[]){words, words + 1, words + 2, words + 3, words + 4});
    return result;
}

static uintptr_t choose_entry(const pv_signature *signature) {
    if (pv_is_real(signature->cif.rtype)) return (uintptr_t)enter_for_real;
    return signature->words == signature->cif.nargs ? (uintptr_t)enter_with_no_reals : (uintptr_t)enter_for_word;
}

static void write_stub(char *code, const pv_closure *closure) {
    uintptr_t operands[] = {(uintptr_t)closure, choose_entry(closure->signature)};
#ifdef __x86_64__ /* endbr64; mov r9, [operands[0]]; jmp [operands[1]] */
    static const uint8_t text[24] = {0xf3, 0x0f, 0x1e, 0xfa, 0x4c, 0x8b, 0x0d, 13, 0, 0, 0, 0xff, 0x25, 15};
#else /* ldr x5, operands[0]; ldr x16, operands[1]; br x16 */
    static const uint32_t text[4] = {0x58000085, 0x580000b0, 0xd61f0200};
#endif
    _Static_assert(sizeof text + sizeof operands <= sizeof(ffi_closure), "a stub fits its place");
    memcpy(code, text, sizeof text);
    memcpy(code + sizeof text, operands, sizeof operands);
    __builtin___clear_cache(code, code + sizeof text);
}

static void add_slab(pv_signature *signature) {
    bool of_stubs = signature->in_registers && signature->words < PV_WORD_REGISTERS;
    size_t count = signature->closures_made;
    count = count < SMALLEST_SLAB ? SMALLEST_SLAB : count > LARGEST_SLAB ? LARGEST_SLAB : count;
    size_t size = count * sizeof(ffi_closure);
    ffi_closure *code = pv_map_code(size);
    if (!code) return;
    pv_closure *closures = calloc(count, sizeof *closures);
    bool prepared = closures != NULL;
    for (size_t i = 0; prepared && i < count; i++) {
        closures[i].address = &code[i];
        closures[i].signature = signature;
        closures[i].next = i + 1 < count ? &closures[i + 1] : NULL;
        if (of_stubs) write_stub((char *)&code[i], &closures[i]);
        else prepared = !ffi_prep_closure_loc(&code[i], &signature->cif, enter_from_libffi, &closures[i], &code[i]);
    }
    if (prepared && pv_make_executable(code, size)) {
        signature->spare = closures;
        signature->closures_made += count;
    } else {
        free(closures);
        pv_unmap_code(code, size);
    }
}

#else

static void add_slab(pv_signature *signature) {
    void *code;
    pv_closure *closure = calloc(1, sizeof *closure);
    ffi_closure *writable = closure ? ffi_closure_alloc(sizeof *writable, &code) : NULL;
    if (writable && !ffi_prep_closure_loc(writable, &signature->cif, enter_from_libffi, closure, code)) {
        closure->address = code, closure->signature = signature, signature->spare = closure;
        return;
    }
    if (writable) ffi_closure_free(writable);
    free(closure);
}

#endif

pv_closure *pv_closure_new(pv_signature *signature) {
    take_lock();
    if (!signature->spare) add_slab(signature);
    pv_closure *closure = signature->spare;
    if (closure) signature->spare = closure->next;
    drop_lock();
    if (closure) closure->insistent = closure->never_returns = false, closure->on_error = NULL, closure->slot_to_clear = -1;
    return closure;
}

static void report_late_call(pv_closure *closure, void *result, void **arguments) {
    (void)arguments;
    pv_gate_refuse(closure, PV_RELEASED, result);
}

void pv_closure_release(pv_closure *closure) {
    __atomic_store_n(&closure->handler, report_late_call, __ATOMIC_RELEASE);
    take_lock();
    closure->next = NULL;
    *(newest_resting ? &newest_resting->next : &oldest_resting) = closure;
    newest_resting = closure;
    if (++resting > PV_RESTING_CLOSURES) {
        pv_closure *rested = oldest_resting;
        oldest_resting = rested->next;
        resting--;
        rested->next = rested->signature->spare;
        rested->signature->spare = rested;
    }
    drop_lock();
}

void pv_closure_dispatch(pv_closure *closure, void *result, void **arguments) {
    void *function = pv_slot_read(closure->slot, *(char **)arguments[0]);
    if (!function) return pv_gate_refuse(closure, PV_UNBOUND, result);
    uint64_t failures = __atomic_load_n(&pv_failures, __ATOMIC_RELAXED);
    if (__atomic_load_n(&pv_skipping_guards, __ATOMIC_RELAXED) && !pv_guard_admits(closure->address))
        return pv_closure_return_error(closure, result);
    if (pv_may_jump()) pv_pass_landing_on(closure->address, function);
    pv_thread *thread = pv_this_thread();
    bool is_pythons = pv_local.callee == closure->address, is_compileds = thread->callee == closure->address;
    if (is_pythons) pv_local.callee = function;
    if (is_compileds) __atomic_store_n(&thread->callee, function, __ATOMIC_RELAXED);
    pv_call(closure->signature, function, result, arguments);
    if (is_pythons) pv_local.callee = closure->address;
    if (pv_may_jump()) pv_pass_landing_on(function, closure->address);
    if (__atomic_load_n(&pv_failures, __ATOMIC_RELAXED) != failures && pv_guard_failed_since(failures)) pv_guard_fail(closure->address);
}

void pv_closure_return_error(const pv_closure *closure, void *result) {
    const ffi_type *type = closure->signature->cif.rtype;
    if (type->type == FFI_TYPE_STRUCT || type->type == FFI_TYPE_COMPLEX) memset(result, 0, type->size);
    else if (type->type == FFI_TYPE_LONGDOUBLE) memcpy(result, &(long double){(pv_register){closure->error}.real}, sizeof(long double));
    else if (type->type != FFI_TYPE_VOID) memcpy(result, &closure->error, sizeof closure->error);
}
