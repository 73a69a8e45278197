"""Link prediction as a task: the data's split of its links, and the batches of pairs that this gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...ir.types import Edges
from ...runtime.serve.columns import counted
from ...runtime.serve.encoding import Report
from ...runtime.serve.pieces import pieces, pieces_of
from ..data.columns import Array
from ..data.dataset import EDGES, PARTS, Data, row_noun
from ..data.incoming import store_for
from ..links.holdout import UNDRAWN, LinkSplit, drawn_parts
from ..links.negatives import group_labels
from ..links.predicted import Predicted
from .batches import Batch, Share
from .exposure import earlier_parts, lists_training_rows
from .feeds import Feed
from .splits import has_split, part_mask


def splits_links(data: Data) -> bool:
    """Beside a target, a split is that of the target's rows."""
    return data.y is None and has_split(data)


def split_links(
    data: Data, predicted: Predicted, rng: np.random.Generator, exposure: Array | None, report: Report
) -> LinkSplit:
    """No link is held out that a model with this `exposure` has learned from."""
    weights = data.graph.relation(predicted.name).weights
    if zeros := 0 if weights is None else sum(int((part == 0).sum()) for part in pieces_of(weights)):
        report(f"of weight 0, and so no links to predict: {counted(zeros, 'edge')}")
    parts = _earlier_parts(data, predicted, exposure)
    if not splits_links(data):
        return LinkSplit(predicted, drawn_parts(predicted, parts, rng), rng)
    noun = row_noun(Edges(predicted.name))
    train, val, test = (part_mask(part, getattr(data, part), predicted.edges, noun) for part in PARTS)
    for rows in pieces(predicted.edges):
        parts[rows] = np.minimum(parts[rows], np.select([train[rows], val[rows], test[rows]], [0, 1, 2], 0))
    return LinkSplit(predicted, parts, rng)


def _earlier_parts(data: Data, predicted: Predicted, exposure: Array | None) -> Array:
    parts = store_for(data.graph).zeros((predicted.edges,), np.int8)
    for rows in pieces(predicted.edges):
        parts[rows] = earlier_parts(exposure, data, EDGES, predicted.pairs(rows)[:2], surely=splits_links(data))
    if (
        not lists_training_rows(exposure) and parts.min(initial=UNDRAWN) < UNDRAWN
    ):  # the same data: the rest may be known
        for part in pieces_of(parts):
            part[part == UNDRAWN] = 0
    return parts


@dataclass(frozen=True)
class LinkBatches:
    """In a batch, each positive is followed by its negatives. `size` counts the positives of a step, if not all."""

    feed: Feed
    relation: str  # that the diagram scores
    links: LinkSplit
    targets: Array  # what the loss wants of a pair that is no link, and of one that is
    negatives: int
    size: int | None
    share: Share
    fixed: bool = False

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        for groups in self.links.training_groups(self.negatives, rng, at_once=self.size is None):
            count = groups.shape[1]
            for start in range(0, count, self.size or count):
                yield self._batch(groups[:, start : start + (self.size or count)])

    def whole(self, part: str) -> Batch:
        return self._batch(self._held_out[part])

    def labels(self, part: str) -> Array:
        """Of `whole`. Training has as many of either label as it is measured on."""
        return group_labels(1 if part == "train" else self.links.count(part), 1)

    @cached_property
    def _held_out(self) -> Mapping[str, Array]:
        return self.links.held_out_groups(1)

    def _batch(self, groups: Array) -> Batch:
        rows, count, width = groups.shape
        feed = self.feed.with_pairs(self.relation, *groups.reshape(rows, -1))
        return Batch(feed, self.targets.take(group_labels(count, width - 1), axis=0), None)
