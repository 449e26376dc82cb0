#define __USE_MINGW_ANSI_STDIO 1 /* Microsoft's printf rounds ties away from zero */
#include "numbers.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 wide;

double pv_quotient(uint64_t dividend_low, uint64_t dividend_high, uint64_t divisor_low, uint64_t divisor_high) {
    wide dividend = (wide)dividend_high << 64 | dividend_low, divisor = (wide)divisor_high << 64 | divisor_low;
    wide digits = dividend / divisor, rest = dividend % divisor;
    int scale = 0;
    for (; dividend && !(digits >> 55); scale--) {
        bool carries = rest >= divisor - rest;
        rest = carries ? rest - (divisor - rest) : 2 * rest;
        digits = 2 * digits + carries;
    }
    return ldexp((double)(digits | (rest != 0)), scale);
}

/* Left of the point, from all the digits of the whole part. */
static double round_to_tens(double number, int zeros) {
    char text[330] = "0";
    double whole = trunc(fabs(number));
    int kept = 1 + snprintf(text + 1, sizeof text - 1, "%.0f", whole) - zeros;
    if (kept < 1) return copysign(0, number);
    bool is_past_half = whole != fabs(number) || text[kept + 1 + strspn(text + kept + 1, "0")];
    if (text[kept] > '5' || (text[kept] == '5' && (is_past_half || text[kept - 1] & 1)))
        for (int i = kept - 1; ++text[i] > '9'; i--) text[i] = '0';
    memset(text + kept, '0', (size_t)zeros);
    return copysign(strtod(text, NULL), number);
}

double pv_round_to(double number, int64_t digits) {
    if (!isfinite(number) || digits > 323) return number;
    if (digits < 0) return digits < -308 ? copysign(0, number) : round_to_tens(number, (int)-digits);
    double scale = 1;
    for (int i = 0; i < digits && i < 22; i++) scale *= 10;
    double scaled = number * scale, nearest = rint(scaled);
    /* The product's own rounding matters only where it has made a tie. */
    if (digits <= 22 && fabs(scaled) < 0x1p51 && fabs(scaled - nearest) != 0.5) return nearest / scale;
    char text[650];
    snprintf(text, sizeof text, "%.*f", (int)digits, number);
    return strtod(text, NULL);
}

static wide divide(wide dividend, wide divisor) { return dividend / divisor; }
static wide remainder_of(wide dividend, wide divisor) { return dividend % divisor; }
static double from_signed(__int128 number) { return (double)number; }
static double from_unsigned(wide number) { return (double)number; }

void *pv_wide_routine(const char *name) {
    static const struct { const char *name; void *routine; } known[] = {
        {"__udivti3", divide}, {"__umodti3", remainder_of}, {"__floattidf", from_signed}, {"__floatuntidf", from_unsigned},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(name, known[i].name)) return known[i].routine;
    return NULL;
}

double pv_read_long_double(const char *location) {
    long double real;
    return memcpy(&real, location, sizeof real), (double)real;
}

void pv_write_long_double(char *location, double value) {
    long double real = value;
    memset(location, 0, sizeof real);
    memcpy(location, &real, LDBL_MANT_DIG == 64 ? 10 : sizeof real); /* the rest is padding */
}
