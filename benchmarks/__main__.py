"""Prints each ratio beside its peer, as a Markdown table."""

import argparse

from benchmarks import (  # noqa: F401
    boundary,
    compiler,
    containers,
    core,
    delegates,
    exports,
    free_threaded,
    headers,
    interfaces,
    matrices,
    objects,
    programs,
    scheduling,
)
from benchmarks.harness import BENCHMARKS, Result

PREFIXES = {"G": 1e9, "M": 1e6, "k": 1e3, "": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}


def amount(value: float, unit: str) -> str:
    prefix = next((name for name, scale in PREFIXES.items() if value >= scale), "n")
    return f"{value / PREFIXES[prefix]:.3g} {prefix}{unit}"


def row(result: Result) -> str:
    ratio = f"{result.ratio:.2f}x"
    if not result.within:
        ratio = f"{ratio} faster" if result.ratio >= 1 else f"{1 / result.ratio:.2f}x slower"
    target = f"within {result.within}x" if result.within else f"{result.faster}x faster"
    target = "level or ahead" if result.faster == 1 else target
    if not (result.within or result.faster):
        target = "none"
    amounts = (amount(each, result.unit) for each in result.times)
    cells = (result.work, result.peer, *amounts, ratio, target + " (missed)" * (not result.is_met))
    return f"| {' | '.join(cells)} |"


def draw(results: list[Result], path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    speeds = {each.headline: each.times[1] / each.times[0] for each in results if each.headline}
    speeds = dict(sorted(speeds.items(), key=lambda item: item[1]))
    figure = Figure(figsize=(9, 0.36 * len(speeds) + 0.9), dpi=110, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        list(speeds),
        [speed - 1 for speed in speeds.values()],
        left=1,
        color=["#2f6fb0" if speed >= 1 else "#c0662b" for speed in speeds.values()],
    )
    axes.bar_label(bars, [f"{speed:.1f}x" for speed in speeds.values()], padding=3)
    axes.set_xscale("log")  # so that a loss is as long as a win of the same size
    axes.set_xlim(min(1, *speeds.values()) / 1.5, max(1, *speeds.values()) * 1.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.axvline(1, color="#888888", linewidth=1)
    axes.set_xlabel("pyvtable's speed as a multiple of its peer's (1 is equal)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "words", nargs="*", help="run only the benchmarks with one of these in their name"
    )
    parser.add_argument("--chart", metavar="PNG", help="draw the headline ratios")
    options, results = parser.parse_args(), []
    print("| Work | Peer | Ours | Peer's | Ratio | Target |\n|---|---|---|---|---|---|")
    for run in BENCHMARKS:
        name = f"{run.__module__}.{run.__name__}"
        if not options.words or any(word in name for word in options.words):
            for result in run():
                results.append(result)
                print(row(result), flush=True)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
