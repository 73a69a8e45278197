"""Which values are computed again by every kernel that needs them, and never stored."""

from collections import defaultdict
from typing import NamedTuple

from ...ir.dataflow import Dataflow
from ...ir.features import BROADCAST, CONCAT, REDUCE, RESHAPE, SLICE, TRANSPOSE
from ...ir.leaves import CONSTANT, INPUT
from ...ir.nodes import Node
from ...ir.rows import DENSE, GATHER, SEGMENT, SPREAD
from ...ir.types import Src
from ...runtime.key import PlanKey
from ..dialect.axes import Same, is_all_pairs, is_edge_like
from ..dialect.primitives import HASH, MOVES, OUTPUT, VIEW, storage, unshaped

WIDEST_EDGE_BUFFER = 8

# Rough cycles for one vector. Any other pointwise operation takes 1.
_CYCLES = {
    **dict.fromkeys(("div", "sqrt"), 4),
    **dict.fromkeys(("hash", "reduce"), 8),
    **dict.fromkeys(("exp", "log"), 14),
    **dict.fromkeys(("tanh", "erf", "softplus", "atan2", "sin", "cos"), 28),
    "pow": 100,
    **dict.fromkeys(("dense", "dense_where"), 30),
}
_NODE_BUDGET, _NARROW_EDGE_BUDGET, _WIDE_EDGE_BUDGET = 30, 12, 300
# A copy of a wide input that stays fixed would double its memory, to save next to no time.
_WIDEST_FIXED_COPY, _FIXED_BUDGET = 31, 6
_COSTLY, _MOST_SWEEPS = 14, 3  # one sweep goes forwards, and in reverse there is one to each end of the edges


def cycles(node: Node) -> int:
    return 0 if node.op in MOVES else _CYCLES.get(node.op.name, 1)


class _Footprint(NamedTuple):
    """What repeating a value takes: the stored values that it reads, and its own operations."""

    reads: frozenset[Node] = frozenset()
    work: frozenset[Node] = frozenset()
    per_feature: bool = False  # it repeats a narrower edge value over features, as a weighted message does


def recomputed(program: Dataflow, varying: set[Node], key: PlanKey) -> set[Node]:
    read_from_memory = {storage(node.args[0]) for node in program.order if node.op in (GATHER, VIEW)}
    is_batch = key.of_portion and key.levels is None  # of whole graphs, whose edge values stay in the cache
    kept = read_from_memory | _swept_often(program, read_from_memory, 1 if is_batch else _MOST_SWEEPS)
    footprints: dict[Node, _Footprint] = {}
    for node in program.order:
        if not node.type.rows or node in kept:
            continue
        if node.op is RESHAPE:
            if node.args[0] in footprints:
                footprints[node] = footprints[node.args[0]]
        elif node.op in (CONSTANT, SPREAD):
            footprints[node] = _Footprint()
        elif key.optimisations.fuse:
            footprint = _footprint(node, footprints)
            if _worth_repeating(node, footprint, varying) and not _replaces_its_reads(
                node, footprint, program, varying
            ):
                footprints[node] = footprint
    return set(footprints)


def _swept_often(program: Dataflow, stored: set[Node], most: int) -> set[Node]:
    """The costly edge values that more than `most` sweeps over the edges need, as in a second derivative.

    A sweep is known by how many others must come before it, and by whether it goes in the order of the sources.
    """
    depth: dict[Node, int] = {}
    for node in program.order:
        waits = node.op is GATHER and isinstance(node.attrs.by, Src)
        depth[node] = max((depth[arg] for arg in node.args), default=0) + waits
    sweeps: dict[Node, set[tuple[int, bool]]] = defaultdict(set)
    found = set()
    for node in reversed(program.order):
        on_edges = node.type.rows and is_edge_like(node.rows)
        if on_edges and cycles(node) >= _COSTLY and len(sweeps[node]) > most:
            found.add(node)
        own = {(depth[node], node.op is SEGMENT and isinstance(node.attrs.by, Src))}
        is_repeated = on_edges and node not in found and node not in stored and node.type.width > WIDEST_EDGE_BUFFER
        for arg in node.args:
            sweeps[arg] |= sweeps[node] if is_repeated else own
    return found


def _replaces_its_reads(node: Node, footprint: _Footprint, program: Dataflow, varying: set[Node]) -> bool:
    """Whether a shared node value is all that is wanted of what it reads, so that storing it takes no more memory."""
    if is_edge_like(node.rows) or node not in footprint.work or len(program.users[node]) < 2 or not footprint.reads:
        return False
    if any(read.op in (INPUT, GATHER, VIEW) or read not in varying for read in footprint.reads):
        return False
    sources = (footprint.reads | footprint.work) - {node}
    return all(source not in program.results and footprint.work.issuperset(program.users[source]) for source in sources)


def _footprint(node: Node, known: dict[Node, _Footprint]) -> _Footprint:
    if node.op is GATHER:
        return _Footprint(frozenset({node}))
    parts = [known.get(arg) or _Footprint(frozenset({unshaped(arg)})) for arg in node.args if arg.type.rows]
    reads = frozenset().union(*(part.reads for part in parts))
    work = frozenset({node} if cycles(node) else ()).union(*(part.work for part in parts))
    repeats = bool(reads) if node.op is BROADCAST else node.op is not REDUCE and any(p.per_feature for p in parts)
    return _Footprint(reads, work, repeats)


def _worth_repeating(node: Node, footprint: _Footprint, varying: set[Node]) -> bool:
    on_edges, width = is_edge_like(node.rows), node.type.width
    if node.op in (HASH, BROADCAST) or (is_all_pairs(node.rows) and node.op not in (INPUT, OUTPUT, SEGMENT)):
        return True
    if node.op is GATHER:  # narrow rows that depend on the graph alone are put in order once
        return node in varying or width > (
            1 if on_edges and not isinstance(node.attrs.by, Same) else _WIDEST_FIXED_COPY
        )
    if not (node.op.pointwise or node.op in (SLICE, CONCAT, TRANSPOSE) or (on_edges and node.op in (DENSE, REDUCE))):
        return False
    cost = sum(map(cycles, footprint.work))
    if on_edges and (width > WIDEST_EDGE_BUFFER or footprint.per_feature):
        return cost <= _WIDE_EDGE_BUDGET
    if node.op in (DENSE, REDUCE) or (node not in varying and (width <= _WIDEST_FIXED_COPY or cost > _FIXED_BUDGET)):
        return False
    if on_edges:
        return cost <= _NARROW_EDGE_BUDGET and len(footprint.reads & varying) <= 1
    return cost <= _NODE_BUDGET and sum(read.type.width for read in footprint.reads) <= width + width // 4
