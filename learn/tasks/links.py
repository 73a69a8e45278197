"""Link prediction: edges are held out as unordered pairs, and scored against pairs that are not edges."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...runtime.errors import InputError
from ...runtime.graph import Graph
from ...runtime.serve.columns import counted
from ...runtime.serve.direction import pair_keys
from ..data.columns import Array
from .exposure import UNSEEN

VALIDATION_SHARE, TEST_SHARE = 0.05, 0.10


class NonEdges:
    """Draws pairs of distinct nodes, uniformly among those whose keys are not `taken`."""

    def __init__(self, taken: Array, nodes: int) -> None:
        self._taken, self._nodes = np.sort(taken), nodes
        self.count = nodes * (nodes - 1) // 2 - len(taken)
        # In a dense graph guessing would take long, and there are few enough to list.
        self._all = (
            None if self.count > len(taken) else np.setdiff1d(pair_keys(*np.triu_indices(nodes, 1), nodes), taken)
        )
        # Most guesses are cleared by one look here, which is far cheaper than a search.
        self._suspect = np.zeros(8 * len(taken) + 1, bool)
        self._suspect[taken % len(self._suspect)] = True

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """The two ends of `count` pairs, which may repeat."""
        if self._all is not None:
            return rng.permuted(np.stack(np.divmod(rng.choice(self._all, count), self._nodes)), axis=0)
        ends = rng.integers(self._nodes, size=(2, count))
        rejected = self._rejected(ends)
        while len(rejected):
            ends[:, rejected] = again = rng.integers(self._nodes, size=(2, len(rejected)))
            rejected = rejected[self._rejected(again)]
        return ends

    def _rejected(self, ends: Array) -> Array:
        keys, bad = pair_keys(ends[0], ends[1], self._nodes), ends[0] == ends[1]
        suspects = np.flatnonzero(self._suspect[keys % len(self._suspect)])
        bad[suspects] |= self._taken.take(self._taken.searchsorted(keys[suspects]), mode="clip") == keys[suspects]
        return np.flatnonzero(bad)


class LinkSplit:
    """`edges` are the rows of A that the model may see. `positives` has the ends of each part's edges.

    The pairs to score are a part's edges and then as many others: fixed ones if `held_out`, and fresh ones to train on.
    `earlier` gives the part that pairs had for a model to start from, and they keep it.
    """

    def __init__(self, graph: Graph, rng: np.random.Generator, earlier: Callable[[Array], Array] | None = None) -> None:
        if len(graph.graph_sizes) != 1:
            raise InputError(f"link prediction needs one graph, but the data has {len(graph.graph_sizes):,}")
        source, target, _ = graph.relation("A")
        keys = pair_keys(source, target, graph.nodes)
        # One edge stands for each pair, drawn so that its direction says nothing unless the graph's does.
        shuffled = rng.permutation(np.flatnonzero(source != target))
        chosen = rng.permutation(shuffled[np.unique(keys[shuffled], return_index=True)[1]])
        non_edges = NonEdges(keys[chosen], graph.nodes)
        if len(chosen) < 3:
            raise InputError(
                f"link prediction holds edges out, so it needs at least 3, and the graph has {len(chosen)}"
            )
        if not non_edges.count:
            raise InputError(
                f"the graph is complete: all of its {counted(graph.nodes, 'node')} are linked, "
                "so there is no link to predict"
            )
        part = earlier(np.stack([source[chosen], target[chosen]])) if earlier else np.full(len(chosen), UNSEEN)
        new = np.flatnonzero(part == UNSEEN)
        held = np.cumsum([max(len(new) > 2, round(share * len(new))) for share in (VALIDATION_SHARE, TEST_SHARE)])
        for i, members in zip((1, 2, 0), np.split(new, held), strict=True):
            part[members] = i
        rows = {"val": chosen[part == 1], "test": chosen[part == 2], "train": np.sort(chosen[part == 0])}
        if not len(rows["train"]):
            raise InputError("every edge was held out from the model to start from, so none is left to train on")
        self.edges = np.flatnonzero(~np.isin(keys, keys[chosen[part > 0]]))
        self.positives = {part: np.stack([source[at], target[at]]) for part, at in rows.items()}
        self.held_out = {part: _with_negatives(self.positives[part], non_edges, rng) for part in ("val", "test")}
        # Avoiding held-out edges too would tell the model where they are.
        self._unseen = NonEdges(keys[rows["train"]], graph.nodes)

    def training_pairs(self, rng: np.random.Generator) -> Array:
        return _with_negatives(self.positives["train"], self._unseen, rng)

    def labels(self, part: str) -> Array:
        return np.repeat([1, 0], self.positives[part].shape[1])


def _with_negatives(positives: Array, others: NonEdges, rng: np.random.Generator) -> Array:
    return np.concatenate([positives, others.draw(positives.shape[1], rng)], axis=1)
