"""A function for each slot that Python fills, made once for each plan: a call on a small graph is brief."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from .arrays import dense_array, sparse_rows
from .patterns import RECIPES, Request
from .plan import Argument, Pattern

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
        array = np.empty(len(source), dtype)
        array[:] = 1 if weights is None else weights
        return array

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
