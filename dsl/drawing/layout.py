"""Gives every part of a sketch its place: data runs to the right, parameters come down and contexts come up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .columns import Arrangement, Extent, arrange
from .geometry import LABEL_SIZE, NAME_SIZE, NOTE_SIZE, Ink, Picture, Point, Rect, Shape, text, text_size
from .parameters import MARGIN, ParameterBand, Stem, offsets, room_for, width_under
from .rails import SPACING, Substitution, draw_rails, substitution_width, tap_offsets
from .sketch import Circuit, Part, Rail, Strand

GAP = 18  # the least space between columns
BEND = 34  # the least run of a wire that changes height
OPERATOR = 18
PADDING = 12  # inside a frame


@dataclass
class _Plate:
    """A circuit that has been drawn from x = 0 to `width`, with the loose ends of its vertical wires."""

    picture: Picture
    width: float = 0
    top: int = 0
    bottom: int = 0
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    stems: list[tuple[Stem, Point]] = field(default_factory=list)
    taps: list[tuple[Rail, Point]] = field(default_factory=list)
    substitutions: list[Substitution] = field(default_factory=list)

    def paste(self, other: _Plate, dx: float, dy: float) -> None:
        self.picture.paste(other.picture, dx, dy)
        self.stems += [(stem, (x + dx, y + dy)) for stem, (x, y) in other.stems]
        self.taps += [(rail, (x + dx, y + dy)) for rail, (x, y) in other.taps]
        self.substitutions += [
            replace(each, x=each.x + dx, arrivals=[(x + dx, y + dy) for x, y in each.arrivals])
            for each in other.substitutions
        ]


def lay_out(circuit: Circuit, rails: Sequence[Rail], names: tuple[Sequence[str], Sequence[str]], lens: bool) -> Picture:
    """`names` are those of the circuit's inputs and outputs. Its first wire lies at the height 0."""
    band = ParameterBand()
    lead = max((text_size([rail.label], NOTE_SIZE)[0] + 12 for rail in rails), default=0)
    plate = _Drafter(circuit, band, lens, lead, outermost=True).draft()
    picture = plate.picture
    sides = (
        (circuit.inputs, plate.inputs, names[0], -5, 1),
        (circuit.outputs, plate.outputs, names[1], plate.width + 5, -1),
    )
    for strands, levels, labels, x, anchor in sides:
        for strand, y, name in zip(strands, levels, labels, strict=True):
            lines = [name, f"d{name}"] if lens and strand.ink == "data" else [name]
            picture.shapes.append(text(lines, strand.ink, NAME_SIZE, x, y, (anchor, 0)))
    substitutions = sorted(plate.substitutions, key=lambda each: each.x)
    stems = plate.stems + draw_rails(picture, rails, plate.taps, substitutions, plate.bottom)
    band.draw(picture, stems, plate.top)
    levelled = Picture(lens)
    levelled.paste(picture, 0, -[*plate.inputs, *plate.outputs, 0][0])
    return levelled


def side_by_side(left: Picture, right: Picture, title: str) -> Picture:
    """The two sides of a cell, with its arrow between them."""
    picture = Picture(left.lens)
    picture.shapes += [text(["⇒"], "data", 2 * NAME_SIZE, 0, 0), text([title], "data", NAME_SIZE, 0, -16, (0, 1))]
    room = picture.bounds().right + 30
    picture.paste(left, -left.bounds().right - room, 0)
    picture.paste(right, -right.bounds().left + room, 0)
    return picture


class _Drafter:
    """Draws one circuit, and through others of its kind, the frames in it."""

    def __init__(self, circuit: Circuit, band: ParameterBand, lens: bool, lead: float, outermost: bool = False) -> None:
        self.circuit, self.lead, self.outermost = circuit.with_dots(), lead, outermost
        self.plate = _Plate(Picture(lens))
        self.stems: dict[Part, list[Stem]] = {}
        self.frames: dict[Part, _Plate] = {}
        for part in self.circuit.parts:
            self.stems[part] = [band.reserve(term) for term in part.terms]
            if part.inside:
                self.frames[part] = _framed(part, part.inside, band, lens)
        self.extents = {part: self._extent(part) for part in self.circuit.parts}
        self.places: Arrangement = arrange(self.circuit, self.extents, 38 if lens else 28)
        self.routes: dict[Strand, list[Point]] = {}
        self.from_box: dict[Strand, bool] = {}

    def draft(self) -> _Plate:
        plate, places = self.plate, self.places
        plate.inputs = [places.starts[strand] for strand in self.circuit.inputs]
        plate.outputs = [places.ends[strand] for strand in self.circuit.outputs]
        for strand, y in zip(self.circuit.inputs, plate.inputs, strict=True):
            self.routes[strand], self.from_box[strand] = [(0, y)], self.outermost
        x: float = 0
        for before, column in zip(places.columns, places.columns[1:], strict=False):
            x = self._gap(x, before, column)
            if column is not places.columns[-1]:
                width = max(max(self._width(part), room_for(self.stems[part]) - MARGIN) for part in column)
                for part in column:
                    self._part(part, x + width / 2)
                x += width
        for strand, y in zip(self.circuit.outputs, plate.outputs, strict=True):
            self._finish(strand, [(x, y)], self.outermost)
        bounds = plate.picture.bounds()
        plate.width, plate.top, plate.bottom = x, math.floor(bounds.top), math.ceil(bounds.bottom)
        return plate

    def _extent(self, part: Part) -> Extent:
        if frame := self.frames.get(part):
            ports = (*frame.inputs, *frame.outputs) or (frame.top,)
            return Extent(ports[0] - frame.top, frame.bottom - ports[0], ports)
        half = OPERATOR // 2
        if part.kind == "box":
            half = 16 if _is_sign(part) else 24
        return Extent(half, half)

    def _width(self, part: Part) -> float:
        if part in self.frames:
            return self.frames[part].width
        if part.is_dot or part.kind == "bend":
            return OPERATOR
        if part.kind == "swap":  # its wires have crossed on their way to it
            return 0
        if part.kind == "under":
            return substitution_width(part, self.stems[part])
        if part.kind == "text":
            return text_size(part.lines, LABEL_SIZE)[0] + 4
        verticals = max(width_under(self.stems[part]) if part.terms else 0, SPACING * (len(part.rails) + 0.5))
        return max(text_size(part.lines, NAME_SIZE)[0] + 20, verticals, 32 if _is_sign(part) else 54)

    def _gap(self, x: float, before: list[Part], after: list[Part]) -> float:
        """The space between two columns: first the types of the new wires, then the bends. Gives its right edge."""
        picture, places = self.plate.picture, self.places
        labelled = [strand for part in before for strand in part.outputs if strand.label]
        straight: float = max([GAP, *(text_size([strand.label], NOTE_SIZE)[0] + 28 for strand in labelled)])
        if before is places.columns[0]:
            straight = max(straight, self.lead)
        for strand in labelled:
            y = places.starts[strand] - 3 - picture.spread
            ink: Ink = "note" if strand.ink == "data" else strand.ink
            picture.shapes.append(text([strand.label], ink, NOTE_SIZE, x + straight / 2, y, (0, 1)))
        arriving = {strand for part in after for strand in part.inputs}
        goals = {strand: (places.ends if strand in arriving else places.lanes)[strand] for strand in self.routes}
        bends = {strand: goal for strand, goal in goals.items() if goal != self.routes[strand][-1][1]}
        if not bends:
            return x + straight
        run = BEND + min(max(abs(goal - self.routes[strand][-1][1]) for strand, goal in bends.items()) // 3, 2 * BEND)
        for strand, goal in bends.items():
            self.routes[strand] += [(x + straight, self.routes[strand][-1][1]), (x + straight + run, goal)]
        return x + straight + run + 10

    def _part(self, part: Part, x: float) -> None:
        width, level = self._width(part), self.places.levels[part]
        ends = [self.places.ends[strand] for strand in part.inputs]
        starts = [self.places.starts[strand] for strand in part.outputs]
        left, right = x - width / 2, x + width / 2
        hub: list[Point] = []
        if part.is_dot:
            hub = [(x, starts[0] if part.kind == "operator" else level)]
            left = right = x
            self._dot(part, hub[0])
        elif frame := self.frames.get(part):
            self.plate.paste(frame, left, level - self.extents[part].above - frame.top)
        elif part.kind == "under":
            self.plate.substitutions.append(Substitution(part, self.stems[part], x, [(left, y) for y in ends]))
        elif part.kind == "bend":
            hub = [(x, level - OPERATOR if part.terms else level + OPERATOR), (x, level)]
            self.plate.stems += [(stem, hub[0]) for stem in self.stems[part]]
            self.plate.taps += [(rail, hub[0]) for rail in part.rails]
        elif part.kind == "text":
            self.plate.picture.shapes.append(text(part.lines, part.outputs[0].ink, LABEL_SIZE, x - 2, level))
        elif part.kind == "box":
            half, ports = self.extents[part].above, [level, *ends, *starts]
            self._box(part, Rect(left, min(ports) - half, right, max(ports) + half))
        for strand, y in zip(part.inputs, ends, strict=True):
            self._finish(strand, [(left, y), *hub], part.kind == "box")
        for strand, y in zip(part.outputs, starts, strict=True):
            self.routes[strand], self.from_box[strand] = [*hub, (right, y)], part.kind == "box"

    def _dot(self, part: Part, at: Point) -> None:
        if part.kind == "operator":
            rect, ink = Rect.around(*at, OPERATOR, OPERATOR), part.outputs[0].ink
            self.plate.picture.shapes.append(Shape("operator", ink, rect, part.lines, tooltip=part.tooltip))
        else:
            self.plate.picture.dot(part.inputs[0].ink, *at, part.tooltip)

    def _box(self, part: Part, rect: Rect) -> None:
        ink: Ink = "context" if part.outputs and all(strand.ink == "context" for strand in part.outputs) else "data"
        self.plate.picture.shapes.append(Shape("box", ink, rect, part.lines, tooltip=part.tooltip))
        x, stems = rect.centre[0], self.stems[part]
        self.plate.stems += [(stem, (x + dx, rect.top)) for stem, dx in zip(stems, offsets(stems), strict=True)]
        self.plate.taps += [(r, (x + dx, rect.bottom)) for r, dx in zip(part.rails, tap_offsets(part), strict=True)]

    def _finish(self, strand: Strand, points: list[Point], to_box: bool) -> None:
        self.plate.picture.connect(strand.ink, self.routes.pop(strand) + points, self.from_box[strand], to_box)


def _is_sign(part: Part) -> bool:
    """Whether a box is that of an operator, such as `@` or `× 0.5`, and so a small one."""
    return len(part.lines) == 1 and not part.lines[0][0].isalpha() and not part.lines[0].startswith("_")


def _framed(part: Part, inside: Circuit, band: ParameterBand, lens: bool) -> _Plate:
    """The circuit in a frame, whose title stands at the top left, ahead of any parameter wire."""
    inner = _Drafter(inside, band, lens, 0).draft()
    width, height = text_size(part.lines, LABEL_SIZE)
    wires = [x for _, (x, _) in inner.stems]
    wires += [each.x + dx for each in inner.substitutions for dx in offsets(each.stems)]
    missing = max(0, width + 2 * PADDING - min([*wires, inner.width]))
    lead, trail = (missing, 0) if wires else (missing / 2, missing / 2)
    plate = _Plate(Picture(lens), width=lead + inner.width + trail, inputs=inner.inputs, outputs=inner.outputs)
    plate.top, plate.bottom = inner.top - height - PADDING, inner.bottom + PADDING
    rect = Rect(0, plate.top, plate.width, plate.bottom)
    plate.picture.shapes.append(Shape("stack" if part.kind == "stack" else "frame", "note", rect, tooltip=part.tooltip))
    title = text(part.lines, "data", LABEL_SIZE, PADDING - 2, plate.top + 6, (-1, -1))
    plate.picture.shapes.append(replace(title, tooltip=part.tooltip))
    for strand, y in zip(inside.inputs, inner.inputs, strict=True):
        plate.picture.connect(strand.ink, [(0, y), (lead, y)])
    for strand, y in zip(inside.outputs, inner.outputs, strict=True):
        plate.picture.connect(strand.ink, [(plate.width - trail, y), (plate.width, y)])
    plate.paste(inner, lead, 0)
    return plate
