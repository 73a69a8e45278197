"""Each layer of the library beside its counterpart in PyTorch Geometric or torch, with their parameters paired."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import BatchNorm1d, LayerNorm, Linear, ReLU, Sequential
from torch_geometric import nn

K, L, KINDS = 6, 4, 3  # the same widths everywhere, so that cases share kernels
DELTA = 1.25


@dataclass(frozen=True)
class Pair:
    """`names` maps our parameters to theirs. Matrices marked `.T` are transposed; a list stands side by side."""

    ours: str
    make: Callable
    names: dict
    call: Callable = lambda module, g: module(g.x, g.edges)
    weighted: bool = False  # the layer reads edge weights
    balanced: bool = False  # the two agree only where in-degrees equal out-degrees


def with_weights(module, g):
    return module(g.x, g.edges, g.weights)


def with_features(module, g):
    return module(g.x, g.edges, g.e)


def alone(module, g):
    return module(g.x)


def linear(ours, theirs):
    return {f"{ours}W": f"{theirs}weight.T", f"{ours}b": f"{theirs}bias"}


def perceptron(k):
    return Sequential(Linear(k, L), ReLU(), Linear(L, L))


def perceptron_names(path):
    return linear(f"{path}.mlp.linear.", "nn.0.") | linear(f"{path}.mlp.linear_2.", "nn.2.")


def pna():
    scalers = ["identity", "amplification", "attenuation"]
    module = nn.PNAConv(K, L, ["mean", "min", "max", "std"], scalers, torch.tensor([1, 2]))
    module.aggr_module.avg_deg_log.fill_(DELTA)
    return module


MLP = f"mlp[{L}, {L}]"
GAT = {"W": "lin.weight.T", "a_src": "att_src", "a_dst": "att_dst", "b": "bias"}
GATV2 = {"W_src": "lin_l.weight.T", "b_src": "lin_l.bias", "W_dst": "lin_r.weight.T", "b_dst": "lin_r.bias"}
SAGE = linear("", "lin_l.") | {"root.W": "lin_r.weight.T"}
QUERY_KEY_VALUE = linear("query.", "lin_query.") | linear("key.", "lin_key.") | linear("value.", "lin_value.")
GRU = {
    "gru.W_input": "rnn.weight_ih.T",
    "gru.b_input": "rnn.bias_ih",
    "gru.W_state": "rnn.weight_hh.T",
    "gru.b_state": "rnn.bias_hh",
}

GRAPH_LAYERS = {
    "gcnn_layer": Pair(
        f"gcnn_layer[{L}]",
        lambda: nn.GCNConv(K, L, normalize=False, bias=False),
        {"W": "lin.weight.T"},
        lambda module, g: with_weights(module, g).relu(),
        weighted=True,
    ),
    "gcn": Pair(f"gcn[{L}]", lambda: nn.GCNConv(K, L), {"W": "lin.weight.T", "b": "bias"}, with_weights, weighted=True),
    "sage": Pair(f"sage[{L}]", lambda: nn.SAGEConv(K, L), SAGE),
    "sage, normalised": Pair(f"sage[{L}, normalize = true]", lambda: nn.SAGEConv(K, L, normalize=True), SAGE),
    "graph_conv": Pair(
        f"graph_conv[{L}]",
        lambda: nn.GraphConv(K, L),
        linear("", "lin_rel.") | {"root.W": "lin_root.weight.T"},
        with_weights,
        weighted=True,
    ),
    "gat": Pair(f"gat[{L}, 2]", lambda: nn.GATConv(K, L, 2), GAT),
    "gat, averaged": Pair(f"gat[{L}, 2, concat = false]", lambda: nn.GATConv(K, L, 2, concat=False), GAT),
    "gatv2": Pair(f"gatv2[{L}, 2]", lambda: nn.GATv2Conv(K, L, 2), GATV2 | {"a": "att", "b": "bias"}),
    "transformer_conv": Pair(
        f"transformer_conv[{L}, 2]", lambda: nn.TransformerConv(K, L, 2), QUERY_KEY_VALUE | linear("root.", "lin_skip.")
    ),
    "gin": Pair(f"gin[{MLP}]", lambda: nn.GINConv(perceptron(K)), perceptron_names("update")),
    "gin, learned eps": Pair(
        f"gin[{MLP}, 0.25, train_eps = true]",
        lambda: nn.GINConv(perceptron(K), 0.25, train_eps=True),
        perceptron_names("update") | {"epsilon": "eps"},
    ),
    "gine": Pair(
        f"gine[{MLP}, project = true]",
        lambda: nn.GINEConv(perceptron(K), edge_dim=KINDS),
        perceptron_names("update") | linear("edge.", "lin."),
        with_features,
    ),
    "sgc": Pair(f"sgc[{L}, 2]", lambda: nn.SGConv(K, L, 2), linear("", "lin."), with_weights, weighted=True),
    "appnp": Pair("appnp[3, 0.2]", lambda: nn.APPNP(3, 0.2), {}, with_weights, weighted=True),
    "gcn2": Pair(
        "gcn2[0.1, log(0.5 / 3 + 1)]",
        lambda: nn.GCN2Conv(K, 0.1, 0.5, 3),
        {"W": "weight1"},
        lambda module, g: module(g.x, g.x0, g.edges, g.weights),
        weighted=True,
    ),
    "cheb": Pair(
        f"cheb[{L}, 4]",
        lambda: nn.ChebConv(K, L, 4),
        {"W": [f"lins.{i}.weight.T" for i in range(4)], "b": "bias"},
        balanced=True,
    ),
    "edge_conv": Pair(f"edge_conv[{MLP}]", lambda: nn.EdgeConv(perceptron(2 * K)), perceptron_names("message")),
    "nn_conv": Pair(
        f"nn_conv[{L}, linear[{K * L}]]",
        lambda: nn.NNConv(K, L, Linear(KINDS, K * L)),
        linear("network.linear.", "nn.") | {"root.W": "lin.weight.T", "b": "bias"},
        with_features,
    ),
    "gated_graph": Pair(
        f"gated_graph[{K + 2}, 2]",
        lambda: nn.GatedGraphConv(K + 2, 2),
        GRU | {"weight.W": "weight[0]", "weight_2.W": "weight[1]"},
        with_weights,
        weighted=True,
    ),
    "res_gated": Pair(
        f"res_gated[{L}]",
        lambda: nn.ResGatedGraphConv(K, L),
        QUERY_KEY_VALUE | {"root.W": "lin_skip.weight.T", "b": "bias"},
    ),
    "pna": Pair(
        f"pna[{L}, {DELTA}]",
        pna,
        linear("pre.", "pre_nns.0.0.") | linear("post.", "post_nns.0.0.") | linear("out.", "lin."),
    ),
    "rgcn": Pair(
        f"rgcn[{L}]",
        lambda: nn.RGCNConv(K, L, KINDS),
        {"W": [f"weight[{i}]" for i in range(KINDS)], "W_root": "root", "b": "bias"},
        lambda module, g: module(g.x, g.edges, g.kinds),
    ),
}

OTHER_LAYERS = {
    "linear": Pair(f"linear[{L}]", lambda: Linear(K, L), linear("", ""), alone),
    "layer_norm": Pair("layer_norm", lambda: LayerNorm(K), {"scale": "weight", "shift": "bias"}, alone),
    "batch_norm": Pair("batch_norm", lambda: BatchNorm1d(K), {"scale": "weight", "shift": "bias"}, alone),
    "graph_norm": Pair(
        "graph_norm",
        lambda: nn.GraphNorm(K),
        {"scale": "weight", "shift": "bias", "mean_scale": "mean_scale"},
        lambda module, g: module(g.x, g.owner),
    ),
    "pool_mean": Pair("pool_mean", nn.aggr.MeanAggregation, {}, lambda module, g: module(g.x, g.owner)),
    "pool_attention": Pair(
        "pool_attention",
        lambda: nn.aggr.AttentionalAggregation(Linear(K, 1)),
        linear("gate.linear.", "gate_nn."),
        lambda module, g: module(g.x, g.owner),
    ),
    "dot_decoder": Pair("dot_decoder", nn.InnerProductDecoder, {}, lambda module, g: module(g.x, g.edges, False)),
}


def counterpart(tensors, name):
    """One of our parameters, or its gradient, from theirs by name."""
    if isinstance(name, list):
        return torch.cat([counterpart(tensors, part) for part in name], dim=1)
    if name.endswith(".T"):
        return tensors[name.removesuffix(".T")].T
    whole, _, index = name.partition("[")
    return tensors[whole][int(index.rstrip("]"))] if index else tensors[whole]
