"""An adjacency matrix: a Matrix Market file, or a NumPy or SciPy matrix. `M[i, j]` is the edge from `j` to `i`."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from .....runtime.graph import Graph
from .....runtime.serve.direction import Links
from ...dataset import numbered_ids
from ...source import Options, Source, open_text, reading


def load_matrix(path: Path) -> Any:
    with reading(path, "Matrix Market", OverflowError), open_text(path) as stream:
        return scipy.io.mmread(io.BytesIO(stream.read().strip().encode() + b"\n"), spmatrix=False)


def read_mtx(path: Path, options: Options) -> Source:
    source = read_adjacency(load_matrix(path), str(path))
    source.ids = numbered_ids(source.nodes, 1)
    return source


def read_adjacency(matrix: Any, title: str = "the matrix") -> Source:
    graph = Graph.from_matrix(matrix)
    start, end, weights = graph.relation("A")
    weights = None if np.all(weights == 1) else weights
    return Source(title, graph.nodes, Links(title, start, end, directed=True, weights=weights))
