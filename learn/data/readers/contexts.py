"""Further contexts, as `--context NAME=FILE[:COLUMNS]` gives them: relations, and data on nodes, edges or graphs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....ir.types import GRAPHS, NODES, Axis, Edges, NodeType
from ....runtime.errors import InputError
from ....runtime.serve.columns import Table, split_names
from ....runtime.serve.direction import edge_keys, orient, pair_keys
from ..columns import interpreted
from ..dataset import EDGES, is_frame
from ..relevance import features_of
from ..source import Options, Source, file_and_columns, suffix
from .features import joined, node_ids
from .formats.arrays import read_matrix
from .formats.tables import GRAPH_NAMES
from .formats.typed_tables import typed_pairs
from .parsing.delimited import read_sheet
from .parsing.edge_list import ENDPOINT_NAMES, ID_NAMES, HashedIds, named_ends, read_edge_list
from .times import order_in


def add_contexts(source: Source, options: Options) -> None:
    for name, given in (options.context or {}).items():
        file, columns = file_and_columns(given)
        if name == "A":
            raise InputError("the context `A` is the graph itself: give it with --edges")
        if not is_frame(file) and (not isinstance(file, Path) or suffix(file) in (".npy", ".npz")):
            _add_array(
                source, name, read_matrix(file, options.store) if isinstance(file, Path) else np.asarray(file), options
            )
        elif _is_relation(name, file, columns, options):
            _add_relation(source, name, file, columns, options)
        else:
            axis, table = _table_of(name, file, source, options)
            table = interpreted(table, options.categorical)
            chosen, notes = (table.using(table.select(columns)), []) if columns else features_of(table)
            source.notes += [f"`{name}`: {note}" for note in notes]
            if not chosen.columns:
                raise InputError(f"name the columns of {table.title} that make `{name}`: --context {name}=FILE:COLUMNS")
            source.context_tables[name] = axis, chosen


def _add_array(source: Source, name: str, array: Any, options: Options) -> None:
    if options.context_axes.get(name) == NODES and source.node_order is not None and len(array) == source.nodes:
        array = array[np.argsort(source.node_order)]
    source.contexts[name] = array


def _is_relation(name: str, file: Any, columns: Any, options: Options) -> bool:
    if options.result is not None:
        return name not in options.context_axes
    return not columns and not _peek(file, options).find(*ID_NAMES, *GRAPH_NAMES)


def _peek(file: Any, options: Options) -> Table:
    known = [*ID_NAMES, *GRAPH_NAMES, *(name for pair in ENDPOINT_NAMES for name in pair)]
    return read_sheet(file, known, options).table


def _add_relation(source: Source, name: str, file: Any, columns: Any, options: Options) -> None:
    """Its columns, if named, are the two ends and then a weight."""
    names = split_names(columns)
    if source.types:
        listed, links = typed_pairs(name, file, names[:2], source, options)
    else:
        ids = node_ids(source)
        listed = read_edge_list(file, names[:2], split_names(options.target), ids, options)
        links = listed.links(*(ids.locate(end) for end in listed.ends))
    links.weights = weights = listed.table.one(names[2]).numbers() if len(names) > 2 else None
    table = listed.table
    if options.result == Edges(name) or (options.result is None and name == "pairs"):
        source.relations[name] = links.source, links.target, weights  # pairs to score stay as they are listed
    else:
        oriented = orient(links, source.nodes, options.direction, {}, options.store, order_in(table, options))
        source.relations[name] = oriented.source, oriented.target, oriented.carry(weights)
        table = oriented.carry(table)
        source.notes.append(f"`{name}` from {links.title}: {oriented.note}")
    source.relation_tables[Edges(name)] = table


def _table_of(name: str, file: Any, source: Source, options: Options) -> tuple[Axis, Table]:
    """The rows that the context lies on, and the file's table with just those rows."""
    for axis, table in source.tables().items():
        if isinstance(file, Path) and Path(table.title).resolve() == file.resolve():
            return axis, table
    table = _peek(file, options)
    axis = options.context_axes.get(name) or (EDGES if named_ends(table) else NODES)
    if axis == NODES:
        return axis, joined(table, [*split_names(source.options.get("id")), *ID_NAMES], node_ids(source))
    if isinstance(axis, NodeType) and source.types:
        names = [*split_names(source.options.get("ids", {}).get(axis.name)), *ID_NAMES, f"{axis}_id", axis.name]
        return axis, joined(table, names, HashedIds(source.typed_ids()[source.types.members(axis.name)], f"`{axis}`"))
    if axis == GRAPHS and source.graph_ids is not None:
        return axis, joined(table, [*GRAPH_NAMES, "id"], HashedIds(source.graph_ids, "the graphs"))
    if axis == EDGES and source.links is not None:
        return axis, _joined_by_ends(file, source, options)
    raise InputError(f"`{name}` has a row for each of {axis}, so its columns must be in the table that lists those")


def _joined_by_ends(file: Any, source: Source, options: Options) -> Table:
    assert source.links is not None
    ids, links = node_ids(source), source.links
    listed = read_edge_list(file, None, [], ids, options)
    own = [ids.locate(end) for end in listed.ends]
    if all(np.array_equal(a, b) for a, b in zip(own, (links.source, links.target), strict=True)):
        return listed.table
    by_direction = links.directed if options.direction.asked is None else options.direction.asked
    keys = pair_keys if by_direction is False else edge_keys
    index = pd.Index(keys(own[0], own[1], source.nodes))
    listed.ends[1].refuse(index.duplicated(), "ends an edge that was listed before")
    rows = index.get_indexer(keys(links.source, links.target, source.nodes))
    if (rows < 0).any():
        ends = (ids.names[end[(rows < 0).argmax()]] for end in (links.source, links.target))
        raise InputError("{} has no row for the edge from `{}` to `{}`".format(listed.table.title, *ends))
    return replace(listed.table.take(rows), spare=())
