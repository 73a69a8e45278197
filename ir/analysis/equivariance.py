"""Whether renumbering the nodes only renumbers the results."""

from ..leaves import NOISE
from ..network import Network
from ..nodes import topological
from .findings import Finding, box_of


def equivariant(network: Network) -> Finding:
    """Every primitive commutes with renumbering the nodes, so only a value that is tied to a row can break it."""
    for kind, variables in (("parameter", network.params), ("state", network.state)):
        for path, variable in variables.items():
            if rows := variable.value.type.rows:
                return Finding(False, f"the {kind} `{path}` : {variable.value.type} has a row for each {rows.noun}")
    for node in topological(network.outputs):
        if node.op is NOISE and node.type.rows:
            return Finding(False, f"{box_of(network, node)} draws noise for each row, even in evaluation")
    return Finding(True)
