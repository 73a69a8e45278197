"""Values that come from outside the text, for dims and consts."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..syntax import limits
from ..syntax import tree as s
from ..syntax.diagnostics import ParaError, choices, fault
from ..syntax.source import Span
from .modules import Module

Overrides = Mapping[Any, Any]  # what `constant` gives, by the definition of a dim or const; and the `SCHEMA`


def overridden(module: Module, name: str, value: Any, span: Span) -> dict[s.Definition, Any]:
    """The definitions that setting `name` changes, with their new value."""
    found = {}
    for definition in module.adjustable(name):
        found[definition] = whole_number(name, value, span) if definition.kind == "dim" else constant(value)
        if found[definition] is None:
            raise fault(f"`{name}` must be a number, true, false or a list of numbers, not {value!r}", span)
    return found


def not_adjustable(name: str, known: Collection[str], span: Span) -> ParaError:
    return fault(f"there is no dim or const `{name}`", span, hint=choices(name, known, "those that can be set are"))


def whole_number(name: str, value: Any, span: Span, least: int = 0) -> int:
    if type(number := constant(value)) is not int or number < least:
        raise fault(f"the dim `{name}` must be a whole number of at least {least}, not {value!r}", span)
    return number


def constant(value: Any) -> Any:
    """A Python or NumPy number, truth value or list of numbers as the language has it; None for anything else."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        items = tuple(map(constant, value))
        return items if all(isinstance(item, int | float) for item in items) else None
    if isinstance(value, Integral):
        return value if abs(int(value)) < limits.WHOLE_NUMBER else None
    return float(value) if isinstance(value, Real) and not math.isnan(value) else None


def literal(value: Any) -> str:
    """A constant as text that reads back exactly."""
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, tuple) else repr(value).lower()
