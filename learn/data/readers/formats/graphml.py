"""GraphML. Nested graphs join the graph around them, and several graphs side by side are a batch."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from .....runtime.errors import InputError
from ...dataset import id_texts
from ...source import Options, Source
from .markup import Key, children, root_of
from .network import GEPHI_DRAWING, Attributes, Edge, Network, attribute_table


def read_graphml(path: Path, options: Options) -> Source:
    root = root_of(path, "GraphML")
    document = _Document(path, root.findall("key"))
    graphs = [child for child in children(root, document.contents, "key graph") if child.tag == "graph"]
    names = [graph.get("id") or str(i + 1) for i, graph in enumerate(graphs)]
    if len(graphs) == 1:
        document.contents.leave(document.add_graph(graphs[0], ""), "of the whole graph")
        return document.source(options)

    rows, ends = [], [0]
    for i, graph in enumerate(graphs):  # tools number the nodes of each graph anew
        rows.append(document.add_graph(graph, f" of graph {i + 1}"))
        ends.append(len(document.nodes))
    table = attribute_table(document.contents, rows, [f"graph {name}" for name in names])
    source = document.source(options)
    source.graph_table, source.graph_ids = table, id_texts(names)
    source.graph_sizes = np.array([end - start for start, end in pairwise(ends)])
    source.ids = id_texts([node.rpartition(" of graph ")[0] for node in document.nodes])
    return source


class _Document(Network):
    def __init__(self, path: Path, keys: list[Element]) -> None:
        super().__init__(path)
        self.keys: dict[str | None, Key] = {}
        self.defaults: dict[str, Attributes] = {"graph": {}, "node": {}, "edge": {}}
        for element in keys:
            name = element.get("attr.name") or element.get("yfiles.type") or element.get("id", "")
            key = self.keys[element.get("id")] = Key(name, element.get("attr.type", "string"))
            default = key.value(element.findtext("default"), f"{path}, the default")
            for kind, defaults in self.defaults.items():
                if default is not None and element.get("for", "all") in (kind, "all"):
                    defaults[name] = default
        if "edgelabel" in self.keys:  # Gephi, which may be told to write only a part of its drawing
            self.drawing = {name for name in (*GEPHI_DRAWING, "z") if name in self.keys}

    def add_graph(self, graph: Element, scope: str) -> Attributes:
        """Gives the graph's own attributes."""
        directed = self.directed = graph.get("edgedefault", "").lower() == "directed"
        for child in children(graph, self.contents, "data node edge hyperedge locator", "id edgedefault"):
            if child.tag == "node":
                node = child.get("id")
                self.add_node(node and node + scope, self._attributes(child, f"node {node}"))
            elif child.tag == "edge":
                u, v = child.get("source"), child.get("target")
                own = child.get("directed", str(directed)).lower() in ("true", "1")
                self.edges.append(
                    Edge(u and u + scope, v and v + scope, own, self._attributes(child, f"edge {u} - {v}"))
                )
            elif child.tag != "data":
                raise InputError(f"{self.title} has a <{child.tag}>, but only nodes and edges between two are read")
            if child.tag != "data":
                for inner in children(child, self.contents, "data graph", "id source target directed"):
                    if inner.tag == "graph":
                        self.add_graph(inner, scope)
                        self.contents.leave(["which node holds which"], "nested graphs are read as one")
        return self._attributes(graph, "the graph")

    def _attributes(self, element: Element, place: str) -> Attributes:
        found = dict(self.defaults[element.tag])
        for data in element.findall("data"):
            if (key := self.keys.get(data.get("key"))) is None:
                raise InputError(f"{self.title}, {place}: no <key> declares `{data.get('key')}`")
            if len(data):
                found |= self._yed_attributes(data, key)
            elif (value := key.value(data.text, f"{self.title}, {place}")) is not None:
                found[key.name] = value
        return found

    def _yed_attributes(self, data: Element, key: Key) -> Attributes:
        """XML in place of a value is how yEd draws, and its caption is in there."""
        self.contents.leave([key.name], "the drawing")
        caption = data.findtext(".//NodeLabel") or data.findtext(".//EdgeLabel") or ""
        drawn = {axis: box.get(axis) for box in data.iter("Geometry") for axis in "xy"}
        if (shape := data.find(".//Shape")) is not None:
            drawn["shape_type"] = shape.get("type")
        self.drawing.update(drawn)
        return drawn | ({"label": caption} if caption.strip() else {})
