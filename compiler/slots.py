"""Numbers a plan's slots, and says how each count and index map is made from the graph."""

from __future__ import annotations

from typing import Any

from paralang.compiler.axes import base, grouped, same
from paralang.compiler.options import Setting
from paralang.ir.leaves import name_of
from paralang.ir.nodes import Node
from paralang.ir.types import MEMBERSHIP, NODES, Axis, IndexMap, Type, edges, new_loops
from paralang.runtime.plan import CALL, GRAPH, PULLBACK, STATIC, Argument, Pattern, Slot

_FROM_REQUEST = ("nodes", "graph_sizes", "relation", "asked", "near", "original")


class Slots:
    """Equal slots are one, and a slot comes after those that it is made from."""

    def __init__(self, setting: Setting) -> None:
        self.all: list[Slot] = []
        self._numbers: dict[Any, int] = {}
        self._setting = setting

    def fresh(self, slot: Slot) -> int:
        self.all.append(slot)
        return len(self.all) - 1

    def shared(self, slot: Slot) -> int:
        key = repr(slot)  # tuples of different classes, and 0.0 and -0.0, compare equal
        if key not in self._numbers:
            self._numbers[key] = self.fresh(slot)
        return self._numbers[key]

    def number(self, value: int) -> int:
        return self._make("number", constants=(value,))

    def argument(self, leaf: Node) -> int:
        if leaf.type.rows and leaf.rows.kind == "entries":
            return self._sparse_input(leaf.rows)
        role = leaf.attrs[0]
        return self.shared(Argument(self._stage_of(role), role, name_of(leaf), *self.extent(leaf.type)))

    def extent(self, type_: Type) -> tuple[int | None, tuple[Any, ...]]:
        return self.count(type_.rows) if type_.rows else None, type_.shape

    def count(self, axis: Axis) -> int:
        match axis.kind:
            case "n":
                return self._make("nodes")
            case "fixed":
                return self.number(axis.detail[0])
            case "graphs":
                return self._make("length", self._make("graph_sizes"))
            case "asked":
                return self._make("length", self._make("asked"))
            case "near":
                return self._make("length", self._make("near", constants=axis.detail))
            case "grouped" | "entries":
                return self._make("last", self.offsets(axis))
        return self._make("length", self._ends("dst", axis))

    def offsets(self, axis: Axis) -> int:
        """Where the rows of a sorted axis start, for each row that they are sorted by."""
        return self._field("offsets", self._sparse_input(axis) if axis.kind == "entries" else self._grouping(axis))

    def longest(self, axis: Axis) -> int:
        return self.number(axis.detail[1]) if axis.kind == "entries" else self._field("longest", self._grouping(axis))

    def index(self, by: IndexMap) -> int:
        kind, domain, codomain = by
        if codomain.kind == "original":
            (axis,) = codomain.detail
            numbers = self._make("original", constants=tuple(axis))
            return numbers if domain == axis else self._make("take", numbers, self.index(by._replace(codomain=axis)))
        if domain.kind == "grouped":
            parent, order = domain.detail[0].domain, self._field("order", self._grouping(domain))
            return order if by == same(domain, codomain) and parent == codomain else self._through(by, parent, order)
        if domain.kind == "near":
            chosen = self._make("near", constants=domain.detail)
            return chosen if by == same(domain, NODES) else self._through(by, NODES, chosen)
        if codomain == base(codomain):
            return self._base_index(by)
        positions = self._make("positions", self.index(same(codomain, base(codomain))), self.count(base(codomain)))
        return positions if kind == "same" else self._make("take", positions, self._base_index(by))

    def _through(self, by: IndexMap, parent: Axis, chosen: int) -> int:
        return self._make("take", self.index(by._replace(domain=parent)), chosen)

    def _base_index(self, by: IndexMap) -> int:
        kind, domain, _ = by
        match kind:
            case "src" | "dst":
                return self._ends(kind, domain)
            case "graph":
                return self._make("owners", self.offsets(grouped(MEMBERSHIP)))
            case "asked":
                return self._make("asked")
            case "row":
                return self._make("owners", self.offsets(domain))
            case "column":
                return self._field("columns", self._sparse_input(domain))
            case "transposed":
                return self._make("transposition", constants=domain.detail[1:])
        after_edges = kind == "looped" and domain.kind == "new_loops"
        start = self.count(edges(domain.detail[0])) if after_edges else self.number(0)
        return self._make("range", start, self.count(domain))

    def _ends(self, kind: str, axis: Axis) -> int:
        name = axis.detail[0]
        if axis == edges(name):
            return self._field("source" if kind == "src" else "target", self._make("relation", constants=(name,)))
        if axis == new_loops(name):
            return self._make("loopless", self._ends("src", edges(name)), self._ends("dst", edges(name)))
        return self._make("join", self._ends(kind, edges(name)), self._ends(kind, new_loops(name)))

    def _grouping(self, axis: Axis) -> int:
        (by,) = axis.detail
        if by == MEMBERSHIP:
            return self._make("by_graph", self._make("graph_sizes"))
        return self._make("grouping", self.index(by), self.count(by.codomain))

    def _sparse_input(self, axis: Axis) -> int:
        name, width = axis.detail
        return self.shared(Argument(self._stage_of("data"), "data", name, self.count(NODES), (width,), sparse=True))

    def _stage_of(self, role: str) -> int:
        return GRAPH if role in self._setting.fixed_roles else PULLBACK if role == "cotangent" else CALL

    def _field(self, name: str, record: int) -> int:
        return self._make("field", record, constants=(name,))

    def _make(self, recipe: str, *operands: int, constants: tuple[Any, ...] = ()) -> int:
        stage = max([GRAPH if recipe in _FROM_REQUEST else STATIC, *(self.all[i].stage for i in operands)])
        return self.shared(Pattern(stage, recipe, constants, operands))
