"""A training step of a random program, against the interpreter."""

import numpy as np
import pytest
import scipy.sparse
from oracle import random_arrays, world_of
from random_programs import graph_with_contexts, random_network

from paralang.compiler.model import predictor
from paralang.compiler.training import Trainer
from paralang.ir.build import asked_rows, pointwise, reduce_last
from paralang.ir.interpret import interpret
from paralang.ir.leaves import constant, leaf
from paralang.ir.network import Objective, Update, gradient_of
from paralang.ir.reverse import reverse
from paralang.ir.rows import TOTAL
from paralang.runtime.key import ALL_OPTIMISATIONS


def check_training_step(seed, optimisations=ALL_OPTIMISATIONS, result="nodes", device="cpu", **shape):
    """One step of `p - gradient` on a few rows, from a sparse input; and a prediction of those rows."""
    rng = np.random.default_rng(seed)
    network = random_network(seed, features=40, result=result, **shape)
    (y,), params = network.outputs, [variable.value for variable in network.params.values()]
    target = leaf("target", "target", y.type)
    loss = reduce_last("sum", pointwise("mul", pointwise("sin", y), target))
    updates = {
        name: Update(v.value, pointwise("sub", v.value, gradient_of(v.value))) for name, v in network.params.items()
    }
    graph = graph_with_contexts(rng, 150, 250, typed=shape.get("typed", False))
    x = scipy.sparse.random_array((graph.nodes, 40), density=0.15, rng=rng, format="csr")
    values = dict(zip(network.params, (0.5 * a for a in random_arrays(rng, graph, params)), strict=True))
    (labels,) = random_arrays(rng, graph, [target])
    rows = rng.integers(len(labels), size=7)

    mean = pointwise("div", TOTAL(asked_rows(loss)), len(rows))
    gradients = reverse([(mean, constant(1))], params)
    world = world_of(graph, values, {("data", "x"): x.toarray(), ("target", "target"): labels}, 5 + 2**32, rows)
    expected_loss, *expected = interpret([mean, *(gradients.get(p) or constant(0, p.type) for p in params)], world)

    trainer = Trainer(Objective(network, target, loss, updates), "float64", optimisations, device=device)
    run = trainer.start(values, 5, graph)
    assert run.step(trainer.bind(graph, (x,), labels, rows)) == pytest.approx(expected_loss, abs=1e-9)
    for name, gradient in zip(values, expected, strict=True):
        np.testing.assert_allclose(values[name] - run.values[name], gradient, atol=1e-9, err_msg=name)

    (predicted,) = predictor(network, "float64", None, optimisations, device).bind(graph, (x,), rows)(values)
    (whole,) = interpret([y], world_of(graph, values, world.inputs))
    np.testing.assert_allclose(predicted, whole[rows], atol=1e-9)
