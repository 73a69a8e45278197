"""A normal form, for proving that two graphs mean the same: equal normal forms have equal values and reverse maps.

The laws of wiring (associativity, units, interchange, discarding a copy) need no rule, because a graph of interned
nodes does not record how it was put together. The rules here are identities of real numbers:

- sums and products are flattened and sorted, as are the operands of other symmetric operations;
- `x @ (U @ V)` is `(x @ U) @ V`;
- a product with a weight moves out of whatever acts linearly on rows, so `M @ (x @ W)` is `(M @ x) @ W`.

No rule cancels a term: `x - x` is NaN wherever `x` is, and `x - detach(x)` has a gradient.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from .build import broadcast_to
from .dataflow import Dataflow, named_outputs
from .features import BROADCAST, RESHAPE, reshape
from .leaves import NOISE, constant, constant_of, role_of
from .nodes import Node, topological
from .pointwise import ADD, EQUAL, MAXIMUM, MINIMUM, MUL, NOT_EQUAL
from .rows import DENSE, GATHER, SPREAD, TOTAL, is_sum
from .sizes import product

# A maximum is not associative in reverse: three tied operands would get different shares.
_SYMMETRIC = (MAXIMUM, MINIMUM, EQUAL, NOT_EQUAL)
# Moving longer runs of weights would take quadratic time. Leaving them loses proofs, never soundness.
_LONGEST_RUN = 32


def normalise(*sides: Sequence[Node]) -> list[list[Node]]:
    """The normal form of each side's nodes. Forms can be compared only if they come from one call."""
    order = _Order()
    return [_normalise(side, order) for side in sides]


def row_scalar(node: Node) -> Node | None:
    """The one number that `node` repeats along each row, if it is plain that it does."""
    if (value := constant_of(node)) is not None:
        return constant(value, node.type.shaped())
    while node.op in (BROADCAST, RESHAPE):
        node = node.args[0]
    return reshape(node, ()) if product(node.type.shape) == 1 else None


class _Order:
    """A total order on nodes that looks at wiring first, and only then at which parameter or noise is which."""

    def __init__(self) -> None:
        self._wirings: dict[Any, int] = {}
        self._ranks: dict[Node, tuple[int, int]] = {}

    def sorted(self, nodes: Sequence[Node]) -> list[Node]:
        for node in topological(nodes, self._ranks):
            nameless = node.op is NOISE or role_of(node) in ("param", "state")
            key = (node.op, node.type if nameless else node.attrs, *(self._ranks[arg][0] for arg in node.args))
            self._ranks[node] = (self._wirings.setdefault(key, len(self._wirings)), len(self._ranks))
        return sorted(nodes, key=self._ranks.__getitem__)


def _normalise(roots: Sequence[Node], order: _Order) -> list[Node]:
    program = Dataflow(named_outputs(roots))

    def is_inner(node: Node) -> bool:
        """Whether this is part of a larger sum or product and of nothing else."""
        users = program.users[node]
        alone = len(users) == 1 and node not in program.results and users[0].args.count(node) == 1
        return node.op in (ADD, MUL) and alone and users[0].op is node.op

    new: dict[Node, Node] = {}
    for node in program.order:
        if is_inner(node):
            continue
        args, pending = [], list(reversed(node.args))
        while pending:
            if (arg := pending.pop()) in new:
                args.append(new[arg])
            else:
                pending.extend(reversed(arg.args))
        new[node] = _rebuilt(node, args, order)
    return [new[root] for root in roots]


def _rebuilt(node: Node, args: list[Node], order: _Order) -> Node:
    if node.op is MUL:
        return _product(args, order)
    if node.op is ADD or node.op in _SYMMETRIC:
        return reduce(node.op, order.sorted(args))
    if node.op is DENSE:
        first, others = _split_weights(args[1])
        return reduce(DENSE, [first, *others], args[0])
    if node.op in (GATHER, SPREAD, TOTAL) or is_sum(node):
        x, weights = _split_weights(args[0])
        return reduce(DENSE, weights, node.with_args([x]))
    return node.with_args(args)


def _product(factors: list[Node], order: _Order) -> Node:
    dense = [factor for factor in factors if factor.op is DENSE]
    scalars = [scalar for factor in factors if factor.op is not DENSE and (scalar := row_scalar(factor))]
    if len(dense) != 1 or len(scalars) != len(factors) - 1:
        return reduce(MUL, order.sorted(factors))
    x, weights = _split_weights(dense[0])
    scaled = reduce(MUL, order.sorted([x, *(broadcast_to(scalar, x.type) for scalar in scalars)]))
    return reduce(DENSE, weights, scaled)


def _split_weights(node: Node) -> tuple[Node, list[Node]]:
    """`x @ U @ V` as `x, [U, V]`."""
    weights: list[Node] = []
    while node.op is DENSE and len(weights) < _LONGEST_RUN:
        node, weight = node.args
        weights.append(weight)
    return node, weights[::-1]
