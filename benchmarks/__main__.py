"""Prints each ratio beside its peer, as a Markdown table."""

import sys

from benchmarks import compiler, core, delegates, interfaces, scheduling  # noqa: F401
from benchmarks.harness import BENCHMARKS, Result

PREFIXES = {"M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}


def amount(value: float, unit: str) -> str:
    prefix = next((name for name, scale in PREFIXES.items() if value >= scale), "n")
    return f"{value / PREFIXES[prefix]:.3g} {prefix}{unit}"


def row(result: Result) -> str:
    ratio = f"{result.ratio:.2f}x" if result.within else f"{result.ratio:.2f}x faster"
    target = f"within {result.within}x" if result.within else f"{result.faster}x faster"
    if not (result.within or result.faster):
        target = "none"
    amounts = (amount(each, result.unit) for each in result.times)
    cells = (result.work, result.peer, *amounts, ratio, target + " (missed)" * (not result.is_met))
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
