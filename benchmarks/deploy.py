"""Time an emitted module against the library, and a PyG training loop against the same loop with our model in it.

The exit status is 1 if a module is more than 10% slower than the library, or if our model does not speed up its loop.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import graphs
import numpy as np
from measure import keep_freed_memory
from timing import median_seconds
from workloads import Workload

import paralang as para
from paralang.export.trained_module import diagram_module

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
ROUNDS = 3  # the sides take turns, so that a change in the machine's speed meets both

Call = Callable[[], object]
Pair = tuple[str, Call, Call]  # a name, the baseline and the contender

LOOPS = {
    "gcn": "dropout[0.5] ; gcn[16] ; relu ; dropout[0.5] ; gcn[classes]",
    "gat": "dropout[0.6] ; gat[8, 8, 0.6] ; elu ; dropout[0.6] ; gat[classes, 1, 0.6]",
    "sage": "dropout[0.5] ; sage[64] ; relu ; dropout[0.5] ; sage[classes]",
}


def module_pairs(problem: graphs.Problem, folder: Path) -> Iterator[Pair]:
    for path in sorted(EXAMPLES.glob("*.para")):
        diagram = para.load(path)["main"]
        sizes = {name: getattr(problem, name) for name in diagram.morphism.dims}
        emitted = folder / f"{path.stem}.py"
        emitted.write_text(diagram_module(diagram.morphism.bind(sizes)), encoding="utf-8")
        spec: Any = importlib.util.spec_from_file_location(path.stem, emitted)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        ours, theirs = calls(module, module.Graph, problem), calls(diagram.compile(**sizes), para.Graph, problem)
        yield from ((f"{path.stem} {name}", theirs[name], ours[name]) for name in ours)


def calls(model: Any, graph_class: Any, problem: graphs.Problem) -> dict[str, Call]:
    graph = graph_class.from_edges(*problem.edges, problem.nodes)
    arguments = model.init(0), graph.with_context(pairs=graph), problem.x
    dy = np.ones_like(model.forward(*arguments))
    return {
        "forward": partial(model.forward, *arguments),
        "backward": partial(model.backward, *arguments, dy, training=True, input_gradient=False),
    }


def loop_pairs(problem: graphs.Problem) -> Iterator[Pair]:
    """Features are dense, as PyG's data sets give them."""
    import torch
    from torch import nn
    from torch_geometric.nn import GATConv, GCNConv, SAGEConv, Sequential

    k, classes = problem.features, problem.classes
    x = torch.from_numpy(problem.x.toarray() if problem.sparse else problem.x)
    edge_index, y, train = map(torch.from_numpy, (problem.edges, problem.y, problem.train))

    def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x, edge_index)[train], y[train]).backward()
        optimizer.step()

    for name, drop, first, activation, second in (
        ("gcn", 0.5, GCNConv(k, 16, cached=True), nn.ReLU(), GCNConv(16, classes, cached=True)),
        ("gat", 0.6, GATConv(k, 8, 8, dropout=0.6), nn.ELU(), GATConv(64, classes, dropout=0.6)),
        ("sage", 0.5, SAGEConv(k, 64), nn.ReLU(), SAGEConv(64, classes)),
    ):
        wires = "x, edge_index -> x"
        layers = [(nn.Dropout(drop), "x -> x"), (first, wires), activation, nn.Dropout(drop), (second, wires)]
        diagram = para.loads(f"dim classes\ndiagram main = {LOOPS[name]}")["main"]
        models = Sequential("x, edge_index", layers), diagram.compile(features=k, classes=classes).to_torch()
        theirs, ours = (partial(step, model, torch.optim.Adam(model.parameters(), 0.01)) for model in models)
        yield name, theirs, ours


def compare(title: str, pairs: Iterator[Pair], required: float, seconds: float) -> bool:
    print(f"\n{title}")
    holds = True
    for name, *sides in pairs:
        rounds = [[median_seconds(side, seconds / ROUNDS) for side in sides] for _ in range(ROUNDS)]
        baseline, ours = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
        missed = baseline / ours < required
        print(f"  {name:16}{baseline:9.3f} ms{ours:9.3f} ms{baseline / ours:7.2f}x{'  MISSED' * missed}", flush=True)
        holds &= not missed
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the public data sets; not needed for generated graphs")
    parser.add_argument("--graph", default="medium", help=f"cora, pubmed, or one of {', '.join(graphs.GENERATED)}")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each side of each comparison")
    parser.add_argument("--only", choices=("module", "torch"))
    options = parser.parse_args()
    if options.data is None and options.graph not in graphs.GENERATED:
        parser.error(f"{options.graph} needs --data")
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        graphs.prepare(options.graph, options.data, folder := Path(name))
        problem = graphs.load(Workload("gcn", options.graph, 16), folder)
        parts = {
            "module": ("The library, and the emitted module", module_pairs(problem, folder), 1 / 1.1),
            "torch": ("A training step in torch: with PyG's layers, and with ours", loop_pairs(problem), 1),
        }
        verdicts = [compare(*parts[part], options.seconds) for part in parts if options.only in (None, part)]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
