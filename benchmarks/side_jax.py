"""JAX: one jitted step over sorted edges, with sparse features where they pay. It runs gcn, sage and gat."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from graphs import Problem
from jax import Array
from workloads import RATE, Workload

Params = list[dict[str, Array]]
Dropout = Callable[[Array], Array]


class Given(NamedTuple):
    """Passed as an argument, since XLA is slow to compile large constants."""

    source: Array
    target: Array
    weight: Array
    x: Array  # the non-zero values, where there are rows and columns
    rows: Array | None
    columns: Array | None


def build(workload: Workload, problem: Problem, side: str, training: bool) -> Callable[[], object]:
    given, params = _given(workload, problem), _initial(workload, problem)
    network = partial(_network, workload, problem.nodes)
    if not training:
        forward = jax.jit(lambda params, given: network(params, given, lambda h: h))
        return lambda: forward(params, given).block_until_ready()
    rows = np.flatnonzero(problem.train)

    def loss(params: Params, given: Given, step: Array) -> Array:
        logits = network(params, given, _dropout(workload, step))[rows]
        return -jax.nn.log_softmax(logits)[np.arange(len(rows)), problem.y[rows]].mean()

    @jax.jit
    def update(state: tuple[Any, ...], given: Given) -> tuple[tuple[Any, ...], Array]:
        value, grads = jax.value_and_grad(loss)(state[0], given, state[-1])
        return _adam(*state, grads), value

    zeros = jax.tree.map(jnp.zeros_like, params)
    state = (params, zeros, zeros, jnp.int32(1))

    def epoch() -> float:
        nonlocal state
        state, value = update(state, given)
        return float(value)

    return epoch


def _given(workload: Workload, problem: Problem) -> Given:
    edges = problem.edges
    if workload.layer != "sage":
        edges = np.append(edges, np.tile(np.arange(problem.nodes), (2, 1)), axis=1)
    source, target = edges[:, edges[1].argsort(kind="stable")].astype(np.int32)
    degree = np.bincount(target, minlength=problem.nodes).astype(np.float32)
    weight = 1 / (degree[target] if workload.layer == "sage" else np.sqrt(degree[source] * degree[target]))
    if not problem.sparse:
        return jax.device_put(Given(source, target, weight, problem.x, None, None))
    x = problem.x.tocoo()
    return jax.device_put(Given(source, target, weight, x.data, x.row, x.col))


def _initial(workload: Workload, problem: Problem) -> Params:
    rng = np.random.default_rng(0)

    def glorot(*shape: int) -> Array:
        bound = np.sqrt(6 / sum(shape))
        return jnp.asarray(rng.uniform(-bound, bound, shape), jnp.float32)

    params = []
    for k, l, heads in workload.shapes(problem.features, problem.classes):
        own = {"sage": {"root": (k, l)}, "gat": {"a_src": (heads, l), "a_dst": (heads, l)}}.get(workload.layer, {})
        shapes = {"W": (k, heads * l), **own}
        params.append({"b": jnp.zeros(heads * l)} | {name: glorot(*shape) for name, shape in shapes.items()})
    return params


def _dropout(workload: Workload, step: Array) -> Dropout:
    keys = list(jax.random.split(jax.random.fold_in(jax.random.key(0), step), 2 * workload.depth))
    kept = 1 - workload.drop
    return lambda h: jnp.where(jax.random.bernoulli(keys.pop(), kept, h.shape), h / kept, 0)


def _network(workload: Workload, nodes: int, params: Params, given: Given, dropout: Dropout) -> Array:
    h = given.x
    for depth, p in enumerate(params):
        h = dropout(getattr(jax.nn, workload.activation)(h) if depth else h)
        z = _sums(h[:, None] * p["W"][given.columns], given.rows, nodes) if h.ndim == 1 else h @ p["W"]
        if workload.layer == "gat":
            arrived = _attend(p, z, given, dropout)
        else:
            arrived = _sums(given.weight[:, None] * z[given.source], given.target, nodes)
        h = arrived + p["b"] + (h @ p["root"] if "root" in p else 0)
    return h


def _attend(p: dict[str, Array], z: Array, given: Given, dropout: Dropout) -> Array:
    nodes, source, target = len(z), given.source, given.target
    z = z.reshape(nodes, *p["a_src"].shape)
    score = jax.nn.leaky_relu((z * p["a_src"]).sum(-1)[source] + (z * p["a_dst"]).sum(-1)[target], 0.2)
    top = jax.ops.segment_max(jax.lax.stop_gradient(score), target, nodes, indices_are_sorted=True)
    raised = jnp.exp(score - top[target])
    alpha = dropout(raised / _sums(raised, target, nodes)[target])
    return _sums(alpha[..., None] * z[source], target, nodes).reshape(nodes, -1)


def _sums(values: Array, into: Array, nodes: int) -> Array:
    return jax.ops.segment_sum(values, into, nodes, indices_are_sorted=True)


def _adam(params: Params, first: Params, second: Params, step: Array, grads: Params) -> tuple[Any, ...]:
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
    stride, correction = RATE / (1 - 0.9**step), 1 / (1 - 0.999**step)
    params = jax.tree.map(lambda p, m, v: p - stride * m / (jnp.sqrt(v * correction) + 1e-8), params, first, second)
    return params, first, second, step + 1
