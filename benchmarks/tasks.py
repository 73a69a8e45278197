"""Whole tasks on public data, here and in PyTorch: the test result, and the time of an epoch without validation.

Each side runs in a process of its own, and keeps the epoch that validates best. The exit status is 1 if a result or a
ratio falls short. Leave the machine idle.
"""

import argparse
import functools
import itertools
import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from measure import keep_freed_memory

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
TIMED_EPOCHS = 30

Peer = tuple[Callable[[], None], Callable[[str], float]]  # an epoch, and the metric on a part


class Task(NamedTuple):
    program: str
    options: Callable[[Path], dict[str, Any]]  # of `read_data`, given the data's folder
    peer: Callable[[Path], Peer]
    metric: str
    epochs: int
    bound: float  # on the test result: the least, or of an error the most
    ratio: float
    split: Mapping[str, Any] = {}  # if the data has none

    @property
    def sign(self) -> int:
        return -1 if self.metric.endswith("mae") else 1


def lastfm(folder: Path) -> Peer:
    """examples/lightgcn.para, with the adjacency as a CSR matrix that is its own transpose."""
    import torch
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor

    listens = pd.read_csv(folder / "listens.csv")
    (user, users), (artist, artists) = ((codes, len(ids)) for codes, ids in map(pd.factorize, listens.values.T[:2]))
    part = torch.full((users, artists), 3, dtype=torch.int8)
    part[user, artist] = torch.tensor(listens["split"].map({"train": 0, "val": 1, "test": 2}), dtype=torch.int8)
    links = (part == 0).nonzero().T + torch.tensor([[0], [users]])
    edges, weights = gcn_norm(torch.cat([links, links.flip(0)], 1), None, users + artists, add_self_loops=False)
    matrix = to_torch_csr_tensor(edges, weights, users + artists)
    table = torch.nn.Parameter(torch.randn(users + artists, 64) / 10)
    optimizer = torch.optim.Adam([table], 0.005, fused=True)

    class Propagation(torch.autograd.Function):
        """Without this, torch would transpose the matrix in every step."""

        forward = backward = staticmethod(lambda context, x: matrix @ x)

    def smoothed() -> torch.Tensor:
        z = table
        for _ in range(3):
            z = table + Propagation.apply(z)
        return z / 4

    def epoch() -> None:
        for source, target in links[:, torch.randperm(links.shape[1])].split(2048, dim=1):
            ends = torch.stack([source, target, torch.randint(users, users + artists, source.shape)])
            asking, positive, negative = torch.nn.functional.embedding(ends, smoothed())
            optimizer.zero_grad()
            torch.nn.functional.softplus((asking * (negative - positive)).sum(1)).mean().backward()
            optimizer.step()

    @torch.no_grad()
    def recall(name: str) -> float:
        z, number = smoothed(), 1 if name == "val" else 2
        best = (z[:users] @ z[users:].T).masked_fill(part < number, -torch.inf).topk(20).indices
        return ((part.gather(1, best) == number).sum(1) / (part == number).sum(1)).nanmean().item()

    return epoch, recall


def acm(folder: Path) -> Peer:
    """examples/acm.para, with CSR matrices, and without the relations that the last layer does not need."""
    import scipy.sparse
    import torch
    from torch_geometric.nn import HeteroConv, SAGEConv
    from torch_geometric.utils import to_torch_csr_tensor

    papers = pd.read_csv(folder / "paper.csv")
    area, parts = torch.tensor(pd.factorize(papers["area"])[0]), papers.groupby("split").indices
    words = torch.tensor(scipy.sparse.load_npz(folder / "paper_words.npz").toarray(), dtype=torch.float32)
    by_paper, by_word = words.to_sparse_csr(), words.T.to_sparse_csr()
    matrices, tables = {}, torch.nn.ParameterDict()
    for file, other in (("writes.csv", "author"), ("about.csv", "subject")):
        ends = torch.tensor(pd.read_csv(folder / file)[["paper", other]].to_numpy().T)
        size = len(papers), int(ends[1].max()) + 1
        tables[other] = torch.randn(size[1], 64) / 10
        matrices[other, "to", "paper"] = to_torch_csr_tensor(ends, size=size)
        matrices["paper", "to", other] = to_torch_csr_tensor(ends.flip(0), size=size[::-1])
    start = torch.nn.Linear(words.shape[1], 64)
    first = HeteroConv({key: SAGEConv((64, 64), 64) for key in matrices})
    last = HeteroConv({key: SAGEConv((64, 64), int(area.max()) + 1) for key in matrices if key[2] == "paper"})
    modules = torch.nn.ModuleList([tables, start, first, last])
    optimizer = torch.optim.Adam(modules.parameters(), 0.005, weight_decay=1e-3, fused=True)

    def logits(product: torch.Tensor, training: bool) -> torch.Tensor:
        hidden = first({"paper": product + start.bias, **tables}, matrices)
        hidden = {name: torch.dropout(h.relu(), 0.5, training) for name, h in hidden.items()}
        return last(hidden, matrices)["paper"]

    def epoch() -> None:
        optimizer.zero_grad()
        product, rows = (by_paper @ start.weight.detach().T).requires_grad_(), parts["train"]
        torch.nn.functional.cross_entropy(logits(product, True)[rows], area[rows]).backward()
        start.weight.grad = (by_word @ product.grad).T.contiguous()  # autograd would transpose the words every time
        optimizer.step()

    @torch.no_grad()
    def accuracy(name: str) -> float:
        return (logits(by_paper @ start.weight.T, False).argmax(1) == area)[parts[name]].float().mean().item()

    return epoch, accuracy


def acm_tables(folder: Path) -> dict[str, Any]:
    return {
        "nodes": {"paper": folder / "paper.csv"},
        "features": {"paper": folder / "paper_words.npz"},
        "edges": {name: folder / f"{name}.csv" for name in ("writes", "about")},
        "target": "area",
    }


FRAMES = {"train": np.arange(1000) < 900, "val": np.arange(1000) >= 900, "test": np.zeros(1000, bool)}


def ethanol(folder: Path) -> Peer:
    """examples/force_field.para. All frames have the same atoms, each within the cutoff of the others."""
    import ase.io
    import torch
    from torch_geometric.nn.models import SchNet

    known, tested = (ase.io.read(folder / name, ":") for name in ("train.xyz", "test.xyz"))
    frames = {name: list(itertools.compress(known, FRAMES[name])) for name in ("train", "val")} | {"test": tested}
    mean = np.mean([frame.get_potential_energy() for frame in frames["train"]])
    rows = {
        name: [(frame.positions, frame.get_potential_energy() - mean, frame.get_forces()) for frame in own]
        for name, own in frames.items()
    }
    parts = {name: [torch.tensor(np.array(cells)).float() for cells in zip(*rows[name], strict=True)] for name in rows}
    numbers, atoms = torch.tensor(known[0].numbers), len(known[0])

    @functools.cache
    def layout(count: int) -> tuple[torch.Tensor, ...]:
        pairs = torch.tensor(list(itertools.permutations(range(atoms), 2)))
        edges = torch.cat([pairs + atoms * i for i in range(count)]).T.contiguous()
        return numbers.repeat(count), torch.arange(count * atoms) // atoms, edges

    def neighbours(x: torch.Tensor, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        edges = layout(len(x) // atoms)[2]
        return edges, torch.linalg.vector_norm(x.index_select(0, edges[0]) - x.index_select(0, edges[1]), dim=1)

    model = SchNet(64, 64, 3, 25, 5.0, neighbours)
    optimizer = torch.optim.Adam(model.parameters(), 0.001, fused=True)

    def predicted(positions: torch.Tensor, training: bool) -> tuple[torch.Tensor, torch.Tensor]:
        (kinds, owners, _), x = layout(len(positions)), positions.flatten(0, 1).detach().requires_grad_()
        energies = model(kinds, x, owners)[:, 0]
        return energies, -torch.autograd.grad(energies.sum(), x, create_graph=training)[0].view_as(positions)

    def epoch() -> None:
        for chosen in torch.randperm(len(frames["train"])).split(16):
            positions, *truths = (column[chosen] for column in parts["train"])
            of_energy, of_forces = map(torch.nn.functional.mse_loss, predicted(positions, True), truths)
            optimizer.zero_grad()
            (0.05 * of_energy + 0.95 * of_forces).backward(inputs=list(model.parameters()))
            optimizer.step()

    return epoch, lambda name: (predicted(parts[name][0], False)[1] - parts[name][2]).abs().mean().item()


TASKS = {
    "acm": Task("acm.para", acm_tables, acm, "accuracy", 100, 0.85, 10),
    "ethanol": Task(
        "force_field.para",
        lambda folder: {
            "data": folder / "train.xyz",
            "test": folder / "test.xyz",
            "target": "energy,forces",
            "cutoff": 5,
        },
        ethanol,
        "forces_mae",
        100,
        0.06,
        3,
        FRAMES,
    ),
    "lastfm": Task(
        "lightgcn.para",
        lambda folder: {"edges": folder / "listens.csv", "bipartite": True},
        lastfm,
        "recall@20",
        150,
        0.25,
        4,
    ),
}


def ours(task: Task, folder: Path, seed: int) -> tuple[float, float]:
    import paralang as para

    program, data = para.load(EXAMPLES / task.program), replace(para.read_data(**task.options(folder)), **task.split)
    unvalidated = replace(data, val=None, test=np.logical_or(data.val, data.test))
    history = para.train(program, unvalidated, seed, TIMED_EPOCHS).history
    result = para.train(program, data, seed, task.epochs).metrics["test"][task.metric]
    return statistics.median(record["seconds"] for record in history), result


def theirs(task: Task, folder: Path, seed: int) -> tuple[float, float]:
    import torch

    keep_freed_memory()
    torch.manual_seed(seed)
    epoch, measure = task.peer(folder)
    times, best, result = [], -np.inf, np.nan
    for _ in range(task.epochs):
        started = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - started)
        if (value := task.sign * measure("val")) > best:
            best, result = value, measure("test")
    return statistics.median(times), result


SIDES = {"paralang": ours, "PyTorch Geometric": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(TASKS)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each task")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--side", choices=SIDES, help="run just this side of one task, and print JSON")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(f"there is no task {', '.join(unknown)}")
    if options.side:
        warnings.simplefilter("ignore")
        (name,) = options.tasks
        print(json.dumps(SIDES[options.side](TASKS[name], options.data / name, options.seed)))
        return
    holds = True
    for name in options.tasks or TASKS:
        task, command = (
            TASKS[name],
            [sys.executable, __file__, name, f"--data={options.data}", f"--seed={options.seed}"],
        )
        found = [json.loads(subprocess.check_output([*command, f"--side={side}"])) for side in SIDES]
        for side, (seconds, result) in zip(SIDES, found, strict=True):
            print(f"{name:8} {side:18} {1e3 * seconds:8.1f} ms an epoch   test {task.metric} {result:.4f}")
        ratio = found[1][0] / found[0][0]
        print(f"{name:8} {ratio:.1f} times as fast; {task.ratio} is required, with {task.metric} {task.bound}")
        holds &= ratio >= task.ratio and task.sign * found[0][1] >= task.sign * task.bound
    sys.exit(not holds)


if __name__ == "__main__":
    main()
