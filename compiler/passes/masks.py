"""Reads the reverse map's masks from activations, which are kept anyway, and not from what came before them.

After `relu`, and after dropout of that, a value is positive exactly where a gradient passes. So the reverse map
needs neither the value before the activation nor the noise, and each layer keeps one array in place of two.
"""

from collections.abc import Sequence

from ...ir.dataflow import Dataflow
from ...ir.leaves import constant_of
from ...ir.nodes import Node
from ...ir.pointwise import LESS, LESS_EQUAL, MUL, WHERE, like
from ...runtime.key import PlanKey


def masks_from_activations(program: Dataflow, key: PlanKey) -> Dataflow:
    if not key.optimisations.fuse:
        return program
    rectified: dict[Node, Node] = {}  # by the test of its input
    dropped: dict[tuple[Node, Node], Node] = {}  # by the coin and the rectified value

    def rule(old: Node, args: Sequence[Node]) -> Node | None:
        node = old.with_args(args)
        if node.op is not WHERE:
            return node
        test, value = node.args[0], _passed_if_positive(node)
        if value is None:
            if (kept := _kept_by_coin(node)) and (scaled := _scaled(kept)):
                dropped[test, scaled[0]] = node
            return node
        if value in test.args and test not in rectified:
            rectified[test] = node
            return node
        if test not in rectified:
            return node
        witness, (inner, factor) = rectified[test], _scaled(value) or (value, like(value, 1))
        if (gradient := _kept_by_coin(inner)) and (inner.args[0], witness) in dropped:
            witness, value = dropped[inner.args[0], witness], MUL(gradient, factor)
        zero = like(node, 0)
        return (
            WHERE(LESS(zero, witness), value, zero)
            if test.op is LESS
            else WHERE(LESS_EQUAL(witness, zero), zero, value)
        )

    return program.rewrite(rule)


def _passed_if_positive(node: Node) -> Node | None:
    """The `v` of `where(x > 0, v, 0)` or of `where(x <= 0, 0, v)`."""
    test, taken, other = node.args
    if test.op is LESS and constant_of(test.args[0]) == 0 == constant_of(other):
        return taken
    return other if test.op is LESS_EQUAL and constant_of(test.args[1]) == 0 == constant_of(taken) else None


def _kept_by_coin(node: Node) -> Node | None:
    """The `v` of `where(a test of noise, v, 0)`."""
    is_coin = node.op is WHERE and any(side.op.random for side in node.args[0].args)
    return node.args[1] if is_coin and constant_of(node.args[2]) == 0 else None


def _scaled(node: Node) -> tuple[Node, Node] | None:
    """A value and a factor of at least 1, which keeps its sign and cannot round it to 0."""
    return (node.args[0], node.args[1]) if node.op is MUL and (constant_of(node.args[1]) or 0) >= 1 else None
