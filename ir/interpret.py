"""The meaning of the IR, in plain NumPy: slow, and the oracle that kernels are tested against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .nodes import Node, topological
from .types import Asked, Axis, Dst, Edges, Graphs, IndexMap, NewLoops, Nodes, Owner, Picked, Src, Type

Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class World:
    """All that a run depends on. `inputs` is keyed by a leaf's role and name; missing edge weights are 1."""

    nodes: int
    relations: Mapping[str, tuple[Indices, Indices]]
    inputs: Mapping[tuple[str, str], ArrayLike] = field(default_factory=dict)
    graph_sizes: Sequence[int] | None = None
    asked: Indices | None = None
    seed: int = 0

    def count(self, axis: Axis) -> int:
        match axis:
            case Nodes():
                return self.nodes
            case Graphs():
                return len(self._graph_sizes)
            case Asked():
                return len(np.asarray(self.asked))
        return len(self._ends(axis)[0])

    def index(self, by: IndexMap) -> Indices:
        match by:
            case Src() | Dst():
                return self._ends(by.domain)[isinstance(by, Dst)]
            case Owner():
                return np.repeat(np.arange(len(self._graph_sizes)), self._graph_sizes)
            case Picked():
                return np.asarray(self.asked, np.int64)
        first = self.count(Edges(by.domain.relation)) if isinstance(by.domain, NewLoops) else 0
        return first + np.arange(self.count(by.domain))

    def shape(self, type_: Type) -> tuple[Any, ...]:
        return (self.count(type_.rows), *type_.shape) if type_.rows else type_.shape

    def input(self, node: Node) -> ArrayLike:
        role, name, type_ = node.attrs
        if role == "weights" and (role, name) not in self.inputs:
            return np.ones(self.shape(type_))
        return self.inputs[role, name]

    def require_nonnegative(self, node: Node, values: NDArray[Any]) -> NDArray[Any]:
        if (values < 0).any():
            raise ValueError(f"row {np.argwhere(np.atleast_1d(values) < 0)[0, 0]} has a negative {node.attrs.what}")
        return values

    @property
    def _graph_sizes(self) -> Sequence[int]:
        return [self.nodes] if self.graph_sizes is None else self.graph_sizes

    def _ends(self, axis: Axis) -> tuple[Indices, Indices]:
        source, target = (np.asarray(end, np.int64) for end in self.relations[axis.relation])
        if axis == Edges(axis.relation):
            return source, target
        loops = np.setdiff1d(np.arange(self.nodes), source[source == target])
        if isinstance(axis, NewLoops):
            return loops, loops
        return np.concatenate([source, loops]), np.concatenate([target, loops])


@dataclass(frozen=True)
class RowCounts(World):
    """For values that move nothing between rows, and so need only know how many there are."""

    counts: Mapping[Axis, int] = field(default_factory=dict)

    def count(self, axis: Axis) -> int:
        return self.counts.get(axis, 0)


def interpret(outputs: Sequence[Node], world: World) -> list[NDArray[np.float64]]:
    values: dict[Node, NDArray[np.float64]] = {}
    with np.errstate(all="ignore"):
        for node in topological(outputs):
            assert node.op.evaluate
            value = np.asarray(node.op.evaluate(world, node, *(values[arg] for arg in node.args)), np.float64)
            assert value.shape == world.shape(node.type), f"{node} came out with the shape {value.shape}"
            values[node] = value
    return [np.array(values[node]) for node in outputs]
