"""What an analysis says of a network."""

from typing import Any, NamedTuple

from ..network import Network
from ..nodes import Node


class Finding(NamedTuple):
    """A property's value. `reason` says why it is false or unbounded, or with what proviso it is true."""

    value: Any
    reason: str = ""


def box_of(network: Network, node: Node) -> str:
    return f"`{path}`" if (path := network.origins.get(node)) else "it"
