/* Calls through a function pointer of any signature.
 *
 * On x86-64 and AArch64, integers and floats travel in separate banks of registers, and a callee
 * ignores those that it does not use. So one C call serves every signature that fits in
 * registers, at a tenth of libffi's cost. libffi takes the rest.
 */
#ifndef PV_CALL_H
#define PV_CALL_H

#include <ffi.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if !(defined(__x86_64__) || defined(__aarch64__)) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "pyvtable supports little-endian x86-64 and AArch64 only"
#endif

/* cdef: begin */
#define PV_MAX_PARAMETERS 64

/* Made once for each shape of call, and never freed. */
typedef struct pv_signature pv_signature;

/* Keeps the types, but not the list. Returns NULL when out of memory. */
pv_signature *pv_signature_new(ffi_type *result, ffi_type **parameters, unsigned count);
/* cdef: end */

enum { PV_WORD_REGISTERS = 6, PV_REAL_REGISTERS = 8 };

struct pv_signature {
    ffi_cif cif;
    bool in_registers;
    ffi_cif split_cif; /* for calls out, if `split` names an argument: see call.c */
    int split;
    struct pv_closure *spare; /* these two belong to closure.c */
    size_t closures_made;
    ffi_type *parameters[];
};

/* `result` has room for the result and for at least 8 bytes. */
void pv_call(const pv_signature *signature, void *function, void *result, void **arguments);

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

#endif
