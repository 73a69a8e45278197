"""A function for each slot that Python fills, made once for each plan: a call on a small graph is brief."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from paralang.runtime.arrays import dense_array, sparse_rows
from paralang.runtime.patterns import RECIPES, Request
from paralang.runtime.plan import Argument, Pattern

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


def maker(slot: Pattern | Argument, dtype: np.dtype[Any]) -> Maker:
    if isinstance(slot, Pattern):
        return _pattern_maker(slot)
    return _weights_maker(slot.name, dtype) if slot.role == "weights" else _argument_maker(slot, dtype)


def _pattern_maker(pattern: Pattern) -> Maker:
    recipe, constants = RECIPES[pattern.recipe], pattern.constants
    match pattern.operands:
        case (only,):
            return lambda request, values: recipe(request, *constants, values[only])
        case (first, second):
            return lambda request, values: recipe(request, *constants, values[first], values[second])
    return lambda request, values: recipe(request, *constants)


def _weights_maker(relation: str, dtype: np.dtype[Any]) -> Maker:
    def make(request: Request, values: Values) -> Any:
        source, _, weights = request.graph.relation(relation)
        return np.ones(len(source), dtype) if weights is None else weights.astype(dtype)

    return make


def _argument_maker(argument: Argument, dtype: np.dtype[Any]) -> Maker:
    _, role, name, rows, features, sparse = argument
    what, convert = _WHAT.get(role, "{}").format(name), sparse_rows if sparse else dense_array

    def make(request: Request, values: Values) -> Any:
        shape = features if rows is None else (values[rows], *features)
        value = request.graph.context(name, rows is not None) if role == "context" else request.arrays[role][name]
        if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape and value.flags.c_contiguous:
            return value
        return convert(what, value, shape, dtype)

    return make
