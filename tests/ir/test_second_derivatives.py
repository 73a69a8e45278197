"""Derivatives of derivatives, against finite differences of the first ones: in the interpreter, and in kernels."""

import numpy as np
import pytest
from oracle import assert_matches_interpreter, interpreted, random_arrays, world_of
from random_programs import graph_with_contexts, random_network

from paralang.compiler.model import Model
from paralang.compiler.transforms.vjp import reverse_network
from paralang.ir import computed, features, rows
from paralang.ir.build import Adjacency, pointwise, reduce_last
from paralang.ir.dataflow import Outlet
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import constant, leaf, name_of
from paralang.ir.network import Network
from paralang.ir.nodes import Primitive, substitution, topological
from paralang.ir.pointwise import DETACH, POINTWISE
from paralang.ir.reverse import reverse
from paralang.ir.types import NODES, Type

A = Adjacency.declared("A")
X, Y, Z = (leaf("data", name, Type(NODES, (2,))) for name in "xyz")
W = leaf("data", "w", Type(None, (2, 2)))
BINARY = "add sub mul div floor_div mod pow atan2 maximum minimum less less_equal equal not_equal"
ARITY = {"where": 3, "mul_unless_zero": 2, "div_unless_zero": 2} | dict.fromkeys(BINARY.split(), 2)
INDEX = pointwise("less", 1, reduce_last("sum", Z))
USES = {
    **{name: op(*(X, Y, Z)[: ARITY.get(name, 1)]) for name, op in POINTWISE.items() if op is not DETACH},
    "reshape": features.reshape(X, (2, 1)),
    "broadcast": features.broadcast(features.reshape(X, (2, 1)), (2, 3)),
    "reduce": features.reduce("sum", X, 0),
    "reduce max": features.reduce("max", X, 0),
    "transpose": features.TRANSPOSE(W),
    "slice": features.slice_last(X, 1, 2),
    "concat": features.CONCAT(X, Y),
    "gather": rows.gather(A.src, X),
    "segment": rows.segment("sum", A.dst, rows.gather(A.src, X)),
    "segment max": rows.segment("max", A.dst, rows.gather(A.src, X)),
    "spread": rows.spread(W, NODES),
    "total": rows.TOTAL(X),
    "dense": rows.DENSE(X, W),
    "outer_sum": rows.OUTER_SUM(X, Y),
    "lookup": computed.lookup(W, INDEX),
    "tally": computed.TALLY(X, INDEX, attrs=computed.Tally(2)),
    "nonnegative": rows.NONNEGATIVE(X, attrs=rows.Check("x")),
}


def reverse_map(network):
    return reverse_network(network, range(len(network.params) + len(network.inputs)))


def check_against_differences(network, graph, rng, draw, model=None):
    """The derivative of a network along a random direction. What is detached keeps its value at the point."""
    leaves = [*(variable.value for variable in network.params.values()), *network.inputs]
    point = [draw(node, array) for node, array in zip(leaves, random_arrays(rng, graph, leaves), strict=True)]
    direction, dys = random_arrays(rng, graph, leaves), random_arrays(rng, graph, network.outputs)
    arrays = {node.attrs[:2]: array for node, array in zip(leaves, point, strict=True)}
    detached = [node for node in topological(network.outputs) if node.op is DETACH]
    stand_ins = {node: leaf("context", str(i), node.type) for i, node in enumerate(detached)}
    held = {("context", str(i)): v for i, v in enumerate(interpret(detached, world_of(graph, inputs=arrays)))}
    frozen = substitution(network.outputs, stand_ins)

    def along(distance):
        moved = {key: array + distance * step for (key, array), step in zip(arrays.items(), direction, strict=True)}
        ys = interpret([frozen[y] for y in network.outputs], world_of(graph, inputs=moved | held))
        return sum(np.sum(y * dy) for y, dy in zip(ys, dys, strict=True))

    params, xs = dict(zip(network.params, point, strict=False)), point[len(network.params) :]
    if model:
        dparams, dxs = model.backward(params, graph, tuple(xs), tuple(dys))
        gradients = [*dparams.values(), *dxs]
    else:
        found = interpreted(network, graph, params, xs, dys)
        gradients = [found[Outlet(*node.attrs[:2])] for node in leaves]
    slope = sum(np.sum(gradient * step) for gradient, step in zip(gradients, direction, strict=True))
    assert slope == pytest.approx((along(1e-7) - along(-1e-7)) / 2e-7, rel=1e-4, abs=1e-5)


def with_zero_cotangents(rng, share, others=lambda array: array):
    def draw(node, array):
        return array * (rng.random(array.shape) >= share) if "cotangent" in name_of(node) else others(array)

    return draw


def positive(array):
    return 0.3 + np.abs(array)


def test_every_primitive_with_a_derivative_is_tried():
    known = [op for module in (computed, features, rows) for op in vars(module).values() if isinstance(op, Primitive)]
    assert {op.name for op in known if op.reverse} <= USES.keys()


@pytest.mark.parametrize("zeros", [0, 0.5, 1])
@pytest.mark.parametrize("name", USES)
def test_each_primitive_to_the_third_order(name, zeros):
    """Alone, and under a `where`, whose mask changes how the reverse rules multiply."""
    rng, y = np.random.default_rng(0), USES[name]
    graph = graph_with_contexts(rng, 7, 12)
    for result in (y, pointwise("where", pointwise("less", 0.4, y), pointwise("sin", y), 0)):
        network = Network((X, Y, Z, W), (result,))
        for _ in range(2):
            network = reverse_map(network)
            check_against_differences(network, graph, rng, with_zero_cotangents(rng, zeros, positive))


def test_each_primitive_in_kernels():
    rng = np.random.default_rng(0)
    network = reverse_map(Network((X, Y, Z, W), tuple(USES.values())))
    model, graph = Model(lambda training: network, "float64"), graph_with_contexts(rng, 7, 12)
    for zeros in (0, 0.5, 1):
        check_against_differences(network, graph, rng, with_zero_cotangents(rng, zeros, positive), model)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    rng, network = np.random.default_rng(seed), reverse_map(random_network(seed, widths=(1, 2, 7, 4)))
    check_against_differences(network, graph_with_contexts(rng, 7, 12), rng, with_zero_cotangents(rng, seed % 3 / 2))


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_in_kernels(seed):
    rng, network = np.random.default_rng(seed), reverse_map(random_network(seed, steps=3, widths=(1, 2, 7, 24)))
    model, graph = Model(lambda training: network, "float64"), graph_with_contexts(rng, 7, 12)
    check_against_differences(network, graph, rng, with_zero_cotangents(rng, 0.5), model)
    assert_matches_interpreter(model, graph, seed)


@pytest.mark.parametrize(
    ("branch", "expected"),
    [
        (pointwise("sqrt", X), [-1 / 32, -1 / 4]),
        (pointwise("mul", X, pointwise("log", X)), [1 / 4, 1]),
        (pointwise("div", 1, pointwise("sqrt", X)), [3 / 128, 3 / 4]),
        (pointwise("pow", X, 1.5), [3 / 8, 3 / 4]),
        (pointwise("exp", pointwise("log", X)), [0, 0]),
    ],
)
def test_an_untaken_branch_adds_nothing_not_even_nan(branch, expected):
    y = pointwise("where", pointwise("less", 0, X), branch, 0)
    for _ in range(2):
        y = reverse([(y, constant(1, y.type))], [X])[X]
    (found,) = interpret([y], World(2, {}, {("data", "x"): np.array([[4.0, -1.0], [1.0, 0.0]])}))
    np.testing.assert_allclose(found, np.transpose([expected, [0, 0]]), atol=1e-15)
