"""What is timed: which model, on which graph, against which peers, and the ratio that it must reach."""

from dataclasses import dataclass, replace

EVERY_PEER = ("pyg", "pyg-tuned", "pyg-compile", "jax", "dgl", "dgl-tuned")
BEST_OF_PYG = ("pyg-sparse-x", "pyg-tuned")
RATE = 0.01  # of Adam, on every side
EDGE_KINDS = 4

# Each graph layer of the library, as it is applied to the node values `h`.
LAYERS = {
    "gcnn_layer": "gcnn_layer[{width}, id](h)",
    "gcn": "gcn[{width}](h)",
    "sage": "sage[{width}](h)",
    "graph_conv": "graph_conv[{width}](h)",
    "gat": "gat[{width}, {heads}, {drop}](h)",
    "gatv2": "gatv2[{width}, {heads}, {drop}](h)",
    "transformer_conv": "transformer_conv[{width}, {heads}, {drop}](h)",
    "gin": "gin[mlp[{width}, {width}]](h)",
    "gine": "gine[mlp[{width}, {width}], project = true](h, kind)",
    "sgc": "sgc[{width}, 2](h)",
    "appnp": "appnp[10, 0.1](h)",
    "gcn2": "gcn2[0.1, log(0.5 / {depth} + 1)](h, first)",
    "cheb": "cheb[{width}, 3](h)",
    "edge_conv": "edge_conv[mlp[{width}, {width}]](h)",
    "nn_conv": "nn_conv[{width}, linear[{width} * {width}]](h, kind)",
    "gated_graph": "gated_graph[{width}, 2](h)",
    "res_gated": "res_gated[{width}](h)",
    "pna": "pna[{width}](h)",
    "rgcn": "rgcn[{width}](h, kind)",
}


@dataclass(frozen=True)
class Workload:
    layer: str
    graph: str
    width: int  # of each head
    depth: int = 2
    heads: int = 1  # a layer that gives the logits has one
    drop: float = 0.5  # before every layer, and on attention weights
    dense_ends: bool = False  # linear layers read the features and give the logits; graph layers keep their width
    batch_norm: bool = False
    batch: int = 0  # graphs per step, where graphs are classified
    all_labelled: bool = False  # then no row can be skipped
    validated: bool = False  # an epoch ends with the accuracy on the validation nodes
    fresh: bool = False  # every call brings a graph, or a shuffled batch, that was never seen
    peers: tuple[str, ...] = BEST_OF_PYG
    train: float | None = 2  # the required ratios to the fastest or leanest peer; None is not measured
    infer: float | None = 2
    memory: float | None = None

    @property
    def reads_edge_kinds(self) -> bool:
        return "kind" in LAYERS[self.layer]

    @property
    def takes_csr(self) -> bool:
        """Whether PyTorch Geometric's layer has a path that multiplies by a sparse adjacency."""
        products = ("gcnn_layer", "gcn", "sage", "graph_conv", "gin", "sgc", "appnp", "gcn2", "gated_graph")
        return self.layer in products and not self.fresh

    @property
    def activation(self) -> str:
        return "elu" if self.layer == "gat" else "relu"

    def shapes(self, features: int, classes: int) -> list[tuple[int, int, int]]:
        """The input width, the width of a head and the number of heads of each graph layer."""
        hidden = self.width * self.heads
        inputs = [hidden if self.dense_ends else features] + [hidden] * (self.depth - 1)
        shapes = [(k, self.width, self.heads) for k in inputs]
        return shapes if self.dense_ends or self.batch else [*shapes[:-1], (inputs[-1], classes, 1)]


def _layer_workload(layer: str, graph: str) -> Workload:
    heads = 4 if "heads" in LAYERS[layer] else 1
    width = 16 if layer == "nn_conv" else 32 // heads  # the peer's nn_conv stores a matrix for every edge
    return Workload(layer, graph, width, heads=heads, drop=0.0, dense_ends=True, all_labelled=True)


_LEAN = 1 / 0.6
_REFERENCE = {
    "gcn-cora": Workload("gcn", "cora", 16, train=15),
    "gcn-pubmed": Workload("gcn", "pubmed", 64, train=30),
    "gcn-pubmed-labelled": Workload("gcn", "pubmed", 64, all_labelled=True, train=5, infer=None),
    "gat-cora": Workload("gat", "cora", 8, heads=8, drop=0.6, train=15, infer=4),
    "gin-proteins": Workload("gin", "PROTEINS", 32, depth=3, drop=0.0, batch=32, fresh=True, train=8, infer=4),
    "sage-large": Workload("sage", "large", 64, train=2.5, memory=_LEAN),
    "gcn-large": Workload("gcn", "large", 256, depth=3, memory=_LEAN),
    "gat-large": Workload("gat", "large", 16, heads=4, train=5, infer=4, memory=_LEAN),
}

SUITES = {
    "reference": {name: replace(workload, peers=EVERY_PEER) for name, workload in _REFERENCE.items()},
    "layers": {f"{layer}@{graph}": _layer_workload(layer, graph) for graph in ("cora", "medium") for layer in LAYERS},
    "shapes": {
        "batch-norm": Workload("gcn", "medium", 64, depth=3, batch_norm=True),
        **{f"width-{width}": Workload("gcn", "medium", width, depth=3) for width in (7, 24, 100, 300)},
        "gcn-physics": Workload("gcn", "coauthor-physics", 64),
        "gcn-computers": Workload("gcn", "amazon-computers", 64),
        "gcn-hub": Workload("gcn", "hub", 64),
        "gat-hub": Workload("gat", "hub", 8, heads=4),
        "64-layers": Workload("gcn2", "cora", 64, depth=64, drop=0.6, dense_ends=True),
        "fresh-graph": Workload("gcn", "tiny", 32, depth=3, fresh=True, train=None),
        "one-kept-batch": Workload("gin", "PROTEINS", 32, depth=3, drop=0.0, batch=1113, train=None),
        "validated-cora": Workload("gcn", "cora", 16, validated=True, infer=None),
        "validated-pubmed": Workload("gcn", "pubmed", 64, validated=True, infer=None),
    },
}
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.items()}
