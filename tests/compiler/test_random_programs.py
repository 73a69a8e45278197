"""Kernels against the interpreter, on random programs and graphs."""

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_close, assert_matches_interpreter, random_arrays, world_of
from random_programs import graph_with_contexts, random_network

from paralang.compiler import engine
from paralang.compiler.model import Model, predictor
from paralang.compiler.training import Trainer
from paralang.ir.build import asked_rows, pointwise, reduce_last
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import constant, leaf
from paralang.ir.network import Objective, Update, gradient_of
from paralang.ir.reverse import reverse
from paralang.ir.rows import TOTAL
from paralang.ir.types import NODES, Type
from paralang.runtime.key import ALL_OPTIMISATIONS, Optimisations, PlanKey
from paralang.runtime.patterns import Request

SWITCHES = Optimisations._fields


def graphs(seed, typed=False):
    rng = np.random.default_rng(seed)
    return [graph_with_contexts(rng, *size, typed=typed) for size in ((23, 70), (5, 0), (0, 0), (400, 1500))]


def check_model(seed, dtype="float64", optimisations=ALL_OPTIMISATIONS, **shape):
    network = random_network(seed, **shape)
    model = Model(lambda training: network, dtype, optimisations)
    typed = shape.get("typed", False)
    for graph in graphs(seed, typed):
        assert_matches_interpreter(model, graph, seed)
    assert_matches_interpreter(model, graphs(seed, typed)[0], seed, drawn=lambda x: 3 * x + 5)


def check_training_step(seed, optimisations=ALL_OPTIMISATIONS, result="nodes", **shape):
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

    trainer = Trainer(Objective(network, target, loss, updates), "float64", optimisations)
    run = trainer.start(values, 5, graph)
    assert run.step(trainer.bind(graph, (x,), labels, rows)) == pytest.approx(expected_loss, abs=1e-9)
    for name, gradient in zip(values, expected, strict=True):
        np.testing.assert_allclose(values[name] - run.values[name], gradient, atol=1e-9, err_msg=name)

    (predicted,) = predictor(network, "float64", None, optimisations).bind(graph, (x,), rows)(values)
    (whole,) = interpret([y], world_of(graph, values, world.inputs))
    np.testing.assert_allclose(predicted, whole[rows], atol=1e-9)


def test_the_oracle_sees_a_wrong_entry_beside_a_far_larger_one():
    x = leaf("data", "x", Type(NODES))
    outputs, world = {"y": pointwise("mul", x, x)}, World(2, {}, {("data", "x"): np.array([1e6, 1e-3])})
    assert_close([("y", np.float32([1e12, 1e-6]))], outputs, world, np.float32)
    with pytest.raises(AssertionError):
        assert_close([("y", np.float32([1e12, 1.001e-6]))], outputs, world, np.float32)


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


@pytest.mark.parametrize("seed", range(60, 64))
def test_outputs_and_gradients_with_types(seed):
    check_model(seed, steps=3, typed=True)


@pytest.mark.parametrize(("seed", "result"), [(70, "type"), (71, "type"), (72, "nodes"), (73, "edges")])
def test_training_step_with_types(seed, result):
    check_training_step(seed, result=result, steps=3, typed=True)


@pytest.mark.parametrize("seed", range(60, 66))
def test_computed_relations_and_orders(seed):
    network = random_network(seed, steps=3, widths=(1, 2, 7, 24), computing=True)
    model, rng = Model(lambda training: network, "float64"), np.random.default_rng(seed)
    for size in ((23, 70), (5, 0), (0, 0), (60, 200)):
        assert_matches_interpreter(model, graph_with_contexts(rng, *size), seed)


@pytest.mark.parametrize("seed", range(70, 74))
def test_training_step_on_computed_relations(seed):
    check_training_step(seed, typed=seed % 2 == 0, steps=3, widths=(1, 2, 7, 24), computing=True)


@pytest.mark.parametrize("seed", range(40, 52))
def test_the_order_of_nodes_changes_no_bit_where_the_signature_says_so(seed):
    rng, network = np.random.default_rng(seed), random_network(seed, steps=3, result="nodes")
    graph, key = graph_with_contexts(rng, 100, 400), PlanKey(network)
    (x,), params = random_arrays(rng, graph, network.inputs), Model(lambda training: network).init(seed, graph)
    near = [rng.permutation(graph.nodes).astype(np.int32)]
    plain, shuffled = (
        engine.load(key._replace(levels=levels)).bind(Request(graph, {}, near=near))(params, {"x": x})[0]
        for levels in (None, 0)
    )
    np.testing.assert_allclose(shuffled, plain, rtol=1e-3, atol=1e-4)
    assert np.array_equal(shuffled, plain) or not engine.signature_of(network).same_in_any_order


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("seed", [30, 31])
def test_each_optimisation_off(seed, switch):
    check_training_step(seed, Optimisations(**{switch: False}), steps=4)
