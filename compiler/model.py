"""A network as a `CompiledModel`: which program each of its calls runs."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..ir.dataflow import Dataflow, Outlet, named_outputs
from ..ir.leaves import constant, leaf, name_of
from ..ir.network import Network
from ..ir.nodes import Node
from ..ir.reverse import reverse
from ..runtime.errors import InputError, optional
from ..runtime.graph import Graph
from ..runtime.model import CompiledModel, Signature, Variant
from ..runtime.plan import PULLBACK
from .cpu.cache import load
from .dialect.setting import ALL, Optimisations, Setting
from .pipeline import lower, optimise_forward
from .schedule.assemble import Compiled


class Model(CompiledModel):
    """`network` gives the network for a value of `training`. Each plan is compiled when a call first needs it."""

    def __init__(
        self,
        network: Callable[[bool], Network],
        dtype: DTypeLike = "float32",
        optimisations: Optimisations = ALL,
    ) -> None:
        network_for, name = cache(network), checked_dtype(dtype)

        def plan_for(variant: Variant) -> Compiled:
            return compile_variant(network_for(variant.training), variant, name, optimisations)

        self.network, self.plan_for = network_for, plan_for
        super().__init__(_signature(network_for(False)), name, lambda variant: load(plan_for(variant)))

    def to_torch(self, params: Mapping[str, Any] | None = None, graph: Graph | None = None) -> Any:
        """A `torch.nn.Module` that shares the memory of `params`, or has fresh ones as `init` gives for `graph`."""
        optional("torch", "torch", "to_torch")
        from ..export.torch_module import TorchModule

        return TorchModule(self, params, graph)


def checked_dtype(dtype: DTypeLike) -> str:
    for name in ("float32", "float64"):
        if dtype in (name, getattr(np, name)):
            return name
    raise InputError(f"dtype must be float32 or float64, not {dtype!r}")


def compile_variant(network: Network, variant: Variant, dtype: str, optimisations: Optimisations) -> Compiled:
    setting = Setting(dtype, optimisations, variant.kind.startswith("vjp"), sparse=variant.sparse)
    if variant.kind == "init":
        outputs = {
            Outlet("next", path): variable.initial for path, variable in {**network.params, **network.state}.items()
        }
    else:
        outputs = named_outputs(network.outputs) | (next_state(network) if setting.differentiated else {})
    program = optimise_forward(Dataflow(outputs, network.origins), setting)
    if not setting.differentiated:
        return lower(program, setting)
    both = with_gradients(program, network, of_inputs=variant.kind == "vjp")
    return lower(both, setting, dict.fromkeys(both.outputs.keys() - program.outputs.keys(), PULLBACK), last=PULLBACK)


def next_state(network: Network) -> dict[Outlet, Node]:
    return {Outlet("next", path): variable.next or variable.value for path, variable in network.state.items()}


def with_gradients(program: Dataflow, network: Network, of_inputs: bool = True) -> Dataflow:
    """Adds the reverse map P × A × X × Y → P × X to a program that has the network's `named_outputs`."""
    outputs = [program.outputs[name] for name in named_outputs(network.outputs)]
    seeds = [(output, leaf("cotangent", str(i), output.type)) for i, output in enumerate(outputs)]
    wrt = [*(variable.value for variable in network.params.values()), *(network.inputs if of_inputs else ())]
    origins = dict(program.origins)
    found = reverse(seeds, wrt, origins)
    gradients = {Outlet(node.attrs.role, node.attrs.name): found.get(node) or constant(0, node.type) for node in wrt}
    return Dataflow({**program.outputs, **gradients}, origins)


def _signature(network: Network) -> Signature:
    variables = {**network.params, **network.state}
    return Signature(
        tuple(map(name_of, network.inputs)),
        len(network.outputs),
        tuple(network.params),
        tuple(network.state),
        tuple(path for path, variable in variables.items() if variable.value.type.rows),
    )
