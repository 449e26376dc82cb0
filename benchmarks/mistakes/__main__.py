"""Tries each mistake in each tool, one process an attempt, and prints a Markdown table.

    right            the right value, or a fitting exception
    silently wrong   a wrong value
    not caught       an exception was due, and the program went on
    exception lost   the caller never got the exception; at best it was printed
    wrong error      an exception that does not fit the mistake
    late             Ctrl-C arrived only after the work had ended
    noisy            right, but with complaints on stderr
    crash, hang      the process died, or ran out of time
    n/a              the tool has no such feature, and the row does not count for it

A row may hold several attempts. A tool must get right all those that it can spell.
"""

import argparse
import importlib
import json
import os
import platform
import resource
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from types import ModuleType

import cffi

from benchmarks.mistakes import BUILD_VARIABLE, SOURCES, Verdict, built, helpers

TOOLS = ("pyvtable", "ctypes", "cffi", "Numba")
TIMEOUT = 20  # seconds, with room for compiling on a busy machine


@dataclass
class Right:
    """The value that an attempt may return, if any, and the exceptions that it may raise."""

    value: object = None
    # By name, base classes included, so that one tool's process need not import the others.
    errors: str = ""


REFUSED = Right(errors="TypeError ValueError CompileError TypingError")
MISSPELT = Right(errors="AttributeError TypeError KeyError")
INTERRUPTED = Right(errors="KeyboardInterrupt")
TOO_LARGE = Right(errors="OverflowError")
UNBOUND = Right(errors="UnboundError RuntimeError TypeError ValueError")
ABSURD = Right(errors="ValueError OverflowError MemoryError")

MISTAKES: dict[str, dict[str, Right]] = {
    "Keep no reference to a callback that a C thread fires later": {"drop_callback": Right(42)},
    "Raise in a callback under a C loop": {"raise_in_callback": Right(errors="KeyError")},
    "Press Ctrl-C in a C loop of callbacks, or in compiled code": {
        "interrupt_callbacks": INTERRUPTED,
        "interrupt_compiled": INTERRUPTED,
    },
    "Return `None`, text or too large a number from an integer callback": {
        "return_none": REFUSED,
        "return_text": REFUSED,
        "return_too_much": TOO_LARGE,
    },
    "Keep a cast and drop the original": {"outlive_original": Right(7)},
    "Cast to a larger struct": {"cast_to_larger": REFUSED},
    "Downcast to a sibling class": {"cast_to_sibling": REFUSED},
    "Cast misaligned memory": {"cast_misaligned": REFUSED},
    "Give a function pointer the wrong signature": {
        "restore_wrong_signature": REFUSED,
        "bind_unfit_function": REFUSED,
    },
    "Call a NULL function pointer or an unbound delegate": {
        "call_null": UNBOUND,
        "call_unbound_delegate": UNBOUND,
    },
    "Store 2**31 or 1.5 in a 32-bit integer field": {
        "store_too_much": TOO_LARGE,
        "store_fraction": REFUSED,
    },
    "Misspell a field": {"misspell_in_assignment": MISSPELT, "misspell_in_constructor": MISSPELT},
    "Index past the end of an array": {"index_past_end": Right(errors="IndexError")},
    "Point a field at a temporary, then copy the holder": {
        "hold_temporary_struct": Right(7),
        "hold_temporary_text": Right("a" * 40),
        "hold_temporary_callback": Right(42),
    },
    "Keep a nested field or an element and drop the parent": {
        "outlive_parent": Right(7),
        "outlive_array": Right(7),
    },
    "Exit while C still calls back": {"exit_during_callbacks": Right(True)},
    "Release a callback from inside itself": {"release_from_inside": Right(42)},
    "Start two jobs that write overlapping views": {"overlap_jobs": Right([1, 1, 12, 12, 2, 2])},
    "Fork after a parallel job, and run one in both processes": {"fork_after_jobs": Right(True)},
    "Pickle a struct with a function or an address in it to another process": {
        # A clear refusal counts: it is all that a tool can do if it knows only the address.
        "pickle_function": Right(42, "TypeError ValueError PicklingError"),
        "pickle_address": Right(errors="TypeError ValueError PicklingError"),
    },
    "Divide by zero, index out of range or recurse for ever in compiled code": {
        "compiled_division": Right(errors="ZeroDivisionError"),
        "compiled_index": Right(errors="IndexError"),
        "compiled_recursion": Right(errors="RecursionError"),
    },
    "Write through a view of `bytes` or a const pointer": {
        "write_to_bytes": REFUSED,
        "write_to_const": REFUSED,
    },
    "Store a subclass in an array of its base": {"slice_subclass": REFUSED},
    "Keep a callback's argument after C frees it": {"keep_argument": Right(7, "ReferenceError")},
    "Have C call a Python destructor while an exception unwinds": {"destroy_in_flight": Right(1)},
    "Use callbacks and fork where writable code is forbidden": {"fork_when_hardened": Right(42)},
    "Run parallel jobs from several threads": {"jobs_from_threads": Right(True, "RaceError")},
    "Declare a struct that has drifted from its C header": {
        "drift_from_header": Right(errors="LayoutError error")
    },
    "Ask for an array of -1 or 2**62 elements": {"negative_length": ABSURD, "huge_length": ABSURD},
    "Swap two structs in an array by tuple assignment": {"swap": Right([2, 1], "ValueError")},
    "Return a temporary struct by reference from a callback": {
        "return_temporary": Right(7, "TypeError")
    },
}
ATTEMPTS = {name: right for row in MISTAKES.values() for name, right in row.items()}


def attempts_of(tool: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.mistakes.with_{tool.lower()}")


def build() -> None:
    flags = ["-O1", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *flags, SOURCES / "host.c", "-o", built("host.so")], check=True)
    # cffi's API mode, which its documentation recommends, compiles a module ahead of time.
    structs = """
        typedef struct { int x, y; } Point;
        typedef struct { Player leader; long long gold; } Party;
        typedef struct { int cost; } Spell;
        typedef struct { Spell base; int damage; } Fireball;
        typedef struct { Spell base; float amount; } Heal;
        typedef struct { Player *player; char *name; Handler handler; void *address; } Holder;
    """
    builder = cffi.FFI()
    builder.cdef((SOURCES / "host.h").read_text() + structs)
    builder.cdef("""
        typedef struct { int mana; int health; } Drifted;
        extern "Python" { int handler(int); void visit(Player *); Player *get(void); }
        extern "Python" void destroy(void *);
    """)
    source = f'#include "host.c"\n{structs}\ntypedef Player Drifted;'
    builder.set_source("_host_cffi", source, include_dirs=[str(SOURCES)])
    builder.compile(built(""))


def attempt_here(tool: str, name: str) -> tuple[str, str]:
    """The verdict, as far as the attempt's own process can tell, and what happened."""
    attempt, right = getattr(attempts_of(tool), name), ATTEMPTS[name]
    helpers()  # loading it later would itself allocate from the freed memory
    try:
        value = attempt()
    except Verdict as verdict:
        return str(verdict), repr(verdict.__cause__ or "")
    except (Exception, KeyboardInterrupt) as error:
        fits = any(cls.__name__ in right.errors.split() for cls in type(error).__mro__)
        return "right" if fits else "wrong error", f"{type(error).__name__}: {error}"
    if right.value is None:
        return "not caught", repr(value)
    return "right" if value == right.value else "silently wrong", repr(value)


def attempt_in_subprocess(tool: str, name: str) -> tuple[str, str]:
    command = [sys.executable, "-m", "benchmarks.mistakes", "--attempt", tool, name]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, errors="replace", start_new_session=True
    ) as process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # the group, since some attempts fork
            return "hang", ""
    if process.returncode < 0:
        return "crash", f"{signal.Signals(-process.returncode).name} {errors}"
    if process.returncode:
        # Attempts catch every exception, so this one must not be held against the tool.
        raise RuntimeError(f"{tool}'s {name} could not run:\n{errors}")
    verdict, detail = json.loads(output.splitlines()[-1])
    if verdict == "not caught" and "Exception ignored" in errors:
        verdict = "exception lost"
    elif verdict == "right" and errors:
        verdict = "noisy"
    return verdict, f"{detail} {errors}"


def cell(verdicts: list[str]) -> str:
    applicable = [verdict for verdict in verdicts if verdict != "n/a"]
    failures = dict.fromkeys(verdict for verdict in applicable if verdict != "right")
    return ", ".join(failures) or ("right" if applicable else "n/a")


def print_table(verdicts: dict[tuple[str, str], str]) -> None:
    columns = [
        [cell([verdicts.get((tool, name), "n/a") for name in row]) for row in MISTAKES.values()]
        for tool in TOOLS
    ]
    scores = [f"{each.count('right')} of {len(each) - each.count('n/a')}" for each in columns]
    rows = [("Mistake", *TOOLS), ["---"] * (len(TOOLS) + 1), *zip(MISTAKES, *columns, strict=True)]
    for row in [*rows, ("**Right**", *scores)]:
        print(f"| {' | '.join(row)} |")
    versions = ", ".join(f"{tool} {version(tool)}" for tool in TOOLS if tool != "ctypes")
    print(f"\nPython {platform.python_version()} and its ctypes, {versions}")


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.mistakes",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--verbose", action="store_true", help="show what each attempt gave")
    parser.add_argument("--attempt", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.attempt:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # A shell's background job inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(json.dumps(attempt_here(*options.attempt)), flush=True)
        return
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        os.environ[BUILD_VARIABLE] = folder
        build()
        pairs = [(t, name) for name in ATTEMPTS for t in TOOLS if hasattr(attempts_of(t), name)]
        verdicts = {}
        outcomes = pool.map(lambda pair: attempt_in_subprocess(*pair), pairs)
        for pair, (verdict, detail) in zip(pairs, outcomes, strict=True):
            verdicts[pair] = verdict
            if options.verbose:
                print(*pair, f"[{verdict}]", " ".join(detail.split())[:200], file=sys.stderr)
    print_table(verdicts)


if __name__ == "__main__":
    main()
