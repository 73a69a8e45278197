"""What a typed graph knows besides its edges: each node's type, and the two types of each relation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

EdgeTypes = tuple[tuple[str, str, str], ...]  # as (source type, name, target type)


class NodeTypes:
    """`codes` has each node's place in `names`. A type's nodes need not stand together, as in a batch or a sample."""

    def __init__(self, names: Iterable[str], codes: NDArray[Any], relations: Iterable[Sequence[str]]) -> None:
        self.names, self.codes = tuple(names), codes
        self.relations: EdgeTypes = tuple((source, name, target) for source, name, target in relations)
        self._members: dict[str, NDArray[np.int32]] = {}

    @classmethod
    def counted(cls, names: Iterable[str], counts: Any, relations: Iterable[Sequence[str]]) -> NodeTypes:
        """With the nodes of each type together, in this order. For a batch, `counts` has a row for each graph."""
        types = np.shape(counts)[-1]
        codes = np.resize(np.arange(types, dtype=np.min_scalar_type(types)), np.size(counts))
        return cls(names, codes.repeat(np.ravel(counts)), relations)

    @classmethod
    def stacked(cls, parts: Sequence[NodeTypes | None]) -> NodeTypes | None:
        """For a batch."""
        if not any(parts):
            return None
        schemas = [part and (part.names, part.relations) for part in parts]
        for i in (i for i, schema in enumerate(schemas) if schema != schemas[0]):
            raise InputError(f"graphs 0 and {i} of the batch have different types: {schemas[0]} and {schemas[i]}")
        typed = [part for part in parts if part]
        return cls(typed[0].names, np.concatenate([part.codes for part in typed]), typed[0].relations)

    @property
    def in_A(self) -> EdgeTypes:
        return tuple(relation for relation in self.relations if relation[1] != "pairs")

    def members(self, name: str) -> NDArray[np.int32]:
        """The nodes of a type, in order."""
        if name not in self._members:
            self._members[name] = np.flatnonzero(self.codes == self.code(name)).astype(np.int32)
            self._members[name].setflags(write=False)
        return self._members[name]

    @cached_property
    def numbers(self) -> NDArray[np.int32]:
        """Each node's number within its type."""
        numbers = np.empty(len(self.codes), np.int32)
        for members in map(self.members, self.names):
            numbers[members] = np.arange(len(members), dtype=np.int32)
        return numbers

    def numbers_among(self, name: str, nodes: NDArray[Any]) -> NDArray[np.int32]:
        """The numbers within a type of those of these nodes that have it."""
        return self.numbers[nodes[self.codes[nodes] == self.code(name)]]

    def code(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"the graph has no type `{name}`: its types are {', '.join(self.names)}")
        return self.names.index(name)

    def at(self, nodes: Any) -> NodeTypes:
        """For a graph that has these of the nodes."""
        return NodeTypes(self.names, self.codes[nodes], self.relations)

    def check_ends(self, relation: Sequence[str], source: NDArray[Any], target: NDArray[Any]) -> None:
        """Refuses edges that do not join the types of their relation."""
        wanted_source, name, wanted_target = relation
        wrong = (self.codes[source] != self.code(wanted_source)) | (self.codes[target] != self.code(wanted_target))
        if wrong.any():
            at = int(wrong.argmax())
            found = (self.names[self.codes[end[at]]] for end in (source, target))
            raise wrong_ends(f"edge {at} of `{name}`", tuple(found), (wanted_source, wanted_target))


def wrong_ends(what: str, found: Sequence[str], wanted: Sequence[str]) -> InputError:
    hint = ": it is the wrong way round, so swap its sources and targets" * (tuple(found) == tuple(wanted)[::-1])
    return InputError(f"{what} goes from {found[0]} to {found[1]}, but must go from {wanted[0]} to {wanted[1]}{hint}")


def named_relations(types: Sequence[str], ends: Mapping[Any, Sequence[Any]]) -> dict[Any, str]:
    """The name of each relation that is not another's reverse. If it shares its own, that is `source_name_target`."""
    kept: list[Any] = []
    for key in sorted(ends, key=lambda key: key[1].startswith("rev_")):
        if key[1] == "pairs" or not any(is_reversal(key, ends[key], other, ends[other]) for other in kept):
            kept.append(key)
    names = [*types, *(name for _, name, _ in kept)]
    return {key: key[1] if names.count(key[1]) == 1 else "_".join(key) for key in kept}


def is_reversal(key: Sequence[str], ends: Sequence[Any], other_key: Sequence[str], other_ends: Sequence[Any]) -> bool:
    """Whether a relation between two types has just the edges of another, turned round, in any order."""
    if key[0] == key[2] or (key[2], key[0]) != (other_key[0], other_key[2]) or len(ends[0]) != len(other_ends[0]):
        return False
    ours, theirs = np.stack([ends[1], ends[0]]), np.stack(other_ends[:2])
    return np.array_equal(ours, theirs) or np.array_equal(ours[:, np.lexsort(ours)], theirs[:, np.lexsort(theirs)])


def names_in_part(relation: str) -> list[str] | None:
    """The relations whose edges in `A` make up one that is called `A[writes]` or `A[cites, quotes]`."""
    return relation[2:-1].replace(",", " ").split() if relation.startswith("A[") and relation.endswith("]") else None


def check_schema(graph: Any, names: Sequence[str], relations: EdgeTypes, in_order: bool) -> None:
    """Refuses a graph that lacks a model's types and relations. Kernels check no bounds, and rely on this."""
    types: NodeTypes | None = graph.types
    if types is None:
        raise InputError(f"the model has the types {', '.join(names)}, but the graph has none: see `Graph.from_types`")
    own = {name: (source, target) for source, name, target in types.relations}
    for source, name, target in relations:
        if own.get(name, (source, target)) != (source, target):
            raise wrong_ends(f"the graph's `{name}`", own[name], (source, target))
        if name not in own and name in graph.relations:
            types.check_ends((source, name, target), *graph.relation(name)[:2])
    declared = [name for _, name, _ in relations if name != "pairs"]
    for what, ours, theirs in (("types", names, types.names), ("relations", declared, [r[1] for r in types.in_A])):
        if set(ours) != set(theirs) or (in_order and tuple(ours) != tuple(theirs)):
            why = ", and its arrays follow their order" * (set(ours) == set(theirs))
            listed = (", ".join(part) or "none" for part in (ours, theirs))
            raise InputError("the model has the {} {}{}, but the graph has {}".format(what, next(listed), why, *listed))
