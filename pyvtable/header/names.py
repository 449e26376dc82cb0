"""What a class and its members are called in a header that must be both C and C++.

Each name follows from its class alone, so `check_header` finds what `c_header` has written.
"""

import re
from collections.abc import Container

from pyvtable.structs.struct_type import StructType
from pyvtable.structs.tables import DeclaredTable

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    contract_assert decltype default delete do double dynamic_cast else enum explicit export extern
    false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void
    volatile while xor xor_eq"""
_MACROS = """
    assert assert_perror BUFSIZ CHAR_BIT complex EOF errno i386 imaginary INFINITY linux NAN NDEBUG
    noreturn NULL offsetof unix unreachable va_arg va_copy va_end va_list va_start"""
_RESERVED = re.compile(
    "|".join(
        [
            *_KEYWORDS.split(),
            *_MACROS.split(),
            r"u?int(_least|_fast)?(8|16|32|64)_t|u?int(ptr|max)_t|char(8|16|32)_t",
            r"(max_align|nullptr|ptrdiff|r?size|wchar)_t",
            r"U?INT(_LEAST|_FAST)?(8|16|32|64|PTR|MAX)_(MIN|MAX|WIDTH|C)",
            r"([SU]?CHAR|U?SHRT|U?INT|U?L?LONG|PTRDIFF|SIG_ATOMIC|SIZE|WCHAR|WINT)_(MIN|MAX|WIDTH)",
        ]
    )
)
# The compiler's and the C library's own, where one more underscore at the end might be another.
_SYSTEM = re.compile(
    r"__\w*|_[A-Z][A-Z0-9_]*|_(Accum|Align(as|of)|Atomic|BitInt|Bool|Complex|Countof|Decimal\d+x?"
    r"|ExtInt|Float\d+x?|Fract|Generic|Imaginary|Nonnull|Noreturn|Null_unspecified|Nullable"
    r"|Nullable_result|Pragma|Sat|Static_assert|Thread_local)"
)
_GLOBALS = ("main", "std", "stderr", "stdin", "stdout")  # which only a type would collide with


def spelled(name: str) -> str:
    """`name` in the characters that every compiler takes, and out of the system's way."""
    text = re.sub("[^A-Za-z0-9_]", lambda found: f"_u{ord(found[0]):04x}", name)
    return f"pv{text}" if not text or text[0].isdigit() or _SYSTEM.fullmatch(text) else text


def is_usable(name: str) -> bool:
    return spelled(name) == name and not _RESERVED.fullmatch(name)


def free_name(name: str, taken: Container[str]) -> str:
    name = spelled(name)
    while name in taken or not is_usable(name):
        name = spelled(f"{name}_")
    return name


def class_name(kind: StructType) -> str:
    name = spelled(kind.c_name)
    stem = name.rstrip("_")  # `xor_` makes way for `xor`, whether or not there is one
    return f"{name}_" if _RESERVED.fullmatch(stem) or stem in _GLOBALS else name


def member_names(kind: StructType) -> dict[str, str]:
    """The name in C of each field, inline slot and table pointer, inherited or not."""
    names = member_names(kind.base) if kind.base else {}
    members = [*(field.name for field, _ in kind.layout.native_fields()), *kind.layout.slots]
    members += [kind.table.name] if isinstance(kind.table, DeclaredTable) else []
    taken = set(names.values())
    added = [name for name in members if name not in names]
    for name in sorted(added, key=lambda name: name in taken or not is_usable(name)):
        names[name] = free_name(name, taken)  # those that can keep their names have gone first
        taken.add(names[name])
    return names
