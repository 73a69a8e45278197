"""The primitives that look beyond one number's row: products with a weight, index maps and totals."""

from typing import Any, NamedTuple

import numpy as np

from .features import TRANSPOSE, fold_constant
from .nodes import Node, Primitive
from .pointwise import DIV, EQUAL, MUL, SUB, WHERE, Times, like
from .types import Axis, IllTyped, IndexMap, Type


class Gather(NamedTuple):
    by: IndexMap


class Segment(NamedTuple):
    kind: str
    by: IndexMap


class Spread(NamedTuple):
    rows: Axis


class Check(NamedTuple):
    what: str  # the numbers are, such as "degree"


def gather(by: IndexMap, x: Node) -> Node:
    """Row `i` of the result is row `by[i]` of `x`."""
    return GATHER(x, attrs=Gather(by))


def segment(kind: str, by: IndexMap, x: Node) -> Node:
    """Row `j` of the result is the `sum` or `max` of the rows that `by` sends to `j`, or 0 if there are none."""
    return SEGMENT(x, attrs=Segment(kind, by))


def spread(x: Node, rows: Axis) -> Node:
    """The same value in every row."""
    return SPREAD(x, attrs=Spread(rows))


def map_of(node: Node) -> IndexMap | None:
    """The map along which a node moves rows, if it does."""
    return node.attrs.by if node.op in (GATHER, SEGMENT) else None


def is_sum(node: Node) -> bool:
    """Whether this is a `segment` that adds."""
    return node.op is SEGMENT and node.attrs.kind == "sum"


def _moved(x: Type, source: Axis | None, target: Axis | None) -> Type:
    if x.rows != source:
        raise IllTyped(f"expected {x.on(source)}, not {x}")
    return x.on(target)


def _evaluate_segment(world: Any, node: Node, x: Any) -> Any:
    kind, by = node.attrs
    index = world.index(by)
    result = np.zeros(world.shape(node.type), x.dtype)
    if kind == "max":
        result[index] = -np.inf
    {"sum": np.add, "max": np.maximum}[kind].at(result, index, x)
    return result


def _reverse_segment(node: Node, g: Node, times: Times) -> list[Node]:
    (x,), (kind, by) = node.args, node.attrs
    if kind == "sum":
        return [gather(by, g)]
    tied = EQUAL(x, gather(by, node))
    return [WHERE(tied, gather(by, DIV(g, segment("sum", by, tied))), like(x, 0))]


def _infer_total(attrs: tuple[Any, ...], x: Type) -> Type:
    if x.rows is None:
        raise IllTyped(f"a total over rows needs a row axis, and {x} has none")
    return x.on(None)


def _infer_dense(attrs: tuple[Any, ...], x: Type, weight: Type) -> Type:
    if weight.rows or len(weight.shape) != 2 or x.shape[-1:] != weight.shape[:1]:
        raise IllTyped(f"cannot multiply {x} by {weight}")
    return x.shaped(*x.shape[:-1], weight.shape[1])


def _reverse_dense(node: Node, g: Node, times: Times) -> list[Node]:
    x, weight = node.args
    if times is not MUL:  # some rows are masked, and they may hold anything
        x = WHERE(EQUAL(SUB(x, x), like(x, 0)), x, like(x, 0))
    return [DENSE(g, TRANSPOSE(weight)), OUTER_SUM(x, g)]


def _infer_outer_sum(attrs: tuple[Any, ...], x: Type, y: Type) -> Type:
    if not (x.shape and y.shape) or (x.rows, x.shape[:-1]) != (y.rows, y.shape[:-1]):
        raise IllTyped(f"cannot pair the rows of {x} and {y}")
    return Type(None, (x.shape[-1], y.shape[-1]))


GATHER = Primitive(
    "gather",
    lambda attrs, x: _moved(x, attrs.by.codomain, attrs.by.domain),
    lambda world, node, x: x[world.index(node.attrs.by)],
    lambda node, g, times: [segment("sum", node.attrs.by, g)],
    fold_constant,
)
SEGMENT = Primitive(
    "segment", lambda attrs, x: _moved(x, attrs.by.domain, attrs.by.codomain), _evaluate_segment, _reverse_segment
)
SPREAD = Primitive(
    "spread",
    lambda attrs, x: _moved(x, None, attrs.rows),
    lambda world, node, x: np.broadcast_to(x, world.shape(node.type)),
    lambda node, g, times: [TOTAL(g)],
    fold_constant,
)
TOTAL: Primitive = Primitive(
    "total", _infer_total, lambda world, node, x: x.sum(0), lambda node, g, times: [spread(g, node.args[0].type.rows)]
)
DENSE: Primitive = Primitive("dense", _infer_dense, lambda world, node, x, weight: x @ weight, _reverse_dense)
OUTER_SUM = Primitive(
    "outer_sum",
    _infer_outer_sum,
    lambda world, node, x, y: x.reshape(-1, x.shape[-1]).T @ y.reshape(-1, y.shape[-1]),
    lambda node, g, times: [DENSE(node.args[1], TRANSPOSE(g)), DENSE(node.args[0], g)],
)
# The identity, but a negative number is the caller's error.
NONNEGATIVE = Primitive(
    "nonnegative",
    lambda attrs, x: x,
    lambda world, node, x: world.require_nonnegative(node, x),
    lambda node, g, times: [g],
)
