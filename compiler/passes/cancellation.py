"""Finds the sums in which digits may cancel exactly.

Two map coordinates near 5,000,000 have an exact difference, and their products with a weight have lost it. If either
operand has been rounded already, as the result of a layer has, then rounding both once more makes nothing worse.
"""

from collections.abc import Collection, Sequence

from ...ir.features import BROADCAST, CONCAT
from ...ir.leaves import CONSTANT, constant_of, name_of, role_of
from ...ir.nodes import Node, topological
from ...ir.pointwise import (
    ADD,
    DIV,
    EQUAL,
    FLOOR,
    FLOOR_DIV,
    LESS,
    LESS_EQUAL,
    MAXIMUM,
    MINIMUM,
    MUL,
    NEG,
    NOT_EQUAL,
    SUB,
    WHERE,
)
from ...ir.rows import GATHER, is_sum
from ...ir.schema import joined_types
from ..dialect.axes import is_edge_like

_ROUNDING = {
    "dense",
    "outer_sum",
    "hash",
    "noise",
    "exp",
    "log",
    "sqrt",
    "pow",
    "tanh",
    "erf",
    "sin",
    "cos",
    "atan2",
    "softplus",
}


def exact_differences(order: Sequence[Node], well_spread: Collection[str]) -> set[Node]:
    """Sums and differences of values that may both be exact, unless all their terms are one value's, with one sign.

    Differences between rows of the inputs that are `well_spread` are left out too.
    """
    rounded: set[Node] = set()
    sources: dict[Node, Node | None] = {}  # the value whose rows a node adds up, with factors that are not negative
    found = set()
    for node in order:
        if _is_rounded(node, rounded):
            rounded.add(node)
        elif node.op is ADD and joined_types(node):
            sources[node] = None
        elif node.op in (ADD, SUB):
            source, other = (sources.get(arg, arg) for arg in node.args)
            is_spread = source and role_of(source) == "data" and name_of(source) in well_spread
            if source is None or source is not other or (node.op is SUB and not is_spread):
                found.add(node)
            sources[node] = source if node.op is ADD and node not in found else None
        elif node.op is GATHER or is_sum(node):
            sources[node] = sources.get(node.args[0], node.args[0])
        elif node.op in (MUL, DIV) and (factor := _factor(node)):
            scaled = node.args[node.args[0] is factor]
            sources[node] = None if _may_flip(factor) else sources.get(scaled, scaled)
    return found


def scaled_differences(order: Sequence[Node]) -> set[Node]:
    """Differences on edges times a number for each edge. On a loop the first is 0, and the second may be vast."""
    differences: set[Node] = set()
    found = set()
    for node in (node for node in order if is_edge_like(node.type.rows)):
        if node.op in (SUB, NEG) or (node.op in (ADD, MUL, DIV, CONCAT) and not differences.isdisjoint(node.args)):
            differences.add(node)
            if node.op in (MUL, DIV) and not any(arg.op is CONSTANT for arg in node.args):
                found.add(node)
    return found


def _is_rounded(node: Node, rounded: set[Node]) -> bool:
    if node.op.name in _ROUNDING or role_of(node) == "param" or (node.op is DIV and node.args[1].op is not CONSTANT):
        return True
    if node.op in (WHERE, MAXIMUM, MINIMUM, CONCAT):  # each number is one operand's, as it is
        chosen = [arg for arg in node.args[node.op is WHERE :] if arg.op is not CONSTANT]
        return bool(chosen) and rounded.issuperset(chosen)
    is_whole = node.op in (FLOOR, FLOOR_DIV, LESS, LESS_EQUAL, EQUAL, NOT_EQUAL)
    return not is_whole and not rounded.isdisjoint(node.args)


def _factor(node: Node) -> Node | None:
    return next((arg for arg in node.args[::-1] if arg.op in (CONSTANT, BROADCAST)), None)


def _may_flip(factor: Node) -> bool:
    return any(part.op in (NEG, SUB) or (constant_of(part) or 0) < 0 for part in topological([factor]))
