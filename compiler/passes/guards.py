"""Turns each `nonnegative` into an extra output, which the runner checks."""

from ...ir.analysis.dependence import varying
from ...ir.dataflow import Dataflow, Outlet
from ...ir.rows import NONNEGATIVE
from ...runtime.key import PlanKey


def extract_guards(program: Dataflow, key: PlanKey) -> Dataflow:
    """While training, only the context is checked: a learned value that goes negative shows as a NaN loss."""
    unchecked = varying(program.order) if key.fixed_inputs else set()
    guards = {
        Outlet("guard", str(i), node.attrs.what): node
        for i, node in enumerate(program.nodes(NONNEGATIVE))
        if node not in unchecked
    }
    with_guards = Dataflow({**program.outputs, **guards}, program.origins)
    return with_guards.rewrite(lambda node, args: args[0] if node.op is NONNEGATIVE else None)
