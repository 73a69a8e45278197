"""Small graphs and numbers that graph libraries get wrong, on compiled kernels. Weights are 1 and biases 0."""

from functools import cache

import numpy as np
import pytest

import paralang as para


@cache
def model_of(body, rows="n"):
    return para.loads(f"layer main(x : [{rows}, 1]) {{ return {body} }}")["main"].compile(dtype="float64")


def graph(nodes, *edges, weights=None):
    return para.Graph.from_edges([edge[0] for edge in edges], [edge[1] for edge in edges], nodes, weights)


def run(body, A, x, rows="n"):
    """The result, the gradient of its total by `x`, and those by the parameters."""
    model = model_of(body, rows)
    params = {path: np.full_like(value, not path.endswith(".b")) for path, value in model.init(seed=0).items()}
    y, pullback = model.vjp(params, A, np.array(x, float).reshape(-1, 1))
    dparams, dx = pullback(np.ones_like(y))
    return y.ravel().tolist(), dx.ravel().tolist(), dparams


def near(values):
    return pytest.approx(values, abs=1e-4)


GCN = {
    "a path": (graph(3, (0, 1), (1, 0), (1, 2), (2, 1)), [1, 2, 3], [1.3165, 2.2997, 2.3165]),
    "one directed edge": (graph(2, (0, 1)), [1, 2], [1, 1.7071]),
    "a repeated edge": (graph(2, (0, 1), (0, 1)), [1, 2], [1, 1.8214]),
    "an existing loop": (graph(2, (0, 1), (1, 0), (0, 0), weights=[1, 1, 5]), [1, 2], [1.4107, 1.2887]),
    "a lone node": (graph(1), [7], [7]),
    "a weight of zero": (graph(2, (0, 1), weights=[0]), [1, 2], [1, 2]),
    "a degree of zero": (graph(2, (0, 1), weights=[-1]), [1, 2], [1, 0]),
}


@pytest.mark.parametrize("case", GCN)
def test_gcn(case):
    A, x, expected = GCN[case]
    assert run("gcn[1](x)", A, x)[0] == near(expected)


def test_a_product_sums_what_arrives():
    assert run("A @ x", graph(2, (0, 1)), [1, 2])[:2] == ([0, 1], [1, 0])
    assert run("A @ x", graph(2, (0, 1), (0, 1)), [1, 2])[0] == [0, 2]
    assert run("A @ x", graph(2, (0, 1), weights=[-2]), [1, 2])[0] == [0, -2]


def test_a_negative_degree_is_an_error_that_names_the_node():
    with pytest.raises(ValueError, match=r"node 1\b"):
        run("gcn[1](x)", graph(2, (0, 1), weights=[-2]), [1, 2])


@pytest.mark.parametrize(
    "body",
    [
        *(f"{reduce}_in(A, src(A, x))" for reduce in ("sum", "mean", "max", "min", "std")),
        "sum_in(A, softmax_in(A, src(A, x)) * src(A, x))",
        "row_norm(A) @ x",
        "sym_norm(A) @ x",
    ],
)
def test_a_node_with_no_incoming_edge_gets_zero(body):
    y, dx, _ = run(body, graph(3, (0, 1)), [-3, 2, 5])
    assert y[0] == y[2] == 0
    assert np.isfinite(dx).all()


def test_nothing_derived_from_one_graph_serves_another():
    first, second = graph(2, (0, 1)), graph(2, (1, 0))
    results = [run("gcn[1](x)", A, [1, 2])[0] for A in (first, second, first)]
    assert results == [near([1, 1.7071]), near([1.9142, 2]), near([1, 1.7071])]


def test_a_loop_on_a_high_node_does_not_overflow():
    A = graph(50_000, (49_999, 49_999), (0, 49_999), weights=[3, 1])
    assert run("gcn[1](x)", A, np.ones(50_000))[0] == near([1] * 49_999 + [1.25])


def test_graphs_without_nodes_pool_to_zero():
    batch = para.Graph.batch([graph(0), graph(2), graph(0)])
    assert run("pool_sum(x)", batch, [1, 1])[0] == [0, 2, 0]
    assert run("pool_mean(x)", batch, [1, 1])[0] == [0, 1, 0]
    assert run("pool_max(x)", batch, [-1, -2])[0] == [0, -1, 0]


def test_a_batch_equals_its_graphs_even_with_as_many_graphs_as_nodes_and_edges():
    parts = [(graph(2, (0, 1), (0, 1)), [1, 2]), (graph(0), []), (graph(1, (0, 0)), [5])]
    body = "pool_mean(gcn[1](x))"
    one_by_one = [run(body, A, x)[0][0] for A, x in parts]
    assert one_by_one == near([1.4107, 0, 5])
    assert run(body, para.Graph.batch(A for A, _ in parts), [1, 2, 5])[0] == near(one_by_one)


def test_a_maximum_keeps_negative_values_and_shares_ties():
    A = graph(2, (0, 1), (0, 1))
    assert run("max_in(A, x)", A, [-0.1, -0.3], "edges(A)")[0] == [0, -0.1]
    assert run("max_in(A, x)", A, [3, 3], "edges(A)")[1] == [0.5, 0.5]


def test_each_node_has_its_own_softmax_shift():
    A = graph(2, (0, 0), (1, 0), (0, 1), (1, 1))
    assert run("softmax_in(A, x)", A, [1000, 1001, -1001, -1000], "edges(A)")[0] == near([0.2689, 0.7311] * 2)


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_on_too_few_rows_trains_on_and_keeps_its_statistics(rows):
    model = model_of("batch_norm(x)")
    running = {"main.batch_norm.running_mean": np.array([1.0]), "main.batch_norm.running_var": np.array([4.0])}
    y, pullback = model.vjp(model.init(seed=0) | running, graph(rows), np.full((rows, 1), 7.0), training=True, seed=0)
    dparams, dx = pullback(np.ones_like(y))
    assert (y.ravel(), dx.ravel()) == (near([3] * rows), near([0.5] * rows))
    assert dparams["main.batch_norm.scale"] == near([3 * rows])
    assert pullback.state == running


def test_batch_norm_counts_heads_as_rows():
    model = para.loads("diagram main : [n, 2, 3] -> [n, 2, 3] = batch_norm[momentum = 1]")["main"].compile("float64")
    x = np.random.default_rng(0).normal(size=(5, 2, 3))
    y, pullback = model.vjp(model.init(seed=0), graph(5), x, training=True, seed=0)
    np.testing.assert_allclose(y, (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5))
    np.testing.assert_allclose(pullback.state["batch_norm.running_var"], x.var((0, 1), ddof=1))


@pytest.mark.parametrize(
    ("x", "product", "gradient"),
    [([2, -3, -4], 24, [12, -8, -6]), ([2, 0, -4], 0, [0, -8, 0]), ([0, 0, -4], 0, [0, 0, 0])],
)
def test_a_product_with_zeros_has_its_true_gradient(x, product, gradient):
    y, dx, _ = run("product_in(A, src(A, x))", graph(3, (0, 2), (1, 2), (2, 2)), x)
    assert (y, dx) == (near([1, 1, product]), near(gradient))


@pytest.mark.parametrize("layer", ["hgt[1]", "han[1]", "softmax_sum_in"])
def test_attention_survives_large_scores(layer):
    body = f"{layer}(A, 50 * src(A, x))" if layer.endswith("_in") else f"{layer}(x)"
    y, dx, _ = run(body, graph(3, (0, 2), (1, 2), (2, 0)), [300, -300, 290])
    assert np.isfinite([y, dx]).all()


def test_supergat_weighs_random_pairs_against_edges():
    model = model_of("(supergat[1, with_loss = true, negatives = 3] ; discard | id)(x)")
    params = {path: np.ones_like(value) for path, value in model.init(seed=0).items()}
    x, source, target = np.array([1.0, -2, 0.5]), np.array([0, 0, 1, 2]), np.array([1, 0, 1, 2])
    losses = [model.vjp(params, graph(3, (0, 1)), x[:, None], training=True, seed=seed)[0] for seed in range(400)]
    of_edges, by_chance = np.logaddexp(0, -x[source] * x[target]), np.logaddexp(0, np.outer(x, x[target]))
    assert np.mean(losses) == pytest.approx((of_edges.mean() + 3 * by_chance.mean()) / 4, rel=0.05)
