"""Row axes, the index maps between them, and array types."""

from __future__ import annotations

from typing import Any, NamedTuple

from paralang.ir.sizes import Size, product


class Axis(NamedTuple):
    """What a value has one row for. Its length is known only when running."""

    kind: str
    detail: tuple[Any, ...] = ()

    def __str__(self) -> str:
        if self.kind == "edges":
            name, looped = self.detail
            return f"edges(loops({name}))" if looped else f"edges({name})"
        return f"{self.kind}({', '.join(map(str, self.detail))})" if self.detail else self.kind


NODES = Axis("n")
GRAPHS = Axis("graphs")


def edges(relation: str, looped: bool = False) -> Axis:
    """A relation's edges in the caller's order; if `looped`, followed by `new_loops`."""
    return Axis("edges", (relation, looped))


def new_loops(relation: str) -> Axis:
    """The nodes that have no loop in a relation, in order."""
    return Axis("new_loops", (relation,))


def asked(axis: Axis) -> Axis:
    """The rows of `axis` that the caller lists: those of a loss, or of a prediction."""
    return Axis("asked", (axis,))


class IndexMap(NamedTuple):
    """One row of `codomain` for each row of `domain`.

    The kinds are `src` and `dst` (an edge's ends), `graph` (a node's graph), `looped` (where an edge or a new
    loop stands among the looped edges) and `asked` (the row that was asked for). The compiler adds its own.
    """

    kind: str
    domain: Axis
    codomain: Axis

    def __str__(self) -> str:
        return f"{self.kind}: {self.domain} -> {self.codomain}"


MEMBERSHIP = IndexMap("graph", NODES, GRAPHS)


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
