"""The relation whose links are predicted, and the pairs that could be links of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...runtime.errors import InputError
from ...runtime.graph import Graph
from ...runtime.node_types import wrong_ends
from ...runtime.serve.columns import listing
from ...runtime.serve.pairs import PairSet, turned
from ...runtime.serve.pieces import MEMORY, Store, pieces
from ..data.columns import Array
from ..data.dataset import Data
from ..data.hashing import mixed


@dataclass(frozen=True)
class Predicted:
    """`sources` and `targets` are the nodes that may stand at each end."""

    graph: Graph
    name: str
    sources: Array
    targets: Array
    is_within: bool = True  # one type
    category: Array | None = None  # of each edge, in a knowledge graph; -1 if the model does not know it
    categories: int = 0
    stated_mutual: bool | None = None  # if the edges are not to tell

    @classmethod
    def of(cls, data: Data, name: str | None = None, ends: Sequence[str] | None = None) -> Predicted:
        """The relation that the data names, or `name`, or the only one. `ends` are the types that a diagram scores."""
        graph, name = data.graph, data.predict or name
        if len(graph.graph_sizes) != 1:
            raise InputError(f"link prediction needs one graph, but the data has {len(graph.graph_sizes):,}")
        typed = {own: (source, target) for source, own, target in graph.types.in_A} if graph.types else {}
        if name not in (None, *(names := typed or graph.relations)):
            raise InputError(f"there is no relation `{name}` to predict: the data has {listing(names)}")
        if not typed:
            nodes = np.arange(graph.nodes, dtype=np.int32)
            return cls(graph, name or "A", nodes, nodes)
        fitting = [name] if name else [own for own in typed if typed[own] == ends] or list(typed)
        if len(fitting) > 1:
            raise InputError(f"the data has the relations {listing(fitting)}: choose one with --predict NAME")
        source, target = typed[fitting[0]]
        if ends not in (None, (source, target)):
            raise wrong_ends(f"the predicted relation `{fitting[0]}`", (source, target), ends or ())
        return cls(graph, fitting[0], graph.nodes_of(source), graph.nodes_of(target), source == target)

    @property
    def edges(self) -> int:
        return len(self.graph.relation(self.name).source)

    @property
    def capacity(self) -> int:
        """How many ordered pairs could be links."""
        return len(self.sources) * (len(self.targets) - self.is_within) * max(self.categories, 1)

    @cached_property
    def is_mutual(self) -> bool:
        """Whether every link runs both ways, and so is one with its reverse."""
        if not self.is_within or self.stated_mutual is not None:
            return bool(self.stated_mutual)
        keyed, difference = self.set_of([]), 0
        for _, pairs in self.links():
            there, back = (int(mixed(keyed.keys_of(each).view(np.uint64)).sum()) for each in (pairs, turned(pairs)))
            difference += there - back
        return difference % 2**64 == 0

    def pairs(self, rows: slice) -> Array:
        source, target, _ = self.graph.relation(self.name)
        return np.array([each[rows] for each in (source, target, self.category) if each is not None], np.int32)

    def is_link(self, rows: slice) -> Array:
        """A loop is none, and nor is an edge of weight 0."""
        source, target, weights = self.graph.relation(self.name)
        is_known = self.category is None or self.category[rows] >= 0
        return (source[rows] != target[rows]) & (weights is None or weights[rows] != 0) & is_known

    def links(self, parts: slice | None = None) -> Iterator[tuple[Array, Array]]:
        """A piece at a time: the rows of the edges that are links, and their pairs."""
        for rows in [parts] if parts else pieces(self.edges):
            chosen = np.flatnonzero(self.is_link(rows))
            yield chosen * (rows.step or 1) + rows.start, self.pairs(rows)[:, chosen]

    def set_of(self, parts: Iterable[Array], store: Store = MEMORY) -> PairSet:
        def each_way() -> Iterator[Array]:
            yield self.pairs(slice(0))
            for pairs in parts:
                yield from (pairs, turned(pairs)) if self.is_mutual else (pairs,)

        return PairSet(each_way(), self.graph.nodes, self.categories, store)

    def once(self, pairs: Array, rng: np.random.Generator | None = None) -> Array:
        """Of pairs that hold each mutual link twice, each link once; with `rng`, either way round at random."""
        if not self.is_mutual:
            return pairs
        pairs = pairs[:, pairs[0] < pairs[1]]
        return pairs if rng is None else np.where(rng.random(pairs.shape[1]) < 0.5, pairs, turned(pairs))
