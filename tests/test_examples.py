"""Every example, run as its reader would."""

import ast
import contextlib
import importlib
import re
import shutil
import sqlite3
import subprocess
import sys

import pytest
from PIL import Image
from support import PATIENCE, ROOT, run_script

EXAMPLES = ROOT / "examples"


def run(path, *arguments, cwd=None):
    result = subprocess.run(
        [sys.executable, path, *arguments],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr and "Exception ignored" not in result.stderr
    return result.stdout


def test_the_ray_tracer_gives_the_same_pixels_without_its_decorators(tmp_path):
    source, count = re.subn(r" *@compiled\n", "", (EXAMPLES / "raytracer.py").read_text())
    (tmp_path / "plain.py").write_text(source)
    pictures = []
    for path in (EXAMPLES / "raytracer.py", tmp_path / "plain.py"):
        run(path, "--width", "32", "--samples", "2", cwd=tmp_path)
        with Image.open(tmp_path / "raytracer.png") as picture:
            pictures.append(picture.tobytes())
    assert count > 20 and len(set(pictures[0])) > 100
    assert pictures[0] == pictures[1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("invocation_list", "(method: 5 10.0 text\nfunction: 5 10.0 text\n){2}"),
        ("libc_callbacks", r".*\[9, 12, 1, 25, 40\]\n.*Python .* 42\n.*compiled .* 5050\n"),
        ("scipy_quad", ".*1: 0.6827 .*\n.*0.5: 0.9545 .*\n"),
        ("audio", r"[1-9]\d+ blocks .* 0.50\n"),
        ("asyncio_events", r"readings: \[0, 1, 2, 3, 4\]\n"),
        ("existing_bindings", r"(\w+: \[1, 2, 3\]\n\w+: 13 cannot be sorted\n){2}"),
    ],
)
def test_delegates(name, expected):
    assert re.fullmatch(expected, run(EXAMPLES / "delegates" / f"{name}.py"))


def test_the_battle_ends_the_same_on_any_number_of_threads(tmp_path, monkeypatch):
    endings = set()
    for threads in ("1", "2", "8"):
        monkeypatch.setenv("PYVTABLE_THREADS", threads)
        output = run(EXAMPLES / "battle.py", "--units", "100000", "--frames", "150", cwd=tmp_path)
        endings.add((*output.splitlines()[:2], (tmp_path / "battle.gif").read_bytes()))
    assert len(endings) == 1
    assert re.search("Captains lost: [1-9]", output)


def statements_of(path):
    """Each function's, less the annotations of its locals."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign):
            node.annotation = ast.Constant(None)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return [(each.name, list(map(ast.dump, each.body))) for each in functions]


@pytest.mark.parametrize(
    ("name", "size"), [("galaxy", 60), ("factory", 500), ("meadow", 5), ("interpreter", 5)]
)
def test_a_program_differs_from_its_plain_form_only_in_declarations(name, size):
    folders = EXAMPLES / "programs", ROOT / "benchmarks" / "peers" / "plain"
    for module in (name, "dice"):
        compiled, plain = (statements_of(folder / f"{module}.py") for folder in folders)
        assert compiled == plain != []
    script = f"import {name}; print({name}.simulate({size}))"
    compiled, plain = (run("-c", script, cwd=folder) for folder in folders)
    assert float(compiled) == float(plain) != 0


def test_the_galaxies_are_drawn(tmp_path):
    run(EXAMPLES / "programs" / "collision.py", "--stars", "400", "--steps", "3", cwd=tmp_path)
    with Image.open(tmp_path / "galaxies.png") as picture:
        assert len(set(picture.tobytes())) > 5


@pytest.mark.parametrize("name", ["pool", "dask_cluster"])
def test_jobs_run_in_other_processes(name, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "processes")
    walkers = importlib.import_module("walkers")
    mean = sum(sum(job.run()) for job in walkers.make_jobs()) / 4000
    assert run(EXAMPLES / "processes" / f"{name}.py").endswith(f": {mean:.1f}\n")


SQLITE = f"""
        import sys
        sys.path.append({str(EXAMPLES)!r})
        from sqlite_scan import ArrayScan
        from sqlite_table import *
        c.sqlite3_open(":memory:", out := Ptr[Ptr[c.sqlite3]]())
        db = out.value
"""


def test_sqlite():
    assert run(EXAMPLES / "sqlite_table.py") == "words: ['20', '300']\n"
    assert run(EXAMPLES / "sqlite_scan.py") == "numbers: ['4999950000']\n"


def test_sqlite_is_told_of_an_exception_and_frees_the_message():
    script = f"""{SQLITE}
        add_table(db, "words", lambda: ListScan(["1", "four"]))
        used = []
        for _ in range(5):
            try:
                query(db, "SELECT a FROM words")
            except ValueError:
                used.append(c.sqlite3_memory_used())
        print(c.sqlite3_errmsg(db), used[1] == used[4])
    """
    assert run_script(script) == "invalid literal for int() with base 10: 'four' True"


def test_a_database_runs_on_the_vfs_that_forwards(tmp_path):
    script = f"""
        import os, sys, support
        sys.path.append({str(EXAMPLES)!r}), os.chdir({str(tmp_path)!r})
        from sqlite_vfs import c, db
        support.reuse_freed_memory()
        sql = "BEGIN; INSERT INTO t VALUES (zeroblob(9000000)); ROLLBACK; VACUUM"
        sql += "; PRAGMA journal_mode=WAL; INSERT INTO t VALUES (300)"
        print(c.sqlite3_exec(db.value, sql, None, None, None), os.path.exists("scrambled.db-wal"))
        c.sqlite3_close(db.value)
        print(c.sqlite3_open("no/such/folder.db", db) == c.SQLITE_CANTOPEN, *os.listdir())
    """
    assert run_script(script) == "0 True\nTrue scrambled.db"
    plain = bytes(-byte % 256 for byte in (tmp_path / "scrambled.db").read_bytes())
    (tmp_path / "copy.db").write_bytes(plain)
    with contextlib.closing(sqlite3.connect(tmp_path / "copy.db")) as db:
        assert db.execute("SELECT a FROM t").fetchall() == [(1,), (20,), (300,)]
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_database_runs_on_the_vfs_in_memory(tmp_path):
    script = f"""
        import pathlib, sys
        sys.path.append({str(EXAMPLES)!r})
        from sqlite_memory_vfs import c, db, files
        sql = "BEGIN; INSERT INTO t VALUES (zeroblob(9000000)); ROLLBACK; VACUUM"
        print(c.sqlite3_exec(db.value, sql, None, None, None), c.sqlite3_close(db.value), *files)
        pathlib.Path({str(tmp_path / "copy.db")!r}).write_bytes(files["/numbers.db"])
    """
    assert run_script(script) == "{'/numbers.db': 8192}\n0 0 /numbers.db"
    with contextlib.closing(sqlite3.connect(tmp_path / "copy.db")) as db:
        assert db.execute("SELECT a FROM t").fetchall() == [(1,), (20,)]
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_libuv():
    assert run(EXAMPLES / "libuv_loop.py") == "totals: [45, 499500, 4999950000] closed: True\n"


def test_the_jpeg_decoder_survives_corrupt_files(tmp_path):
    Image.radial_gradient("L").convert("RGB").resize((40, 30)).save(good := tmp_path / "good.jpg")
    (tmp_path / "text.jpg").write_text("not a picture")
    (tmp_path / "short.jpg").write_bytes(good.read_bytes()[:-40])
    (tmp_path / "empty.jpg").touch()
    names = ["text.jpg", "short.jpg", "empty.jpg", "good.jpg"]
    assert run(EXAMPLES / "jpeg_decoder.py", *names, cwd=tmp_path).splitlines() == [
        "text.jpg: Not a JPEG file: starts with 0x6e 0x6f",
        "short.jpg: Premature end of JPEG file",
        "empty.jpg: Empty input file",
        "good.jpg: 40 by 30",
    ]
    script = f"""
        import sys
        sys.path.append({str(EXAMPLES)!r})
        from jpeg_decoder import Path, decode
        print(decode(Path({str(good)!r}).read_bytes())[2].hex())
    """
    with Image.open(good) as picture:
        pairs = zip(bytes.fromhex(run_script(script)), picture.tobytes(), strict=True)
        assert max(abs(ours - theirs) for ours, theirs in pairs) <= 2


JOINS = [
    *(
        f"{left} x {kind} JOIN {right} y ON x.a {comparison} y.a"
        for kind in ("INNER", "LEFT", "RIGHT", "FULL")
        for left, right in (("other", "{0}"), ("{0}", "other"), ("{0}", "{0}"))
        for comparison in ("=", "<")
    ),
    "other x RIGHT JOIN {0} y ON x.a = y.a WHERE y.a = 5 OR y.rowid IN (1, 4)",
    "{0} x JOIN {0} y ON x.rowid = y.rowid + 1 OR x.a = y.a",
    "{0} x RIGHT JOIN {0} y ON x.a > y.a FULL JOIN {0} z ON z.a = x.a + y.a",
]


def test_sqlite_joins_its_tables_as_it_does_a_plain_one():
    script = f"""{SQLITE}
        numbers = Array(i64, [5, 1, 5, 9])
        add_table(db, "listed", lambda: ListScan(list(map(str, numbers))))
        add_table(db, "scanned", lambda: ArrayScan(numbers))
        query(db, "CREATE TABLE plain(a); INSERT INTO plain VALUES (5), (1), (5), (9)")
        query(db, "CREATE TABLE other(a); INSERT INTO other VALUES (1), (2), (5), (NULL)")
        for join in {JOINS}:
            sql = "SELECT quote(x.a) || ' ' || quote(y.a) || ' ' || quote(y.rowid) FROM " + join
            plain = sorted(query(db, sql.format("plain")))
            for table in ("listed", "scanned"):
                assert sorted(query(db, sql.format(table))) == plain != [], (table, join)
        print(query(db, "SELECT o.a FROM other o RIGHT JOIN scanned s USING (a) ORDER BY 1"))
    """
    assert run_script(script) == "[None, '1', '5', '5']"


def test_arrow():
    assert run(EXAMPLES / "arrow_stream.py") == "the batches outlive their stream: [1, 2, 3]\n"
    script = f"""
        import sys
        sys.path.append({str(EXAMPLES)!r})
        from arrow_stream import read
        print("dropped half-read:", read([[4], [5]]).read_next_batch()["x"].to_pylist())
        try:
            print([read([[6]]), 1 / 0])
        except ZeroDivisionError:
            print("dropped during an exception")
        try:
            with guard():
                read([[2**70]]).read_all()
        except OverflowError as error:
            print("Python raises OverflowError, and Arrow said:", str(error.__context__)[:13])
        still_open_at_exit = read([[7], [8]])
        still_held_at_exit = still_open_at_exit.read_next_batch()
    """
    assert run_script(script).splitlines() == [
        "dropped half-read: [4]",
        "dropped during an exception",
        "Python raises OverflowError, and Arrow said: OverflowError",
    ]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp(compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CXX", compiler)
    assert run(EXAMPLES / "cpp_interface" / "shapes.py").splitlines() == [
        "C++ deletes the square",
        "C++ saw N8pyvtable6SquareE of area 9, 4 corners",
        "Python saw a circle of area 314.2",
        "circles left: 0",
    ]


def test_plugin():
    output = run(EXAMPLES / "plugin" / "effects.py")
    assert output.startswith("level 4.0 after 4 steps\n")
    assert re.search(
        "compiled kernel.*the C function ships.*Python function ships no", output, re.S
    )


ROUNDS = {
    "sqlite_table": """
        c.sqlite3_open(":memory:", out := Ptr[Ptr[c.sqlite3]]())
        add_table(db := out.value, "words", lambda: ListScan(["1", "x"]))
        def work():
            with contextlib.suppress(ValueError):
                query(db, "SELECT a FROM words")
    """,
    "arrow_stream": """
        def work():
            read([[1, 2], [3]]).read_next_batch()
    """,
    "shapes": """
        Square.delete.__wrapped__.__globals__["print"] = lambda text: None
        def work():
            consume(give(Square(1)))
    """,
}


@pytest.mark.parametrize("module", ROUNDS)
def test_ten_thousand_rounds_leave_nothing_behind(module):
    script = f"""
        import contextlib, gc, sys
        sys.path += [{str(EXAMPLES)!r}, {str(EXAMPLES / "cpp_interface")!r}]
        from {module} import *
        {ROUNDS[module]}
        def census(rounds):
            for _ in range(rounds):
                work()
            gc.collect()
            alive = sum(isinstance(each, Struct) for each in gc.get_objects())
            return alive, sys.getallocatedblocks()
        (structs, blocks), (structs_later, blocks_later) = census(100), census(10_000)
        print(structs_later - structs, blocks_later - blocks < 1000)
    """
    assert run_script(script) == "0 True"
