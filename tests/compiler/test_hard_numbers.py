"""Numbers on which rewrites and long sums go wrong. `python tests/compiler/test_hard_numbers.py 0 5000` tries more."""

import sys

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_matches_interpreter, random_graph
from random_programs import graph_with_contexts, random_network

import paralang as para
from paralang.compiler.model import Model


def holes(x, rng, share, value=0):
    return np.where(rng.random(x.shape) < share, value, x)


INPUTS = {
    "large offsets": lambda x, rng: 3 * x + 5e6 * rng.choice([-1, 1], x.shape[1:]),
    "whole numbers": lambda x, rng: np.round(41 * x),
    "exact zeros": lambda x, rng: holes(x, rng, 0.5) * (rng.random((len(x), 1)) < 0.8),
    "infinities": lambda x, rng: holes(x, rng, 2 / x.size, np.inf) * np.sign(x),
    "sparse": lambda x, rng: scipy.sparse.csr_array(holes(x, rng, 0.95)),
    "one long row": lambda x, rng: np.abs(x),
}


def with_a_hub(rng, edges=3000):
    source, target = rng.integers(20, size=(2, edges))
    graph = para.Graph.from_edges(source, target * (rng.random(edges) < 0.01), 20)
    return graph.with_context(B=graph, bond=rng.normal(size=(edges, 3)).astype(np.float32))


def check_program(seed):
    """One random program, on two kinds of input. Gradients are compared where all is finite."""
    rng = np.random.default_rng(seed)
    network = random_network(seed, steps=2, widths=(2, 7, 32), features=32)
    model = Model(lambda training: network, "float64" if seed % 5 == 0 else "float32")
    for kind in rng.choice(list(INPUTS), 2, replace=False):
        draw = INPUTS[kind]
        graph = with_a_hub(rng) if kind == "one long row" else graph_with_contexts(rng)
        reverse = kind != "infinities" and seed % 4 == 0
        try:
            assert_matches_interpreter(
                model, graph, seed, drawn=lambda x, draw=draw: draw(x, rng), reverse=reverse, forward=True
            )
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, {kind}: {error}") from None


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed):
    check_program(seed)


def model_of(body, features=1, dtype="float32"):
    return para.loads(f"layer main(x : [n, {features}]) {{\n{body}\n}}")["main"].compile(dtype=dtype)


def apart(nodes):
    return para.Graph.from_edges([], [], nodes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_division_is_numpys(dtype):
    edge_cases = [0, -0.0, 1, -1, 41, 49, 82, -82, 0.1, 0.3, 1700000128, 1e10, 2**24 - 1, np.inf, -np.inf, np.nan]
    pairs = np.array(np.meshgrid(edge_cases, edge_cases), dtype).reshape(2, -1).T
    body = "a = slice[0, 1](x)\nb = slice[1, 2](x)\nreturn concat(a // b, a % b, a / 41, a // 49, a % -7, a ** -0.5)"
    a, b = pairs.T
    with np.errstate(all="ignore"):
        right = np.stack([a // b, a % b, a / 41, a // 49, a % -7, np.power(a, np.full_like(a, -0.5))], axis=1)
    found = model_of(body, 2, dtype).forward({}, apart(len(pairs)), pairs)
    np.testing.assert_array_equal(found[:, 1:5], right[:, 1:5])
    np.testing.assert_allclose(found, right, rtol=2e-7)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize(
    "difference", ["src(A, x) - dst(A, x)", "-dst(A, x) + src(A, x)", "x - 5e6", "x - unpool(pool_max(x))"]
)
def test_a_difference_keeps_its_digits(difference, width):
    model = model_of(f"param W : [{width}, 2] = glorot\nreturn ({difference}) @ W", width)
    assert_matches_interpreter(model, random_graph(np.random.default_rng(0)), drawn=lambda x: 3 * x + 5e6, forward=True)


def test_a_column_in_large_units_hides_no_offset_of_another():
    model, rng = (
        model_of("param W : [40, 2] = glorot\nreturn (src(A, x) - dst(A, x)) @ W", 40),
        np.random.default_rng(0),
    )
    source, target = rng.integers(50, size=(2, 200))
    x, params = rng.normal(size=(50, 40)).astype(np.float32), model.init()
    (weight,) = params.values()
    x[:, 0] += 5e6
    x[:, 1] *= 1e5
    weight[1] /= 1e5
    found = model.forward(params, para.Graph.from_edges(source, target, 50), x)
    np.testing.assert_allclose(found, (x[source] - x[target]).astype(float) @ weight, atol=1e-4)


def test_an_epsilon_below_the_dtype_still_guards():
    model = model_of("return concat(x / (x + 1e-50), x * log(x + 1e-300), x / maximum(x, 1e-40))")
    np.testing.assert_allclose(model.forward({}, apart(2), [[0], [2]]), [[0, 0, 0], [1, 2 * np.log(2), 1]], rtol=1e-6)


def test_the_direction_of_a_loop_adds_nothing_to_a_gradient():
    model = model_of("h = tanh(x)\nreturn weight[2](l2_normalize(src(A, h) - dst(A, h)))", 40)
    assert_matches_interpreter(model, random_graph(np.random.default_rng(0), 6, 40))


def test_differences_move_to_the_nodes_unless_one_row_is_far_off():
    model, rng = model_of("return weight[4](src(A, x) - dst(A, x))", 40), np.random.default_rng(0)
    graph, x = random_graph(rng), rng.normal(size=(23, 40))
    for far in (0, 1e6):
        x[:2] += far
        model.forward(model.init(), graph, x)
    assert [bound.runner.key.well_spread for kept in graph.derived.values() for bound, _ in kept.values()] == [
        ("x",),
        (),
    ]


@pytest.mark.parametrize(
    "value",
    [
        "x * log(x)",
        "x / expand(sum(x))",
        "x * expand(1 / sum(x))",
        "relu(x / expand(sum(x)))",
        "x * log(abs(p) - abs(p))",
        "x / (2 * expand(sum(x)))",
        "where(x > 0, x / expand(sum(x)), 0)",
        "x * (noise(x) > 0.5)",
        "tanh(x / sqrt(p))",
    ],
)
def test_a_sparse_input_gives_what_a_dense_one_does(value):
    model, rng = model_of(f"param p : [40] = normal[1]\nreturn weight[3]({value})", 40), np.random.default_rng(0)
    x = holes(rng.random((30, 40)), rng, 0.96).astype(np.float32)
    sparse, dense = (model.forward(model.init(), apart(30), each) for each in (scipy.sparse.csr_array(x), x))
    np.testing.assert_allclose(sparse, dense, atol=1e-6)


@pytest.mark.parametrize("total", ["pool_sum(x)", "rows_sum(x)", "pool_max(A @ x)"])
def test_long_sums_keep_their_digits(total):
    nodes = 3_000_000
    star = para.Graph.from_edges(np.arange(nodes), np.zeros(nodes, int))
    found = model_of(f"return {total}").forward({}, star, np.full((nodes, 1), 0.1, np.float32))
    assert found.item() == pytest.approx(0.1 * nodes, rel=3e-5)


@pytest.mark.parametrize(("nodes", "width"), [(3_000_000, 2), (3, 300_000)])
def test_long_products_keep_their_digits(nodes, width):
    x, W = np.full((nodes, width), 0.1, np.float32), np.ones((width, 2), np.float32)
    y, pullback = model_of(f"param W : [{width}, 2] = ones\nreturn x @ W", width).vjp(
        {"main.W": W}, apart(nodes), x, input_gradient=False
    )
    np.testing.assert_allclose(y[:3], 0.1 * width, rtol=3e-5)
    np.testing.assert_allclose(pullback(np.ones_like(y))[0]["main.W"], 0.1 * nodes, rtol=3e-5)


def test_weights_beyond_the_dtype():
    model, x = model_of("return reweight(A, weights(A) != 0) @ x"), np.ones((2, 1))
    assert model.forward({}, para.Graph.from_edges([0, 0, 0], [1, 1, 1], weights=[1e-50, -1e-60, 0]), x)[1] == 2
    with pytest.raises(para.InputError, match="edge 1 of `A` weighs 1e\\+50"):
        model.forward({}, para.Graph.from_edges([0, 0], [1, 1], weights=[1, 1e50]), x)


if __name__ == "__main__":
    failures = 0
    for number in range(*map(int, sys.argv[1:])):
        try:
            check_program(number)
        except AssertionError as failure:
            failures += 1
            print(failure, flush=True)
    print(failures, "programs disagreed")
