"""Describes the C core to cffi, which builds it as the extension module `pyvtable._core`."""

import re
import sys
from pathlib import Path

from cffi import FFI

ROOT = Path(__file__).parent
IS_WINDOWS = sys.platform == "win32"
HEADERS = [
    "call.h",
    "guard.h",
    "jump.h",
    "closure.h",
    "gate.h",
    "owner.h",
    "frames.h",
    "natives.h",
    "raised.h",
    "numbers.h",
    "pairs.h",
    "compiled.h",
    "container.h",
    "delegate.h",
    "job.h",
    "totals.h",
    "task.h",
    "pool.h",
]  # each after those that it needs

FOREIGN_DECLARATIONS = """
typedef struct _ffi_type {
    size_t size;
    unsigned short alignment;
    unsigned short type;
    struct _ffi_type **elements;
} ffi_type;
extern ffi_type ffi_type_void, ffi_type_float, ffi_type_double, ffi_type_longdouble,
    ffi_type_sint8, ffi_type_sint16, ffi_type_sint32, ffi_type_sint64,
    ffi_type_uint8, ffi_type_uint16, ffi_type_uint32, ffi_type_uint64;
#define FFI_TYPE_STRUCT ...
#define FFI_TYPE_COMPLEX ...

void *malloc(size_t);
void *pv_find_variable(void *, const char *);
void pv_flush_other_threads(void);

typedef struct { uintptr_t origin; ptrdiff_t stride; bool stored; bool required; } pyvtable_column;
typedef struct pyvtable_batch {
    size_t first, count;
    const pyvtable_column *columns;
    void *results;
    void *const *failure;
} pyvtable_batch;
typedef size_t (*pyvtable_kernel)(const pyvtable_batch *);

extern "Python" void pv_first_visit(void);
"""

LOADER_DECLARATIONS = """
void *dlopen(const char *, int);
void *dlsym(void *, const char *);
char *dlerror(void);
"""

# cffi keeps foreign threads' states behind a function that only its own file can see.
GLUE = """
#ifndef _WIN32
#include <dlfcn.h>
#endif
static void pv_first_visit(void);
void pv_adopt_thread(void) { pv_first_visit(); }
"""


def marked_declarations(header: str) -> str:
    """The part of a header that Python sees, so that nothing is declared twice."""
    text = (ROOT / "native" / header).read_text()
    return "".join(re.findall(r"/\* cdef: begin \*/(.*?)/\* cdef: end \*/", text, re.DOTALL))


def files(pattern: str) -> list[str]:
    return sorted(str(path.relative_to(ROOT)) for path in ROOT.glob(pattern))


builder = FFI()
builder.cdef(FOREIGN_DECLARATIONS + "".join(map(marked_declarations, HEADERS)))
builder.cdef(marked_declarations("windows/system.h") if IS_WINDOWS else LOADER_DECLARATIONS)
builder.set_source(
    "pyvtable._core",
    "".join(f'#include "{header}"\n' for header in HEADERS) + GLUE,
    sources=files("native/**/*.c"),
    depends=files("native/**/*.h") + files("pyvtable/include/*.h"),
    include_dirs=["native", "pyvtable/include", *["native/windows"] * IS_WINDOWS],
    libraries=[] if IS_WINDOWS else ["ffi", "dl", "m", "pthread"],
    extra_link_args=["-static"] * IS_WINDOWS,  # so that it needs none of gcc's DLLs
    define_macros=[("_CFFI_NO_LIMITED_API", "")],  # empty, as cffi too may define it
    py_limited_api=False,
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-fwrapv",
        "-fexceptions",  # see native/python/gate.c
        "-ffp-contract=off",
        *(["-DMS_WIN64="] if IS_WINDOWS else ["-fno-plt"]),
        "-fvisibility=hidden",
        "-fno-semantic-interposition",
    ],
)
