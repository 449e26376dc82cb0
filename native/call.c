#include "call.h"

#include <stdlib.h>

#include "system.h"

#if defined(__x86_64__) && !defined(_WIN32)
#define PV_X86_64 true
#else
#define PV_X86_64 false
#endif

/* Whether each integer that gets no register takes a word of the stack. Apple's ABI packs them. */
#ifdef __APPLE__
#define STACKS_WORDS false
#else
#define STACKS_WORDS true
#endif
#define MOST_WORDS 22

static bool is_scalar(const ffi_type *type) { return type->type != FFI_TYPE_STRUCT && type->size <= 8; }

/* Whether all are scalars, with the floats in registers and no more than `most_words` others. */
static bool has_only_scalars(const ffi_cif *cif, unsigned most_words) {
    unsigned reals = 0;
    for (unsigned i = 0; i < cif->nargs; i++) {
        if (!is_scalar(cif->arg_types[i])) return false;
        reals += pv_is_real(cif->arg_types[i]);
    }
    return !PV_WINDOWS && is_scalar(cif->rtype) && reals <= PV_REAL_REGISTERS && cif->nargs - reals <= most_words;
}

/* A bit for each 8 bytes of a small value that hold an integer, and so take an integer register. */
static unsigned integer_words(const ffi_type *type, size_t offset) {
    if (type->type != FFI_TYPE_STRUCT) return pv_is_real(type) ? 0 : 1u << offset / 8;
    unsigned words = 0;
    for (ffi_type **member = type->elements; *member; offset += (*member++)->size) {
        offset += -offset & ((*member)->alignment - 1u);
        words |= integer_words(*member, offset);
    }
    return words;
}

/* On x86-64. A small struct says so by a member that is larger than itself. */
static bool is_in_memory(const ffi_type *type) {
    return type->type == FFI_TYPE_STRUCT && (type->size > 16 || type->elements[0]->size > type->size);
}

static bool is_in_registers(const ffi_type *type) { return is_scalar(type) || (PV_X86_64 && type->type == FFI_TYPE_STRUCT && !is_in_memory(type)); }

/* A struct of 16 bytes whose last 8 are padding takes one register. libffi's closures count two. */
static ffi_type *without_padding(ffi_type *type) {
    static ffi_type *word[] = {&ffi_type_uint64, NULL}, *real[] = {&ffi_type_double, NULL};
    static ffi_type halves[] = {{8, 8, FFI_TYPE_STRUCT, word}, {8, 8, FFI_TYPE_STRUCT, real}};
    return type->size > 8 && !type->elements[1] ? &halves[pv_is_real(type->elements[0])] : type;
}

/* On x86-64, libffi 3.4.4 overwrites the first float argument when a struct of an integer word and
 * a float word takes the last integer register. We pass that struct as its two words, which is the
 * same to the callee. Returns its position, or -1. It also trims those that get registers. */
static int assign_registers(const ffi_type *result, ffi_type **types, unsigned count) {
    unsigned words = PV_X86_64 && is_in_memory(result), reals = 0;
    int split = -1;
    for (unsigned i = 0; PV_X86_64 && i < count; i++) {
        if (!is_in_registers(types[i])) continue;
        ffi_type *type = without_padding(types[i]);
        unsigned mask = integer_words(type, 0), own_words = (mask & 1) + (mask >> 1);
        unsigned own_reals = (type->size > 8 ? 2 : 1) - own_words;
        if (words + own_words > PV_WORD_REGISTERS || reals + own_reals > PV_REAL_REGISTERS) continue;
        words += own_words, reals += own_reals, types[i] = type;
        if (words == PV_WORD_REGISTERS && mask == 1 && own_reals) split = (int)i;
    }
    return split;
}

#ifdef _WIN32
static int plan_moves(pv_signature *signature) {
    const ffi_cif *cif = &signature->cif;
    if (!pv_fits_word(cif->rtype) || cif->nargs > sizeof signature->moves / sizeof *signature->moves) return -1;
    signature->result_words = !pv_is_real(cif->rtype);
    for (unsigned i = 0; i < cif->nargs; i++) {
        if (!pv_fits_word(cif->arg_types[i])) return -1;
        signature->moves[i] = (struct pv_move){i, 0, cif->arg_types[i]->size, pv_is_signed(cif->arg_types[i]), i};
    }
    return (int)cif->nargs;
}
#else
static int plan_moves(pv_signature *signature) {
    const ffi_cif *cif = &signature->cif;
    unsigned words = 0, reals = 0;
    if (!is_in_registers(cif->rtype)) return -1;
    signature->result_words = integer_words(cif->rtype, 0);
    if (cif->rtype->size <= 8) signature->result_words *= 3;
    for (unsigned i = 0; i < cif->nargs; i++) {
        const ffi_type *type = cif->arg_types[i];
        if (!is_in_registers(type)) return -1;
        for (unsigned offset = 0; offset < type->size; offset += 8) {
            bool is_word = integer_words(type, 0) >> offset / 8 & 1;
            if (is_word ? words == PV_WORD_REGISTERS : reals == PV_REAL_REGISTERS) return -1;
            signature->moves[words + reals] = (struct pv_move){i, offset, type->size - offset < 8 ? type->size - offset : 8,
                                                               pv_is_signed(type), is_word ? words : PV_WORD_REGISTERS + reals};
            words += is_word, reals += !is_word;
        }
    }
    return (int)(words + reals);
}
#endif

static bool prepare_split(pv_signature *signature) {
    const ffi_cif *cif = &signature->cif;
    ffi_type **types = signature->parameters + cif->nargs, **next = types;
    for (unsigned i = 0; i < cif->nargs; i++) {
        bool split = (int)i == signature->split;
        *next++ = split ? &ffi_type_uint64 : cif->arg_types[i];
        if (split) *next++ = cif->arg_types[i]->size == 12 ? &ffi_type_float : &ffi_type_double;
    }
    return !ffi_prep_cif(&signature->split_cif, FFI_DEFAULT_ABI, cif->nargs + 1, cif->rtype, types);
}

pv_signature *pv_signature_new(ffi_type *result, ffi_type **parameters, unsigned count, unsigned declared) {
    pv_signature *signature = calloc(1, sizeof *signature + (2 * count + 1) * sizeof *parameters);
    if (!signature) return NULL;
    for (unsigned i = 0; i < count; i++) signature->parameters[i] = parameters[i];
    signature->split = assign_registers(result, signature->parameters, count);
    if (declared < count) {
        signature->move_count = signature->split = -1;
        if (!ffi_prep_cif_var(&signature->cif, FFI_DEFAULT_ABI, declared, count, result, signature->parameters)) return signature;
    } else if (!ffi_prep_cif(&signature->cif, FFI_DEFAULT_ABI, count, result, signature->parameters)) {
        signature->in_registers = has_only_scalars(&signature->cif, PV_WORD_REGISTERS);
        signature->fits_words = STACKS_WORDS && has_only_scalars(&signature->cif, MOST_WORDS);
        for (unsigned i = 0; i < count; i++) signature->words += !pv_is_real(parameters[i]);
        signature->move_count = plan_moves(signature);
        if (signature->split < 0 || prepare_split(signature)) return signature;
    }
    free(signature);
    return NULL;
}

static void call_through_libffi(const pv_signature *signature, void *function, void *result, void **arguments) {
    /* A copy, because libffi redirects the entries of large structs to its own stack. */
    void *copy[PV_MAX_PARAMETERS + 1], **next = copy;
    for (unsigned i = 0; i < signature->cif.nargs; i++) {
        *next++ = arguments[i];
        if ((int)i == signature->split) *next++ = (char *)arguments[i] + 8;
    }
    const ffi_cif *cif = signature->split < 0 ? &signature->cif : &signature->split_cif;
    ffi_call((ffi_cif *)cif, FFI_FN(function), result, copy);
}

#ifdef __x86_64__
#define ALL_WORDS PV_ALL_REGISTERS
#else
#define FOUR_WORDS uint64_t, uint64_t, uint64_t, uint64_t
#define ALL_WORDS PV_ALL_REGISTERS, FOUR_WORDS, FOUR_WORDS, FOUR_WORDS, FOUR_WORDS
#endif

/* A few arrays are more words than there are registers. The callee ignores those that it does not take. */
PV_ERASED_CALL static uint64_t call_with_stack(const ffi_cif *cif, void *function, void **arguments) {
    uint64_t w[MOST_WORDS];
    pv_register r[PV_REAL_REGISTERS] = {{0}};
#pragma GCC unroll 22
    for (int i = 0; i < MOST_WORDS; i++) w[i] = 0;
    for (unsigned i = 0, words = 0, reals = 0; i < cif->nargs; i++)
        *(pv_is_real(cif->arg_types[i]) ? &r[reals++].word : &w[words++]) = pv_widen(cif->arg_types[i], arguments[i]);
#define CALL_GIVING(Result)                                                                                              \
    ((Result(*)(ALL_WORDS))function)(w[0], w[1], w[2], w[3], w[4], w[5], r[0].real, r[1].real, r[2].real, r[3].real,     \
                                     r[4].real, r[5].real, r[6].real, r[7].real, w[6], w[7], w[8], w[9], w[10], w[11],  \
                                     w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21])
    return pv_is_real(cif->rtype) ? (pv_register){.real = CALL_GIVING(double)}.word : CALL_GIVING(uint64_t);
}

static void call_with_moves(const pv_signature *signature, void *function, uint64_t *result, void **arguments) {
    pv_register_file registers;
    pv_clear_registers(registers);
    for (const struct pv_move *move = signature->moves; move < signature->moves + signature->move_count; move++)
        registers[move->place].word = pv_load_bytes((const char *)arguments[move->argument] + move->offset, move->size, move->is_signed);
    pv_call_with(signature, function, result, registers);
}

void pv_call(const pv_signature *signature, void *function, void *result, void **arguments) {
    uint64_t words[2] = {0};
    if (signature->move_count >= 0) call_with_moves(signature, function, words, arguments);
    else if (signature->fits_words) words[0] = call_with_stack(&signature->cif, function, arguments);
    else return call_through_libffi(signature, function, result, arguments);
    const ffi_type *type = signature->cif.rtype;
    if (type->type == FFI_TYPE_VOID) return;
    if (type->size < 8 && type->type != FFI_TYPE_STRUCT) words[0] = pv_load_bytes((char *)words, (unsigned)type->size, pv_is_signed(type));
    memcpy(result, words, 8);
    if (type->size > 8) memcpy((char *)result + 8, &words[1], type->size == 16 ? 8 : type->size - 8);
}
