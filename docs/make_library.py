"""Write docs/library.md from the doc comments of the standard library: `python docs/make_library.py`."""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from paralang.dsl.resolve.modules import library_definitions

PAGE = Path(__file__).with_name("library.md")
TOPICS = {
    "convolutions": "Convolutions",
    "filters": "Filters",
    "attention": "Attention",
    "transformers": "Transformers",
    "messages": "Message passing",
    "relational": "Several kinds of edge or node",
    "points": "Point clouds and meshes",
    "time": "Time",
    "atoms": "Atoms and force fields",
    "adjacency": "Adjacencies",
    "aggregations": "Aggregations",
    "sequences": "Sequences",
    "readouts": "Readouts and link decoders",
    "ranking": "Recommenders and knowledge graphs",
    "clusters": "Pooling to a smaller graph",
    "dense": "Dense layers",
    "activations": "Activations",
    "norms": "Normalisation",
    "graph_norms": "Normalisation by graph or group",
    "unlabelled": "Training without labels",
    "reparams": "Reparameterisations",
    "optimizers": "Optimisers",
    "losses": "Losses",
}
OPENING = """\
<!-- Written by make_library.py from the comments in dsl/std. Edit those, not this page. -->

# The standard library

Everything here is in scope in every file, and is written in .para in [dsl/std](../dsl/std). The built-in operations
are in [the language reference](language.md), and [a separate page](pyg.md) maps PyTorch Geometric's names to these.
Each entry shows the signature, and the parameters and state that the definition declares itself.
"""


def page() -> str:
    sections: dict[str, list[str]] = {topic: [] for topic in TOPICS}
    names: dict[str, list[str]] = {topic: [] for topic in TOPICS}
    for topic, definition in library_definitions():
        if not definition.name.startswith("_"):
            names[topic].append(f"[`{definition.name}`](#{definition.name.lower()})")
            outline = "\n".join(_outline(definition.span.text))
            sections[topic].append(f"### {definition.name}\n\n```text\n{outline}\n```\n\n{definition.doc}\n")
    index = "".join(f"| {title} | {', '.join(names[topic])} |\n" for topic, title in TOPICS.items())
    parts = [OPENING, f"| Topic | Definitions |\n|---|---|\n{index}"]
    for topic, title in TOPICS.items():
        parts += [f"## {title}\n\n{_heading_comment(topic)}\n", *sections[topic]]
    return "\n".join(parts)


def _outline(source: str) -> Iterator[str]:
    signature, _, body = source.partition(" {\n")
    yield signature
    yield from (f"  {line.strip()}" for line in body.splitlines() if re.match(r"\s*(param|state) ", line))


def _heading_comment(topic: str) -> str:
    text = (files("paralang.dsl") / "std" / f"{topic}.para").read_text(encoding="utf-8")
    return re.sub(r"(?m)^# ", "", text.partition("\n\n")[0])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
