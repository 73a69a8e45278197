"""A network's forward map with its next state, and the reverse map of that."""

from collections.abc import Sequence

from ...ir.dataflow import Dataflow, Outlet, named_outputs
from ...ir.leaves import constant, leaf
from ...ir.network import Network
from ...ir.nodes import Node
from ...ir.reverse import reverse


def next_state(network: Network) -> dict[Outlet, Node]:
    return {Outlet("next", path): variable.next or variable.value for path, variable in network.state.items()}


def program_of(network: Network) -> Dataflow:
    return Dataflow(named_outputs(network.outputs) | next_state(network), network.origins)


def with_gradients(program: Dataflow, network: Network, inputs: Sequence[Node]) -> Dataflow:
    """Adds the reverse map P × A × X × Y → P × X, for these `inputs`, to a program with the network's outputs."""
    outputs = [program.outputs[outlet] for outlet in named_outputs(network.outputs)]
    seeds = [(output, leaf("cotangent", str(i), output.type)) for i, output in enumerate(outputs)]
    wrt, origins = [*(variable.value for variable in network.params.values()), *inputs], dict(program.origins)
    found = reverse(seeds, wrt, origins)
    gradients = {Outlet(node.attrs.role, node.attrs.name): found.get(node) or constant(0, node.type) for node in wrt}
    return Dataflow({**program.outputs, **gradients}, origins)
