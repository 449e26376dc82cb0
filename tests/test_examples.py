"""Every example, run as its reader would."""

import re
import subprocess
import sys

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
