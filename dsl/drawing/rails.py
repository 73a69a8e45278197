"""The band under the data: a rail for each context, and the boxes that `under` puts on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from .geometry import LABEL_SIZE, NAME_SIZE, NOTE_SIZE, Picture, Point, Rect, Shape, first_free, text, text_size
from .parameters import Stem, offsets, width_under
from .sketch import Part, Rail

DROP, PITCH, SPACING = 42, 30, 22


@dataclass(frozen=True)
class Substitution:
    """An `under`, whose column is at `x`. `arrivals` are where the data wires that it reads enter that column."""

    part: Part
    stems: list[Stem]
    x: float
    arrivals: list[Point]


def tap_offsets(part: Part) -> list[float]:
    return [SPACING * (i - (len(part.rails) - 1) / 2) for i in range(len(part.rails))]


def substitution_width(part: Part, stems: Sequence[Stem]) -> float:
    arriving = width_under(stems) + 2 * SPACING * len(part.inputs)
    return max(text_size(part.lines, LABEL_SIZE)[0] + 22, arriving, SPACING * (len(part.rails) + 1))


def draw_rails(
    picture: Picture,
    rails: Sequence[Rail],
    taps: Sequence[tuple[Rail, Point]],
    substitutions: Sequence[Substitution],
    ceiling: float,
) -> list[tuple[Stem, Point]]:
    """Draws all that feeds the taps, below the height `ceiling`. Gives the taps of parameters that `under`s read."""
    readers: dict[Rail | None, list[Point]] = defaultdict(list)
    for rail, point in taps:
        readers[rail].append(point)
    taken: list[Rect] = []
    stems = []
    for substitution in reversed(substitutions):  # an inner one comes first, and lies nearer the data
        part, x = substitution.part, substitution.x
        box = _substitution_box(substitution, readers[part.feeds], ceiling, taken)
        picture.shapes.append(Shape("box", "context", box, part.lines, size=LABEL_SIZE, tooltip=part.tooltip))
        _run(picture, (box.right, box.centre[1]), readers[part.feeds])
        for rail, offset in zip(part.rails, tap_offsets(part), strict=True):
            readers[rail].append((x + offset, box.bottom))
        for i, (strand, start) in enumerate(zip(part.inputs, substitution.arrivals, strict=True)):
            down = box.left + SPACING * (len(part.inputs) - i) - 4
            picture.connect(strand.ink, [start, (down, start[1]), (down, box.top)], to_box=True)
        stems += [(s, (x + dx, box.top)) for s, dx in zip(substitution.stems, offsets(substitution.stems), strict=True)]
    level = max([ceiling + DROP, *(rect.bottom + PITCH - 6 for rect in taken)])
    for rail in rails:
        if readers[rail]:
            picture.shapes.append(text([rail.name], "context", NAME_SIZE, -5, level, (1, 0)))
            picture.shapes.append(text([rail.label], "context", NOTE_SIZE, 12, level - 3, (-1, 1)))
            _run(picture, (0, level), readers[rail])
            level += PITCH
    return stems


def _substitution_box(substitution: Substitution, readers: list[Point], ceiling: float, taken: list[Rect]) -> Rect:
    width = substitution_width(substitution.part, substitution.stems)
    height = text_size(substitution.part.lines, LABEL_SIZE)[1] + 16
    left, top = substitution.x - width / 2, max([ceiling, *(y for _, y in readers)]) + 14
    right = max([left + width, *(x for x, _ in readers)])
    taken.append(room := first_free(Rect(left - 6, top, right + 6, top + height + 12), taken, upward=False))
    return Rect(left, room.top + 6, left + width, room.bottom - 6)


def _run(picture: Picture, start: Point, readers: list[Point]) -> None:
    """A rail is copied for each reader but the last, where it ends."""
    level = start[1]
    for i, (x, y) in enumerate(sorted(readers, reverse=True)):
        picture.connect("context", [(x, level) if i else start, (x, level), (x, y)], to_box=True)
        if i:
            picture.dot("context", x, level, "copy")
