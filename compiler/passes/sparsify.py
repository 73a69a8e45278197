"""Keeps a sparse input sparse through whatever maps 0 to 0, so that `x @ W` is a sum over its entries.

A use that needs the zeros still reads the dense input, which the runner then makes. A zero times, or over, a
row's or a column's number is NaN if that number is unfit, so those products are still taken, once each, and added.
"""

from typing import NamedTuple

from ...ir.build import pointwise
from ...ir.dataflow import Dataflow
from ...ir.features import BROADCAST, REDUCE, reduce, reshape
from ...ir.leaves import CONSTANT, constant, constant_of, leaf, name_of, role_of
from ...ir.nodes import Node, substitution, topological
from ...ir.pointwise import DETACH, DIV, EQUAL, LESS, LESS_EQUAL, MUL, NOT_EQUAL, POW, WHERE, like
from ...ir.rows import DENSE, GATHER, SPREAD, gather, segment
from ...ir.types import Included, IndexMap, Type, is_nodes
from ...runtime.key import PlanKey
from ..dialect.axes import Column, Entries, Fixed, Row, grouped
from ..dialect.primitives import HASH, Hash, select_rows, view

NARROWEST = 32  # below this, a dense row is cheaper than its indices


def can_stay_sparse(node: Node) -> bool:
    return is_nodes(node.type.rows) and len(node.type.shape) == 1 and node.type.width >= NARROWEST


class _Background(NamedTuple):
    """A value wherever the input stores nothing: `number` if that is known, unless one of the `hazards` is NaN."""

    number: float | None
    hazards: tuple[Node, ...] = ()  # zeros, with one for each row or for each column
    is_finite: bool = False  # of an unknown number


def mostly_zero(program: Dataflow, key: PlanKey) -> dict[Node, tuple[Node, tuple[Node, ...]]]:
    """The values that are 0 wherever a sparse input stores nothing, each with that input and with its hazards."""
    found: dict[Node, tuple[Node, tuple[Node, ...]]] = {}
    for x in program.order if key.optimisations.keep_sparse and key.sparse else ():
        if role_of(whole := _input_of(x)) == "data" and name_of(whole) in key.sparse and can_stay_sparse(x):
            known = _backgrounds(program, x).items()
            found |= {node: (x, each.hazards) for node, each in known if each.number == 0 and node.op is not CONSTANT}
    return found


def _input_of(x: Node) -> Node:
    """The rows of one type stay sparse as the whole input does."""
    return x.args[0] if x.op is GATHER and isinstance(x.attrs.by, Included) else x


def _backgrounds(program: Dataflow, x: Node) -> dict[Node, _Background]:
    """For each value that can be computed at x's entries alone."""
    known = {x: _Background(0.0)}
    for node in (node for node in program.order if node.type == x.type):
        if node.op in (CONSTANT, HASH, BROADCAST, SPREAD):
            known[node] = _Background(constant_of(node), is_finite=node.op is HASH)
        elif node.op.pointwise and all(arg in known for arg in node.args):
            known[node] = _background(node, [known[arg] for arg in node.args])
    return known


def _background(node: Node, operands: list[_Background]) -> _Background:
    numbers = [each.number for each in operands]
    hazards = tuple(dict.fromkeys(hazard for each in operands for hazard in each.hazards))
    if node.op is WHERE and not operands[0].hazards:
        if numbers[0] is not None:
            return operands[1 if numbers[0] else 2]
        return _Background(numbers[1] if numbers[1] == numbers[2] else None, hazards)
    if node.op in (LESS, LESS_EQUAL, EQUAL, NOT_EQUAL) and (None in numbers or hazards):
        return _Background(None, is_finite=True)
    if None not in numbers and not (hazards and node.op in (WHERE, POW)):  # those two may hide a NaN
        return _Background(constant_of(node.op(*(constant(number or 0) for number in numbers))), hazards)
    if (node.op is MUL and 0 in numbers) or (node.op is DIV and numbers[0] == 0):
        factor = numbers.index(None)
        if node.op is MUL and operands[factor].is_finite:
            return _Background(0.0, hazards)
        if narrow := _narrow_form(node.args[factor]):
            return _Background(0.0, (*hazards, node.op(like(narrow, 0), narrow)))
    return _Background(None)


def _narrow_form(node: Node) -> Node | None:
    """A value's one column or one row, if it repeats that."""
    if node.op in (BROADCAST, SPREAD):
        return node.args[0]
    if not node.op.pointwise:
        return None
    parts = [arg if arg.op is CONSTANT else _narrow_form(arg) for arg in node.args]
    types = {part.type if part else None for part in parts if not part or part.op is not CONSTANT}
    if len(types) != 1 or (type_ := types.pop()) is None:
        return None
    return node.op(*(constant(constant_of(p) or 0, type_) if p.op is CONSTANT else p for p in filter(None, parts)))


def sparsify(program: Dataflow, key: PlanKey) -> Dataflow:
    sparse = mostly_zero(program, key)
    new: dict[Node, Node] = {}
    for node in program.order:
        new[node] = node.with_args([new[arg] for arg in node.args])
        if (node.op is DENSE or (node.op is REDUCE and node.attrs.kind == "sum")) and node.args[0] in sparse:
            x, hazards = sparse[node.args[0]]
            rows, columns = _maps(x)
            values = _at_entries(node.args[0], x, new)
            if node.op is DENSE:
                weight = view(new[node.args[1]], node.type.on(columns.codomain))
                values = pointwise("mul", values, gather(columns, weight))
            new[node] = reshape(segment("sum", rows, values), node.type.shape)
            for hazard in hazards:
                zeros = DETACH(substitution([hazard], new)[hazard])
                new[node] = pointwise("add", new[node], reduce("sum", zeros, 0))
    return program.becomes(new)


def _stored(x: Node) -> Node:
    whole = _input_of(x)
    return leaf("data", name_of(whole), Type(Entries(name_of(whole), x.type.width, whole.rows)))


def _maps(x: Node) -> tuple[IndexMap, IndexMap]:
    axis = grouped(Row(_stored(x).rows, x.rows))
    return Row(axis, x.rows), Column(axis, Fixed(x.type.width))


def _at_entries(value: Node, x: Node, new: dict[Node, Node]) -> Node:
    rows, columns = _maps(x)
    type_ = Type(rows.domain)
    sampled = {x: select_rows(_stored(x), rows.domain)}
    for node in topological([value], {other for other in new if other.type != x.type or other is x}):
        if (number := constant_of(node)) is not None:
            sampled[node] = constant(number, type_)
        elif node.op is HASH:
            sampled[node] = HASH(
                attrs=Hash(node.attrs.occurrence, rows.between(codomain=node.attrs.rows.codomain), columns, type_)
            )
        elif node.op is BROADCAST:
            sampled[node] = gather(rows, reshape(new[node.args[0]], ()))
        elif node.op is SPREAD:
            sampled[node] = gather(columns, view(new[node.args[0]], Type(columns.codomain)))
        else:
            sampled[node] = node.op(*(sampled[arg] for arg in node.args))
    return sampled[value]
