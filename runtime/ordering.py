"""Orders nodes so that those within a few hops of the rows asked for come first."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from paralang.runtime.graph import Relation
from paralang.runtime.patterns import Index

_NEARLY_ALL = 0.85  # a larger set saves less than its own index maps cost


def neighbourhoods(nodes: int, relations: Sequence[Relation], asked: Index, deepest: int) -> list[Index]:
    """The nodes that reach `asked` in 0, 1, ... `deepest` hops, while those are few enough to matter, then all nodes.

    Each list starts with the one before it. There are none at all if the order would change nothing.
    """
    reached = np.zeros(nodes, bool)
    reached[asked] = True
    distance = np.zeros(nodes, np.uint8)
    counts: list[int] = []
    while len(counts) <= deepest and (count := int(np.count_nonzero(reached))) < _NEARLY_ALL * nodes:
        counts.append(count)
        distance += ~reached
        for sources in [source[reached[target]] for source, target, _ in relations]:
            reached[sources] = True
    if not counts:
        return []
    order = np.argsort(distance, kind="stable").astype(np.int32)
    return [order[:count] for count in (*counts, nodes)]
