"""All that a network reads of the data, as numbers: whole, with fewer edges, or for some of its graphs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from paralang.compiler.portions import Portion
from paralang.ir.types import GRAPHS, NODES, Axis, edges
from paralang.learn.columns import Array
from paralang.learn.data import EDGES
from paralang.runtime.graph import Graph, InputError

Rows = Mapping[Axis | None, Array]
_BOTH_ENDS = np.int64(2**32 + 1)


@dataclass(frozen=True)
class Feed:
    """A graph with its contexts, and the inputs. The axes say what each array has a row for."""

    graph: Graph
    inputs: tuple[Any, ...]
    input_axes: tuple[Axis | None, ...]
    context_axes: Mapping[str, Axis | None]

    def contexts(self) -> dict[str, Array]:
        return {name: self.graph.context(name, axis is not None) for name, axis in self.context_axes.items()}

    def with_pairs(self, name: str, source: Array, target: Array) -> Feed:
        pairs = Graph.from_edges(source, target, self.graph.nodes)
        return replace(self, graph=self.graph.with_context(**{name: pairs}))

    def with_edges(self, rows: Array) -> Feed:
        """Only these edges of A, and of everything that lies on them."""
        relations = {**self.graph.relations, "A": [rows_at(part, rows) for part in self.graph.relation("A")]}
        return self.rebuilt(self.graph.nodes, relations, self.graph.graph_sizes, self.contexts(), {EDGES: rows})

    def rebuilt(self, nodes: int, relations: Any, sizes: Array, contexts: Mapping[str, Array], rows: Rows) -> Feed:
        contexts = {name: rows_at(array, rows.get(self.context_axes[name])) for name, array in contexts.items()}
        inputs = tuple(rows_at(x, rows.get(axis)) for x, axis in zip(self.inputs, self.input_axes, strict=True))
        return Feed(Graph(nodes, relations, contexts, sizes), inputs, self.input_axes, self.context_axes)


class _Edges(NamedTuple):
    """A relation's edges in order of their graphs, with each graph's nodes numbered from 0."""

    rows: Array
    ends: Array  # the two in one 64-bit number, so that both are moved at once
    starts: Array
    counts: Array
    weights: Array | None


class GraphSet:
    """A feed of many graphs, indexed once so that each batch costs a few array operations."""

    def __init__(self, feed: Feed, result: Axis, sizes: Array) -> None:
        self._feed, self._contexts = feed, feed.contexts()
        self._sizes, self._starts = sizes, np.cumsum(sizes) - sizes
        self._with_rows = {result, *feed.input_axes, *feed.context_axes.values()}
        self.owner: dict[Axis, Array] = {GRAPHS: np.arange(len(sizes)), NODES: np.repeat(np.arange(len(sizes)), sizes)}
        self._relations = {name: self._indexed(name) for name in feed.graph.relations}

    def select(self, graphs: Array) -> tuple[Feed, Portion]:
        """The feed of these graphs, and where its rows stand among all."""
        sizes = self._sizes[graphs]
        nodes, offsets = _ranges(self._starts[graphs], sizes)
        rows: dict[Axis | None, Array] = {GRAPHS: graphs, NODES: nodes}
        relations, places = {}, {}
        for name, kept in self._relations.items():
            counts = kept.counts[graphs]
            at = places[name] = _ranges(kept.starts[graphs], counts)[0]
            ends = kept.ends.take(at)
            ends += (offsets * _BOTH_ENDS).repeat(counts)
            relations[name] = *ends.view(np.int32).reshape(-1, 2).T, rows_at(kept.weights, at)
            if edges(name) in self._with_rows:
                rows[edges(name)] = kept.rows[at]

        def rows_of(axis: Axis) -> Array:
            return rows[axis] if axis in rows else self._relations[axis.detail[0]].rows[places[axis.detail[0]]]

        return self._feed.rebuilt(len(nodes), relations, sizes, self._contexts, rows), Portion(rows_of)

    def _indexed(self, name: str) -> _Edges:
        source, target, weights = self._feed.graph.relation(name)
        owner = self.owner[edges(name)] = self.owner[NODES][target]
        if (crossing := self.owner[NODES][source] != owner).any():
            raise InputError(f"edge {crossing.argmax()} of `{name}` joins two graphs, so they cannot be put in batches")
        rows, counts = np.argsort(owner, kind="stable"), np.bincount(owner, minlength=len(self._sizes))
        ends = np.ascontiguousarray((np.stack([source, target]) - self._starts[owner]).T[rows], np.int32)
        return _Edges(rows, ends.view(np.int64).ravel(), np.cumsum(counts) - counts, counts, rows_at(weights, rows))


def _ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """The ranges one after another, and where each begins among them."""
    offsets = counts.cumsum() - counts
    indices = (starts - offsets).repeat(counts)
    indices += np.arange(len(indices))
    return indices, offsets


def rows_at(array: Any, rows: Array | None) -> Any:
    if array is None or rows is None:
        return array
    return array.take(rows, axis=0) if isinstance(array, np.ndarray) else array[rows]
