"""Row axes, the index maps between them, and array types."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, dataclass_transform

from .sizes import Size, product


@dataclass_transform()
class _Record:
    """Each subclass is a frozen dataclass. Named tuples would not do: those of different classes compare equal."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False)(cls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


class Axis(_Record):
    """What a value has one row for. Its length is known only when running. The compiler adds kinds of its own."""

    noun = "row"
    relation, looped = "", False  # those of an axis of edges

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}({', '.join(map(str, vars(self).values()))})"


class Nodes(Axis):
    noun = "node"

    def __str__(self) -> str:
        return "n"


class NodeType(Axis):
    """The nodes of one type, in the order that they have in `n`."""

    noun = "node"
    name: str

    def __str__(self) -> str:
        return self.name


class Graphs(Axis):
    noun = "graph"

    def __str__(self) -> str:
        return "graphs"


class Edges(Axis):
    """A relation's edges in the caller's order; if `looped`, followed by its `NewLoops`."""

    noun = "edge"
    relation: str
    looped: bool = False

    def __str__(self) -> str:
        return f"edges(loops({self.relation}))" if self.looped else f"edges({self.relation})"


class NewLoops(Axis):
    """The nodes that have no loop in a relation, in order."""

    noun = "new loop"
    relation: str


class Asked(Axis):
    """The rows of an axis that the caller lists: those of a loss, or of a prediction."""

    of: Axis


class IndexMap(_Record):
    """One row of `codomain` for each row of `domain`. The compiler adds kinds of its own."""

    domain: Axis
    codomain: Axis

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def between(self, domain: Axis | None = None, codomain: Axis | None = None) -> Self:
        """The map of this kind on other rows."""
        return replace(self, domain=domain or self.domain, codomain=codomain or self.codomain)

    def __str__(self) -> str:
        return f"{self.name}: {self.domain} -> {self.codomain}"


class Src(IndexMap):
    """The node that an edge comes from."""


class Dst(IndexMap):
    """The node that an edge goes to."""


class Owner(IndexMap):
    """A node's graph."""


class Looped(IndexMap):
    """Where an edge, or a new loop, stands among the looped edges."""


class Included(IndexMap):
    """Where a node of one type stands among all nodes, or an edge of some relations among those of `A`."""


class Picked(IndexMap):
    """The row that was asked for."""


NODES, GRAPHS = Nodes(), Graphs()
MEMBERSHIP = Owner(NODES, GRAPHS)


def is_nodes(axis: Axis | None) -> bool:
    """Whether these are all nodes, or those of a type."""
    return isinstance(axis, Nodes | NodeType)


class Type(NamedTuple):
    rows: Axis | None
    shape: tuple[Size, ...] = ()

    @property
    def width(self) -> int:
        """How many numbers one row holds. Every size must be bound."""
        size = product(self.shape)
        assert isinstance(size, int), f"{self} has unbound sizes"
        return size

    def on(self, rows: Axis | None) -> Type:
        return Type(rows, self.shape)

    def shaped(self, *shape: Size) -> Type:
        return Type(self.rows, shape)

    def __str__(self) -> str:
        return f"[{', '.join(str(part) for part in (self.rows, *self.shape) if part is not None)}]"


SCALAR = Type(None)


class IllTyped(Exception):
    """Operands do not fit an operation. The checker adds the place in the source."""

    def __init__(self, objection: str, hint: str = "") -> None:
        super().__init__(objection)
        self.hint = hint
