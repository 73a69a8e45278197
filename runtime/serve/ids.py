"""Ids, which are compared as text, and the rows that they stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..node_types import NodeTypes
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

    def has_all(self, words: Any) -> bool:
        return bool((self._positions(np.asarray(words, object)) >= 0).all())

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


@dataclass(frozen=True)
class TypedIds:
    """Each type has ids of its own. `names` has one for each node, and `tables` are those that listed them."""

    types: NodeTypes
    names: NDArray[Any]
    tables: Mapping[str, Table] = field(default_factory=dict)
    lookup: type[Ids] = Ids

    def of(self, name: str) -> Ids:
        table = self.tables.get(name)
        title = f"`{name}` ({table.title})" if table else f"`{name}`"
        return self.lookup(self.names[self.types.members(name)], title, table)

    def ends(self, columns: Sequence[Column], types: Sequence[str]) -> list[NDArray[Any]]:
        """The sources and the targets of a relation between two types, numbered among all nodes."""
        found = []
        for column, name in zip(columns, types, strict=True):
            try:
                found.append(column.store.taken(self.types.members(name), self.of(name).locate(column)))
            except InputError as error:
                raise InputError(f"{error}{self._hint(columns, types, column, name)}") from None
        return found

    def _hint(self, columns: Sequence[Column], types: Sequence[str], faulty: Column, name: str) -> str:
        if all(self.of(other).has_all(end.coded()[1]) for end, other in zip(columns, types[::-1], strict=True)):
            return f". The relation goes from {types[0]} to {types[1]}, and these ends are the wrong way round"
        words = faulty.coded()[1]
        strays = words[self.of(name)._positions(words) < 0]
        owner = next((other for other in self.types.names if self.of(other).has_all(strays)), None)
        return f". It is an id of the type `{owner}`" if owner else ""


def in_id_order(names: NDArray[Any]) -> NDArray[Any]:
    """For ids that no table lists: whole numbers are sorted, and others keep their order."""
    if all(name.isdecimal() and len(name) < 19 for name in names):
        return np.argsort(names.astype(np.int64), kind="stable")
    return np.arange(len(names))


def distinct_ids(column: Column, advice: str = "") -> NDArray[Any]:
    column.refuse(column.blank(), f"is no id{advice}")
    codes, words = column.coded()
    if len(words) < len(codes):
        first = np.unique(codes, return_index=True)[1][codes]
        row = int((first != np.arange(len(codes))).argmax())
        earlier = column.place(int(first[row]))
        raise column.error(row, f"is listed twice: it is also at {earlier}{advice}")
    return words[codes]
