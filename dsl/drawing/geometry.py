"""A picture as plain geometry, in points, with y growing downward."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, NamedTuple

Point = tuple[float, float]
Ink = Literal["data", "parameter", "context", "note"]
Form = Literal["box", "frame", "stack", "dot", "operator", "text"]

NAME_SIZE, LABEL_SIZE, NOTE_SIZE = 13, 11.5, 10.5
CORNER = 9

# Upper bounds on the widths of DejaVu Sans, in ems. The fonts that stand in for it are narrower.
_WIDTHS = {
    character: width
    for width, characters in {
        0.32: "'IJijl ,.",
        0.42: "/:;\\|()-[]ft!r",
        0.55: '"*_`?csz',
        0.64: "FLkvxy0123456789EPSTYabdeghnopqu{}$",
        0.84: "ABCKRVXZNU&DGHOQ#+<=>^w~×",
    }.items()
    for character in characters
}


def text_size(lines: Sequence[str], size: float) -> tuple[int, int]:
    """Room for the text, reckoned without a font, so that a layout is the same on every machine."""
    ems = max((sum(map(_width, line)) for line in lines), default=0)
    return math.ceil(ems * size), math.ceil(1.2 * size * len(lines))


def _width(character: str) -> float:
    if unicodedata.category(character) == "Mn":
        return 0
    small_and_alphabetic = character.islower() and "\x80" < character < "\u0400"
    return _WIDTHS.get(character, 0.84 if small_and_alphabetic else 1.1)


class Rect(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @staticmethod
    def around(x: float, y: float, width: float, height: float) -> Rect:
        return Rect(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def moved(self, dx: float, dy: float) -> Rect:
        return Rect(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def grown(self, margin: float) -> Rect:
        return Rect(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def overlaps(self, other: Rect) -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


def first_free(rect: Rect, taken: Iterable[Rect], upward: bool) -> Rect:
    """`rect`, slid up or down until it overlaps nothing that is taken."""
    for other in sorted(taken, key=lambda other: -other.bottom if upward else other.top):
        if rect.overlaps(other):
            rect = rect.moved(0, other.top - rect.bottom if upward else other.bottom - rect.top)
    return rect


@dataclass(frozen=True)
class Shape:
    """A box, a dot, a frame (a `stack` is one that stands for many) or bare text."""

    form: Form
    ink: Ink
    rect: Rect
    lines: tuple[str, ...] = ()
    size: float = NAME_SIZE
    tooltip: str = ""


def text(lines: Sequence[str], ink: Ink, size: float, x: float, y: float, anchor: Point = (0, 0)) -> Shape:
    """Text whose centre is at (x, y), or whose edge is: an anchor of (0, 1) is the middle of its lower edge."""
    width, height = text_size(lines, size)
    rect = Rect.around(x - anchor[0] * width / 2, y - anchor[1] * height / 2, width, height)
    return Shape("text", ink, rect, tuple(lines), size)


@dataclass(frozen=True)
class Route:
    """A path that turns right angles with a rounded corner, and takes a slanting step as an S-curve."""

    ink: Ink
    points: tuple[Point, ...]
    backward: bool = False
    arrow: bool = False

    def beside(self, distance: float) -> Route:
        """The parallel wire on its right-hand side."""
        normals = [
            (-distance * math.copysign(1, b[1] - a[1]), 0.0)
            if a[0] == b[0]
            else (0.0, distance * math.copysign(1, b[0] - a[0]))
            for a, b in pairwise(self.points)
        ]
        shifts = zip([normals[0], *normals], [*normals, normals[-1]], strict=True)
        points = [(x + (a[0] or b[0]), y + (a[1] or b[1])) for (x, y), (a, b) in zip(self.points, shifts, strict=True)]
        return replace(self, points=_without_needless(points))

    def curves(self) -> Iterator[tuple[Point, Point, Point, Point]]:
        """The path as cubic Bézier curves."""
        at = self.points[0]
        for a, b, c in zip(self.points, self.points[1:], [*self.points[2:], None], strict=False):
            if a[0] != b[0] and a[1] != b[1]:
                middle = (a[0] + b[0]) / 2
                yield a, (middle, a[1]), (middle, b[1]), b
                at = b
            elif c and (a[0] == b[0]) != (b[0] == c[0]):
                radius = min(CORNER, math.dist(a, b) / 2, math.dist(b, c) / 2)
                before, after = towards(b, a, radius), towards(b, c, radius)
                yield at, at, before, before
                yield before, towards(b, a, 0.45 * radius), towards(b, c, 0.45 * radius), after
                at = after
            else:
                yield at, at, b, b
                at = b


def towards(start: Point, goal: Point, distance: float) -> Point:
    share = distance / (math.dist(start, goal) or 1)
    return start[0] + share * (goal[0] - start[0]), start[1] + share * (goal[1] - start[1])


@dataclass
class Picture:
    """Shapes and wires. In a `lens`, each wire that carries a gradient has a backward twin."""

    lens: bool = False
    shapes: list[Shape] = field(default_factory=list)
    wires: list[Route] = field(default_factory=list)

    @property
    def spread(self) -> int:
        """How far a wire and its twin each lie from the line between them."""
        return 5 if self.lens else 0

    def connect(self, ink: Ink, points: Sequence[Point], from_box: bool = False, to_box: bool = False) -> None:
        """Adds a wire. Those of a lens have arrowheads where they meet a box or the boundary."""
        wire = Route(ink, _without_needless(points))
        if len(wire.points) < 2:
            return
        if not self.lens or ink in ("context", "note"):
            self.wires.append(replace(wire, arrow=self.lens and to_box))
        else:
            self.wires.append(replace(wire.beside(-self.spread), arrow=to_box))
            self.wires.append(Route(ink, wire.beside(self.spread).points[::-1], backward=True, arrow=from_box))

    def dot(self, ink: Ink, x: float, y: float, tooltip: str) -> None:
        diameter = 17 if self.lens and ink in ("data", "parameter") else 9
        self.shapes.append(Shape("dot", ink, Rect.around(x, y, diameter, diameter), tooltip=tooltip))

    def paste(self, other: Picture, dx: float, dy: float) -> None:
        self.shapes += [replace(shape, rect=shape.rect.moved(dx, dy)) for shape in other.shapes]
        self.wires += [replace(wire, points=tuple((x + dx, y + dy) for x, y in wire.points)) for wire in other.wires]

    def bounds(self) -> Rect:
        points = [point for shape in self.shapes for point in (shape.rect[:2], shape.rect[2:])]
        points += [point for wire in self.wires for point in wire.points]
        xs, ys = zip(*points or [(0, 0)], strict=True)
        return Rect(min(xs), min(ys), max(xs), max(ys))


def _without_needless(points: Sequence[Point]) -> tuple[Point, ...]:
    kept: list[Point] = []
    for x, y in points:
        if len(kept) > 1 and (kept[-2][0] == kept[-1][0] == x or kept[-2][1] == kept[-1][1] == y):
            kept.pop()
        if not kept or kept[-1] != (x, y):
            kept.append((x, y))
    return tuple(kept)
