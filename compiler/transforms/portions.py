"""Programs that run on a portion of the data, and give what those rows would give as part of the whole."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...ir.dataflow import Dataflow
from ...ir.leaves import INPUT, constant, leaf, name_of, role_of
from ...ir.nodes import Node, substitution, topological
from ...ir.recipes import is_computed
from ...ir.rows import GATHER, gather
from ...ir.schema import Schema
from ...ir.types import NODES, Type
from ..dialect.axes import Fixed, Original, Same
from ..dialect.primitives import HASH, view
from .derived import picks_edges, with_derived_relations


def with_original_noise(program: Dataflow) -> Dataflow:
    """Makes a row's noise depend on its number in the whole data, and so not on which batch it is in."""

    def renumbered(node: Node, args: Sequence[Node]) -> Node | None:
        if node.op is not HASH or isinstance((rows := node.attrs.rows).codomain, Fixed) or is_computed(rows.codomain):
            return None
        return HASH(attrs=node.attrs._replace(rows=rows.between(codomain=Original(rows.codomain))))

    return program.rewrite(renumbered)


def with_whole_inputs(program: Dataflow, all_nodes: int, sparse: Collection[str]) -> Dataflow:
    """Reads each dense input on nodes from the array of the whole data, which spares a copy of the portion's rows."""
    whole = Original(NODES)

    def reread(node: Node, args: Sequence[Node]) -> Node | None:
        if role_of(node) == "data" and node.type.rows == NODES and name_of(node) not in sparse:
            array = leaf("data", name_of(node), node.type.on(Fixed(all_nodes)))
            return gather(Same(NODES, whole), view(array, node.type.on(whole)))
        if node.op is GATHER and args[0].op is GATHER and args[0].attrs.by == Same(NODES, whole):
            return gather(node.attrs.by.between(codomain=whole), args[0].args[0])
        return None

    return program.rewrite(reread)


def for_portions(roots: Sequence[Node], schema: Schema, unweighted: Collection[str]) -> dict[Node, Node]:
    """What each node becomes once every relation has edges of its own, and some are known to have no weights."""
    weights = (node for node in topological(roots) if role_of(node) == "weights" and name_of(node) in unweighted)
    plain = substitution(roots, {node: constant(1, node.type) for node in weights})
    derived = with_derived_relations([plain[root] for root in roots], schema)
    return {node: derived[image] for node, image in plain.items() if image in derived}


def is_supplied(node: Node) -> bool:
    """Whether this is a leaf that each portion brings for itself, perhaps on a derived relation."""
    node = node.args[0] if picks_edges(node) and not node.rows.looped else node
    return (
        node.op is INPUT
        and role_of(node) != "target"
        and (bool(node.type.rows) or role_of(node) in ("data", "context"))
    )


def stand_in(number: int, type_: Type) -> Node:
    """An input that holds some rows of a value."""
    return leaf("data", f"#{number}", type_)
