"""With the same weights, a layer gives PyTorch Geometric's outputs and gradients; and it starts from like weights."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import paralang as para

pytest.importorskip("torch_geometric")

import torch  # noqa: E402
from counterparts import GRAPH_LAYERS, KINDS, OTHER_LAYERS, K, counterpart  # noqa: E402

LAYERS = GRAPH_LAYERS | OTHER_LAYERS
SECOND_INPUT = {"gcn2": ("x0", f"[n, {K}]")} | dict.fromkeys(("gine", "nn_conv"), ("e", f"[edges(A), {KINDS}]"))


def directed(rng, balanced):
    """Edges with repeats, and the sizes of their graphs. Nodes 0 and 29 are isolated."""
    if balanced:
        cycles = [1 + rng.permutation(28)[:length] for length in (20, 9, 3)]
        edges = np.hstack([[cycle, np.roll(cycle, 1)] for cycle in cycles + cycles[-1:]])
        return edges, [30]
    edges = np.hstack([rng.integers(1, 12, (2, 25)), rng.integers(12, 29, (2, 40))])
    edges = edges[:, edges[0] != edges[1]]
    return np.hstack([edges, edges[:, ::7]]), [12, 18]


def cora(data):
    return np.load(data / "cora.npz")["edge_index"].astype(np.int64), [2708]


@cache
def model_of(name):
    declared, wires = f"x : [n, {K}]", "x, kind" if name == "rgcn" else "x"
    if name in SECOND_INPUT:
        declared, wires = f"{declared}, other : {SECOND_INPUT[name][1]}", "x, other"
    text = f"""
        context kind : [edges(A), {KINDS}]
        layer given({declared}) {{ return ({LAYERS[name].ours} as it)({wires}) }}
        diagram main = given
    """
    return para.loads(text)["main"].compile(dtype="float64")


def example(rng, edges, sizes, weighted):
    nodes, count = sum(sizes), edges.shape[1]
    shapes = {"x": (nodes, K), "x0": (nodes, K), "e": (count, KINDS)}
    theirs = SimpleNamespace(
        **{name: torch.tensor(rng.normal(size=shape), requires_grad=True) for name, shape in shapes.items()},
        edges=torch.tensor(edges),
        weights=torch.tensor(rng.uniform(0.5, 2, count) if weighted else np.ones(count)),
        kinds=torch.tensor(rng.integers(KINDS, size=count)),
        owner=torch.tensor(np.repeat(np.arange(len(sizes)), sizes)),
    )
    contexts = {"kind": np.eye(KINDS)[theirs.kinds]}
    return para.Graph(nodes, {"A": (*edges, theirs.weights.numpy())}, contexts, sizes), theirs


def paired(pair, tensors, like):
    """Their tensors under our names and in our shapes."""
    found = {f"given.it.{ours}": counterpart(tensors, theirs) for ours, theirs in pair.names.items()}
    return {path: tensor.detach().numpy().reshape(like[path].shape).copy() for path, tensor in found.items()}


def assert_close(actual, expected, what):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, err_msg=what)


@pytest.mark.parametrize("on", ["directed", "cora"])
@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_gradients(name, on, request):
    pair, model, rng = LAYERS[name], model_of(name), np.random.default_rng(0)
    edges, sizes = cora(request.getfixturevalue("public_data")) if on == "cora" else directed(rng, pair.balanced)
    graph, theirs = example(rng, edges, sizes, pair.weighted)
    module = pair.make().double()
    tensors = dict(module.named_parameters())
    for tensor in tensors.values():
        tensor.data = torch.tensor(rng.normal(0, 0.5, tensor.shape))
    initial = model.init(seed=0)
    inputs = [theirs.x, getattr(theirs, SECOND_INPUT[name][0])] if name in SECOND_INPUT else [theirs.x]
    x = tuple(tensor.detach().numpy() for tensor in inputs)

    expected = pair.call(module, theirs)
    dy = rng.normal(size=expected.shape)
    expected.backward(torch.tensor(dy))
    params = initial | paired(pair, tensors, initial)
    y, pullback = model.vjp(params, graph, x if len(x) > 1 else x[0], training=True, seed=0)
    dparams, dx = pullback(dy)

    assert_close(y, expected.detach(), "the output")
    for actual, tensor in zip(dx if len(x) > 1 else [dx], inputs, strict=True):
        assert_close(actual, tensor.grad, "an input's gradient")
    gradients = paired(pair, {key: tensor.grad for key, tensor in tensors.items()}, initial)
    assert sum(g.size for g in gradients.values()) == sum(tensor.numel() for tensor in tensors.values())
    assert dparams.keys() == gradients.keys()
    for path, gradient in gradients.items():
        assert_close(dparams[path], gradient, path)
    for path, value in pullback.state.items():
        assert_close(value, getattr(module, path.rpartition(".")[2]), path)


@pytest.mark.parametrize("name", [name for name, pair in LAYERS.items() if pair.names])
def test_initial_parameters_have_the_same_range_and_spread(name):
    pair, model = LAYERS[name], model_of(name)
    torch.manual_seed(0)
    ours = [model.init(seed=seed) for seed in range(150)]
    theirs = [paired(pair, dict(pair.make().named_parameters()), ours[0]) for _ in ours]
    for path in theirs[0]:
        actual, expected = (np.array([draw[path] for draw in draws]) for draws in (ours, theirs))
        assert [actual.min(), actual.max()] == pytest.approx([expected.min(), expected.max()], rel=0.05), path
        assert actual.std() == pytest.approx(expected.std(), rel=0.15), path
