"""Every example, run as its reader would."""

import re
import subprocess
import sys

import pytest
from PIL import Image
from support import ROOT

EXAMPLES = ROOT / "examples"


def run(path, *arguments, cwd=None):
    result = subprocess.run(
        [sys.executable, path, *arguments], cwd=cwd, capture_output=True, text=True, timeout=300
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
