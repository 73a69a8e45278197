"""The edges in other libraries' objects, read without importing those libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checks import is_sparse, numbers, plain, row_indices
from .errors import InputError


def matrix_entries(what: str, matrix: Any) -> tuple[int, Any, Any, Any]:
    """The size of a square matrix of NumPy, SciPy, torch or torch_sparse, and its entries' columns, rows and values."""
    if hasattr(matrix, "sparse_sizes"):
        matrix = matrix.to_torch_sparse_coo_tensor()
    if not is_sparse(matrix) and "sparse" not in str(getattr(matrix, "layout", "")):
        matrix = numbers(what, matrix)
    if len(shape := tuple(matrix.shape)) != 2 or shape[0] != shape[1]:
        raise InputError(f"{what} must be square, but has the shape {shape}")
    if is_sparse(matrix):
        matrix = matrix.tocoo()
        return shape[0], matrix.col, matrix.row, matrix.data
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return shape[0], columns, rows, matrix[rows, columns]
    matrix = matrix.detach().to_sparse_coo().coalesce()
    rows, columns = plain(matrix.indices())
    return shape[0], columns, rows, plain(matrix.values())


def pyg_edges(data: Any) -> tuple[str | None, NDArray[Any], NDArray[Any], Any]:
    """The attribute that holds the edges of PyG's `data`, if any, and their sources, targets and weights."""
    names = (name for name in ("edge_index", "adj_t", "adj") if getattr(data, name, None) is not None)
    name, weights = next(names, None), plain(getattr(data, "edge_weight", None))
    if name is None or name == "edge_index":
        return name, *edge_ends("edge_index", name and data.edge_index), name and weights
    _, columns, rows, values = matrix_entries(name, getattr(data, name))
    if not (values == 1).all():
        if weights is not None and not np.array_equal(weights, values):
            raise InputError(f"both `{name}` and `edge_weight` weigh the edges, and they differ")
        weights = values
    return (name, columns, rows, weights) if name == "adj_t" else (name, rows, columns, weights)


def edge_ends(what: str, edge_index: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sources and targets in PyG's `edge_index`. None has no edges."""
    ends = np.zeros((2, 0), int) if edge_index is None else numbers(what, edge_index)
    if ends.ndim != 2 or len(ends) != 2:
        raise InputError(f"{what} must have the shape (2, edges), not {ends.shape}")
    return ends[0], ends[1]


def batch_sizes(what: str, batch: Any, most: int, least: int = 0) -> NDArray[Any]:
    """The number of nodes in each graph of PyG's `batch`, which has between `least` and `most` graphs."""
    owners = row_indices(what, batch, most)
    if (owners[1:] < owners[:-1]).any():
        raise InputError(f"{what} must be sorted, with each graph's nodes together, as PyG's loaders give it")
    return np.bincount(owners, minlength=least)
