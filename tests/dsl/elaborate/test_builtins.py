import math

import numpy as np
import pytest
from meaning import CITES, MATRIX, SOURCE, TARGET, WEIGHTS, X, checked, evaluate, first_values, run, value_of
from numpy.testing import assert_allclose

from paralang.dsl.elaborate.builtins import BUILT_IN
from paralang.dsl.resolve.modules import library, library_definitions
from paralang.dsl.resolve.names import uses
from paralang.ir.pointwise import like
from paralang.ir.reverse import reverse

LOOPLESS = [0, 1, 3, 4]
ARRIVING = [X[SOURCE[i == TARGET]] for i in range(5)]
MEANINGS = {
    "x // 0.3 + x % 0.3": X // 0.3 + X % 0.3,
    "abs(x) ** 1.5 / 2 - +x": abs(X) ** 1.5 / 2 - X,
    "(x > 0) + 2 * (x <= 0.3) + 4 * (x != x) + 8 * (x >= x)": (X > 0) + 2 * (X <= 0.3) + 8,
    "(x > 0 and x < 0.5) + 2 * (x < 0 or x > 1) + 4 * (not x > 0)": (X > 0) * (X < 0.5) + 6 * (X < 0) + 2 * (X > 1),
    "where(x > 0, maximum(x, 0.5), minimum(x, -0.6))": np.where(X > 0, X.clip(0.5), X.clip(None, -0.6)),
    "exp(x) + log(abs(x)) + sqrt(abs(x))": np.exp(X) + np.log(abs(X)) + np.sqrt(abs(X)),
    "tanh(x) + sin(x) * cos(x) + floor(x) + detach(x)": np.tanh(X) + np.sin(X) * np.cos(X) + np.floor(X) + X,
    "erf(x) + softplus(x)": np.vectorize(math.erf)(X) + np.log1p(np.exp(X)),
    "atan2(x, -0.5) + atan2(1, 2)": np.arctan2(X, -0.5) + math.atan2(1, 2),
    "sum(x) * max(x)": X.sum(1) * X.max(1),
    "min(x) + min([4, 2])": X.min(1) + 2,
    "x / sum(x)": X / X.sum(1, keepdims=True),
    "expand(x) * x / sum(x)": X[:, :, None] * X[:, None, :] / X.sum(1)[:, None, None],
    "x + [1, 2, 3]": X + [1, 2, 3],
    "x * [-1..1] + sum([1..2 * 2]) + len([3..2]) + [5..9][1]": X * [-1, 0, 1] + 16,
    "x @ x": (X * X).sum(1),
    "expand(x) @ transpose(expand(x))": X[:, :, None] @ X[:, None, :],
    "reshape[2, -1](concat(x, x * 2))": np.stack([X, 2 * X], 1),
    "concat(slice[1, 3](x), slice[0, -2](x), x)": X[:, [1, 2, 0, 0, 1, 2]],
    "A @ x": MATRIX @ X,
    "reverse(A) @ x": MATRIX.T @ X,
    "loops(A) @ x": (MATRIX + np.diag([1, 1, 0, 1, 1])) @ X,
    "loops(loops(A)) @ sum(x)": (MATRIX + np.diag([1, 1, 0, 1, 1])) @ X.sum(1),
    "reweight(A, 2 * weights(A)) @ x": 2 * MATRIX @ X,
    "src(A, x) - dst(A, x) * weights(A)": X[SOURCE] - X[TARGET] * WEIGHTS[:, None],
    "src(reverse(A), x)": X[TARGET],
    "sum_in(A, src(A, x))": np.array([rows.sum(0) for rows in ARRIVING]),
    "max_in(A, src(A, x))": np.array([rows.max(0) if len(rows) else [0, 0, 0] for rows in ARRIVING]),
    "pad_loops(A, weights(A), 7)": [*WEIGHTS, 7, 7, 7, 7],
    "pad_loops(A, src(A, x), -x)": np.concatenate([X[SOURCE], -X[LOOPLESS]]),
    "pool_sum(x)": [X[:4].sum(0), [0, 0, 0], X[4]],
    "unpool(pool_max(x))": [*[X[:4].max(0)] * 4, X[4]],
    "rows_sum(x) / rows_sum(ones_like(x)) + zeros_like(x)": np.tile(X.mean(0), (5, 1)),
    "sum([1, 2]) + max([3, 4]) + len([5]) + [6, 7][-1] + pi": 15 + math.pi,
}


@pytest.mark.parametrize("expression", MEANINGS)
def test_meaning(expression):
    assert_allclose(value_of(expression), MEANINGS[expression], atol=1e-12)


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("relu(x)", [0, 1, -1], [0, 1, 0]),
        ("max(x)", [3, 1, 3], [0.5, 0, 0.5]),
        ("min(x)", [1, 3, 1], [0.5, 0, 0.5]),
        ("where(x > 0, sqrt(x), 0)", [-1, 0, 4], [0, 0, 0.25]),
        ("detach(x) * x", [1, 2, 3], [1, 2, 3]),
    ],
)
def test_gradient(expression, x, expected):
    network = checked(f"layer main(x : [3]) {{ return {expression} }}").network()
    (y,), (input_,) = network.outputs, network.inputs
    assert_allclose(evaluate([reverse([(y, like(y, 1))], [input_])[input_]], {"x": x})[0], expected)


def test_every_occurrence_of_noise_is_independent():
    assert (value_of("noise(x) - noise(x)") != 0).all()
    (first, second), _ = run("layer f(x) { return noise(x) }\ndiagram main = copy ; f as shared g | f as shared g")
    assert (first != second).all() and first.min() >= 0 and first.max() < 1


def test_a_negative_degree_is_named():
    with pytest.raises(ValueError, match="negative degree"):
        value_of("require_nonnegative(degree(reweight(A, -1)))")


@pytest.mark.parametrize(
    ("initialiser", "mean", "std"),
    [
        ("zeros", 0, 0),
        ("ones", 1, 0),
        ("-2.5", -2.5, 0),
        ("glorot", 0, (2 / 250) ** 0.5),
        ("he", 0, (2 / 200) ** 0.5),
        ("0.1 * he", 0, 0.01),
        ("uniform[1, 3]", 2, 3**-0.5),
        ("uniform[-1 / sqrt(k), 1 / sqrt(k)]", 0, 1 / 3),
        ("normal[std = 0.5]", 0, 0.5),
    ],
)
def test_initialiser(initialiser, mean, std):
    text = f"layer main(x : [n, k]) {{\n param W : [200, 50] = {initialiser}\n return W\n}}"
    values = run(text)[1]["main.W"]
    assert abs(values.mean() - mean) <= 0.03 * std
    assert values.std() == pytest.approx(std, rel=0.03)


def test_first_values_depend_on_the_path_and_the_seed_alone():
    alone = checked("diagram main = weight[3] as a", features=3).network()
    among = checked("diagram main = weight[3] as b ; weight[3] as a", features=3).network()
    assert_allclose(first_values(alone)["a.W"], first_values(among)["a.W"])
    assert (first_values(among)["a.W"] != first_values(among)["b.W"]).all()
    assert (first_values(alone, seed=1)["a.W"] != first_values(alone)["a.W"]).all()


def test_further_contexts():
    prelude = "context bond : [edges(A), 2]\ncontext cites : [n, n]\ncontext scale : [3]"
    bond = np.arange(12.0).reshape(6, 2)
    assert_allclose(value_of("sum(bond) * weights(A)", prelude, bond=bond), bond.sum(1) * WEIGHTS)
    assert_allclose(value_of("src(cites, x) * scale", prelude, scale=[1, 2, 3]), X[CITES[0]] * [1, 2, 3])


def test_the_library_uses_no_unknown_name():
    names = {use.name.text for _, node in library_definitions() for use in uses(node) if use.role == "value"}
    assert names <= {*library().names, *BUILT_IN}
    assert not library().names.keys() & BUILT_IN.keys()
