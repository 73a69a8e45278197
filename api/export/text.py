"""Data as Python text. Whatever a user wrote reaches an emitted module through this file alone."""

import dataclasses
import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from paralang.runtime.errors import printable
from paralang.runtime.plan import Plan

WIDTH = 120
_STAGES = {-1: "STATIC", 0: "GRAPH", 1: "CALL", 2: "PULLBACK"}


def literal(value: Any) -> str:
    """An expression for plain data. A named tuple is a call, which names the fields that have defaults."""
    if hasattr(value, "_fields"):
        return f"{type(value).__name__}({', '.join(_arguments(value))})"
    if dataclasses.is_dataclass(value):
        fields = (f"{field.name}={literal(getattr(value, field.name))}" for field in dataclasses.fields(value))
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    assert value is None or type(value) in (bool, int, float, str), f"{value!r} is no plain data"
    return repr(value)


def _arguments(record: Any) -> Iterator[str]:
    for field, value in record._asdict().items():
        text = _STAGES[value] if field == "stage" else literal(value)
        if field not in record._field_defaults:
            yield text
        elif value != record._field_defaults[field]:
            yield f"{field}={text}"


def docstring(text: str) -> str:
    lines = (printable(line.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')) for line in _lines(text))
    return '"""' + "\n".join(lines) + '\n"""\n'


def comment(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(printable(text), WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
    return "".join(f"{line}\n" for line in lines)


def _lines(text: str) -> list[str]:
    return [line.rstrip().expandtabs(4) for line in text.rstrip().split("\n")]


def listed(items: Iterable[str], indent: str = "    ") -> str:
    return "".join(f"{indent}{item},\n" for item in items)


def plan_function(name: str, plan: Plan) -> str:
    """A function, so that only the plans in use are ever built."""
    slots = "".join(f"        {literal(slot)},  # {i}\n" for i, slot in enumerate(plan.slots))
    stages = "".join(
        f"        (  # {_STAGES[stage]}\n{listed(map(literal, steps), ' ' * 12)}        ),\n"
        for stage, steps in enumerate(plan.stages)
    )
    return (
        f"def {name}():\n    slots = (\n{slots}    )\n    stages = (\n{stages}    )\n"
        f"    return Plan({plan.dtype!r}, slots, stages)\n"
    )
