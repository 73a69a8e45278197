"""Which values change from one call to the next."""

from collections.abc import Collection, Sequence

from ..leaves import INPUT
from ..nodes import Node, dependents

CONTEXT_ROLES = frozenset({"context", "weights"})


def varying(order: Sequence[Node], fixed_roles: Collection[str] = (*CONTEXT_ROLES, "fixed operand")) -> set[Node]:
    """The nodes of a topological order that read noise, or an input whose role is not fixed."""
    return dependents(order, lambda node: node.op.random or (node.op is INPUT and node.attrs.role not in fixed_roles))
