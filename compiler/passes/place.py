"""Puts each value on the rows that are needed of it, and edges in the order of their destinations.

Level `d` is the nodes within `d` hops of those asked for, or the edges into them; the top level is all of them.
Demand flows back from the outputs and rises by one at each `src`. This runs before differentiation, so the reverse
map skips the same rows. What depends on the context alone stays on the whole graph, as normalisation must.
"""

from collections import defaultdict

from paralang.compiler.axes import grouped, is_edge_like, near
from paralang.compiler.options import CONTEXT_ROLES, Setting, varying
from paralang.compiler.primitives import MOVES, select_rows, with_rows
from paralang.ir.leaves import INPUT
from paralang.ir.nodes import Node
from paralang.ir.program import Program, credit
from paralang.ir.rows import GATHER, SEGMENT, segment
from paralang.ir.types import NODES, Axis, IndexMap


def place(program: Program, setting: Setting) -> Program:
    return _Placement(program, setting.levels).result()


def deepest_level(program: Program, most: int) -> int:
    """The highest level below `most` that the program can make use of, or -1."""
    levels = _Placement(program, most).levels
    return max(
        (level for node in levels for level in levels[node] if level < most and node.type.rows == NODES), default=-1
    )


def _is_levelled(axis: Axis | None) -> bool:
    return axis == NODES or is_edge_like(axis)


def _arrives(by: IndexMap) -> bool:
    return is_edge_like(by.domain) and by.kind in ("dst", "row")


class _Placement:
    def __init__(self, program: Program, levels: int | None) -> None:
        self._program, self._reordered, self._top = program, levels is not None, levels or 0
        moving = varying(program, CONTEXT_ROLES)
        self._pinned = {n for n in program.order if n.op is INPUT or (n not in moving and n.op not in MOVES)}
        self._placed: dict[tuple[Node, int], Node] = {}
        self.levels: dict[Node, list[int]] = {}
        demands: dict[Node, set[int]] = defaultdict(set, {node: {self._top} for node in program.results})
        for node in reversed(program.order):
            if node in demands and node not in self._pinned:
                self.levels[node] = self._computed_at(node, demands[node])
                for arg in node.args:
                    demands[arg].update(self._operand_level(node, level) for level in self.levels[node])

    def result(self) -> Program:
        origins: dict[Node, str] = {}
        for node in self._program.order:
            images = [node] if node in self._pinned else [self._build(node, d) for d in self.levels.get(node, ())]
            for image in images:
                credit(origins, image, self._program.origins.get(node, ""))
        outputs = {name: self._whole(node) for name, node in self._program.outputs.items()}
        return Program(outputs, origins)

    def _computed_at(self, node: Node, demanded: set[int]) -> list[int]:
        """A node value is computed once. An edge value is computed at each level, since it is not to be stored."""
        if not _is_levelled(node.type.rows) or (node.op is SEGMENT and not _arrives(node.attrs[1])):
            return [self._top]
        return sorted(demanded) if is_edge_like(node.rows) or node.op in MOVES else [max(demanded)]

    def _operand_level(self, node: Node, level: int) -> int:
        if node.op is not GATHER or _arrives(by := node.attrs[0]):
            return level
        if by.kind == "asked" and by.codomain == NODES:
            return 0
        return min(level + 1, self._top) if by.kind == "src" else self._top

    def _axis(self, axis: Axis, level: int) -> Axis:
        if is_edge_like(axis):
            return grouped(IndexMap("dst" if axis.kind == "edges" else "row", axis, self._axis(NODES, level)))
        return near(level) if axis == NODES and self._reordered else axis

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
            image = segment(kind, IndexMap(by.kind, args[0].rows, self._axis(by.codomain, level)), args[0])
        elif node.type.rows:
            image = with_rows(node, self._axis(node.rows, level), args)
        else:
            image = node.with_args(args)
        self._placed[node, level] = image
        return image
