"""Arranges one circuit: which column each part stands in, and at what height each of its ports lies.

A part with vertical wires has a column to itself, so those wires meet no other box. A strand that passes a column
has a lane there, which keeps one height and one place among the other lanes all along.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from .heights import Heights
from .sketch import Circuit, Part, Strand

BRANCH_ROOM = 20  # beside the lane of a branch with boxes, so that they clear those of the next branch


class Extent(NamedTuple):
    """The room that a part needs over its first port and under its last. A frame also fixes where its ports are."""

    above: int
    below: int
    ports: tuple[int, ...] | None = None


@dataclass
class Arrangement:
    columns: list[list[Part]]  # the first holds the circuit's inputs, as one part, and the last its outputs
    starts: dict[Strand, int]
    lanes: dict[Strand, int]
    ends: dict[Strand, int]
    levels: dict[Part, int]  # of each part's first port


def arrange(circuit: Circuit, extents: Mapping[Part, Extent], pitch: int) -> Arrangement:
    """`pitch` is the least distance between two wires."""
    columns = [[Part("text", outputs=circuit.inputs)], *_columns(circuit), [Part("text", inputs=circuit.outputs)]]
    edges = dict.fromkeys((columns[0][0], columns[-1][0]), Extent(0, 0))
    return _Arranger(columns, {**extents, **edges}, pitch).arrange(circuit.ranks())


def _columns(circuit: Circuit) -> list[list[Part]]:
    columns: list[list[Part]] = []
    homes: dict[Strand, list[Part]] = {}

    def shares(part: Part) -> bool:
        return len(part.inputs) == 1 and not part.is_dot and not part.has_verticals

    for part in circuit.parts:
        earliest = max((columns.index(homes[strand]) + 1 for strand in part.inputs if strand in homes), default=0)
        column = next((c for c in columns[earliest:] if shares(c[0])), None) if shares(part) else None
        if column is None:
            column = []
            columns.insert(earliest if part.kind in ("copy", "discard", "swap") else len(columns), column)
        column.append(part)
        homes.update(dict.fromkeys(part.outputs, column))
    return columns


class _Arranger:
    def __init__(self, columns: list[list[Part]], extents: Mapping[Part, Extent], pitch: int) -> None:
        self.columns, self.extents, self.pitch = columns, extents, pitch
        self.parts = [part for column in columns for part in column]
        self.producers = {strand: part for part in self.parts for strand in part.outputs}
        self.consumers = {strand: part for part in self.parts for strand in part.inputs}
        self.heights = Heights()
        self.starts = {strand: self.heights.new() for strand in self.producers}
        self.ends = {strand: self.heights.new() for strand in self.consumers}
        self.lanes: dict[Strand, int] = {}
        self.sides = {part: self._sides(part) for part in self.parts}
        self.steps: list[tuple[int, Strand, int, int]] = []  # from column to column: crossings, strand, two heights

    def arrange(self, ranks: Mapping[Strand, int]) -> Arrangement:
        for part in self.parts:
            self._shape(part)
        live: dict[Strand, int] = {}
        for column in self.columns:
            live = self._advance(live, column, ranks)
        for _, _, a, b in sorted(self.steps, key=lambda step: (step[0], self._is_skip(step[1]))):
            self.heights.tie(a, b)
        forks = [part for part in self.parts if self._forks(part) and not self._continue_main_line(part)]
        if forks:
            self.heights.solve()
        for part in sorted(forks, key=lambda part: not part.is_dot):
            self._balance(part)
        values = self.heights.solve()
        levels = {part: values[sides[0][0]] for part, sides in self.sides.items()}
        starts, lanes, ends = ({key: values[h] for key, h in d.items()} for d in (self.starts, self.lanes, self.ends))
        return Arrangement(self.columns, starts=starts, lanes=lanes, ends=ends, levels=levels)

    def _sides(self, part: Part) -> list[list[int]]:
        sides = [self.ends[strand] for strand in part.inputs], [self.starts[strand] for strand in part.outputs]
        return [side for side in sides if side] or [[self.heights.new()]]

    def _shape(self, part: Part) -> None:
        """A part stretches to take its wires straight, with the ports of its shorter side among the others."""
        sides = self.sides[part]
        if (offsets := self.extents[part].ports) is not None:
            ports = [port for side in sides for port in side]
            for port, offset in zip(ports[1:], offsets[1:], strict=True):
                self.heights.tie(ports[0], port, offset - offsets[0])
            return
        for side in sides:
            for upper, lower in pairwise(side):
                self.heights.separate(upper, lower, self.pitch)
        if len(sides) == 2:
            few, many = sorted(sides, key=len)
            if len(few) == len(many):
                for a, b in zip(few, many, strict=True):
                    self.heights.tie(a, b)
            else:
                self.heights.separate(many[0], few[0], 0)
                self.heights.separate(few[-1], many[-1], 0)

    def _advance(self, live: dict[Strand, int], column: list[Part], ranks: Mapping[Strand, int]) -> dict[Strand, int]:
        """Stacks a column. `live` holds the strands that reach it, from the top, with their heights."""
        items = self._stacked(list(live), column, ranks)
        arriving: dict[Strand, int] = {}
        leaving: dict[Strand, int] = {}
        for item in items:
            if isinstance(item, Part):
                arriving |= {strand: self.ends[strand] for strand in item.inputs}
                leaving |= {strand: self.starts[strand] for strand in item.outputs}
            else:
                if item not in self.lanes:
                    self.lanes[item] = self.heights.new()
                arriving[item] = leaving[item] = self.lanes[item]
        for upper, lower in pairwise(items):
            for (a, below), (b, above) in product(self._rim(upper, -1), self._rim(lower, 0)):
                self.heights.separate(a, b, max(below + self.pitch // 2 + above, self.pitch))
        self._cross(live, arriving)
        return leaving

    def _stacked(self, live: list[Strand], column: list[Part], ranks: Mapping[Strand, int]) -> list[Part | Strand]:
        """A part goes among the strands that it takes, or, if it takes none, where its own is wanted."""
        places: dict[Part | Strand, float] = {strand: i for i, strand in enumerate(live)}
        for part in column:
            if part.inputs:
                taken = [(places.pop(strand), self._is_skip(strand)) for strand in part.inputs]
                main = [place for place, skips in taken if not skips] or [place for place, _ in taken]
                places[part] = sum(main) / len(main)
            elif part.outputs:
                places[part] = sum(ranks[strand] < ranks[part.outputs[0]] for strand in live) - 0.5
            elif part.kind not in ("under", "text"):
                places[part] = len(live)
        return sorted(places, key=places.__getitem__)

    def _rim(self, item: Part | Strand, end: int) -> list[tuple[int, int]]:
        """The first or last height on each side of an item, with the room needed beyond it."""
        if isinstance(item, Strand):
            ends = self.producers[item].kind, self.consumers[item].kind
            return [(self.lanes[item], BRANCH_ROOM if "box" in ends and not self._is_skip(item) else 0)]
        extent = self.extents[item]
        room = extent.below if end else extent.above
        if extent.ports is not None:
            return [(self.sides[item][0][0], room)]
        return [(side[end], room) for side in self.sides[item]]

    def _cross(self, before: dict[Strand, int], after: dict[Strand, int]) -> None:
        """Notes the steps to be made level. Two strands that only change places take each other's height, in an X."""
        place = {strand: i for i, strand in enumerate(after)}
        moves = {strand: abs(place[strand] - i) for i, strand in enumerate(before)}
        bending = {strand for strand in before if before[strand] != after[strand]}
        goals = dict(after)
        for a, b in pairwise(before):
            if place[a] == place[b] + 1 and moves[a] == moves[b] == 1 and bending.issuperset((a, b)):
                goals[a], goals[b] = after[b], after[a]
        self.steps += [(moves[strand], strand, before[strand], goals[strand]) for strand in before if strand in bending]

    def _is_skip(self, strand: Strand) -> bool:
        """Whether a strand is off the main line: a skip connection, or an operand that is not data."""
        is_aside = self.producers[strand].kind == "copy" or strand.ink != "data"
        return is_aside and len(self.consumers[strand].inputs) != 1

    def _forks(self, part: Part) -> bool:
        return 0 != len(part.inputs) != len(part.outputs) != 0 and self.extents[part].ports is None

    def _continue_main_line(self, part: Part) -> bool:
        """Levels a lone port with the one branch that is the main line, if there is one."""
        few, many = sorted(self.sides[part], key=len)
        strands = max(part.inputs, part.outputs, key=len)
        main = [port for port, strand in zip(many, strands, strict=True) if not self._is_skip(strand)]
        for a, b in product(few, many):
            self.heights.attract(a, b)
        candidates = main if len(main) % 2 else many
        if found := len(few) == 1 and len(candidates) % 2 == 1:
            self.heights.tie(few[0], candidates[len(candidates) // 2])
        return found

    def _balance(self, part: Part) -> None:
        """Puts the ports of the shorter side midway between the outermost two of the other."""
        few, many = sorted(self.sides[part], key=len)
        slack = self.heights.distance(many[0], many[-1]) - self.heights.distance(few[0], few[-1])
        margin = max(-(-slack // 2), self.pitch - 4 if part.kind == "operator" else 0)
        self.heights.tie(many[0], few[0], margin)
        self.heights.tie(few[-1], many[-1], margin)
