"""Gives rows to the operations on values that have none, so that the kernels for nodes serve parameters too."""

from collections.abc import Sequence

from ...ir.build import broadcast_to
from ...ir.dataflow import Dataflow
from ...ir.features import BROADCAST, CONCAT, REDUCE, SLICE, TRANSPOSE, reduce, reshape
from ...ir.leaves import CONSTANT
from ...ir.nodes import Node
from ...ir.rows import DENSE, OUTER_SUM, TOTAL, gather
from ...ir.types import Type
from ...runtime.key import PlanKey
from ..dialect.axes import Fixed, Same, Transposition
from ..dialect.primitives import OUTPUT, VIEW, View, view


def lift(program: Dataflow, key: PlanKey) -> Dataflow:
    return program.rewrite(_lifted)


def _lifted(node: Node, args: Sequence[Node]) -> Node | None:
    if node.op is CONSTANT and not node.type.rows:  # for a product that reads it from memory
        return VIEW(_with_rows(node, 0), attrs=View(node.type))
    if not args or args[0].type.rows:
        return None
    on_rows = _on_rows(node, args)
    return on_rows and view(on_rows, node.type)


def _on_rows(node: Node, args: Sequence[Node]) -> Node | None:
    x = args[0]
    if node.op.pointwise or node.op is OUTPUT:  # flat, so that one kernel updates parameters of every shape
        return node.op(*(_with_rows(arg, 0) for arg in args), attrs=node.attrs)
    if node.op in (SLICE, CONCAT, OUTER_SUM):
        return node.op(*(_with_rows(arg, 1) for arg in args), attrs=node.attrs)
    if node.op is DENSE:
        return DENSE(_with_rows(x, 1), args[1])
    if node.op is TRANSPOSE:
        flat = _with_rows(x, 0)
        return gather(Same(Transposition(x.type.width, x.type.shape), flat.rows), flat)
    if node.op is BROADCAST:
        return _broadcast(x, node.type)
    if node.op is REDUCE:
        kind, axis = node.attrs
        after = len(x.type.shape) - axis - 1
        if kind == "sum" and after and Type(None, x.type.shape[:axis]).width == 1:
            return TOTAL(_with_rows(x, after))
        return reduce(kind, _with_rows(x, after + 1), 0)
    return None


def _broadcast(x: Node, type_: Type) -> Node:
    if x.type.width == 1:
        return broadcast_to(reshape(x, ()), Type(Fixed(type_.width)))
    result = Type(Fixed(Type(None, type_.shape[:1]).width), type_.shape[1:])
    return broadcast_to(
        reshape(x, x.type.shape[1:]) if x.type.shape[0] == 1 else _with_rows(x, len(result.shape)), result
    )


def _with_rows(x: Node, rank: int) -> Node:
    """All axes but the last `rank` as rows."""
    split = len(x.type.shape) - rank
    return view(x, Type(Fixed(Type(None, x.type.shape[:split]).width), x.type.shape[split:]))
