"""The reverse derivative, as a map from IR to IR."""

from collections.abc import Iterable, Mapping, Sequence

from .dataflow import credit
from .nodes import Node, dependents, topological
from .pointwise import ADD, LESS, LESS_EQUAL, MUL, MUL_UNLESS_ZERO, UNLESS_ZERO, WHERE, like

# The branches of `where`, as (condition, operand's position), outside of which a cotangent is 0.
Mask = frozenset[tuple[Node, int]]


def reverse(
    seeds: Iterable[tuple[Node, Node]], wrt: Sequence[Node], origins: dict[Node, str] | None = None
) -> dict[Node, Node]:
    """The cotangent of each node of `wrt` that a gradient reaches, given (output, cotangent) pairs.

    Contexts get no gradient because nobody lists them. The new nodes are entered in `origins`.
    """
    seeds = list(seeds)
    order = topological(output for output, _ in seeds)
    wanted = set(wrt)
    active = dependents(order, wanted.__contains__)
    cotangents: dict[Node, Node] = {}
    masks: dict[Node, Mask] = {}

    def contribute(node: Node, g: Node, mask: Mask) -> None:
        if node in cotangents:
            g, mask = ADD(cotangents[node], g), _either(masks[node], mask)
        cotangents[node], masks[node] = g, mask

    for output, g in seeds:
        contribute(output, g, frozenset())
    for node in reversed(order):
        if node not in cotangents or node not in active or node.op.reverse is None:
            continue
        parts = node.op.reverse(node, cotangents[node], MUL_UNLESS_ZERO if masks[node] else MUL)
        for position, (arg, part) in enumerate(zip(node.args, parts, strict=True)):
            if part is not None and arg in active:
                contribute(arg, part, masks[node] | _branch(node, position))
                if origins is not None:
                    credit(origins, part, _reversed_origin(origins, node))
    return {node: cotangents[node] for node in wrt if node in cotangents}


def _reversed_origin(origins: Mapping[Node, str], node: Node) -> str:
    return f"reverse {origins[node]}" if origins.get(node) else ""


def _branch(node: Node, position: int) -> Mask:
    """The mask that `node` puts on an operand, if it may be there to hide an infinity or a NaN.

    A coin (dropout) hides nothing on purpose, and neither does a threshold on the branch itself (`relu`).
    """
    if node.op in UNLESS_ZERO and position:
        return frozenset({(node, position)})
    if node.op is not WHERE:
        return frozenset()
    condition, branch = node.args[0], node.args[position]
    if condition.op in (LESS, LESS_EQUAL):
        is_coin = any(side.op.random for side in condition.args)
        is_threshold = set(condition.args) == {branch, like(branch, 0)} and like(branch, 0) in node.args[1:]
        if is_coin or is_threshold:
            return frozenset()
    return frozenset({(condition, position)})


def _either(a: Mask, b: Mask) -> Mask:
    """The mask of a sum. What both branches of one `where` use is not hidden by it."""
    if not a or not b:
        return frozenset()
    both_sides = len(a ^ b) == 2 and len({condition for condition, _ in a ^ b}) == 1
    return a & b if both_sides else a | b
