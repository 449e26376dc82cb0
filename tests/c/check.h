#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)
#define LENGTH(array) (sizeof(array) / sizeof *(array))
