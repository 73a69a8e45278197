"""Hands a finished picture to Graphviz, whose `nop2` engine draws things where they stand."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import graphviz
import pygraphviz

from .geometry import Picture, Point, Rect, Route, Shape, towards

FORMATS = ("svg", "png", "pdf", "dot")

_INKS = {"data": "#222222", "parameter": "#1f6cb0", "context": "#bf5210", "note": "#666666"}
_FILLS = {"data": "#f4f4f0", "parameter": "#e8f0fa", "context": "#fcf0e6", "note": "#ffffff"}
FONT = "DejaVu Sans,Verdana,Helvetica,Arial,sans-serif"
_ARROWHEAD = 7
_LARGEST_BITMAP = 30_000  # pixels on a side; Cairo stops a little beyond
_lock = threading.Lock()


def encode(picture: Picture, format_: str) -> bytes:
    """The picture as the contents of a file, in one of `FORMATS`."""
    return drawn(_dot_source(picture, format_), format_)


def drawn(source: str, format_: str, engine: str | None = None) -> bytes:
    """DOT source in one of `FORMATS`. Without an engine, the source gives every position."""
    if format_ == "dot":
        return source.encode()
    with _lock, _quiet():
        graph = pygraphviz.AGraph(string=source)
        graph.has_layout = True
        contents = graph.draw(format=format_, prog=engine)
    if format_ != "pdf":
        return contents
    # The time of writing would make equal pictures differ. Spaces keep the file's offsets right.
    return re.sub(rb"/CreationDate \(D:[^)]*\)", lambda date: b" " * len(date[0]), contents)


@contextmanager
def _quiet() -> Iterator[None]:
    """Graphviz's bundled Fontconfig complains on standard error of configuration that is newer than itself."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _dot_source(picture: Picture, format_: str) -> str:
    # The opaque white card is what keeps the picture readable on a dark page.
    graph = graphviz.Digraph(
        "diagram",
        graph_attr={"layout": "nop2", "bgcolor": "white", "pad": "0.2", "outputorder": "edgesfirst", "tooltip": " "},
        node_attr={"fontname": FONT, "fixedsize": "true", "margin": "0", "penwidth": "1.3", "label": ""},
        edge_attr={"penwidth": "1.3", "arrowsize": str(_ARROWHEAD / 11), "tooltip": " "},
    )
    bounds = picture.bounds().grown(20)
    if format_ == "png":
        graph.attr(dpi=f"{min(144, 72 * _LARGEST_BITMAP / max(bounds.width, bounds.height)):.3f}")
    # Frames come first, so that what they hold is drawn over them and can be hovered over.
    shapes = sorted(picture.shapes, key=lambda shape: shape.form not in ("frame", "stack"))
    for i, shape in enumerate(shapes):
        graph.node(f"{shape.form}{i}", **_place(shape.rect), **_style(shape))
    # Graphviz wants two nodes for an edge, but draws it along its own path wherever they are.
    graph.node("wires", shape="point", style="invis", **_place(Rect.around(*bounds.centre, 1, 1)))
    for wire in picture.wires:
        graph.edge("wires", "wires", **_wire_attributes(wire))
    return graph.source


def _place(rect: Rect) -> dict[str, str]:
    return {"pos": _point(rect.centre), "width": f"{rect.width / 72:.4f}", "height": f"{rect.height / 72:.4f}"}


def _style(shape: Shape) -> dict[str, str]:
    ink = _INKS[shape.ink]
    outline = {
        "box": {"shape": "box", "style": "rounded,filled", "fillcolor": _FILLS[shape.ink]},
        "frame": {"shape": "box", "style": "rounded", "penwidth": "0.8", "color": "#9a9a9a"},
        "stack": {"shape": "box", "style": "rounded,dashed", "penwidth": "1.1"},
        "dot": {"shape": "circle", "style": "filled", "fillcolor": ink, "penwidth": "0.5"},
        "operator": {"shape": "circle", "style": "filled", "fillcolor": "white"},
        "text": {"shape": "none", "fontcolor": ink},
    }[shape.form]
    words = {"label": literal(shape.lines), "fontsize": f"{shape.size:g}"} if shape.lines else {}
    # Graphviz undoes the escapes of a tooltip twice.
    tooltip = literal(shape.tooltip.replace("\\", "\\\\").splitlines()) if shape.tooltip else " "
    return {"class": f"{shape.form} {shape.ink}", "color": ink, "tooltip": tooltip, **outline, **words}


def literal(lines: Sequence[str]) -> str:
    """Text that Graphviz reads no escapes, entities or HTML in."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    return graphviz.nohtml("\\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in printable))


def _wire_attributes(wire: Route) -> dict[str, str]:
    tip = ""
    if wire.arrow:
        *rest, end = wire.points
        tip, wire = f"e,{_point(end)} ", replace(wire, points=(*rest, towards(end, rest[-1], _ARROWHEAD)))
    points = [wire.points[0], *(point for curve in wire.curves() for point in curve[1:])]
    return {
        "class": f"wire {wire.ink}{' backward' * wire.backward}",
        "pos": tip + " ".join(map(_point, points)),
        "color": _INKS[wire.ink],
        "style": "dashed" if wire.backward else "solid",
        "dir": "forward" if wire.arrow else "none",
    }


def _point(point: Point) -> str:
    return f"{point[0]:.2f},{0 - point[1]:.2f}"
