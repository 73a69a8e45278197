"""Puts each value on the rows that are needed of it, and edges in the order of their destinations.

Level `d` is the nodes within `d` hops of those asked for, or the edges into them; the top level is all of them.
Demand flows back from the outputs and rises by one at each `src`. This runs before differentiation, so the reverse
map skips the same rows. What depends on the context alone stays on the whole graph, as normalisation must.
"""

from ...ir.analysis.dependence import varying
from ...ir.analysis.reach import levels_needed, reads_senders
from ...ir.dataflow import Dataflow, credit
from ...ir.leaves import INPUT
from ...ir.nodes import Node
from ...ir.recipes import is_computed
from ...ir.rows import GATHER, SEGMENT, segment
from ...ir.types import NODES, Axis, Dst, Included, IndexMap, Picked, is_nodes
from ...runtime.key import PlanKey
from ..dialect.axes import Grouped, Near, Row, Same, grouped, grouping, is_all_pairs, is_edge_like
from ..dialect.primitives import MOVES, select_rows, with_rows


def place(program: Dataflow, key: PlanKey) -> Dataflow:
    return _Placement(program, key.levels).result()


def deepest_level(program: Dataflow, most: int) -> int:
    """The highest level below `most` that the program can make use of, or -1."""
    levels = _Placement(program, most).levels
    return max(
        (level for node in levels for level in levels[node] if level < most and is_nodes(node.type.rows)), default=-1
    )


def _is_levelled(axis: Axis | None) -> bool:
    return is_nodes(axis) or is_edge_like(axis)


def _arrives(by: IndexMap) -> bool:
    """Whether a map stays within a level."""
    return isinstance(by, Included) or (is_edge_like(by.domain) and isinstance(by, Dst | Row))


class _Placement:
    def __init__(self, program: Dataflow, levels: int | None) -> None:
        self._program, self._reordered, self._top = program, levels is not None, levels or 0
        moving = varying(program.order)
        fixed = (n for n in program.order if n not in moving and n.op not in MOVES and not is_all_pairs(n.type.rows))
        self._pinned = {*program.nodes(INPUT), *fixed}
        self._placed: dict[tuple[Node, int], Node] = {}
        needed = levels_needed(program.results, self._top, self._computed_at, self._operand_level, self._pinned)
        self.levels = {node: levels for node, levels in needed.items() if node not in self._pinned}

    def result(self) -> Dataflow:
        origins: dict[Node, str] = {}
        for node in self._program.order:
            images = [node] if node in self._pinned else [self._build(node, d) for d in self.levels.get(node, ())]
            for image in images:
                credit(origins, image, self._program.origins.get(node, ""))
        outputs = {name: self._whole(node) for name, node in self._program.outputs.items()}
        return Dataflow(outputs, origins)

    def _computed_at(self, node: Node, demanded: set[int]) -> list[int]:
        """A node value is computed once. An edge value is computed at each level, since it is not to be stored."""
        if not _is_levelled(node.type.rows) or (node.op is SEGMENT and not _arrives(node.attrs.by)):
            return [self._top]
        return sorted(demanded) if is_edge_like(node.rows) or node.op in MOVES else [max(demanded)]

    def _operand_level(self, node: Node, level: int) -> int:
        if node.op is not GATHER or _arrives(by := node.attrs.by) or isinstance(by, Same):
            return level
        if isinstance(by, Picked) and is_nodes(by.codomain):
            return 0
        return min(level + 1, self._top) if reads_senders(node) and not is_computed(node.rows) else self._top

    def _axis(self, axis: Axis, level: int) -> Axis:
        if is_edge_like(axis):
            by = axis.by if isinstance(axis, Grouped) else grouping(axis)
            by = by if by and _arrives(by) else Dst(axis, NODES)
            return grouped(by.between(codomain=self._axis(by.codomain, level)))
        return Near(level, axis) if is_nodes(axis) and self._reordered else axis

    def _covering(self, node: Node, level: int) -> Node:
        """The value on some rows that include those of the level."""
        if node in self._pinned:
            return node
        return self._placed.get((node, level)) or self._placed[node, self.levels[node][-1]]

    def _exactly(self, node: Node, level: int) -> Node:
        value = self._covering(node, level)
        return select_rows(value, self._axis(node.rows, level)) if node.type.rows else value

    def _whole(self, node: Node) -> Node:
        value = self._covering(node, self._top)
        return select_rows(value, node.rows) if node.type.rows else value

    def _build(self, node: Node, level: int) -> Node:
        fetch = self._covering if node.op is GATHER else self._exactly
        args = [fetch(arg, self._operand_level(node, level)) for arg in node.args]
        if node.op is SEGMENT:
            kind, by = node.attrs
            image = segment(kind, by.between(args[0].rows, self._axis(by.codomain, level)), args[0])
        elif node.type.rows:
            image = with_rows(node, self._axis(node.rows, level), args)
        else:
            image = node.with_args(args)
        self._placed[node, level] = image
        return image
