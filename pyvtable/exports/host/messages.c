/* A site's words as text, as Python would show them: see pyvtable/exports/messages.py. */
#define _GNU_SOURCE
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "library.h"

enum { SIGN_WORD = 2, WORDS_OF_WHOLE = 3, MOST_DIGITS = 17, LONGEST_FIXED = 16, MOST_ZEROS = 4 };

static void put_whole(FILE *out, const char *format, const uint64_t *words, bool is_grouped) {
    bool is_negative = words[SIGN_WORD];
    unsigned __int128 magnitude = (unsigned __int128)words[1] << 64 | words[0];
    if (is_negative) magnitude = -magnitude;
    if (format && *format == '0' && !(magnitude >> 64)) /* it has a base's prefix */
        return (void)(fputs(is_negative ? "-" : "", out), fprintf(out, format, (unsigned long long)magnitude));
    if (format && magnitude <= INT64_MAX && (!is_negative || strchr(format, 'd'))) return (void)fprintf(out, format, (long long)words[0]);
    char digits[64] = "", *first = digits + sizeof digits - 1;
    for (int count = 0; magnitude || !count; count++, magnitude /= 10) {
        if (is_grouped && count && count % 3 == 0) *--first = ',';
        *--first = (char)('0' + magnitude % 10);
    }
    fprintf(out, "%s%s", is_negative ? "-" : "", first);
}

/* With no format, the shortest digits that read back as the same number. */
static void put_real(FILE *out, const char *format, const uint64_t *word) {
    double number;
    memcpy(&number, word, sizeof number);
    if (isnan(number)) number = NAN; /* Python shows no sign */
    if (format || !isfinite(number)) return (void)fprintf(out, format ? format : "%f", number);
    char text[32];
    int decimals = -1;
    do snprintf(text, sizeof text, "%.*e", ++decimals, number); while (decimals + 1 < MOST_DIGITS && strtod(text, NULL) != number);
    int exponent = atoi(strchr(text, 'e') + 1);
    if (exponent < -MOST_ZEROS || exponent >= LONGEST_FIXED) fputs(text, out);
    else fprintf(out, "%.*f", decimals > exponent ? decimals - exponent : 1, number);
}

static void put_padded(FILE *out, int width, const char *text) {
    int room = abs(width);
    for (const char *each = text; *each && room; each++) room -= (*each & 0xC0) != 0x80; /* in characters */
    fprintf(out, "%*s%s%*s", width > 0 ? room : 0, "", text, width < 0 ? room : 0, "");
}

/* As repr, but all that is not ASCII stays as it is. */
static void put_quoted(FILE *out, const char *text) {
    char quote = strchr(text, '\'') && !strchr(text, '"') ? '"' : '\'';
    fputc(quote, out);
    for (unsigned char each; (each = (unsigned char)*text); text++) {
        if (each == quote || each == '\\') fprintf(out, "\\%c", each);
        else if (each == '\n' || each == '\r' || each == '\t') fputs(each == '\n' ? "\\n" : each == '\r' ? "\\r" : "\\t", out);
        else fprintf(out, each < ' ' || each == 0x7F ? "\\x%02x" : "%c", each);
    }
    fputc(quote, out);
}

static void put(FILE *out, const pv_piece *piece, const uint64_t *words) {
    switch (piece->kind) {
    case PV_WHOLE: case PV_GROUPED: return put_whole(out, piece->text, words, piece->kind == PV_GROUPED);
    case PV_REAL: return put_real(out, piece->text, words);
    case PV_EITHER_NUMBER:
        return words[0] && !piece->text ? put_whole(out, NULL, words + 1, false) : put_real(out, piece->text, words + 1 + WORDS_OF_WHOLE);
    case PV_TRUTH: return (void)fputs(words[0] ? "True" : "False", out);
    case PV_STRING: return put_padded(out, piece->text ? atoi(piece->text) : 0, words[0] ? (const char *)words[0] : "None");
    case PV_QUOTED: return words[0] ? put_quoted(out, (const char *)words[0]) : (void)fputs("None", out);
    case PV_MESSAGE: return (void)fputs(pv_describe_error((pv_error *)words[0])->message, out);
    case PV_TYPE_NAME: return (void)fputs(pv_describe_error((pv_error *)words[0])->type, out);
    default: fputs(piece->text, out);
    }
}

void *pv_render(const pv_piece *pieces, const uint64_t *words, size_t before) {
    int error_number = errno;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out) return NULL;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), hosts = uselocale(plain);
    while (before--) fputc(0, out);
    for (; pieces->kind != PV_END; pieces++) put(out, pieces, words + pieces->word);
    uselocale(hosts);
    if (plain) freelocale(plain);
    if (ferror(out) | fclose(out)) free(text), text = NULL;
    return errno = error_number, text;
}
