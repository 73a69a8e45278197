"""The batches of an epoch: the whole graph, shuffled graphs, or edges with fresh negatives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from paralang.ir.types import GRAPHS, Axis
from paralang.learn.columns import Array
from paralang.learn.feeds import Feed, GraphSet
from paralang.learn.links import LinkSplit
from paralang.learn.splits import Split


class Batch(NamedTuple):
    """`target` has a row for each row of the result. The loss averages over `rows`, or over all."""

    feed: Feed
    target: Array
    rows: Array | None


class Batches(Protocol):
    """Where training steps and evaluations get their data."""

    @property
    def fixed(self) -> bool:
        """Whether every epoch is one step on the same batch."""

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]: ...

    def whole(self, part: str) -> Batch:
        """All the rows of `val` or `test`, in the order of their labels."""


@dataclass(frozen=True)
class FullBatch:
    feed: Feed
    target: Array
    split: Split
    fixed: bool = True

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        yield self.whole("train")

    def whole(self, part: str) -> Batch:
        rows = self.split[part]
        return Batch(self.feed, self.target, None if len(rows) == len(self.target) else rows)


class GraphBatches:
    """The graphs that have training rows, in a new order each epoch."""

    fixed = False

    def __init__(self, graphs: GraphSet, axis: Axis, target: Array, split: Split, size: int) -> None:
        self._graphs, self._axis, self._target, self._split, self._size = graphs, axis, target, split, size
        self._training = np.unique(graphs.owner[axis][split["train"]])
        self._trains = np.isin(np.arange(len(target)), split["train"])

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        order = rng.permutation(self._training)
        for start in range(0, len(order), self._size):
            feed, rows = self._graphs.select(order[start : start + self._size])
            yield Batch(feed, self._target[rows], None if self._axis == GRAPHS else np.flatnonzero(self._trains[rows]))

    def whole(self, part: str) -> Batch:
        wanted = self._split[part]
        feed, rows = self._graphs.select(np.unique(self._graphs.owner[self._axis][wanted]))
        if self._axis == GRAPHS:
            return Batch(feed, self._target[rows], None)
        order = np.argsort(rows)
        return Batch(feed, self._target[rows], order[np.searchsorted(rows, wanted, sorter=order)])


@dataclass(frozen=True)
class LinkBatches:
    feed: Feed
    relation: str
    links: LinkSplit
    targets: Mapping[str, Array]
    fixed: bool = False

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        yield self._batch("train", self.links.training_pairs(rng))

    def whole(self, part: str) -> Batch:
        return self._batch(part, self.links.held_out[part])

    def _batch(self, part: str, pairs: Array) -> Batch:
        return Batch(self.feed.with_pairs(self.relation, *pairs), self.targets[part], None)
