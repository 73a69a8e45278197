"""Gives memory to the values that pass between kernels. A buffer is used again once its value is dead."""

from collections import defaultdict
from typing import Any

from paralang.compiler.axes import base
from paralang.compiler.passes.guards import GUARD
from paralang.compiler.schedule import Kernel, Schedule
from paralang.compiler.slots import Slots
from paralang.ir.leaves import INPUT
from paralang.ir.nodes import Node
from paralang.ir.types import Type
from paralang.runtime.plan import Buffer, Result


class Memory:
    """Takes kernels in running order: `claim` before each, and `release` after it."""

    def __init__(self, slots: Slots, schedule: Schedule, types: dict[str, Type], reuse: bool) -> None:
        self._slots, self._reuse = slots, reuse
        self._last_reader = {node: kernel for kernel in schedule.kernels for node in kernel.reads}
        self._slot_of: dict[Node, int] = {}
        self._buffers: dict[int, Buffer] = {}
        self._kind_of: dict[int, Any] = {}
        self._free: dict[Any, list[int]] = defaultdict(list)
        self._temporary: list[int] = []
        for value, output in schedule.results.items():
            stage, name = output.attrs
            guard = name.split(" ", 2)[2] if name.startswith(GUARD) else ""
            self._slot_of[value] = slots.fresh(Result(stage, name, *slots.extent(types[name]), guard))

    def slot(self, node: Node) -> int:
        return self._slots.argument(node) if node.op is INPUT else self._slot_of[node]

    def claim(self, kernel: Kernel) -> None:
        for node in kernel.writes:
            if node not in self._slot_of:
                self._slot_of[node] = self._take(kernel.stage, node.type)

    def temporary(self, kernel: Kernel, size: int) -> int:
        self._temporary.append(self._take(kernel.stage, Type(None, (size,))))
        return self._temporary[-1]

    def release(self, kernel: Kernel) -> None:
        """A value from an earlier stage is kept: the later stage may run many times."""
        dead = [self._slot_of.get(node) for node in kernel.reads if self._last_reader[node] is kernel]
        for slot in (*dead, *self._temporary):
            if self._reuse and slot in self._buffers and self._buffers[slot].stage == kernel.stage:
                self._free[self._kind_of[slot]].append(slot)
        self._temporary.clear()

    def _take(self, stage: int, type_: Type) -> int:
        if type_.rows and type_.rows.kind == "fixed":
            type_ = Type(None, (type_.rows.detail[0] * type_.width,))
        kind = (stage, type_.rows and base(type_.rows))
        if self._free[kind]:
            slot = min(self._free[kind], key=lambda slot: self._misfit(slot, type_.width))
            self._free[kind].remove(slot)
        else:
            slot = self._slots.fresh(Buffer(stage, ()))
            self._buffers[slot], self._kind_of[slot] = Buffer(stage, ()), kind
        extents = dict.fromkeys((*self._buffers[slot].extents, (self._slots.extent(type_)[0], type_.width)))
        self._slots.all[slot] = self._buffers[slot] = Buffer(stage, tuple(extents))
        return slot

    def _misfit(self, slot: int, width: int) -> int:
        return abs(max(size for _, size in self._buffers[slot].extents) - width)
