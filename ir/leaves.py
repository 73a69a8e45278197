"""The primitives without operands: inputs, constants and noise."""

from typing import Any, Literal, NamedTuple

import numpy as np

from . import noise as hashing
from .nodes import Node, Primitive
from .sizes import Size
from .types import SCALAR, Type

Role = Literal[
    "data",
    "param",
    "state",
    "context",
    "weights",
    "target",
    "cotangent",
    "gradient",
    "step",
    "share",
    "operand",
    "fixed operand",
]


class Input(NamedTuple):
    role: Role
    name: str
    type: Type


class Constant(NamedTuple):
    text: str  # so that NaN equals itself and 0.0 differs from -0.0
    type: Type


class SizeValue(NamedTuple):
    size: Size


class Noise(NamedTuple):
    occurrence: str
    type: Type


def _own_type(attrs: Input | Constant | Noise) -> Type:
    return attrs.type


def _evaluate_noise(world: Any, node: Node) -> Any:
    shape = world.shape(node.type)
    # Each element of a value without rows counts as a row.
    rows, columns = (shape[0], node.type.width) if node.type.rows else (node.type.width, 1)
    return hashing.uniform(world.seed, node.attrs.occurrence, rows, columns).reshape(shape)


INPUT = Primitive("input", _own_type, lambda world, node: world.input(node))
CONSTANT = Primitive("constant", _own_type, lambda world, node: np.full(world.shape(node.type), float(node.attrs.text)))
SIZE = Primitive(
    "size",
    lambda attrs: SCALAR,
    lambda world, node: np.float64(node.attrs.size),
    fold=lambda attrs, type_: constant(attrs.size) if isinstance(attrs.size, int) else None,
)
NOISE = Primitive("noise", _own_type, _evaluate_noise, random=True)


def leaf(role: Role, name: str, type_: Type) -> Node:
    """A value that the caller supplies. `weights` are those of the relation `name`."""
    return INPUT(attrs=Input(role, name, type_))


def constant(value: float, type_: Type = SCALAR) -> Node:
    return CONSTANT(attrs=Constant(repr(float(value)), type_))


def size_value(size: Size) -> Node:
    """A size as a number, such as the `k` that `mean` divides by."""
    return SIZE(attrs=SizeValue(size))


def noise(occurrence: str, type_: Type) -> Node:
    """Uniform values in [0, 1), independent of those of any other occurrence."""
    return NOISE(attrs=Noise(occurrence, type_))


def constant_of(node: Node) -> float | None:
    return float(node.attrs.text) if node.op is CONSTANT else None


def role_of(node: Node) -> Role | None:
    return node.attrs.role if node.op is INPUT else None


def name_of(node: Node) -> str:
    return node.attrs.name
