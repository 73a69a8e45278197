"""Applies the user's options to what any reader found."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ....ir.types import GRAPHS, NODES, Axis, Edges
from ....runtime.errors import InputError
from ....runtime.graph import Graph
from ....runtime.serve.columns import Column, Table, counted, folded, listing, no_such_column, split_names
from ....runtime.serve.direction import Links, Oriented, orient
from ..columns import Array, interpreted
from ..dataset import EDGES, Data
from ..incoming import MappedGraph, stored_relation
from ..relevance import PART_NAMES, features_of, mask_columns
from ..source import Options, Source, names_a_file
from .stored_splits import stored_split
from .times import read_times


def assemble(source: Source, options: Options) -> Data:
    from_file = _interpret(source, _feature_file(source, options), options)
    if options.context:
        from .contexts import add_contexts

        add_contexts(source, options)
    for name in [name for name in source.contexts if options.context_axes.get(name) == EDGES]:
        source.edge_arrays[name] = source.contexts.pop(name)
    links = source.links or Links(source.title, np.zeros(0, int), np.zeros(0, int), directed=True)
    axis, y = _target(source, options)
    source.split = stored_split(source, options)
    in_contexts = [table for _, table in source.context_tables.values()]
    _named([*source.tables().values(), from_file, *in_contexts], options.categorical)  # each must exist
    ignored = _named([*source.tables().values(), from_file], options.ignore)
    split_axis = Edges(options.predict or "A") if y is None else axis  # with no target, links are what can be predicted
    source.split = {} if y is None else source.split
    split, split_columns = _split(source, split_axis, options, [*ignored, *_columns(y)])
    weight = _weight(links, options, y)
    times = read_times(source.tables(), options, _columns(y))
    taken = [weight, *times.columns, *split_columns, *_columns(y), *ignored, *_in_contexts(source, axis, y)]
    x = _node_features(source, from_file, options, _columns(y), taken)
    tables = {at: table.without(taken) for at, table in source.tables().items()}
    if isinstance(x, Table) and from_file is None:
        tables[NODES], x = x, x if x.columns else None
    if links.weights is None and EDGES in tables and not options.remembered:
        source.notes += _unused_weights(tables[EDGES])
    if not options.remembered:
        source.notes += _unread(tables, options)

    values = _edge_values(source, y if axis == EDGES else None)
    if split_axis == EDGES and split and options.direction.asked is False:  # or an edge could both train and be tested
        values["split"] = np.stack([_mask(rows, links) for rows in split.values()], axis=1)
    edges = orient(links, source.nodes, options.direction, values, options.store, times.values.get(EDGES))
    if split_axis == EDGES:
        y, split = edges.carry(y), {part: edges.carry(_mask(rows, links)) for part, rows in split.items()}
    listed: dict[Axis, Array | slice] = {EDGES: slice(edges.listed)}
    remembered = {
        "target": [column.name for column in _columns(y)],
        "weight": weight and weight.name,
        "directed": edges.directed if source.links else None,
        "asked_directed": options.direction.asked,
    }
    return Data(
        _graph(source, links, edges),
        x,
        y,
        **split,
        ids=source.ids,
        predict=options.predict,
        graph_ids=source.graph_ids,
        target_axis=axis,
        tables={at: edges.carry(table) if at == EDGES else table for at, table in tables.items()},
        contexts={
            name: (at, edges.carry(table) if at == EDGES else table)
            for name, (at, table) in source.context_tables.items()
        },
        listed=listed if source.node_order is None else {**listed, NODES: source.node_order},
        times={at: edges.carry(own) if at == EDGES else own for at, own in times.values.items()},
        options={**source.options, **remembered, **times.options},
        notes=(_summary(source, edges), *source.notes),
    )


def _interpret(source: Source, from_file: Any, options: Options) -> Any:
    """Changes the source's tables, and gives that of the features."""
    codes = options.categorical
    source.node_table, source.graph_table = (
        interpreted(source.node_table, codes),
        interpreted(source.graph_table, codes),
    )
    if source.links:
        source.links.table = interpreted(source.links.table, codes)
    return interpreted(from_file, codes)


def _unread(tables: dict[Axis, Table], options: Options) -> list[str]:
    """Names the columns that are not features, and that nothing else has taken."""
    notes = []
    for axis, table in tables.items():
        if axis == NODES and table.columns and names_a_file(options.features):
            notes.append(f"left out, as --features takes their place: {listing(table.names)}")
        elif axis != NODES and table.columns and axis not in options.context_axes.values():
            notes.append(f"left out, unless a context reads them: {listing(table.names)} of {table.title}")
    return notes


def _graph(source: Source, links: Links, edges: Oriented) -> Graph:
    relations = {"A": (edges.source, edges.target, edges.carry(links.weights)), **source.relations}
    contexts = source.contexts | {name: edges.carry(array) for name, array in source.edge_arrays.items()}
    if edges.store.on_disk:
        relations = {name: stored_relation(edges.store, source.nodes, *ends) for name, ends in relations.items()}
        return MappedGraph(source.nodes, relations, contexts, source.graph_sizes)
    return Graph(source.nodes, relations, contexts, source.graph_sizes)


def _edge_values(source: Source, y: Any) -> dict[str, Array]:
    """All that the model may see of a listed edge besides its weight, by name."""
    tables = [y, *(table for axis, table in source.context_tables.values() if axis == EDGES)]
    values = {"y": None if isinstance(y, Table) else y, **source.edge_arrays}
    values |= {column.name: column.values for table in tables for column in _columns(table)}
    return {name: array for name, array in values.items() if array is not None}


def _columns(value: Any) -> tuple[Column, ...]:
    return value.columns if isinstance(value, Table) else ()


def _target(source: Source, options: Options) -> tuple[Axis | None, Any]:
    if options.target is None or not split_names(options.target):
        return (source.target_axis, source.y) if source.y is not None else (None, None)
    tables = source.tables()
    name = split_names(options.target)[0]
    # Gephi gives nodes and edges alike a `Label`: the diagram's result says which is meant.
    for axis, table in sorted(tables.items(), key=lambda item: item[0] != options.result):
        if set(table.matching(name) or table.matching(str(options.target))) & set(table.columns):
            return axis, replace(table, columns=tuple(table.select(options.target)), spare=())
    raise no_such_column(name, [replace(table, spare=()) for table in tables.values()])


def _split(
    source: Source, axis: Axis | None, options: Options, taken: list[Column]
) -> tuple[dict[str, Array], list[Column]]:
    """The split of the rows of `axis`, or else of their graphs; and the columns that hold this split or any other."""
    tables: dict[Any, Table] = source.tables()
    marks = {at: _split_columns(table.without(taken), options) for at, table in tables.items()}
    by_graph = bool(marks.get(GRAPHS)) and not marks.get(axis) and not source.split
    split, columns = _split_in(source, tables.get(GRAPHS if by_graph else axis), options, taken)
    if by_graph and axis and source.graph_sizes is not None:
        owners = np.repeat(np.arange(len(source.graph_sizes)), source.graph_sizes)
        if axis != NODES:
            relations = source.relations | ({"A": (source.links.source,)} if source.links else {})
            owners = owners[relations[axis.relation][0] if axis.relation in relations else []]
        split = {part: mask[owners] for part, mask in split.items()}
    others = [each for at, found in marks.items() for each in found if at != axis and each not in columns]
    if options.remembered:  # an older model may read them
        return split, columns
    if others:
        names = listing(column.name for column in others)
        source.notes.append(f"left out, as a split of other rows than those predicted: {names}")
    return split, [*columns, *others]


def _split_columns(table: Table, options: Options) -> list[Column]:
    column = table.find(options.split or "split")
    if column and (options.split or any(folded(word) in PART_NAMES["train"] for word in column.coded()[1])):
        return [column]
    return [] if options.split else [column for columns in mask_columns(table).values() for column in columns]


def _split_in(
    source: Source, table: Table | None, options: Options, taken: list[Column]
) -> tuple[dict[str, Array], list[Column]]:
    if options.split and table is None:
        raise InputError("--split names a column of the table that has the target, or for links of the edges")
    column = None if table is None else table.one(options.split) if options.split else table.find("split")
    if column is None:
        return _masked_split(source, table and table.without(taken))
    codes, words = column.coded()
    masks = {part: np.isin([folded(word) for word in words], names)[codes] for part, names in PART_NAMES.items()}
    if not options.split and not masks["train"].any():
        return _masked_split(source, table and table.without(taken))
    unknown = ~(np.any(list(masks.values()), axis=0) | column.blank())
    column.refuse(unknown, "is not train, val, test or blank")
    return masks, [column]


def _masked_split(source: Source, table: Table | None) -> tuple[dict[str, Array], list[Column]]:
    """From columns such as `train_mask`. If they mark only the training rows, or only others, the rest are implied."""
    found = mask_columns(table) if table and not source.split else {}
    if not found:
        return dict(source.split), []
    if several := next((columns for columns in found.values() if len(columns) > 1), None):
        names = listing(column.name for column in several)
        raise InputError(f"the columns {names} mark several splits. Name all but one in --ignore")
    columns = [column for (column,) in found.values()]
    masks = {part: column.numbers() == 1 for part, (column,) in found.items()}
    marked = np.zeros(len(columns[0].values), bool)
    for column, mask in zip(columns, masks.values(), strict=True):
        column.refuse(mask & marked, "puts the row in a second part of the split")
        marked |= mask
    if "train" not in masks or len(masks) == 1:
        masks["test" if "train" in masks else "train"] = ~marked
    source.notes.append(f"the split is that of {listing(column.name for column in columns)}")
    return {part: masks.get(part, np.zeros_like(marked)) for part in PART_NAMES}, columns


def _weight(links: Links, options: Options, y: Any) -> Column | None:
    """Sets the weights from the column that the options name, or that the format takes for them."""
    if not len(links.source):
        if options.weight and links.table is None:
            raise InputError("--weight names a column of the edges, but there is no table of edges")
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
    column.refuse(np.isnan(links.weights), "is no weight")
    return column


def _unused_weights(table: Table) -> list[str]:
    """Numbers on edges may as well be signs, times or features, so none is taken for a weight unasked."""
    numeric = [column.name for column in table.columns if column.words is None and not column.enumerated]
    if not (names := [name for name in table.names if "weight" in folded(name)] or numeric):
        return []
    return [f"every edge weighs 1. To weigh edges by a column ({listing(names)}), give --weight"]


def _named(tables: list[Any], names: Any) -> list[Column]:
    tables, named = [table for table in tables if isinstance(table, Table)], []
    for name in split_names(names):
        if not (columns := [column for table in tables for column in table.matching(name)]):
            raise no_such_column(name, tables)
        named += columns
    return named


def _in_contexts(source: Source, target_axis: Axis | None, y: Any) -> list[Column]:
    """Another file may hold a copy of the target, so names are compared."""
    for axis, table in source.context_tables.values():
        for name in table.names if axis == target_axis and isinstance(y, Table) else ():
            if y.find(name):
                raise InputError(f"`{name}` is the target, so it cannot be in a context too")
    return [column for _, table in source.context_tables.values() for column in table.columns]


def _feature_file(source: Source, options: Options) -> Any:
    if not names_a_file(options.features):
        return None
    from .features import read_features

    return read_features(options.features, source, options)


def _node_features(
    source: Source, from_file: Any, options: Options, targets: tuple[Column, ...], taken: list[Column | None]
) -> Any:
    """An array, or a table with only its features in use."""
    table = source.tables().get(NODES, Table(source.title, source.nodes))
    if isinstance(from_file, Table):  # it may repeat the target or the split
        table = from_file.without(from_file.find(column.name) for column in taken if column)
    elif from_file is not None:
        return from_file
    elif options.features is not None:
        asked = {folded(name) for name in split_names(options.features)}
        named = {c for c in (*table.columns, *table.spare) if asked & {folded(c.name), folded(c.part_of or c.name)}}
        if leaked := next((column for column in targets if column in named), None):
            raise InputError(f"`{leaked.name}` is the target, so it cannot be a feature too")
        return table.using(c for c in table.select(options.features) if c in named or c not in taken)
    elif source.x is not None:
        return source.x
    if options.remembered:  # the model finds its columns by name
        return table.without(taken)
    table, notes = features_of(table.without(taken))
    source.notes += notes
    return table


def _mask(rows: Array, links: Links) -> Array:
    return rows if rows.dtype == bool else np.isin(np.arange(len(links.source)), rows)


def _summary(source: Source, edges: Oriented) -> str:
    sizes = source.graph_sizes
    graphs = f"{counted(len(sizes), 'graph')}, " if sizes is not None and len(sizes) != 1 else ""
    return f"read {source.title}: {graphs}{counted(source.nodes, 'node')}, {edges.note if source.links else 'no edges'}"
