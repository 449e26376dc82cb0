"""How many threads the pool has."""

import functools
import math
import os
import re
import sys
from collections.abc import Iterator

from pyvtable.system import usable_cpus

MOST_THREADS = 1024


@functools.cache
def thread_count() -> int:
    setting = os.environ.get("PYVTABLE_THREADS")
    if not setting:
        count = _pythons_cpu_count() or min([usable_cpus(), *_quotas()])
        return min(count, MOST_THREADS)
    if not (setting.isdecimal() and 1 <= int(setting) <= MOST_THREADS):
        raise ValueError(
            f"PYVTABLE_THREADS is {setting!r}. Set it to 1 to {MOST_THREADS}, or unset it."
        )
    return int(setting)


def _pythons_cpu_count() -> int | None:
    """Python reads these from 3.13 on, but does not say whether they were set."""
    name, setting = "-X cpu_count", sys._xoptions.get("cpu_count")
    if setting is None and not sys.flags.ignore_environment:
        name, setting = "PYTHON_CPU_COUNT", os.environ.get("PYTHON_CPU_COUNT") or None
    if setting in (None, "default"):
        return None
    if not re.fullmatch(r"\s*\+?0*[1-9][0-9]*", str(setting)):
        raise ValueError(f"{name} is {setting!r}. Set it to 1 or more, or to 'default'.")
    return int(str(setting))


def _quotas() -> Iterator[int]:
    """In CPUs, rounded up, for each control group that limits this process."""
    for folder in _control_groups():
        words = _read(f"{folder}/cpu.max").split() or [
            _read(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def _control_groups() -> Iterator[str]:
    """The folders of this process's groups, and of those above them as far as it can see."""
    paths = {}
    for controllers, path in re.findall(r"(?m)^\d+:([^:\n]*):(.*)", _read("/proc/self/cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    mounts = r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for root, place, version, options in re.findall(mounts, _read("/proc/self/mountinfo")):
        if version not in paths or (version == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container may be shown only its own part of the tree.
        above, names = (
            [name for name in path.split("/") if name] for path in (_unescape(root), paths[version])
        )
        if names[: len(above)] == above and ".." not in names[len(above) :]:
            for end in range(len(above), len(names) + 1):
                yield os.path.join(_unescape(place), *names[len(above) : end])


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
