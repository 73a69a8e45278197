"""Nodes and edges with attributes, as NetworkX and the files of graph editors hold them. Attributes become columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .....runtime.checks import plain
from .....runtime.errors import InputError
from .....runtime.serve.columns import Column, Table, folded, split_names
from .....runtime.serve.direction import Links
from ...columns import column_of
from ...dataset import id_texts
from ...source import Options, Source
from .arrays import SPLIT_NAMES
from .contents import Contents

Attributes = dict[Any, Any]
GEPHI_DRAWING = {"x", "y", "size", "r", "g", "b"}
_CYTOSCAPE = {"SUID", "selected", "shared name", "shared interaction"}


class Edge(NamedTuple):
    source: Any
    target: Any
    directed: bool
    attributes: Attributes


class Network:
    """A format adds what it meets, and `source` makes tables of it."""

    def __init__(self, title: str | Path, directed: bool = False) -> None:
        self.title, self.directed, self.contents = str(title), directed, Contents(str(title))
        self.nodes: dict[Any, Attributes] = {}
        self.edges: list[Edge] = []
        self.drawing: set[str] = set()  # attributes of nodes that only say how to draw them
        self.categorical: set[str] = set()  # those whose numbers stand for classes
        self.is_multigraph = False  # parallel edges are meant

    def add_node(self, node: Any, attributes: Attributes) -> None:
        if node is None or node in self.nodes:
            raise InputError(f"{self.title}: " + ("a node has no id" if node is None else f"two nodes are `{node}`"))
        self.nodes[node] = attributes

    def source(self, options: Options) -> Source:
        links, rows = self._links(options), list(self.nodes.values())
        ids = id_texts(list(self.nodes))
        table = attribute_table(self.contents, rows, [f"node {name}" for name in ids])
        columns = (replace(column, enumerated=column.name in self.categorical) for column in table.columns)
        table = replace(table, columns=tuple(columns))
        mask_names = {part: [name for name in names if "mask" in name] for part, names in SPLIT_NAMES.items()}
        masks = {part: column for part, names in mask_names.items() if (column := table.find(*names))}
        split = {part: column.numbers() == 1 for part, column in masks.items()}
        table = self._without_editors(table.without(masks.values()), options, self.drawing)
        return Source(self.title, len(ids), links, ids=ids, node_table=table, split=split, notes=self.contents.notes())

    def _links(self, options: Options) -> Links:
        edges, position = self.edges, {node: i for i, node in enumerate(self.nodes)}
        for edge in edges:
            for end in (end for end in edge[:2] if end not in position):
                problem = "lacks an end" if end is None else f"ends at `{end}`, which is no node"
                raise InputError(f"{self.title}: the edge from `{edge.source}` to `{edge.target}` {problem}")
        kinds = {edge.directed for edge in edges} or {self.directed}
        has_parallels = self.is_multigraph and len({frozenset(edge[:2]) for edge in edges}) < len(edges)
        if len(kinds) > 1 or (has_parallels and options.direction.asked is None):
            both_ways = (edge for edge in edges if not edge.directed and edge.source != edge.target)
            edges, kinds = edges + [Edge(v, u, True, attributes) for u, v, _, attributes in both_ways], {True}
        start, end = (np.array([position[edge[side]] for edge in edges], np.int64) for side in (0, 1))
        weights = {name for edge in edges for name in edge.attributes if str(name).lower() == "weight"}
        rows = [dict.fromkeys(weights, 1) | edge.attributes for edge in edges]
        table = attribute_table(self.contents, rows, [f"edge {edge.source} - {edge.target}" for edge in edges])
        table = self._without_editors(table, options, set())
        return Links(self.title, start, end, directed=kinds.pop(), table=table, weighted_by="weight")

    def _without_editors(self, table: Table, options: Options, drawing: set[str]) -> Table:
        """What an editor adds to the user's attributes is spare: an option may still name it."""
        names, asked = set(table.names), {folded(name) for name in split_names(options.target)}
        reasons = {
            "the drawing": drawing | (GEPHI_DRAWING | {"z"} if names >= GEPHI_DRAWING else set()),
            "Cytoscape's own": _CYTOSCAPE if "SUID" in names else set(),
            "a name": {column.name for column in table.columns if _is_caption(column)},
        }
        for why, own in reasons.items():
            spare = [column for column in table.columns if column.name in own and folded(column.name) not in asked]
            self.contents.leave((column.name for column in spare), why)
            table = table.without(spare)
        return table


def read_networkx(graph: Any, options: Options) -> Source:
    network = Network("the NetworkX graph", graph.is_directed())
    network.is_multigraph, network.contents.parts = graph.is_multigraph(), dict(graph.graph)
    node_default, edge_default = (network.contents.take(f"{kind}_default") or {} for kind in ("node", "edge"))
    network.nodes = {node: node_default | row for node, row in graph.nodes.items()}
    network.edges = [Edge(u, v, network.directed, edge_default | row) for u, v, row in graph.edges(data=True)]
    return network.source(options)


def attribute_table(contents: Contents, rows: list[Attributes], places: list[str]) -> Table:
    """An attribute that holds vectors of one length gives a column for each of their places."""

    def place(row: int) -> str:
        return f"{contents.title}, {places[row]}"

    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [_cell(row.get(name)) for row in rows]
        if not any(isinstance(cell, list | Mapping | set | frozenset) for cell in cells):
            is_numeric = all(cell is None or type(cell) in (int, float) for cell in cells)
            values = np.array([np.nan if cell is None else cell for cell in cells], None if is_numeric else object)
            columns.append(column_of(name, values, place=place))
        elif (matrix := _vectors(cells)) is not None:
            columns += [column_of(f"{name}_{i + 1}", values, place=place) for i, values in enumerate(matrix.T)]
        else:
            contents.leave([str(name)], "neither single values nor vectors of one length")
    return Table(contents.title, len(rows), tuple(columns))


def _cell(value: Any) -> Any:
    """In Python's own types."""
    value = plain(value)
    if isinstance(value, list | tuple):
        return [_cell(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _vectors(cells: list[Any]) -> Any:
    given = [row for row, cell in enumerate(cells) if cell is not None]
    try:
        vectors = np.array([cells[row] for row in given])
    except ValueError:
        return None
    if vectors.dtype.kind not in "biuf" or not vectors.size:
        return None
    matrix = np.full((len(cells), vectors[0].size), np.nan)
    matrix[given] = vectors.reshape(len(given), -1)
    return matrix


def _is_caption(column: Column) -> bool:
    """Editors give each node a text to show, which may look like a number."""
    is_text = folded(column.name) in ("label", "name") and column.words is not None
    return is_text and len(column.coded()[1]) == len(column.values) > 2
