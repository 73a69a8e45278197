"""GraphML files and NetworkX graphs, whose attributes become columns."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from .....runtime.errors import optional
from .....runtime.serve.columns import Table
from .....runtime.serve.direction import Links
from ...columns import column_of
from ...source import Options, Source, reading


def read_graphml(path: Path, options: Options) -> Source:
    networkx = optional("networkx", "graphml", "reading GraphML")
    with reading(path, "GraphML", ParseError, networkx.NetworkXError, LookupError):
        return read_networkx(networkx.read_graphml(path), str(path))


def read_networkx(graph: Any, title: str = "the NetworkX graph") -> Source:
    position = {node: i for i, node in enumerate(graph.nodes)}
    listed = list(graph.edges(data=True))
    start, end = (np.array([position[edge[side]] for edge in listed], np.int64) for side in (0, 1))
    edge_defaults = graph.graph.get("edge_default", {})
    if any("weight" in attributes for *_, attributes in listed):
        edge_defaults = {"weight": 1, **edge_defaults}
    edge_rows = [(f"edge {u} - {v}", {**edge_defaults, **attributes}) for u, v, attributes in listed]
    node_rows = [(f"node {node}", {**graph.graph.get("node_default", {}), **row}) for node, row in graph.nodes.items()]
    links = Links(title, start, end, directed=graph.is_directed(), table=_table(title, edge_rows), weighted_by="weight")
    ids = np.array([str(node) for node in position], object)
    return Source(title, len(ids), links, ids=ids, node_table=_table(title, node_rows))


def _table(title: str, rows: list[tuple[str, dict[Any, Any]]]) -> Table:
    """An attribute that holds a vector gives a column for each of its places."""
    flat = [
        {key: cell for name, value in attributes.items() for key, cell in _cells(name, value)} for _, attributes in rows
    ]
    columns = []
    for name in dict.fromkeys(name for row in flat for name in row):
        cells = [row.get(name, np.nan) for row in flat]
        values = np.array(cells, object if any(isinstance(cell, str | bool) for cell in cells) else None)
        columns.append(column_of(name, values, place=lambda row: f"{title}, {rows[row][0]}"))
    return Table(title, len(rows), tuple(columns))


def _cells(name: Any, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list | tuple | np.ndarray):
        return [(f"{name}_{i + 1}", cell) for i, cell in enumerate(np.ravel(value).tolist())]
    return [] if isinstance(value, dict | set) else [(str(name), value)]
