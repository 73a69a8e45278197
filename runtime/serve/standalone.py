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

from ...learn.data.columns import Array, Table
from ...learn.data.encoding import Encoding, degree_features, finite
from ...learn.tasks.task import Task
from ..errors import InputError
from ..graph import Graph, is_sparse, numbers
from ..model import CompiledModel, checked_graph, unpacked
from .standalone_graphs import BothWays, raw_column, rows_by_id, rows_of_ends

NODE_IDS = "node ids"  # among the weights; no path holds a space


class Intake(NamedTuple):
    """How an input or a context is encoded. `shape` is that of a row as the network reads it, if it has rows."""

    name: str
    encoding: Encoding
    shape: tuple[int, ...] | None
    relation: str | None  # if its rows are edges

    def encoded(self, given: Any, graph: Graph, dtype: str) -> Any:
        what, encoding = f"`{self.name}`", self.encoding
        if encoding.kind == "degrees":
            return degree_features(graph, dtype)
        if encoding.kind == "columns":
            array = encoding.dense(*encoding.entries(what, self._table(given), dtype, warnings.warn))
        elif given is None:
            raise InputError(f"the model takes {what} as an array with rows of the shape {encoding.shape}")
        else:
            array = finite(what, given.tocsr() if is_sparse(given) else numbers(what, given))
        # One number for each row fits both [n] and [n, 1].
        if self.shape is None or is_sparse(array) or array.shape[1:] not in ((), (1,)) or encoding.width != 1:
            return array
        return array.reshape(-1, *self.shape)

    def _table(self, given: Any) -> Table:
        if not hasattr(given, "items"):
            names = [code.name for code in self.encoding.columns]
            raise InputError(f"the model makes `{self.name}` from the columns {names}: give a dict or a DataFrame")
        columns = tuple(raw_column(str(name), cells) for name, cells in given.items())
        if len(lengths := {len(column.values) for column in columns}) > 1:
            raise InputError(f"the columns of `{self.name}` differ in length: {sorted(lengths)}")
        return Table(f"`{self.name}`", max(lengths, default=0), columns)


@dataclass(frozen=True, eq=False)
class Standalone:
    model: CompiledModel
    weights_file: Path
    checksum: str
    task: Task
    inputs: tuple[Intake, ...]
    contexts: tuple[Intake, ...]
    pairs: str | None  # the relation that a link predictor scores
    scored: str | None  # the relation whose edges are the result's rows
    undirected: tuple[str, ...]  # the relations whose edges ran both ways in training
    weighted_by: str | None  # the column that gave the weights of A

    @cached_property
    def stored(self) -> dict[str, Array]:
        contents = self.weights_file.read_bytes()
        if hashlib.sha256(contents).hexdigest() != self.checksum:
            raise InputError(f"{self.weights_file} is damaged, or was not written together with this module")
        with np.load(io.BytesIO(contents)) as arrays:
            return dict(arrays)

    def params(self) -> dict[str, Array]:
        return {path: array for path, array in self.stored.items() if path != NODE_IDS}

    def node_ids(self) -> list[str] | None:
        return json.loads(self.stored[NODE_IDS].tobytes()) if NODE_IDS in self.stored else None

    def graph(self, source: Any, target: Any, ids: Any, weights: Any) -> Graph:
        rows, own = rows_by_id(ids), self.node_ids()
        if own is not None and list(rows) != own:
            raise InputError("some parameters have a row for each node, so `ids` must be `node_ids()`, in that order")
        ends = rows_of_ends("source", source, rows), rows_of_ends("target", target, rows)
        return Graph.from_edges(*ends, len(rows), weights)

    def encode(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> tuple[Graph, Any]:
        graph, dtype, contexts = checked_graph(graph), self.model.dtype.name, dict(contexts or {})
        if self.weighted_by and graph.edges and graph.relation("A").weights is None:
            raise InputError(f"the model trained on the edge weights `{self.weighted_by}`: give the graph `weights=`")
        if self.pairs and self.pairs not in (*graph.relations, *contexts):
            contexts[self.pairs] = Graph.from_edges(*graph.relation("A")[:2], nodes=graph.nodes)
        arrays = {each.name: contexts.pop(each.name) for each in self.contexts if each.name in contexts}
        graph, completed = self._both_ways(graph.with_context(**contexts) if contexts else graph)

        def encoded(intake: Intake, given: Any) -> Any:
            array = intake.encoded(given, graph, dtype)
            both = completed.get(intake.relation or "")
            return both.carry(f"`{intake.name}`", _dense(array)) if both else array

        given = unpacked("input", (None,) * len(self.inputs) if x is None else x, len(self.inputs))
        inputs = tuple(map(encoded, self.inputs, given))
        for intake in self.contexts:
            if intake.name in arrays or intake.encoding.kind == "columns":
                arrays[intake.name] = _dense(encoded(intake, arrays.get(intake.name)))
            elif intake.relation in completed:
                arrays[intake.name] = encoded(intake, graph.context(intake.name))
        return graph.with_context(**arrays) if arrays else graph, inputs[0] if len(inputs) == 1 else inputs

    def _both_ways(self, graph: Graph) -> tuple[Graph, dict[str, BothWays]]:
        names = [name for name in self.undirected if name in graph.relations]
        if names and self not in graph.derived:
            completed = {name: BothWays.from_listed(name, graph.relation(name), graph.nodes) for name in names}
            relations = {name: Graph(graph.nodes, {"A": both.relation}) for name, both in completed.items()}
            graph.derived[self] = graph.with_context(**relations), completed
        return graph.derived.get(self, (graph, {}))

    def predict(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Any:
        result = self.model.forward(self.params(), *self.encode(graph, x, contexts))
        first, *others = result if isinstance(result, tuple) else (result,)
        first = self.task.in_units(first)
        if self.scored == "A" and "A" in self.undirected:
            first = first[self._both_ways(graph)[1]["A"].places]
        return (first, *others) if others else first

    def probabilities(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Array:
        result = self.predict(graph, x, contexts)
        return self.task.probabilities(self.task.columns(result[0] if isinstance(result, tuple) else result))

    def classes(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Array:
        probabilities = self.probabilities(graph, x, contexts)
        return np.array(self.task.names)[probabilities.argmax(axis=1)] if self.task.has_classes else probabilities > 0.5


def _dense(array: Any) -> Array:
    return array.toarray() if is_sparse(array) else array
