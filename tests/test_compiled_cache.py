"""The disk cache, and running with no compiler at all."""

import concurrent.futures
import os
import stat

import pytest
from support import IS_WINDOWS, run_script

SCRIPT = """
    import os
    @compiled
    def helper(n: i64) -> i64:
        return n * {factor}
    class Cell(Struct):
        value: i32
        @virtual
        @compiled
        def step(self) -> None:
            try:
                self.value += helper(len(names)) // self.value
            except ZeroDivisionError:
                self.value = 5 in {{"a", "b", 5}}
    names = Array(CStr, ["x", "y"])
    Job(Cell.step, each(cells := Array(Cell, 50))).run()
    cells[7].step()
    print(cells[7].value)
"""


def run(folder, factor=3, **environment):
    return run_script(SCRIPT.format(factor=factor), PYVTABLE_CACHE_DIR=str(folder), **environment)


def entries(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_compiles_nothing_and_a_changed_helper_is_never_stale(tmp_path):
    assert run(tmp_path, PYTHONHASHSEED="1") == "7"
    first = entries(tmp_path)
    assert run(tmp_path, PYTHONHASHSEED="2") == "7"
    assert first and entries(tmp_path) == first
    assert run(tmp_path, factor=4) == "9"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")]
    assert IS_WINDOWS or all(mode & 0o077 == 0 for mode in modes)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-99], lambda data: data[:200] + data[200:][::-1]],
)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    run(tmp_path)
    whole = {path: path.read_bytes() for path in entries(tmp_path)}
    for path, data in whole.items():
        path.write_bytes(damage(data))
    assert run(tmp_path) == "7"
    assert {path: path.read_bytes() for path in entries(tmp_path)} == whole


def test_a_folder_that_cannot_be_made_or_that_others_can_write_only_loses_the_speed(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "below") == "7"
    (shared := tmp_path / f"code-{os.geteuid()}").mkdir()
    shared.chmod(0o777)
    assert run(tmp_path) == "7"
    assert not entries(shared)


def test_processes_share_it_and_the_least_recently_used_entries_go(tmp_path):
    (private := tmp_path / ("code" if IS_WINDOWS else f"code-{os.geteuid()}")).mkdir(0o700)
    for shelf in "0123456789abcdef":
        (private / shelf).mkdir()
        with open(old := private / shelf / "old", "wb") as file:
            file.truncate(8 << 20)
        os.utime(old, (0, 0))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert set(pool.map(run, [tmp_path] * 3)) == {"7"}
    assert sum(path.stat().st_size for path in entries(tmp_path)) < 128 << 20


def test_it_is_in_the_users_cache_by_default(tmp_path):
    run("", HOME=str(tmp_path), USERPROFILE=str(tmp_path), XDG_CACHE_HOME="")
    assert entries(tmp_path / ("AppData/Local" if IS_WINDOWS else ".cache") / "pyvtable")


def test_interpreting_runs_each_body_as_python_behind_the_same_signature(tmp_path):
    assert run(tmp_path, PYVTABLE_INTERPRET="1") == "7"
    script = """
        import sys
        from host import sum_over
        sys.modules["llvmlite"] = None
        @compiled
        def half(value: i32, *, by: f64 = 2) -> f64:
            return value / by
        @compiled
        def twice(value: i32) -> i32:
            return int(half(value, by=0.5))
        @compiled
        def first(numbers: Array[i32]) -> i32:
            return numbers[0]
        @compiled
        def peek(numbers: Const[Array[i32]]) -> i32:
            return first(numbers)
        assert peek(Array(i32, [5])) == 5
        lines = []
        sys.settrace(lambda frame, *_: lines.append(frame.f_code.co_name))
        print(sum_over(twice, 4), lines.count("half"))
        try:
            twice(2**30)
        except OverflowError as error:
            print(error)
    """
    result, refusal = run_script(script, PYVTABLE_INTERPRET="1").splitlines()
    assert (result, "does not fit i32" in refusal) == ("12 4", True)
    assert not entries(tmp_path)
