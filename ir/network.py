"""What the checker hands to the compiler: a morphism P × A × X → Y, and the same with a loss and optimisers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .leaves import leaf
from .nodes import Node
from .schema import Schema
from .types import SCALAR

STEP = leaf("step", "step", SCALAR)
NEGATIVE = "negative"


@dataclass(frozen=True)
class Variable:
    """A parameter, or a piece of state with its `next` value.

    `value` is a leaf named by the variable's path. `initial` has its type and reads constants and noise alone.
    """

    value: Node
    initial: Node
    next: Node | None = None


@dataclass(frozen=True, eq=False)
class Network:
    """A diagram's meaning for one value of `training`. Both values give the same inputs, parameters and state."""

    inputs: tuple[Node, ...]  # leaves with the role `data` and distinct names
    outputs: tuple[Node, ...]
    params: Mapping[str, Variable] = field(default_factory=dict)
    state: Mapping[str, Variable] = field(default_factory=dict)
    boxes: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)  # each box's outputs, by its path
    merged: Mapping[str, Node] = field(default_factory=dict)  # the parameters that boxes see, after every 2-cell
    origins: Mapping[Node, str] = field(default_factory=dict)  # the path of the box that computes each node
    schema: Schema = field(default_factory=Schema)


@dataclass(frozen=True)
class Update:
    """An optimiser's lens on one parameter.

    It reads the parameter, `gradient_of` it, `STEP` and its own state, whose names no other variable has.
    """

    seen: Node  # what the model sees while training
    updated: Node
    state: Mapping[str, Variable] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Objective:
    """A network in training, its loss and its optimisers."""

    network: Network
    target: Node  # a leaf with the role `target` and the type of the first output; see `further_target_name`
    loss: Node  # one number for each row of the target
    updates: Mapping[str, Update]  # by the parameter's path

    @property
    def ranks(self) -> bool:
        """Whether the loss compares each link with its negatives. `target` then stands for the scores of those."""
        return self.target.attrs.name == NEGATIVE


def further_target_name(position: int) -> str:
    """That of the context which holds the target of an output after the first. No program's name holds a space."""
    return f"target {position + 1}"


def gradient_of(param: Node) -> Node:
    return leaf("gradient", param.attrs.name, param.type)
