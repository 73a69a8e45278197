"""The primitives that rearrange or reduce the feature axes of each row."""

from typing import Any, NamedTuple

import numpy as np

from .leaves import constant, constant_of
from .nodes import Node, Primitive
from .pointwise import DIV, EQUAL, WHERE, Times, like
from .sizes import Size, product
from .types import IllTyped, Type


class Shaped(NamedTuple):
    shape: tuple[Size, ...]


class Reduce(NamedTuple):
    kind: str
    axis: int


class Slice(NamedTuple):
    start: Size
    stop: Size


def reshape(x: Node, shape: tuple[Size, ...]) -> Node:
    return RESHAPE(x, attrs=Shaped(shape))


def broadcast(x: Node, shape: tuple[Size, ...]) -> Node:
    """Repeats the axes of size 1. The rank stays."""
    return BROADCAST(x, attrs=Shaped(shape))


def reduce(kind: str, x: Node, axis: int) -> Node:
    """The `sum` or `max` along one feature axis, which stays with size 1."""
    return REDUCE(x, attrs=Reduce(kind, axis))


def slice_last(x: Node, start: Size, stop: Size) -> Node:
    return SLICE(x, attrs=Slice(start, stop))


def fold_constant(attrs: tuple[Any, ...], type_: Type, x: Node) -> Node | None:
    """Moving a constant's numbers about gives a constant."""
    value = constant_of(x)
    return None if value is None else constant(value, type_)


def _fold_unchanged(attrs: tuple[Any, ...], type_: Type, x: Node) -> Node | None:
    return x if x.type == type_ else fold_constant(attrs, type_, x)


def _fold_reshape(attrs: tuple[Any, ...], type_: Type, x: Node) -> Node | None:
    return reshape(x.args[0], type_.shape) if x.op is RESHAPE else _fold_unchanged(attrs, type_, x)


def _infer_reshape(attrs: Shaped, x: Type) -> Type:
    result = x.shaped(*attrs.shape)
    if (before := product(x.shape)) != (after := product(result.shape)):
        raise IllTyped(f"cannot reshape {x} to {result}: {before} numbers are not {after}")
    return result


def _infer_broadcast(attrs: Shaped, x: Type) -> Type:
    result = x.shaped(*attrs.shape)
    if len(x.shape) != len(result.shape) or any(a not in (1, b) for a, b in zip(x.shape, result.shape, strict=True)):
        raise IllTyped(f"cannot broadcast {x} to {result}")
    return result


def _reverse_broadcast(node: Node, g: Node, times: Times) -> list[Node]:
    for axis, size in enumerate(node.args[0].type.shape):
        if size == 1:
            g = reduce("sum", g, axis)
    return [g]


def _infer_reduce(attrs: Reduce, x: Type) -> Type:
    kind, axis = attrs
    if not 0 <= axis < len(x.shape):
        raise IllTyped(f"`{kind}` needs a feature axis, and {x} has none")
    return x.shaped(*x.shape[:axis], 1, *x.shape[axis + 1 :])


def _evaluate_reduce(world: Any, node: Node, x: Any) -> Any:
    kind, axis = node.attrs
    return (np.add if kind == "sum" else np.maximum).reduce(x, axis - len(node.type.shape), keepdims=True)


def _reverse_reduce(node: Node, g: Node, times: Times) -> list[Node]:
    (x,), (kind, axis) = node.args, node.attrs
    if kind == "sum":
        return [broadcast(g, x.type.shape)]
    tied = EQUAL(x, broadcast(node, x.type.shape))
    return [WHERE(tied, broadcast(DIV(g, reduce("sum", tied, axis)), x.type.shape), like(x, 0))]


def _infer_transpose(attrs: tuple[Any, ...], x: Type) -> Type:
    if len(x.shape) < 2:
        raise IllTyped(f"`transpose` needs two feature axes, and {x} has {len(x.shape)}")
    return x.shaped(*x.shape[:-2], x.shape[-1], x.shape[-2])


def _fold_transpose(attrs: tuple[Any, ...], type_: Type, x: Node) -> Node | None:
    if x.op is TRANSPOSE:
        return x.args[0]
    return reshape(x, type_.shape) if 1 in type_.shape[-2:] else fold_constant(attrs, type_, x)


def _infer_slice(attrs: Slice, x: Type) -> Type:
    start, stop = attrs
    if not x.shape:
        raise IllTyped(f"`slice` needs a feature axis, and {x} has none")
    if any(isinstance(gap, int) and gap < 0 for gap in (start, stop - start - 1, x.shape[-1] - stop)):
        raise IllTyped(f"{x} has no slice from {start} to {stop}")
    return x.shaped(*x.shape[:-1], stop - start)


def _reverse_slice(node: Node, g: Node, times: Times) -> list[Node]:
    start, stop = node.attrs
    margins = (start, node.args[0].type.shape[-1] - stop)
    before, after = (constant(0, g.type.shaped(*g.type.shape[:-1], size)) for size in margins)
    return [CONCAT(*(part for part in (before, g, after) if part.type.shape[-1] != 0))]


def _infer_concat(attrs: tuple[Any, ...], first: Type, *others: Type) -> Type:
    for part in (first, *others):
        if not part.shape:
            raise IllTyped(f"`concat` needs a feature axis, and {part} has none")
        if (part.rows, part.shape[:-1]) != (first.rows, first.shape[:-1]):
            raise IllTyped(f"cannot concatenate {first} and {part}: only the last axis may differ")
    return first.shaped(*first.shape[:-1], sum((part.shape[-1] for part in others), first.shape[-1]))


def _reverse_concat(node: Node, g: Node, times: Times) -> list[Node]:
    parts = []
    start: Size = 0
    for arg in node.args:
        parts.append(slice_last(g, start, start := start + arg.type.shape[-1]))
    return parts


RESHAPE = Primitive(
    "reshape",
    _infer_reshape,
    lambda world, node, x: x.reshape(world.shape(node.type)),
    lambda node, g, times: [reshape(g, node.args[0].type.shape)],
    _fold_reshape,
)
BROADCAST = Primitive(
    "broadcast",
    _infer_broadcast,
    lambda world, node, x: np.broadcast_to(x, world.shape(node.type)),
    _reverse_broadcast,
    _fold_unchanged,
)
REDUCE = Primitive(
    "reduce", _infer_reduce, _evaluate_reduce, _reverse_reduce, lambda attrs, type_, x: x if x.type == type_ else None
)
TRANSPOSE: Primitive = Primitive(
    "transpose",
    _infer_transpose,
    lambda world, node, x: np.swapaxes(x, -1, -2),
    lambda node, g, times: [TRANSPOSE(g)],
    _fold_transpose,
)
SLICE = Primitive(
    "slice", _infer_slice, lambda world, node, x: x[..., slice(*node.attrs)], _reverse_slice, _fold_unchanged
)
CONCAT = Primitive(
    "concat",
    _infer_concat,
    lambda world, node, *parts: np.concatenate(parts, -1),
    _reverse_concat,
    lambda attrs, type_, first, *others: None if others else first,
)
