"""An `assert` at the top of a file. It stands above `claims/`, since it has the diagrams that it names checked."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .claims.properties import ANALYSES
from .elaborate import expressions
from .elaborate.arithmetic import as_truth
from .elaborate.driver import settle
from .elaborate.effects import CONSTANT
from .elaborate.elaboration import Elaboration
from .elaborate.values import UNKNOWN, Env, Value, shown
from .morphism import Morphism
from .resolve.modules import Entity
from .syntax import tree as s
from .syntax.diagnostics import Diagnostic, Label, fault

if TYPE_CHECKING:
    from .program import CheckedProgram


class Assertion:
    """An `assert`. `holds` is None while it hangs on dims that have no value yet."""

    def __init__(self, program: CheckedProgram, node: s.Assert, about: Morphism | None = None) -> None:
        """`about` is a diagram whose dims have been bound since the program was loaded."""
        self.node, self._program, self._about = node, program, about
        overrides, sizes = (about.overrides, about.sizes) if about else (program.overrides, {})
        self._findings: list[tuple[Label, str]] = []
        self._outcome = settle(self._evaluate, node.span, overrides, sizes, modes=[False])
        is_decided = self._outcome.results and not self._outcome.guessed and not self._outcome.assumed
        self.holds = self._outcome.results[0] if is_decided and self._outcome.results[0] is not UNKNOWN else None

    def diagnostics(self) -> Iterator[Diagnostic]:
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
            value = expressions.bound(run, self.node.condition, Env(self._program.module, {})).value
        return as_truth(run, value, self.node.condition.span)

    def _property(self, run: Elaboration, name: str, call: s.Call, env: Env) -> Value:
        if len(call.arguments) != 1:
            raise fault(f"`{name}` takes one diagram", call.span)
        morphism = self._morphism(run, call.arguments[0], env)
        run.diagnostics += morphism.diagnostics
        if not morphism.is_sound or morphism.outcome.assumed or (morphism.outcome.guessed and morphism.dims):
            return UNKNOWN
        if name == "size" and any(v.value.type.rows for v in morphism.network().params.values()):
            raise fault(f"the size of `{morphism.name}` depends on the graph", call.span, f"this is {morphism.size}")
        value, reason = ANALYSES[name](morphism.network())
        label = Label(call.span, f"this is {'unbounded' if value == math.inf else shown(value)}")
        self._findings.append((label, reason))
        return value

    def _morphism(self, run: Elaboration, node: s.Syntax, env: Env) -> Morphism:
        entity = env.module.find(node) if isinstance(node, s.Name) else None
        if entity is None or entity.definition.kind != "diagram" or entity.definition.needs_settings:
            entity = Entity(s.Definition(node.span, "diagram", s.Name(node.span, node.span.brief), node), env.module)
        elif self._about and self._about.entity == entity:
            return self._about
        elif not self._about and not run.sizes:
            morphism = self._program.morphism(entity)
            given = self._program.values_for(morphism.dims)
            return morphism.with_values(given) if given and morphism.is_sound else morphism
        return Morphism(self._program, entity, run.overrides, sizes=run.sizes, bound={})
