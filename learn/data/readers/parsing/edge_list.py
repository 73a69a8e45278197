"""Edge lists, SNAP's included: their ends, and the nodes that those ids stand for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .....runtime.errors import InputError
from .....runtime.serve.columns import Column, Names, Table, folded, listing, split_names
from .....runtime.serve.direction import Links
from .....runtime.serve.ids import Ids
from ...columns import Array
from ...source import Options, suffix
from .delimited import Sheet, read_sheet

ID_NAMES = ("id", "node_id", "nodeid", "node id", "node")
ENDPOINT_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("source", "destination"),
    ("source_id", "target_id"),
    ("from_id", "to_id"),
    ("src_id", "dst_id"),
    ("fromnodeid", "tonodeid"),
    ("id_1", "id_2"),
    ("node1", "node2"),
    ("node_1", "node_2"),
)


@dataclass(frozen=True)
class EdgeList:
    """`table` has the other columns in use, and the ends spare."""

    ends: tuple[Column, Column]
    table: Table
    directed: bool | None
    notes: tuple[str, ...]

    def links(self, source: Array, target: Array) -> Links:
        return Links(self.table.title, source, target, directed=self.directed, table=self.table)


class HashedIds(Ids):
    """Looked up by pandas, which is faster than a dict on millions of ids."""

    def _positions(self, words: Array) -> Array:
        return pd.Index(self.names, object).get_indexer(pd.Index(words, object)).astype(np.int32)


def named_ends(table: Table) -> tuple[Column, Column] | None:
    for first, second in ENDPOINT_NAMES:
        if (source := table.find(first)) and (target := table.find(second)):
            return source, target
    return None


def read_edge_list(file: Any, endpoints: Names | None, known: list[str], ids: Ids | None, options: Options) -> EdgeList:
    """`known` are further names that the header may have."""
    known = [*known, *split_names(endpoints), *(name for pair in ENDPOINT_NAMES for name in pair)]
    sheet = read_sheet(file, known, options, "the edge table", marks=2)  # a node may be called `from`
    if sheet.header_guessed and _header_is_an_edge(sheet, Path(file), ids):
        sheet = read_sheet(file, known, options, header=False)
    table, notes = sheet.table, sheet.notes
    ends = tuple(table.select(endpoints)) if endpoints else named_ends(table)
    if ends is None:
        ends = tuple(column for column in table.columns if not column.name.lower().startswith("unnamed"))[:2]
        if len(table.columns) > 2 or sheet.header_guessed:
            notes += (f"{table.title}: the ends of the edges are the columns {listing(end.name for end in ends)}",)
    if len(ends) != 2:
        raise InputError(
            f"an edge has two ends, but {table.title} gives {len(ends)} ({listing(end.name for end in ends)}). "
            "Name two columns with --endpoints SOURCE,TARGET"
        )
    direction, column = _stated_direction(sheet)
    table = replace(table.without([*ends, column]), spare=ends)
    return EdgeList((ends[0], ends[1]), table, direction, notes)


def numbered(ends: tuple[Column, Column]) -> tuple[Array, Array, Array]:
    """The ids that occur, and both ends as positions among them. Whole numbers are sorted; others keep their order."""
    for end in ends:
        end.refuse(end.blank(), "is no id")
    (source, source_words), (target, target_words) = (end.coded() for end in ends)
    position, names = pd.factorize(np.concatenate([source_words, target_words]))
    if all(name.isdecimal() and len(name) < 19 for name in names):
        order = np.argsort(names.astype(np.int64), kind="stable")
        position, names = np.argsort(order)[position], names[order]
    position, taken = position.astype(np.int32), ends[0].store.taken
    return names, taken(position[: len(source_words)], source), taken(position[len(source_words) :], target)


def _header_is_an_edge(sheet: Sheet, path: Path, ids: Ids | None) -> bool:
    first = set(sheet.table.names[:2])
    if ids is not None:
        return not first.isdisjoint(ids.names)
    seen = [column.coded()[1] for column in sheet.table.columns[:2]]
    if any(not first.isdisjoint(words) for words in seen):
        return True
    return suffix(path) not in (".csv", ".tsv") and not all(word.isdecimal() for words in seen for word in words[:100])


def _stated_direction(sheet: Sheet) -> tuple[bool | None, Column | None]:
    """From a comment, as SNAP writes it, or from a `Type` column, as Gephi does."""
    column = sheet.table.find("type")
    if column and (kinds := {folded(word) for word in column.coded()[1]}) and kinds <= {"directed", "undirected"}:
        return ("directed" in kinds if len(kinds) == 1 else None), column
    stated = re.search(r"^[#%]\s*(un)?directed graph", sheet.comments, re.IGNORECASE | re.MULTILINE)
    return (None if stated is None else stated[1] is None), None
