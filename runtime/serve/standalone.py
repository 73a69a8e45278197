"""A trained model on raw data, without pandas or scipy. Emitted modules carry a copy of this."""

from __future__ import annotations

import hashlib
import io
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..binder import checked_graph, unpacked
from ..errors import InputError
from ..graph import Graph, is_sparse, numbers
from ..model import CompiledModel
from .columns import Column, Table
from .decoding import Decoding
from .direction import Direction, Links, Oriented, orient
from .encoding import Encoding, as_dense, with_row_axes
from .ids import Ids, distinct_ids
from .nested import unnested, with_vectors

NODE_IDS = "node ids"  # among the weights; no path holds a space


def staged_weights(weights_file: Path) -> Path:
    """Where new weights wait until their module is in place."""
    return weights_file.resolve().with_suffix(".new.npz")


class Intake(NamedTuple):
    """How an input or a context is encoded."""

    name: str
    encoding: Encoding
    row_axes: int | None  # of a row as the network reads it, if it has rows
    relation: str | None  # if its rows are edges

    def encoded(self, given: Any, graph: Graph, dtype: str) -> Any:
        what, encoding = f"`{self.name}`", self.encoding
        if encoding.kind == "columns":
            given = self._table(given)
        elif given is not None:
            given = given.tocsr() if is_sparse(given) else numbers(what, given)
        elif not encoding.reads_graph:
            raise InputError(f"the model takes {what} as an array with rows of the shape {encoding.shape}")
        return with_row_axes(encoding.apply(what, given, graph, dtype, warnings.warn), self.row_axes)

    def _table(self, given: Any) -> Table:
        names = list(dict.fromkeys(code.name for code in self.encoding.columns))
        if names == [self.name] and isinstance(given, list):
            given = {self.name: given}
        if not hasattr(given, "items"):
            raise InputError(f"the model makes `{self.name}` from the columns {names}: give a dict or a DataFrame")
        columns = tuple(column for name, cells in given.items() for column in _listed_columns(str(name), cells))
        if len(lengths := {len(column.values) for column in columns}) > 1:
            raise InputError(f"the columns of `{self.name}` differ in length: {sorted(lengths)}")
        return with_vectors(Table(f"`{self.name}`", max(lengths, default=0), columns))


@dataclass(frozen=True, eq=False, kw_only=True)
class Standalone:
    model: CompiledModel
    weights_file: Path
    checksum: str
    decoding: Decoding
    inputs: tuple[Intake, ...]
    contexts: tuple[Intake, ...]
    pairs: str | None  # the relation that a link predictor scores
    linked: str  # the relation whose links it learned
    scored: str | None  # the relation whose edges are the result's rows
    relations: tuple[str, ...]  # those that `direction` speaks of
    direction: Direction
    weighted_by: str | None  # the column that gave the weights of A

    @cached_property
    def stored(self) -> dict[str, NDArray[Any]]:
        for file in filter(Path.exists, (staged_weights(self.weights_file), self.weights_file)):
            if hashlib.sha256(contents := file.read_bytes()).hexdigest() == self.checksum:
                with np.load(io.BytesIO(contents)) as arrays:
                    return dict(arrays)
        self.weights_file.stat()  # raises if it is missing
        raise InputError(f"{self.weights_file} is damaged, or was not written together with this module")

    def params(self) -> dict[str, NDArray[Any]]:
        return {path: array for path, array in self.stored.items() if path != NODE_IDS}

    def node_ids(self) -> list[str] | None:
        return json.loads(self.stored[NODE_IDS].tobytes()) if NODE_IDS in self.stored else None

    def graph(self, source: Any, target: Any, ids: Any, weights: Any) -> Graph:
        nodes, own = Ids(distinct_ids(_listed_column("ids", ids)), "`ids`"), self.node_ids()
        if own is not None and nodes.names.tolist() != own:
            raise InputError("some parameters have a row for each node, so `ids` must be `node_ids()`, in that order")
        ends = nodes.locate(_listed_column("source", source)), nodes.locate(_listed_column("target", target))
        return Graph.from_edges(*ends, len(nodes.names), weights)

    def encode(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> tuple[Graph, Any]:
        return self._encoded(graph, x, contexts)[:2]

    def _encoded(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> tuple[Graph, Any, Any]:
        """With the rows of the result that the caller listed."""
        graph, dtype, contexts = checked_graph(graph), self.model.dtype.name, dict(contexts or {})
        if self.weighted_by and graph.edges and graph.relation("A").weights is None:
            raise InputError(f"the model trained on the edge weights `{self.weighted_by}`: give the graph `weights=`")
        inputs = unpacked("input", (None,) * len(self.inputs) if x is None else x, len(self.inputs))
        given = list(zip(self.inputs, inputs, strict=True))
        for intake in self.contexts:
            has_own = intake.name in contexts or intake.encoding.kind == "columns" or intake.encoding.reads_graph
            if has_own or intake.relation in self.relations:
                given.append((intake, contexts.pop(intake.name, None) if has_own else graph.context(intake.name)))
        if self.pairs and self.pairs not in (*graph.relations, *contexts):
            contexts[self.pairs] = Graph.from_edges(*graph.relation(self.linked)[:2], nodes=graph.nodes)
        graph = graph.with_context(**contexts) if contexts else graph

        # What lies on edges has a say in their direction, and degrees are counted once that is settled.
        on_edges: dict[str | None, dict[str, NDArray[Any]]] = {}
        for intake, value in given:
            if intake.relation in self.relations:
                on_edges.setdefault(intake.relation, {})[intake.name] = as_dense(intake.encoded(value, graph, dtype))
        graph, oriented, listed = self._oriented(graph, on_edges)
        encoded = [
            oriented[intake.relation].carry(on_edges[intake.relation][intake.name])
            if intake.relation in oriented
            else intake.encoded(value, graph, dtype)
            for intake, value in given
        ]
        count = len(inputs)
        arrays = {each.name: as_dense(array) for (each, _), array in zip(given[count:], encoded[count:], strict=True)}
        x = encoded[0] if count == 1 else tuple(encoded[:count])
        return graph.with_context(**arrays) if arrays else graph, x, listed

    def _oriented(self, graph: Graph, on_edges: Mapping[Any, Any]) -> tuple[Graph, dict[Any, Oriented], Any]:
        if not self.relations:
            return graph, {}, slice(None)
        if not on_edges and self in graph.derived:
            return graph.derived[self]
        oriented, relations = {}, {}
        listed: NDArray[Any] | slice = slice(None)
        for name in (name for name in self.relations if name in graph.relations):
            source, target, weights = graph.relation(name)
            links = Links(title=f"`{name}`", source=source, target=target, directed=None, weights=weights)
            edges = oriented[name] = orient(links, graph.nodes, self.direction, on_edges.get(name, {}))
            relations[name] = Graph.from_edges(edges.source, edges.target, graph.nodes, edges.carry(weights))
            listed = edges.places(links, graph.nodes) if name == self.scored else listed
        graph.derived[self] = graph.with_context(**relations), oriented, listed
        return graph.derived.pop(self) if on_edges else graph.derived[self]

    def predict(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Any:
        graph, x, listed = self._encoded(graph, x, contexts)
        result = self.model.forward(self.params(), graph, x)
        first, *others = self.decoding.results(result if isinstance(result, tuple) else (result,), graph)
        return (first[listed], *others) if others else first[listed]

    def probabilities(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> NDArray[Any]:
        return self.decoding.probabilities(self._scores(graph, x, contexts))

    def classes(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> NDArray[Any]:
        scores, names = self._scores(graph, x, contexts), np.array(self.decoding.names)
        return names[scores.argmax(axis=1)] if self.decoding.has_classes else scores > 0

    def _scores(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> NDArray[Any]:
        result = self.predict(graph, x, contexts)
        return self.decoding.checked(self.decoding.columns(result[0] if isinstance(result, tuple) else result))


def _listed_columns(name: str, cells: Any) -> list[Column]:
    if isinstance(cells, str | Mapping) or not hasattr(cells, "__len__"):
        raise InputError(f"`{name}` must be a list with one cell for each row")
    return unnested(name, cells, Column.of, place=lambda row: f"{name}[{row}]")


def _listed_column(name: str, cells: Any) -> Column:
    if np.ndim(cells) != 1:
        raise InputError(f"`{name}` must be a list with one cell for each row")
    return Column.of(name, cells, place=lambda row: f"{name}[{row}]")
