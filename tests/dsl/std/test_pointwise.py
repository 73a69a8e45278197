"""Activations, normalisations and losses agree with torch in value and gradient, at extreme inputs too."""

import numpy as np
import pytest

import paralang as para
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import constant
from paralang.ir.reverse import reverse

torch = pytest.importorskip("torch")
F = torch.nn.functional

RNG = np.random.default_rng(0)
X = np.vstack([RNG.normal(size=(4, 3)), [[0, 0, 0], [1000, -1000, 999], [-30, 30, 0]]])
WEIGHTS = torch.tensor([1.0, 5.0, 0.5], dtype=torch.float64)


def ours(body, *arrays):
    """The value of an expression in `x` and `t`, and the gradient of its total by `x`."""
    type_ = ", ".join(["n", *map(str, arrays[0].shape[1:])])
    wires = ", ".join(f"{name} : [{type_}]" for name in "xt"[: len(arrays)])
    network = para.loads(f"layer main({wires}) {{ return {body} }}")["main"].morphism.network(True)
    (y,), x = network.outputs, network.inputs[0]
    dx = reverse([(y, constant(1, y.type))], [x]).get(x, constant(0, x.type))
    inputs = {node.attrs[:2]: array for node, array in zip(network.inputs, arrays, strict=True)}
    return interpret([y, dx], World(len(arrays[0]), {}, inputs))


def assert_agrees(body, function, x, *others):
    tensor = torch.tensor(x, requires_grad=True)
    expected = function(tensor, *map(torch.tensor, others))
    expected.sum().backward()
    y, dx = ours(body, x, *others)
    np.testing.assert_allclose(y, expected.detach(), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(dx, tensor.grad, rtol=1e-9, atol=1e-12)


FUNCTIONS = {
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "leaky_relu[0.2]": lambda x: F.leaky_relu(x, 0.2),
    "elu": F.elu,
    "elu[0.5]": lambda x: F.elu(x, 0.5),
    "gelu": F.gelu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "l1_normalize": lambda x: F.normalize(x, 1),
    "l2_normalize": F.normalize,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    factors = np.random.default_rng(1).normal(size=X.shape)
    assert_agrees(f"{name}(x) * t", lambda x, t: FUNCTIONS[name](x) * t, X, factors)


def test_means():
    assert_agrees("mean(x)", lambda x: x.mean(1), X)
    assert_agrees("rows_mean(x)", lambda x: x.mean(0), X)
    assert ours("rows_mean(x)", X[:0])[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_dropout_zeroes_its_share_and_keeps_the_mean(p):
    y, dx = ours(f"dropout[{p}](x)", np.ones((4000, 5)))
    assert np.mean(y == 0) == pytest.approx(p, abs=0.01)
    np.testing.assert_allclose(y[y != 0] * (1 - p), 1)
    np.testing.assert_array_equal(dx, y)


@pytest.mark.parametrize(
    "loss, options",
    [
        ("cross_entropy", {}),
        ("cross_entropy[[1, 5, 0.5]]", {"weight": WEIGHTS}),
        ("cross_entropy[weights = [1, 5, 0.5], smoothing = 0.1]", {"weight": WEIGHTS, "label_smoothing": 0.1}),
    ],
)
def test_cross_entropy(loss, options):
    target = np.eye(3)[np.arange(len(X)) % 3]
    assert_agrees(f"{loss}(x, t)", lambda x, t: F.cross_entropy(x, t.argmax(1), reduction="none", **options), X, target)


LOSSES = {
    "binary_cross_entropy": (F.binary_cross_entropy_with_logits, {}),
    "binary_cross_entropy[4]": (F.binary_cross_entropy_with_logits, {"pos_weight": torch.tensor(4.0)}),
    "mse": (F.mse_loss, {}),
    "mae": (F.l1_loss, {}),
    "huber": (F.huber_loss, {}),
    "huber[0.3]": (F.huber_loss, {"delta": 0.3}),
}


@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (-1, 3)])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_averages_over_the_known_targets_of_each_row(loss, shape):
    function, options = LOSSES[loss]
    target = np.random.default_rng(2).random(X.shape).round(1)
    target[0, 1] = target[2] = np.nan

    def expected(x, t):
        known = ~t.isnan().reshape(len(t), -1)
        each = function(x, t.nan_to_num(), reduction="none", **options).reshape(known.shape)
        return (each * known).sum(1) / known.sum(1).clamp(min=1)

    assert_agrees(f"{loss}(x, t)", expected, X.reshape(shape), target.reshape(shape))


def test_a_missing_class_adds_nothing():
    y, dx = ours("cross_entropy[smoothing = 0.1](x, t)", X, np.full(X.shape, np.nan))
    assert not y.any() and not dx.any()
