/* Microsoft's x64 calling convention.
 *
 * Each argument is one word. The first four go in rcx, rdx, r8 and r9, or for floats in xmm0 to xmm3,
 * and the caller leaves room for them below the rest. We fill both banks, as a variadic callee needs.
 * The assembly carries unwind data, because Windows' longjmp walks the frames that it passes.
 */
#ifdef _WIN32
#include "../call.h"

#define SCALAR(name, T, code) ffi_type ffi_type_##name = {sizeof(T), sizeof(T), FFI_TYPE_##code, NULL}
SCALAR(void, char, VOID);
SCALAR(float, float, FLOAT);
SCALAR(double, double, DOUBLE);
SCALAR(longdouble, double, DOUBLE);
SCALAR(sint8, int8_t, SINT8);
SCALAR(sint16, int16_t, SINT16);
SCALAR(sint32, int32_t, SINT32);
SCALAR(sint64, int64_t, SINT64);
SCALAR(uint8, uint8_t, UINT8);
SCALAR(uint16, uint16_t, UINT16);
SCALAR(uint32, uint32_t, UINT32);
SCALAR(uint64, uint64_t, UINT64);

int ffi_prep_cif(ffi_cif *cif, int abi, unsigned count, ffi_type *result, ffi_type **parameters) {
    *cif = (ffi_cif){count, parameters, result};
    return (void)abi, 0;
}

__asm__(".text\n.globl pv_call_words\n.seh_proc pv_call_words\npv_call_words:\n"
        "push %rbp\n.seh_pushreg %rbp\n"
        "mov %rsp, %rbp\n.seh_setframe %rbp, 0\n.seh_endprologue\n"
        "mov %r9, 16(%rbp)\n"
        "lea 47(,%r8,8), %rax\nand $-16, %rax\nsub %rax, %rsp\n" /* less than a page, so it needs no probe */
        "jmp 2f\n"
        "1: dec %r8\nmov (%rdx,%r8,8), %rax\nmov %rax, (%rsp,%r8,8)\n"
        "2: cmp $4, %r8\nja 1b\n"
        "mov %rcx, %rax\n"
        "mov (%rdx), %rcx\nmov 16(%rdx), %r8\nmov 24(%rdx), %r9\nmov 8(%rdx), %rdx\n"
        "movq %rcx, %xmm0\nmovq %rdx, %xmm1\nmovq %r8, %xmm2\nmovq %r9, %xmm3\n"
        "call *%rax\n"
        "mov 16(%rbp), %rcx\nmov %rax, (%rcx)\nmovq %xmm0, 8(%rcx)\n"
        "lea (%rbp), %rsp\npop %rbp\nret\n.seh_endproc");

static size_t room_for(const ffi_type *type) { return pv_fits_word(type) ? 0 : (type->size + 15) & -(size_t)16; }

void ffi_call(ffi_cif *cif, void *function, void *result, void **arguments) {
    uint64_t words[PV_MAX_PARAMETERS + 1], *next = words, returned[2];
    size_t size = 16;
    for (unsigned i = 0; i < cif->nargs; i++) size += room_for(cif->arg_types[i]);
    _Alignas(16) char copies[size];
    char *copy = copies;
    if (!pv_fits_word(cif->rtype)) *next++ = (uintptr_t)result;
    for (unsigned i = 0; i < cif->nargs; i++) {
        const ffi_type *type = cif->arg_types[i];
        *next++ = pv_fits_word(type) ? pv_load_bytes(arguments[i], (unsigned)type->size, pv_is_signed(type))
                                     : (uintptr_t)memcpy(copy, arguments[i], type->size);
        copy += room_for(type);
    }
    pv_call_words(function, words, (size_t)(next - words), returned);
    if (cif->rtype->type == FFI_TYPE_VOID || !pv_fits_word(cif->rtype)) return;
    uint64_t word = pv_widen(cif->rtype, &returned[pv_is_real(cif->rtype)]);
    memcpy(result, &word, sizeof word);
}

/* `words` are all the caller's arguments in a row, and `reals` are xmm0 to xmm3. */
uint64_t pv_run_closure(ffi_closure *closure, uint64_t *words, double *reals) {
    ffi_cif *cif = closure->cif;
    void *arguments[PV_MAX_PARAMETERS];
    uint64_t result = 0;
    bool is_through_pointer = !pv_fits_word(cif->rtype);
    for (unsigned i = 0, place = is_through_pointer; i < cif->nargs; i++, place++) {
        const ffi_type *type = cif->arg_types[i];
        arguments[i] = !pv_fits_word(type) ? (void *)words[place] : pv_is_real(type) && place < 4 ? (void *)&reals[place] : &words[place];
    }
    closure->handler(cif, is_through_pointer ? (void *)words[0] : &result, arguments, closure->context);
    return is_through_pointer ? words[0] : result;
}

void pv_enter_closure(void); /* which is in rax */
__asm__(".text\n.globl pv_enter_closure\n.seh_proc pv_enter_closure\npv_enter_closure:\n"
        "sub $72, %rsp\n.seh_stackalloc 72\n.seh_endprologue\n"
        "mov %rcx, 80(%rsp)\nmov %rdx, 88(%rsp)\nmov %r8, 96(%rsp)\nmov %r9, 104(%rsp)\n"
        "movq %xmm0, 32(%rsp)\nmovq %xmm1, 40(%rsp)\nmovq %xmm2, 48(%rsp)\nmovq %xmm3, 56(%rsp)\n"
        "mov %rax, %rcx\nlea 80(%rsp), %rdx\nlea 32(%rsp), %r8\n"
        "call pv_run_closure\n"
        "movq %rax, %xmm0\n"
        "add $72, %rsp\nret\n.seh_endproc");

int ffi_prep_closure_loc(ffi_closure *closure, ffi_cif *cif, void (*handler)(ffi_cif *, void *, void **, void *), void *context, void *code) {
    /* endbr64; lea rax, [closure]; jmp [closure->entry] */
    *closure = (ffi_closure){{0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x8d, 0x05, 0xf5, 0xff, 0xff, 0xff, 0xff, 0x60, offsetof(ffi_closure, entry)},
                             pv_enter_closure, cif, handler, context};
    return (void)code, 0;
}
#endif
