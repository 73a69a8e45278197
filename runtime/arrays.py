"""Callers' arrays, checked and put in the form that kernels read: kernels themselves check nothing."""

from __future__ import annotations

import ctypes
import math
import sys
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from .checks import MOST_ROWS, is_sparse, numbers, row_indices
from .errors import InputError
from .graph import Graph
from .jit import READ, WRITTEN, index_loop

_SAMPLED_ROWS = 31
_MOST_SPREAD = 256  # so that a difference of products loses at most 8 of its bits


class SparseRows(NamedTuple):
    """A matrix in CSR form, with the columns of each row in rising order."""

    values: NDArray[Any]
    columns: NDArray[np.int32]
    offsets: NDArray[np.int32]


def return_freed_memory() -> None:
    """glibc keeps freed arrays of up to 32 MB, and sorting a large graph frees many just before buffers are made."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def dense_array(what: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if is_sparse(value):
        value = _canonical(what, value, shape)[0].toarray()
    array = numbers(what, value)
    _check_shape(what, array.shape, shape)
    return np.asarray(array, dtype, order="C")


def sparse_rows(what: str, matrix: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> SparseRows:
    if is_sparse(matrix):
        matrix, columns, offsets = _canonical(what, matrix, shape)
        return SparseRows(np.ascontiguousarray(matrix.data, dtype), columns, offsets)
    array = dense_array(what, matrix, shape, dtype)
    offsets, bits, count = np.zeros(len(array) + 1, np.int32), f"i{dtype.itemsize}", -1
    room = int(density(array) * array.size * 1.25) + shape[-1]
    while count < 0:
        values, columns, room = np.empty(room, dtype), np.empty(room, np.int32), 4 * room
        count = _COMPRESS[dtype.itemsize](array.view(bits), values.view(bits), columns, offsets)
    return SparseRows(values[:count], columns[:count], offsets)


def density(value: Any) -> float:
    """The share of a matrix that is not zero: for a dense one, in a sample of its rows. What is no matrix has 1."""
    if is_sparse(value):
        return value.nnz / max(math.prod(value.shape), 1)
    if not isinstance(value, np.ndarray) or value.ndim != 2 or not 0 < value.size < MOST_ROWS:
        return 1
    sample = value[:: len(value) // _SAMPLED_ROWS + 1]
    return np.count_nonzero(sample != 0) / sample.size


def is_well_spread(value: Any, graph: Graph, relation: str) -> bool:
    """Whether no number of a matrix dwarfs what a typical edge's two rows differ by, overall or in its own column."""
    source, target, _ = graph.relation(relation)
    shape: Any = value.shape if is_sparse(value) or isinstance(value, np.ndarray) else ()
    if len(shape) != 2 or shape[0] != graph.nodes or not len(source) or value.dtype.kind not in "biuf":
        return False
    matrix, edges = _canonical("an input", value, shape)[0] if is_sparse(value) else value, len(source)
    ends = np.concatenate([end[:: edges // _SAMPLED_ROWS + 1] for end in (source, target)])
    rows = np.asarray(matrix[ends].toarray() if is_sparse(matrix) else matrix[ends], float).reshape(2, -1, shape[1])
    stored = matrix.data if is_sparse(matrix) else matrix
    largest = np.abs([float(stored.min(initial=0)), float(stored.max(initial=0))]).max()
    if not np.isfinite(largest):
        return False
    gaps = np.abs(rows[0] - rows[1])
    sizes, spreads = np.abs(rows[0]).sum(axis=0), gaps.sum(axis=0)
    is_hidden = (sizes > _MOST_SPREAD * spreads) & (spreads > 0)  # an offset, beside a column in larger units
    return bool(largest <= _MOST_SPREAD * np.median(gaps.max(axis=1)) and not is_hidden.any())


def _compress(matrix: Any, values: Any, columns: Any, offsets: Any) -> int:
    """Takes numbers by their bits, and passes over sixteen zeros at a time. Gives -1 if they might not fit."""
    count, width = 0, matrix.shape[1]
    for i in range(len(matrix)):
        if count + width > len(values):
            return -1
        for start in range(0, width, 16):
            block, seen = matrix[i, start:], 1
            if start + 16 <= width:
                seen = 0
                for j in range(16):
                    seen |= block[j]
            for j in range(min(16, width - start) if seen else 0):
                values[np.uint32(count)], columns[np.uint32(count)] = block[j], start + j
                count += block[j] != 0
        offsets[i + 1] = count
    return count


_COMPRESS = {
    size: index_loop(numba.types.Array(bits, 2, "C", readonly=True), bits[::1], WRITTEN, WRITTEN)(_compress)
    for size, bits in ((4, numba.int32), (8, numba.int64))
}


def _check_shape(what: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if found != shape:
        raise InputError(f"{what} has the shape {found}, but the model and the graph need {shape}")


def _canonical(what: str, matrix: Any, shape: tuple[int, ...]) -> tuple[Any, NDArray[np.int32], NDArray[np.int32]]:
    """A sound CSR matrix without repeated entries, and its columns and offsets. The caller's own is not changed."""
    _check_shape(what, matrix.shape, shape)
    matrix = matrix.tocsr()
    columns, offsets = (
        part if part.dtype == np.int32 and part.flags.c_contiguous else row_indices(what, part, MOST_ROWS)
        for part in (matrix.indices, matrix.indptr)
    )
    sized = len(offsets) == (shape[0] if len(shape) > 1 else 1) + 1 and len(numbers(what, matrix.data)) == len(columns)
    disorder = _count_disorder(columns, offsets, shape[-1]) if sized else -1
    if disorder < 0:
        raise InputError(f"{what} is a damaged sparse matrix: its indices do not fit its shape {shape}")
    if disorder == 0:
        return matrix, columns, offsets
    matrix = type(matrix)((matrix.data, columns, offsets), shape, copy=True)
    matrix.sum_duplicates()
    return _canonical(what, matrix, shape)


@index_loop(READ, READ, numba.int64)
def _count_disorder(columns: Any, offsets: Any, width: int) -> int:
    """How many columns do not exceed the one before them in their row, or -1 if an index is out of range."""
    count = offsets[-1]
    if offsets[0] != 0 or count < 0 or count > len(columns):
        return -1
    earlier, later = columns[:count], columns[1:count]
    descents = outside = 0
    for i in range(len(later)):  # across the ends of rows, so that the loop is vectorised
        descents += later[i] <= earlier[i]
    for i in range(len(earlier)):
        outside |= (earlier[i] < 0) | (earlier[i] >= width)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if stop < start or stop > count:
            return -1
        if 0 < start < stop:
            descents -= columns[start] <= columns[start - 1]
    return -1 if outside else descents
