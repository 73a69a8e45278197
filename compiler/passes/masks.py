"""Reads the reverse map's masks from activations, which are kept anyway, and not from what came before them.

After `relu`, and after dropout of that, a value is positive exactly where a gradient passes. So the reverse map
needs neither the value before the activation nor the noise, and each layer keeps one array in place of two.
"""

from collections.abc import Sequence

from ...ir.dataflow import Dataflow
from ...ir.features import TRANSPOSE
from ...ir.leaves import constant_of
from ...ir.nodes import Node, topological
from ...ir.pointwise import LESS, LESS_EQUAL, MUL, WHERE, like
from ...ir.rows import DENSE
from ...runtime.key import PlanKey
from ..dialect.axes import is_edge_like
from ..dialect.primitives import DENSE_WHERE
from ..dialect.zeros import has_zeros, is_wide, may_skip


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


def masked_products(program: Dataflow, key: PlanKey) -> Dataflow:
    """A product that only a mask reads is told which of its numbers that mask lets through."""
    witnesses: dict[Node, Node] = {}
    for node in program.nodes(WHERE) if key.optimisations.fuse else ():
        if (value := _passed_if_positive(node)) is None or is_edge_like(node.type.rows) or not node.type.rows:
            continue
        witness, product = node.args[0].args[node.args[0].op is LESS], (_scaled(value) or (value,))[0]
        is_private = program.used_once(value) and program.used_once(product) and len(node.type.shape) == 1
        if product.op is DENSE and is_private and is_wide(product) and has_zeros(witness) and not may_skip(product):
            witnesses[product] = witness

    images: dict[Node, Node] = {}
    for node in topological([*witnesses.values(), *program.outputs.values()]):
        args = [images[arg] for arg in node.args]
        is_told = node in witnesses and witnesses[node] in images
        images[node] = (
            DENSE_WHERE(*args, TRANSPOSE(args[1]), images[witnesses[node]]) if is_told else node.with_args(args)
        )
    return program.becomes(images)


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
