"""The meaning of the IR, in plain NumPy: slow, and the oracle that kernels are tested against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .computed import MEANINGS, Made
from .nodes import Node, topological
from .recipes import Computed, Kind, Recipe, is_computed
from .schema import Schema, relations_in
from .types import (
    MEMBERSHIP,
    Asked,
    Axis,
    Dst,
    Edges,
    Graphs,
    Included,
    IndexMap,
    NewLoops,
    Nodes,
    NodeType,
    Owner,
    Picked,
    Src,
    Type,
)

Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class World:
    """All that a run depends on. `inputs` is keyed by a leaf's role and name; missing edge weights are 1.

    Where there are types, `members` has the nodes of each, and `A` is made from the relations of the `schema`.
    """

    nodes: int
    relations: Mapping[str, tuple[Indices, Indices]]
    inputs: Mapping[tuple[str, str], ArrayLike] = field(default_factory=dict)
    graph_sizes: Sequence[int] | None = None
    asked: Indices | None = None
    seed: int = 0
    schema: Schema = field(default_factory=Schema)
    members: Mapping[str, Indices] = field(default_factory=dict)
    _known: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def count(self, axis: Axis) -> int:
        match axis:
            case Nodes():
                return self.nodes
            case NodeType(name):
                return len(self.members[name])
            case Graphs():
                return len(self._graph_sizes)
            case Asked():
                return len(np.asarray(self.asked))
        return len(self._ends(axis)[0])

    def index(self, by: IndexMap) -> Indices:
        match by:
            case Src() | Dst():
                return self._ends(by.domain)[isinstance(by, Dst)]
            case Computed():
                return self._made(by.recipe).rows
            case Kind():
                types = np.zeros(self.nodes, np.int64)
                for code, members in enumerate(self.members.values()):
                    types[members] = code
                return np.unique(self._owners * (1 + len(self.members)) + types, return_inverse=True)[1]
            case Owner(NodeType(name)):
                return self._owners[self.members[name]]
            case Owner():
                return self._owners
            case Included(NodeType(name)):
                return self.members[name]
            case Included(edges):
                return np.flatnonzero(np.isin(self._whole_graph[2], relations_in(edges.relation) or []))
            case Picked():
                return np.asarray(self.asked, np.int64)
        first = self.count(Edges(by.domain.relation)) if isinstance(by.domain, NewLoops) else 0
        return first + np.arange(self.count(by.domain))

    def shape(self, type_: Type) -> tuple[Any, ...]:
        return (self.count(type_.rows), *type_.shape) if type_.rows else type_.shape

    def input(self, node: Node) -> ArrayLike:
        role, name, type_ = node.attrs
        if role == "weights" and (role, name) not in self.inputs:
            return self._weights_of_A() if name == "A" and self.members else np.ones(self.shape(type_))
        if is_computed(type_.rows) and np.shape(self.inputs[role, name]) != self.shape(type_):
            raise ValueError(f"`{name}` does not have a row for each of {type_.rows}")
        return self.inputs[role, name]

    def require_nonnegative(self, node: Node, values: NDArray[Any]) -> NDArray[Any]:
        if (values < 0).any():
            raise ValueError(f"row {np.argwhere(np.atleast_1d(values) < 0)[0, 0]} has a negative {node.attrs.what}")
        return values

    def evaluate(self, outputs: Sequence[Node]) -> list[NDArray[np.float64]]:
        values = self._known
        with np.errstate(all="ignore"):
            for node in topological(outputs, values):
                assert node.op.evaluate
                value = np.asarray(node.op.evaluate(self, node, *(values[arg] for arg in node.args)), np.float64)
                assert value.shape == self.shape(node.type), f"{node} came out with the shape {value.shape}"
                values[node] = value
        return [np.array(values[node]) for node in outputs]

    def _made(self, recipe: Recipe) -> Made:
        if recipe not in self._known:
            operands = (*recipe.constants, *map(self.index, recipe.maps), *self.evaluate(recipe.values))
            self._known[recipe] = MEANINGS[recipe.kind](self.index(MEMBERSHIP), *operands)
        return self._known[recipe]

    @property
    def _graph_sizes(self) -> Sequence[int]:
        return [self.nodes] if self.graph_sizes is None else self.graph_sizes

    @property
    def _owners(self) -> Indices:
        return np.repeat(np.arange(len(self._graph_sizes)), self._graph_sizes)

    @cached_property
    def _whole_graph(self) -> tuple[Indices, Indices, NDArray[Any], Indices]:
        """The sources and targets of a typed graph's `A`, and the relation and row that each edge comes from."""
        edges = []
        for source_type, name, target_type in self.schema.in_A:
            given = [(i, j, name, row) for row, (i, j) in enumerate(zip(*self.relations[name], strict=True))]
            edges += given + [(j, i, name, row) for i, j, _, row in given if source_type != target_type]
        owners = self._owners
        edges.sort(key=lambda edge: owners[edge[1]])
        source, target, names, rows = zip(*edges, strict=True) if edges else ((), (), (), ())
        return np.array(source, np.int64), np.array(target, np.int64), np.array(names, str), np.array(rows, np.int64)

    def _weights_of_A(self) -> NDArray[np.float64]:
        _, _, names, rows = self._whole_graph
        weights = np.ones(len(rows))
        for name in (name for role, name in self.inputs if role == "weights"):
            weights[names == name] = np.asarray(self.inputs["weights", name])[rows[names == name]]
        return weights

    def _relation(self, name: str) -> Sequence[ArrayLike]:
        if name in self.relations:
            return self.relations[name]
        rows = slice(None) if name == "A" else self.index(Included(Edges(name), Edges("A")))
        return [end[rows] for end in self._whole_graph[:2]]

    def _ends(self, axis: Axis) -> tuple[Indices, Indices]:
        ends = self._made(name)[1:] if isinstance(name := axis.relation, Recipe) else self._relation(name)
        source, target = (np.asarray(end, np.int64) for end in ends)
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
    return replace(world).evaluate(outputs)  # a copy remembers nothing, and the inputs may have changed
