"""Cuts a link predictor in two, so that nodes are encoded once and any pairs can then be scored.

If the score is a sum of products of what the source gives and what the target gives, the decoder gives those two
vectors in place of the score, and many pairs take one dense product.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...ir.build import pointwise, reduce_last
from ...ir.features import CONCAT, REDUCE, RESHAPE, TRANSPOSE, broadcast, reshape
from ...ir.leaves import constant, constant_of, role_of
from ...ir.network import Network
from ...ir.nodes import Node, dependents, substitution, topological
from ...ir.pointwise import ADD, DIV, MUL, NEG, SUB, like
from ...ir.rows import DENSE, GATHER, SPREAD, gather, map_of, spread
from ...ir.types import NODES, Dst, Src, Type
from ...runtime.errors import InputError
from .portions import stand_in


class Halves(NamedTuple):
    """The `decoder` takes the `encoder`'s outputs, which have a row for each node. It has two outputs if bilinear."""

    encoder: Network
    decoder: Network


class _NotBilinear(Exception):
    pass


def halves(network: Network) -> Halves:
    score = network.outputs[0]
    pairs, order = score.rows, topological([score])
    on_pairs = dependents(order, lambda node: node.type.rows is not None and node.rows.relation == pairs.relation)
    if far := next((node for node in order if node in on_pairs and node.type.rows != pairs), None):
        box = f"`{path}`" if (path := network.origins.get(far)) else "it"
        raise InputError(f"this model cannot rank: {box} makes a pair's score depend on the other pairs")
    of_graph = dependents(order, lambda node: node.type.rows is not None or role_of(node) in ("data", "context"))
    inputs: dict[Node, Node] = {}
    cuts: dict[Node, Node] = {}

    def encoded(value: Node) -> Node:
        return inputs.setdefault(value, stand_in(len(inputs), value.type))

    for node in (node for node in order if node.type.rows == pairs):
        if node.op is GATHER:
            cuts[node] = gather(node.attrs.by, encoded(node.args[0]))
        elif node.op is SPREAD and node.args[0] in of_graph:
            cuts[node] = gather(Src(pairs, NODES), encoded(spread(node.args[0], NODES)))
        elif any(not arg.type.rows and arg in of_graph for arg in node.args) or role_of(node) == "data":
            raise InputError("this model cannot rank: its decoder takes a matrix from the data, or data on pairs")
    score = substitution([score], cuts)[score]
    score = reshape(score, ()) if score.type.width == 1 else _second_less_first(score)
    decoder = Network(tuple(inputs.values()), _factors(score), network.params, network.state)
    return Halves(replace(network, outputs=tuple(inputs)), decoder)


def _second_less_first(logits: Node) -> Node:
    signs = CONCAT(*(constant(sign, Type(None, (1,))) for sign in (-1, 1)))
    return reduce_last("sum", pointwise("mul", reshape(logits, (2,)), signs))


def _factors(score: Node) -> tuple[Node, ...]:
    """Two vectors whose inner product is the score, of which only the second reads the target; or else the score."""
    order = topological([score])
    of_target = dependents(order, lambda node: isinstance(map_of(node), Dst))
    of_source = dependents(order, lambda node: isinstance(map_of(node), Src) or role_of(node) == "context")

    def terms(x: Node, left: Node, right: Node) -> Iterator[tuple[Node, Node]]:
        """Pairs whose inner products add up to the sum of all entries of `x * left * right`."""
        one_sided = [arg not in of_target or arg not in of_source for arg in x.args]
        if x not in of_target or x not in of_source:
            yield (left, MUL(right, x)) if x in of_target else (MUL(left, x), right)
        elif x.op in (ADD, SUB, NEG):
            for i, arg in enumerate(x.args, 1):
                yield from terms(arg, NEG(left) if x.op is not ADD and i == len(x.args) else left, right)
        elif x.op is MUL and any(one_sided):
            factor, rest = x.args if one_sided[0] else x.args[::-1]
            yield from terms(rest, *next(terms(factor, left, right)))
        elif x.op is DIV and one_sided[1]:
            rest, by = x.args
            yield from terms(rest, *((left, DIV(right, by)) if by in of_target else (DIV(left, by), right)))
        elif x.op is RESHAPE or (x.op is REDUCE and x.attrs.kind == "sum"):
            widened = reshape if x.op is RESHAPE else broadcast
            yield from terms(x.args[0], *(widened(side, x.args[0].type.shape) for side in (left, right)))
        elif x.op is DENSE and constant_of(right) == 1:
            yield from terms(x.args[0], DENSE(left, TRANSPOSE(x.args[1])), like(x.args[0], 1))
        else:
            raise _NotBilinear

    try:
        sides = zip(*terms(score, like(score, 1), like(score, 1)), strict=True)
    except _NotBilinear:
        return (score,)
    return tuple(CONCAT(*(reshape(part, (part.type.width,)) for part in side)) for side in sides)
