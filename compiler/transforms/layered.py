"""Cuts a network into layers that each look one hop far, so that it can be evaluated on one block of nodes at a time.

The cuts are at the node values that edges read from their senders. Those, and any other node value that a later layer
reads, are stored for the whole graph. Edge values never are: each layer computes those that it needs.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...ir.analysis.reach import Reach, reaches
from ...ir.computed import TALLY, computes_with
from ...ir.dataflow import Dataflow, Outlet, named_outputs
from ...ir.leaves import INPUT
from ...ir.network import Network
from ...ir.nodes import Node, substitution, topological
from ...ir.rows import NONNEGATIVE, SEGMENT, TOTAL
from ...ir.schema import Schema
from ...ir.types import GRAPHS, NODES, Edges, Src, is_nodes
from ...runtime.key import PlanKey
from ..dialect.primitives import MOVES
from ..passes.reassociate import reassociate
from .derived import picks_edges
from .portions import for_portions, is_supplied, stand_in


class Layer(NamedTuple):
    """A network that gives `values` for a block from `sources`, which are leaves or values of earlier layers."""

    network: Network
    values: tuple[Node, ...]
    sources: tuple[Node, ...]
    relations: tuple[str, ...]
    width: int  # of its widest value


class Layered(NamedTuple):
    """The last layer's values begin with the results. `guards` must not be negative, and say what they are."""

    layers: list[Layer]
    guards: dict[Node, str]


def obstacle(outputs: Sequence[Node], schema: Schema) -> str | None:
    """Why these values cannot be computed block by block, if they cannot."""
    new = for_portions(outputs, schema, ())
    for node in topological(new[output] for output in outputs):
        if construct := computes_with(node):
            return f"it uses `{construct}`"
        if node.op in (TOTAL, TALLY) or node.type.rows == GRAPHS:
            return "it pools over a whole graph"
        if (node.op is SEGMENT and isinstance(node.attrs.by, Src)) or (picks_edges(node) and not is_supplied(node)):
            return "it sums over outgoing edges"
        if node.op.random or (node.op is INPUT and node.type.rows and node.rows.looped):
            return "it reads noise, or values for added loops"
    axis = outputs[0].type.rows
    if (
        axis is None
        or not (is_nodes(axis) or axis == Edges(axis.relation))
        or any(y.type.rows != axis for y in outputs)
    ):
        return "its results do not all have a row for each node, or for each edge"
    return None


def layered(outputs: Sequence[Node], key: PlanKey, unweighted: Collection[str]) -> Layered:
    schema = key.network.schema
    plain = for_portions(outputs, schema, unweighted)
    results = named_outputs(plain[node] for node in outputs)
    checked = [node for node in topological(results.values()) if node.op is NONNEGATIVE and node.type.rows == NODES]
    program = Dataflow(results | {Outlet("guard", str(i)): node for i, node in enumerate(checked)})
    program = program.rewrite(lambda node, args: args[0] if node in checked else None)
    # With types, a product before a cut would be stored for all nodes, once for each relation.
    values = list((program if schema.types else reassociate(program, key)).outputs.values())
    guards = dict(zip(values[len(outputs) :], (node.attrs.what for node in checked), strict=True))

    depth = {node: int(reach.from_target) for node, reach in reaches(values, lambda leaf: Reach(0)).items()}
    last = max(depth[node] for node in values) + (not is_nodes(outputs[0].rows))
    due: list[list[Node]] = [[] for _ in range(last)] + [values[: len(outputs)]]
    for node in guards:
        due[depth[node]].append(node)
    layers = []
    for number in range(last, -1, -1):
        if due[number]:
            stored = {node for node in depth if depth[node] < number and _is_stored(node)}
            layers.append(_layer(due[number], stored, schema))
            for source in layers[-1].sources:
                if not is_supplied(source) and source not in due[depth[source]]:
                    due[depth[source]].append(source)
    return Layered(layers[::-1], guards)


def _is_stored(node: Node) -> bool:
    return node.type.rows == NODES and node.op not in MOVES


def _layer(values: list[Node], stored: set[Node], schema: Schema) -> Layer:
    stored = stored.union(filter(is_supplied, topological(values, stored)))
    order = list(dict.fromkeys([*values, *(arg for node in topological(values, stored) for arg in node.args)]))
    sources = [node for node in order if node in stored]
    new = substitution(values, {node: stand_in(i, node.type) for i, node in enumerate(sources)})
    relations = {node.rows.relation: None for node in order if node.type.rows and not is_nodes(node.rows)}
    return Layer(
        Network(tuple(new[node] for node in sources), tuple(new[node] for node in values), schema=schema),
        tuple(values),
        tuple(sources),
        tuple(relations),
        max(node.type.width for node in order if node.type.rows),
    )
