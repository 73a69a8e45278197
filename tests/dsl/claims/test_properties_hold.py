"""What `equivariant` and `hops` report of random diagrams holds on compiled kernels."""

import math

import numpy as np
import pytest
from oracle import random_graph
from random_diagrams import random_program

from paralang.compiler.model import Model
from paralang.dsl.program import CheckedProgram
from paralang.ir.analysis.equivariance import equivariant
from paralang.ir.analysis.reach import hops
from paralang.runtime.graph import Graph


def compiled(text):
    morphism = CheckedProgram.loads(text).diagram("main")
    return morphism.network(False), Model(morphism.network, "float64")


def renumbering_commutes(network, model, rng):
    graph = random_graph(rng)
    params, x = model.init(seed=1, graph=graph), rng.normal(size=(graph.nodes, network.inputs[0].type.width))
    new = rng.permutation(graph.nodes)
    source, target, weights = graph.relation("A")
    renumbered = Graph.from_edges(new[source], new[target], graph.nodes, weights)
    return np.allclose(model.forward(params, renumbered, x[np.argsort(new)])[new], model.forward(params, graph, x))


def farthest_effect(network, model, rng, nodes=41):
    """On a path, how far from the middle node a change to its input is felt."""
    steps = np.arange(nodes - 1)
    path = Graph.from_edges([*steps, *steps + 1], [*steps + 1, *steps], nodes, rng.uniform(0.5, 2, 2 * len(steps)))
    params, x = model.init(seed=1, graph=path), rng.normal(size=(nodes, network.inputs[0].type.width))
    changed = x.copy()
    changed[nodes // 2] += 3
    felt = (model.forward(params, path, x) != model.forward(params, path, changed)).any(axis=1)
    return abs(np.flatnonzero(felt) - nodes // 2).max(initial=0)


@pytest.mark.parametrize("seed", range(12))
def test_random_diagrams(seed):
    network, model = compiled(random_program(seed, noisy=True, local=seed % 4 != 0))
    rng = np.random.default_rng(seed)
    assert equivariant(network).value
    assert renumbering_commutes(network, model, rng)
    assert farthest_effect(network, model, rng) <= hops(network).value


@pytest.mark.parametrize(
    ("diagram", "count"), [("gcn[3] ; tanh ; gat[3] ; sage[3]", 3), ("pool_mean ; unpool", math.inf)]
)
def test_the_count_of_hops_is_reached(diagram, count):
    network, model = compiled(f"diagram main : [n, 3] -> [n, 3] = {diagram}")
    assert hops(network).value == count
    assert farthest_effect(network, model, np.random.default_rng(0)) == min(count, 20)


def test_an_embedding_is_not_equivariant():
    network, model = compiled("diagram main : [n, 3] -> [n, 3] = id | embedding[3] ; add")
    assert not equivariant(network).value
    assert not renumbering_commutes(network, model, np.random.default_rng(0))
