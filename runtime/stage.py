"""One stage of a plan, laid out for running."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .cpu.driver import Header
from .cpu.native import Native
from .filling import Maker, maker
from .patterns import COUNTS
from .plan import GRAPH, Argument, Buffer, Pattern, Plan, Result, Step


class Stage:
    """The slots that one stage fills, and the table that the driver reads, as positions among the slots."""

    def __init__(self, plan: Plan, stage: int, kernels: Mapping[str, Native], first_literal: int) -> None:
        own = [(i, slot) for i, slot in enumerate(plan.slots) if slot.stage == stage]
        self.filled = [(i, slot) for i, slot in own if isinstance(slot, Pattern | Argument)]
        self.results = [(i, slot) for i, slot in own if isinstance(slot, Result)]
        self.buffers = [(i, slot) for i, slot in own if isinstance(slot, Buffer)]
        self.steps: Sequence[Step] = plan.stages[stage] if stage >= GRAPH else ()
        self.makers: list[tuple[int, Maker, bool, list[int]]] = []
        self.literals: list[int] = []
        self.starts = [0]
        self._first_literal = first_literal
        wiring: list[int] = []
        for step in self.steps:
            if not step.adds_partials:
                producer = len(wiring)
            wiring += self._entry(step, kernels[step.kernel].compiled.address, producer - len(wiring))
            self.starts.append(len(wiring))
        self.wiring = np.array(wiring, np.intp)
        sizes = [rows for _, buffer in self.buffers for rows, _ in buffer.extents if rows is not None]
        sizes += [slot for step in self.steps for slot in (step.rows, *(edges.longest for edges in step.traversals))]
        self.sizes = sorted(set(sizes))
        self.most_chunks = 1  # in the last run: how many threads it had work for

    def prepare_filling(self, wired: set[int], outliving: Iterable[int] | None, dtype: np.dtype[Any]) -> None:
        """Given what outlives the stage, the steps on the way to an index map go early: they are as large as it is."""
        kept = {*wired, *self.sizes, *(outliving or ())}
        last_use = {j: i for i, slot in self.filled if isinstance(slot, Pattern) for j in slot.operands}
        dropped = defaultdict(list)
        for j, slot in self.filled if outliving is not None else ():
            if j in last_use and j not in kept and isinstance(slot, Pattern) and slot.recipe not in COUNTS:
                dropped[last_use[j]].append(j)
        self.makers = [(i, maker(slot, dtype), i in wired, dropped[i]) for i, slot in self.filled]

    def _entry(self, step: Step, function: int, producer: int) -> list[int]:
        patterns = [word for edges in step.traversals for word in (edges.offsets, self._literal(edges.cost))]
        operands = list(step.operands)
        if step.adds_partials:  # where, from its operands, it finds how many chunks the totals came from
            operands.append(self._literal(producer + Header.CHUNKS - len(Header)))
        settings = (step.row_cost, step.chunk_cost, step.most_chunks, step.tile_rows, step.tile_edges)
        return [
            *map(self._literal, (len(Header) + len(patterns) + len(operands), function)),
            step.rows,
            *map(self._literal, (*settings, len(step.traversals), 0)),
            *patterns,
            *operands,
        ]

    def _literal(self, number: int) -> int:
        self.literals.append(number)
        return self._first_literal + len(self.literals) - 1
