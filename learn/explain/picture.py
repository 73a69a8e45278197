"""The neighbourhood of an explained prediction: nodes coloured by their contribution, edges by their gradient."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

import graphviz

from ...dsl.drawing.graphviz_output import FONT, FORMATS, drawn, literal
from ...runtime.errors import InputError
from .explanation import EdgeEffect, Explanation

# Blue and orange stay apart under colour blindness.
_RAISES, _LOWERS = (31, 108, 176), (208, 92, 16)
_INK = "#222222"
_LONGEST_ID = 24

Link = tuple[str, str]


def draw(explanation: Explanation, format_: str, top: int) -> bytes:
    if format_ not in FORMATS:
        raise InputError(f"a picture's format is one of {', '.join(FORMATS)}, not {format_!r}")
    links = _merged(explanation.edges)
    nodes = _shown_nodes(explanation, links, top)
    names = {node: f"n{i}" for i, node in enumerate(nodes)}
    graph = graphviz.Digraph(
        "explanation",
        graph_attr={
            **{"bgcolor": "white", "pad": "0.3", "overlap": "vpsc", "sep": "+12", "splines": "true", "tooltip": " "},
            **{"fontname": FONT, "fontsize": "12", "fontcolor": _INK, "labelloc": "t", "outputorder": "edgesfirst"},
            "label": literal([*_caption(explanation, nodes), " "]),
        },
        node_attr={
            "fontname": FONT,
            "fontsize": "10",
            "shape": "box",
            "style": "rounded,filled",
            "margin": "0.09,0.05",
        },
        edge_attr={"arrowsize": "0.7", "len": "1.5"},
    )
    strongest = max(map(abs, explanation.by_neighbour.values()), default=0)
    for node, name in names.items():
        graph.node(name, **_node_style(explanation, node, strongest))
    shown = {link: gradient for link, gradient in links.items() if link[0] in names and link[1] in names}
    strongest = max(map(abs, shown.values()), default=0)
    # Two opposite edges would hide each other, so only the stronger is drawn. The strongest of all come last, on top.
    pairs = {frozenset(link): link for link in sorted(shown, key=lambda link: abs(shown[link]))}
    for source, target in sorted(pairs.values(), key=lambda link: abs(shown[link])):
        both = [
            f"{u} → {v}: {shown[u, v]:+.3g}"
            for u, v in dict.fromkeys([(source, target), (target, source)])
            if (u, v) in shown
        ]
        graph.edge(
            names[source], names[target], tooltip=_tooltip(both), **_edge_style(shown[source, target], strongest)
        )
    return drawn(graph.source, format_, "neato")


def _merged(edges: Sequence[EdgeEffect]) -> dict[Link, float]:
    """Repeated edges are drawn as one."""
    links: dict[Link, float] = defaultdict(float)
    for edge in edges:
        links[edge.source, edge.target] += edge.gradient
    return links


def _shown_nodes(explanation: Explanation, links: Mapping[Link, float], top: int) -> list[str]:
    """Those that matter most, each with a shortest way to the node that is explained."""
    neighbours = defaultdict(list)
    for source, target in links:
        neighbours[target].append(source)
        neighbours[source].append(target)
    towards: dict[str, str | None] = dict.fromkeys(explanation.focus)
    queue = deque(towards)
    while queue:
        node = queue.popleft()
        for other in (other for other in neighbours[node] if other not in towards):
            towards[other] = node
            queue.append(other)
    shown = dict.fromkeys(explanation.focus)
    step: str | None
    for step in explanation.by_neighbour or (end for link in links for end in link):
        if len(shown) >= top:
            break
        while step is not None and step not in shown:
            shown[step] = None
            step = towards.get(step)
    return list(shown)


def _caption(explanation: Explanation, nodes: Sequence[str]) -> list[str]:
    hidden = [value for node, value in explanation.by_neighbour.items() if node not in nodes]
    rest = f"; {len(hidden):,} more nodes {sum(hidden):+.3g}" if hidden else ""
    kind = "Exact contributions" if explanation.exact else "First-order estimates of contributions"
    return [
        explanation.headline,
        f"{kind}; constant {explanation.constant:+.3g}{rest}",
        "Blue raises it and orange lowers it. An edge is as thick as its gradient is large.",
    ]


def _node_style(explanation: Explanation, node: str, strongest: float) -> dict[str, str]:
    contribution = explanation.by_neighbour.get(node, 0.0)
    strength = (abs(contribution) / strongest) ** 0.7 if strongest else 0.0
    terms = [f"{term.contribution:+.3g}  {term.feature}" for term in explanation.terms if term.node == node]
    in_focus = node in explanation.focus
    return {
        "label": literal([node if len(node) <= _LONGEST_ID else f"{node[: _LONGEST_ID - 1]}…", f"{contribution:+.3g}"]),
        "tooltip": _tooltip([node, *terms[:5]]),
        "fillcolor": _tint(contribution, strength),
        "fontcolor": "white" if strength > 0.75 else _INK,
        "color": _INK if in_focus else _tint(contribution, max(strength, 0.45)) if contribution else "#b0b0b0",
        "penwidth": "2.5" if in_focus else "1",
    }


def _edge_style(gradient: float, strongest: float) -> dict[str, str]:
    strength = abs(gradient) / strongest if strongest else 0.0
    return {
        "color": _tint(gradient, 0.3 + 0.7 * strength**0.5),
        "penwidth": f"{0.6 + 3.4 * strength:.2f}",
    }


def _tooltip(lines: Sequence[str]) -> str:
    return literal([line.replace("\\", "\\\\") for line in lines])  # Graphviz undoes a tooltip's escapes twice


def _tint(sign: float, strength: float) -> str:
    channels = (round(255 + (full - 255) * strength) for full in (_RAISES if sign >= 0 else _LOWERS))
    return "#" + "".join(f"{channel:02x}" for channel in channels)
