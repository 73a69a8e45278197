"""Each layer of the library beside its counterpart in PyTorch Geometric or torch, with their parameters paired."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import nn, utils
from torch_geometric.nn import aggr

K, L, KINDS = 6, 4, 3  # the same widths everywhere, so that cases share kernels
DELTA = 1.25


@dataclass(frozen=True)
class Pair:
    """`names` maps our parameters and state to theirs.

    Matrices marked `.T` are transposed, a list stands side by side, and a function gets all their tensors.
    """

    ours: str
    make: Callable
    names: dict
    call: Callable = lambda module, g: module(g.x, g.edges)
    weighted: bool = False  # the layer reads edge weights
    wires: str = "x"  # what ours is applied to
    graph: str = "any"  # the kind of graph on which the two agree


def with_weights(module, g):
    return module(g.x, g.edges, g.weights)


def with_features(module, g):
    return module(g.x, g.edges, g.e)


def alone(module, g):
    return module(g.x)


def by_graph(module, g):
    return module(g.x, g.owner)


def with_positions(module, g):
    return module(g.x, g.position, g.edges)


def with_coordinates(module, g):
    return module(g.x, g.edges, g.u)


def arriving(ours, make, names=None):
    """An aggregation of edge values."""
    return Pair(ours, make, names or {}, lambda module, g: module(g.m, g.edges[1], dim_size=len(g.x)), wires="A, m")


def weight(ours, theirs):
    return {f"{ours}W": f"{theirs}weight.T"}


def affine(ours, theirs):
    return {f"{ours}scale": f"{theirs}weight", f"{ours}shift": f"{theirs}bias"}


def running(ours, theirs):
    return affine(ours, theirs) | {f"{ours}{name}": f"{theirs}{name}" for name in ("running_mean", "running_var")}


def recurrent(ours, theirs, suffix=""):
    sides = {"input": f"ih{suffix}", "state": f"hh{suffix}"}
    matrices = {f"{ours}W_{side}": f"{theirs}weight_{name}.T" for side, name in sides.items()}
    return matrices | {f"{ours}b_{side}": f"{theirs}bias_{name}" for side, name in sides.items()}


def each(name, count):
    return [name.format(i) for i in range(count)]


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
        wires="x, e",
    ),
    "sgc": Pair(f"sgc[{L}, 2]", lambda: nn.SGConv(K, L, 2), linear("", "lin."), with_weights, weighted=True),
    "appnp": Pair("appnp[3, 0.2]", lambda: nn.APPNP(3, 0.2), {}, with_weights, weighted=True),
    "gcn2": Pair(
        "gcn2[0.1, log(0.5 / 3 + 1)]",
        lambda: nn.GCN2Conv(K, 0.1, 0.5, 3),
        {"W": "weight1"},
        lambda module, g: module(g.x, g.x0, g.edges, g.weights),
        weighted=True,
        wires="x, x0",
    ),
    "cheb": Pair(
        f"cheb[{L}, 4]",
        lambda: nn.ChebConv(K, L, 4),
        {"W": each("lins.{}.weight.T", 4), "b": "bias"},
        graph="balanced",
    ),
    "edge_conv": Pair(f"edge_conv[{MLP}]", lambda: nn.EdgeConv(perceptron(2 * K)), perceptron_names("message")),
    "nn_conv": Pair(
        f"nn_conv[{L}, linear[{K * L}]]",
        lambda: nn.NNConv(K, L, Linear(KINDS, K * L)),
        linear("network.linear.", "nn.") | {"root.W": "lin.weight.T", "b": "bias"},
        with_features,
        wires="x, e",
    ),
    "gated_graph": Pair(
        f"gated_graph[{K + 2}, 2]",
        lambda: nn.GatedGraphConv(K + 2, 2),
        recurrent("gru.", "rnn.") | {"weight.W": "weight[0]", "weight_2.W": "weight[1]"},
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
        {"W": each("weight[{}]", KINDS), "W_root": "root", "b": "bias"},
        lambda module, g: module(g.x, g.edges, g.kinds),
        wires="x, kind",
    ),
}

OTHER_LAYERS = {
    "linear": Pair(f"linear[{L}]", lambda: Linear(K, L), linear("", ""), alone),
    "layer_norm": Pair("layer_norm", lambda: nn.LayerNorm(K, mode="node"), affine("", ""), alone),
    "batch_norm": Pair("batch_norm", lambda: nn.BatchNorm(K), running("", "module."), alone),
    "graph_norm": Pair(
        "graph_norm",
        lambda: nn.GraphNorm(K),
        {"scale": "weight", "shift": "bias", "mean_scale": "mean_scale"},
        by_graph,
    ),
    "pool_mean": Pair("pool_mean", aggr.MeanAggregation, {}, by_graph),
    "pool_attention": Pair(
        "pool_attention",
        lambda: aggr.AttentionalAggregation(Linear(K, 1)),
        linear("gate.linear.", "gate_nn."),
        by_graph,
    ),
    "dot_decoder": Pair("dot_decoder", nn.InnerProductDecoder, {}, lambda module, g: module(g.x, g.edges, False)),
}

BIAS = {"b": "bias"}
ARMA = {
    f"{stack}.{step}.{ours}": theirs
    for i, stack in enumerate(["stack", "stack_2"])
    for t, (step, W) in enumerate([("step", f"init_weight[{i}]"), ("step_2", f"weight[0, {i}]")])
    for ours, theirs in {"W": W, "V": f"root_weight[{t}, {i}]", "b": f"bias[{t}, {i}]"}.items()
}
COMBINED = weight("", "bases_lin.") | linear("combine.", "comb_lin.") | BIAS

CONVOLUTIONS = {
    "simple_conv": Pair("simple_conv[mean_in]", lambda: nn.SimpleConv("mean"), {}, with_weights, weighted=True),
    "lg_conv": Pair("lg_conv", nn.LGConv, {}, with_weights, weighted=True),
    "wl_continuous": Pair("wl_continuous", nn.WLConvContinuous, {}, with_weights, weighted=True),
    "cluster_gcn": Pair(
        f"cluster_gcn[{L}, 0.5]",
        lambda: nn.ClusterGCNConv(K, L, 0.5),
        linear("", "lin_out.") | {"W_root": "lin_root.weight.T"},
    ),
    "le_conv": Pair(
        f"le_conv[{L}]",
        lambda: nn.LEConv(K, L),
        linear("source.", "lin1.") | weight("target.", "lin2.") | linear("root.", "lin3."),
        with_weights,
        weighted=True,
    ),
    "mf_conv": Pair(
        f"mf_conv[{L}, 2]",
        lambda: nn.MFConv(K, L, 2),
        {"W": each("lins_l.{}.weight.T", 3), "b": each("lins_l.{}.bias", 3), "W_root": each("lins_r.{}.weight.T", 3)},
    ),
    "eg_conv": Pair(f"eg_conv[{L}, 2, 3]", lambda: nn.EGConv(K, L, num_heads=2, num_bases=3), COMBINED),
    "eg_conv, two aggregations": Pair(
        f"eg_conv[{L}, 2, 3, multi_in[weighted_sum_in, max_in]]",
        lambda: nn.EGConv(K, L, ["symnorm", "max"], 2, 3),
        COMBINED,
    ),
    "antisymmetric": Pair(
        f"antisymmetric[gcn[{K}, bias = false], 2]",
        lambda: nn.AntiSymmetricConv(K, num_iters=2),
        {"own.W": "W.T", "own.b": "bias"} | weight("conv.gcn.", "phi.lin."),
        with_weights,
        weighted=True,
    ),
    "dir_gnn": Pair(
        f"dir_gnn[{L}, lg_conv ; weight[{L}], 0.25]",
        lambda: nn.DirGNNConv(nn.SGConv(K, L, bias=False), 0.25),
        weight("along.weight.", "conv_in.lin.") | weight("against.weight.", "conv_out.lin.") | linear("root.", "lin."),
    ),
    "tag_conv": Pair(
        f"tag_conv[{L}, 2]",
        lambda: nn.TAGConv(K, L, 2),
        {"W": each("lins.{}.weight.T", 3)} | BIAS,
        with_weights,
        weighted=True,
    ),
    "ssgc": Pair(
        f"ssgc[{L}, 0.2, 3]", lambda: nn.SSGConv(K, L, 0.2, 3), linear("", "lin."), with_weights, weighted=True
    ),
    "mixhop": Pair(
        f"mixhop[{L}]",
        lambda: nn.MixHopConv(K, L),
        {"W": each("lins.{}.weight.T", 3)} | BIAS,
        with_weights,
        weighted=True,
    ),
    "arma": Pair(f"arma[{L}, 2, 2]", lambda: nn.ARMAConv(K, L, 2, 2), ARMA, with_weights, weighted=True),
}

SIGNED = weight("balanced.", "lin_pos_l.") | linear("balanced_root.", "lin_pos_r.")
SIGNED |= weight("unbalanced.", "lin_neg_l.") | linear("unbalanced_root.", "lin_neg_r.")
GEN = weight("hidden.", "mlp.0.") | running("norm.batch_norm.", "mlp.1.") | weight("out.", "mlp.4.")


def by_sign(module, g):
    return module(g.x, g.edges[:, g.weights > 0], g.edges[:, g.weights < 0])


MESSAGES = {
    "agnn": Pair("agnn", nn.AGNNConv, {"beta": "beta"}),
    "fa_conv": Pair(
        "fa_conv[0.2]",
        lambda: nn.FAConv(K, 0.2),
        {"a_src": "att_l.weight", "a_dst": "att_r.weight"},
        lambda module, g: module(g.x, g.x0, g.edges),
        wires="x, x0",
    ),
    "dna": Pair(
        "dna[2, 2]",
        lambda: nn.DNAConv(K, 2, 2),
        {
            f"{role}.{ours}": f"multi_head.lin_{role[0]}.{theirs}"
            for role in ("query", "key", "value")
            for ours, theirs in {"W": "weight", "b": "bias"}.items()
        },
        lambda module, g: module(torch.stack([g.x0, g.x], 1), g.edges, g.weights),
        weighted=True,
        wires=f"reshape[-1, {K}](concat(x0, x))",
    ),
    "cg_conv": Pair(
        "cg_conv",
        lambda: nn.CGConv(K, KINDS),
        linear("gate.", "lin_f.") | linear("core.", "lin_s."),
        with_features,
        wires="x, e",
    ),
    "gen_conv": Pair(f"gen_conv[{K}]", lambda: nn.GENConv(K, K), GEN),
    "gen_conv, with all options": Pair(
        f"gen_conv[{L}, edge = (kind ; weight[{L}]), rescale = message_norm[true]]",
        lambda: nn.GENConv(K, L, msg_norm=True, learn_msg_scale=True, edge_dim=KINDS),
        GEN
        | weight("source.", "lin_src.")
        | weight("root.", "lin_dst.")
        | weight("edge.weight.", "lin_edge.")
        | {"rescale.message_norm.scale": "msg_norm.scale"},
        lambda module, g: module(g.x, g.edges, g.kind),
    ),
    "general_conv": Pair(f"general_conv[{K}]", lambda: nn.GeneralConv(K, K), linear("source.", "lin_msg.")),
    "general_conv, with all options": Pair(
        f"general_conv[{L}, 2, attention = true, directed = false, edge = (kind ; linear[{2 * L}])]",
        lambda: nn.GeneralConv(K, L, KINDS, heads=2, attention=True, directed_msg=False),
        linear("source.", "lin_msg.")
        | linear("target.", "lin_msg_i.")
        | linear("edge.linear.", "lin_edge.")
        | linear("root.", "lin_self.")
        | {"a": "att_msg"},
        lambda module, g: module(g.x, g.edges, g.kind),
    ),
    "film": Pair(
        f"film[{L}]",
        lambda: nn.FiLMConv(K, L),
        weight("value.", "lins.0.")
        | linear("film.", "films.0.")
        | weight("root.", "lin_skip.")
        | weight("root_film.", "film_skip."),
    ),
    "pdn": Pair(
        f"pdn[{L}, {L}]",
        lambda: nn.PDNConv(K, L, KINDS, L),
        {"U": "mlp.0.weight.T", "c": "mlp.0.bias", "v": "mlp.2.weight", "d": "mlp.2.bias", "gcn.b": "bias"}
        | weight("gcn.", "lin."),
        with_features,
        wires="x, e",
    ),
}

RELATIONAL = {
    "rgcn, the fast class": replace(GRAPH_LAYERS["rgcn"], make=lambda: nn.FastRGCNConv(K, L, KINDS)),
    "rgat": Pair(
        f"rgat[{L // 2}, 2]",
        lambda: nn.RGATConv(K, L // 2, KINDS, heads=2),
        {"W": each("weight[{}]", KINDS), "a_src": "k", "a_dst": "q"} | BIAS,
        lambda module, g: module(g.x, g.edges, g.kinds),
        wires="x, kind",
    ),
    "signed_conv": Pair(f"signed_conv[{L}]", lambda: nn.SignedConv(K, L, True), SIGNED, by_sign, graph="signed"),
    "signed_conv, later": Pair(
        f"signed_conv[{L}, false]", lambda: nn.SignedConv(K // 2, L, False), SIGNED, by_sign, graph="signed"
    ),
    "heat": Pair(
        f"heat[{L}, 2, 2, 2]",
        lambda: nn.HEATConv(K, L, KINDS, KINDS, 2, KINDS, 2, heads=2),
        {"node.W": each("hetero_lin.weight[{}]", KINDS), "node.b": "hetero_lin.bias", "kinds": "edge_type_emb.weight"}
        | weight("edge.", "edge_attr_emb.")
        | weight("score.", "att.")
        | linear("value.", "lin."),
        lambda module, g: module(g.x, g.edges, g.node_kinds, g.kinds, g.e),
        wires="x, node_kind, kind, e",
    ),
}

SET_LAYER = linear("message.linear.", "local_nn.") | linear("update.linear.", "global_nn.")


def spline(ours, **options):
    return Pair(
        ours,
        lambda: nn.SplineConv(K, L, 2, **options),
        {"W": each("weight[{}]", options["kernel_size"] ** 2)} | weight("root.", "lin.") | BIAS,
        with_coordinates,
        wires="x, u",
    )


POINTS = {
    "point_net": Pair(
        f"point_net[linear[{L}], linear[{L}]]",
        lambda: nn.PointNetConv(Linear(K + 3, L), Linear(L, L)),
        SET_LAYER,
        with_positions,
        wires="x, position",
    ),
    "ppf_conv": Pair(
        f"ppf_conv[linear[{L}], linear[{L}]]",
        lambda: nn.PPFConv(Linear(K + 4, L), Linear(L, L)),
        SET_LAYER,
        lambda module, g: module(g.x, g.position, g.normal, g.edges),
        wires="x, position, normal",
    ),
    "point_transformer": Pair(
        f"point_transformer[{L}]",
        lambda: nn.PointTransformerConv(K, L),
        weight("query.", "lin_dst.")
        | weight("key.", "lin_src.")
        | weight("value.", "lin.")
        | linear("encode.linear.", "pos_nn."),
        with_positions,
        wires="x, position",
    ),
    "point_gnn": Pair(
        f"point_gnn[linear[3], linear[{L}], linear[{K}]]",
        lambda: nn.PointGNNConv(Linear(K, 3), Linear(K + 3, L), Linear(L, K)),
        linear("align.linear.", "mlp_h.") | linear("message.linear.", "mlp_f.") | linear("update.linear.", "mlp_g."),
        with_positions,
        wires="x, position",
    ),
    "feast": Pair(
        f"feast[{L}, 2]", lambda: nn.FeaStConv(K, L, 2), weight("", "lin.") | {"U": "u.weight.T", "c": "c"} | BIAS
    ),
    "gmm_conv": Pair(
        f"gmm_conv[{L}, 3]",
        lambda: nn.GMMConv(K, L, 2, 3),
        {"W": "g", "mu": "mu", "sigma": "sigma", "W_root": "root.weight.T"} | BIAS,
        with_coordinates,
        wires="x, u",
    ),
    "spline_conv": spline(f"spline_conv[{L}, 3]", kernel_size=3),
    "spline_conv, quadratic": spline(f"spline_conv[{L}, 4, 2]", kernel_size=4, degree=2),
    "spline_conv, cubic and closed": spline(
        f"spline_conv[{L}, 4, 3, false]", kernel_size=4, degree=3, is_open_spline=False
    ),
}


def degree_scaler():
    module = aggr.DegreeScalerAggregation(["max"], ["identity", "amplification", "attenuation"], torch.tensor([1, 2]))
    module.avg_deg_log.fill_(DELTA)
    return module


AGGREGATIONS = {
    **{
        f"{name}_in": arriving(f"{name}_in", getattr(aggr, f"{name.title()}Aggregation"))
        for name in ("sum", "mean", "max", "min", "var", "std")
    },
    "product_in": arriving("product_in", aggr.MulAggregation),
    "variance_preserving_in": arriving("variance_preserving_in", aggr.VariancePreservingAggregation),
    "softmax_sum_in": arriving(
        "softmax_sum_in[0.5, true]", lambda: aggr.SoftmaxAggregation(0.5, True), {"sharpness": "t"}
    ),
    "power_mean_in": arriving("power_mean_in[2, true]", lambda: aggr.PowerMeanAggregation(2, True), {"power": "p"}),
    "multi_in": arriving("multi_in[mean_in, max_in]", lambda: aggr.MultiAggregation(["mean", "max"])),
    "degree_scaled_in": arriving(f"degree_scaled_in[max_in, {DELTA}]", degree_scaler),
}


def diff_pool(module, g):
    """Graph by graph, since PyG's losses are of a whole padded batch."""
    adjacency = utils.to_dense_adj(g.edges.flip(0), edge_attr=g.weights, max_num_nodes=len(g.x))[0]
    members = [g.owner == i for i in g.owner.unique()]
    results = [nn.dense_diff_pool(g.x[own], adjacency[own][:, own], g.position[own]) for own in members]
    return tuple(torch.stack([part.squeeze(0) for part in parts]) for parts in zip(*results, strict=True))


def mem_pool(module, g):
    pooled, assignment = module(g.x, g.owner)
    return pooled, assignment[utils.to_dense_batch(g.x, g.owner)[1]]


READOUTS = {
    "deep_sets": Pair(
        f"deep_sets[linear[{L}], linear[{L}]]",
        lambda: aggr.DeepSetsAggregation(Linear(K, L), Linear(L, L)),
        linear("inner.linear.", "local_nn.") | linear("outer.linear.", "global_nn."),
        by_graph,
    ),
    "set2set": Pair("set2set[2]", lambda: aggr.Set2Set(K, 2), recurrent("lstm.", "lstm.", "_l0"), by_graph),
    "mem_pool": Pair(
        f"mem_pool[{L}, 2, 3, 1.5]",
        lambda: nn.MemPooling(K, L, 2, 3, 1.5),
        {"keys": "k", "mix": "conv.weight"} | weight("weight.", "lin."),
        mem_pool,
    ),
    "diff_pool": Pair("diff_pool", torch.nn.Module, {}, diff_pool, weighted=True, wires="x, position", graph="simple"),
}


def by_kind(module, g):
    return module(g.x, g.node_kinds)


NORMS = {
    "mean_subtraction_norm": Pair("mean_subtraction_norm", nn.MeanSubtractionNorm, {}, by_graph),
    "instance_norm": Pair("instance_norm[true]", lambda: nn.InstanceNorm(K, affine=True), affine("", ""), by_graph),
    "graph_layer_norm": Pair("graph_layer_norm", lambda: nn.LayerNorm(K), affine("", ""), by_graph),
    "graph_size_norm": Pair("graph_size_norm", nn.GraphSizeNorm, {}, by_graph),
    "pair_norm": Pair("pair_norm[2]", lambda: nn.PairNorm(2), {}, by_graph),
    "pair_norm, individually": Pair("pair_norm[2, true]", lambda: nn.PairNorm(2, True), {}, by_graph),
    "message_norm": Pair(
        "message_norm[true]",
        lambda: nn.MessageNorm(True),
        {"scale": "scale"},
        lambda module, g: module(g.x, g.x0),
        wires="x, x0",
    ),
    "diff_group_norm": Pair(
        "diff_group_norm[2, 0.5]",
        lambda: nn.DiffGroupNorm(K, 2, 0.5),
        weight("weight.", "lin.") | running("batch_norm.", "norm."),
        alone,
    ),
    "typed_layer_norm": Pair(
        "typed_layer_norm", lambda: nn.HeteroLayerNorm(K, KINDS), affine("", ""), by_kind, wires="x, node_kind"
    ),
    "typed_batch_norm": Pair(
        "typed_batch_norm", lambda: nn.HeteroBatchNorm(K, KINDS), running("", ""), by_kind, wires="x, node_kind"
    ),
}

LAYERS = GRAPH_LAYERS | OTHER_LAYERS | CONVOLUTIONS | MESSAGES | RELATIONAL | POINTS | AGGREGATIONS | READOUTS | NORMS


def counterpart(tensors, name):
    """One of our parameters, or its gradient, from theirs by name."""
    if callable(name):
        return name(tensors)
    if isinstance(name, list):
        return torch.cat([counterpart(tensors, part) for part in name], dim=-1)
    if name.endswith(".T"):
        return counterpart(tensors, name.removesuffix(".T")).T
    whole, _, index = name.partition("[")
    return tensors[whole][tuple(map(int, index.rstrip("]").split(",")))] if index else tensors[whole]
