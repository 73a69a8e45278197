"""The definitions that have no one counterpart in PyTorch Geometric, against their formulae in NumPy."""

import numpy as np
import pytest

import paralang as para
from paralang.ir.interpret import World, interpret

RNG = np.random.default_rng(0)
NODES = 7
SOURCE, TARGET = RNG.integers(NODES, size=(2, 200))
WEIGHTS, X = RNG.uniform(0.5, 2, 200), RNG.normal(size=(NODES, 3))


def matrix(weights):
    dense = np.zeros((NODES, NODES))
    np.add.at(dense, (TARGET, SOURCE), weights)
    return dense


def run(expression, training=False, weights=WEIGHTS):
    """The result on X, and the random parameters that it had."""
    text = f"layer edge_weights(x) {{ return weights(A) }}\nlayer main(x : [n, 3]) {{ return ({expression})(x) }}"
    network = para.loads(text)["main"].morphism.network(training)
    inputs = {network.inputs[0].attrs[:2]: X, ("weights", "A"): weights}
    world, rng = World(NODES, {"A": (SOURCE, TARGET)}, inputs), np.random.default_rng(1)
    params = {path: rng.normal(size=world.shape(variable.value.type)) for path, variable in network.params.items()}
    inputs.update({("param", path): value for path, value in params.items()})
    return interpret(network.outputs, world)[0], list(params.values())


def relu(x):
    return np.maximum(x, 0)


def chebyshev(weights, terms):
    """By the polynomials' own recurrence, with weighted in-degrees, on a directed graph with loops."""
    factor = matrix(WEIGHTS).sum(1) ** -0.5
    M = -factor[:, None] * matrix(WEIGHTS) * factor
    series = [X, M @ X]
    while len(series) < terms:
        series.append(2 * M @ series[-1] - series[-2])
    return sum(term @ W for term, W in zip(series, np.hsplit(weights, terms), strict=False))


FORMULAE = {
    "mlp[4, 2, depth = 1]": lambda W, b: X @ W + b,
    "mlp[4, 2, 3, tanh]": lambda U, a, V, b, W, c: np.tanh(np.tanh(X @ U + a) @ V + b) @ W + c,
    "linear[2, bias = false]": lambda W: X @ W,
    "residual[weight[3]]": lambda W: X + X @ W,
    "jumping_knowledge[weight[2], 1]": lambda U: X @ U,
    "jumping_knowledge[weight[2], 3]": lambda U, V, W: np.hstack([X @ U, X @ U @ V, X @ U @ V @ W]),
    "jumping_knowledge[weight[2], 2, maximum]": lambda U, V: np.maximum(X @ U, X @ U @ V),
    "discard ; embedding[2]": lambda table: table,
    "A | id ; matmul": lambda: matrix(WEIGHTS) @ X,
    "gin[id, 0.5]": lambda: 1.5 * X + matrix(WEIGHTS) @ X,
    "learn_edges[gin[id]]": lambda mask: X + matrix(WEIGHTS * mask) @ X,
    "gin[id] under row_norm(A)": lambda: X + matrix(WEIGHTS) @ X / matrix(WEIGHTS).sum(1)[:, None],
    "edge_conv[id, sum_in] ; slice[3, 6]": lambda: matrix(1) @ X - matrix(1).sum(1)[:, None] * X,
    **{f"cheb[2, {terms}]": lambda W, b, terms=terms: chebyshev(W, terms) + b for terms in (1, 2, 3, 5)},
    "distmult_decoder": lambda diagonal: (X[SOURCE] * diagonal * X[TARGET]).sum(1),
    "bilinear_decoder": lambda W: (X[SOURCE] @ W * X[TARGET]).sum(1),
    "mlp_decoder[4]": lambda U, a, V, b: (relu(X[SOURCE] * X[TARGET] @ U + a) @ V + b).ravel(),
    "weight[2] with low_rank[1]": lambda U, V: X @ U @ V,
    "weight[2] with lora[1]": lambda W, U, V: X @ (W + U @ V),
    "weight[2] with weight_norm": lambda W, g: X @ (g * W / np.linalg.norm(W, axis=0)),
    "weight[3] with symmetric": lambda W: X @ (W + W.T) / 2,
    "weight[2] with nonnegative": lambda W: X @ np.abs(W),
}


@pytest.mark.parametrize("expression", FORMULAE)
def test_formula(expression):
    y, params = run(expression)
    np.testing.assert_allclose(y, FORMULAE[expression](*params), atol=1e-12)


def test_edges_are_dropped_in_training_only_and_not_rescaled():
    expression = "edge_weights under drop_edges[0.3](A)"
    np.testing.assert_array_equal(run(expression)[0], WEIGHTS)
    kept = run(expression, training=True)[0]
    assert np.mean(kept == 0) == pytest.approx(0.3, abs=0.1)
    np.testing.assert_array_equal(kept[kept != 0], WEIGHTS[kept != 0])


def test_sage_leaves_out_edges_of_weight_zero_and_ignores_other_weights():
    present = np.arange(200) % 3 > 0
    y, (W, root, b) = run("sage[2]", weights=WEIGHTS * present)
    np.testing.assert_allclose(y, matrix(present) @ X / matrix(present).sum(1)[:, None] @ W + X @ root + b)


@pytest.mark.parametrize(
    "diagram, entry, complaint",
    [
        ("dropout[50]", "", "probability"),
        ("gat[4, drop = -0.1]", "", "probability"),
        ("gcn[4] under drop_edges[2](A)", "", "probability"),
        ("mlp[4, 2, depth = 0]", "", "at least 1"),
        ("appnp[0.1, 10]", "", "share"),
        ("gated_graph[2]", "", "wider"),
        ("pna[4, 0]", "", "positive"),
        ("linear[2]", "optimizer = adamw[beta2 = 1]", "less than 1"),
        ("linear[2]", "optimizer = cosine[adam, 0]", "at least 1"),
        ("linear[2]", "optimizer = clip[adam, -1]", "positive"),
        ("linear[2]", "loss = cross_entropy[smoothing = 10]", "share"),
    ],
)
def test_a_setting_out_of_range_is_an_error(diagram, entry, complaint):
    with pytest.raises(para.ParaError, match=complaint):
        para.loads(
            f"layer input(x : [n, 3]) {{ return x }}\ndiagram main = input ; {diagram}\ntrain main {{ {entry} }}"
        )
