"""Prints each ratio beside its peer, as a Markdown table."""

import sys

from benchmarks import compiler, core  # noqa: F401
from benchmarks.harness import BENCHMARKS, Result


def duration(seconds: float) -> str:
    scale, unit = next(
        each
        for each in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
        if seconds >= each[0] or each[1] == "ns"
    )
    return f"{seconds / scale:.3g} {unit}"


def row(result: Result) -> str:
    ratio = f"{result.ratio:.2f}x the time" if result.within else f"{result.ratio:.2f}x faster"
    target = f"within {result.within}x" if result.within else f"{result.faster}x faster"
    if not (result.within or result.faster):
        target = "none"
    verdict = "" if result.is_met else " (missed)"
    cells = (result.work, result.peer, *map(duration, result.times), ratio, target + verdict)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print("| Work | Peer | Ours | Peer's | Ratio | Target |\n|---|---|---|---|---|---|")
    for run in BENCHMARKS:
        name = f"{run.__module__}.{run.__name__}"
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            for result in run():
                print(row(result), flush=True)


if __name__ == "__main__":
    main()
