"""Turns each `nonnegative` into an extra output, which the runner checks."""

from paralang.compiler.options import CONTEXT_ROLES, Setting, varying
from paralang.ir.program import Program
from paralang.ir.rows import NONNEGATIVE

GUARD = "guard "
_ROW_NAMES = {"n": "node", "edges": "edge", "graphs": "graph"}


def extract_guards(program: Program, setting: Setting) -> Program:
    """While training, only the context is checked: a learned value that goes negative shows as a NaN loss."""
    unchecked = varying(program, CONTEXT_ROLES) if "data" in setting.fixed_roles else set()
    guards = {
        f"{GUARD}{i} {_ROW_NAMES[node.rows.kind] if node.type.rows else 'entry'} {node.attrs[0]}": node
        for i, node in enumerate(program.nodes(NONNEGATIVE))
        if node not in unchecked
    }
    with_guards = Program({**program.outputs, **guards}, program.origins)
    return with_guards.rewrite(lambda node, args: args[0] if node.op is NONNEGATIVE else None)
