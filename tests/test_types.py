"""Users' programs, the examples and the manual's code pass `mypy --strict` and pyright."""

import json
import re
import subprocess
import sys

import typed_programs
import typed_usage
from support import ROOT
from test_docs import PROGRAMS, write


def run(*command):
    return subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True
    )


def test_the_programs_run():
    typed_usage.main()
    typed_usage.delegates()
    typed_programs.links()
    assert typed_programs.arrays() == 0


def test_mypy_accepts_them_and_finds_each_mistake():
    result = run("mypy", "--strict", typed_usage.__file__, typed_programs.__file__)
    assert result.returncode == 0, result.stdout


def test_pyright_accepts_them_and_finds_each_mistake(tmp_path):
    mistakes = set()
    for module in typed_usage, typed_programs:
        path = tmp_path / f"{module.__name__}.py"
        text = (ROOT / "tests" / path.name).read_text()
        path.write_text(text.replace("# type: ignore", "#"))
        lines = enumerate(text.splitlines())
        mistakes |= {(str(path), number) for number, line in lines if "# type: ignore" in line}
    for name in PROGRAMS:
        write(name, tmp_path)
    # A module from bind_header has no types, so neither has a class that derives from its own.
    untyped = r"bind_header|from sqlite_table import"
    examples = [x for x in ROOT.glob("examples/**/*.py") if not re.search(untyped, x.read_text())]
    result = run("pyright", "--outputjson", "--pythonpath", sys.executable, tmp_path, *examples)
    found = json.loads(result.stdout)["generalDiagnostics"]
    errors = {
        (each["file"], each["range"]["start"]["line"]): each["message"]
        for each in found
        if each["severity"] == "error"
    }
    assert {place: text for place, text in errors.items() if place not in mistakes} == {}
    assert mistakes and mistakes == set(errors)
