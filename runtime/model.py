"""A compiled morphism P × A × X → Y, with its reverse. The library and emitted modules share this interface."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .frame import Binding, Frame
from .graph import Graph, is_graph, is_sparse
from .patterns import Request
from .plan import CALL, PULLBACK
from .runner import Runner

Arrays = dict[str, NDArray[Any]]


class Signature(NamedTuple):
    """The names at a model's boundary."""

    inputs: tuple[str, ...]
    outputs: int
    params: tuple[str, ...]
    state: tuple[str, ...]
    tied_to_graph: tuple[str, ...]  # the parameters and state that have a row axis


class Variant(NamedTuple):
    """Which plan a call needs."""

    kind: str  # init, forward, vjp, or vjp_params (no gradient for the inputs)
    training: bool = False
    sparse: tuple[str, ...] = ()  # the inputs that stay sparse


class CompiledModel:
    """Several inputs or outputs are tuples, and no input is None. Any number of threads may call one model."""

    def __init__(self, signature: Signature, dtype: str, runner_for: Callable[[Variant], Runner]) -> None:
        self.signature, self.dtype = signature, np.dtype(dtype)
        self._runner_for = runner_for
        self._runners: dict[Variant, Runner] = {}
        self._names = {*signature.params, *signature.state}

    def init(self, seed: int = 0, graph: Graph | None = None) -> Arrays:
        """Fresh parameters and state, by path. A parameter with a row axis needs the `graph`."""
        if graph is None and self.signature.tied_to_graph:
            raise InputError(f"`{self.signature.tied_to_graph[0]}` has a row axis: call `init(seed, graph=A)`")
        graph = Graph.from_edges((), (), 0) if graph is None else graph
        return self._call(Variant("init"), Request(graph, {}), seed)["next"]

    def forward(
        self, params: Mapping[str, Any], A: Graph, x: Any = None, *, training: bool = False, seed: int = 0
    ) -> Any:
        """P × A × X → Y. An input is dense or scipy.sparse."""
        request = self._request(params, A, x)
        return self._outputs(self._call(Variant("forward", bool(training), _sparse_names(request)), request, seed))

    def backward(
        self,
        params: Mapping[str, Any],
        A: Graph,
        x: Any,
        dy: Any,
        *,
        training: bool = False,
        seed: int = 0,
        input_gradient: bool = True,
    ) -> tuple[Arrays, Any]:
        """P × A × X × Y → P × X. Without `input_gradient` the second result is None, and sparse inputs stay sparse."""
        pullback = self._vjp(self._request(params, A, x), training, seed, input_gradient)[1]
        return pullback(dy)

    def vjp(
        self,
        params: Mapping[str, Any],
        A: Graph,
        x: Any = None,
        *,
        training: bool = False,
        seed: int = 0,
        input_gradient: bool = True,
    ) -> tuple[Any, Pullback]:
        """The result, and the function from its gradient to those of the parameters and inputs."""
        request = self._request(params, A, x)
        owned = {
            role: {name: _copied(value) for name, value in named.items()} for role, named in request.arrays.items()
        }
        outputs, pullback = self._vjp(request._replace(arrays=owned), training, seed, input_gradient)
        return _copied(outputs), pullback

    def _vjp(self, request: Request, training: bool, seed: int, input_gradient: bool) -> tuple[Any, Pullback]:
        # The gradient of a sparse input is dense, and needs the zeros too.
        kind, sparse = ("vjp", ()) if input_gradient else ("vjp_params", _sparse_names(request))
        runner = self._runner(Variant(kind, bool(training), sparse))
        binding = _binding(runner, request.graph)
        frame = runner.frame()
        frame.attach(binding)
        results = frame.run(CALL, request, checked_seed(seed))
        state = {path: results["next"][path].copy() for path in self.signature.state}
        pullback = Pullback(self.signature, frame, request, state)
        weakref.finalize(pullback, runner.release, frame)
        return self._outputs(results), pullback

    def _call(self, variant: Variant, request: Request, seed: int) -> dict[str, Arrays]:
        runner = self._runner(variant)
        return runner.call(_binding(runner, request.graph), request, checked_seed(seed))

    def _runner(self, variant: Variant) -> Runner:
        if (runner := self._runners.get(variant)) is None:
            runner = self._runners.setdefault(variant, self._runner_for(variant))
        return runner

    def _request(self, params: Mapping[str, Any], graph: Graph, x: Any) -> Request:
        if not isinstance(params, Mapping) or params.keys() != self._names:
            raise InputError(mismatched_names(params, (*self.signature.params, *self.signature.state)))
        data = dict(zip(self.signature.inputs, unpacked("input", x, len(self.signature.inputs)), strict=True))
        return Request(graph, {"param": params, "state": params, "data": data})

    def _outputs(self, results: dict[str, Arrays]) -> Any:
        return _packed([results["output"][str(i)] for i in range(self.signature.outputs)])


class Pullback:
    """Maps a gradient of the result to `(dparams, dx)`, any number of times. `state` is the model's next state."""

    def __init__(self, signature: Signature, frame: Frame, request: Request, state: Arrays) -> None:
        self.state = state
        self._signature, self._frame, self._request = signature, frame, request
        self._lock = threading.Lock()

    def __call__(self, dy: Any) -> tuple[Arrays, Any]:
        cotangents = {str(i): part for i, part in enumerate(unpacked("output", dy, self._signature.outputs))}
        request = self._request._replace(arrays={**self._request.arrays, "cotangent": cotangents})
        with self._lock:
            results = self._frame.run(PULLBACK, request)
        dx = [results["data"][name] for name in self._signature.inputs if name in results["data"]]
        return {path: results["param"][path] for path in self._signature.params}, _packed(dx)


def checked_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__"):
        raise InputError(f"a seed is a whole number, not {seed!r}")
    return operator.index(seed)


def checked_graph(graph: Any) -> Graph:
    if not is_graph(graph):
        raise InputError(
            f"expected a Graph, not {type(graph).__name__}: see `Graph.from_edges` and `Graph.from_matrix`"
        )
    return graph


def mismatched_names(given: Any, expected: tuple[str, ...]) -> str:
    if not isinstance(given, Mapping):
        return f"parameters are a dict from path to array, as `init` returns, not {type(given).__name__}"
    faults = [f"`{name}` is missing" for name in expected if name not in given]
    faults += [f"the model has no `{name}`" for name in given if name not in expected]
    return f"wrong parameters: {', '.join(faults)} (expected: {', '.join(expected) or 'none'})"


def unpacked(what: str, value: Any, count: int) -> tuple[Any, ...]:
    several = isinstance(value, tuple) or (count > 1 and isinstance(value, list))
    parts = tuple(value) if several else () if value is None else (value,)
    if len(parts) != count:
        form = {0: "None", 1: "one array"}.get(count, f"a tuple of {count} arrays")
        raise InputError(f"the model has {count} {what}{'s' * (count != 1)}, so it takes {form}, but got {len(parts)}")
    return parts


def _packed(arrays: list[NDArray[Any]]) -> Any:
    return tuple(arrays) if len(arrays) > 1 else arrays[0] if arrays else None


def _copied(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return (
        value.copy()
        if is_sparse(value) or isinstance(value, np.ndarray | list)
        else value
        if value is None
        else np.array(value)
    )


def _sparse_names(request: Request) -> tuple[str, ...]:
    return tuple(name for name, value in request.arrays["data"].items() if is_sparse(value))


def _binding(runner: Runner, graph: Graph) -> Binding:
    if (binding := checked_graph(graph).derived.get(runner)) is None:
        binding = graph.derived[runner] = runner.bind(Request(graph, {}))
    return binding
