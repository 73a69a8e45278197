"""The paper's Proposition 1: a context, which gets no gradient, becomes a local parameter, which does."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from ...ir.analysis.dependence import CONTEXT_ROLES
from ...ir.dataflow import Dataflow, Outlet, named_outputs
from ...ir.leaves import INPUT, constant, leaf, name_of, role_of
from ...ir.network import Network, Variable
from ...ir.nodes import Node
from .vjp import program_of


def local_path(context: str) -> str:
    """No path of a program holds a space."""
    return f"context {context}"


def computing(network: Network, program: Dataflow, params: Mapping[str, Variable]) -> Network:
    """The network with these parameters whose `program_of` is `program`."""
    outputs = tuple(program.outputs[name] for name in named_outputs(network.outputs))
    state = {path: replace(each, next=program.outputs[Outlet("next", path)]) for path, each in network.state.items()}
    return Network(network.inputs, outputs, params, state, origins=program.origins, schema=network.schema)


def contexts_of(network: Network) -> dict[str, Node]:
    """The arrays, and the weights of the relations, that a network reads from its graph."""
    return {name_of(node): node for node in program_of(network).nodes(INPUT) if role_of(node) in CONTEXT_ROLES}


def localised(network: Network, contexts: Collection[Node]) -> Network:
    """The network that takes these leaves as further parameters, each at its `local_path`."""
    local = {node: leaf("param", local_path(name_of(node)), node.type) for node in contexts}
    params = {name_of(node): Variable(node, constant(0, node.type)) for node in local.values()}
    return computing(network, program_of(network).substitute(local), {**network.params, **params})
