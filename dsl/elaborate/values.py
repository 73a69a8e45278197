"""What an expression can stand for while a program is elaborated.

A number that is fixed when compiling is a bool, an int or a float; a `Polynomial` if it is a size that reads unbound
dims; and a bare `Node` if it is any other function of them, such as `sqrt(k)`. A list is a tuple of numbers. What
exists only when running is a `Wire`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from ...ir.build import Adjacency
from ...ir.nodes import Node
from ...ir.sizes import Polynomial
from ...ir.types import NodeType, Type
from ..resolve.modules import Module
from ..syntax import tree as s
from ..syntax.diagnostics import Label, ParaError, fault
from ..syntax.source import Span
from .boxes import Wire
from .effects import Read

Value = Any
Wires = list[Value]  # with an UNKNOWN among them, their count is unknown too
Places = Sequence[Span] | None  # of wires, if they are written as arguments
NUMBERS = (int, float, Polynomial, Node)


class Unknown(Enum):
    """The value of something faulty, or of something that a generic definition leaves open.

    Whatever is made from it is unknown too and raises no error, so that checking can go on.
    """

    UNKNOWN = "?"


UNKNOWN = Unknown.UNKNOWN


class Binding(NamedTuple):
    value: Value
    reads: tuple[Read, ...] = ()


class Env(NamedTuple):
    module: Module
    local: dict[str, Binding]

    def extended(self, bindings: Mapping[str, Binding] | None = None) -> Env:
        return Env(self.module, {**self.local, **(bindings or {})})


@dataclass(frozen=True)
class Function:
    """A layer, diagram, optimiser, reparameterisation or context, with the settings that it has been given."""

    definition: s.Definition
    module: Module
    settings: Mapping[str, Binding] | None = None


@dataclass(frozen=True)
class Closure:
    """A composite diagram or an inline reparameterisation. Nothing in it is evaluated before it is applied."""

    node: s.Composite | s.Block
    env: Env


@dataclass(frozen=True)
class Passed:
    """A diagram-valued setting, which adds its name to the paths inside it."""

    name: str
    diagram: Value


@dataclass(frozen=True)
class Gradient:
    """`grad[diagram]`. It adds nothing to the paths inside it."""

    diagram: Value


@dataclass(frozen=True)
class BuiltIn:
    """`wires` has a letter for each: `M` an adjacency, `x` an array, `_` either."""

    name: str
    wires: str
    function: Callable[..., Any]
    setting_names: tuple[str, ...] = ()
    settings: tuple[Value, ...] | None = None
    takes_more: bool = False  # whether any number of arrays may follow
    takes_shape: bool = False  # whether it has any number of settings, of which `setting_names` are an example


@dataclass(frozen=True)
class Each:
    """`per_type` or `per_relation`, with its diagram once it has one, and where that is written."""

    name: str
    diagram: Value = None
    place: Span | None = None


@dataclass(frozen=True)
class Initialiser:
    """`draw(type, uniform)` makes the values; each call of `uniform` gives fresh noise of that type."""

    name: str
    draw: Callable[[Type, Callable[[], Node]], Node]


DIAGRAMS = (Function, Closure, Passed, BuiltIn, Each, Gradient)
_KINDS = {"optimizer": "an optimiser", "reparam": "a reparameterisation"}


def unwrapped(value: Value) -> Value:
    while isinstance(value, Passed):
        value = value.diagram
    return value


def kind_of(value: Value) -> str:
    """The keyword that defines such a thing, or "" for numbers, wires and built-ins."""
    value = unwrapped(value)
    if isinstance(value, Gradient):
        return "diagram"
    if isinstance(value, Closure):
        return "reparam" if isinstance(value.node, s.Block) else "diagram"
    return value.definition.kind if isinstance(value, Function) else ""


def is_adjacency(value: Value) -> bool:
    return isinstance(value, Wire) and isinstance(value.value, Adjacency)


def describe(value: Value) -> str:
    """What a value is, for the end of a sentence."""
    match unwrapped(value):
        case Wire():
            return "an adjacency" if is_adjacency(value) else f"a wire of the type {value.type}"
        case bool():
            return f"`{shown(value)}`"
        case int() | float():
            return f"the number {value}"
        case Polynomial():
            return f"the size {value}"
        case Node():
            return "a number that need not be whole"
        case tuple():
            return "a list"
        case Initialiser():
            return "an initialiser"
        case NodeType():
            return f"the type `{value}`"
    kind = kind_of(value)
    return _KINDS.get(kind, f"a {kind or 'built-in function'}")


def shown(value: Value) -> str:
    """A setting as a box's title shows it."""
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.4g}"
        case int() | Polynomial() | NodeType():
            return str(value)
        case tuple():
            return f"[{', '.join(map(shown, value))}]"
        case Passed():
            return shown(value.diagram)
        case Gradient():
            return titled("grad", [value.diagram])
        case Function():
            return titled(value.definition.name, [binding.value for binding in (value.settings or {}).values()])
        case BuiltIn():
            return titled(value.name, list(value.settings or ()))
        case Each():
            return titled(value.name, [] if value.diagram is None else [value.diagram])
        case Closure():
            return value.node.span.brief
        case Initialiser():
            return value.name
    return "..."


def titled(name: str, settings: list[Value]) -> str:
    return f"{name}[{', '.join(map(shown, settings))}]" if settings else name


def wrong_kind(expected: str, value: Value, span: Span, *others: Label, hint: str = "") -> ParaError:
    return fault(f"expected {expected}, but this is {describe(value)}", span, "", *others, hint=hint)
