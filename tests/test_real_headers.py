"""Debian's headers, unmodified. `python tests/real_headers.py --all` tries all of the system's."""

import random
import subprocess
import sys

import pytest
from real_headers import LIBRARIES, SYSTEM, census, differences
from support import ROOT

from pyvtable import Array, Ptr, bind_header, bytes_at, c_ulong, sizeof, text_at


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_binds_and_agrees_with_gcc(name):
    module = bind_header(**LIBRARIES[name])
    count, missing = census(module)
    wrong, compared = differences(module, **LIBRARIES[name])
    assert wrong == [] and compared > 50
    assert count["functions"] > 50 and len(missing) <= 0.02 * count["functions"], missing


def test_the_systems_headers_agree_with_gcc():
    options = {"header": SYSTEM, "defines": ["_GNU_SOURCE"]}
    module = bind_header(**options)
    count, _ = census(module)
    wrong, compared = differences(module, **options)
    assert wrong == [] and compared > 5000 and count["structs"] > 200


INTEGERS = {"char": 8, "unsigned char": 8, "short": 16, "unsigned": 32, "int": 32, "long": 64}
OTHERS = ["float", "double", "void *", "long double", "__int128", "_Bool", "float _Complex"]


def random_members(draw, earlier, names, depth=0):
    for _ in range(draw.randint(1, 6)):
        kind, name, choice = draw.choice(list(INTEGERS)), f"m{next(names)}", draw.random()
        if choice < 0.35:
            yield f"{kind} {name} : {draw.randint(1, INTEGERS[kind])};"
        elif choice < 0.45:
            yield f"{kind} : {draw.choice([0, 1, 7])}; char {name};"
        elif choice < 0.55 and depth < 2:
            inner = " ".join(random_members(draw, earlier, names, depth + 1))
            yield f"{draw.choice(['struct', 'union'])} {{ {inner} }} {draw.choice(['', name])};"
        else:
            kind = draw.choice([kind, kind, draw.choice(OTHERS), draw.choice(earlier or OTHERS)])
            shape = draw.choice(["", "", "", "[3]", "[2][3]"])
            attribute = draw.choice([*[""] * 8, "packed", "aligned(2)", "aligned(16)"])
            yield f"{kind} {name}{shape} __attribute__(({attribute}));"


@pytest.mark.parametrize("seed", range(3))
def test_generated_structs_with_bit_fields_and_packing_agree_with_gcc(seed, tmp_path):
    draw, earlier, lines, names = random.Random(seed), [], [], iter(range(10**6))
    for number in range(120):
        tag = f"{draw.choice(['struct', 'struct', 'struct', 'union'])} s{number}"
        members = " ".join(random_members(draw, earlier[:20], names))
        attribute = draw.choice(["", "", "", "packed", "aligned(32)", "packed, aligned(4)"])
        lines += [f"#pragma pack({draw.choice(['', '', '', '', 1, 2, 4, 8])})"]
        lines += [f"{tag} {{ {members} }} __attribute__(({attribute}));"]
        earlier.append(tag)
    (header := tmp_path / "random.h").write_text("\n".join([*lines, "#pragma pack()\n"]))
    wrong, compared = differences(bind_header(header), header=[header])
    assert wrong == [] and compared > 1000


def test_zlib_compresses_what_python_decompresses():
    import zlib

    z, data = bind_header("zlib.h", "libz.so.1"), b"a\0b" * 100
    assert (z.crc32(0, data, len(data)), z.crc32(0, b"", 0)) == (zlib.crc32(data), 0)
    size = Ptr[c_ulong](len(packed := bytearray(z.compressBound(len(data)))))
    assert z.compress(packed, size, data, len(data)) == z.Z_OK
    assert zlib.decompress(packed[: size.value]) == data
    stream, out = z.z_stream(next_in=packed, avail_in=size.value), bytearray(300)
    stream.next_out, stream.avail_out = out, len(out)
    z.inflateInit_(stream, z.ZLIB_VERSION, sizeof(stream))
    assert (z.inflate(stream, z.Z_FINISH), z.inflateEnd(stream), out) == (z.Z_STREAM_END, 0, data)


def test_expat_gives_text_that_does_not_end_with_nul():
    expat, seen = bind_header("expat.h", pkg_config="expat"), []
    parser = expat.XML_ParserCreate(None)
    expat.XML_SetStartElementHandler(parser, lambda _, name, pairs: seen.append([name, *pairs]))
    expat.XML_SetCharacterDataHandler(parser, lambda _, text, n: seen.append(text_at(text, n)))
    document = '<a b="c">é</a>'.encode("utf-16")  # with NULs
    assert expat.XML_Parse(parser, document, len(document), True) is expat.XML_STATUS_OK
    expat.XML_ParserFree(parser)
    assert seen == [["a", "b", "c"], "é"]


def test_sqlite_copies_transient_text_and_has_globals():
    c = bind_header("sqlite3.h", "libsqlite3.so.0")
    db, statement = Ptr[Ptr[c.sqlite3]](), Ptr[Ptr[c.sqlite3_stmt]]()
    c.sqlite3_open(":memory:", db)
    c.sqlite3_prepare_v2(db.value, "SELECT upper(?)", -1, statement, None)
    c.sqlite3_bind_text(statement.value, 1, "text", -1, c.SQLITE_TRANSIENT)
    assert c.sqlite3_step(statement.value) == c.SQLITE_ROW
    assert text_at(c.sqlite3_column_text(statement.value, 0)) == "TEXT"
    assert (c.sqlite3_finalize(statement.value), c.sqlite3_close(db.value)) == (0, 0)
    assert c.sqlite3_version == c.sqlite3_libversion() and c.sqlite3_temp_directory.value == 0


def test_lua_keeps_nuls_in_text():
    lua = bind_header(**LIBRARIES["Lua"])
    state, length = lua.luaL_newstate(), Ptr[c_ulong]()
    lua.lua_pushlstring(state, "a\0b", 3)
    assert bytes_at(lua.lua_tolstring(state, -1, length), length.value) == b"a\0b"
    lua.lua_close(state)


def test_glib_has_flags_variadic_and_inline_functions():
    glib = bind_header(**LIBRARIES["GLib"])
    assert glib.g_file_test("/", glib.G_FILE_TEST_IS_DIR | glib.G_FILE_TEST_IS_SYMLINK)
    text = glib.g_string_new("a")
    glib.g_string_append_printf(text, "%d%s", 1, "b")
    glib.g_string_append_c_inline(text, ord("c"))
    assert (text_at(text.str), glib.glib_major_version.value) == ("a1bc", 2)
    glib.g_string_free(text, True)


def test_gsl_integrates_and_passes_structs_by_value():
    gsl = bind_header(["gsl/gsl_integration.h", "gsl/gsl_complex_math.h"], pkg_config="gsl")
    function = gsl.gsl_function(function=lambda x, _: 3 * x * x)
    result = Array(gsl.f64, 2)
    gsl.gsl_integration_qng(function, 0, 2, 0, 1e-9, result, result[1:], Ptr[c_ulong]())
    assert result[0] == pytest.approx(8) and gsl.gsl_complex_abs(gsl.gsl_complex_rect(3, 4)) == 5


def test_the_generated_files_pass_mypy_strict(tmp_path):
    chosen = LIBRARIES | {"GSL": {"header": ["gsl/gsl_odeiv2.h", "gsl/gsl_rng.h"]}}
    for name, options in (chosen | {"system": {"header": SYSTEM}}).items():
        words = [*options["header"], "-o", tmp_path / f"{name.lower()}_c.py"]
        words += [f"--first={each}" for each in options.get("first", ())]
        words += [f"--pkg-config={options['pkg_config']}"] if "pkg_config" in options else []
        subprocess.run([sys.executable, "-m", "pyvtable", "bind", *words], check=True)
    (tmp_path / "program.py").write_text(
        "import pathlib, zlib_c, pyvtable\n"
        "zlib_c.gzopen(pathlib.Path('a'), b'r')\n"
        "zlib_c.deflateEnd(pyvtable.Array(zlib_c.z_stream, 1))\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", *tmp_path.glob("*.py")]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[:3000]
