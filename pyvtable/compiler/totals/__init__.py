"""`accumulate`: a kernel that notes its additions to shared memory, for native/totals.h to fold."""
