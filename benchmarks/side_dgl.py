"""DGL: as its examples are written, and tuned with sparse features and a normalisation that is computed once."""

from collections.abc import Iterator

import dgl
import torch
import torch_models
from graphs import Problem
from torch import Tensor
from torch_models import Call
from workloads import Workload


class _CachedGcn(torch.nn.Module):
    """Multiplies by edge weights that were normalised beforehand, on the narrower side of the dense product."""

    def __init__(self, k: int, l: int, edge_weights: Tensor) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.nn.init.xavier_uniform_(torch.empty(k, l)))
        self.bias = torch.nn.Parameter(torch.zeros(l))
        self.edge_weights, self.narrows = edge_weights, l < k

    def forward(self, graph: dgl.DGLGraph, h: Tensor) -> Tensor:
        if self.narrows:
            return dgl.ops.u_mul_e_sum(graph, h @ self.weight, self.edge_weights) + self.bias
        return torch.addmm(self.bias, dgl.ops.u_mul_e_sum(graph, h, self.edge_weights), self.weight)


def build(workload: Workload, problem: Problem, side: str, training: bool) -> Call:
    if workload.batch:
        return _classify_graphs(workload, problem, training)
    tuned = side == "dgl-tuned"
    graph = dgl.graph(tuple(problem.edges), num_nodes=problem.nodes, idtype=torch.int32)
    if workload.layer != "sage":
        graph = graph.add_self_loop()
    layers = _layers(workload, problem, graph, tuned)
    model = torch_models.NodeClassifier(workload, problem, layers, _apply)
    x = torch_models.features(problem, keep_sparse=tuned)
    if training:
        return torch_models.node_epoch(model, graph, x, problem)
    return torch_models.inference(model, lambda: graph, x)


def _layers(workload: Workload, problem: Problem, graph: dgl.DGLGraph, tuned: bool) -> list[torch.nn.Module]:
    shapes = workload.shapes(problem.features, problem.classes)
    if workload.layer == "gat":
        return [dgl.nn.GATConv(k, l, heads, attn_drop=workload.drop) for k, l, heads in shapes]
    if workload.layer == "sage":
        return [dgl.nn.SAGEConv(k, l, "mean") for k, l, _ in shapes]
    if not tuned:
        return [dgl.nn.GraphConv(k, l) for k, l, _ in shapes]
    edge_weights = dgl.nn.EdgeWeightNorm("both")(graph, torch.ones(graph.num_edges()))
    return [_CachedGcn(k, l, edge_weights) for k, l, _ in shapes]


def _apply(layer: torch.nn.Module, graph: dgl.DGLGraph, h: Tensor, first: Tensor) -> Tensor:
    return layer(graph, h).flatten(1)


def _classify_graphs(workload: Workload, problem: Problem, training: bool) -> Call:
    shapes = workload.shapes(problem.features, problem.classes)
    layers = [dgl.nn.GINConv(torch_models.perceptron(k, l)) for k, l, _ in shapes]
    head = torch.nn.Linear(workload.width, problem.classes)
    model = torch_models.GraphClassifier(layers, head, _apply, dgl.nn.SumPooling())
    parts, y = problem.parts(), torch.from_numpy(problem.y)
    graphs = [dgl.graph(tuple(edges), num_nodes=len(x)) for edges, x in parts]
    xs = [torch.from_numpy(x) for _, x in parts]

    def batches() -> Iterator[tuple[dgl.DGLGraph, Tensor, Tensor]]:
        for chosen in torch.randperm(len(graphs)).split(workload.batch):
            indices = chosen.tolist()
            yield dgl.batch([graphs[i] for i in indices]), torch.cat([xs[i] for i in indices]), y[chosen]

    return torch_models.graph_epoch(model, batches, training)
