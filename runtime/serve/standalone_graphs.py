"""Edges as a user lists them, by id and perhaps one way only, as the graph that a trained model expects."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...learn.data.columns import Array, Column, cell_text
from ..errors import InputError
from ..graph import Relation


def raw_column(name: str, cells: Any) -> Column:
    if (array := np.asarray(cells)).ndim != 1:
        raise InputError(f"`{name}` must be a list with one cell for each row")
    if array.dtype.kind in "iuf":
        return Column(name, array)
    texts = ["" if _is_blank(cell) else cell_text(cell) for cell in np.asarray(cells, object)]
    words, codes = np.unique(np.array(texts, object), return_inverse=True)
    return Column(name, codes, words)


def _is_blank(cell: Any) -> bool:
    return not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>", "NaT")


def rows_by_id(ids: Any) -> dict[str, int]:
    """Ids are compared as text, as they are in files."""
    rows: dict[str, int] = {}
    for row, name in enumerate(raw_column("ids", ids).texts()):
        if not name:
            raise InputError(f"ids[{row}] is blank")
        if rows.setdefault(name, row) != row:
            raise InputError(f"ids[{rows[name]}] and ids[{row}] are both `{name}`")
    return rows


def rows_of_ends(what: str, ends: Any, rows: dict[str, int]) -> Array:
    codes, words = raw_column(what, ends).coded()
    found = np.array([rows.get(word, -1) for word in words], np.int64)[codes]
    if (found < 0).any():
        at = (found < 0).argmax()
        raise InputError(f"{what}[{at}] is `{words[codes[at]]}`, which is not among the ids")
    return found


class BothWays(NamedTuple):
    """The listed edges without their repeats, and then the reverses that were not listed."""

    relation: Relation
    rows: Array  # for each edge, the listed one that it comes from
    places: Array  # for each listed edge, its place among the edges

    @classmethod
    def from_listed(cls, name: str, listed: Relation, nodes: int) -> BothWays:
        source, target, weights = listed
        keys, first, which = np.unique(source.astype(np.int64) * nodes + target, return_index=True, return_inverse=True)
        kept = np.sort(first)
        lonely = kept[~np.isin(target[kept].astype(np.int64) * nodes + source[kept], keys)]
        ends = np.concatenate([source[kept], target[lonely]]), np.concatenate([target[kept], source[lonely]])
        both = cls(Relation(*ends), np.concatenate([kept, lonely]), np.searchsorted(kept, first)[which])
        if weights is None:
            return both
        return both._replace(relation=Relation(*ends, both.carry(f"the weights of `{name}`", weights)))

    def carry(self, what: str, array: Any) -> Any:
        """A row for each listed edge, as a row for each edge."""
        if len(array) != len(self.places):
            raise InputError(f"{what}: {len(array):,} rows for {len(self.places):,} listed edges")
        if len(clashes := np.argwhere(array[self.rows[self.places]] != array)):
            row = clashes[0, 0]
            raise InputError(f"edges {self.rows[self.places[row]]} and {row} are one edge, but differ in {what}")
        return array[self.rows]
