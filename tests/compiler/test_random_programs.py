"""Kernels against the interpreter, on random programs and graphs."""

from dataclasses import fields

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_matches_interpreter, random_arrays, world_of
from random_programs import graph_with_contexts, random_network

from paralang.compiler.dialect.setting import ALL, Optimisations
from paralang.compiler.model import Model
from paralang.compiler.training import Predictor, Trainer
from paralang.ir.build import asked_rows, pointwise, reduce_last
from paralang.ir.interpret import interpret
from paralang.ir.leaves import constant, leaf
from paralang.ir.network import Objective, Update, gradient_of
from paralang.ir.reverse import reverse
from paralang.ir.rows import TOTAL

SWITCHES = [field.name for field in fields(Optimisations)]


def graphs(seed):
    rng = np.random.default_rng(seed)
    return [graph_with_contexts(rng, *size) for size in ((23, 70), (5, 0), (0, 0), (400, 1500))]


def check_model(seed, dtype="float64", optimisations=ALL, **shape):
    network = random_network(seed, **shape)
    model = Model(lambda training: network, dtype, optimisations)
    for graph in graphs(seed):
        assert_matches_interpreter(model, graph, seed)


def check_training_step(seed, optimisations=ALL, result="nodes", **shape):
    """One step of `p - gradient` on a few rows, from a sparse input; and a prediction of those rows."""
    rng = np.random.default_rng(seed)
    network = random_network(seed, features=40, result=result, **shape)
    (y,), params = network.outputs, [variable.value for variable in network.params.values()]
    target = leaf("target", "target", y.type)
    loss = reduce_last("sum", pointwise("mul", pointwise("sin", y), target))
    updates = {
        name: Update(v.value, pointwise("sub", v.value, gradient_of(v.value))) for name, v in network.params.items()
    }
    graph = graph_with_contexts(rng, 150, 250)
    x = scipy.sparse.random_array((graph.nodes, 40), density=0.15, rng=rng, format="csr")
    values = dict(zip(network.params, (0.5 * a for a in random_arrays(rng, graph, params)), strict=True))
    (labels,) = random_arrays(rng, graph, [target])
    rows = rng.integers(len(labels), size=7)

    mean = pointwise("div", TOTAL(asked_rows(loss)), len(rows))
    gradients = reverse([(mean, constant(1))], params)
    world = world_of(graph, values, {("data", "x"): x.toarray(), ("target", "target"): labels}, 5 + 2**32, rows)
    expected_loss, *expected = interpret([mean, *(gradients.get(p) or constant(0, p.type) for p in params)], world)

    trainer = Trainer(Objective(network, target, loss, updates), "float64", optimisations)
    run = trainer.start(values, seed=5)
    assert run.step(trainer.bind(graph, (x,), labels, rows)) == pytest.approx(expected_loss, abs=1e-9)
    for name, gradient in zip(values, expected, strict=True):
        np.testing.assert_allclose(values[name] - run.values[name], gradient, atol=1e-9, err_msg=name)

    (predicted,) = Predictor(network, "float64", None, optimisations).bind(graph, (x,), rows)(values)
    (whole,) = interpret([y], world_of(graph, values, world.inputs))
    np.testing.assert_allclose(predicted, whole[rows], atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_outputs_and_gradients(seed):
    check_model(seed)


@pytest.mark.parametrize("seed", range(20, 23))
def test_single_precision(seed):
    check_model(seed, "float32", steps=3)


@pytest.mark.parametrize(
    ("seed", "result"), [(30, "nodes"), (31, "nodes"), (32, "nodes"), (33, "edges"), (34, "graphs")]
)
def test_training_step(seed, result):
    check_training_step(seed, result=result, steps=4)


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("seed", [30, 31])
def test_each_optimisation_off(seed, switch):
    check_training_step(seed, Optimisations(**{switch: False}), steps=4)
