"""Rows under the user's own ids, for messages."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir.types import GRAPHS, NODES, Axis, NodeType, is_nodes
from ...runtime.errors import printable
from ...runtime.graph import Graph
from ...runtime.plan import Negative
from ..data.dataset import Data


def row_name(data: Data, graph: Graph, axis: Axis, row: int) -> str:
    """`graph` has the data's nodes, and the relation that `axis` may lie on."""
    if axis == GRAPHS:
        return f"graph {_quoted(row if data.graph_ids is None else data.graph_ids[row])}"
    if is_nodes(axis):
        node = graph.nodes_of(axis.name)[row] if isinstance(axis, NodeType) else row
        return _node(data, node) if graph.types else f"node {_node(data, node)}"
    source, target, _ = graph.relation(axis.relation)
    return f"the edge from {_node(data, source[row])} to {_node(data, target[row])}"


@contextmanager
def nodes_named(data: Data) -> Iterator[None]:
    """For work on the whole graph, whose errors give a node's row."""
    try:
        yield
    except Negative as error:
        guard, row, value = error.args
        if guard.row != NODES.noun:
            raise
        raise Negative(guard, _node(data, row), value) from None


def _node(data: Data, row: int) -> str:
    name, sizes = str(row) if data.ids is None else _quoted(data.ids[row]), data.graph.graph_sizes
    if (types := data.node_type_names()) is not None:
        name = f"{types[row]} {_quoted(data.node_names()[row])}"
    if data.ids is None or len(sizes) == 1:
        return name
    return f"{name} of {row_name(data, data.graph, GRAPHS, int(sizes.cumsum().searchsorted(row, 'right')))}"


def _quoted(name: object) -> str:
    return f"`{printable(str(name))}`"
