"""The band over the data: parameters, the dots that share them and the boxes that compute with them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import accumulate

from .geometry import LABEL_SIZE, NOTE_SIZE, Picture, Point, Rect, Shape, first_free, text, text_size
from .sketch import Term

MARGIN = 16  # between the texts of neighbouring wires
INSET = 20  # from a box's side to its outermost wire
RISE = 34


@dataclass
class Stem:
    """One use of a term, with a strip of its own to rise in. What the term reads stands over its first use."""

    term: Term
    width: float
    is_first: bool = False
    reads: list["Stem"] = field(default_factory=list)


def offsets(stems: Sequence[Stem]) -> list[float]:
    """Where stems stand, side by side, with the outermost two equally far from 0."""
    ends = accumulate(stem.width for stem in stems)
    places = [end - stem.width / 2 for end, stem in zip(ends, stems, strict=True)]
    return [place - (places[0] + places[-1]) / 2 for place in places]


def room_for(stems: Sequence[Stem]) -> float:
    return max((2 * abs(x) + stem.width for x, stem in zip(offsets(stems), stems, strict=True)), default=0)


def width_under(stems: Sequence[Stem]) -> float:
    """The least width of a box that these come down to."""
    return 2 * (max(offsets(stems), default=0) + INSET)


class ParameterBand:
    def __init__(self) -> None:
        self._firsts: dict[Term, Stem] = {}
        self._uses: dict[Term, list[Point]] = defaultdict(list)
        self._strips: list[tuple[Term, Rect]] = []
        self._homes: dict[Term, float] = {}

    def reserve(self, term: Term) -> Stem:
        if term in self._firsts:
            return Stem(term, 2 * MARGIN)
        stem = self._firsts[term] = Stem(term, 0, True, [self.reserve(read) for read in term.reads or ()])
        if term.reads is None:
            stem.width = max(text_size(term.lines, LABEL_SIZE)[0], MARGIN) + MARGIN
        else:
            beside = 2 * text_size([term.label], NOTE_SIZE)[0] + 2 * MARGIN
            stem.width = max(_box_size(stem)[0] + MARGIN, room_for(stem.reads), beside)
        return stem

    def draw(self, picture: Picture, taps: Sequence[tuple[Stem, Point]], floor: float) -> None:
        """Draws all that feeds the taps, which are where stems meet boxes, above the height `floor`."""
        for stem, point in taps:
            self._uses[stem.term].append(point)
            self._place(stem, point[0])
        taken: list[Rect] = []
        names: list[tuple[Term, Point, bool]] = []
        order = TopologicalSorter({term: term.reads or () for term in self._homes}).static_order()
        for term in reversed(list(order)):
            uses = self._uses[term]
            shared = len(uses) > 1 or term.copied
            foot = self._share(picture, term, floor, taken) if shared else uses[0]
            if term.reads is None:
                names.append((term, foot, not shared))
            else:
                self._box(picture, term, foot, not shared, floor, taken)
        top = min([floor - RISE / 2, *(rect.top for rect in taken)]) - RISE
        for term, (x, y), on_box in names:
            picture.connect("parameter", [(x, top), (x, y)], True, on_box)
            picture.shapes.append(text(term.lines, "parameter", LABEL_SIZE, x, top - 4, (0, 1)))

    def _place(self, stem: Stem, x: float) -> None:
        self._strips.append((stem.term, Rect.around(x, 0, stem.width, 1)))
        if stem.is_first:
            self._homes[stem.term] = x
        for read, offset in zip(stem.reads, offsets(stem.reads), strict=True):
            self._place(read, x + offset)

    def _share(self, picture: Picture, term: Term, floor: float, taken: list[Rect]) -> Point:
        """Draws the copying of a term to its uses, and gives the place of the first dot."""
        uses = sorted(self._uses[term])
        left, right = uses[0][0], uses[-1][0]
        lowest = min(floor, *(y for _, y in uses)) - RISE
        room = first_free(Rect(left - 12, lowest - 12, right + 12, lowest + 12), taken, upward=True)
        taken.append(room)
        source, level = self._source(term, [x for x, _ in uses]), room.centre[1]
        for x, y in uses:
            outermost = x in (left, right)
            picture.connect("parameter", [(source if outermost else x, level), (x, level), (x, y)], to_box=True)
            if not outermost and x != source:
                picture.dot("parameter", x, level, "shared")
        picture.dot("parameter", source, level, "shared")
        return source, level

    def _source(self, term: Term, uses: list[float]) -> float:
        """A shared parameter's name stands midway between its uses if there is room, or else over the first."""
        middle = (uses[0] + uses[-1]) / 2
        middle = next((x for x in uses if abs(x - middle) < 2 * MARGIN), middle)
        strip = Rect.around(middle, 0, self._firsts[term].width, 1)
        if term.reads is not None or any(other is not term and strip.overlaps(rect) for other, rect in self._strips):
            return self._homes[term]
        self._strips.append((term, strip))
        return middle

    def _box(self, picture: Picture, term: Term, foot: Point, on_box: bool, floor: float, taken: list[Rect]) -> None:
        stem, x = self._firsts[term], foot[0]
        width, height = _box_size(stem)
        bottom = min(floor, foot[1]) - 12
        wanted = Rect(x - stem.width / 2 + 1, bottom - RISE - height, x + stem.width / 2 - 1, bottom)
        taken.append(room := first_free(wanted, taken, upward=True))
        box = Rect(x - width / 2, room.top, x + width / 2, room.top + height)
        picture.shapes.append(Shape("box", "parameter", box, term.lines, size=LABEL_SIZE, tooltip=term.tooltip))
        picture.connect("parameter", [(x, box.bottom), foot], True, on_box)
        if term.label:
            beside = x + 5 + picture.spread
            picture.shapes.append(text([term.label], "parameter", NOTE_SIZE, beside, box.bottom + 20, (-1, 0)))
        for read, offset in zip(stem.reads, offsets(stem.reads), strict=True):
            self._uses[read.term].append((x + offset, box.top))


def _box_size(stem: Stem) -> tuple[float, float]:
    width, height = text_size(stem.term.lines, LABEL_SIZE)
    return max(width + 22, width_under(stem.reads)), height + 16
