"""What the tests of samples, blocks, ranks and checkpoints share."""

import numpy as np
from oracle import random_graph

import paralang as para

# Each is two hops deep, and takes 3 features to 2 numbers.
NODE_MODELS = {
    "sage": "sage[4] ; relu ; sage[2]",
    "gcn": "gcn[4] ; tanh ; gcn[2]",
    "gat": "gat[2, 2] ; elu ; gat[2]",
    "edge features": "id | bond ; gine[linear[3]] ; id | bond ; gine[linear[2]]",
    "max and skip": "residual[edge_conv[linear[3]]] ; graph_conv[2]",
    "two relations": "gcn[4] under cites ; relu ; sage[2]",
}


def program(body, settings="", result="[n, 2]", optimizer="sgd[rate = 1.0]"):
    return para.loads(f"""
context bond : [edges(A), 3]
context cites : [n, n]
context pairs : [n, n]
diagram main : [n, 3] -> {result} = {body}
train main {{
  optimizer = {optimizer}
  {settings.replace(";", chr(10))}
}}""")


def awkward_data(seed=0, nodes=40, edges=130):
    """Directed and weighted, with loops, repeats and isolated nodes. A third of the nodes train."""
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, nodes, edges)
    graph = graph.with_context(bond=rng.normal(size=(edges, 3)), cites=random_graph(rng, nodes, edges // 2, False))
    return para.Data(graph, rng.normal(size=(nodes, 3)), rng.integers(2, size=nodes), train=np.arange(0, nodes, 3))


def assert_same_params(found, expected, tolerance=1e-10):
    assert found.keys() == expected.keys()
    for path in expected:
        np.testing.assert_allclose(found[path], expected[path], rtol=0, atol=tolerance, err_msg=path)
