"""One compiled training step, made of model, loss and optimisers; and prediction on data that stays bound."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from paralang.compiler.assemble import Compiled
from paralang.compiler.bound import Binder, Bound
from paralang.compiler.cache import load
from paralang.compiler.model import checked_dtype, compile_variant, named_outputs, next_state
from paralang.compiler.options import ALL, Optimisations, Setting
from paralang.compiler.pipeline import lower, optimise_forward
from paralang.compiler.report import KernelProfile, profile
from paralang.ir.build import asked_rows
from paralang.ir.features import reshape
from paralang.ir.leaves import constant, name_of
from paralang.ir.network import Network, Objective, gradient_of
from paralang.ir.nodes import Node, substitution
from paralang.ir.pointwise import DIV, like
from paralang.ir.program import Program
from paralang.ir.reverse import reverse
from paralang.ir.rows import TOTAL
from paralang.runtime.arrays import aligned, dense_array
from paralang.runtime.graph import Graph, InputError, numbers
from paralang.runtime.model import Arrays, Variant, checked_seed, mismatched_names
from paralang.runtime.patterns import Request
from paralang.runtime.plan import CALL, Argument
from paralang.runtime.runner import Frame, Runner


class Trainer:
    """The pure step `(params, state, step, seed, data) -> (next params, next state, loss)`."""

    def __init__(self, objective: Objective, dtype: DTypeLike = "float32", optimisations: Optimisations = ALL) -> None:
        self.objective, self.dtype, self._optimisations = objective, checked_dtype(dtype), optimisations
        self.binder = Binder(
            objective.network.inputs,
            objective.loss.type.rows,
            Setting(self.dtype, optimisations, differentiated=True),
            cache(lambda some_rows: _mean_loss(objective, some_rows)),
            lambda program, setting: _compile_step(objective, program, setting),
        )

    def bind(self, graph: Graph, inputs: Any, target: Any, rows: Any = None, reused: bool = True) -> Bound:
        """Data for steps whose loss is the mean over `rows`. If it is `reused`, more is done to make steps fast."""
        return self.binder.bind(graph, inputs, {"target": {name_of(self.objective.target): target}}, rows, reused)

    def start(self, values: Mapping[str, Any], seed: int = 0) -> Run:
        network = self.objective.network
        names = (*network.params, *network.state)
        if not isinstance(values, Mapping) or values.keys() != set(names):
            raise InputError(mismatched_names(values, names))
        return Run(self, values, checked_seed(seed))

    def optimiser_state(self, graph: Graph, seed: int) -> Arrays:
        state = {name: piece for update in self.objective.updates.values() for name, piece in update.state.items()}
        runner = load(compile_variant(Network((), (), state=state), Variant("init"), self.dtype, self._optimisations))
        return runner.call(runner.bind(Request(graph, {})), Request(graph, {}), seed)


def _mean_loss(objective: Objective, some_rows: bool) -> Program:
    losses = reshape(asked_rows(objective.loss) if some_rows else objective.loss, ())
    mean = DIV(TOTAL(losses), TOTAL(like(losses, 1))) if losses.type.rows else losses
    return Program({"loss": mean, **next_state(objective.network)}, objective.network.origins)


def _compile_step(objective: Objective, program: Program, setting: Setting) -> Compiled:
    forward = optimise_forward(program, setting)
    origins = dict(forward.origins)
    params = {variable.value: objective.updates[path] for path, variable in objective.network.params.items()}
    gradients = reverse([(forward.outputs["loss"], constant(1))], list(params), origins)
    reverse_map = Program({**forward.outputs, **{f"gradient {name_of(p)}": g for p, g in gradients.items()}}, origins)
    seen = reverse_map.substitute({param: update.seen for param, update in params.items()})

    outputs, origins = {name: seen.outputs[name] for name in forward.outputs}, dict(seen.origins)
    for param in gradients:  # an optimiser leaves alone what no gradient reaches
        path, update = name_of(param), params[param]
        results = {path: update.updated, **{name: piece.next or piece.value for name, piece in update.state.items()}}
        new = substitution(results.values(), {gradient_of(param): seen.outputs[f"gradient {path}"]})
        outputs |= {f"next {name}": new[node] for name, node in results.items()}
        origins |= {node: f"update {path}" for node in new.values() if node not in origins}
    return lower(Program(outputs, origins), setting)


class Run:
    """Parameters and state in training. Each has two arrays, which take turns as a step's input and its output."""

    def __init__(self, trainer: Trainer, values: Mapping[str, Any], seed: int) -> None:
        self.steps = 0
        self._trainer, self._seed, self._dtype = trainer, seed, np.dtype(trainer.dtype)
        self._paths = list(values)
        self._arrays: tuple[Arrays, Arrays] = ({}, {})
        self._addresses: tuple[dict[str, int], dict[str, int]] = ({}, {})
        self._frames: dict[Runner, tuple[Frame, Any, list[Any]]] = {}
        self._step, self._step_address = aligned(1, self._dtype)
        self._loss, self._loss_address = aligned(1, self._dtype)
        self._own(values)

    @property
    def values(self) -> Arrays:
        """The model's parameters and state. Later steps write over these arrays."""
        return {path: self._arrays[self.steps % 2][path] for path in self._paths}

    def step(self, batch: Bound) -> float:
        """Returns the loss before the update. If that is not finite, nothing changes."""
        self._ready(batch).execute(CALL)
        loss = self._loss.item()
        self.steps += isfinite(loss)
        return loss

    def profile(self, batch: Bound, seconds: float = 0.5) -> list[KernelProfile]:
        """Times each kernel of the next step, which is not taken."""
        return profile(batch.compiled, self._ready(batch), seconds)

    def _ready(self, batch: Bound) -> Frame:
        frame, slots, addresses = self._frames.get(batch.runner) or self._prepare(batch)
        if frame.binding is not batch.binding:
            self._attach(frame, batch)
        frame.words[slots] = addresses[self.steps % 2]
        self._step[0] = self.steps + 1
        frame.set_seed(self._seed % 2**32 + ((self.steps + 1 + (self._seed >> 32)) << 32))
        return frame

    def _own(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            given = numbers(f"the parameter `{name}`", value)
            for arrays, addresses in zip(self._arrays, self._addresses, strict=True):
                array, addresses[name] = aligned(given.size, self._dtype)
                arrays[name] = array.reshape(given.shape)
                arrays[name][...] = given

    def _prepare(self, batch: Bound) -> tuple[Frame, Any, list[Any]]:
        if not self._frames:
            self._own(self._trainer.optimiser_state(batch.request.graph, self._seed))
        stage = batch.runner.stages[CALL]
        slots = np.array([i for i, _ in (*stage.filled, *stage.results)], np.intp)
        addresses = [
            np.array(
                [
                    *(
                        self._step_address if slot.role == "step" else now[slot.name]
                        for slot in _arguments(batch.runner)
                    ),
                    *(
                        self._loss_address if slot.name == "loss" else later[slot.name.removeprefix("next ")]
                        for _, slot in stage.results
                    ),
                ]
            )
            for now, later in (self._addresses, self._addresses[::-1])
        ]
        self._frames[batch.runner] = (Frame(batch.runner), slots, addresses)
        return self._frames[batch.runner]

    def _attach(self, frame: Frame, batch: Bound) -> None:
        frame.attach(batch.binding)
        for slot in _arguments(batch.runner):
            if slot.role != "step" and (slot.rows is not None or not frame.has_run(CALL)):
                dense_array(f"the parameter `{slot.name}`", self._arrays[0][slot.name], frame.shape(slot), self._dtype)
        frame.make_room(CALL)


def _arguments(runner: Runner) -> list[Argument]:
    """With the data bound, a step's stage makes no pattern, and reads only variables and the count of steps."""
    return [slot for _, slot in runner.stages[CALL].filled if isinstance(slot, Argument)]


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
        self._names = list(named_outputs(wanted))

        def program(some_rows: bool) -> Program:
            chosen = (asked_rows(node) if some_rows and node.type.rows == axis else node for node in wanted)
            return Program(named_outputs(chosen), network.origins)

        self.binder = Binder(
            network.inputs,
            axis,
            Setting(checked_dtype(dtype), optimisations),
            cache(program),
            lambda program, setting: lower(optimise_forward(program, setting), setting),
        )

    def bind(
        self, graph: Graph, inputs: Any, rows: Any = None, reused: bool = True
    ) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
        _, runner, binding, request = self.binder.bind(graph, inputs, {}, rows, reused)

        def predict(values: Mapping[str, Any]) -> tuple[Any, ...]:
            results = runner.call(binding, request._replace(arrays={"param": values, "state": values}))
            return tuple(results[name] for name in self._names)

        return predict
