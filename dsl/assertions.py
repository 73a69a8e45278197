"""An `assert` at the top of a file. It stands above `claims/`, since it has the diagrams that it names checked."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..ir.types import Type
from .claims.properties import ANALYSES
from .elaborate import expressions
from .elaborate.arithmetic import as_truth
from .elaborate.driver import settle
from .elaborate.effects import CONSTANT
from .elaborate.elaboration import Elaboration
from .elaborate.values import UNKNOWN, Env, Value, shown
from .morphism import Morphism
from .resolve.modules import Entity, Module
from .resolve.names import references
from .syntax import tree as s
from .syntax.diagnostics import Diagnostic, Label, fault

if TYPE_CHECKING:
    from .program import CheckedProgram


class Assertion:
    """An `assert`. `holds` is None while it hangs on dims that have no value yet."""

    def __init__(
        self, program: CheckedProgram, node: s.Assert, module: Module, about: Morphism | None = None, use: int = 0
    ) -> None:
        """`about` is a diagram that gives sizes. A part of it is judged with the wires of its `use`th use there."""
        self.node, self.module, self._program, self._about = node, module, program, about
        self._use, self._uses = use, 1
        overrides, sizes = (about.overrides, about.sizes) if about else (program.overrides, {})
        if about and about.name == "main":  # its input is as wide as the data, whatever its type calls that
            widths = [type_.shape[-1] for type_ in about.inputs[:1] if isinstance(type_, Type) and type_.shape]
            sizes = ({"features": widths[0]} if widths and isinstance(widths[0], int) else {}) | sizes
        self._findings: list[tuple[Label, str]] = []
        self._outcome = settle(self._evaluate, node.span, overrides, sizes, modes=[False])
        is_decided = self._outcome.results and not self._outcome.guessed and not self._outcome.assumed
        self.holds = self._outcome.results[0] if is_decided and self._outcome.results[0] is not UNKNOWN else None

    def recheck(self, about: Morphism) -> Iterator[Diagnostic]:
        """Its faults at the sizes that a diagram has been given."""
        first = Assertion(self._program, self.node, self.module, about)
        yield from first.diagnostics()
        for use in range(1, first._uses):
            yield from Assertion(self._program, self.node, self.module, about, use).diagnostics()

    def diagnostics(self) -> Iterator[Diagnostic]:
        if not self._about or self._outcome.is_general:  # any other fault waits for the remaining sizes
            yield from self._outcome.diagnostics
        if self.holds is False:
            condition = self.node.condition.span
            labels = [label for label, _ in self._findings]
            main = labels.pop(0) if labels and labels[0].span == condition else Label(condition)
            reasons = "; ".join(dict.fromkeys(reason for _, reason in self._findings if reason))
            yield Diagnostic(self.node.message, main, others=tuple(labels), hint=reasons)

    def _evaluate(self, run: Elaboration) -> Value:
        self._findings.clear()
        run.asserting = lambda name, call, env: self._property(run, name, call, env)
        with run.effects.ruled_by(CONSTANT._replace(subject="an assertion")):
            value = expressions.bound(run, self.node.condition, Env(self.module, {})).value
        return as_truth(run, value, self.node.condition.span)

    def _property(self, run: Elaboration, name: str, call: s.Call, env: Env) -> Value:
        if len(call.arguments) != 1:
            raise fault(f"`{name}` takes one diagram", call.span)
        morphism = self._morphism(run, call.arguments[0], env)
        run.unbound.update(dict.fromkeys(morphism.dims))
        if not self._about:  # one diagram's sizes need not suit another
            run.diagnostics += morphism.diagnostics
        if not morphism.is_sound or not morphism.outcome.is_general:
            return UNKNOWN
        if name == "size" and any(v.value.type.rows for v in morphism.network().params.values()):
            raise fault(f"the size of `{morphism.name}` depends on the graph", call.span, f"this is {morphism.size}")
        value, reason = ANALYSES[name](morphism.network())
        label = Label(call.span, f"this is {'unbounded' if value == math.inf else shown(value)}")
        self._findings.append((label, reason))
        return value

    def _morphism(self, run: Elaboration, node: s.Syntax, env: Env) -> Morphism:
        entity, about = env.module.find(node) if isinstance(node, s.Name) else None, self._about
        if about and entity == about.entity:
            return about
        if about and entity and about.outcome.is_general and (uses := about.uses_of(entity.definition.name)):
            self._uses = max(self._uses, len(uses))
            return Morphism(self._program, entity, run.overrides, run.sizes, {}, uses[self._use % len(uses)])
        if entity is None or entity.definition.kind != "diagram" or entity.definition.needs_settings:
            entity = Entity(s.Definition(node.span, "diagram", s.Name(node.span, node.span.brief), node), env.module)
        elif not about and not run.sizes:
            morphism = self._program.morphism(entity)
            given = self._program.values_for(morphism.dims)
            return morphism.with_values(given) if given and morphism.is_sound else morphism
        # A size that no `dim` declares is a diagram's own, and is lent only to those that it is compared with.
        is_lent = not about or any(named == about.entity for _, named in references(self.node, self.module))
        sizes = {name: size for name, size in run.sizes.items() if is_lent or self._program.module.adjustable(name)}
        return Morphism(self._program, entity, run.overrides, sizes=sizes, bound={})
