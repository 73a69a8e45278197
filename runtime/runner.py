"""Runs plans: fills the slots of a stage, then makes one native call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paralang.runtime.arrays import address_of, aligned, require_memory
from paralang.runtime.driver import DRIVE, JOIN, POST, Header
from paralang.runtime.filling import Maker, maker
from paralang.runtime.graph import InputError
from paralang.runtime.native import Native
from paralang.runtime.patterns import COUNTS, Request
from paralang.runtime.plan import CALL, GRAPH, STATIC, Argument, Buffer, Constant, Pattern, Plan, Result, Seed, Step
from paralang.runtime.threads import Team, team

_SCRATCH_SLACK = 1 << 14  # each scratch array is rounded up to a cache line
_MANY_ROWS = 10_000


class Binding(NamedTuple):
    """What a plan has derived from one graph and the inputs that are fixed with it. It is never written again."""

    values: dict[int, Any]
    words: NDArray[np.int64]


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
        self.divisible = False  # whether to expect work for several threads, as the last run had or many rows give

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
            return Frame(self)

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

    def call(self, binding: Binding, request: Request, seed: int = 0) -> dict[str, NDArray[Any]]:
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


class Frame:
    """The slots and the working memory of one call at a time. It allocates again only when a graph outgrows it."""

    def __init__(self, runner: Runner) -> None:
        # No reference back to the runner, so that dropping a model frees its memory at once.
        self._stages, self._dtype, self._seed = runner.stages, runner.dtype, runner.seed
        self._bound = np.array(runner.bound, np.intp)
        self.words = runner.words.copy()
        self.values: dict[int, Any] = {}
        self.binding: Binding | None = None
        self._buffers: dict[int, NDArray[Any]] = {}
        self._room: dict[int, list[int]] = {}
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

    def run(self, number: int, request: Request, seed: int | None = None) -> dict[str, NDArray[Any]]:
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
        return {result.name: _guarded(result, self.values[i]) for i, result in stage.results}

    def set_seed(self, seed: int) -> None:
        if self._seed is not None:
            self.words[self._seed] = (seed + 2**63) % 2**64 - 2**63

    def make_room(self, number: int) -> None:
        stage, room = self._stages[number], self._room.get(number)
        needed = [self.values[i] for i in stage.sizes]
        stage.divisible |= max(needed, default=0) > _MANY_ROWS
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
        stage, helpers = self._stages[number], team()
        if stage.divisible:
            helpers.wake()
        stage.divisible = self._drive(*self._arguments(number, helpers, steps), 0)

    def execute_during(self, number: int, other_work: Callable[[], None]) -> None:
        """Helpers begin the stage while this thread does other work, such as making the next batch."""
        helpers, join = team(), JOIN.compiled.ctypes
        helpers.wake()
        arguments = self._arguments(number, helpers, None)
        try:
            POST.compiled.ctypes(*arguments, DRIVE.compiled.address)
            other_work()
        finally:
            begun = join(helpers.board_address, arguments[0], 0, 0, 0, 0)
        if not begun:
            self._drive(*arguments, 0)

    def _arguments(self, number: int, helpers: Team, steps: slice | None) -> tuple[int, ...]:
        stage, (table, address) = self._stages[number], self._tables[number]
        if len(self._scratch) < self._scratch_bytes * helpers.threads:
            self._scratch, self._scratch_address = aligned(self._scratch_bytes * helpers.threads, self._scratch.dtype)
        if steps is None:
            self.words.take(stage.wiring, out=table, mode="clip")
        start, stop = (0, len(table)) if steps is None else (stage.starts[steps.start], stage.starts[steps.stop])
        return (
            address + 8 * start,
            address + 8 * stop,
            self._scratch_address,
            self._scratch_bytes,
            helpers.board_address,
        )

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
        row, what = result.guard.split(" ", 1)
        raise InputError(f"{f'{row} {at[0]}' if at else 'the graph'} has a negative {what}, {values[at]:g}")
    return values
