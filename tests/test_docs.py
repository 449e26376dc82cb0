"""The Python in each page runs as one program, and passes `mypy --strict`."""

import inspect
import re
import subprocess
import sys

import pytest
from support import ROOT

import pyvtable

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {
    page.stem.lower(): "\n".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
}


def write(name, folder):
    path = folder / f"page_{name}.py"
    path.write_text(PROGRAMS[name])
    return path


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pages_code_runs(name, tmp_path):
    result = subprocess.run([sys.executable, write(name, tmp_path)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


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
    targets = re.findall(r"\]\(([a-z.][\w./-]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    for name in pyvtable.__all__:
        thing = getattr(pyvtable, name)
        if inspect.isclass(thing) or inspect.isfunction(inspect.unwrap(thing)):
            own = vars(thing).keys() - inspect.get_annotations(thing).keys()  # not its fields
            members = [vars(thing)[key] for key in own if key[0] != "_"]
            assert all(each.__doc__ for each in (thing, *members)), name
        assert name in text or re.fullmatch(r"[iu]\d+|c_u\w+", name), name
