"""The statements of a kernel's text that go from arrays to an array. Products go to cuBLAS, which skips no zeros."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .launches import Product, Word, always, scaled
from .walks import GpuArray, Total, Walk


def _add_product(rows: Walk, arrays: tuple[Any, ...], m: Word, k: Word, n: int, transposed: bool) -> None:
    rows.tile.finish()
    addresses = (array.address for array in arrays)
    rows.tile.kernel.work.append(Product((always(rows.tile.size), *addresses, m, k, always(n), always(transposed))))


def _gpu_dense(rows: Walk, x: GpuArray, weight: GpuArray, result: GpuArray, k: int, l: int) -> None:
    _add_product(rows, (x, weight, result), scaled(rows.count, x.width // k), always(k), l, transposed=False)


def _gpu_outer_sum(rows: Walk, x: GpuArray, y: GpuArray, total: Total, k: int, l: int) -> None:
    _add_product(rows, (x, y, total), always(k), scaled(rows.count, x.width // k), l, transposed=True)


def _gpu_copy(rows: Walk, count: int, x: GpuArray, k: int, start: int, result: GpuArray, l: int, place: int) -> None:
    """A thread copies one number."""
    at = rows.tile.begin(scaled(rows.count, x.width // k * count))
    vector, column = at.first // count, at.first % count
    number = GpuArray(rows.tile, x.address, 1)[replace(at, first=vector * k + start + column)]
    GpuArray(rows.tile, result.address, 1)[replace(at, first=vector * l + place + column)] = number


ON_WHOLE_ARRAYS: dict[str, Callable[..., None]] = {
    "dense": _gpu_dense,
    "dense_skipping": _gpu_dense,
    "dense_where": lambda rows, x, weight, transposed, wanted, *rest: _gpu_dense(rows, x, weight, *rest),
    "outer_sum": _gpu_outer_sum,
    "outer_sum_skipping": _gpu_outer_sum,
    "copy_columns": _gpu_copy,
}
