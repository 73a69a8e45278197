"""Applies the user's options to what any reader found."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from paralang.ir.types import NODES, Axis
from paralang.learn.columns import Array, Column, Table, counted, folded, no_such_column, split_names
from paralang.learn.data import EDGES, Data
from paralang.learn.pieces import is_on_disk
from paralang.learn.readers.direction import Oriented, orient
from paralang.learn.readers.source import Links, Options, Source, names_a_file
from paralang.learn.relevance import features_of
from paralang.learn.scale.incoming import MappedGraph
from paralang.runtime.graph import Graph, InputError

_PART_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def assemble(source: Source, options: Options) -> Data:
    if options.context:
        from paralang.learn.readers.contexts import add_contexts

        add_contexts(source, options)
    for name in [name for name in source.contexts if options.context_axes.get(name) == EDGES]:
        source.edge_arrays[name] = source.contexts.pop(name)
    links = source.links or Links(source.title, np.zeros(0, int), np.zeros(0, int), True)
    axis, y = _target(source, options)
    split, split_column = _split(source, source.tables().get(axis) if axis else None, options)
    weight = _weight(links, options, y)
    tables = _with_features(source, options, _columns(y), [weight, split_column])
    x = _node_features(source, tables.get(NODES), options)

    values = _edge_values(source, links, y if axis == EDGES else None)
    edges = orient(links, source.nodes, options, values)
    if axis == EDGES:
        y, split = edges.carry(y), {part: edges.carry(_mask(rows, links)) for part, rows in split.items()}
    listed: dict[Axis, Array | slice] = {EDGES: slice(edges.listed)}
    remembered = {
        "target": [column.name for column in _columns(y)],
        "weight": weight and weight.name,
        "directed": edges.directed if source.links else None,
        "asked_directed": options.asked_directed,
    }
    return Data(
        _graph(source, links, edges),
        x,
        y,
        train=split.get("train"),
        val=split.get("val"),
        test=split.get("test"),
        ids=source.ids,
        graph_ids=source.graph_ids,
        target_axis=axis,
        tables={at: edges.carry(table) if at == EDGES else table for at, table in tables.items()},
        contexts={
            name: (at, edges.carry(table) if at == EDGES else table)
            for name, (at, table) in source.context_tables.items()
        },
        listed=listed if source.node_order is None else {**listed, NODES: source.node_order},
        options={**source.options, **remembered},
        notes=(_summary(source, edges), *source.notes),
    )


def _graph(source: Source, links: Links, edges: Oriented) -> Graph:
    relations = {"A": (edges.source, edges.target, edges.carry(links.weights)), **source.relations}
    contexts = source.contexts | {name: edges.carry(array) for name, array in source.edge_arrays.items()}
    if is_on_disk():
        return MappedGraph.checked(source.nodes, relations, contexts, source.graph_sizes)
    return Graph(source.nodes, relations, contexts, source.graph_sizes)


def _edge_values(source: Source, links: Links, y: Any) -> dict[str, Array]:
    """All that the model may see of a listed edge, by name."""
    tables = [y, *(table for axis, table in source.context_tables.values() if axis == EDGES)]
    values = {"weight": links.weights, "y": None if isinstance(y, Table) else y, **source.edge_arrays}
    values |= {column.name: column.values for table in tables for column in _columns(table)}
    for name, array in values.items():
        if array is not None and len(array) != len(links.source):
            raise InputError(
                f"`{name}` has {counted(len(array), 'row')}, "
                f"but {links.title} lists {counted(len(links.source), 'edge')}"
            )
    return {name: array for name, array in values.items() if array is not None}


def _columns(value: Any) -> tuple[Column, ...]:
    return value.columns if isinstance(value, Table) else ()


def _target(source: Source, options: Options) -> tuple[Axis | None, Any]:
    if not options.target:
        return (source.target_axis, source.y) if source.y is not None else (None, None)
    tables = source.tables()
    name = next(iter(split_names(options.target)), "")
    # Gephi gives nodes and edges alike a `Label`: the diagram's result says which is meant.
    for axis, table in sorted(tables.items(), key=lambda item: item[0] != options.result):
        if set(table.matching(name) or table.matching(str(options.target))) & set(table.columns):
            return axis, replace(table, columns=tuple(table.select(options.target)), spare=())
    raise no_such_column(name, [replace(table, spare=()) for table in tables.values()])


def _split(source: Source, table: Table | None, options: Options) -> tuple[dict[str, Array], Column | None]:
    if options.split and table is None:
        raise InputError("--split names a column of the table that has the target. Give --target too")
    column = None if table is None else table.one(options.split) if options.split else table.find("split")
    if column is None:
        return dict(source.split), None
    codes, words = column.coded()
    masks = {part: np.isin([folded(word) for word in words], names)[codes] for part, names in _PART_NAMES.items()}
    unknown = ~(np.any(list(masks.values()), axis=0) | column.blank())
    if unknown.any() and (options.split or masks["train"].any()):
        raise column.error(int(unknown.argmax()), "is not train, val, test or blank")
    return (masks, column) if options.split or masks["train"].any() else (dict(source.split), None)


def _weight(links: Links, options: Options, y: Any) -> Column | None:
    """Sets the weights from the column that the options name, or that the format takes for them."""
    if not len(links.source):
        return None
    table = links.table or Table(links.title, len(links.source))
    column = options.column(table, "weight")
    if column is None and options.remembered.get("weight") and links.weights is None and not links.weighted_by:
        raise InputError(
            f"the model trained on edge weights, but {table.title} has no column `{options.remembered['weight']}`. "
            "Name it with --weight"
        )
    if column is None and links.weighted_by and table.find(links.weighted_by) not in _columns(y):
        column = table.find(links.weighted_by)
    if column is None:
        return None
    if column in _columns(y):
        raise InputError(f"`{column.name}` is the target, so it cannot weigh the edges too: the model would read it")
    links.weights = column.numbers()
    if np.isnan(links.weights).any():
        raise column.error(int(np.isnan(links.weights).argmax()), "is no weight")
    return column


def _with_features(
    source: Source, options: Options, targets: tuple[Column, ...], taken: list[Column | None]
) -> dict[Axis, Table]:
    """Each table with only its features in use."""
    tables = source.tables()
    in_contexts = [column for _, table in source.context_tables.values() for column in table.columns]
    if leaked := next((column for column in in_contexts if column in targets), None):
        raise InputError(f"`{leaked.name}` is the target, so it cannot be in a context too")
    taken = [*taken, *targets, *in_contexts]
    for name in split_names(options.ignore):
        if not (ignored := [column for table in tables.values() for column in table.matching(name)]):
            raise no_such_column(name, list(tables.values()))
        taken += ignored
    chosen = {axis: table.without(taken) for axis, table in tables.items()}
    if options.features is not None and not names_a_file(options.features):
        table = tables.get(NODES, Table(source.title, source.nodes))
        named = {table.find(name) for name in split_names(options.features)}
        if leaked := next((column for column in targets if column in named), None):
            raise InputError(f"`{leaked.name}` is the target, so it cannot be a feature too")
        chosen[NODES] = table.using(c for c in table.select(options.features) if c in named or c not in taken)
        source.x = None
    elif options.features is None and source.x is None and NODES in tables and not options.remembered:
        chosen[NODES], notes = features_of(chosen[NODES])
        source.notes += notes
    return chosen


def _node_features(source: Source, table: Table | None, options: Options) -> Any:
    if names_a_file(options.features):
        from paralang.learn.readers.features import read_features

        return read_features(options.features, source, options)
    if source.x is not None:
        return source.x
    return table if table is not None and table.columns else None


def _mask(rows: Array, links: Links) -> Array:
    return rows if rows.dtype == bool else np.isin(np.arange(len(links.source)), rows)


def _summary(source: Source, edges: Oriented) -> str:
    sizes = source.graph_sizes
    graphs = f"{counted(len(sizes), 'graph')}, " if sizes is not None and len(sizes) != 1 else ""
    return f"read {source.title}: {graphs}{counted(source.nodes, 'node')}, {edges.note if source.links else 'no edges'}"
