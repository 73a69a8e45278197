"""One compiled training step, made of model, loss and optimisers; and prediction on data that stays bound."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..ir.build import asked_rows
from ..ir.dataflow import Dataflow, Outlet, named_outputs
from ..ir.features import reshape
from ..ir.leaves import constant, name_of
from ..ir.network import Network, Objective, gradient_of
from ..ir.nodes import Node, substitution
from ..ir.pointwise import DIV, like
from ..ir.reverse import reverse
from ..ir.rows import TOTAL
from ..runtime.arrays import aligned, dense_array
from ..runtime.errors import InputError
from ..runtime.frame import Frame
from ..runtime.graph import Graph, numbers
from ..runtime.model import Arrays, Variant, checked_seed, mismatched_names
from ..runtime.patterns import Request
from ..runtime.plan import CALL, Argument
from ..runtime.runner import Runner
from .bound import Binder, Bound
from .cpu.cache import load
from .dialect.setting import ALL, Optimisations, Setting
from .model import checked_dtype, compile_variant, next_state
from .pipeline import lower
from .report import KernelProfile, profile
from .schedule.assemble import Compiled
from .transforms.portions import Portion
from .transforms.shared import cut_at_totals

_LOSS = Outlet("loss")
AddUp = Callable[[NDArray[Any]], None]


class Trainer:
    """The pure step `(params, state, step, seed, data) -> (next params, next state, loss)`.

    With `add_up`, which sums an array in place across processes, each of them binds its share of a batch, and their
    step is that of the whole batch.
    """

    def __init__(
        self,
        objective: Objective,
        dtype: DTypeLike = "float32",
        optimisations: Optimisations = ALL,
        add_up: AddUp | None = None,
    ) -> None:
        self.objective, self.dtype, self._optimisations = objective, checked_dtype(dtype), optimisations
        self.add_up = add_up
        self.binder = Binder(
            objective.network.inputs,
            objective.loss.type.rows,
            Setting(self.dtype, optimisations, differentiated=True),
            cache(lambda some_rows: _mean_loss(objective, some_rows)),
            lambda forward, setting: _compile_step(objective, forward, setting, shared=add_up is not None),
        )

    def bind(
        self,
        graph: Graph,
        inputs: Any,
        target: Any,
        rows: Any = None,
        reused: bool = True,
        portion: Portion | None = None,
    ) -> Bound:
        """Data for steps whose loss is the mean over `rows`. If it is `reused`, more is done to make steps fast."""
        targets = {"target": {name_of(self.objective.target): target}}
        return self.binder.bind(graph, inputs, targets, rows, reused, portion)

    def start(self, values: Mapping[str, Any], seed: int = 0) -> Run:
        network = self.objective.network
        names = (*network.params, *network.state)
        if not isinstance(values, Mapping) or values.keys() != set(names):
            raise InputError(mismatched_names(values, names))
        return Run(self, values, checked_seed(seed))

    def optimiser_state(self, graph: Graph, seed: int) -> Arrays:
        request = Request(graph, {})
        return self._initialiser.call(self._initialiser.bind(request), request, seed).get("next", {})

    @cached_property
    def _initialiser(self) -> Runner:
        state = {name: piece for update in self.objective.updates.values() for name, piece in update.state.items()}
        return load(compile_variant(Network((), (), state=state), Variant("init"), self.dtype, self._optimisations))


def _mean_loss(objective: Objective, some_rows: bool) -> Dataflow:
    losses = reshape(asked_rows(objective.loss) if some_rows else objective.loss, ())
    mean = DIV(TOTAL(losses), TOTAL(like(losses, 1))) if losses.type.rows else losses
    return Dataflow({_LOSS: mean, **next_state(objective.network)}, objective.network.origins)


def _compile_step(objective: Objective, forward: Dataflow, setting: Setting, shared: bool) -> Compiled:
    origins = dict(forward.origins)
    params = {variable.value: objective.updates[path] for path, variable in objective.network.params.items()}
    gradients = reverse([(forward.outputs[_LOSS], constant(1))], list(params), origins)
    reverse_map = Dataflow(
        {**forward.outputs, **{Outlet("param", name_of(p)): g for p, g in gradients.items()}}, origins
    )
    seen = reverse_map.substitute({param: update.seen for param, update in params.items()})

    outputs, origins = {name: seen.outputs[name] for name in forward.outputs}, dict(seen.origins)
    for param in gradients:  # an optimiser leaves alone what no gradient reaches
        path, update = name_of(param), params[param]
        results = {path: update.updated, **{name: piece.next or piece.value for name, piece in update.state.items()}}
        new = substitution(results.values(), {gradient_of(param): seen.outputs[Outlet("param", path)]})
        outputs |= {Outlet("next", name): new[node] for name, node in results.items()}
        origins |= {node: f"update {path}" for node in new.values() if node not in origins}
    step = Dataflow(outputs, origins)
    step, stages = cut_at_totals(step) if shared else (step, {})
    return lower(step, setting, stages)


class _Wired(NamedTuple):
    """A plan's frame, with the slots that a step points at the run's arrays and their addresses for either turn."""

    frame: Frame
    slots: NDArray[Any]
    addresses: list[NDArray[Any]]
    shares: list[NDArray[Any]]  # for each stage but the last, the totals that it leaves to be added up
    with_rows: list[Argument]  # the variables whose shape depends on the graph


class Run:
    """Parameters and state in training. Each has two arrays, which take turns as a step's input and its output."""

    def __init__(self, trainer: Trainer, values: Mapping[str, Any], seed: int) -> None:
        self.steps = 0
        self._trainer, self._seed, self._dtype = trainer, seed, np.dtype(trainer.dtype)
        self._paths = list(values)
        self._arrays: tuple[Arrays, Arrays] = ({}, {})
        self._addresses: tuple[dict[str, int], dict[str, int]] = ({}, {})
        self._frames: dict[Runner, _Wired] = {}
        self._step, self._step_address = aligned(1, self._dtype)
        self._loss, self._loss_address = aligned(1, self._dtype)
        self._own(values)

    @property
    def values(self) -> Arrays:
        """The model's parameters and state. Later steps write over these arrays."""
        return {path: self._arrays[self.steps % 2][path] for path in self._paths}

    @property
    def variables(self) -> Arrays:
        """The `values`, and once a batch is prepared the optimisers' state: with `steps`, all that a step changes."""
        return self._arrays[self.steps % 2]

    def restore(self, variables: Mapping[str, Any], steps: int) -> None:
        """Goes on from where another run of this objective stood. A batch must have been prepared."""
        for arrays in self._arrays:
            for name, array in arrays.items():
                array[...] = variables[name]
        self.steps = steps

    def step(self, batch: Bound, meanwhile: Callable[[], None] | None = None) -> float:
        """Returns the loss before the update. If that is not finite, or `meanwhile` raises, nothing changes."""
        frame, _, _, shares, _ = self._ready(batch)
        if meanwhile:
            frame.execute_during(CALL, meanwhile)
        else:
            frame.execute(CALL)
        if add_up := self._trainer.add_up:
            for stage, totals in enumerate(shares, CALL + 1):
                add_up(totals)
                frame.execute(stage)
        loss = self._loss.item()
        self.steps += isfinite(loss)
        return loss

    def prepare(self, batch: Bound) -> None:
        """Does now what the first step on such a batch would have to do first."""
        self._ready(batch)

    def profile(self, batch: Bound, seconds: float = 0.5) -> list[KernelProfile]:
        """Times each kernel of the next step, which is not taken."""
        return profile(batch.compiled, self._ready(batch).frame, seconds)

    def _ready(self, batch: Bound) -> _Wired:
        frame, slots, addresses, _, _ = wired = self._frames.get(batch.runner) or self._wire(batch)
        if frame.binding is not batch.binding:
            self._attach(wired, batch)
        frame.words[slots] = addresses[self.steps % 2]
        self._step[0] = self.steps + 1
        frame.set_seed(self._seed % 2**32 + ((self.steps + 1 + (self._seed >> 32)) << 32))
        return wired

    def _own(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            given = numbers(f"the parameter `{name}`", value)
            for arrays, addresses in zip(self._arrays, self._addresses, strict=True):
                array, addresses[name] = aligned(given.size, self._dtype)
                arrays[name] = array.reshape(given.shape)
                arrays[name][...] = given

    def _wire(self, batch: Bound) -> _Wired:
        if not self._frames:
            self._own(self._trainer.optimiser_state(batch.request.graph, self._seed))
        frame, stages = batch.runner.new_frame(), [batch.runner.stages[number] for number in _step_stages(batch.runner)]
        own: dict[str, int] = {}
        shares = []
        for stage in stages[:-1]:
            totals, places = _side_by_side({slot.name: frame.shape(slot) for _, slot in stage.results}, self._dtype)
            own |= places
            shares.append(totals)

        def address(slot: Any, now: dict[str, int], later: dict[str, int]) -> int:
            lone = {"loss": self._loss_address, "step": self._step_address}
            return lone.get(slot.role) or {"next": later, "share": own}.get(slot.role, now)[slot.name]

        slots = dict(pair for stage in stages for pair in (*stage.filled, *stage.results))
        turns = (self._addresses, self._addresses[::-1])
        addresses = [np.array([address(slot, *turn) for slot in slots.values()]) for turn in turns]
        variables = [slot for slot in slots.values() if isinstance(slot, Argument) and slot.name in self._arrays[0]]
        self._check_shapes(frame, [slot for slot in variables if slot.rows is None and slot.role != "step"])
        with_rows = [slot for slot in variables if slot.rows is not None]
        self._frames[batch.runner] = _Wired(frame, np.array(list(slots), np.intp), addresses, shares, with_rows)
        return self._frames[batch.runner]

    def _attach(self, wired: _Wired, batch: Bound) -> None:
        frame = wired.frame
        frame.attach(batch.binding)
        self._check_shapes(frame, wired.with_rows)
        for number in _step_stages(batch.runner):
            frame.make_room(number)

    def _check_shapes(self, frame: Frame, variables: Sequence[Argument]) -> None:
        for slot in variables:
            dense_array(f"the parameter `{slot.name}`", self._arrays[0][slot.name], frame.shape(slot), self._dtype)


def _step_stages(runner: Runner) -> range:
    return range(CALL, len(runner.plan.stages))


def _side_by_side(shapes: Mapping[str, tuple[int, ...]], dtype: np.dtype[Any]) -> tuple[NDArray[Any], dict[str, int]]:
    """One array with room for all of these, and the address of each."""
    starts = np.cumsum([0, *map(prod, shapes.values())]).tolist()
    array, address = aligned(starts.pop(), dtype)
    return array, {name: address + start * dtype.itemsize for name, start in zip(shapes, starts, strict=True)}


class Predictor:
    """A network's `outputs`, or any others of its values, on data that is bound once and on changing parameters."""

    def __init__(
        self,
        network: Network,
        dtype: DTypeLike = "float32",
        outputs: Sequence[Node] | None = None,
        optimisations: Optimisations = ALL,
    ) -> None:
        wanted = network.outputs if outputs is None else outputs
        axis = wanted[0].type.rows
        self._names = [outlet.name for outlet in named_outputs(wanted)]

        def program(some_rows: bool) -> Dataflow:
            chosen = (asked_rows(node) if some_rows and node.type.rows == axis else node for node in wanted)
            return Dataflow(named_outputs(chosen), network.origins)

        self.binder = Binder(
            network.inputs,
            axis,
            Setting(checked_dtype(dtype), optimisations),
            cache(program),
            lower,
        )

    def bind(
        self, graph: Graph, inputs: Any, rows: Any = None, reused: bool = True, portion: Portion | None = None
    ) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
        _, runner, binding, request = self.binder.bind(graph, inputs, {}, rows, reused, portion)

        def predict(values: Mapping[str, Any]) -> tuple[Any, ...]:
            results = runner.call(binding, request._replace(arrays={"param": values, "state": values}))
            return tuple(results["output"][name] for name in self._names)

        return predict
