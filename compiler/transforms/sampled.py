"""Makes an objective fit for sampled neighbourhoods, as a map from IR to IR.

- What the context alone gives by summing over edges, such as a degree, becomes an input: it is computed once, on the
  whole graph.
- Every other sum over edges reads a sample of its own, one for each distance from the seeds at which it is needed.
  Its terms are scaled by the inverse of their chance to be drawn, so that it estimates the whole sum.
- Statistics that only training takes over rows, as batch norm does, are taken over the seeds.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...ir.analysis.dependence import varying
from ...ir.analysis.reach import levels_needed, reads_senders
from ...ir.build import asked_rows, pointwise
from ...ir.computed import computes_with
from ...ir.leaves import INPUT, role_of
from ...ir.network import Network, Objective
from ...ir.nodes import Node, dependents, topological
from ...ir.rows import GATHER, SEGMENT, TOTAL, gather, is_sum, map_of, segment
from ...ir.schema import widened
from ...ir.types import (
    GRAPHS,
    NODES,
    Asked,
    Axis,
    Dst,
    Edges,
    Included,
    IndexMap,
    Looped,
    NewLoops,
    Owner,
    Picked,
    Src,
    Type,
    is_nodes,
)
from ...runtime.errors import InputError
from ..dialect.primitives import MOVES
from .derived import picks_edges
from .portions import for_portions, is_supplied, stand_in


class Hop(NamedTuple):
    """The edges of a relation that are drawn for the nodes within `level` hops of the seeds."""

    relation: str
    level: int

    @property
    def name(self) -> str:
        """That of the relation which holds them in a sample."""
        return f"{self.relation} at {self.level}"


@dataclass(frozen=True)
class Sampled:
    """Each input of the objective holds some rows of its source, a value on the whole graph; or, with None, scales."""

    objective: Objective
    sources: tuple[Node | None, ...]
    hops: tuple[Hop, ...]


def cannot_sample(reason: str) -> InputError:
    return InputError(f"this model cannot be sampled: {reason}. Remove `fanout` to train it on the whole graph")


def for_samples(objective: Objective, evaluation: Network, unweighted: Collection[str]) -> Sampled:
    """`evaluation` is the same network out of training. The result has a row for each node, or for each pair."""
    network = objective.network
    for path, variable in {**network.params, **network.state}.items():
        if (rows := variable.value.type.rows) and not (is_nodes(rows) and path in network.params):
            raise cannot_sample(f"`{path}` : {variable.value.type} has a row axis, so each step would need all of it")
    scores = network.outputs[: objective.ranks]
    roots = [objective.loss, *scores, *(variable.next for variable in network.state.values() if variable.next)]
    if construct := next(filter(None, map(computes_with, topological(roots))), None):
        raise cannot_sample(f"it uses `{construct}`, which needs all of a graph's nodes or edges at once")
    plain = for_portions(roots, network.schema, unweighted)
    origins = {plain[node]: path for node, path in network.origins.items() if node in plain}
    mapping = _Mapping([plain[root] for root in roots], objective.loss.rows, origins)
    if mapping.has_statistics and any(node.op is TOTAL for node in topological(evaluation.outputs)):
        raise cannot_sample("it takes totals both over a training batch and over the whole graph")
    images = {root: mapping.images[plain[root], 0] for root in roots}
    state = {path: replace(piece, next=piece.next and images[piece.next]) for path, piece in network.state.items()}
    schema = network.schema._replace(samples=tuple((hop.name, hop.relation) for hop in sorted(mapping.hops)))
    sampled = Network(
        tuple(mapping.sources),
        tuple(images[y] for y in scores),
        network.params,
        state,
        origins=mapping.origins,
        schema=schema,
    )
    return Sampled(
        replace(objective, network=sampled, loss=images[objective.loss]),
        tuple(mapping.sources.values()),
        tuple(sorted(mapping.hops)),
    )


class _Mapping:
    """`images` has each node's image by its level. Only a value on sampled edges differs between levels."""

    def __init__(self, roots: list[Node], result: Axis, origins: Mapping[Node, str]) -> None:
        self._result, self._origins = result, origins
        self.sources: dict[Node, Node | None] = {}
        self.hops: set[Hop] = set()
        self.images: dict[tuple[Node, int], Node] = {}
        self.origins: dict[Node, str] = {}
        self._inputs: dict[tuple[Node | None, Axis | None], Node] = {}
        everything = topological(roots)
        moving = varying(everything)
        self.has_statistics = any(node.op is TOTAL and node in moving for node in everything)
        if self.has_statistics:  # then counts of rows are counts of the batch's rows
            moving |= dependents(everything, lambda node: node.op is TOTAL)
        self._whole = {node for node in dependents(everything, _looks_far) - moving if _can_be_input(node)}
        given = self._whole.union(filter(is_supplied, everything))
        needed = levels_needed(roots, 0, self._computed_at, self._operand_level, given)
        for node, levels in reversed(needed.items()):
            for level in levels:
                image = self._image(node, level)
                self.images[node, level if self._is_sampled(node.type.rows) else 0] = image
                self.origins.setdefault(image, origins.get(node, ""))

    def _computed_at(self, node: Node, demanded: set[int]) -> list[int]:
        if node not in self._whole:
            self._check(node)
        if self._is_sampled(node.type.rows):
            return sorted(demanded)
        return [max(demanded) if is_nodes(node.type.rows) else 0]

    def _operand_level(self, node: Node, level: int) -> int:
        return level + (reads_senders(node) and self._is_sampled(node.rows))

    def _check(self, node: Node) -> None:
        box = f"`{path}`" if (path := self._origins.get(node)) else "it"
        if node.type.rows == GRAPHS:
            raise cannot_sample(f"{box} reads or computes a value for a whole graph")
        if node.op is INPUT and node.type.rows and node.rows.looped:
            raise cannot_sample(f"the input `{node.attrs.name}` has rows for added loops")
        if picks_edges(node) and not is_supplied(node):
            raise cannot_sample(f"{box} reads a value that only all edges of `{node.args[0].rows.relation}` give")
        if node.op is SEGMENT and isinstance(by := node.attrs.by, Src | Dst):
            if isinstance(by, Src):
                raise cannot_sample(f"{box} sums over outgoing edges, and samples are drawn from incoming ones")
            if not self._is_sampled(by.domain):
                raise cannot_sample(f"{box} sends messages along `{by.domain.relation}`, whose edges it also scores")

    def _is_sampled(self, axis: Axis | None) -> bool:
        return axis is not None and axis.relation not in ("", self._result.relation)

    def _image(self, node: Node, level: int) -> Node:
        if role_of(node) == "param":  # of one with a row for each node, the trainer gives the sample's rows
            return node
        if node in self._whole or is_supplied(node):
            return self._input(node, self._renamed(node.type.rows, level))
        args = [self.images[arg, level if self._is_sampled(arg.type.rows) else 0] for arg in node.args]
        attrs = node.attrs and node.attrs._make(self._renamed(attr, level) for attr in node.attrs)
        if node.op is TOTAL and node.args[0].rows != self._result:
            x = widened(args[0]) if is_nodes(args[0].rows) else segment("sum", Dst(args[0].rows, NODES), args[0])
            return TOTAL(asked_rows(x))
        if node.op is TOTAL and is_nodes(self._result):
            return TOTAL(asked_rows(args[0]))
        if is_sum(node) and isinstance(attrs.by, Dst):
            return segment("sum", attrs.by, pointwise("mul", self._input(None, args[0].rows), args[0]))
        if node.op is GATHER and node.rows == self._result and node.rows.relation:  # pairs join seeds, and no others
            return gather(attrs.by, segment("sum", Picked(Asked(NODES), NODES), asked_rows(args[0])))
        return node.op(*args, attrs=attrs)

    def _input(self, source: Node | None, rows: Axis | None) -> Node:
        if (source, rows) not in self._inputs:
            node = self._inputs[source, rows] = stand_in(
                len(self._inputs), source.type.on(rows) if source else Type(rows)
            )
            self.sources[node] = source
        return self._inputs[source, rows]

    def _renamed(self, attr: Any, level: int) -> Any:
        """An attribute, with the edges of a level in place of a relation's."""
        if isinstance(attr, Type):
            return attr.on(self._renamed(attr.rows, level))
        if isinstance(attr, IndexMap):
            return attr.between(self._renamed(attr.domain, level), self._renamed(attr.codomain, level))
        if isinstance(attr, Axis) and self._is_sampled(attr):
            self.hops.add(hop := Hop(attr.relation, level))
            return Edges(hop.name, attr.looped) if isinstance(attr, Edges) else NewLoops(hop.name)
        return attr


def _looks_far(node: Node) -> bool:
    if node.op is SEGMENT:
        return not isinstance(node.attrs.by, Looped | Included)
    return node.op is TOTAL or isinstance(map_of(node), Owner)


def _can_be_input(node: Node) -> bool:
    """A repeated value is kept in its narrow form."""
    return (node.type.rows is None or is_nodes(node.rows)) and (node.op not in MOVES or _looks_far(node))
