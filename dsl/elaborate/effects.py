"""What an expression reads besides constants, and who may not read what: the actegory rule and its kin.

Every name remembers what was read to make its value, so a read is found however it travels: through calls,
constants, settings, or the condition of an `if`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from ..syntax.diagnostics import Label, ParaError, fault
from ..syntax.source import Span

LONGEST_CHAIN = 10
_THINGS = {"context": "the context", "data": "a data wire", "parameter": "a parameter", "training": "`training`"}


class Step(NamedTuple):
    """A use of a name."""

    span: Span
    name: str


class Read(NamedTuple):
    """`kind` is context, data, parameter, state, noise or training. The last step is the read, or the declaration."""

    kind: str
    name: str
    steps: tuple[Step, ...]

    def after(self, steps: Iterable[Step]) -> Read:
        chain = (*steps, *self.steps)
        return Read(self.kind, self.name, chain if len(chain) <= LONGEST_CHAIN else (*chain[:6], *chain[-4:]))


def read_of(kind: str, name: str, span: Span) -> Read:
    return Read(kind, name, (Step(span, name),))


class Rule(NamedTuple):
    subject: str
    forbids: tuple[str, ...]
    hint: str


REPARAM = Rule(
    "a reparameterisation",
    ("context", "data", "state", "noise", "training"),
    "parameters act on a diagram from outside the context, so a 2-cell sees parameters and constants only.",
)
CONSTANT = Rule("a constant", ("context", "data", "parameter", "state", "noise"), "it is fixed when compiling.")
DIM = Rule("a dim", (*CONSTANT.forbids, "training"), CONSTANT.hint)
INITIALISER = Rule(
    "an initialiser", ("context", "data", "parameter", "state", "training"), "it runs once, before there is any data."
)
OPTIMIZER = Rule("an optimiser", ("context", "data"), "it sees a parameter, its gradient, the step and its own state.")


@contextmanager
def changed(holder: object, **attributes: Any) -> Iterator[None]:
    """Inside, the holder's attributes have these values."""
    outer = {name: getattr(holder, name) for name in attributes}
    vars(holder).update(attributes)
    try:
        yield
    finally:
        vars(holder).update(outer)


class Effects:
    """The stack of calls, the rule in force, and the reads of the expression being evaluated."""

    def __init__(self) -> None:
        self.calls: list[Step] = []
        self.root: Span | None = None  # the head of the definition being checked, which is no use of it
        self.rule: Rule | None = None
        self._rule_depth = 0
        self._reads: dict[tuple[str, str], Read] = {}
        self._reads_depth = 0

    def uses(self, depth: int = 0) -> list[Step]:
        return [call for call in self.calls[depth:] if call.span is not self.root]

    def note(self, read: Read) -> None:
        if self.rule and read.kind in self.rule.forbids:
            raise _violation(self.rule, read.after(self.uses(self._rule_depth)))
        self._keep(read)

    def ruled_by(self, rule: Rule | None) -> AbstractContextManager[None]:
        return changed(self, rule=rule, _rule_depth=len(self.calls))

    @contextmanager
    def collecting(self, passes_on: bool = True, but: str = "") -> Iterator[list[Read]]:
        """Gives a list that holds, afterwards, the first read of each thing. Reads of the kind `but` stay inside."""
        inside: dict[tuple[str, str], Read] = {}
        reads: list[Read] = []
        try:
            with changed(self, _reads=inside, _reads_depth=len(self.calls)):
                yield reads
        finally:
            reads += inside.values()
            for read in reads:
                if passes_on and read.kind != but:
                    self._keep(read)

    def _keep(self, read: Read) -> None:
        # Which wire or parameter it was matters to no rule, and one of each kind keeps long bodies linear.
        key = (read.kind, read.name if read.kind == "context" else "")
        if key not in self._reads:
            self._reads[key] = read.after(self.calls[self._reads_depth :])


def _violation(rule: Rule, read: Read) -> ParaError:
    *uses, last = read.steps
    is_declared = read.kind in ("data", "parameter", "state")
    thing = _THINGS.get(read.kind, read.kind)
    what = f"`{read.name}`" if is_declared or read.kind == "training" else read.name
    labels = [
        Label(use.span, f"`{use.name}` is {thing}" if use.name == read.name else f"`{use.name}` reads {what}")
        for use in uses
    ]
    labels.append(Label(last.span, ("declared here" if is_declared else "here") if uses else f"this reads {what}"))
    main, *others = labels[next((i for i, label in enumerate(labels) if not label.span.source.is_library), 0) :]
    advice = f" Apply `{uses[0].name}` in a layer instead." if rule is REPARAM and uses and not is_declared else ""
    is_call = uses and uses[0].span.source.text.startswith("(", uses[0].span.end)
    hint = rule.hint + (advice if is_call else "")
    return fault(f"{rule.subject} cannot read {thing}", main.span, main.text, *others, hint=hint)
