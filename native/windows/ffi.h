/* The part of libffi's interface that the core uses. Windows has no libffi, and its one calling
 * convention is simple enough to do without: see convention.c. */
#ifndef PV_WINDOWS_FFI_H
#define PV_WINDOWS_FFI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FFI_TYPE_VOID, FFI_TYPE_FLOAT, FFI_TYPE_DOUBLE, FFI_TYPE_LONGDOUBLE, FFI_TYPE_UINT8, FFI_TYPE_SINT8, FFI_TYPE_UINT16,
    FFI_TYPE_SINT16, FFI_TYPE_UINT32, FFI_TYPE_SINT32, FFI_TYPE_UINT64, FFI_TYPE_SINT64, FFI_TYPE_STRUCT, FFI_TYPE_COMPLEX,
};

typedef struct _ffi_type {
    size_t size;
    unsigned short alignment, type;
    struct _ffi_type **elements;
} ffi_type;

extern ffi_type ffi_type_void, ffi_type_float, ffi_type_double, ffi_type_longdouble, ffi_type_sint8, ffi_type_sint16, ffi_type_sint32,
    ffi_type_sint64, ffi_type_uint8, ffi_type_uint16, ffi_type_uint32, ffi_type_uint64;

typedef struct {
    unsigned nargs;
    ffi_type **arg_types, *rtype;
} ffi_cif;

typedef struct {
    uint8_t code[24];
    void (*entry)(void);
    ffi_cif *cif;
    void (*handler)(ffi_cif *, void *result, void **arguments, void *context);
    void *context;
} ffi_closure;

#define FFI_DEFAULT_ABI 0
#define FFI_FN(function) (function)

int ffi_prep_cif(ffi_cif *cif, int abi, unsigned count, ffi_type *result, ffi_type **parameters);
#define ffi_prep_cif_var(cif, abi, declared, ...) ffi_prep_cif(cif, abi, __VA_ARGS__)
void ffi_call(ffi_cif *cif, void *function, void *result, void **arguments);
int ffi_prep_closure_loc(ffi_closure *closure, ffi_cif *cif, void (*handler)(ffi_cif *, void *, void **, void *), void *context, void *code);

/* Any other value is passed as the address of a copy, and returned through a first argument. */
static inline bool pv_fits_word(const ffi_type *type) { return type->size <= 8 && !(type->size & (type->size - 1)); }

/* Calls with `count` words, of which at least four can be read. Gives rax and xmm0. */
void pv_call_words(void *function, const void *words, size_t count, uint64_t returned[2]);

#endif
