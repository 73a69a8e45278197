"""Named arrays: an .npz file, or a PyTorch Geometric object, which uses the same names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ....runtime.errors import InputError
from ....runtime.graph import numbers, row_indices
from ....runtime.serve.columns import listing
from ....runtime.serve.direction import Links
from ....runtime.serve.pieces import is_on_disk
from ..columns import Array
from ..dataset import PARTS, is_pyg, plain
from .source import Source, reading, suffix
from .streaming import streamed_npz

_CSR = ("data", "indices", "indptr", "shape")
_LAYOUT = {"edge_index", "edge_weight", "edge_attr", "x", "y", "ids", "num_nodes", "batch", "ptr"}


def read_npz(path: Path) -> Source:
    arrays = _load(path)
    if not isinstance(arrays, dict) or not {"edge_index", "x", "x_data"} & arrays.keys():
        has = listing(arrays) if isinstance(arrays, dict) else "one array"
        raise InputError(f"{path} has {has}, but a data set needs the arrays `edge_index`, or `x`, and `y`")
    with reading(path, "a data set", TypeError):
        if "x_data" in arrays:
            arrays["x"] = _sparse(arrays, "x_", path)
        return _source(arrays, str(path))


def read_pyg(data: Any) -> Source:
    """A `Data`, a `Batch`, a data set or a list of `Data`."""
    if not is_pyg(data):
        from torch_geometric.data import Batch

        data = data[0] if len(data) == 1 else Batch.from_data_list(list(data))
    arrays = {name: plain(value) for name, value in data.items() if hasattr(value, "detach")}
    return _source({**arrays, "num_nodes": np.array(data.num_nodes)}, "the PyG data")


def read_matrix(path: Path) -> Any:
    """The one matrix of a file from `numpy.save`, `scipy.sparse.save_npz` or Matrix Market."""
    if suffix(path) == ".mtx":
        from .matrix_market import load_matrix

        return load_matrix(path)
    arrays = _load(path)
    if not isinstance(arrays, dict):
        return arrays
    if "format" in arrays:
        import scipy.sparse

        with reading(path, "a sparse matrix", KeyError):
            return scipy.sparse.load_npz(path).tocsr()
    if len(arrays) != 1:
        raise InputError(f"{path} must hold one matrix, but has {listing(arrays)}")
    return next(iter(arrays.values()))


def _load(path: Path) -> dict[str, Any] | Array:
    with reading(path, "NumPy arrays"), path.open("rb") as file:
        if (magic := file.read(2)) not in (b"PK", b"\x93N"):
            raise InputError(f"{path} is not a file of NumPy arrays")
        if is_on_disk():
            return streamed_npz(path) if magic == b"PK" else np.load(path, mmap_mode="r")
        file.seek(0)
        loaded = np.load(file)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _sparse(arrays: dict[str, Any], prefix: str, path: Path) -> Any:
    import scipy.sparse

    if absent := [prefix + part for part in _CSR if prefix + part not in arrays]:
        raise InputError(f"{path} has sparse features, but lacks {listing(absent)}")
    *parts, shape = (arrays.pop(prefix + part) for part in _CSR)
    matrix = scipy.sparse.csr_array(tuple(parts), tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _source(arrays: Mapping[str, Any], title: str) -> Source:
    links = None
    if (ends := arrays.get("edge_index")) is not None:
        if ends.ndim != 2 or len(ends) != 2:
            raise InputError(f"{title}: edge_index must have the shape (2, edges), not {ends.shape}")
        links = Links(title, ends[0], ends[1], True, arrays.get("edge_weight"))
    source = Source(title, _node_count(arrays), links, arrays.get("ids"), x=arrays.get("x"), y=arrays.get("y"))
    if "ptr" in arrays:
        source.graph_sizes = np.diff(arrays["ptr"])
    elif "batch" in arrays:
        owner = row_indices(f"{title}: batch", arrays["batch"], source.nodes)
        if (np.diff(owner) < 0).any():
            raise InputError(f"{title}: the nodes of each graph must be together, so `batch` must be sorted")
        source.graph_sizes = np.bincount(owner)
    source.target_axis = None  # the diagram says what the rows of `y` are
    masks = {f"{part}_mask": part for part in PARTS}
    source.split = {part: _mask(arrays[name], name, source) for name, part in masks.items() if name in arrays}
    if "edge_attr" in arrays:
        source.edge_arrays["edge_attr"] = numbers(f"{title}: edge_attr", arrays["edge_attr"])
    others = arrays.keys() - _LAYOUT - masks.keys()
    source.contexts = {name: arrays[name] for name in sorted(others) if arrays[name].dtype.kind in "biuf"}
    return source


def _mask(array: Array, name: str, source: Source) -> Array:
    if array.ndim == 2:  # sets with several fixed splits give one column for each
        source.notes.append(f"{name} holds {array.shape[1]} splits, of which the first is used")
        array = array[:, 0]
    if not np.isin(array, (0, 1)).all():
        raise InputError(f"{source.title}: {name} must be true or false for each row")
    return array.astype(bool)


def _node_count(arrays: Mapping[str, Any]) -> int:
    if "num_nodes" in arrays:
        return int(arrays["num_nodes"].item())
    if "ptr" in arrays:
        return int(arrays["ptr"][-1])
    for name in ("x", "ids", "batch", "y"):
        if name in arrays and arrays[name].shape:
            return arrays[name].shape[0]
    return int(arrays["edge_index"].max(initial=-1)) + 1
