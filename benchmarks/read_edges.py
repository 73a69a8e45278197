"""Times reading a large edge list into a graph, against pandas reading the same file with text ids."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import paralang as para


def seconds(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--prefix", default="n", help="what each id has before its number")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    names = np.array([f"{options.prefix}{i}" for i in range(options.nodes)], object)
    source, target = names[np.random.default_rng(0).integers(options.nodes, size=(2, options.edges))]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "edges.csv"
        pd.DataFrame({"source": source, "target": target}).to_csv(path, index=False)
        del names, source, target
        peer = seconds(lambda: pd.read_csv(path, dtype=str), options.repeats)
        print(f"pandas, text ids: {peer:.2f} s")
        for kind, directed in (("directed", True), ("undirected", False)):
            own = seconds(lambda directed=directed: para.read_data(edges=path, directed=directed), options.repeats)
            print(f"paralang, {kind}: {own:.2f} s, {own / peer:.2f} times pandas")


if __name__ == "__main__":
    main()
