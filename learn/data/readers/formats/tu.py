"""A folder of the TU Dortmund collection: many graphs, numbered from 1, in files named `NAME_part.txt`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from .....ir.types import GRAPHS
from .....runtime.errors import InputError
from .....runtime.serve.columns import Column, Table
from .....runtime.serve.direction import Links
from .....runtime.serve.pieces import Store
from ...dataset import numbered_ids
from ...source import Options, Source
from ..parsing.delimited import read_numbers
from .contents import Contents


def read_tu(edge_file: Path, options: Options) -> Source:
    prefix, store = edge_file.name.removesuffix("A.txt"), options.store

    contents = Contents(str(edge_file.parent), {file.name: file for file in edge_file.parent.glob(f"{prefix}*.txt")})
    contents.take(edge_file.name)

    def part(name: str) -> Path:
        contents.take(f"{prefix}{name}.txt")
        return edge_file.with_name(f"{prefix}{name}.txt")

    owner = read_numbers(part("graph_indicator"), "int64", store)[:, 0] - 1
    if not len(owner) or owner[0] < 0 or (np.diff(owner) < 0).any() or owner[-1] > 2 * len(owner):
        raise InputError(f"{part('graph_indicator')} must number the graphs from 1, in order")
    sizes, ends = np.bincount(owner), read_numbers(edge_file, "int64", store, width=2) - 1
    if (outside := ((ends < 0) | (ends >= len(owner))).any(axis=1)).any():
        raise InputError(f"{edge_file}:{outside.argmax() + 1}: nodes are numbered from 1 to {len(owner)}")
    if (crossing := owner[ends[:, 0]] != owner[ends[:, 1]]).any():
        raise InputError(f"{edge_file}:{crossing.argmax() + 1}: this edge joins two different graphs")

    def table(kind: str, rows: int) -> Table:
        labels = _columns(part(f"{kind}_labels"), f"{kind}_label", rows, enumerated=True, store=store)
        attributes = _columns(part(f"{kind}_attributes"), f"{kind}_attribute", rows, enumerated=False, store=store)
        return Table(str(edge_file.parent), rows, (*labels, *attributes))

    graphs, title = table("graph", len(sizes)), str(edge_file.parent)
    labels = [column for column in graphs.columns if column.enumerated] or graphs.columns
    links = Links(title, ends[:, 0], ends[:, 1], directed=True, table=table("edge", len(ends)))
    source = Source(
        title, len(owner), links, node_table=table("node", len(owner)), graph_table=graphs, graph_sizes=sizes
    )
    source.ids, source.graph_ids, source.target_axis = numbered_ids(len(owner), 1), numbered_ids(len(sizes), 1), GRAPHS
    source.y = Table(title, len(sizes), tuple(labels)) if labels else None
    source.notes += contents.notes()
    return source


def _columns(path: Path, name: str, rows: int, enumerated: bool, store: Store) -> list[Column]:
    if not path.exists():
        return []
    values = read_numbers(path, "float64", store, rows=rows)
    names = [name] if values.shape[1] == 1 else [f"{name}_{i + 1}" for i in range(values.shape[1])]
    return [
        Column(name, cells, place=lambda row: f"{path}:{row + 1}", enumerated=enumerated, store=store)
        for name, cells in zip(names, values.T, strict=True)
    ]
