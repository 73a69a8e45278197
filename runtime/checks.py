"""Callers' values as arrays of numbers and of indices, or else a clear error."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError

MOST_ROWS = 2**31 - 1  # indices are 32 bits wide


def is_sparse(value: Any) -> bool:
    """Whether this is a scipy.sparse matrix, told without importing scipy."""
    return hasattr(value, "tocsr")


def plain(value: Any) -> Any:
    """A torch tensor as a dense array, which is a view where that can be; anything else as it is."""
    if not hasattr(value, "detach"):
        return value
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).to_dense().numpy(force=True)


def numbers(what: str, value: Any) -> NDArray[Any]:
    """`value` as an array of real numbers."""
    try:
        array = np.asarray(plain(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        found = f"dtype {array.dtype}" if array.ndim else type(value).__name__
        raise InputError(f"{what} must be an array of real numbers, not {found}")
    return array


def row_indices(what: str, value: ArrayLike, rows: int) -> NDArray[np.int32]:
    """A private copy of a list of indices below `rows`. Kernels check no bounds, so this is the only guard."""
    array = numbers(what, value)
    if array.ndim != 1:
        raise InputError(f"{what} must have one axis, not the shape {array.shape}")
    check_count(what, len(array))
    if len(array) and array.dtype.kind not in "iu":
        raise InputError(f"{what} must hold integers, not {array.dtype}")
    if len(array) and (np.minimum.reduce(array) < 0 or np.maximum.reduce(array) >= rows):
        at = np.flatnonzero((array < 0) | (array >= rows))[0]
        raise InputError(f"{what}[{at}] is {array[at]}, but an index must be at least 0 and less than {rows}")
    return read_only(array.astype(np.int32))


def check_count(what: str, count: int) -> None:
    if count > MOST_ROWS // 2:
        raise InputError(f"{what} has {count:,} entries; at most {MOST_ROWS // 2:,} fit in one graph")


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.setflags(write=False)
    return array
