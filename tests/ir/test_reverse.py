"""The reverse derivative against finite differences, in the interpreter."""

import numpy as np
import pytest
from oracle import interpreted, random_arrays, world_of
from random_programs import graph_with_contexts, random_network

from paralang.ir.build import matmul, pointwise, reduce_last
from paralang.ir.dataflow import Outlet
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import constant, leaf
from paralang.ir.nodes import substitution, topological
from paralang.ir.pointwise import DETACH, POINTWISE
from paralang.ir.reverse import reverse
from paralang.ir.types import NODES, Type

BINARY = "add sub mul div floor_div mod pow atan2 maximum minimum less less_equal equal not_equal"
ARITY = {"where": 3, "mul_unless_zero": 2, "div_unless_zero": 2} | dict.fromkeys(BINARY.split(), 2)
X, W = leaf("data", "x", Type(NODES, (2,))), leaf("param", "W", Type(None, (2, 2)))


def gradient(y, wrt, x):
    world = World(len(x), {}, {("data", "x"): x, ("param", "W"): np.eye(2)})
    found = reverse([(y, constant(1, y.type))], [wrt])
    return interpret([found.get(wrt) or constant(0, wrt.type)], world)[0]


@pytest.mark.parametrize("name", sorted(POINTWISE.keys() - {"detach"}))
def test_each_pointwise_primitive(name):
    operands = [leaf("data", str(i), Type(NODES)) for i in range(ARITY.get(name, 1))]
    y, point = POINTWISE[name](*operands), np.random.default_rng(0).uniform(0.2, 2, (len(operands), 9))

    def at(values, outputs):
        return interpret(outputs, World(9, {}, {("data", str(i)): row for i, row in enumerate(values)}))

    found = reverse([(y, constant(1, y.type))], operands)
    for operand, nudge in zip(operands, 1e-6 * np.eye(len(operands))[:, :, None], strict=True):
        slope = (at(point + nudge, [y])[0] - at(point - nudge, [y])[0]) / 2e-6
        np.testing.assert_allclose(at(point, [found.get(operand) or constant(0, y.type)])[0], slope, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    rng = np.random.default_rng(seed)
    network, graph = random_network(seed, widths=(1, 2, 7, 4)), graph_with_contexts(rng, 7, 12)
    (y,), (x,) = network.outputs, network.inputs
    variables = {**{name: variable.value for name, variable in network.params.items()}, "x": x}
    point, direction = (dict(zip(variables, random_arrays(rng, graph, variables.values()), strict=True)) for _ in "pd")
    (dy,) = random_arrays(rng, graph, [y])

    # What is detached keeps the value that it has at the point.
    detached = [node for node in topological([y]) if node.op is DETACH]
    held = interpret(detached, world_of(graph, point, {("data", "x"): point["x"]}))
    stand_ins = {node: leaf("context", str(i), node.type) for i, node in enumerate(detached)}
    frozen = substitution([y], stand_ins)[y]

    def along(distance):
        moved = {name: point[name] + distance * direction[name] for name in point}
        inputs = {("data", "x"): moved["x"]} | {("context", str(i)): value for i, value in enumerate(held)}
        return np.sum(interpret([frozen], world_of(graph, moved, inputs))[0] * dy)

    found = interpreted(network, graph, point, [point["x"]], [dy])
    slope = sum(np.sum(found[Outlet("data" if name == "x" else "param", name)] * direction[name]) for name in point)
    assert slope == pytest.approx((along(1e-7) - along(-1e-7)) / 2e-7, rel=1e-4, abs=1e-5)


def test_an_untaken_branch_adds_nothing_not_even_nan():
    x = np.array([[4.0, -1.0], [0.0, 1.0]])
    positive = pointwise("less", 0, X)
    assert gradient(pointwise("where", positive, pointwise("sqrt", X), 0), X, x).tolist() == [[0.25, 0], [0, 0.5]]
    entropy = pointwise("where", positive, pointwise("mul", X, pointwise("log", X)), 0)
    np.testing.assert_allclose(gradient(entropy, X, x), [[np.log(4) + 1, 0], [0, 1]])


def test_a_masked_row_adds_nothing_to_a_weight():
    known = reduce_last("sum", pointwise("equal", X, X))
    y = pointwise("where", pointwise("equal", known, 2), pointwise("tanh", matmul(X, W)), 0)
    assert gradient(y, W, np.array([[0.0, 0.0], [np.nan, 1.0]])).tolist() == [[0, 0], [0, 0]]


def test_a_tie_shares_its_gradient():
    x = np.array([[3.0, 3.0], [1.0, 2.0]])
    assert gradient(reduce_last("max", X), X, x).tolist() == [[0.5, 0.5], [0, 1]]
    assert gradient(pointwise("maximum", X, 2), X, x).tolist() == [[1, 1], [0, 0.5]]


def test_nothing_passes_detach():
    assert reverse([(DETACH(X), X)], [X]) == {}
