"""The context A: a graph or a batch of graphs, with any further contexts."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from types import MappingProxyType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError
from .jit import READ, WRITTEN, index_loop

MOST_ROWS = 2**31 - 1  # indices are 32 bits wide
# One array for each graph that `batch` joined: only a context's type says whether they stack or repeat.
Contexts = dict[str, list[NDArray[Any]]]


class Relation(NamedTuple):
    """Edges in the caller's order. Without weights, each weighs 1."""

    source: NDArray[np.int32]
    target: NDArray[np.int32]
    weights: NDArray[np.float64] | None = None


class Graph:
    """An immutable directed graph, which owns its arrays and remembers what models derive from them.

    Its edges are the relation `A`. Build one with `from_edges`, `from_matrix`, `from_networkx`, `from_pyg` or `batch`.
    """

    def __init__(
        self,
        nodes: int,
        relations: Mapping[str, Sequence[Any]],
        contexts: Mapping[str, ArrayLike] | None = None,
        graph_sizes: ArrayLike | None = None,
    ) -> None:
        nodes = _node_count(nodes)
        sizes = (
            np.array([nodes], np.int32) if graph_sizes is None else row_indices("graph_sizes", graph_sizes, nodes + 1)
        )
        if graph_sizes is not None and sizes.sum() != nodes:
            raise InputError(f"graph_sizes add up to {sizes.sum()}, but there are {nodes} nodes")
        checked = {name: _relation(nodes, *ends) for name, ends in relations.items()}
        self._hold(nodes, checked, {name: [_owned(name, array)] for name, array in (contexts or {}).items()}, sizes)

    def _hold(self, nodes: int, relations: dict[str, Relation], contexts: Contexts, sizes: NDArray[np.int32]) -> None:
        self._nodes, self._relations, self._contexts, self._graph_sizes = nodes, relations, contexts, _read_only(sizes)
        self._names = _names_of(tuple(relations), tuple(contexts))
        self.derived: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    @classmethod
    def from_edges(
        cls, source: ArrayLike, target: ArrayLike, nodes: int | None = None, weights: ArrayLike | None = None
    ) -> Graph:
        """Edges from `source[i]` to `target[i]`. Repeats are kept. `nodes` defaults to the largest index plus 1."""
        if nodes is None:
            ends = (row_indices("source", source, MOST_ROWS), row_indices("target", target, MOST_ROWS))
            nodes = 1 + max(int(end.max(initial=-1)) for end in ends)
        return cls(nodes, {"A": (source, target, weights)})

    @classmethod
    def from_matrix(cls, matrix: Any) -> Graph:
        """The graph for which `A @ x` is `matrix @ x`. The matrix is square, and dense or sparse."""
        nodes, source, target, weights = matrix_entries("the adjacency matrix", matrix)
        return cls.from_edges(source, target, nodes, weights)

    @classmethod
    def from_networkx(cls, graph: Any, weight: str | None = "weight") -> Graph:
        """Nodes in the order of `graph.nodes`. An undirected edge is listed again, reversed, after all the edges."""
        position = {node: i for i, node in enumerate(graph.nodes)}
        usual = graph.graph.get("edge_default", {}).get(weight, 1)  # of a graph from a file
        links = [(position[u], position[v], plain(data.get(weight, usual))) for u, v, data in graph.edges(data=True)]
        if not graph.is_directed():
            links += [(v, u, w) for u, v, w in links if u != v]
        source, target, weights = zip(*links, strict=True) if links else ((), (), ())
        return cls.from_edges(source, target, len(position), weights)

    @classmethod
    def from_pyg(cls, data: Any) -> Graph:
        """A PyTorch Geometric `Data` or `Batch`, with its `edge_weight`. Its `edge_attr` becomes that context."""
        _, *relation = pyg_edges(data)
        attributes, starts, batch = (getattr(data, name, None) for name in ("edge_attr", "ptr", "batch"))
        sizes = None if batch is None or starts is not None else batch_sizes("batch", batch, data.num_nodes)
        contexts = None if attributes is None else {"edge_attr": attributes}
        return cls(data.num_nodes, {"A": relation}, contexts, sizes if starts is None else np.diff(plain(starts)))

    @classmethod
    def batch(cls, graphs: Iterable[Graph]) -> Graph:
        """The disjoint union. Nodes, edges and contexts are stacked in the order given."""
        parts = list(graphs)
        names = [getattr(part, "_names", None) for part in parts]
        if not parts or None in names:
            raise InputError("a batch is made from a list of one or more Graphs")
        first = parts[0]
        if names.count(first._names) < len(parts):
            i = next(i for i, own in enumerate(names) if own != first._names)
            raise InputError(f"graphs 0 and {i} of the batch have different contexts: {first} and {parts[i]}")
        *starts, nodes = accumulate([part._nodes for part in parts], initial=0)
        return sound_graph(
            _node_count(nodes),
            {name: _stacked([part._relations[name] for part in parts], starts) for name in first._relations},
            {name: [array for part in parts for array in part._contexts[name]] for name in first._contexts},
            np.concatenate([part._graph_sizes for part in parts]),
        )

    def with_context(self, /, **contexts: Any) -> Graph:
        """A graph with these contexts too: arrays, or Graphs on the same nodes as further relations."""
        relations = {name: kept for name, kept in self._relations.items() if name not in contexts}
        arrays = {name: kept for name, kept in self._contexts.items() if name not in contexts}
        for name, value in contexts.items():
            if is_sparse(value):
                value = Graph.from_matrix(value)
            if not is_graph(value):
                arrays[name] = [_owned(name, value)]
            elif value.nodes == self._nodes:
                relations[name] = value.relation("A")
            else:
                raise InputError(f"the relation `{name}` has {value.nodes} nodes, but the graph has {self._nodes}")
        return sound_graph(self._nodes, relations, arrays, self._graph_sizes)

    @property
    def nodes(self) -> int:
        return self._nodes

    @property
    def edges(self) -> int:
        return len(self.relation("A").source)

    @property
    def graph_sizes(self) -> NDArray[np.int32]:
        """The number of nodes in each graph of the batch."""
        return self._graph_sizes

    @property
    def relations(self) -> Mapping[str, Relation]:
        return MappingProxyType(self._relations)

    @property
    def context_names(self) -> list[str]:
        """The contexts that are arrays."""
        return list(self._contexts)

    def relation(self, name: str) -> Relation:
        if name not in self._relations:
            raise InputError(f"the model reads the relation `{name}`: add it with `with_context({name}=other_graph)`")
        return self._relations[name]

    def context(self, name: str, has_rows: bool = True) -> NDArray[Any]:
        if name not in self._contexts:
            raise InputError(f"the model reads the context `{name}`: add it with `with_context({name}=array)`")
        first, *others = self._contexts[name]
        if not others:
            return first
        if has_rows and all(array.ndim and array.shape[1:] == first.shape[1:] for array in (first, *others)):
            return np.concatenate([first, *others])
        if not has_rows and all(np.array_equal(first, array) for array in others):
            return first
        raise InputError(f"the graphs of the batch disagree on the context `{name}`")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "derived"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, derived=WeakKeyDictionary())
        for arrays in ([self._graph_sizes], *self._relations.values(), *self._contexts.values()):
            for array in arrays:
                if array is not None:
                    _read_only(array)

    def __repr__(self) -> str:
        batch = f", graphs={len(self._graph_sizes)}" if len(self._graph_sizes) != 1 else ""
        names = [name for name in (*self._relations, *self._contexts) if name != "A"]
        return f"Graph(nodes={self._nodes}, edges={self.edges}{batch}{f', contexts={names}' if names else ''})"


@lru_cache
def _names_of(relations: tuple[str, ...], contexts: tuple[str, ...]) -> str:
    """Mostly one object for equal names, so that a batch compares them at once."""
    return repr((sorted(relations), sorted(contexts)))


def sound_graph(nodes: int, relations: dict[str, Relation], contexts: Contexts, sizes: NDArray[np.int32]) -> Graph:
    """A graph that takes these arrays as they are. They must come from graphs, and never change."""
    graph = Graph.__new__(Graph)
    graph._hold(nodes, relations, contexts, sizes)
    return graph


def is_graph(value: Any) -> bool:
    """The library and each emitted module have a class of their own."""
    return hasattr(value, "derived")


def is_sparse(value: Any) -> bool:
    """Whether this is a scipy.sparse matrix, told without importing scipy."""
    return hasattr(value, "tocsr")


def plain(value: Any) -> Any:
    """A torch tensor as a dense array, which is a view where that can be; anything else as it is."""
    if not hasattr(value, "detach"):
        return value
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).to_dense().numpy(force=True)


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


def one_kind(data: Any) -> Any:
    """PyG's `data`, unless it has several kinds of nodes or edges."""
    if hasattr(type(data), "edge_types"):
        raise InputError("a heterogeneous graph (HeteroData) cannot be read. Give `data.to_homogeneous()`")
    return data


def pyg_edges(data: Any) -> tuple[str | None, NDArray[Any], NDArray[Any], Any]:
    """The attribute that holds the edges of PyG's `data`, if any, and their sources, targets and weights."""
    one_kind(data)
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
    _check_count(what, len(array))
    if len(array) and array.dtype.kind not in "iu":
        raise InputError(f"{what} must hold integers, not {array.dtype}")
    if len(array) and (np.minimum.reduce(array) < 0 or np.maximum.reduce(array) >= rows):
        at = np.flatnonzero((array < 0) | (array >= rows))[0]
        raise InputError(f"{what}[{at}] is {array[at]}, but an index must be at least 0 and less than {rows}")
    return _read_only(array.astype(np.int32))


def _check_count(what: str, count: int) -> None:
    if count > MOST_ROWS // 2:
        raise InputError(f"{what} has {count:,} entries; at most {MOST_ROWS // 2:,} fit in one graph")


def _node_count(nodes: Any) -> int:
    if not hasattr(nodes, "__index__") or not 0 <= operator.index(nodes) < MOST_ROWS // 2:
        raise InputError(f"nodes must be a whole number from 0 to {MOST_ROWS // 2 - 1:,}, not {nodes!r}")
    return operator.index(nodes)


def _relation(nodes: int, source: ArrayLike, target: ArrayLike, weights: ArrayLike | None = None) -> Relation:
    ends = row_indices("source", source, nodes), row_indices("target", target, nodes)
    if len(ends[0]) != len(ends[1]):
        raise InputError(f"source has {len(ends[0])} entries, but target has {len(ends[1])}")
    if weights is None:
        return Relation(*ends)
    values = numbers("weights", weights).astype(np.float64)
    if values.shape != ends[0].shape:
        raise InputError(f"weights has the shape {values.shape}, but there are {len(ends[0])} edges")
    if not np.isfinite(values).all():
        at = np.flatnonzero(~np.isfinite(values))[0]
        raise InputError(f"weights[{at}] is {values[at]}, but an edge's weight must be finite")
    return Relation(*ends, _read_only(values))


def _stacked(parts: Sequence[Relation], starts: Sequence[int]) -> Relation:
    sources, targets, weights = zip(*parts, strict=True)
    counts = list(map(len, sources))
    _check_count("the batch", sum(counts))
    ends = np.concatenate(sources + targets)
    _raise_runs(ends, np.array(counts, np.int32), np.array(starts, np.int32))
    source, target = _read_only(ends).reshape(2, -1)
    if not [part for part in weights if part is not None]:
        return Relation(source, target)
    filled = [np.ones(count) if part is None else part for part, count in zip(weights, counts, strict=True)]
    return Relation(source, target, _read_only(np.concatenate(filled)))


@index_loop(WRITTEN, READ, READ)
def _raise_runs(ends: Any, counts: Any, starts: Any) -> int:
    """Renumbers the sources of each graph's edges, and then their targets."""
    position = 0
    for turn in range(2 * len(counts)):
        run, start = ends[position : position + counts[turn % len(counts)]], starts[turn % len(counts)]
        for i in range(len(run)):
            run[i] += start
        position += len(run)
    return 0


def _owned(name: str, value: ArrayLike) -> NDArray[Any]:
    return _read_only(numbers(f"the context `{name}`", value).copy())


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.setflags(write=False)
    return array
