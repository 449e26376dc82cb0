/* Calls through a function pointer of any signature.
 *
 * On x86-64 and AArch64, integers and floats travel in separate banks of registers, and a callee
 * ignores those that it does not use. So one C call serves every signature that fits in
 * registers, small structs included on x86-64, at a tenth of libffi's cost. libffi takes the rest.
 * Windows has one row of words instead: see windows/convention.c.
 */
#ifndef PV_CALL_H
#define PV_CALL_H

#if defined(__APPLE__) && !__has_include(<ffi.h>)
#include <ffi/ffi.h>
#else
#include <ffi.h>
#endif
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if !(defined(__x86_64__) || defined(__aarch64__)) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "pyvtable supports little-endian x86-64 and AArch64 only"
#endif

/* cdef: begin */
#define PV_MAX_PARAMETERS 64

/* Made once for each shape of call, and never freed. */
typedef struct pv_signature pv_signature;

/* Keeps the types, but not the list. Returns NULL when out of memory. `declared` is `count`, but for
 * a variadic call where the extra arguments travel differently, as on Apple's arm64. */
pv_signature *pv_signature_new(ffi_type *result, ffi_type **parameters, unsigned count, unsigned declared);

/* Where an object's function is: `offset` bytes into it, or `entry` bytes into the table that
 * it points to there. Either is -1 for none. */
typedef struct {
    ptrdiff_t offset, entry;
} pv_slot;
/* cdef: end */

static inline void *pv_slot_read(pv_slot slot, const char *self) {
    char *word = NULL;
    if (self) memcpy(&word, self + slot.offset, sizeof word);
    return word && slot.entry >= 0 ? *(void **)(word + slot.entry) : word;
}

enum { PV_WORD_REGISTERS = 6, PV_REAL_REGISTERS = 8 };

struct pv_signature {
    ffi_cif cif;
    bool in_registers;
    bool fits_words; /* it has only scalars, so few that a call out needs no libffi for the stack */
    ffi_cif split_cif; /* for calls out, if `split` names an argument: see call.c */
    int split;
    struct pv_move { /* of up to 8 bytes into a register, for a call out that needs no stack */
        uint8_t argument, offset, size, is_signed, place;
    } moves[PV_WORD_REGISTERS + PV_REAL_REGISTERS];
    int move_count;              /* or -1 */
    unsigned result_words;       /* a bit for each 8 bytes of the result that come in an integer register */
    unsigned words;              /* how many arguments are not floats */
    struct pv_closure *spare;    /* these two belong to closure.c */
    size_t closures_made;
    struct pv_closure *guarded;  /* see jump.c */
    ffi_type *parameters[];
};

/* `result` has room for the result and for at least 8 bytes. */
void pv_call(const pv_signature *signature, void *function, void *result, void **arguments);

/* On x86-64 a variadic callee reads its float registers only if told to, and others ignore that. */
#ifdef __x86_64__
#define PV_ALL_REGISTERS uint64_t, ...
#else
#define PV_ALL_REGISTERS \
    uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, double, double, double, double, double, double, double, double
#endif

/* Calling through another type is the point here, so the sanitizer must not object. */
#ifdef __clang__
#define PV_ERASED_CALL __attribute__((no_sanitize("function")))
#else
#define PV_ERASED_CALL
#endif

static inline bool pv_is_real(const ffi_type *type) {
    return type->type == FFI_TYPE_FLOAT || type->type == FFI_TYPE_DOUBLE;
}

static inline bool pv_is_signed(const ffi_type *type) {
    return type->type == FFI_TYPE_SINT8 || type->type == FFI_TYPE_SINT16 ||
           type->type == FFI_TYPE_SINT32 || type->type == FFI_TYPE_SINT64;
}

/* A scalar as a register holds it: integers extended, floats as their bits. */
static inline uint64_t pv_widen(const ffi_type *type, const void *value) {
#define PV_WIDEN(T) { T narrow; memcpy(&narrow, value, sizeof narrow); return (uint64_t)narrow; }
    switch (type->type) {
    case FFI_TYPE_SINT8: PV_WIDEN(int8_t)
    case FFI_TYPE_UINT8: PV_WIDEN(uint8_t)
    case FFI_TYPE_SINT16: PV_WIDEN(int16_t)
    case FFI_TYPE_UINT16: PV_WIDEN(uint16_t)
    case FFI_TYPE_SINT32: PV_WIDEN(int32_t)
    case FFI_TYPE_UINT32:
    case FFI_TYPE_FLOAT: PV_WIDEN(uint32_t)
    default: PV_WIDEN(uint64_t)
    }
#undef PV_WIDEN
}

/* The arguments of a signature that is `in_registers`. words[0] is room for one more in front. */
typedef struct {
    uint64_t words[1 + PV_WORD_REGISTERS];
    double reals[PV_REAL_REGISTERS];
} pv_registers;

static inline void pv_load_registers(pv_registers *registers, const ffi_cif *cif, void **arguments) {
    memset(registers->words, 0, sizeof registers->words);
    memset(registers->reals, 0, sizeof registers->reals);
    for (unsigned i = 0, words = 1, reals = 0; i < cif->nargs; i++) {
        uint64_t bits = pv_widen(cif->arg_types[i], arguments[i]);
        if (pv_is_real(cif->arg_types[i])) memcpy(&registers->reals[reals++], &bits, sizeof bits);
        else registers->words[words++] = bits;
    }
}

/* Up to 8 bytes, extended. */
static inline uint64_t pv_load_bytes(const char *value, unsigned size, bool is_signed) {
    uint64_t word = 0;
    if (size == 8) return memcpy(&word, value, 8), word;
    if (size == 4) memcpy(&word, value, 4);
    else for (unsigned i = 0; i < size; i++) word |= (uint64_t)(uint8_t)value[i] << 8 * i;
    return is_signed ? (uint64_t)((int64_t)(word << (64 - 8 * size)) >> (64 - 8 * size)) : word;
}

/* The arguments of a signature that has `moves`, each in its `place`. */
typedef union { uint64_t word; double real; } pv_register;
typedef pv_register pv_register_file[PV_WORD_REGISTERS + PV_REAL_REGISTERS];

static inline void pv_clear_registers(pv_register_file r) {
#pragma GCC unroll 14
    for (int i = 0; i < PV_WORD_REGISTERS + PV_REAL_REGISTERS; i++) r[i].word = 0;
}

/* `result` has room for 16 bytes. Those past the result's size mean nothing. */
PV_ERASED_CALL static inline __attribute__((always_inline)) void pv_call_with(const pv_signature *signature, void *function,
                                                                            uint64_t *result, const pv_register_file r) {
#ifdef _WIN32
    pv_call_words(function, r, (size_t)signature->move_count, result);
    if (!signature->result_words) result[0] = result[1];
#else
#define PV_CALL(First, Second) {                                                                                      \
        typedef struct { First first; Second second; } Both;                                                          \
        Both both = ((Both(*)(PV_ALL_REGISTERS))function)(                                                            \
            r[0].word, r[1].word, r[2].word, r[3].word, r[4].word, r[5].word, r[6].real, r[7].real, r[8].real,        \
            r[9].real, r[10].real, r[11].real, r[12].real, r[13].real);                                               \
        memcpy(&result[0], &both.first, 8), memcpy(&result[1], &both.second, 8);                                      \
    }
    if (__builtin_expect(signature->result_words == 3, 1)) PV_CALL(uint64_t, uint64_t)
    else if (signature->result_words == 0) PV_CALL(double, double)
    else if (signature->result_words == 1) PV_CALL(uint64_t, double)
    else PV_CALL(double, uint64_t)
#undef PV_CALL
#endif
}

/* The same, for one to three integer registers and a result in one. */
PV_ERASED_CALL static inline __attribute__((always_inline)) uint64_t pv_call_with_words(void *function, const pv_register_file r, int count) {
#ifdef __x86_64__
    uint64_t (*callee)(uint64_t, ...) = function;
    return count == 1 ? callee(r[0].word) : count == 2 ? callee(r[0].word, r[1].word) : callee(r[0].word, r[1].word, r[2].word);
#else
    return (void)count, ((uint64_t(*)(uint64_t, uint64_t, uint64_t))function)(r[0].word, r[1].word, r[2].word);
#endif
}

/* Calls with `first` ahead of the others, unless it is 0. */
PV_ERASED_CALL static inline void pv_call_registers(pv_registers *registers, uintptr_t first,
                                                    const ffi_type *type, void *function, void *result) {
    const uint64_t *w = registers->words + !first;
    const double *r = registers->reals;
    registers->words[0] = first;
#define PV_CALL(T) \
    ((T(*)(PV_ALL_REGISTERS))function)(w[0], w[1], w[2], w[3], w[4], w[5], r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7])
    if (type->type == FFI_TYPE_VOID) {
        PV_CALL(void);
    } else if (pv_is_real(type)) {
        double real = PV_CALL(double);
        memcpy(result, &real, sizeof real);
    } else {
        uint64_t word = PV_CALL(uint64_t);
        word = pv_widen(type, &word);
        memcpy(result, &word, sizeof word);
    }
#undef PV_CALL
}

#endif
