"""The Python in each page runs as one program, and passes `mypy --strict`."""

import inspect
import re
import subprocess
import sys

import pytest
from support import ROOT, for_this_system

import pyvtable


def blocks_in(page):
    text = for_this_system(page.read_text("utf-8"))
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {page.stem.lower(): "\n".join(blocks) for page in PAGES if (blocks := blocks_in(page))}
RELEASED = blocks_in(ROOT / "tests" / "stored" / "manual_0.1.md")


def write(name, folder):
    path = folder / f"page_{name}.py"
    path.write_text(PROGRAMS[name], "utf-8")
    return path


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pages_code_runs(name, tmp_path):
    result = subprocess.run([sys.executable, write(name, tmp_path)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


@pytest.mark.parametrize("number", range(len(RELEASED)))
def test_the_programs_of_the_first_manual_still_run(number, tmp_path):
    (path := tmp_path / "page.py").write_text(RELEASED[number])
    result = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


def test_the_pages_code_type_checks(tmp_path):
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        *(write(name, tmp_path) for name in PROGRAMS),
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([a-z.][\w./-]+)[#)]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented():
    """As a whole word of code in the manual, where an import alone does not count."""
    manual = (page for page in PAGES if page.stem not in ("architecture", "benchmarks"))
    text = "".join(page.read_text("utf-8") for page in manual)
    text = re.sub(r"from pyvtable import (\([^)]*\)|.*)", "", text)
    code = "\n".join(re.findall(r"```.*?```|`[^`]*`", text, re.DOTALL))
    assert sorted({*pyvtable.__all__} - {*re.findall(r"\w+", code)}) == []


def test_every_public_name_has_a_docstring():
    for name in pyvtable.__all__:
        thing = getattr(pyvtable, name)
        if inspect.isclass(thing) or inspect.isfunction(inspect.unwrap(thing)):
            own = vars(thing).keys() - inspect.get_annotations(thing).keys()  # not its fields
            members = [vars(thing)[key] for key in own if key[0] != "_"]
            assert all(each.__doc__ for each in (thing, *members)), name
