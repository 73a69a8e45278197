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
    "hypergraph_conv": Pair(f"hypergraph_conv[{L}]", lambda: nn.HypergraphConv(K, L), weight("", "lin.") | BIAS),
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

TYPES = ["paper", "author"]
RELATIONS = [("author", "writes", "paper"), ("paper", "writes_reverse", "author"), ("paper", "cites", "paper")]


def by_type(module, g):
    results = module(dict(zip(TYPES, g.x.split(g.type_counts), strict=True)), g.relations)
    return torch.cat([results[name] for name in TYPES])


def for_types(names_of):
    return {ours: theirs for name in TYPES for ours, theirs in names_of(name).items()}


def for_relations(names_of):
    """`names_of` gets a relation's name here, its name there and its number."""
    each = (names_of(relation[1], "__".join(relation), i) for i, relation in enumerate(RELATIONS))
    return {ours: theirs for names in each for ours, theirs in names.items()}


def hgt_relation(name, key, i):
    return {
        f"relations.{name}.attention.W_key": lambda tensors: tensors["k_rel.weight"][i :: len(RELATIONS)],
        f"relations.{name}.attention.W_value": lambda tensors: tensors["v_rel.weight"][i :: len(RELATIONS)],
        f"relations.{name}.attention.prior": f"p_rel.{key}",
    }


def han_relation(name, key, i):
    return {f"relations.{name}.attention.a_{end}": f"lin_{end}.{key}" for end in ("src", "dst")}


def sage_relation(name, key, i):
    theirs = f"convs.<{key.replace('__', '___')}>."
    return linear(f"{name}.sage.", f"{theirs}lin_l.") | weight(f"{name}.sage.root.", f"{theirs}lin_r.")


TYPED = {
    "per_relation": Pair(
        f"per_relation[sage[{L}]]",
        lambda: nn.HeteroConv({relation: nn.SAGEConv(K, L) for relation in RELATIONS}),
        for_relations(sage_relation),
        by_type,
        graph="typed",
    ),
    "hgt": Pair(
        f"hgt[{K}, 2]",
        lambda: nn.HGTConv(K, K, (TYPES, RELATIONS), 2),
        for_types(lambda name: linear(f"project.{name}.linear.", f"kqv_lin.lins.{name}."))
        | for_types(lambda name: linear(f"update.{name}.gated.linear.", f"out_lin.lins.{name}."))
        | for_types(lambda name: {f"update.{name}.gated.gate": f"skip.{name}"})
        | for_relations(hgt_relation),
        by_type,
        graph="typed",
    ),
    "han": Pair(
        f"han[{L}, 2]",
        lambda: nn.HANConv(K, L, (TYPES, RELATIONS), 2),
        for_types(lambda name: linear(f"project.{name}.linear.", f"proj.{name}."))
        | for_relations(han_relation)
        | linear("", "k_lin.")
        | {"q": "q"},
        by_type,
        graph="typed",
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


def equilibrium(module, g):
    module.init_output = lambda size: torch.zeros(size, L, requires_grad=True)  # its own is float32
    return module(g.x, g.owner)


EQUILIBRIUM = {"descent.rate": "optimizer._lr", "descent.momentum": "optimizer._mom", "descent.penalty": "lamb"}
EQUILIBRIUM |= linear("descent.potential.dense.", "potential.layers.0.0.")
EQUILIBRIUM |= affine("descent.potential.layer_norm.", "potential.layers.0.1.")
EQUILIBRIUM |= linear("descent.potential.skip.", "potential.res_trans.0.")
EQUILIBRIUM |= weight("descent.potential.out.", "potential.layers.1.")
EQUILIBRIUM |= weight("descent.potential.direct.", "potential.res_trans.1.")

READOUTS = {
    "pool_equilibrium": Pair(
        f"pool_equilibrium[{L}, [{L}], 2]",
        lambda: aggr.EquilibriumAggregation(K, L, [L], 2),
        EQUILIBRIUM,
        equilibrium,
        graph="balanced",  # which is one graph: PyG divides the penalty by the size of the batch
    ),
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


def packed(ours, make, names, count):
    """An aggregation of the first `count` edge values at each node."""

    def call(module, g):
        targets, order = g.edges[1].sort(stable=True)
        return module(g.m[order], targets, dim_size=len(g.x), max_num_elements=count)

    return Pair(ours, make, names, call, wires="A, m")


def where_any_arrive(module, g):
    """PyG's quantiles fail if nothing arrives at the first node."""
    targets, index = g.edges[1].unique(return_inverse=True)
    return g.x.new_zeros(g.x.shape).index_copy(0, targets, module(g.m, index))


def kept_by(module, g):
    """Their smaller graph as our masked one: the nodes' values, and their sums over the edges that are left."""
    x, edges, _, _, kept, _ = module(g.x, g.edges, batch=g.owner)
    return g.x.new_zeros(g.x.shape).index_copy(0, kept, x + nn.SimpleConv()(x, edges))


ORDERED = {
    "median_in": Pair("median_in", aggr.MedianAggregation, {}, where_any_arrive, wires="A, m"),
    "quantile_in": Pair("quantile_in[0.3]", lambda: aggr.QuantileAggregation(0.3), {}, where_any_arrive, wires="A, m"),
    "pool_sorted": Pair("pool_sorted[14]", lambda: aggr.SortAggregation(14), {}, by_graph),
    "pool_pack": Pair(
        f"pool_pack[3] ; reshape[-1] ; mlp[{L}, {L}]",
        lambda: aggr.MLPAggregation(K, L, 3, hidden_channels=L, num_layers=2, norm=None),
        linear("mlp.linear.", "mlp.lins.0.") | linear("mlp.linear_2.", "mlp.lins.1."),
        by_graph,
    ),
    "lstm_over": packed(
        f"pack_in[2] ; lstm_over[{L}]",
        lambda: aggr.LSTMAggregation(K, L),
        recurrent("lstm_over.lstm.", "lstm.", "_l0"),
        2,
    ),
    "gru_over": packed(
        f"pack_in[2] ; gru_over[{L}]", lambda: aggr.GRUAggregation(K, L), recurrent("gru_over.gru.", "gru.", "_l0"), 2
    ),
    "monoid_over": packed(
        f"id | (linear[{L}] ; relu) ; pack_in[3] ; monoid_over",
        lambda: aggr.LCMAggregation(K, L),
        linear("linear.", "lin.") | recurrent("monoid_over.pairs.gru.", "gru_cell."),
        3,
    ),
    "top_k": Pair(
        "top_k[0.3, residual[simple_conv]]",
        lambda: nn.TopKPooling(K, 0.3),
        {"score.projection.p": "select.weight"},
        kept_by,
    ),
    "top_k, by a convolution": Pair(
        "top_k[0.3, residual[simple_conv], graph_conv[1] ; projection]",
        lambda: nn.SAGPooling(K, 0.3),
        {"score.projection.p": "select.weight"}
        | linear("score.graph_conv.", "gnn.lin_rel.")
        | weight("score.graph_conv.root.", "gnn.lin_root."),
        kept_by,
    ),
    "mesh_conv": Pair(
        f"mesh_conv[{L}]",
        lambda: nn.MeshCNNConv(K, L),
        {
            key: value
            for i, part in enumerate(["root", "first.gap", "first.total", "second.gap", "second.total"])
            for key, value in linear(f"{part}.", f"kernels.{i}.").items()
        },
        graph="mesh",
    ),
}


def by_rows(ours, theirs):
    """torch's grouped convolution, as three blocks from inputs to outputs."""
    return {f"{ours}W": lambda tensors: tensors[f"{theirs}weight"].view(3, 3, 3).mT, f"{ours}b": f"{theirs}bias"}


X_CONV = linear("lift.linear.", "mlp1.0.") | running("lift.batch_norm.", "mlp1.2.")
X_CONV |= linear("lift.linear_2.", "mlp1.3.") | running("lift.batch_norm_2.", "mlp1.5.")
X_CONV |= linear("mix.linear.", "mlp2.0.") | running("mix.batch_norm.", "mlp2.2.")
X_CONV |= by_rows("mix.rows.", "mlp2.4.") | running("mix.batch_norm_2.", "mlp2.6.")
X_CONV |= by_rows("mix.rows_2.", "mlp2.8.") | running("mix.batch_norm_3.", "mlp2.9.")
X_CONV |= {"depthwise.W": lambda tensors: tensors["conv.0.weight"].view(-1, 2, 3).permute(1, 2, 0)}
X_CONV |= {"depthwise.b": "conv.0.bias"} | linear("out.", "conv.2.")

NEAREST = {
    "dynamic_edge_conv": Pair(
        f"dynamic_edge_conv[linear[{L}], 4]",
        lambda: nn.DynamicEdgeConv(Linear(2 * K, L), 4),
        linear("message.linear.", "nn."),
        by_graph,
    ),
    "grav_net": Pair(
        f"grav_net[{L}, 2, 3, 4]",
        lambda: nn.GravNetConv(K, L, 2, 3, 4),
        linear("place.", "lin_s.")
        | linear("value.", "lin_h.")
        | weight("root.", "lin_out1.")
        | linear("out.", "lin_out2."),
        by_graph,
    ),
    "x_conv": Pair(
        f"x_conv[{K + 3}, 3, 2, 2]",
        lambda: nn.XConv(K, K + 3, 3, 3, 2, 2),
        X_CONV,
        lambda module, g: module(g.x, g.position, g.owner),
        wires="x, position",
        graph="small",  # on more rows, five batch norms magnify torch's rounding of a gradient that is 0
    ),
}


def attention(ours, theirs):
    projections = {f"{ours}W": f"{theirs}in_proj_weight.T", f"{ours}b": f"{theirs}in_proj_bias"}
    return projections | {f"{ours}W_out": f"{theirs}out_proj.weight.T", f"{ours}b_out": f"{theirs}out_proj.bias"}


def block(ours, theirs):
    norms = affine(f"{ours}layer_norm.", f"{theirs}layer_norm1.") | affine(
        f"{ours}layer_norm_2.", f"{theirs}layer_norm2."
    )
    return attention(f"{ours}attention.", f"{theirs}attn.") | linear(f"{ours}linear.", f"{theirs}lin.") | norms


def seeded(ours, theirs):
    own = {f"{ours}seeds": f"{theirs}seed"} | linear(f"{ours}linear.", f"{theirs}lin.")
    return own | block(f"{ours}block.", f"{theirs}mab.")


def with_attention_loss(module, g):
    return module(g.x, g.edges, g.edges[:, :0]), module.get_attention_loss()


SUPERGAT = weight("", "lin.") | {"a_src": "att_l", "a_dst": "att_r"} | BIAS
TRANSFORMERS = {
    "supergat": Pair(
        f"supergat[{L}, 2, with_loss = true, negatives = 0]",
        lambda: nn.SuperGATConv(K, L, 2),
        SUPERGAT,
        with_attention_loss,
    ),
    "supergat, by products": Pair(
        f"supergat[{L}, 2, mixed = false]", lambda: nn.SuperGATConv(K, L, 2, attention_type="SD"), SUPERGAT
    ),
    "gps": Pair(
        "gps[lg_conv, 2]",
        lambda: nn.GPSConv(K, nn.LGConv(), 2),
        attention("self_attention.attention.", "attn.")
        | linear("mlp.linear.", "mlp.0.")
        | linear("mlp.linear_2.", "mlp.3.")
        | running("near_norm.batch_norm.", "norm1.module.")
        | running("far_norm.batch_norm.", "norm2.module.")
        | running("out_norm.batch_norm.", "norm3.module."),
        lambda module, g: module(g.x, g.edges, g.owner),
    ),
    "pool_multiset": Pair(
        "pool_multiset[2, heads = 2]",
        lambda: aggr.GraphMultisetTransformer(K, 2, heads=2),
        seeded("first.", "pma1.") | block("block.", "encoders.0.mab.") | seeded("last.", "pma2."),
        by_graph,
    ),
    "pool_set_transformer": Pair(
        "pool_set_transformer[2, heads = 2]",
        lambda: aggr.SetTransformerAggregation(K, 2, heads=2),
        block("encoder.", "encoders.0.mab.") | seeded("pool.", "pma.") | block("decoder.", "decoders.0.mab."),
        by_graph,
    ),
    "patch_transformer": packed(
        f"id | linear[{K}] ; pack_in[4] ; patch_transformer[{L}, 2, heads = 2] as read",
        lambda: aggr.PatchTransformerAggregation(K, L, 2, K, heads=2),
        linear("linear.", "lin.")
        | linear("read.patch.", "pad_projector.")
        | block("read.block.", "blocks.0.")
        | linear("read.out.", "fc."),
        4,
    ),
}

LAYERS = GRAPH_LAYERS | OTHER_LAYERS | CONVOLUTIONS | MESSAGES | RELATIONAL | POINTS | AGGREGATIONS | READOUTS | NORMS
LAYERS |= TYPED | ORDERED | NEAREST | TRANSFORMERS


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
