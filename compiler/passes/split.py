"""Moves `only` inwards, so that each value is computed on the types of nodes that need it and on no others.

After this, a type is just another axis of nodes. The edges that reach one type read their other end from its own
type if the schema leaves one, and otherwise from those that it leaves, joined. That is safe on any graph that has the
schema, which the binder checks. What depends on the context alone stays whole, since it is computed only once.
"""

from ...ir.analysis.dependence import varying
from ...ir.analysis.parts import Part, Partition
from ...ir.dataflow import Dataflow, credit
from ...ir.leaves import constant, constant_of
from ...ir.nodes import Node
from ...ir.rows import DENSE, GATHER, SEGMENT, map_of, segment
from ...ir.schema import join, only
from ...ir.types import NODES, Axis, Included, NodeType
from ...runtime.key import PlanKey
from ..dialect.axes import Grouped, is_all_pairs
from ..dialect.primitives import MOVES, schema_of, select_rows, with_rows


def split_types(program: Dataflow, key: PlanKey) -> Dataflow:
    if not (schema := schema_of(key)).types or not key.optimisations.split_types:
        return program
    if any(is_all_pairs(node.type.rows) for node in program.order):  # those of one type would have to be listed
        return program
    moving = varying(program.order)
    fixed = (node for node in program.order if node not in moving and node.op not in MOVES)
    return _Splitting(Partition(program.results, schema, fixed)).result(program)


def _axis(whole: Axis, part: Part | None) -> Axis:
    if part is None:
        return whole
    return Grouped(part.end(whole, NodeType(part.name))) if part.end else NodeType(part.name)


class _Splitting:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._built: dict[tuple[Node, Part | None], Node] = {}

    def result(self, program: Dataflow) -> Dataflow:
        origins: dict[Node, str] = {}
        for node in program.order:
            for part in self._partition.computed.get(node, ()):
                image = self._built[node, part] = self._build(node, part)
                credit(origins, image, program.origins.get(node, ""))
        return Dataflow({name: self._fetch(node, None) for name, node in program.outputs.items()}, origins)

    def _fetch(self, node: Node, part: Part | None) -> Node:
        if (node, part) in self._built:
            return self._built[node, part]
        if part is None:
            return self._joined(node, self._partition.computed[node])
        whole, rows = self._built[node, None], _axis(node.rows, part)
        return only(rows, whole) if node.rows == NODES else select_rows(whole, rows)

    def _joined(self, node: Node, parts: list[Part | None]) -> Node:
        values = [value for part in parts if constant_of(value := self._fetch(node, part)) != 0]
        return join(*values) if values else constant(0, node.type)

    def _build(self, node: Node, part: Part | None) -> Node:
        wanted = [self._partition.operand_parts(node, part, arg) for arg in node.args]
        if not node.type.rows:
            return node.with_args([self._fetch(arg, None) for arg in node.args])
        rows, by = _axis(node.rows, part), map_of(node)
        if not all(wanted):
            return constant(0, node.type.on(rows))
        args = [
            self._joined(arg, parts) if parts[1:] else self._fetch(arg, parts[0])
            for arg, parts in zip(node.args, wanted, strict=True)
        ]
        if node.op in (DENSE, SEGMENT) and constant_of(args[0]) == 0:
            return constant(0, node.type.on(rows))
        if isinstance(by, Included) and args[0].rows == rows:
            return args[0]
        if node.op is SEGMENT:
            return segment(node.attrs.kind, node.attrs.by.between(args[0].rows, rows), args[0])
        return with_rows(node, rows, args) if part or node.op is GATHER else node.with_args(args)
