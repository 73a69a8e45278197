"""The slots of one stage, with a function for each that Python fills, made once: a call on a small graph is brief."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .arrays import dense_array, sparse_rows
from .errors import InputError
from .patterns import COUNTS, RECIPES, Request
from .plan import GRAPH, Argument, Buffer, Pattern, Plan, Result

Values = dict[int, Any]
Maker = Callable[[Request, Values], Any]

_WHAT = {
    "param": "the parameter `{}`",
    "state": "the state `{}`",
    "context": "the context `{}`",
    "data": "the input `{}`",
    "target": "the target",
    "cotangent": "the gradient of output {}",
}


class Stage:
    def __init__(self, plan: Plan, number: int, later: Sequence[Stage]) -> None:
        own = [(i, slot) for i, slot in enumerate(plan.slots) if slot.stage == number]
        self.filled = [(i, slot) for i, slot in own if isinstance(slot, Pattern | Argument)]
        self.results = [(i, slot) for i, slot in own if isinstance(slot, Result)]
        self.buffers = [(i, slot) for i, slot in own if isinstance(slot, Buffer)]
        self.steps = plan.stages[number] if number >= GRAPH else ()
        traversals = [edges for step in self.steps for edges in step.traversals]
        sizes = {rows for _, buffer in self.buffers for rows, _ in buffer.extents if rows is not None}
        self.sizes = sorted({*sizes, *(step.rows for step in self.steps), *(edges.longest for edges in traversals)})
        self.wired = {i for step in self.steps for i in (step.rows, *step.operands)}  # what kernels read
        self.wired.update((edges.offsets for edges in traversals), *(stage.wired for stage in later))
        self.read: set[int | None] = {*self.wired, *self.sizes, *(slot.rows for _, slot in self.results)}
        kept = self.read.union(*(stage.read for stage in later))
        for _, slot in self.filled:
            self.read.update(slot.operands if isinstance(slot, Pattern) else [slot.rows])
        self.outliving = [i for i, _ in own if any(i in stage.read for stage in later)]

        # The steps on the way to an index map go early: they are as large as it is.
        last_use = {j: i for i, slot in self.filled if isinstance(slot, Pattern) for j in slot.operands}
        dropped = defaultdict(list)
        for j, slot in self.filled if number == GRAPH else ():
            if j in last_use and j not in kept and isinstance(slot, Pattern) and slot.recipe not in COUNTS:
                dropped[last_use[j]].append(j)
        self.makers = [(i, _maker(slot, np.dtype(plan.dtype)), i in self.wired, dropped[i]) for i, slot in self.filled]


def _maker(slot: Pattern | Argument, dtype: np.dtype[Any]) -> Maker:
    if isinstance(slot, Pattern):
        return _pattern_maker(slot)
    return _weights_maker(slot.name, dtype) if slot.role == "weights" else _argument_maker(slot, dtype)


def _pattern_maker(pattern: Pattern) -> Maker:
    constants = pattern.constants
    if pattern.recipe == "field":
        (record,), field = pattern.operands, attrgetter(*constants)
        return lambda request, values: field(values[record])
    recipe = RECIPES[pattern.recipe]
    match pattern.operands:
        case (only,):
            return lambda request, values: recipe(request, *constants, values[only])
        case (first, second):
            return lambda request, values: recipe(request, *constants, values[first], values[second])
    return lambda request, values: recipe(request, *constants)


def _weights_maker(relation: str, dtype: np.dtype[Any]) -> Maker:
    def make(request: Request, values: Values) -> Any:
        source, _, weights = request.graph.relation(relation)
        if weights is None:
            return np.ones(len(source), dtype)
        sizes, limits = np.abs(weights), np.finfo(dtype)
        if sizes.max(initial=0) > limits.max:
            raise InputError(f"edge {sizes.argmax()} of `{relation}` weighs {sizes.max():g}, which {dtype} cannot hold")
        # A weight that is too small to hold must not become 0, which may mean that there is no edge.
        is_tiny = (sizes < limits.tiny) & (sizes > 0)
        return (np.where(is_tiny, np.copysign(limits.tiny, weights), weights) if is_tiny.any() else weights).astype(
            dtype
        )

    return make


def _argument_maker(argument: Argument, dtype: np.dtype[Any]) -> Maker:
    _, role, name, rows, features, sparse = argument
    what, convert = _WHAT.get(role, "{}").format(name), sparse_rows if sparse else dense_array

    def make(request: Request, values: Values) -> Any:
        shape = features if rows is None else (values[rows], *features)
        value = request.graph.context(name, rows is not None) if role == "context" else request.arrays[role][name]
        is_ready = type(value) is np.ndarray and value.dtype is dtype and value.shape == shape
        return value if is_ready and value.flags.c_contiguous and not sparse else convert(what, value, shape, dtype)

    return make
