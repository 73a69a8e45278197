"""The best targets of each source, from a trained link predictor on raw data. Emitted modules carry a copy of this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import row_indices
from ..graph import Graph
from ..model import CompiledModel
from .pairs import PAIR_RELATION, PairSet
from .ranking import Candidates, Scorer
from .standalone import Standalone


@dataclass(frozen=True)
class Recommender:
    trained: Standalone
    encoder: CompiledModel
    decoder: CompiledModel
    categories: int
    repeats: bool  # whether a link may be recommended again

    def top(
        self, graph: Graph, count: int, x: Any, contexts: Mapping[str, Any] | None, sources: Any
    ) -> dict[str, NDArray[Any]]:
        graph, x = self.trained.encode(graph, x, contexts)
        params, scored, linked = self.trained.params(), self.trained.pairs or "", self.trained.linked
        ends = next((each[::2] for each in graph.edge_types if each[1] == linked), None)
        every, targets = map(graph.nodes_of, ends) if ends else [np.arange(graph.nodes, dtype=np.int32)] * 2
        source, target, weights = graph.relation(scored if self.categories else linked)
        pairs, is_link = [source, target], np.ones(len(source), bool) if weights is None else weights != 0
        if self.categories:
            pairs.append((asked := graph.context(PAIR_RELATION)).argmax(axis=1))
            is_link &= asked.any(axis=1)
        links = PairSet([np.array(pairs)[:, is_link]], graph.nodes, self.categories)
        encoded = self.encoder.forward(params, graph, x)
        encoded = encoded if isinstance(encoded, tuple) else (encoded,)
        scorer = Scorer(self.decoder, params, encoded, scored, self.categories, targets)
        chosen = every if sources is None else every[row_indices("sources", sources, len(every))]
        queries = links.queries(chosen, only_known=sources is None)
        top = Candidates(targets, [] if self.repeats else [links]).top(scorer, queries, count)
        relation = {"relation": queries[2, top.query]} if self.categories else {}
        asking, best = every.searchsorted(queries[0, top.query]), targets.searchsorted(top.target)
        return {"source": asking, **relation, "rank": top.rank, "target": best, "score": top.score}
