"""The tables of Neo4j and Cytoscape, where they are not simply a row for each edge with a column for each end."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from .....runtime.errors import InputError
from .....runtime.serve.columns import Column, Table, folded
from ...columns import column_of
from ...source import open_text, reading

_NEO4J_ROLE = re.compile(r"[^:]*(:(?:start_|end_)?id)(\(.*?\))?(\{.*\})?")
_INTERACTION = re.compile(r" \(.+?\) ")


def role_name(name: str) -> str:
    """A folded name, or for Neo4j's `personId:START_ID(Person)` just `:start_id`."""
    return found[1] if (found := _NEO4J_ROLE.fullmatch(folded(name))) else folded(name)


def find_role(table: Table, *names: str) -> Column | None:
    for name in names:
        marked = (column for column in table.columns if name[0] == ":" and role_name(column.name) == name)
        if column := table.find(name) or next(marked, None):
            return column
    return None


def check_id_spaces(source: Column, target: Column) -> None:
    """In Neo4j, person 1 and film 1 may be two nodes."""
    spaces = {found[2] for end in (source, target) if (found := _NEO4J_ROLE.fullmatch(folded(end.name)))}
    if len(spaces) > 1:
        (codes, words), sources = target.coded(), set(source.coded()[1])
        problem = f"is also in `{source.name}`, where Neo4j takes it for another node. Make the ids distinct"
        target.refuse(np.array([word in sources for word in words], bool)[codes], problem)


def has_whole_graph(table: Table) -> bool:
    """APOC exports the nodes and then the edges, as one table."""
    return all(table.find(name) for name in ("_id", "_labels", "_start", "_end"))


def only_rows_of(table: Table, edges: bool) -> Table:
    if not has_whole_graph(table):
        return table
    start = table.one("_start")
    table = table.take(start.store.rows_where(start.blank() != edges))
    ends = ("_start", "_end") if edges else ()
    return replace(table, columns=tuple(each for each in table.columns if each.name in ends or not each.blank().all()))


def with_named_ends(table: Table) -> Table:
    """Cytoscape's table of edges has their ends only in names such as `TP53 (pp) MDM2`."""
    kinds, column = table.find("shared interaction", "interaction"), table.find("shared name", "name")
    if not kinds or not column:
        return table
    names = column.texts()  # the nodes' names may have brackets too, so only the row's own interaction parts them
    parts = [name.split(f" ({kind}) ") for name, kind in zip(names, kinds.texts(), strict=True)]
    parts = [part if len(part) > 1 else _INTERACTION.split(name) for part, name in zip(parts, names, strict=True)]
    if all(len(part) < 2 for part in parts):
        return table
    column.refuse(np.array([len(part) != 2 for part in parts]), "is not of the form SOURCE (INTERACTION) TARGET")
    ends = (
        column_of(name, cells, place=column.place)
        for name, cells in zip(("source", "target"), np.array(parts, object).T, strict=True)
    )
    return table.using([*ends, *table.without([column]).columns])


def read_sif(path: Path, encoding: str | None) -> tuple[Table, list[str]]:
    """The edges, each once, and the nodes that stand alone. A line is `SOURCE RELATION TARGET...`, or one node."""
    with reading(path, "Cytoscape's SIF"), open_text(path, encoding) as stream:
        text = stream.read()
    separator = "\t" if "\t" in text else None  # with tabs, names may hold spaces
    lines: dict[tuple[str, str, str], int] = {}
    alone = []
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in line.split(separator) if cell.strip()]
        if len(cells) == 2:
            raise InputError(f"{path}:{number}: a line of Cytoscape's SIF is SOURCE RELATION TARGET, or one node")
        alone += cells if len(cells) == 1 else []
        for target in cells[2:]:
            lines.setdefault((cells[0], target, cells[1]), number)
    numbers, edges = list(lines.values()), np.array(list(lines), object).reshape(-1, 3)
    named = zip(("source", "target", "interaction"), edges.T, strict=True)
    columns = (column_of(name, cells, place=lambda row: f"{path}:{numbers[row]}") for name, cells in named)
    return Table(str(path), len(numbers), tuple(columns)), alone
