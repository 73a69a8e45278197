"""Sorts the operand of every segment by the row that it goes to, so that no kernel scatters.

A value that is cheap to repeat is computed again in the new order; any other is read through a permutation.
"""

from ...ir.dataflow import Dataflow
from ...ir.nodes import Node, topological
from ...ir.rows import GATHER, SEGMENT, segment
from ...ir.types import Axis
from ...runtime.key import PlanKey
from ..dialect.axes import grouped
from ..dialect.primitives import select_rows, varying_between_calls, with_rows
from ..schedule.recompute import recomputed


def group(program: Dataflow, key: PlanKey) -> Dataflow:
    repeatable = recomputed(program, varying_between_calls(program, key), key)
    new: dict[Node, Node] = {}

    def reordered(value: Node, axis: Axis) -> Node:
        moved: dict[Node, Node] = {}
        for node in topological([value], _Outside(repeatable, value)):
            moved[node] = with_rows(node, axis, [fetch(moved, node, arg, axis) for arg in node.args])
        return moved.get(value) or select_rows(new[value], axis)

    def fetch(moved: dict[Node, Node], node: Node, arg: Node, axis: Axis) -> Node:
        if node.op is GATHER or not arg.type.rows:
            return new[arg]
        return moved.get(arg) or select_rows(new[arg], axis)

    for node in program.order:
        if node.op is SEGMENT and (axis := grouped(node.attrs.by)) != node.args[0].rows:
            new[node] = segment(node.attrs.kind, node.attrs.by.between(axis), reordered(node.args[0], axis))
        else:
            new[node] = node.with_args([new[arg] for arg in node.args])
    return program.becomes(new)


class _Outside:
    """The nodes at which moving a value stops."""

    def __init__(self, repeatable: set[Node], value: Node) -> None:
        self._repeatable, self._rows = repeatable, value.rows

    def __contains__(self, node: object) -> bool:
        return not (
            isinstance(node, Node) and node.type.rows == self._rows and (node in self._repeatable or node.op is GATHER)
        )
