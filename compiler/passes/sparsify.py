"""Keeps a sparse input sparse through whatever maps 0 to 0, so that `x @ W` is a sum over its entries.

A use that needs the zeros still reads the dense input, which the runner then makes.
"""

from ...ir.build import pointwise
from ...ir.dataflow import Dataflow
from ...ir.features import BROADCAST, REDUCE, reshape
from ...ir.leaves import CONSTANT, INPUT, constant, constant_of, leaf, name_of, role_of
from ...ir.nodes import Node, topological
from ...ir.pointwise import DIV, MUL, WHERE
from ...ir.rows import DENSE, SPREAD, gather, segment
from ...ir.types import NODES, IndexMap, Type
from ...runtime.key import PlanKey
from ..dialect.axes import Column, Entries, Fixed, Row
from ..dialect.primitives import HASH, Hash, view

NARROWEST = 32  # below this, a dense row is cheaper than its indices


def can_stay_sparse(node: Node) -> bool:
    return node.type.rows == NODES and len(node.type.shape) == 1 and node.type.width >= NARROWEST


def mostly_zero(program: Dataflow, key: PlanKey) -> dict[Node, Node]:
    """The values that are 0 wherever a sparse input stores nothing, each with that input."""
    found: dict[Node, Node] = {}
    for x in program.nodes(INPUT) if key.optimisations.keep_sparse else ():
        if role_of(x) == "data" and name_of(x) in key.sparse and can_stay_sparse(x):
            background = _backgrounds(program, x)
            found |= {node: x for node, value in background.items() if value == 0 and node.op is not CONSTANT}
    return found


def _backgrounds(program: Dataflow, x: Node) -> dict[Node, float | None]:
    """For each value that can be computed at x's entries alone: what it is everywhere else, if that is one number."""
    known: dict[Node, float | None] = {x: 0.0}
    for node in (node for node in program.order if node.type == x.type):
        if node.op in (CONSTANT, HASH, BROADCAST, SPREAD):
            known[node] = constant_of(node)
        elif node.op.pointwise and all(arg in known for arg in node.args):
            known[node] = _background(node, [known[arg] for arg in node.args])
    return known


def _background(node: Node, operands: list[float | None]) -> float | None:
    if (node.op is MUL and 0 in operands) or (node.op is DIV and operands[0] == 0 != operands[1]):
        return 0.0
    if node.op is WHERE:
        condition, taken, other = operands
        return (taken if taken == other else None) if condition is None else taken if condition else other
    numbers = [constant(operand) for operand in operands if operand is not None]
    return constant_of(node.op(*numbers)) if len(numbers) == len(operands) else None


def sparsify(program: Dataflow, key: PlanKey) -> Dataflow:
    sparse = mostly_zero(program, key)
    new: dict[Node, Node] = {}
    for node in program.order:
        new[node] = node.with_args([new[arg] for arg in node.args])
        if (node.op is DENSE or (node.op is REDUCE and node.attrs.kind == "sum")) and node.args[0] in sparse:
            x = sparse[node.args[0]]
            rows, columns = _maps(x)
            values = _at_entries(node.args[0], x, new)
            if node.op is DENSE:
                weight = view(new[node.args[1]], node.type.on(columns.codomain))
                values = pointwise("mul", values, gather(columns, weight))
            new[node] = reshape(segment("sum", rows, values), node.type.shape)
    return program.becomes(new)


def _maps(x: Node) -> tuple[IndexMap, IndexMap]:
    axis = Entries(name_of(x), x.type.width)
    return Row(axis, NODES), Column(axis, Fixed(x.type.width))


def _at_entries(value: Node, x: Node, new: dict[Node, Node]) -> Node:
    rows, columns = _maps(x)
    type_ = Type(rows.domain)
    sampled = {x: leaf("data", name_of(x), type_)}
    for node in topological([value], {other for other in new if other.type != x.type or other is x}):
        if (number := constant_of(node)) is not None:
            sampled[node] = constant(number, type_)
        elif node.op is HASH:
            sampled[node] = HASH(attrs=Hash(node.attrs.occurrence, rows, columns, type_))
        elif node.op is BROADCAST:
            sampled[node] = gather(rows, reshape(new[node.args[0]], ()))
        elif node.op is SPREAD:
            sampled[node] = gather(columns, view(new[node.args[0]], Type(columns.codomain)))
        else:
            sampled[node] = node.op(*(sampled[arg] for arg in node.args))
    return sampled[value]
