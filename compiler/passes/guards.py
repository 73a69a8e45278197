"""Turns each `nonnegative` into an extra output, which the runner checks."""

from ...ir.analysis.dependence import varying
from ...ir.dataflow import Dataflow, Outlet
from ...ir.rows import NONNEGATIVE
from ..dialect.setting import Setting


def extract_guards(program: Dataflow, setting: Setting) -> Dataflow:
    """While training, only the context is checked: a learned value that goes negative shows as a NaN loss."""
    unchecked = varying(program.order) if "data" in setting.fixed_roles else set()
    guards = {
        Outlet("guard", str(i), node.attrs.what): node
        for i, node in enumerate(program.nodes(NONNEGATIVE))
        if node not in unchecked
    }
    with_guards = Dataflow({**program.outputs, **guards}, program.origins)
    return with_guards.rewrite(lambda node, args: args[0] if node.op is NONNEGATIVE else None)
