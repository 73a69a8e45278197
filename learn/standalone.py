"""A trained model on raw data, without pandas or scipy. Emitted modules carry a copy of this."""

from __future__ import annotations

import hashlib
import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paralang.learn.columns import Array, Column, Table, cell_text
from paralang.learn.encoding import Encoding, degree_features, finite
from paralang.learn.task import Task
from paralang.runtime.graph import Graph, InputError, is_sparse, numbers
from paralang.runtime.model import CompiledModel, checked_graph, unpacked

NODE_IDS = "node ids"  # among the weights; no path holds a space


class Intake(NamedTuple):
    """How an input or a context is encoded. `shape` is that of a row as the network reads it, if it has rows."""

    name: str
    encoding: Encoding
    shape: tuple[int, ...] | None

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
        columns = tuple(_raw_column(str(name), cells) for name, cells in given.items())
        if len(lengths := {len(column.values) for column in columns}) > 1:
            raise InputError(f"the columns of `{self.name}` differ in length: {sorted(lengths)}")
        return Table(f"`{self.name}`", max(lengths, default=0), columns)


def _raw_column(name: str, cells: Any) -> Column:
    if (array := np.asarray(cells)).ndim != 1:
        raise InputError(f"the column `{name}` must be a list with one cell for each row")
    if array.dtype.kind in "iuf":
        return Column(name, array)
    texts = ["" if _is_blank(cell) else cell_text(cell) for cell in np.asarray(cells, object)]
    words, codes = np.unique(np.array(texts, object), return_inverse=True)
    return Column(name, codes, words)


def _is_blank(cell: Any) -> bool:
    return not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>", "NaT")


@dataclass(frozen=True)
class Standalone:
    model: CompiledModel
    weights_file: Path
    checksum: str
    task: Task
    inputs: tuple[Intake, ...]
    contexts: tuple[Intake, ...]
    pairs: str | None  # the relation that a link predictor scores

    @cached_property
    def stored(self) -> dict[str, Array]:
        contents = self.weights_file.read_bytes()
        if hashlib.sha256(contents).hexdigest() != self.checksum:
            raise InputError(f"{self.weights_file} is damaged, or was not written together with this module")
        with np.load(io.BytesIO(contents)) as arrays:
            return dict(arrays)

    def params(self) -> dict[str, Array]:
        return {path: array for path, array in self.stored.items() if path != NODE_IDS}

    def encode(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> tuple[Graph, Any]:
        graph, dtype, contexts = checked_graph(graph), self.model.dtype.name, dict(contexts or {})
        given = unpacked("input", (None,) * len(self.inputs) if x is None else x, len(self.inputs))
        inputs = tuple(intake.encoded(part, graph, dtype) for intake, part in zip(self.inputs, given, strict=True))
        for intake in self.contexts:
            if intake.name in contexts or intake.encoding.kind == "columns":
                array = intake.encoded(contexts.get(intake.name), graph, dtype)
                contexts[intake.name] = array.toarray() if is_sparse(array) else array
        if self.pairs and self.pairs not in (*graph.relations, *contexts):
            contexts[self.pairs] = Graph.from_edges(*graph.relation("A")[:2], nodes=graph.nodes)
        return graph.with_context(**contexts) if contexts else graph, inputs[0] if len(inputs) == 1 else inputs

    def predict(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Any:
        result = self.model.forward(self.params(), *self.encode(graph, x, contexts))
        if isinstance(result, tuple):
            return self.task.in_units(result[0]), *result[1:]
        return self.task.in_units(result)

    def probabilities(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Array:
        result = self.predict(graph, x, contexts)
        return self.task.probabilities(self.task.columns(result[0] if isinstance(result, tuple) else result))

    def classes(self, graph: Graph, x: Any, contexts: Mapping[str, Any] | None) -> Array:
        probabilities = self.probabilities(graph, x, contexts)
        return np.array(self.task.names)[probabilities.argmax(axis=1)] if self.task.has_classes else probabilities > 0.5
