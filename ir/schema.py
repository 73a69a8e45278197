"""Types of nodes, and the relations between them.

The types partition `n`, and every relation is one on `n`. So the IR needs just one more index map, `Included`:
`only` gathers along it and `join` sums along it. A schema adds no meaning. It says which rows cannot meet, so that
the compiler can leave them out.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from .nodes import Node
from .pointwise import ADD
from .rows import gather, is_sum, segment
from .types import NODES, Axis, IllTyped, Included, NodeType


class EdgeType(NamedTuple):
    source: str
    name: str
    target: str


class Schema(NamedTuple):
    types: tuple[str, ...] = ()
    relations: tuple[EdgeType, ...] = ()
    samples: tuple[tuple[str, str], ...] = ()  # further relations, each with the one whose edges it is drawn from

    @property
    def in_A(self) -> tuple[EdgeType, ...]:
        return tuple(relation for relation in self.relations if relation.name != "pairs")

    def ends(self, relation: str) -> set[tuple[str, str]]:
        """The types of source and target that an edge of a relation may have."""
        relation = dict(self.samples).get(relation, relation)
        if turned := {(target, source) for source, name, target in self.relations if reversal_of(name) == relation}:
            return turned
        if declared := {(source, target) for source, name, target in self.relations if name == relation}:
            return declared
        names = [each.name for each in self.in_A] if relation == "A" else relations_in(relation)
        if names is None:
            return {(source, target) for source in self.types for target in self.types}
        given = {(source, target) for source, name, target in self.in_A if name in names}
        return given | {(target, source) for source, target in given}


def part_of_A(names: Iterable[str]) -> str:
    """The name of the relation that has those edges of `A` which come from these relations, both ways."""
    return f"A[{', '.join(names)}]"


def reversal_of(name: str) -> str:
    """The name of the relation that has a typed relation's edges in their order, turned round."""
    return f"reverse({name})"


def relations_in(relation: str) -> list[str] | None:
    """The names that `part_of_A` made this one from, if it did."""
    return relation[2:-1].replace(",", " ").split() if relation.startswith("A[") and relation.endswith("]") else None


def only(rows: Axis, x: Node) -> Node:
    """A value on `n`, at the nodes of one type or at all."""
    if x.type.rows != NODES:
        raise IllTyped(f"expected {x.type.on(NODES)}, not {x.type}")
    return x if rows == NODES else gather(Included(rows, NODES), x)


def widened(x: Node) -> Node:
    """A value on one type, with zeros for all other nodes. Any other value stays as it is."""
    return segment("sum", Included(x.rows, NODES), x) if isinstance(x.type.rows, NodeType) else x


def join(*parts: Node) -> Node:
    """Values on different types as one on `n`, whatever their order."""
    for i, part in enumerate(parts):
        if not isinstance(part.type.rows, NodeType):
            raise IllTyped(f"`join` takes values on types of nodes, not {part.type}")
        if part.type.shape != parts[0].type.shape:
            raise IllTyped(f"cannot join {parts[0].type} and {part.type}: only their rows may differ")
        if any(other.rows == part.rows for other in parts[:i]):
            raise IllTyped(f"`join` takes one value for each type, but gets two for `{part.rows}`")
    return reduce(ADD, map(widened, sorted(parts, key=lambda part: str(part.rows))))


def joined_types(node: Node) -> set[Axis]:
    """The types that a value is joined from, if it is a `join`: then no row has more than one term."""
    if is_sum(node) and isinstance(node.attrs.by, Included):
        return {node.attrs.by.domain}
    if node.op is not ADD or not is_sum(node.args[1]) or not (last := joined_types(node.args[1])):
        return set()
    others = joined_types(node.args[0])
    return others | last if others and others.isdisjoint(last) else set()
