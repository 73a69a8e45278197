"""Types, sizes and `@` against NumPy."""

import numpy as np
import pytest

from paralang.ir.build import Adjacency, matmul, pointwise
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import leaf, noise
from paralang.ir.sizes import substitute, symbol
from paralang.ir.types import GRAPHS, NODES, IllTyped, Type

SHAPES = [((3,), (3,)), ((3,), (3, 4)), ((2, 3), (3,)), ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4))]


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("rows", [(None, None), (NODES, None), (None, NODES), (NODES, NODES)])
def test_matmul_is_numpys_row_by_row(shapes, rows):
    rng = np.random.default_rng(0)
    leaves = [leaf("data", name, Type(axis, shape)) for name, axis, shape in zip("ab", rows, shapes, strict=True)]
    a, b = (rng.normal(size=World(6, {}).shape(node.type)) for node in leaves)
    (found,) = interpret([matmul(*leaves)], World(6, {}, {("data", "a"): a, ("data", "b"): b}))
    by_row = [(a[i] if rows[0] else a) @ (b[i] if rows[1] else b) for i in range(6)]
    np.testing.assert_allclose(found, by_row if any(rows) else by_row[0])


def test_an_adjacency_is_its_matrix():
    source, target, weights = np.array([0, 0, 1, 2]), np.array([1, 1, 1, 0]), np.array([2.0, 3.0, 5.0, 7.0])
    matrix = np.array([[0, 0, 7], [5, 5, 0], [0, 0, 0]])
    world = World(3, {"A": (source, target)}, {("weights", "A"): weights, ("data", "x"): np.eye(3)})
    A, x = Adjacency.declared("A"), leaf("data", "x", Type(NODES, (3,)))
    found = interpret([A.times(x), A.reverse().times(x), A.loops().times(x), A.loops().loops().times(x)], world)
    looped = matrix + np.diag([1, 0, 1])
    np.testing.assert_array_equal(found, [matrix, matrix.T, looped, looped])


def test_row_axes_never_mix():
    with pytest.raises(IllTyped, match=r"\[n, 2\] with \[graphs, 2\]"):
        pointwise("add", leaf("data", "a", Type(NODES, (2,))), leaf("data", "b", Type(GRAPHS, (2,))))


def test_equal_terms_are_one_node_but_noise_is_not():
    x = leaf("data", "x", Type(NODES))
    assert pointwise("exp", pointwise("mul", x, 2)) is pointwise("exp", pointwise("mul", x, 2.0))
    assert noise("first", x.type) is not noise("second", x.type)


def test_sizes_are_polynomials():
    h, w = symbol("h"), symbol("w")
    assert (h + 1) * w - w == w * h
    assert h - h + 3 == 3
    assert substitute(2 * h * w - 1, {"h": 4, "w": 5}) == 39
    assert str(2 * h * w - 1) == "2 * h * w - 1"


def test_noise_is_uniform_and_uncorrelated():
    type_ = Type(NODES, (200,))
    first, other = interpret([noise("a", type_), noise("b", type_)], World(500, {}))
    (next_step,) = interpret([noise("a", type_)], World(500, {}, seed=2**32))
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 10_000).max() < 400
    for neighbour in (other, next_step, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), neighbour.ravel())[0, 1]) < 0.012
