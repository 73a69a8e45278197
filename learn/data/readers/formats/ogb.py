"""The raw folder of an Open Graph Benchmark data set, with the split that lies beside it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from .....ir.types import GRAPHS, NODES
from .....runtime.errors import InputError
from .....runtime.serve.columns import Column, Table
from .....runtime.serve.direction import Links
from .....runtime.serve.pieces import Store, pieces
from ...columns import Array
from ...source import Options, Source
from ..parsing.delimited import read_numbers


def read_ogb(edge_file: Path, options: Options) -> Source:
    raw, store = edge_file.parent, options.store
    root = raw.resolve().parent if raw.resolve().name == "raw" else raw
    title = str(raw.parent if raw.name == "raw" else raw)
    sizes = read_numbers(_file(raw, "num-node-list"), "int64", store, width=1)[:, 0]
    counts = read_numbers(_file(raw, "num-edge-list"), "int64", store, width=1, rows=len(sizes))[:, 0]
    ends = read_numbers(edge_file, "int64", store, width=2, rows=int(counts.sum()))
    ends = store.stacked(_renumbered(ends, rows, sizes, counts, edge_file) for rows in pieces(*ends.shape))
    links = Links(title, ends[:, 0], ends[:, 1], directed=None)
    source = Source(title, int(sizes.sum()), links, graph_sizes=sizes)

    features, edge_features = (
        _features(raw, "node", source.nodes, sizes, store),
        _features(raw, "edge", len(ends), sizes, store),
    )
    source.node_table, source.x = (features, None) if isinstance(features, Table) else (None, features)
    if isinstance(edge_features, Table):
        links.table = edge_features
    elif edge_features is not None:
        source.edge_arrays["edge_attr"] = edge_features
    for axis, name, rows in ((NODES, "node-label", source.nodes), (GRAPHS, "graph-label", len(sizes))):
        if (path := _file(raw, name)).exists():
            source.target_axis, source.y = axis, read_numbers(path, "float64", store, rows=rows, blanks=True)
    if source.y is not None:
        _add_split(source, root, store)
    return source


def _renumbered(ends: Array, rows: slice, sizes: Array, counts: Array, path: Path) -> Array:
    """Each graph numbers its nodes from 0."""
    owner = np.searchsorted(np.cumsum(counts), np.arange(rows.start, rows.stop), "right")
    if (outside := ((ends[rows] < 0) | (ends[rows] >= sizes[owner, None])).any(axis=1)).any():
        raise InputError(
            f"{path}:{rows.start + outside.argmax() + 1}: this edge names a node that its graph does not have"
        )
    return ends[rows] + (np.cumsum(sizes) - sizes)[owner, None]


def _file(folder: Path, name: str) -> Path:
    return unpacked if (unpacked := folder / f"{name}.csv").exists() else folder / f"{name}.csv.gz"


def _features(raw: Path, kind: str, rows: int, sizes: Array, store: Store) -> Table | Array | None:
    """Molecules describe atoms and bonds by whole numbers that stand for categories."""
    if not (path := _file(raw, f"{kind}-feat")).exists():
        return None
    values = read_numbers(path, "float32", store, rows=rows)
    if len(sizes) == 1 or (values % 1).any():
        return values
    columns = (Column(f"{kind}_feat_{i + 1}", cells, enumerated=True, store=store) for i, cells in enumerate(values.T))
    return Table(str(path), rows, tuple(columns))


def _add_split(source: Source, root: Path, store: Store) -> None:
    folders = sorted(path.parent for path in root.glob("split/*/train.csv*"))
    if folders:
        files = {part: _file(folders[0], name) for part, name in (("train",) * 2, ("val", "valid"), ("test",) * 2)}
        source.split = {part: read_numbers(path, "int64", store, width=1)[:, 0] for part, path in files.items()}
        source.notes.append(f"using the split `{folders[0].name}`")
