"""Node features from a file of their own: a JSON map of indices, a matrix, or another table."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from ....runtime.checks import is_sparse
from ....runtime.errors import InputError
from ....runtime.serve.columns import Table, counted, split_names
from ....runtime.serve.ids import Ids, distinct_ids
from ..columns import column_of
from ..dataset import IndexSets, is_frame, numbered_ids
from ..source import Options, Source, open_text, reading, suffix
from .formats.arrays import read_matrix
from .parsing.delimited import read_sheet
from .parsing.edge_list import ID_NAMES, HashedIds
from .parsing.exports import find_role

MOST_FEATURES = 2**24


def read_features(file: Any, source: Source, options: Options) -> Any:
    if isinstance(file, Mapping):
        return _index_sets(list(file.items()), "the features", source)
    if not isinstance(file, str | Path) and not is_frame(file):
        return _in_node_order(file, "the features", source)
    kind = "" if is_frame(file) else suffix(Path(file))
    if kind == ".json":
        with reading(Path(file), "JSON", RecursionError), open_text(Path(file), options.encoding) as stream:
            pairs = json.load(stream, object_pairs_hook=tuple)  # as pairs, to see an id that comes twice
        if not isinstance(pairs, tuple):
            raise InputError(f'{file} must map each node\'s id to the indices of its features, as in {{"7": [0, 3]}}')
        return _index_sets(pairs, str(file), source)
    if kind in (".npy", ".npz", ".mtx"):
        return _in_node_order(read_matrix(Path(file), options.store), str(file), source)
    names = [*split_names(source.options.get("id")), *ID_NAMES]
    return joined(read_sheet(file, names, options, title="the feature table").table, names, node_ids(source))


def node_ids(source: Source) -> Ids:
    names = numbered_ids(source.nodes) if source.ids is None else source.ids
    if len(set(names)) < len(names):
        if source.types:
            raise InputError("the types share ids, so an id names no one node. Give the file for one type")
        raise InputError(f"the graphs of {source.title} number their nodes separately, so an id names no one node")
    return HashedIds(names, source.title, source.node_table)


def joined(table: Table, id_names: list[str], ids: Ids) -> Table:
    """The table's other columns, with a row for each of `ids`."""
    column = find_role(table, *id_names) or table.columns[0]
    distinct_ids(column)
    rows = np.full(len(ids.names), -1)
    rows[ids.locate(column)] = np.arange(table.rows)
    if (rows < 0).any():
        raise InputError(f"{table.title} has no row for `{ids.names[(rows < 0).argmax()]}`")
    return table.without([column]).take(rows)


def _in_node_order(matrix: Any, title: str, source: Source) -> Any:
    matrix = matrix.tocsr() if is_sparse(matrix) else np.asarray(matrix)
    if matrix.shape[:1] != (source.nodes,):
        raise InputError(f"{title} has the shape {matrix.shape}, but there are {counted(source.nodes, 'node')}")
    if source.node_table is None and source.ids is not None and not all(name.isdecimal() for name in source.ids):
        raise InputError(
            f"nothing says which node each row of {title} belongs to: list the nodes in order with --nodes"
        )
    return matrix if source.node_order is None else matrix[np.argsort(source.node_order)]


def _index_sets(pairs: Any, title: str, source: Source) -> IndexSets:
    for name, indices in pairs:
        if not isinstance(indices, list) or not all(type(i) is int and 0 <= i < MOST_FEATURES for i in indices):
            raise InputError(
                f"{title}: the features of `{name}` must be a list of whole numbers from 0 to {MOST_FEATURES - 1:,}"
            )
    keys = column_of("id", np.array([name for name, _ in pairs], object), place=lambda row: f"{title}, entry {row + 1}")
    distinct_ids(keys)
    rows = np.repeat(node_ids(source).locate(keys), [len(indices) for _, indices in pairs])
    columns = np.array([index for _, indices in pairs for index in indices], np.int32)
    if not len(columns):
        raise InputError(f"{title} lists no features")
    matrix = scipy.sparse.csr_array(
        (np.ones(len(rows), np.float32), (rows, columns)), (source.nodes, columns.max() + 1)
    )
    matrix.data[:] = 1  # an index listed twice was summed
    if absent := source.nodes - len(pairs):
        source.notes.append(f"{title} gives no features for {counted(absent, 'node')}")
    return IndexSets(matrix)
