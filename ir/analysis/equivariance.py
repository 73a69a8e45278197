"""Whether renumbering the nodes only renumbers the results."""

from ..computed import computes_with
from ..leaves import NOISE, name_of, role_of
from ..network import Network
from ..nodes import topological
from .findings import Finding, box_of


def equivariant(network: Network) -> Finding:
    """Every primitive commutes with renumbering the nodes, so only a value that is tied to a row can break it."""
    for node in (node for node in topological(network.outputs) if node.type.rows):
        if kind := {"param": "parameter", "state": "state"}.get(role_of(node) or ""):
            return Finding(False, f"the {kind} `{name_of(node)}` : {node.type} has a row for each {node.rows.noun}")
        if node.op is NOISE:
            return Finding(False, f"{box_of(network, node)} draws noise for each row, even in evaluation")
    breaks_ties = {"knn", "rank_in", "rank_nodes"} & set(map(computes_with, topological(network.outputs)))
    return Finding(True, "up to ties" if breaks_ties else "")
