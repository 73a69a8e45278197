"""Cuts a step into stages, so that several processes can take it together, each on its share of the rows.

Rows meet only in totals: the loss's mean, a weight's gradient, a batch's statistics. Each total becomes a result of
one stage and an input of the next, and is added up across the processes in between. Then every value without rows is
what one process would have found for the whole batch.
"""

from collections.abc import Sequence

from ...ir.dataflow import Dataflow, Outlet
from ...ir.leaves import leaf
from ...ir.nodes import Node
from ...ir.rows import OUTER_SUM, SEGMENT, TOTAL
from ...runtime.plan import CALL
from ..dialect.axes import Fixed


def cut_at_totals(program: Dataflow) -> tuple[Dataflow, dict[Outlet, int]]:
    """The program with a further output for each total, and the stage of every output.

    A total waits for the last exchange that is soon enough, so that there are few exchanges.
    """
    later: dict[Node, int] = dict.fromkeys(program.order, 0)  # how many exchanges must follow a node's own
    operands = {outlet: node for outlet, node in program.outputs.items() if outlet.role == "operand"}
    held = {leaf("operand", outlet.name, node.type): [node] for outlet, node in operands.items()}
    for node in reversed(program.order):
        for arg in (*node.needs, *held.get(node, ())):
            later[arg] = max(later[arg], later[node] + _adds_up_rows(node))
    last = CALL + max(later.values())
    shares: dict[Outlet, Node] = {}
    stages = dict.fromkeys(program.outputs, last) | {outlet: last - later[node] for outlet, node in operands.items()}

    def cut(node: Node, args: Sequence[Node]) -> Node | None:
        if not _adds_up_rows(node):
            return None
        share = Outlet("share", str(len(shares)))
        shares[share], stages[share] = node.with_args(args), last - later[node] - 1
        return leaf("share", share.name, node.type)

    rest = program.rewrite(cut)
    return Dataflow({**rest.outputs, **shares}, rest.origins), stages


def _adds_up_rows(node: Node) -> bool:
    """A sparse input's gradient is a sum by column, into the rows of a parameter."""
    return node.op in (TOTAL, OUTER_SUM, SEGMENT) and _has_data_rows(node.args[0]) and not _has_data_rows(node)


def _has_data_rows(node: Node) -> bool:
    return node.type.rows is not None and not isinstance(node.rows, Fixed)
