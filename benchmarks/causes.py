"""Where a training step gets its speed, how far that is from the machine's limits, and how it grows with the graph."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import graphs
import numpy as np
from measure import peak_megabytes
from side_para import source
from timing import median_seconds
from workloads import WORKLOADS, Workload

import paralang as para
from paralang.compiler.training import Trainer
from paralang.runtime.key import ALL_OPTIMISATIONS, Optimisations

SECONDS = 0.5
LARGE = ("sage-large", "gcn-large", "gat-large")
WITHOUT = {
    "all": ALL_OPTIMISATIONS,
    "no skipped rows": Optimisations(skip_rows=False),
    "dense input": Optimisations(keep_sparse=False),
    "neither": Optimisations(skip_rows=False, keep_sparse=False),
}


def step(workload: Workload, folder: Path, optimisations: Optimisations = ALL_OPTIMISATIONS) -> dict[str, float]:
    problem = graphs.load(workload, folder)
    diagram = para.loads(source(workload, problem))["main"]
    trainer = Trainer(diagram.morphism.objective(), optimisations=optimisations)
    graph = para.Graph.from_edges(*problem.edges, nodes=problem.nodes)
    target = np.eye(problem.classes, dtype=np.float32)[problem.y]
    batch = trainer.bind(graph, (problem.x,), target, np.flatnonzero(problem.train))
    run = trainer.start(diagram.compile().init())
    seconds, kernels = median_seconds(lambda: run.step(batch), SECONDS), run.profile(batch, 0)
    return {
        "seconds": seconds,
        "operations": sum(kernel.operations for kernel in kernels),
        "bytes": sum(kernel.bytes for kernel in kernels),
        "edges": graph.edges,
        "megabytes": peak_megabytes(),
    }


def machine_limits() -> tuple[float, float]:
    """Operations a second in a dense product that stays in cache, and bytes a second in a pass over 1 GB."""

    def seconds(layer: str, rows: int, width: int) -> float:
        model = para.loads(f"layer main(x : [n, {width}]) {{ return {layer} }}")["main"].compile()
        params, graph, x = model.init(), para.Graph.from_edges([], [], rows), np.ones((rows, width), np.float32)
        return min(median_seconds(lambda: model.forward(params, graph, x), SECONDS / 3) for _ in range(3))

    return 20 * 2 * 64 * 64 * 20_000 / seconds("(weight[64] ^ 20)(x)", 20_000, 64), 1e9 / seconds("sum(x)", 10**6, 250)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with cora.npz and pubmed.npz")
    data = parser.parse_args().data
    # A process for each figure, so that each has its own peak memory.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as name, fresh:
        folder = Path(name)
        for graph in ("cora", "pubmed", "large", "tenfold"):
            graphs.prepare(graph, data, folder)

        print(f"{'ms a step':12}", *(f"{title:>16}" for title in WITHOUT))
        for name in ("gcn-cora", "gcn-pubmed", "gat-cora", "sage-large"):
            times = (step(WORKLOADS[name], folder, chosen)["seconds"] for chosen in WITHOUT.values())
            print(f"{name:12}", *(f"{1e3 * seconds:16.3f}" for seconds in times))

        arithmetic, memory = machine_limits()
        print(f"\nthis machine: {arithmetic / 1e9:.0f} GFLOP/s, {memory / 1e9:.0f} GB/s")
        for name in LARGE:
            found = fresh.submit(step, WORKLOADS[name], folder).result()
            larger = fresh.submit(step, replace(WORKLOADS[name], graph="tenfold"), folder).result()
            seconds, operations, traffic = found["seconds"], found["operations"], found["bytes"]
            print(
                f"{name:12} {1e3 * seconds:4.0f} ms;",
                f"{operations / 1e9:5.1f} GFLOP need {1e3 * operations / arithmetic:3.0f} ms;",
                f"{traffic / 1e9:4.1f} GB need {1e3 * traffic / memory:3.0f} ms",
            )
            for size in (found, larger):
                per_edge = 1e9 * size["seconds"] / size["edges"], 2**20 * size["megabytes"] / size["edges"]
                print(f"  {size['edges']:>12,} edges: {per_edge[0]:4.0f} ns and {per_edge[1]:4.0f} bytes for each")


if __name__ == "__main__":
    main()
