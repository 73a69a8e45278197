"""Named arrays: an .npz file, or a PyTorch Geometric object, which uses the same names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .....runtime.errors import InputError
from .....runtime.graph import batch_sizes, edge_ends, numbers, plain
from .....runtime.serve.columns import listing
from .....runtime.serve.direction import Links
from .....runtime.serve.pieces import Store
from ...columns import Array
from ...dataset import PARTS, checked_csr, is_pyg
from ...source import Options, Source, reading, suffix
from ..parsing.streaming import streamed_npz

_CSR = ("data", "indices", "indptr", "shape")
_LAYOUT = {"edge_index", "edge_weight", "edge_attr", "x", "y", "ids", "num_nodes", "batch", "ptr"}


def read_npz(path: Path, options: Options) -> Source:
    arrays = _load(path, options.store)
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


def read_matrix(path: Path, store: Store) -> Any:
    """The one matrix of a file from `numpy.save`, `scipy.sparse.save_npz` or Matrix Market."""
    if suffix(path) == ".mtx":
        from .matrix_market import load_matrix

        return load_matrix(path)
    arrays = _load(path, store)
    if not isinstance(arrays, dict):
        return arrays
    if "format" in arrays:
        import scipy.sparse

        with reading(path, "a sparse matrix", KeyError):
            return scipy.sparse.load_npz(path).tocsr()
    if len(arrays) != 1:
        raise InputError(f"{path} must hold one matrix, but has {listing(arrays)}")
    return next(iter(arrays.values()))


def _load(path: Path, store: Store) -> dict[str, Any] | Array:
    with reading(path, "NumPy arrays"), path.open("rb") as file:
        if (magic := file.read(2)) not in (b"PK", b"\x93N"):
            raise InputError(f"{path} is not a file of NumPy arrays")
        if store.on_disk:
            return streamed_npz(path, store) if magic == b"PK" else np.load(path, mmap_mode="r")
        file.seek(0)
        loaded = np.load(file)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _sparse(arrays: dict[str, Any], prefix: str, path: Path) -> Any:
    if absent := [prefix + part for part in _CSR if prefix + part not in arrays]:
        raise InputError(f"{path} has sparse features, but lacks {listing(absent)}")
    return checked_csr(*(arrays.pop(prefix + part) for part in _CSR))


def _source(arrays: Mapping[str, Any], title: str) -> Source:
    links = None
    if "edge_index" in arrays:
        ends = edge_ends(f"{title}: edge_index", arrays["edge_index"])
        links = Links(title, *ends, directed=True, weights=arrays.get("edge_weight"))
    source = Source(title, _node_count(arrays), links, ids=arrays.get("ids"), x=arrays.get("x"), y=arrays.get("y"))
    if "ptr" in arrays:
        source.graph_sizes = np.diff(arrays["ptr"])
    elif "batch" in arrays:
        source.graph_sizes = batch_sizes(f"{title}: batch", arrays["batch"], source.nodes)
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
