"""Cells with several values. A vector `v` gives the columns `v_1`, `v_2`, ..., and a record `r` gives `r.FIELD`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import MISSING_NUMBER, Column, Table, folded, is_blank_cell, reads_as_number, text_of

# Thousands, or a telephone number.
_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}([, ]\d{3}){1,4}([.,]\d\d?|\.\d+)?|\+?\d+( \d\d+){1,5}")
_BRACKETED = re.compile(r"(?:array|tensor)?\(?[\[({](.*?)[\])}]\)?", re.DOTALL)


def unnested(name: Any, cells: Any, column_of: Callable[..., Column], **details: Any) -> list[Column]:
    """One column, unless the cells are lists, arrays or dicts."""
    is_plain = getattr(getattr(cells, "dtype", None), "name", "object") != "object" and np.ndim(cells) == 1
    first = None if is_plain and "[pyarrow]" not in str(cells.dtype) else _first_filled(cells)
    if isinstance(first, Mapping):
        records = [cell if isinstance(cell, Mapping) else {} for cell in cells]
        keys = dict.fromkeys(key for record in records for key in record)
        fields = {f"{name}.{key}": [record.get(key) for record in records] for key in keys}
        parts = [part for field, values in fields.items() for part in unnested(field, values, column_of, **details)]
        return [replace(part, part_of=part.part_of or str(name)) for part in parts]
    if not isinstance(first, list | np.ndarray):
        with suppress(TypeError):  # some cell cannot be hashed
            return [column_of(name, _flat_cells(cells), **details)]
    elif (matrix := _matrix_of(cells, _size(first))) is not None:
        return _places(str(name), list(matrix.T), **details)
    listed = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells)
    texts = [None if is_blank_cell(cell) else text_of(cell) for cell in listed]
    return [column_of(name, np.array(texts, object), **details)]


def with_vectors(table: Table) -> Table:
    """With the numbers of texts such as `[0.5, 2]` or `0,1,0` as columns. The text itself is spare."""
    columns = [part for column in table.columns for part in _written_vector(column) or [column]]
    return table if columns == list(table.columns) else table.using(columns)


def vector_items(text: str) -> list[str] | None:
    """The numbers that a text lists, if it is a list of numbers. `1,5` and `1 200` are no lists."""
    bracketed = _BRACKETED.fullmatch(text)
    if text.count("(") != text.count(")"):  # an interval, such as (0, 3]
        return None
    inner = bracketed[1].replace("[", " ").replace("]", " ") if bracketed else text
    mark = next((mark for mark in ";|," if mark in inner), None)
    items = inner.split(mark) if inner.strip() else []
    if not bracketed and (len(items) < 2 or (len(items) == 2 and reads_as_number(text) and text.count(".") < 2)):
        return None
    if not bracketed and _GROUPED_DIGITS.fullmatch(text):
        return None
    try:
        np.array(items, np.float64)
    except ValueError:
        return None
    return None if text[0] == "(" and len(items) == 1 else items  # an accountant's minus


def _written_vector(column: Column) -> list[Column]:
    if column.words is None or column.categorical or column.enumerated:
        return []
    codes, words = column.coded()
    sample = [vector_items(word) for word in words[:20] if folded(word[:8]) not in MISSING_NUMBER]
    lengths = [len(items) for items in sample if items]
    if not lengths or lengths.count(width := max(lengths, key=lengths.count)) <= 0.8 * len(sample):
        return []
    matrix, is_odd = np.full((len(words), width), np.nan), np.zeros(len(words), bool)
    for i, word in enumerate(words):
        items = vector_items(word) or (word.split(",") if word.replace(",", "").isdecimal() else None)
        if items and len(items) == width and all(items):
            matrix[i] = items
        else:
            is_odd[i] = word != "[]" and folded(word) not in MISSING_NUMBER
    if is_odd.any():
        return []
    places = [column.store.taken(values, codes) for values in matrix.T]
    return _places(column.name, places, place=column.place, store=column.store)


def _places(name: str, values: list[NDArray[Any]], **details: Any) -> list[Column]:
    details |= {"part_of": name, "places": len(values)}
    return [Column(f"{name}_{i + 1}", cells, **details) for i, cells in enumerate(values)]


def _as_lists(cell: Any) -> Any:
    """Arrow gives a list of lists as an array of arrays."""
    return list(map(_as_lists, cell)) if isinstance(cell, np.ndarray) and cell.dtype == object else cell


def _size(cell: Any) -> int:
    return np.array(_as_lists(cell), object).size


def _first_filled(cells: Any) -> Any:
    """An empty list, only if there is nothing else."""
    empty = None
    for cell in cells:
        if isinstance(cell, list | np.ndarray) and not len(cell):
            empty = cell
        elif not is_blank_cell(cell):
            return cell
    return empty


def _flat_cells(cells: Any) -> Any:
    """NumPy would make a matrix of a list of tuples."""
    is_tuples = isinstance(cells, list) and any(isinstance(cell, tuple) for cell in cells)
    return np.fromiter(cells, object, len(cells)) if is_tuples else cells


def _matrix_of(cells: Any, width: int) -> NDArray[Any] | None:
    """None unless the lists hold numbers, and equally many. An empty one is a blank."""
    matrix = np.full((len(cells), width), np.nan, order="F")
    for row, cell in enumerate(cells):
        if is_blank_cell(cell):
            continue
        try:
            items = np.array(_as_lists(cell), np.float64).ravel()
        except (ValueError, TypeError):
            return None
        if len(items) not in (0, width):
            return None
        matrix[row, : len(items)] = items
    return matrix if width else None
