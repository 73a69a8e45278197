"""From edges as a file lists them to the edges of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from paralang.learn.columns import Array, Table, counted
from paralang.learn.data import pair_keys
from paralang.learn.readers.source import Links, Options
from paralang.runtime.graph import InputError, row_indices

_SUSPECT_SLOTS = 2**22


class Oriented(NamedTuple):
    """The first `listed` edges are the file's, in its order. The rest are reverses that it left out."""

    source: Array
    target: Array
    rows: Array | None  # each edge's row in the file, unless the edges are exactly its rows
    listed: int
    directed: bool
    note: str

    def carry(self, value: Any) -> Any:
        """An array or a table with a row for each of the file's rows, as one with a row for each edge."""
        if value is None or self.rows is None:
            return value
        return value.take(self.rows) if isinstance(value, Table) else value[self.rows]


def orient(links: Links, nodes: int, options: Options, values: Mapping[str, Array]) -> Oriented:
    """Both ways of an undirected edge must agree on `values`. Where nothing else tells, the training data does."""
    directed, usual = options.asked_directed, options.remembered.get("directed")
    source, target = (row_indices(f"{links.title}: {end}", getattr(links, end), nodes) for end in ("source", "target"))
    # Twice the unordered pair, plus the direction: sorting brings repeats and reverses together.
    keys = pair_keys(source, target, nodes)
    keys <<= 1
    keys |= source > target
    steps = _steps(ordered := np.sort(keys))
    repeats, loops = int((steps == 0).sum()), len(np.unique(source[source == target]))
    both_ways = 2 * int((steps == 1).sum()) + loops == len(keys) - repeats
    stated = links.directed if directed is None else directed
    if stated is None and both_ways:
        stated = bool(usual) or _disagreement(keys, values) is not None
    elif stated is None and (stated := usual) is None:
        raise InputError(
            f"{links.title} does not say whether its edges have a direction, and does not list each one both ways. "
            "Give --directed or --undirected (in Python, directed=True or directed=False)"
        )

    extras = [counted(loops, "loop")] if loops else []
    if stated or (both_ways and not repeats and not values):
        kind = "each listed both ways" if both_ways and len(keys) else "directed"
        extras += [f"{counted(repeats, 'repeat')} kept"] if repeats else []
        note = ", ".join([counted(len(keys), "edge"), kind, *extras])
        return Oriented(source, target, None, len(keys), stated and not both_ways or bool(directed), note)

    if clash := _disagreement(keys, values):
        name, first, second = clash
        place = links.table.spare[0].place if links.table and links.table.spare else lambda row: f"edge {row + 1}"
        raise InputError(
            f"{place(first)} and {place(second)} list one undirected edge with different values of `{name}`. "
            "Keep one of them, or give --directed"
        )
    kept, lonely = _first_listings(keys, ordered[np.flatnonzero(steps <= 1)])
    lonely = lonely[source[lonely] != target[lonely]]
    ends = np.concatenate([source[kept], target[lonely]]), np.concatenate([target[kept], source[lonely]])
    extras += [f"{counted(repeats, 'repeat')} dropped"] if repeats else []
    note = ", ".join([counted((len(ends[0]) + loops) // 2, "undirected edge"), *extras])
    return Oriented(*ends, np.concatenate([kept, lonely]), len(kept), False, note)


def _steps(ordered: Array) -> Array:
    """Between neighbours among sorted keys: 0 for a repeat, 1 for a reverse, more for another pair."""
    return ordered[1:] ^ ordered[:-1]


def _first_listings(keys: Array, again: Array) -> tuple[Array, Array]:
    """The rows that repeat no earlier one, and those of them whose reverse is not listed.

    Only the rows that may be of a pair that comes `again` are sorted, and in most files they are few.
    """
    suspect = np.zeros(_SUSPECT_SLOTS, bool)
    suspect[(again >> 1) & (_SUSPECT_SLOTS - 1)] = True
    lonely = ~suspect[(keys >> 1) & (_SUSPECT_SLOTS - 1)]
    kept, rows = lonely.copy(), np.flatnonzero(~lonely)
    if len(rows):
        rows = rows[np.argsort(keys[rows])]
        starts = np.flatnonzero(np.concatenate([[True], _steps(keys[rows]) > 0]))
        firsts = np.minimum.reduceat(rows, starts)
        mutual = np.concatenate([[False], _steps(keys[firsts]) == 1, [False]])
        kept[firsts], lonely[firsts] = True, ~(mutual[1:] | mutual[:-1])
    return np.flatnonzero(kept), np.flatnonzero(lonely)


def _disagreement(keys: Array, values: Mapping[str, Array]) -> tuple[str, int, int] | None:
    if not values:
        return None
    order = np.argsort(keys)
    again = np.flatnonzero(_steps(keys[order]) <= 1)
    rows = np.sort([order[again], order[again + 1]], axis=0)
    for name, array in values.items():
        first, second = array[rows[0]], array[rows[1]]
        differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
        if differs.any():
            at = np.argwhere(differs)[0, 0]
            return name, int(rows[0, at]), int(rows[1, at])
    return None
