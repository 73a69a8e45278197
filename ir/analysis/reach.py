"""Counts hops: how far each value sees, from the leaves on, and how far away each is needed, from the results back."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from ..computed import RANK, TALLY, computes_with
from ..leaves import role_of
from ..network import Network
from ..nodes import Node, topological
from ..recipes import needs_of, recipes_in
from ..rows import GATHER, SEGMENT, TOTAL, map_of
from ..types import Dst, Edges, IndexMap, Owner, Src, is_nodes
from .findings import Finding, box_of


class Reach(NamedTuple):
    """How far from its place a row sees; -inf where it sees nothing.

    An edge has two places, its ends. `here` is for every other row, and for added loops, whose ends are one node.
    """

    here: float = -math.inf
    src: float = -math.inf
    dst: float = -math.inf

    @property
    def from_target(self) -> float:
        return max(self.here, self.dst, self.src + 1)

    @property
    def from_source(self) -> float:
        return max(self.here, self.src, self.dst + 1)


def reaches(results: Iterable[Node], of_leaf: Callable[[Node], Reach]) -> dict[Node, Reach]:
    """For every node under `results`, operands first."""
    found: dict[Node, Reach] = {}
    for node in topological(results):
        seen = Reach(*map(max, Reach(), *(found[arg] for arg in node.args))) if node.args else of_leaf(node)
        by = map_of(node)
        if node.op is RANK and isinstance(node.attrs.by, Src | Dst):
            seen = Reach(dst=seen.from_target) if isinstance(node.attrs.by, Dst) else Reach(src=seen.from_source)
        elif node.op in (TOTAL, TALLY, RANK) or (node.op is SEGMENT and isinstance(by, Owner)) or _jumps(node):
            seen = Reach(math.inf) if max(seen) >= 0 else seen
        elif isinstance(by, Src | Dst) and isinstance(by.domain, Edges):
            at_target = isinstance(by, Dst)
            if node.op is GATHER:
                seen = Reach(dst=seen.here) if at_target else Reach(src=seen.here)
            else:
                seen = Reach(seen.from_target if at_target else seen.from_source)
        for chooser in needs_of(node.attrs) if node.type.rows and node.rows.relation else ():
            seen = Reach(*map(max, seen, _of_choice(chooser, found[chooser])))
        found[node] = seen
    return found


def _jumps(node: Node) -> bool:
    """Whether this may read any node of a graph, whatever its declared edges are."""
    if node.op is GATHER and isinstance(node.attrs.by, Dst):
        return False
    return map_of(node) is not None and _has_new_ends(node.attrs.by)


def _has_new_ends(by: IndexMap) -> bool:
    recipes = recipes_in(by)
    return any(recipe.kind != "select" or any(map(_has_new_ends, recipe.maps)) for recipe in recipes)


def _of_choice(chooser: Node, reach: Reach) -> Reach:
    """Whether an edge is there depends on its own `keep`, but on the coordinates of every node."""
    return Reach(math.inf) if is_nodes(chooser.rows) and max(reach) >= 0 else reach


def hops(network: Network, besides_data: Container[str] = ("param", "state", "context")) -> Finding:
    """The most edges, in any direction and relation, between a result and a value that it depends on.

    Those are the inputs, and any parameter, state or context on nodes or edges, but not the graph itself.
    An edge's result is measured from its ends, and an edge's data is one hop from either.
    """
    reach = reaches(network.outputs, lambda leaf: _leaf_reach(leaf, besides_data))
    farthest = max([0, *(max(reach[output]) for output in network.outputs)])
    for node in (node for node in reach if reach[node].here == math.inf and node.args):
        over = "pools the data of a whole graph" if node.op is SEGMENT else "sums the data over all rows"
        if construct := computes_with(node):
            over = f"uses `{construct}`, which looks at a whole graph"
        return Finding(farthest, f"{box_of(network, node)} {over}")
    return Finding(farthest)


def _leaf_reach(leaf: Node, besides_data: Container[str]) -> Reach:
    is_placed = is_nodes(leaf.type.rows) or isinstance(leaf.type.rows, Edges)
    if role_of(leaf) != "data" and not (is_placed and (role_of(leaf) or "") in besides_data):
        return Reach()
    return Reach(src=0, dst=0) if isinstance(leaf.type.rows, Edges) else Reach(0)


def reads_senders(node: Node) -> bool:
    return node.op is GATHER and isinstance(node.attrs.by, Src)


def levels_needed(
    results: Iterable[Node],
    level: int,
    computed_at: Callable[[Node, set[int]], list[int]],
    operand_level: Callable[[Node, int], int],
    given: Container[Node],
) -> dict[Node, list[int]]:
    """Within how many hops of the rows asked for each value is computed, if `results` are needed at `level`.

    `computed_at` settles that from the levels at which a value is read. What is `given` needs no operands.
    """
    demands: dict[Node, set[int]] = defaultdict(set, {node: {level} for node in results})
    levels: dict[Node, list[int]] = {}
    for node in reversed(topological(demands)):
        if node in demands:
            levels[node] = computed_at(node, demands[node])
            for arg in () if node in given else node.args:
                demands[arg].update(operand_level(node, own) for own in levels[node])
    return levels
