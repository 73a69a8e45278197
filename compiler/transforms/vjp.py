"""A network's forward map with its next state, and the reverse map of that."""

from collections.abc import Sequence
from dataclasses import replace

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


def reverse_network(network: Network, wanted: Sequence[int]) -> Network:
    """The reverse map as a network, whose inputs end with the cotangents. It leaves the state as it is.

    Its outputs are the gradients at the `wanted` positions among the parameters and then the inputs.
    """
    first = len(network.inputs)
    cotangents = [leaf("data", f"cotangent {first + i}", y.type) for i, y in enumerate(network.outputs)]
    variables = [*(variable.value for variable in network.params.values()), *network.inputs]
    wrt, origins = [variables[position] for position in wanted], dict(network.origins)
    found = reverse(zip(network.outputs, cotangents, strict=True), wrt, origins)
    gradients = tuple(found.get(node) or constant(0, node.type) for node in wrt)
    state = {path: replace(piece, next=None) for path, piece in network.state.items()}
    inputs = (*network.inputs, *cotangents)
    return Network(inputs, gradients, network.params, state, origins=origins, schema=network.schema)
