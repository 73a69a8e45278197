"""The primitives without operands: inputs, constants and noise."""

from typing import Any, Literal

import numpy as np

from paralang.ir import noise as hashing
from paralang.ir.nodes import Node, Primitive
from paralang.ir.sizes import Size
from paralang.ir.types import SCALAR, Type

Role = Literal["data", "param", "state", "context", "weights", "target", "cotangent", "gradient", "step"]


def _own_type(attrs: tuple[Any, ...]) -> Type:
    return attrs[-1]


def _evaluate_noise(world: Any, node: Node) -> Any:
    shape = world.shape(node.type)
    # Each element of a value without rows counts as a row.
    rows, columns = (shape[0], node.type.width) if node.type.rows else (node.type.width, 1)
    return hashing.uniform(world.seed, node.attrs[0], rows, columns).reshape(shape)


INPUT = Primitive("input", _own_type, lambda world, node: world.input(node))
CONSTANT = Primitive("constant", _own_type, lambda world, node: np.full(world.shape(node.type), float(node.attrs[0])))
SIZE = Primitive(
    "size",
    lambda attrs: SCALAR,
    lambda world, node: np.float64(node.attrs[0]),
    fold=lambda attrs, type_: constant(attrs[0]) if isinstance(attrs[0], int) else None,
)
NOISE = Primitive("noise", _own_type, _evaluate_noise, random=True)


def leaf(role: Role, name: str, type_: Type) -> Node:
    """A value that the caller supplies. `weights` are those of the relation `name`."""
    return INPUT(attrs=(role, name, type_))


def constant(value: float, type_: Type = SCALAR) -> Node:
    # Held as text, so that NaN equals itself and 0.0 differs from -0.0.
    return CONSTANT(attrs=(repr(float(value)), type_))


def size_value(size: Size) -> Node:
    """A size as a number, such as the `k` that `mean` divides by."""
    return SIZE(attrs=(size,))


def noise(occurrence: str, type_: Type) -> Node:
    """Uniform values in [0, 1), independent of those of any other occurrence."""
    return NOISE(attrs=(occurrence, type_))


def constant_of(node: Node) -> float | None:
    return float(node.attrs[0]) if node.op is CONSTANT else None


def role_of(node: Node) -> Role | None:
    return node.attrs[0] if node.op is INPUT else None


def name_of(node: Node) -> str:
    return node.attrs[1]
