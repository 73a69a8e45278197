"""A `cell`: its two sides, elaborated and made ready for `verdicts` to judge."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from ...ir.build import Adjacency
from ...ir.network import Network
from ...ir.nodes import substitution
from ...ir.types import IndexMap, Type
from ..elaborate import composition, reparams
from ..elaborate.boxes import Box, signature
from ..elaborate.driver import Applied, applied, settle, supply_inputs
from ..elaborate.elaboration import Elaboration
from ..elaborate.networks import both_modes
from ..elaborate.signatures import has_leading
from ..elaborate.values import UNKNOWN, Env, Value
from ..resolve.modules import Module
from ..resolve.overrides import Overrides
from ..resolve.paths import Scope
from ..syntax import tree as s
from ..syntax.diagnostics import Label, ParaError, choices, counted, fault
from ..syntax.source import Span

if TYPE_CHECKING:
    from .verdicts import Verdict


class Claim:
    """A `cell`. With `by`, the left side is held with the reparameterisation applied."""

    def __init__(self, cell: s.Cell, module: Module, overrides: Overrides) -> None:
        self.name, self.span, self._cell, self._module = cell.head.text, cell.head.span, cell, module
        self.outcome = settle(self._elaborate, self.span, overrides, {}, exact=True)
        self._modes = [sides for sides in self.outcome.results if sides]

    def boxes(self) -> tuple[Box, Box]:
        left, right = self._modes[0]
        return left.box, right.box

    @cached_property
    def verdict(self) -> Verdict:
        from .trials import Untriable
        from .verdicts import judge

        left, right = (both_modes([sides[i].network for sides in self._modes], self.span) for i in (0, 1))
        try:
            return judge(left.__getitem__, right.__getitem__, by_name=self._cell.by is not None)
        except Untriable as error:
            reason, hint = error.args
            raise fault(f"cannot try the cell `{self.name}`: {reason}", self.span, hint=hint) from None

    def check(self) -> None:
        if self.outcome.diagnostics or len(self._modes) < len(self.outcome.runs):
            raise ParaError(self.outcome.diagnostics)
        if self.verdict.kind == "refuted":
            sides = Label(self._cell.left.span, "this"), Label(self._cell.right.span, "is not this")
            counterexample = "\n        ".join(self.verdict.counterexample)
            raise fault(f"the cell `{self.name}` is refuted", self.span, "", *sides, hint=counterexample)

    def _elaborate(self, run: Elaboration) -> tuple[Applied, Applied] | None:
        cell, env = self._cell, Env(self._module, {})
        diagrams = [(composition.diagram_at(run, node, env), node.span) for node in (cell.left, cell.right)]
        ours, theirs = (composition.inputs_of(run, *diagram) for diagram in diagrams)
        inputs: list[Value] = [UNKNOWN]
        if ours is not None and theirs is not None:
            if len(ours) != len(theirs):
                raise self._unlike(f"this takes {counted(len(ours), 'wire')}", f"this takes {len(theirs) or 'none'}")
            expected = [max(pair, key=_precision) for pair in zip(ours, theirs, strict=True)]
            inputs = supply_inputs(run, expected, self._module, self.span)
        left, right = (_side(run, *diagram, inputs) for diagram in diagrams)
        if left is None or right is None:
            return None
        types = [tuple(wire.type for wire in side.box.outputs) for side in (left, right)]
        if types[0] != types[1] or _patterns(left) != _patterns(right):
            for a, b in zip(*types, strict=False):
                if isinstance(a, Type) and isinstance(b, Type):
                    run.reconcile(zip(a.shape, b.shape, strict=False))
            raise self._unlike(*(f"this is {signature(tuple(wire.type for wire in inputs), side)}" for side in types))
        return (_reparameterised(run, cell.by, env, left, right) if cell.by else left), right

    def _unlike(self, left: str, right: str) -> ParaError:
        title = f"the sides of the cell `{self.name}` have different types"
        return fault(title, self._cell.left.span, left, Label(self._cell.right.span, right))


def _precision(expected: composition.Expected) -> int:
    return 0 if expected.type is None else 1 + (not has_leading(expected.type))


def _patterns(side: Applied) -> list[IndexMap]:
    return [wire.value.src for wire in side.box.outputs if isinstance(wire.value, Adjacency)]


def _side(run: Elaboration, diagram: Value, span: Span, inputs: list[Value]) -> Applied | None:
    with run.changed(scope=Scope(), slots=[], replaced=[], state={}, own_slots=[], outputs_at={}, origins={}, boxes=[]):
        return applied(run, diagram, inputs, span)


def _reparameterised(run: Elaboration, by: s.Syntax, env: Env, left: Applied, right: Applied) -> Applied:
    """The left side in terms of the right side's parameters."""
    if (reparam := reparams.reparam_at(run, by, env)) is None:
        raise ParaError([])
    for names, side, which in ((reparam.targets, left, "left"), (reparam.sources, right, "right")):
        for text, name in names.items():
            if text not in side.slots:
                hint = choices(text, side.slots, "names here are whole paths:")
                raise fault(f"the {which} side has no parameter `{text}`", run.users_span(name.span), hint=hint)
    news = {name: right.slots[name] for name in (*reparam.sources, *reparam.doubtful) if name in right.slots}
    with run.changed(slots=[], replaced=[]):
        values = reparams.evaluate_block(run, reparam, left.slots, news, str)
        declared = run.slots
    if run.diagnostics:
        raise ParaError([])
    for slot in (*declared, *(slot for path, slot in left.slots.items() if path not in values)):
        if slot.path not in right.slots or right.slots[slot.path].port != slot.port:
            title = f"nothing gives a value to `{slot.path}`"
            raise fault(title, by.span, hint=f"assign it, or let the right side have `{slot.path}` : {slot.leaf.type}")
    renamed = substitution(values.values(), {slot.leaf: right.slots[slot.path].leaf for slot in declared})
    values = {path: renamed[value] for path, value in values.items()}
    old = left.network
    roots = [*old.outputs, *(variable.next for variable in old.state.values() if variable.next)]
    new = substitution(roots, {left.slots[path].leaf: value for path, value in values.items()})
    state = {path: replace(variable, next=variable.next and new[variable.next]) for path, variable in old.state.items()}
    network = Network(old.inputs, tuple(new[node] for node in old.outputs), params=right.network.params, state=state)
    cell = reparams.two_cell(values, list(right.slots.values()))
    box = replace(left.box, kind="with", title=by.span.brief, children=(left.box,), cells=(cell,), results=())
    return Applied(network, replace(box, params=right.box.params, label="", shared=False, path=""), right.slots)
