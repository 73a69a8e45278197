"""Callers' arrays, checked and put in the form that kernels read: kernels themselves check nothing."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .graph import MOST_ROWS, is_sparse, numbers, row_indices
from .jit import READ, index_loop

_ALIGNMENT = 64
_OBJECT_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
_REMEDY = ": narrow the model, or train on samples with `fanout`"


class SparseRows(NamedTuple):
    """A matrix in CSR form, with the columns of each row in rising order."""

    values: NDArray[Any]
    columns: NDArray[np.int32]
    offsets: NDArray[np.int32]


def address_of(array: NDArray[Any]) -> int:
    """The first field of an array's C structure, which NumPy keeps stable. `array.ctypes` takes ten times as long."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def return_freed_memory() -> None:
    """glibc keeps freed arrays of up to 32 MB, and sorting a large graph frees many just before buffers are made."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def require_memory(size: int) -> None:
    """The system would grant more than it has, and kill the process when a kernel first touched it."""
    if size > _MEMORY:
        raise InputError(
            f"the model needs {size / 1e9:,.1f} GB on this graph, and the machine has {_MEMORY / 1e9:,.1f}{_REMEDY}"
        )


def aligned(count: int, dtype: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    """An uninitialised array that starts on a cache line, and its address."""
    require_memory(count * dtype.itemsize)
    try:
        padded = np.empty(count + _ALIGNMENT // dtype.itemsize, dtype)
    except MemoryError:
        raise InputError(
            f"there is no memory left for an array of {count * dtype.itemsize / 1e9:,.1f} GB{_REMEDY}"
        ) from None
    address = address_of(padded)
    skipped = -address % _ALIGNMENT
    first = skipped // dtype.itemsize
    return padded[first : first + count], address + skipped


def dense_array(what: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if is_sparse(value):
        value = _canonical(what, value, shape)[0].toarray()
    array = numbers(what, value)
    _check_shape(what, array.shape, shape)
    return np.asarray(array, dtype, order="C")


def sparse_rows(what: str, matrix: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> SparseRows:
    matrix, columns, offsets = _canonical(what, matrix, shape)
    return SparseRows(np.ascontiguousarray(matrix.data, dtype), columns, offsets)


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
