"""Draws the reference workloads' ratios: `python benchmarks/run.py --json ... | python benchmarks/chart.py OUT.svg`."""

import json
import sys

from matplotlib import rc_context
from matplotlib.figure import Figure
from workloads import SUITES

TITLES = {"train": "training epoch", "infer": "inference"}


def main(path: str) -> None:
    rows = {(row["workload"], row["figure"]): row for row in json.load(sys.stdin)}
    names = list(SUITES["reference"])
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (kind, title) in zip(figure.subplots(1, 2, sharex=True, sharey=True), TITLES.items(), strict=True):
        ratios = {i: rows[name, kind]["ratios"]["para"] for i, name in enumerate(names) if (name, kind) in rows}
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, height=0.65, color="#1f6fb5")
        axes.bar_label(bars, [f"{ratio:.{int(ratio < 10)}f}×" for ratio in ratios.values()], padding=3)
        axes.set(xscale="log", xlim=(1, 400), title=title, xlabel="times as fast as the fastest peer")
        axes.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "paralang"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    main(sys.argv[1])
