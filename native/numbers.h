/* Arithmetic for compiled code that is too long to repeat at each use. */
#ifndef PV_NUMBERS_H
#define PV_NUMBERS_H

#include <stdint.h>

/* cdef: begin */
/* The quotient of two 128-bit magnitudes, rounded once. The divisor is not zero. */
double pv_quotient(uint64_t dividend_low, uint64_t dividend_high, uint64_t divisor_low, uint64_t divisor_high);

/* Python's `round(number, digits)`: the decimal nearest to its exact value, with ties to even. */
double pv_round_to(double number, int64_t digits);

/* The routines that LLVM calls for 128-bit integers, by its name for them; or NULL. */
void *pv_wide_routine(const char *name);

double pv_read_long_double(const char *location);
void pv_write_long_double(char *location, double value);
/* cdef: end */

#endif
