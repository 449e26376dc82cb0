"""Binds installed headers, and compares all that is generated with a program that gcc compiles.

As a script it counts what binds, for the eight libraries and, with `--all`, the system's headers.
"""

import collections.abc
import enum
import glob
import inspect
import math
import re
import shlex
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

from support import EMULATOR

import pyvtable as pv

GSL = [f"gsl/{Path(each).name}" for each in sorted(glob.glob("/usr/include/gsl/*.h"))]
LIBRARIES = {
    "sqlite3": {"header": ["sqlite3.h"], "pkg_config": "sqlite3"},
    "zlib": {"header": ["zlib.h"], "pkg_config": "zlib"},
    "expat": {"header": ["expat.h"], "pkg_config": "expat"},
    "libuv": {"header": ["uv.h"], "pkg_config": "libuv"},
    "libjpeg": {"header": ["jpeglib.h", "jerror.h"], "first": ["stdio.h"], "pkg_config": "libjpeg"},
    "Lua": {"header": ["lua.h", "lauxlib.h", "lualib.h"], "pkg_config": "lua5.4"},
    "GLib": {"header": ["glib.h"], "pkg_config": "glib-2.0"},
    "GSL": {"header": GSL, "pkg_config": "gsl"},
}
SYSTEM = [
    "stdio.h",
    "stdlib.h",
    "math.h",
    "complex.h",
    "signal.h",
    "pthread.h",
    "errno.h",
    "fenv.h",
    "dirent.h",
    "termios.h",
    "stdint.h",
    "float.h",
    "sys/stat.h",
    "sys/socket.h",
    "sys/mman.h",
    "sys/epoll.h",
    "sys/inotify.h",
    "sys/resource.h",
    "netinet/ip.h",
    "netinet/tcp.h",
    "regex.h",
    "linux/input.h",
    "linux/perf_event.h",
    "linux/usb/ch9.h",
    "linux/bpf.h",
]

PROGRAM = """
static void pv_text(const char *text, unsigned long size) {
    while (size--) __builtin_printf("%%02x", (unsigned char)*text++);
    __builtin_printf("\\n");
}
#define PV_BITS(type, member) { \\
    static union { type value; char bytes[sizeof(type)]; } it; \\
    static const type ones = {.member = -1}; \\
    __builtin_memcpy(it.bytes, &ones, sizeof ones), pv_text(it.bytes, sizeof ones); }
#define PV_INTEGER(x) __builtin_printf((x) > 0 ? "%%lu\\n" : "%%ld\\n", (long)(x));
#define PV_REAL(x) { double value = (x); pv_text((char *)&value, value == value ? 8 : 0); }
int main(void) {
%s
}
"""


def output_of(*command, source=""):
    result = subprocess.run(command, input=source.encode(), capture_output=True)
    if result.returncode:
        raise subprocess.SubprocessError(result.stderr.decode(errors="replace")[:2000])
    return result.stdout.decode(errors="replace")


class Gcc:
    """What a header says, according to gcc alone."""

    def __init__(self, header, first=(), pkg_config=None, defines=()):
        self.includes = "".join(f"#include <{each}>\n" for each in (*first, *header))
        flags = output_of("pkg-config", "--cflags", pkg_config) if pkg_config else ""
        self.flags = ["gcc", "-w", *shlex.split(flags), *(f"-D{d}" for d in defines), "-xc", "-"]
        self.text = text = output_of(*self.flags, "-E", "-P", "-dD", source=self.includes)
        self.words = set(re.findall(r"\w+", text))
        self.macros = set(re.findall(r"^#define (\w+)", text, re.MULTILINE))
        tags = r"\b(struct|union)\s+(?:__attribute__ ?\(\(.*?\)\)\s*)*(\w+)\s*\{"
        self.tags = {name: word for word, name in re.findall(tags, text)}

    def name_of(self, name):
        candidates = (name, f"_{name}", name.rstrip("_"), name[1:], f"__{name}")
        return next((each for each in candidates if each in self.words), None)

    def member_of(self, spelled, name):
        """`_flags` may be `__flags`: it is whichever stands nearer to the struct's name."""
        if not name.startswith("_") or not {name, f"_{name}"} <= self.words:
            return self.name_of(name)
        word = spelled.split()[-1]
        declared = re.search(rf"\b{word}\s*{{|}}[^;{{]*\b{word}\b", self.text)
        anchor = (declared or re.search(rf"\b{word}\b", self.text)).start()
        uses = re.finditer(rf"\b_?{name}\b", self.text)
        return min(uses, key=lambda use: abs(use.start() - anchor))[0]

    def answers(self, statements):
        with tempfile.TemporaryDirectory() as folder:
            source = self.includes + PROGRAM % "\n".join(statements)
            output_of(*self.flags, "-o", f"{folder}/program", source=source)
            return output_of(*filter(None, [EMULATOR]), f"{folder}/program").splitlines()


def is_struct(thing):
    return isinstance(thing, type) and issubclass(thing, pv.Struct)


def own_structs(module):
    found = (each for each in vars(module).values() if is_struct(each))
    return list(dict.fromkeys(each for each in found if each.__module__ == module.__name__))


def member_facts(gcc, whole, spelled, cls, path="", start=0):
    for name, field in cls._pv_type.layout.fields.items():
        kind, offset = field.kind, start + field.offset
        if field.is_anonymous:
            yield from member_facts(gcc, whole, spelled, kind.cls, path, offset)
            continue
        if name.startswith("_padding_"):
            continue
        member = path + gcc.member_of(spelled, name)
        if (word := member.rpartition(".")[2]) in gcc.macros:  # as `si_pid`, for its whole path
            yield f"#undef {word}\nPV_INTEGER(0)", "0"
        if hasattr(kind, "width"):
            bits = ((1 << kind.width) - 1) << 8 * offset + kind.shift
            yield f"PV_BITS({spelled}, {member})", bits.to_bytes(pv.sizeof(whole), "little").hex()
            continue
        yield f"PV_INTEGER(__builtin_offsetof({spelled}, {member}))", str(offset)
        if kind.size:
            yield f"PV_INTEGER(sizeof((({spelled} *)0)->{member}))", str(kind.size)
        inner, index = kind, ""
        while hasattr(inner, "element"):
            inner, index = inner.element, index + "[0]"
        if is_struct(getattr(inner, "cls", None)) and inner.cls.__name__.startswith(cls.__name__):
            yield from member_facts(gcc, whole, spelled, inner.cls, f"{member}{index}.", offset)


def facts_of(module, gcc):
    """Each statement of C, with what it should print."""
    for own, value in vars(module).items():
        if "Final" not in str(vars(module).get("__annotations__", {}).get(own)):
            continue
        if own == "GSL_COMPLEX_LEGACY":  # it is defined for clang, and not for gcc
            continue
        name = gcc.name_of(own)
        if isinstance(value, pv.FunctionPointer):
            value = value.address
        elif value is None or isinstance(value, pv.Struct):
            value = 0 if value is None else pv.addressof(value)
        if isinstance(value, complex):
            yield f"PV_INTEGER({name} == __builtin_complex({value.real}, {value.imag}))", "1"
        elif isinstance(value, float):
            word = "" if math.isnan(value) else bytes(pv.Array(pv.f64, [value])).hex()
            yield f"PV_REAL({name})", word
        elif isinstance(value, int):
            yield f"PV_INTEGER({name})", str(int(value))
        else:
            data = value.encode() if isinstance(value, str) else value
            yield f"pv_text({name}, {len(data) + 1});", f"{data.hex()}00"
    members = []  # last, as they undefine macros
    for cls in own_structs(module):
        name = cls._pv_type.c_name
        alias = re.search(rf"^typedef struct (\w+) {name};", gcc.text, re.MULTILINE)
        name = alias[1] if alias and alias[1] in gcc.tags else name
        if not cls._pv_type.options.opaque and name in gcc.words:
            spelled = f"{gcc.tags[name]} {name}" if name in gcc.tags else name
            yield f"PV_INTEGER(sizeof({spelled}))", str(pv.sizeof(cls))
            yield f"PV_INTEGER(__alignof__({spelled}))", str(pv.alignof(cls))
            members += member_facts(gcc, cls, spelled, cls)
            for own in vars(cls).get("_pv_shortcuts", ()):
                field, macro = cls._pv_type.layout.member(own), gcc.name_of(own)
                if not hasattr(field.kind, "width"):
                    yield f"PV_INTEGER(__builtin_offsetof({spelled}, {macro}))", str(field.offset)
                    yield f"PV_INTEGER(sizeof((({spelled} *)0)->{macro}))", str(field.kind.size)
    yield from members


def differences(module, **options):
    """And how many facts were compared."""
    gcc = Gcc(**options)
    facts = list(facts_of(module, gcc))
    answers = gcc.answers(statement for statement, _ in facts)
    pairs = zip(facts, answers, strict=True)
    return [(*fact, answer) for fact, answer in pairs if fact[1] != answer], len(facts)


def census(module):
    """Builds every declaration. Gives the count of each sort, and the reasons for the rest."""
    count = collections.Counter()
    for cls in own_structs(module):
        count["structs"] += 1
        if not cls._pv_type.options.opaque:
            pv.sizeof(cls)
    for name, thing in list(vars(module).items()):
        stub = getattr(thing, "__wrapped__", None)
        if inspect.isfunction(stub) and stub.__name__ == name and stub.__globals__ is vars(module):
            thing._pv_target.__self__.signature().native  # noqa: B018
            count["functions"] += 1
        elif typing.get_origin(thing) is collections.abc.Callable:
            pv.FunctionPointer[typing.get_args(thing)]()
        count["enums"] += isinstance(thing, enum.EnumMeta) and thing.__module__ == module.__name__
    annotations = vars(module).get("__annotations__", {})
    count["constants"] = sum("Final" in each for each in annotations.values())
    variables = set(dir(module)) - vars(module).keys()
    count["variables"] = len([getattr(module, each) for each in variables])
    bindings = module.__getattr__.__self__
    macros = ("it is a macro", "it is a name for", "it is a static variable")
    macros += ("it is a member of", "it is a long double")
    missing = {name: why for name, why in bindings._left_out.items() if not why.startswith(macros)}
    count["macros left out"] = sum("macro" in why for why in bindings._left_out.values())
    return count, missing


def survey(name, options):
    module = pv.bind_header(**options)
    count, missing = census(module)
    wrong, compared = differences(module, **options)
    bound = count["functions"] + count["structs"]
    share = bound / (bound + len(missing)) if bound else 1
    sorts = ("functions", "structs", "enums", "constants", "variables", "macros left out")
    cells = [name, *(count[each] for each in sorts), len(missing), f"{share:.1%}", compared]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return missing, wrong


def system_headers():
    folders = ["", "net/", "netinet/", "arpa/", "linux/", "x86_64-linux-gnu/sys/"]
    paths = (path for each in folders for path in sorted(glob.glob(f"/usr/include/{each}*.h")))
    return [path.removeprefix("/usr/include/").removeprefix("x86_64-linux-gnu/") for path in paths]


def main():
    print(
        "| Header | Functions | Structs | Enums | Constants | Variables | Macros left out ", end=""
    )
    print("| Others left out | Bound | Facts compared |\n" + "|---" * 10 + "|")
    names = system_headers() if sys.argv[1:] == ["--all"] else sys.argv[1:]
    chosen = {name: LIBRARIES.get(name, {"header": [name]}) for name in names} or LIBRARIES
    failures = []
    for name, options in chosen.items():
        if name == "tgmath.h":  # the C library's is for gcc alone, and holds only macros
            continue
        try:
            Gcc(**options).answers([])
        except subprocess.SubprocessError:
            continue  # it does not compile by itself
        try:
            missing, wrong = survey(name, options)
        except Exception as error:
            missing, wrong = {}, [repr(error)[:600]]
        failures += [f"{name}: {each}" for each in wrong[:5]]
        for each in list(missing.items())[:5]:
            print("left out: {}, as {}".format(*each), file=sys.stderr)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
