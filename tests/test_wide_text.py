"""`WStr` and `c_wchar`, against the C compiler's `wchar_t`."""

import copy
import pickle
from collections.abc import Callable
from pathlib import Path

import pytest
from support import c_library, reuse_freed_memory

from pyvtable import (
    Array,
    Borrowed,
    CompileError,
    CStr,
    FunctionPointer,
    LayoutError,
    SignatureError,
    Struct,
    WStr,
    c_header,
    c_wchar,
    compiled,
    field,
    i32,
    sizeof,
    usize,
)

library = c_library(r"""
#include <wchar.h>
typedef struct { int id; const wchar_t *title; wchar_t name[4]; } Entry;
size_t size_of_entry(void) { return sizeof(Entry); }
int is_greeting(const wchar_t *text) { return text ? !wcscmp(text, L"h\u00e9 \U0001F600") : -1; }
const wchar_t *greeting(void) { return L"h\u00e9 \U0001F600"; }
const wchar_t *skip(const wchar_t *text) { return text + 1; }
int greets_back(const wchar_t *(*answer)(const wchar_t *)) {
    return is_greeting(answer(L"h\u00e9"));
}
int describe(Entry *entry) { return is_greeting(entry->title) && !wcscmp(entry->name, L"\u03c0i"); }
void fill(Entry *entry) { wmemcpy(entry->name, L"full", 4), entry->title = L"C's"; }
""")
GREETING = "hé \U0001f600"


class Entry(Struct):
    id: i32
    title: WStr | None
    name: WStr = field(length=4)


@library.function
def size_of_entry() -> usize: ...
@library.function
def is_greeting(text: WStr | None) -> i32: ...
@library.function
def greeting() -> WStr: ...
@library.function
def skip(text: WStr) -> WStr: ...
@library.function
def greets_back(answer: Borrowed[Callable[[WStr], WStr]]) -> i32: ...
@library.function
def describe(entry: Entry) -> i32: ...
@library.function
def fill(entry: Entry) -> None: ...


def test_it_passes_both_ways():
    assert [is_greeting(each) for each in (GREETING, Path(GREETING), "", None)] == [1, 1, 0, -1]
    assert greeting() == GREETING
    assert greets_back(lambda start: start + GREETING[2:]) == 1
    for text in ("a", "a\ufeffb", "a\ud800b", *("é" * length for length in range(20, 52))):
        assert skip(text) == text[1:]


def test_fields_point_to_it_or_hold_it():
    entry = Entry(1, GREETING, "πi")
    reuse_freed_memory()
    assert (sizeof(Entry), describe(entry)) == (size_of_entry(), 1)
    for twin in (copy.deepcopy(entry), pickle.loads(pickle.dumps(entry))):
        assert (describe(twin), twin) == (1, entry)
    assert pickle.loads(pickle.dumps(Entry(1, "", ""))).title == ""
    fill(entry)
    assert repr(entry) == """Entry(id=1, title="C's", name='full')"""
    assert "const wchar_t *title;" in c_header(Entry) and "wchar_t name[4];" in c_header(Entry)


def test_what_c_would_misread_is_refused():
    entry = Entry(1, None, "kept")
    for value, error, message in (("a\0b", ValueError, "NUL"), (b"ab", TypeError, "WStr")):
        with pytest.raises(error, match=message):
            skip(value)
        with pytest.raises(error, match=message):
            entry.name = value
    with pytest.raises(ValueError, match="takes 5 wchar_t"):
        entry.name = "fifth"
    assert entry.name == "kept"
    with pytest.raises(SignatureError):
        FunctionPointer[[CStr], CStr](skip)
    with pytest.raises(LayoutError, match="flexible"):

        class Tail(Struct):
            count: i32
            text: WStr = field(length="count")


def test_compiled_code_has_only_its_units():
    @compiled
    def first(units: Array[c_wchar]) -> i32:
        return units[0]

    def inline(entry: Entry) -> bool:
        return entry.name == "a"

    def pointed_to(entry: Entry) -> bool:
        return entry.title == "a"

    def passed() -> i32:
        return is_greeting("a")

    assert first(Array(c_wchar, [960])) == 960
    for function, arguments in ((inline, [Entry(1)]), (pointed_to, [Entry(1)]), (passed, [])):
        with pytest.raises(CompileError, match="no WStr"):
            compiled(function)(*arguments)
