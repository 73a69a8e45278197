"""Ids, which are compared as text, and the rows that they stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import Column, Table, folded


@dataclass(frozen=True)
class Ids:
    """The names of the nodes or graphs, in order. `table` is searched for a column that would match better."""

    names: NDArray[Any]
    title: str
    table: Table | None = None

    def locate(self, column: Column) -> NDArray[Any]:
        """The position of each of the column's ids."""
        codes, words = column.coded()
        found = self._positions(words)
        if (found < 0).any():
            row = int((found < 0)[codes].argmax())
            word = words[codes[row]]
            raise column.error(row, f"is not an id in {self.title}{self._hint(word, words) if word else ''}")
        return column.store.taken(found, codes)

    def _positions(self, words: NDArray[Any]) -> NDArray[Any]:
        """With -1 for a word that is no id."""
        known = {name: i for i, name in enumerate(self.names.tolist())}
        return np.array([known.get(word, -1) for word in words.tolist()], np.int32)

    def _hint(self, word: str, words: NDArray[Any]) -> str:
        for column in (*self.table.columns, *self.table.spare) if self.table else ():
            if set(column.coded()[1]).issuperset(words):
                return f". Its column `{column.name}` has all of these ids: give --id {column.name}"
        alike = (name for name in self.names if folded(name).removesuffix(".0") == folded(word).removesuffix(".0"))
        return f". Ids are compared as text, so it differs from `{similar}`" if (similar := next(alike, None)) else ""


def distinct_ids(column: Column, advice: str = "") -> NDArray[Any]:
    column.refuse(column.blank(), f"is no id{advice}")
    codes, words = column.coded()
    if len(words) < len(codes):
        first = np.unique(codes, return_index=True)[1][codes]
        row = int((first != np.arange(len(codes))).argmax())
        earlier = column.place(int(first[row]))
        raise column.error(row, f"is listed twice: it is also at {earlier}{advice}")
    return words[codes]
