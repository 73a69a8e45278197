"""Small random graphs, and the NumPy interpreter's answers for a network on them."""

import numpy as np

from paralang.compiler.model import with_gradients
from paralang.ir.dataflow import Dataflow, Outlet, named_outputs
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import name_of
from paralang.runtime.graph import Graph


def random_graph(rng, nodes=23, edges=70, weighted=True, graphs=1):
    """Directed, with repeated edges and loops. The last two nodes of each graph are isolated."""
    parts = []
    for _ in range(graphs):
        source, target = rng.integers(max(nodes - 2, 1), size=(2, edges))
        parts.append(Graph.from_edges(source, target, nodes, rng.uniform(0.5, 2, edges) if weighted else None))
    return Graph.batch(parts)


def world_of(graph, values=(), inputs=(), seed=0, asked=None):
    """`values` are parameters and state by path; `inputs` are further arrays by role and name."""
    arrays = {(role, path): value for path, value in dict(values).items() for role in ("param", "state")}
    arrays |= {("weights", name): r.weights for name, r in graph.relations.items() if r.weights is not None}
    arrays |= {("context", name): graph.context(name) for name in graph.context_names}
    relations = {name: relation[:2] for name, relation in graph.relations.items()}
    return World(graph.nodes, relations, arrays | dict(inputs), graph.graph_sizes.tolist(), asked, seed)


def random_arrays(rng, graph, nodes):
    return [rng.normal(size=world_of(graph).shape(node.type)) for node in nodes]


def interpreted(network, graph, values, xs, dys, seed=0):
    """Outputs and gradients, named as a plan's results are."""
    program = with_gradients(Dataflow(named_outputs(network.outputs)), network)
    inputs = {("data", name_of(node)): x for node, x in zip(network.inputs, xs, strict=True)}
    inputs |= {("cotangent", str(i)): dy for i, dy in enumerate(dys)}
    arrays = interpret(list(program.outputs.values()), world_of(graph, values, inputs, seed))
    return dict(zip(program.outputs, arrays, strict=True))


def as_tuple(value):
    return value if isinstance(value, tuple) else () if value is None else (value,)


def assert_matches_interpreter(model, graph, seed=0, training=False, forward=False):
    """Compares outputs and all gradients, on random parameters and inputs."""
    rng, network = np.random.default_rng(seed), model.network(training)
    leaves = {path: variable.value for path, variable in network.params.items()}
    values = dict(zip(leaves, (0.5 * a for a in random_arrays(rng, graph, leaves.values())), strict=True))
    if network.state:
        values = model.init(seed, graph) | values
    xs, dys = random_arrays(rng, graph, network.inputs), random_arrays(rng, graph, network.outputs)
    expected = interpreted(network, graph, values, xs, dys, seed)
    ys, pullback = model.vjp(values, graph, tuple(xs), training=training, seed=seed)
    dparams, dxs = pullback(tuple(dys))
    found = list(named_outputs(as_tuple(ys)).items()) + [(Outlet("param", path), g) for path, g in dparams.items()]
    found += [(Outlet("data", name_of(node)), dx) for node, dx in zip(network.inputs, as_tuple(dxs), strict=True)]
    if forward:
        found += named_outputs(as_tuple(model.forward(values, graph, tuple(xs), training=training, seed=seed))).items()
    tolerance = 1e-9 if model.dtype == np.float64 else 2e-4
    for name, array in found:
        assert array.dtype == model.dtype
        scale = 1 + np.abs(expected[name]).max(initial=0)
        np.testing.assert_allclose(array, expected[name], rtol=0, atol=tolerance * scale, err_msg=str(name))
