"""Numbers a plan's slots, and says how each count and index map is made from the graph."""

from __future__ import annotations

from typing import Any

from ...ir.dataflow import Outlet
from ...ir.nodes import Node
from ...ir.recipes import Computed, Kind, Recipe
from ...ir.types import (
    MEMBERSHIP,
    NODES,
    Asked,
    Axis,
    Dst,
    Edges,
    Graphs,
    Included,
    IndexMap,
    Looped,
    NewLoops,
    Nodes,
    NodeType,
    Owner,
    Picked,
    Src,
    Type,
)
from ...runtime.key import PlanKey
from ...runtime.plan import CALL, GRAPH, PULLBACK, STATIC, Argument, Pattern, Result, Slot
from ..dialect.axes import (
    Column,
    Entries,
    Fixed,
    Grouped,
    Near,
    Original,
    Row,
    Runs,
    Same,
    Transposition,
    base,
    grouped,
    is_counted,
)

_FROM_REQUEST = (
    "nodes",
    "graph_sizes",
    "relation",
    "asked",
    "near",
    "original",
    "members",
    "of_type",
    "origin",
    "kinds",
)


class Slots:
    """Equal slots are one, and a slot comes after those that it is made from."""

    def __init__(self, key: PlanKey, stages: dict[Outlet, int]) -> None:
        self.all: list[Slot] = []
        self._numbers: dict[Any, int] = {}
        self._key, self._stages = key, stages
        self._recipes: dict[Recipe, int] = {}

    def fresh(self, slot: Slot) -> int:
        self.all.append(slot)
        return len(self.all) - 1

    def shared(self, slot: Slot) -> int:
        text = repr(slot)  # tuples of different classes, and 0.0 and -0.0, compare equal
        if text not in self._numbers:
            self._numbers[text] = self.fresh(slot)
        return self._numbers[text]

    def number(self, value: int) -> int:
        return self._make("number", constants=(value,))

    def argument(self, leaf: Node) -> int:
        if isinstance(leaf.type.rows, Entries):
            return self._sparse_input(leaf.type.rows)
        role, name, type_ = leaf.attrs
        if isinstance(name, Recipe):
            return self._made(name)
        return self.shared(Argument(self._stage_of(role), role, name, *self.extent(type_)))

    def extent(self, type_: Type) -> tuple[int | None, tuple[Any, ...]]:
        return self.count(type_.rows) if type_.rows else None, type_.shape

    def count(self, axis: Axis) -> int:
        match axis:
            case Nodes():
                return self._make("nodes")
            case Fixed(count):
                return self.number(count)
            case Graphs():
                return self._make("length", self._make("graph_sizes"))
            case Asked(rows):
                return self._make("length", self.index(Picked(axis, rows)))
            case Near() | NodeType():
                return self._make("length", self.index(Same(axis, NODES)))
            case Runs(length, relation):
                return self._make("quotient", self.count(Edges(relation)), constants=(length,))
            case Grouped() | Entries():
                return self._make("last", self.offsets(axis))
        return self._make("length", self._ends("target", axis))

    def offsets(self, axis: Axis) -> int:
        """Where the rows of a sorted axis start, for each row that they are sorted by."""
        return self._field("offsets", self._sparse_input(axis) if isinstance(axis, Entries) else self._grouping(axis))

    def graph_starts(self) -> int:
        return self._make("graph_starts", self._make("graph_sizes"))

    def longest(self, axis: Axis) -> int:
        return self.number(axis.width) if isinstance(axis, Entries) else self._field("longest", self._grouping(axis))

    def index(self, by: IndexMap) -> int:
        domain, codomain = by.domain, by.codomain
        is_same = isinstance(by, Same) or (isinstance(by, Included) and base(domain) == NODES)
        if isinstance(codomain, Original):
            numbers = self._original(axis := codomain.of)
            return numbers if domain == axis else self._make("take", numbers, self.index(by.between(codomain=axis)))
        if isinstance(domain, Grouped):
            parent, order = domain.by.domain, self._field("order", self._grouping(domain, listed=True))
            return order if is_same and parent == codomain else self._through(by, parent, order)
        if isinstance(domain, Near | NodeType):
            chosen = self._nodes(domain)
            return chosen if is_same and codomain == NODES else self._through(by, NODES, chosen)
        if codomain == base(codomain):
            return self._base_index(by)
        positions = self._make("positions", self.index(Same(codomain, base(codomain))), self.count(base(codomain)))
        return positions if is_same else self._make("take", positions, self._base_index(by))

    def _nodes(self, axis: Near | NodeType) -> int:
        if isinstance(axis, NodeType):
            return self._make("members", constants=(axis.name,))
        near = self._make("near", constants=(axis.level,))
        return self._make("of_type", near, constants=(axis.of.name,)) if isinstance(axis.of, NodeType) else near

    def _in_base(self, rows: Axis, index: int) -> int:
        """Nodes that are given by their type's own numbers, among all nodes."""
        return self._make("take", self._nodes(rows), index) if isinstance(rows, NodeType) else index

    def _original(self, axis: Axis) -> int:
        if not axis.looped:
            return self._make("original", constants=(axis,))
        # An added loop has no number among the edges, and takes one from its node that no edge has.
        added = self._make("take", self._original(NODES), self._ends("target", NewLoops(axis.relation)))
        return self._make("join", self._original(Edges(axis.relation)), self._make("complement", added))

    def _through(self, by: IndexMap, parent: Axis, chosen: int) -> int:
        return self._make("take", self.index(by.between(parent)), chosen)

    def _base_index(self, by: IndexMap) -> int:
        match by:
            case Src() | Dst():
                return self._ends("source" if isinstance(by, Src) else "target", by.domain)
            case Computed(recipe=recipe):
                return self._field("rows", self._made(recipe))
            case Kind():
                return self._make("kinds")
            case Owner():
                return self._make("owners", self.offsets(grouped(MEMBERSHIP)))
            case Picked(Asked(rows)):
                return self._in_base(rows, self._make("asked", self.count(rows)))
            case Row(Entries(rows=rows) as entries):
                return self._in_base(rows, self._make("owners", self.offsets(entries)))
            case Included(Edges(relation)):
                return self._make("origin", constants=(relation,))
            case Column(Entries() as entries):
                return self._field("columns", self._sparse_input(entries))
            case Same(Transposition(_, shape)):
                return self._make("transposition", constants=(shape,))
            case Looped(NewLoops(relation)):
                return self._make("range", self.count(Edges(relation)), self.count(by.domain))
        return self._make("range", self.number(0), self.count(by.domain))

    def _ends(self, end: str, axis: Axis) -> int:
        edges = Edges(axis.relation)
        if axis == edges and isinstance(axis.relation, Recipe):
            return self._field(end, self._made(axis.relation))
        if axis == edges:
            return self._field(end, self._make("relation", constants=(axis.relation,)))
        if isinstance(axis, NewLoops):
            return self._make("loopless", self._ends("source", edges), self._ends("target", edges), self.count(NODES))
        return self._make("join", self._ends(end, edges), self._ends(end, NewLoops(axis.relation)))

    def _made(self, recipe: Recipe) -> int:
        if recipe not in self._recipes:
            values = [
                self.shared(Result(self._stages[Outlet(role, name)], role, name, *self.extent(type_)))
                for role, name, type_ in (leaf.attrs for leaf in recipe.values)
            ]
            operands = self._make("graph_sizes"), *map(self.index, recipe.maps), *values
            self._recipes[recipe] = self._make(recipe.kind, *operands, constants=recipe.constants)
        return self._recipes[recipe]

    def _grouping(self, axis: Axis, listed: bool = False) -> int:
        """Only if it is `listed` does it surely have the order of the rows."""
        assert isinstance(axis, Grouped), axis
        if is_counted(axis) and not listed:
            return self._make("by_pairs", self._make("graph_sizes"))
        if axis.by == MEMBERSHIP:
            return self._make("by_graph", self._make("graph_sizes"))
        return self._make("grouping", self.index(axis.by), self.count(axis.by.codomain))

    def _sparse_input(self, axis: Entries) -> int:
        stage, rows = self._stage_of("data"), self.count(axis.rows)
        return self.shared(Argument(stage, "data", axis.input, rows, (axis.width,), sparse=True))

    def _stage_of(self, role: str) -> int:
        return GRAPH if role in self._key.fixed_roles else PULLBACK if role == "cotangent" else CALL

    def _field(self, name: str, record: int) -> int:
        return self._make("field", record, constants=(name,))

    def _make(self, recipe: str, *operands: int, constants: tuple[Any, ...] = ()) -> int:
        stage = max([GRAPH if recipe in _FROM_REQUEST else STATIC, *(self.all[i].stage for i in operands)])
        return self.shared(Pattern(stage, recipe, constants, operands))
