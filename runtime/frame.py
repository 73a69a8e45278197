"""Runs the stages of a plan: fills the slots of one, then makes one native call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import address_of, aligned, require_memory
from .cpu.driver import DRIVE, JOIN, POST
from .cpu.threads import ONE_THREAD, Pace, Team, team
from .errors import InputError
from .patterns import Request
from .plan import GRAPH, STATIC, Argument, Buffer, Result, Step
from .stage import Stage

_SCRATCH_SLACK = 1 << 14  # each scratch array is rounded up to a cache line
_MANY_ROWS = 100_000  # then threads surely pay, whatever the last run showed


class Binding(NamedTuple):
    """What a plan has derived from one graph and the inputs that are fixed with it. It is never written again."""

    values: dict[int, Any]
    words: NDArray[np.int64]


class Frame:
    """The slots and the working memory of one call at a time. It allocates again only when a graph outgrows it."""

    def __init__(
        self,
        stages: Mapping[int, Stage],
        dtype: np.dtype[Any],
        words: NDArray[np.int64],
        seed: int | None,
        bound: Sequence[int],
    ) -> None:
        """`seed` is that slot, if there is one, and `bound` those that a binding fills."""
        self._stages, self._dtype, self._seed = stages, dtype, seed
        self._bound = np.array(bound, np.intp)
        self.words = words.copy()
        self.values: dict[int, Any] = {}
        self.binding: Binding | None = None
        self._buffers: dict[int, NDArray[Any]] = {}
        self._room: dict[int, list[int]] = {}
        self._has_many_rows: dict[int, bool] = {}
        self._paces = {number: Pace() for number in self._stages}
        self._tables = {number: aligned(len(s.wiring), np.dtype(np.int64)) for number, s in self._stages.items()}
        self._scratch: NDArray[Any] = np.empty(0, np.uint8)
        self._scratch_address = self._scratch_bytes = 0
        self._drive = DRIVE.compiled.ctypes
        self._fill(self._stages[STATIC], None)
        self._static = dict(self.values)

    def attach(self, binding: Binding) -> None:
        self.values.update(binding.values)
        if binding is not self.binding:
            self.words[self._bound] = binding.words
            self.binding = binding

    def forget(self) -> None:
        """Lets go of the caller's arrays."""
        self.values = dict(self._static)

    def run(self, number: int, request: Request, seed: int | None = None) -> dict[str, dict[str, NDArray[Any]]]:
        stage = self._stages[number]
        self._fill(stage, request)
        self.make_room(number)
        for i, result in stage.results:
            shape = self.shape(result)
            array, self.words[i] = aligned(math.prod(shape), self._dtype)
            self.values[i] = array.reshape(shape)
        if seed is not None:
            self.set_seed(seed)
        self.execute(number)
        results: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
        for i, result in stage.results:
            results[result.role][result.name] = _guarded(result, self.values[i])
        return results

    def set_seed(self, seed: int) -> None:
        if self._seed is not None:
            self.words[self._seed] = (seed + 2**63) % 2**64 - 2**63

    def make_room(self, number: int) -> None:
        stage, room = self._stages[number], self._room.get(number)
        needed = [self.values[i] for i in stage.sizes]
        self._has_many_rows[number] = max(needed, default=0) > _MANY_ROWS
        if room is None or any(map(int.__gt__, needed, room)):
            # Sizes that have varied once, as those of batches do, will vary again.
            spare = [max(old, new + new // 4) for old, new in zip(room, needed, strict=True)] if room else needed
            counts = dict(zip(stage.sizes, spare, strict=True))
            self._scratch_bytes = max([self._scratch_bytes, *(_scratch_bytes(step, counts) for step in stage.steps)])
            if number != GRAPH:
                self._allocate(stage.buffers, counts, self._buffers)
            self._room[number] = spare
        if number == GRAPH:  # these belong to the binding
            self._allocate(stage.buffers, self.values, self.values)

    def execute(self, number: int, steps: slice | None = None) -> None:
        """Runs a stage's kernels on the slots as they stand; or, after that, only some of them again."""
        stage, pace = self._stages[number], self._paces[number]
        helpers = team() if pace.shares or self._has_many_rows[number] else ONE_THREAD
        helpers.wake(helpers.threads if self._has_many_rows[number] else stage.most_chunks)
        arguments, start = self._arguments(number, helpers, steps), perf_counter()
        stage.most_chunks = self._drive(*arguments, helpers.board_address, 0)
        if stage.most_chunks > 1 and steps is None:
            pace.record(perf_counter() - start)

    def execute_during(self, number: int, other_work: Callable[[], None]) -> None:
        """Helpers begin the stage while this thread does other work, such as making the next batch."""
        helpers, pace, join = team(), self._paces[number], JOIN.compiled.ctypes
        helpers.wake(helpers.threads)
        arguments, start = self._arguments(number, helpers, None), perf_counter()
        shared_on = (helpers if pace.shares or self._has_many_rows[number] else ONE_THREAD).board_address
        try:
            POST.compiled.ctypes(*arguments, shared_on, helpers.board_address)
            other_work()
        finally:
            begun = join(helpers.board_address, arguments[0], 0, 0, 0, 0)
        if not begun:
            self._drive(*arguments, shared_on, 0)
        pace.record(perf_counter() - start)

    def _arguments(self, number: int, helpers: Team, steps: slice | None) -> tuple[int, ...]:
        stage, (table, address) = self._stages[number], self._tables[number]
        if len(self._scratch) < self._scratch_bytes * helpers.threads:
            self._scratch, self._scratch_address = aligned(self._scratch_bytes * helpers.threads, self._scratch.dtype)
        if steps is None:
            self.words.take(stage.wiring, out=table, mode="clip")
        start, stop = (0, len(table)) if steps is None else (stage.starts[steps.start], stage.starts[steps.stop])
        return address + 8 * start, address + 8 * stop, self._scratch_address, self._scratch_bytes

    def _fill(self, stage: Stage, request: Any) -> None:
        values, words = self.values, self.words.data
        for i, make, is_wired, dropped in stage.makers:
            values[i] = value = make(request, values)
            if is_wired:
                words[i] = (
                    value if type(value) is int else address_of(value if type(value) is np.ndarray else value.values)
                )
            for j in dropped:
                del values[j]

    def shape(self, slot: Argument | Result) -> tuple[int, ...]:
        return slot.shape if slot.rows is None else (self.values[slot.rows], *slot.shape)

    def _allocate(self, buffers: Iterable[tuple[int, Buffer]], counts: Any, owner: dict[int, Any]) -> None:
        sizes = {
            i: max(width if rows is None else counts[rows] * width for rows, width in buffer.extents)
            for i, buffer in buffers
        }
        require_memory(sum(sizes.values()) * self._dtype.itemsize)
        for i, size in sizes.items():
            owner[i], self.words[i] = aligned(size, self._dtype)


def _scratch_bytes(step: Step, counts: Mapping[int, int]) -> int:
    """A tile ends with the first row that takes it past its limit of edges."""
    on_edges = sum(edges.scratch_bytes * (step.tile_edges + counts[edges.longest]) for edges in step.traversals)
    return (step.row_scratch_bytes * step.tile_rows + on_edges + 2 * _SCRATCH_SLACK) & -_SCRATCH_SLACK


def _guarded(result: Result, values: NDArray[Any]) -> NDArray[Any]:
    if result.guard and values.size and values.min() < 0:
        at = tuple(np.argwhere(values < 0)[0])
        row, what = result.guard
        raise InputError(f"{f'{row} {at[0]}' if at else 'the graph'} has a negative {what}, {values[at]:g}")
    return values
