"""The paper's laws, for random diagrams, on compiled kernels.

Where both sides of a law elaborate to one term, comparing them would show nothing. So a composite's kernels are
compared with the kernels of its parts, composed in NumPy as the law says.
"""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import random_graph
from random_diagrams import PRELUDE, Generator

import paralang as para

SEEDS = range(3)
GRAPH = random_graph(np.random.default_rng(0), nodes=9, edges=20, graphs=2)


class Parts:
    """Random `f : k -> l`, `g : l -> m` and `h : k -> m`, labelled by their names wherever they stand."""

    def __init__(self, seed):
        generator, self.rng = Generator(seed), np.random.default_rng(seed)
        self.k, self.l, self.m = k, l, m = [generator.width() for _ in range(3)]
        ends = {"f": (k, l), "g": (l, m), "h": (k, m)}
        bodies = {name: f"{generator.diagram(a, b, depth=1)} ; weight[{b}]" for name, (a, b) in ends.items()}
        self.text = PRELUDE + "".join(f"diagram {name} = ({body}) as {name}\n" for name, body in bodies.items())
        self.models = {name: self.compiled(name, ends[name][0]) for name in ends}
        self.params = {path: value for model in self.models.values() for path, value in model.init(seed).items()}

    def diagram(self, expression, width):
        return para.loads(f"dim features = {width}\n{self.text}diagram main = {expression}")["main"]

    def compiled(self, expression, width):
        return self.diagram(expression, width).compile(dtype="float64")

    def rows(self, width):
        return self.rng.normal(size=(GRAPH.nodes, width))

    def vjp(self, model, x, params=None):
        model, params = self.models.get(model, model), params or self.params
        return model.vjp({path: params[path] for path in model.init(0)}, GRAPH, x)


parts_for = cache(Parts)


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[path] for path in expected], list(expected.values())
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_composition_copies_the_context_and_its_reverse_is_the_chain_rule(seed):
    parts = parts_for(seed)
    x, dz = parts.rows(parts.k), parts.rows(parts.m)
    y, back_f = parts.vjp("f", x)
    z, back_g = parts.vjp("g", y)
    dg, dy = back_g(dz)
    df, dx = back_f(dy)
    whole, back = parts.vjp(parts.compiled("f ; g", parts.k), x)
    dparams, dinput = back(dz)
    assert_same([whole, dinput], [z, dx])
    assert_same(dparams, df | dg)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_product_acts_side_by_side_and_the_reverse_of_a_copy_is_a_sum(seed):
    parts = parts_for(seed)
    x, dy, dz = parts.rows(parts.k), parts.rows(parts.l), parts.rows(parts.m)
    (y, back_f), (z, back_h) = parts.vjp("f", x), parts.vjp("h", x)
    (df, dx_f), (dh, dx_h) = back_f(dy), back_h(dz)
    outputs, back = parts.vjp(parts.compiled("copy ; f | h ; swap", parts.k), x)
    dparams, dx = back((dz, dy))
    assert_same([*outputs, dx], [z, y, dx_f + dx_h])
    assert_same(dparams, df | dh)


@pytest.mark.parametrize("seed", SEEDS)
def test_two_cells_compose_as_functions_on_the_parameters(seed):
    parts = parts_for(seed)
    x, dz = parts.rows(parts.k), parts.rows(parts.m)
    moved = {path: 0.5 * np.sin(p) if path.endswith(".W") else p for path, p in parts.params.items()}
    z, back = parts.vjp(parts.compiled("f ; g", parts.k), x, moved)
    dmoved, dx = back(dz)
    slopes = {path: 0.5 * np.cos(parts.params[path]) if path.endswith(".W") else 1 for path in dmoved}
    whole, back = parts.vjp(parts.compiled("(f ; g) with { W = 0.5 * W } with { W = sin(W) }", parts.k), x)
    dparams, dinput = back(dz)
    assert_same([whole, dinput], [z, dx])
    assert_same(dparams, {path: slopes[path] * dmoved[path] for path in dmoved})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("(f ; g) ; tanh", "f ; (g ; tanh)"),
        ("id ; f ; id", "f"),
        ("copy ; f | h ; g | tanh", "copy ; (f ; g) | (h ; tanh)"),
        ("copy ; f | h ; swap", "copy ; swap ; h | f"),
        ("copy ; f | discard", "f"),
        ("copy ; copy | id ; (f | h) | id", "copy ; id | copy ; f | (h | id)"),
        ("(f ; g) under reverse(A)", "f under reverse(A) ; g under reverse(A)"),
        (
            "(f with { W = 2 * W } ; g with nonnegative) with { W = sin(W) }",
            "f with { W = 2 * sin(W) } ; (g with nonnegative with { W = sin(W) })",
        ),
    ],
)
def test_both_sides_of_a_law_give_the_compiler_one_term(seed, left, right):
    parts = parts_for(seed)
    assert parts.diagram(left, parts.k) == parts.diagram(right, parts.k)
