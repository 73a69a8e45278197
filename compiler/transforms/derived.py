"""Gives the relations that a typed graph derives edges of their own, which can be drawn for a node like any others.

A part of `A` reads its values from `A`, and `reverse(writes)` sums over outgoing edges. After this, each edge value
is computed on the derived relation itself, and only arrays that the caller supplies are still picked from another.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from ...ir.dataflow import Dataflow
from ...ir.leaves import INPUT, NOISE, noise
from ...ir.nodes import Node, topological
from ...ir.recipes import needs_of
from ...ir.rows import GATHER, SEGMENT, gather, map_of, segment
from ...ir.schema import Schema, reversal_of
from ...ir.types import Axis, Dst, Edges, Included, IndexMap, Looped, NewLoops, Src, Type
from ..dialect.axes import Turned


def with_derived_relations(roots: Sequence[Node], schema: Schema) -> dict[Node, Node]:
    """What each node becomes."""
    new: dict[Node, Node] = {}
    for old in topological(roots):
        node = new[old] = old.with_args([new[arg] for arg in old.args])
        if picks_edges(node) and isinstance(node.attrs.by, Included):
            new[old] = _Moving(node.args[0].rows.relation, node.rows.relation, turns=False).moved(node.args[0])
        elif _goes_against(node, schema):
            new[old] = _turned(node)
    return new


def with_incoming_sums(program: Dataflow, schema: Schema) -> Dataflow:
    """Only a sum over incoming edges can be left out for the rows that are not needed."""

    def rule(node: Node, args: Sequence[Node]) -> Node | None:
        return _turned(node.with_args(args)) if _goes_against(node, schema) and not args[0].rows.looped else None

    return program.rewrite(rule) if schema.types else program


def _goes_against(node: Node, schema: Schema) -> bool:
    by = map_of(node)
    return node.op is SEGMENT and isinstance(by, Src) and any(by.domain.relation == each.name for each in schema.in_A)


def _turned(node: Node) -> Node:
    name = node.args[0].rows.relation
    messages = _Moving(name, reversal_of(name), turns=True).moved(node.args[0])
    return segment(node.attrs.kind, Dst(messages.rows, node.rows), messages)


def picks_edges(node: Node) -> bool:
    """Whether this is an edge value on a relation that is derived from its operand's."""
    return node.op is GATHER and isinstance(node.attrs.by, Included | Turned) and isinstance(node.rows, Edges)


class _Moving(Container[Node]):
    """Moves values from the edges of one relation to those of another. It holds the nodes that stay as they are."""

    def __init__(self, old: str, new: str, turns: bool) -> None:
        self._old, self._new, self._turns = old, new, turns

    def __contains__(self, node: Any) -> bool:
        return node.type.rows is None or node.rows.relation != self._old

    def moved(self, value: Node) -> Node:
        images: dict[Node, Node] = {}
        for node in topological([value], self):
            if node.op is INPUT or needs_of(node.attrs) or not isinstance(map_of(node), Src | Dst | Looped | None):
                images[node] = gather((Turned if self._turns else Included)(self._renamed(node.rows), node.rows), node)
            elif node.op is NOISE and not self._turns:  # rows are numbered anew in each part
                images[node] = noise(f"{node.attrs.occurrence} on {self._new}", self._renamed(node.type))
            else:
                attrs = node.attrs and node.attrs._make(map(self._renamed, node.attrs))
                images[node] = node.op(*(images.get(arg, arg) for arg in node.args), attrs=attrs)
        return images[value]

    def _renamed(self, attr: Any) -> Any:
        if isinstance(attr, Type):
            return attr.on(self._renamed(attr.rows))
        if isinstance(attr, IndexMap):
            kind = {Src: Dst, Dst: Src}.get(type(attr), type(attr)) if self._turns else type(attr)
            return kind(self._renamed(attr.domain), self._renamed(attr.codomain))
        if isinstance(attr, Axis) and attr.relation == self._old:
            return Edges(self._new, attr.looped) if isinstance(attr, Edges) else NewLoops(self._new)
        return attr
