"""What must hold of the geometry of any picture."""

from itertools import combinations, pairwise

import numpy as np

from paralang.dsl.drawing.geometry import text_size

FRAMES = ("frame", "stack")
DOTS = ("dot", "operator")


def path_of(wire):
    """Points along the curves that are drawn. A straight stretch has only its ends."""
    points = [wire.points[0]]
    for curve in wire.curves():
        t = np.linspace(0, 1, 2 if curve[0] == curve[1] else 8)[1:, None]
        a, b, c, d = np.array(curve)
        points += map(tuple, (1 - t) ** 3 * a + 3 * t * (1 - t) ** 2 * b + 3 * t**2 * (1 - t) * c + t**3 * d)
    return points


def segments_of(picture):
    """An array of (x0, y0, x1, y1), and the number of each one's wire."""
    rows = [(*a, *b, i) for i, wire in enumerate(picture.wires) for a, b in pairwise(path_of(wire))]
    table = np.array(rows).reshape(-1, 5)
    return table[:, :4], table[:, 4].astype(int)


def holds(outer, inner):
    return (
        outer.left <= inner.left
        and outer.top <= inner.top
        and outer.right >= inner.right
        and outer.bottom >= inner.bottom
    )


def faults(picture):
    found = []
    for a, b in combinations(picture.shapes, 2):
        nested = (a.form in FRAMES and holds(a.rect, b.rect)) or (b.form in FRAMES and holds(b.rect, a.rect))
        if a.rect.overlaps(b.rect) and not nested:
            found.append(f"{a} overlaps {b}")
    segments, owners = segments_of(picture)
    low, high = np.minimum(segments[:, :2], segments[:, 2:]), np.maximum(segments[:, :2], segments[:, 2:])
    for shape in picture.shapes:
        width, height = text_size(shape.lines, shape.size)
        if width > shape.rect.width + 0.01 or height > shape.rect.height + 0.01:
            found.append(f"the label leaves {shape}")
        if shape.form not in FRAMES:
            inside = shape.rect.grown(-0.5)
            for i in set(owners[((high > inside[:2]) & (low < inside[2:])).all(axis=1)]):
                if not (shape.form in DOTS and belongs_to(shape, picture.wires[i])):
                    found.append(f"{picture.wires[i]} goes through {shape}")
    return found + loose_ends(picture)


def belongs_to(dot, wire):
    """A data wire may end at a dot, and a rail or a shared parameter may also run on through one of its own ink."""
    ends = any(touches(dot.rect, end) for end in (wire.points[0], wire.points[-1]))
    return ends or (wire.ink == dot.ink != "data")


def touches(rect, point, margin=0.01):
    near = rect.grown(margin)
    return near.left <= point[0] <= near.right and near.top <= point[1] <= near.bottom


def loose_ends(picture):
    """A wire ends at a box, a dot or a name, or else another carries on from there."""
    starts, ends = ({(round(x, 3), round(y, 3)) for x, y in (w.points[i] for w in picture.wires)} for i in (0, -1))
    solid = [shape for shape in picture.shapes if shape.form not in FRAMES]
    return [
        f"a wire stops at {point}"
        for point in starts ^ ends
        if not any(touches(shape.rect, point, 6 if shape.form == "text" else 0.01) for shape in solid)
    ]


def crossings(picture):
    segments, owners = segments_of(picture)
    start, step = segments[:, :2], segments[:, 2:] - segments[:, :2]

    def side(points):
        offset = points[None] - start[:, None]
        return step[:, None, 0] * offset[..., 1] - step[:, None, 1] * offset[..., 0]

    straddles = side(start) * side(start + step) < -1e-6
    return int((straddles & straddles.T & (owners[:, None] < owners[None])).sum())
