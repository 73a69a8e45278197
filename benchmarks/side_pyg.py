"""PyTorch Geometric: as its examples are written, with sparse features, with a CSR adjacency too, and compiled."""

import itertools

import torch
import torch_geometric as tg
import torch_models
from graphs import Problem
from torch import Tensor
from torch_geometric import nn
from torch_models import Call, perceptron
from workloads import EDGE_KINDS, Workload


def build(workload: Workload, problem: Problem, side: str, training: bool) -> Call:
    if workload.batch:
        return _classify_graphs(workload, problem, side, training)
    model = network(workload, problem)
    if side == "pyg-compile":
        model = torch.compile(model)
    x = torch_models.features(problem, keep_sparse=side in ("pyg-sparse-x", "pyg-tuned"))
    if workload.fresh:
        graphs = itertools.cycle(problem.renumbered_edges())
        return torch_models.inference(model, lambda: torch.from_numpy(next(graphs)), x)
    graph = _adjacency(workload, problem, csr=side == "pyg-tuned" and workload.takes_csr)
    if training:
        return torch_models.node_epoch(model, graph, x, problem)
    return torch_models.inference(model, lambda: graph, x)


def network(workload: Workload, problem: Problem) -> torch.nn.Module:
    shapes = workload.shapes(problem.features, problem.classes)
    layers = [_layer(workload, problem, depth, *shape) for depth, shape in enumerate(shapes, 1)]
    if not workload.batch:
        return torch_models.NodeClassifier(workload, problem, layers, _application(workload, problem))
    return torch_models.GraphClassifier(
        layers,
        torch.nn.Linear(workload.width, problem.classes),
        lambda layer, batch, h, first: layer(h, batch.edge_index),
        lambda batch, h: nn.global_add_pool(h, batch.batch, batch.num_graphs),
    )


def _adjacency(workload: Workload, problem: Problem, csr: bool) -> Tensor:
    edges = torch.from_numpy(problem.edges)
    if workload.layer in ("gat", "gatv2"):
        return tg.utils.add_self_loops(edges, num_nodes=problem.nodes)[0]
    return tg.utils.to_torch_csr_tensor(edges.flip(0), size=problem.nodes) if csr else edges


def _layer(workload: Workload, problem: Problem, depth: int, k: int, l: int, heads: int) -> torch.nn.Module:
    attention = {"heads": heads, "dropout": workload.drop}
    return {
        "gcnn_layer": lambda: nn.GCNConv(k, l, normalize=False, bias=False),
        "gcn": lambda: nn.GCNConv(k, l, cached=not workload.fresh),
        "sage": lambda: nn.SAGEConv(k, l),
        "graph_conv": lambda: nn.GraphConv(k, l),
        "gat": lambda: nn.GATConv(k, l, add_self_loops=False, **attention),
        "gatv2": lambda: nn.GATv2Conv(k, l, add_self_loops=False, **attention),
        "transformer_conv": lambda: nn.TransformerConv(k, l, **attention),
        "gin": lambda: nn.GINConv(perceptron(k, l)),
        "gine": lambda: nn.GINEConv(perceptron(k, l), edge_dim=EDGE_KINDS),
        "sgc": lambda: _Sgc(k, l),
        "appnp": lambda: nn.APPNP(10, 0.1, cached=True),
        "gcn2": lambda: nn.GCN2Conv(l, 0.1, 0.5, depth, cached=True),
        "cheb": lambda: nn.ChebConv(k, l, 3),
        "edge_conv": lambda: nn.EdgeConv(perceptron(2 * k, l)),
        "nn_conv": lambda: nn.NNConv(k, l, torch.nn.Linear(EDGE_KINDS, k * l)),
        "gated_graph": lambda: nn.GatedGraphConv(l, 2),
        "res_gated": lambda: nn.ResGatedGraphConv(k, l),
        "pna": lambda: _pna(k, l, problem),
        "rgcn": lambda: nn.RGCNConv(k, l, EDGE_KINDS),
    }[workload.layer]()


class _Sgc(torch.nn.Module):
    """SGConv's own cache holds its input's product, which is wrong in a hidden layer. This caches the adjacency."""

    def __init__(self, k: int, l: int) -> None:
        super().__init__()
        self.smooth, self.last = nn.APPNP(1, 0.0, cached=True), nn.GCNConv(k, l, cached=True)

    def forward(self, h: Tensor, graph: Tensor) -> Tensor:
        return self.last(self.smooth(h, graph), graph)


def _pna(k: int, l: int, problem: Problem) -> torch.nn.Module:
    histogram = torch.from_numpy(problem.edges[1]).bincount(minlength=problem.nodes).bincount()
    return nn.PNAConv(k, l, ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"], histogram)


def _application(workload: Workload, problem: Problem) -> torch_models.Apply:
    if workload.layer == "gcn2":
        return lambda layer, graph, h, first: layer(h, first, graph)
    if not workload.reads_edge_kinds:
        return lambda layer, graph, h, first: layer(h, graph)
    one_hot = torch.from_numpy(problem.edge_kinds())
    kinds = one_hot.argmax(1) if workload.layer == "rgcn" else one_hot
    return lambda layer, graph, h, first: layer(h, graph, kinds)


def _classify_graphs(workload: Workload, problem: Problem, side: str, training: bool) -> Call:
    model = network(workload, problem)
    items = [
        tg.data.Data(torch.from_numpy(x), torch.from_numpy(edges), y=torch.tensor([y]))
        for (edges, x), y in zip(problem.parts(), problem.y, strict=True)
    ]
    if not workload.fresh:
        whole = tg.data.Batch.from_data_list(items)
        whole.edge_index = _adjacency(workload, problem, csr=side == "pyg-tuned")
        return torch_models.inference(model, lambda: whole, whole.x)
    loader = tg.loader.DataLoader(items, workload.batch, shuffle=True)
    return torch_models.graph_epoch(model, lambda: ((batch, batch.x, batch.y) for batch in loader), training)
