"""What a picture shows, before anything has a place: parts, and the three kinds of wire between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from .geometry import Ink

PartKind = Literal["box", "text", "bend", "frame", "stack", "swap", "copy", "discard", "operator", "under"]


@dataclass(eq=False)
class Strand:
    """A data wire. One that no gradient passes along has another ink."""

    label: str = ""
    ink: Ink = "data"


@dataclass(eq=False)
class Term:
    """The upper end of a parameter wire: a parameter's name, or a box that `reads` other parameter wires."""

    lines: tuple[str, ...]
    reads: tuple[Term, ...] | None = None
    label: str = ""
    tooltip: str = ""
    copied: bool = False  # whether boxes that are folded away use it too


@dataclass(eq=False)
class Rail:
    """A declared context, or without a name, the one that an `under` puts in place of A."""

    name: str = ""
    label: str = ""


@dataclass(eq=False)
class Part:
    kind: PartKind
    lines: tuple[str, ...] = ()
    inputs: list[Strand] = field(default_factory=list)
    outputs: list[Strand] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    rails: list[Rail] = field(default_factory=list)
    tooltip: str = ""
    inside: Circuit | None = None  # of a frame or a stack
    feeds: Rail | None = None  # of an `under`

    @property
    def is_dot(self) -> bool:
        return self.kind in ("copy", "discard", "operator")

    @property
    def has_verticals(self) -> bool:
        return any(part.terms or part.rails or part.feeds for part in self.walk())

    def walk(self) -> Iterator[Part]:
        yield self
        for part in self.inside.parts if self.inside else ():
            yield from part.walk()


@dataclass
class Circuit:
    """Parts in reading order. A strand may be used any number of times."""

    inputs: list[Strand]
    parts: list[Part]
    outputs: list[Strand]

    def with_dots(self) -> Circuit:
        """The same circuit with each strand used exactly once, by way of copy and discard dots."""
        uses = Counter([*(strand for part in self.parts for strand in part.inputs), *self.outputs])
        branches: dict[Strand, list[Strand]] = {}
        parts: list[Part] = []
        added: list[Part] = []

        def add_dots(strands: list[Strand]) -> None:
            for strand in strands:
                if uses[strand] == 0:
                    parts.append(Part("discard", inputs=[strand], tooltip="discard"))
                elif uses[strand] > 1:
                    branches[strand] = [Strand(ink=strand.ink) for _ in range(uses[strand])]
                    added.append(Part("copy", inputs=[strand], outputs=list(branches[strand]), tooltip="copy"))
                    parts.append(added[-1])

        def taken(strands: list[Strand]) -> list[Strand]:
            return [branches[strand].pop(0) if strand in branches else strand for strand in strands]

        add_dots(self.inputs)
        for part in self.parts:
            parts.append(replace(part, inputs=taken(part.inputs)))
            add_dots(part.outputs)
        circuit = Circuit(self.inputs, parts, taken(self.outputs))
        ranks = circuit.ranks()
        for copy in added:
            copy.outputs.sort(key=ranks.__getitem__)
        return circuit

    def ranks(self) -> dict[Strand, int]:
        """Strands numbered as a walk back from the outputs meets them: top to bottom, if no wires need cross."""
        producers = {strand: part for part in self.parts for strand in part.outputs}
        ranks: dict[Strand, int] = {}
        pending = [*(strand for part in self.parts for strand in part.inputs), *reversed(self.outputs)]
        while pending:
            if (strand := pending.pop()) not in ranks:
                ranks[strand] = len(ranks)
                pending.extend(reversed(producers[strand].inputs) if strand in producers else ())
        return ranks
