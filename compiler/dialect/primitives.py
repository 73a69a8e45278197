"""The primitives that only passes create, and how a value changes its row axis."""

from collections.abc import Sequence
from typing import NamedTuple

from ...ir.analysis.dependence import varying
from ...ir.dataflow import Dataflow, Outlet
from ...ir.features import BROADCAST, RESHAPE, reshape
from ...ir.leaves import CONSTANT, constant, constant_of
from ...ir.nodes import Node, Primitive, dependents
from ...ir.rows import DENSE, GATHER, OUTER_SUM, SPREAD, gather, spread
from ...ir.schema import Schema
from ...ir.types import Axis, IndexMap, Type
from ...runtime.key import PlanKey
from .axes import Same, base


class View(NamedTuple):
    type: Type


class Hash(NamedTuple):
    """Noise, with maps to the rows, and for sparse entries the columns, that it was defined on."""

    occurrence: str
    rows: IndexMap
    columns: IndexMap | None
    type: Type


class Output(NamedTuple):
    """A result of the plan."""

    stage: int
    outlet: Outlet


def view(x: Node, type_: Type) -> Node:
    """The same memory, read with other rows."""
    return VIEW(x, attrs=View(type_))


def _fold_view(attrs: View, type_: Type, x: Node) -> Node | None:
    if x.op in (VIEW, RESHAPE):
        return view(x.args[0], type_)
    if x.type.rows == type_.rows:
        return reshape(x, type_.shape)
    value = constant_of(x)
    return constant(value, type_) if value is not None and type_.rows else None


VIEW = Primitive(
    "view", lambda attrs, x: attrs.type, None, lambda node, g, times: [view(g, node.args[0].type)], _fold_view
)
HASH = Primitive("hash", lambda attrs: attrs.type, None, random=True)
OUTPUT = Primitive("output", lambda attrs, x: x, None)

# `dense`, with the weight's transpose and a value outside whose non-zeros nobody reads the result.
DENSE_WHERE = Primitive("dense_where", lambda attrs, x, weight, transposed, wanted: wanted, None)
PRODUCTS = (DENSE, DENSE_WHERE, OUTER_SUM)

# These compute nothing, and cost nothing to repeat wherever they are read.
MOVES = (CONSTANT, SPREAD, RESHAPE, BROADCAST, GATHER)


def schema_of(key: PlanKey) -> Schema:
    return (key.network.network if key.call == "step" else key.network).schema


def varying_between_calls(program: Dataflow, key: PlanKey) -> set[Node]:
    """The nodes that cannot be computed once for each graph."""
    moving = varying(program.order, key.fixed_roles if key.optimisations.hoist else ())
    if key.renewed is None:
        return moving
    renewed = {node for node in program.order if node.type.rows and base(node.rows).relation == key.renewed}
    return moving | dependents(program.order, renewed.__contains__)


def with_rows(node: Node, axis: Axis, args: Sequence[Node]) -> Node:
    """A row-by-row operation on other rows of its base axis, given its operands for them."""
    if (value := constant_of(node)) is not None:
        return constant(value, node.type.on(axis))
    if node.op is SPREAD:
        return spread(args[0], axis)
    if node.op is GATHER:
        return gather(node.attrs.by.between(axis, args[0].rows), args[0])
    if node.op is HASH:
        occurrence, rows, columns, type_ = node.attrs
        return HASH(attrs=Hash(occurrence, rows.between(axis), columns and columns.between(axis), type_.on(axis)))
    return node.with_args(args)


def select_rows(x: Node, axis: Axis) -> Node:
    """`x` on an axis all of whose rows it has."""
    if x.type.rows == axis:
        return x
    return (
        select_rows(x.args[0], axis)
        if x.op is GATHER and isinstance(x.attrs.by, Same)
        else gather(Same(axis, x.rows), x)
    )


def unshaped(node: Node) -> Node:
    """Rows are not padded, so a reshaped value is the value itself."""
    return node.args[0] if node.op is RESHAPE else node


def storage(node: Node) -> Node:
    """The node that owns the memory of this one."""
    while node.op in (RESHAPE, VIEW):
        node = node.args[0]
    return node
