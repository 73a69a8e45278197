"""Columns and tables from arrays and DataFrames, with pandas to find their distinct cells quickly."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.serve.columns import Column, Names, Table, row_place, split_names
from ...runtime.serve.nested import unnested, with_vectors

Array = NDArray[Any]
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def column_of(name: Any, values: Any, **details: Any) -> Column:
    if getattr(getattr(values, "dtype", None), "name", None) == "category":
        details["categorical"] = values.dtype.categories.dtype.kind in "iuf" or all(
            map(_is_code, values.dtype.categories)
        )
    return Column.of(name, values, _distinct, **details)


def table_of(title: str, frame: Any) -> Table:
    def place(row: int) -> str:
        return f"{title}, {row_place(row)}"

    columns = (column for name, cells in frame.items() for column in unnested(name, cells, column_of, place=place))
    return Table(title, len(frame), tuple(columns))


def interpreted(table: Any, categorical: Names | None) -> Any:
    """A table with those columns marked as codes, and its vectors spread. Anything else stays as it is."""
    if not isinstance(table, Table):
        return table
    codes = {column for name in split_names(categorical) for column in table.matching(name) if not column.wanted}
    columns = (replace(each, categorical=True, wanted=True) if each in codes else each for each in table.columns)
    return with_vectors(replace(table, columns=tuple(columns)))


def with_index(frame: Any) -> Any:
    """An index that has a name or holds text is a column like the others."""
    if frame.index.names[0] is not None:
        return frame.reset_index(allow_duplicates=True)
    if frame.index.dtype.kind not in "iu" and len(frame):
        return frame.reset_index(names="id", allow_duplicates=True)
    return frame


def _is_code(category: Any) -> bool:
    return isinstance(category, str) and category.isdecimal()


def _distinct(array: Array) -> tuple[Array, list[Any]]:
    import pandas as pd

    if array.dtype.kind == "S":
        return _distinct_bytes(array)
    codes, found = pd.factorize(array)
    return codes, found.tolist()


def _distinct_bytes(array: Array) -> tuple[Array, list[Any]]:
    """The same for UTF-8 of a fixed width, which is hashed eight bytes at a time."""
    import pandas as pd

    words = -(-array.itemsize // 8)
    parts = np.ascontiguousarray(array, f"S{8 * words}").view(np.uint64).reshape(-1, words)
    hashes = parts[:, 0].copy()
    for part in parts.T[1:]:
        hashes *= _ODD_MULTIPLIER
        hashes ^= hashes >> 32
        hashes += part
    codes = pd.factorize(hashes)[0]
    example = np.zeros(codes.max(initial=-1) + 1, np.int64)
    example[codes] = np.arange(len(codes))
    if words > 1 and not np.array_equal(parts[example].take(codes, axis=0), parts):  # two texts share a hash
        example, codes = np.unique(array, return_index=True, return_inverse=True)[1:]
    return codes, [word.decode() for word in array[example].tolist()]
