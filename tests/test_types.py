"""Users' programs, the examples and the manual's code pass `mypy --strict` and pyright."""

import json
import re
import subprocess
import sys

import pyarrow
import typed_programs
import typed_usage
from support import ROOT
from test_docs import PROGRAMS, write

EXAMPLES = sorted(ROOT.glob("examples/**/*.py"))
BINDING = [x for x in EXAMPLES if re.search("bind_header|from sqlite_table import", x.read_text())]


def run(*command, cwd=ROOT):
    return subprocess.run([sys.executable, "-m", *command], cwd=cwd, capture_output=True, text=True)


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
    examples = [each for each in EXAMPLES if each not in BINDING]
    result = run("pyright", "--outputjson", "--pythonpath", sys.executable, tmp_path, *examples)
    found = json.loads(result.stdout)["generalDiagnostics"]
    errors = {
        (each["file"], each["range"]["start"]["line"]): each["message"]
        for each in found
        if each["severity"] == "error"
    }
    assert {place: text for place, text in errors.items() if place not in mistakes} == {}
    assert mistakes and mistakes == set(errors)


def with_generated_files(example, folder):
    """A module from `bind_header` has no types, so it imports the same module as a file."""

    def write_module(header, library=None, include_dirs=(), first=(), pkg_config=None):
        name = re.sub(r"\W", "_", header)
        words = [*(f"-I{x}" for x in include_dirs), *(f"--first={x}" for x in first)]
        words += [f"--pkg-config={pkg_config}"] * bool(pkg_config)
        if not (path := folder / f"{name}.py").exists():
            run("pyvtable", "bind", header, *words, "-o", path).check_returncode()
        return name

    def as_imports(found):
        names = {"bind_header": write_module, "pyarrow": pyarrow}
        modules = eval(f"[{found[2].replace('pv.', '')}]", names)
        return "; ".join(map("import {} as {}".format, modules, found[1].split(", ")))

    text = re.sub(r"^([\w, ]+) = (.*bind_header\(.*)", as_imports, example.read_text(), flags=re.M)
    (folder / example.name).write_text(text)


def test_pyright_accepts_the_examples_that_bind_a_header(tmp_path):
    for example in BINDING:
        with_generated_files(example, tmp_path)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    names = [each.name for each in BINDING]
    result = run("pyright", "--outputjson", "--pythonpath", sys.executable, *names, cwd=tmp_path)
    report = json.loads(result.stdout)
    # No header says which of its pointers are never NULL.
    may_be_null = r'is not a known attribute of "None"|^Argument of type "\w+ \| None"'
    errors = [
        f"{each['file']}:{each['range']['start']['line'] + 1}: {each['message']}"
        for each in report["generalDiagnostics"]
        if each["severity"] == "error" and not re.search(may_be_null, each["message"])
    ]
    assert errors == [] and report["summary"]["filesAnalyzed"] == len(BINDING)
