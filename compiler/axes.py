"""The row axes that the compiler adds. Most list some rows of a base axis, in an order that suits a kernel.

An `IndexMap` between such axes is the map of its kind between their bases, renumbered. The kind `same` is the
identity on the base: it reorders rows, or picks some.
"""

from paralang.ir.types import NODES, Axis, IndexMap


def fixed(count: int) -> Axis:
    """Rows whose number is known when compiling: those of a parameter, for instance."""
    return Axis("fixed", (count,))


def entries(name: str, width: int) -> Axis:
    """The stored entries of a sparse input, row by row. Their maps are `row` and `column`."""
    return Axis("entries", (name, width))


def near(level: int) -> Axis:
    """The nodes within so many hops of those asked for."""
    return Axis("near", (level,))


def grouped(by: IndexMap) -> Axis:
    """The rows that `by` sends into its codomain, sorted by where they go."""
    return by.domain if grouping(by.domain) == by else Axis("grouped", (by,))


def grouping(axis: Axis) -> IndexMap | None:
    """The map by which an axis is sorted."""
    if axis.kind == "grouped":
        return axis.detail[0]._replace(domain=axis)
    return IndexMap("row", axis, NODES) if axis.kind == "entries" else None


def base(axis: Axis) -> Axis:
    if axis.kind == "grouped":
        return base(axis.detail[0].domain)
    return NODES if axis.kind == "near" else axis


def is_edge_like(axis: Axis | None) -> bool:
    """Whether there are many rows for each node, so that a wide value on them should never be stored."""
    return axis is not None and base(axis).kind in ("edges", "entries")


def same(domain: Axis, codomain: Axis) -> IndexMap:
    return IndexMap("same", domain, codomain)
