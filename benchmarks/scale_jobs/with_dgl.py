"""examples/sage_sampled.para in DGL, started by scale.py: `python with_dgl.py GRAPH.npz EPOCHS FORM`."""

import json
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable

import dgl
import numpy as np
import torch
from measure import keep_freed_memory
from torch.nn import functional

FANOUT, BATCH, HIDDEN, DROP, RATE = [10, 10], 1024, 64, 0.5, 0.01
PATIENCE_SECONDS = 60  # a loader's forked worker can deadlock OpenMP


def train(batches: Callable[[], Iterable], x: torch.Tensor, y: torch.Tensor, epochs: int) -> tuple[float, float]:
    """The median time of an epoch, and the last one's loss."""
    first, second = dgl.nn.SAGEConv(x.shape[1], HIDDEN, "mean"), dgl.nn.SAGEConv(HIDDEN, int(y.max()) + 1, "mean")
    optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], RATE)
    times = []
    for _ in range(epochs):
        started, losses = time.perf_counter(), []
        for read, seeds, blocks in batches():
            hidden = functional.dropout(first(blocks[0], x.index_select(0, read)).relu(), DROP)
            loss = functional.cross_entropy(second(blocks[1], hidden), y.index_select(0, seeds))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        times.append(time.perf_counter() - started)
    return statistics.median(times), statistics.fmean(losses)


def batches_of(arrays: dict[str, np.ndarray], form: str) -> Callable[[], Iterable]:
    idtype = torch.int32 if "int32" in form else torch.int64
    graph = dgl.graph(tuple(arrays["edge_index"]), num_nodes=len(arrays["y"]), idtype=idtype).formats("csc")
    seeds = torch.from_numpy(np.flatnonzero(arrays["train_mask"])).to(idtype)
    sampler = dgl.dataloading.NeighborSampler(FANOUT)
    if "no loader" in form:
        return lambda: (sampler.sample(graph, part) for part in seeds[torch.randperm(len(seeds))].split(BATCH))
    workers = int("worker" in form)
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
    return dgl.dataloading.DataLoader(graph, seeds, sampler, **options).__iter__


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    signal.alarm(PATIENCE_SECONDS)
    keep_freed_memory()
    data = dict(np.load(sys.argv[1]))
    x, y = torch.from_numpy(data["x"]), torch.from_numpy(data["y"])
    print(json.dumps(train(batches_of(data, sys.argv[3]), x, y, int(sys.argv[2]))))
