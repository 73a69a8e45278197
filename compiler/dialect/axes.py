"""The row axes and index maps that the compiler adds. Most axes list some rows of a base axis, in an order that suits
a kernel. A map between such axes is the map of its kind between their bases, renumbered.
"""

from ...ir.recipes import COMPLETE
from ...ir.sizes import Size
from ...ir.types import NODES, Axis, Dst, Edges, IndexMap, NodeType, Src


class Fixed(Axis):
    """Rows whose number is known when compiling: those of a parameter, for instance."""

    count: int


class Transposition(Fixed):
    """The numbers of an array of this shape, in the order that they have once its last two axes are swapped."""

    shape: tuple[Size, ...]


class Entries(Axis):
    """The stored entries of a sparse input, row by row."""

    input: str
    width: int
    rows: Axis = NODES

    def __str__(self) -> str:
        return f"entries({self.input}, {self.width})"


class Near(Axis):
    """The nodes, or those of one type, within so many hops of those asked for."""

    level: int
    of: Axis = NODES

    def __str__(self) -> str:
        return f"near({self.level})" if self.of == NODES else super().__str__()


class Grouped(Axis):
    """The rows that `by` sends into its codomain, sorted by where they go."""

    by: IndexMap


class Original(Axis):
    """The rows of the whole data, of which a batch has some."""

    of: Axis


class Runs(Axis):
    """The edges of a relation in the caller's order, so many at a time."""

    length: int
    relation: str


class Same(IndexMap):
    """The identity on the base: it reorders rows, or picks some."""


class Turned(IndexMap):
    """From an edge of `reverse(writes)` to that of `writes`, which has the same number and the opposite ends."""


class Row(IndexMap):
    """The node that a stored entry belongs to."""


class Column(IndexMap):
    """The feature that a stored entry belongs to."""


def grouped(by: IndexMap) -> Axis:
    return by.domain if grouping(by.domain) == by else Grouped(by)


def grouping(axis: Axis) -> IndexMap | None:
    """The map by which an axis is sorted."""
    if isinstance(axis, Grouped):
        return axis.by.between(axis)
    return Row(axis, axis.rows) if isinstance(axis, Entries) else None


def base(axis: Axis) -> Axis:
    if isinstance(axis, Grouped):
        return base(axis.by.domain)
    return NODES if isinstance(axis, Near | NodeType) else axis


def is_all_pairs(axis: Axis | None) -> bool:
    """Whether these are the edges of `complete()`, in any order: too many to store even one number for each."""
    return axis is not None and base(axis) == Edges(COMPLETE)


def is_counted(axis: Axis) -> bool:
    """Whether these are all pairs, sorted by one end and then by the other, so that a kernel can count out both."""
    if not isinstance(axis, Grouped) or not isinstance(axis.by, Src | Dst) or axis.by.codomain != NODES:
        return False
    return axis.by.domain == Edges(COMPLETE) or is_counted(axis.by.domain)


def is_edge_like(axis: Axis | None) -> bool:
    """Whether there are many rows for each node, so that a wide value on them should never be stored."""
    return axis is not None and isinstance(base(axis), Edges | Entries)
