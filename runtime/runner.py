"""A plan that is ready to run, on any graph and from any thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import address_of
from .cpu.native import Native
from .frame import Binding, Frame
from .patterns import Request
from .plan import CALL, GRAPH, STATIC, Constant, Pattern, Plan, Seed
from .stage import Stage


class Runner:
    """A plan with its kernels compiled. Any number of threads may use it, each through a `Frame`."""

    def __init__(self, plan: Plan, kernels: Mapping[str, Native]) -> None:
        self.plan, self.dtype = plan, np.dtype(plan.dtype)
        self.stages: dict[int, Stage] = {}
        words = [0] * len(plan.slots)
        for number in range(STATIC, len(plan.stages)):
            self.stages[number] = Stage(plan, number, kernels, len(words))
            words += self.stages[number].literals
        self.words = np.array(words, np.int64)
        self.seed = next((i for i, slot in enumerate(plan.slots) if isinstance(slot, Seed)), None)
        wired = {i for stage in self.stages.values() for i in stage.wiring.tolist()}
        constants = {i: slot.value for i, slot in enumerate(plan.slots) if isinstance(slot, Constant)}
        with np.errstate(over="ignore"):
            self._constants = np.array(list(constants.values()), self.dtype)
        self.words[list(constants)] = address_of(self._constants) + self.dtype.itemsize * np.arange(len(constants))
        self.bound = self._outliving(GRAPH)
        for number, stage in self.stages.items():
            stage.prepare_filling(wired, self.bound if number == GRAPH else None, self.dtype)
        self._idle: list[Frame] = []

    def frame(self) -> Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return self.new_frame()

    def new_frame(self) -> Frame:
        return Frame(self.stages, self.dtype, self.words, self.seed, self.bound)

    def release(self, frame: Frame) -> None:
        frame.forget()
        if len(self._idle) < 2:
            self._idle.append(frame)

    def bind(self, request: Request) -> Binding:
        """Does the work that depends on the graph and the fixed inputs alone."""
        frame = self.frame()
        frame.binding = None
        try:
            frame.run(GRAPH, request)
            frame.binding = Binding({i: frame.values[i] for i in self.bound}, frame.words[self.bound])
            return frame.binding
        finally:
            self.release(frame)

    def call(self, binding: Binding, request: Request, seed: int = 0) -> dict[str, dict[str, NDArray[Any]]]:
        frame = self.frame()
        try:
            frame.attach(binding)
            return frame.run(CALL, request, seed)
        finally:
            self.release(frame)

    def _outliving(self, number: int) -> list[int]:
        """The slots of a stage that later stages read."""
        read: set[int | None] = set()
        for stage in (stage for later, stage in self.stages.items() if later > number):
            read.update(stage.wiring.tolist(), stage.sizes, (slot.rows for _, slot in stage.results))
            for _, slot in stage.filled:
                read.update(slot.operands if isinstance(slot, Pattern) else [slot.rows])
        return [i for i, slot in enumerate(self.plan.slots) if slot.stage == number and i in read]
