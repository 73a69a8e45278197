"""Puts a schedule's kernels, slots and buffers together as a plan."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ...ir.dataflow import Dataflow
from ...ir.nodes import Node
from ...ir.noise import salt
from ...runtime.cpu.driver import MOST_CHUNKS
from ...runtime.cpu.tiles import partial_bytes
from ...runtime.plan import Constant, Plan, Seed, Step, Traversal
from ..cpu.work import CHUNK_CYCLES, estimate
from ..dialect.primitives import MOVES
from ..dialect.setting import Setting
from .buffers import Memory
from .codegen import Operand, write_kernel
from .kernels import TOTALS, Kernel, schedule
from .loops import OWN_LOOP
from .slots import Slots

_ADD_PARTIALS = "    add_partials(tile)\n"


class Compiled(NamedTuple):
    plan: Plan
    bodies: dict[str, str]  # of the kernels, by name
    kernels: list[Kernel]


def assemble(program: Dataflow, setting: Setting, last_stage: int) -> Compiled:
    return _Assembly(program, setting).result(last_stage)


class _Assembly:
    def __init__(self, program: Dataflow, setting: Setting) -> None:
        self._program, self._setting = program, setting
        self._itemsize = np.dtype(setting.dtype).itemsize
        self._schedule = schedule(program, setting)
        self._slots = Slots(setting)
        types = {name: node.type for name, node in program.outputs.items()}
        self._memory = Memory(self._slots, self._schedule, types, setting.optimisations.reuse_buffers)
        self._names: dict[str, str] = {}

    def result(self, last_stage: int) -> Compiled:
        stages: list[list[Step]] = [[] for _ in range(last_stage + 1)]
        for kernel in self._schedule.kernels:
            stages[kernel.stage] += self._steps(kernel)
            self._memory.release(kernel)
        plan = Plan(self._setting.dtype, tuple(self._slots.all), tuple(map(tuple, stages)))
        return Compiled(plan, {name: body for body, name in self._names.items()}, self._schedule.kernels)

    def _steps(self, kernel: Kernel) -> list[Step]:
        slots, text = self._slots, write_kernel(kernel)
        self._memory.claim(kernel, text.loops)
        work = estimate(kernel, text.loops, text.scratch_widths, self._itemsize)
        partials = {
            node: self._memory.temporary(kernel, work.most_chunks * self._partial_bytes(node) // self._itemsize)
            for node in kernel.nodes
            if node.op in TOTALS
        }
        traversals = [
            Traversal(slots.offsets(axis), slots.longest(axis), cost, text.scratch_widths[axis] * self._itemsize)
            for axis, cost in work.cycles.items()
            if axis != kernel.rows
        ]
        boxes = self._boxes(kernel)
        step = Step(
            self._name(text.body, boxes),
            slots.count(kernel.rows),
            tuple(slot for operand in text.operands for slot in self._operand(operand, partials)),
            tuple(traversals),
            work.cycles[kernel.rows],
            work.chunk_cycles,
            work.most_chunks,
            work.tile_rows,
            work.tile_edges,
            text.scratch_widths[kernel.rows] * self._itemsize,
            boxes=boxes,
        )
        return [step, *(self._add_partials(node, slot, boxes) for node, slot in partials.items())]

    def _add_partials(self, total: Node, partials: int, boxes: tuple[str, ...]) -> Step:
        return Step(
            self._name(_ADD_PARTIALS, ("sum of chunks",)),
            self._slots.number(total.type.width),
            (self._memory.slot(total), partials, self._slots.number(self._partial_bytes(total))),
            chunk_cost=CHUNK_CYCLES,
            most_chunks=MOST_CHUNKS,
            tile_rows=total.type.width,
            adds_partials=True,
            boxes=boxes,
        )

    def _partial_bytes(self, total: Node) -> int:
        return partial_bytes(total.type.width, self._itemsize)

    def _operand(self, operand: Operand, partials: dict[Node, int]) -> list[int]:
        slots, (kind, subject) = self._slots, operand
        match kind:
            case "array":
                return [self._memory.slot(subject)]
            case "partial":
                return [partials[subject]]
            case "indices":
                return [slots.index(subject)]
            case "edges":
                return [slots.offsets(subject)]
            case "constant":
                return [slots.shared(Constant(float(subject)))]
        return [slots.shared(Seed()), slots.number(salt(subject))]

    def _boxes(self, kernel: Kernel) -> tuple[str, ...]:
        """Those of its products and sums come first."""
        computed = [node for node in kernel.nodes if node.op not in MOVES] or kernel.nodes
        origins = (
            self._program.origins.get(node) for node in sorted(computed, key=lambda node: node.op not in OWN_LOOP)
        )
        return tuple(dict.fromkeys(origin for origin in origins if origin))

    def _name(self, body: str, boxes: tuple[str, ...]) -> str:
        """An ASCII identifier from the first boxes of the kernel's first use. The prefix keeps it from other names."""
        words = dict.fromkeys(re.findall("[A-Za-z0-9_]+", " ".join(" ".join(box.split(".")[:2]) for box in boxes)))
        return self._names.setdefault(body, "_".join([f"k{len(self._names)}", *list(words)[:4]])[:60])
