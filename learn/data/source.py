"""What a reader is asked for, and what it hands back."""

from __future__ import annotations

import gzip
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import IO, Any

from ...ir.types import GRAPHS, NODES, Axis
from ...runtime.errors import InputError
from ...runtime.serve.columns import Table
from ...runtime.serve.direction import Direction, Links
from ...runtime.serve.pieces import MEMORY, Store
from .choices import Choices
from .columns import Array
from .dataset import EDGES


@dataclass(frozen=True, kw_only=True)
class Options(Choices):
    store: Store = MEMORY

    # What a diagram or a saved model adds.
    result: Axis | None = None  # the rows of the diagram's result
    context_axes: Mapping[str, Axis | None] = field(default_factory=dict)  # of the contexts that are arrays
    remembered: Mapping[str, Any] = field(default_factory=dict)  # `Data.options` of the data that it trained on

    def __post_init__(self) -> None:
        if self.directed not in (True, False, None):
            raise InputError(f"directed must be True or False, not {self.directed!r}")
        if self.directed and self.undirected:
            raise InputError("a graph cannot be both directed and undirected")

    @property
    def direction(self) -> Direction:
        return Direction.given(False if self.undirected else self.directed, self.remembered)

    def column(self, table: Table, option: str) -> Any:
        """The column that an option names, or else that it named in training, if this table has one."""
        if name := getattr(self, option):
            return table.one(name)
        return table.find(self.remembered[option]) if self.remembered.get(option) else None


@dataclass
class Source:
    """The content of a file, before options are applied. Nodes are in order of their graphs."""

    title: str
    nodes: int
    links: Links | None
    _: KW_ONLY
    ids: Array | None = None
    node_table: Table | None = None
    graph_table: Table | None = None
    graph_sizes: Array | None = None
    graph_ids: Array | None = None
    node_order: Array | None = None  # where each listed node went, if they had to be sorted by graph
    x: Any = None
    y: Any = None
    target_axis: Axis | None = NODES
    split: Mapping[str, Array] = field(default_factory=dict)
    edge_arrays: dict[str, Array] = field(default_factory=dict)  # contexts with a row for each listed edge
    contexts: dict[str, Array] = field(default_factory=dict)
    relations: dict[str, tuple[Array, Array, Array | None]] = field(default_factory=dict)  # other than A
    relation_tables: dict[Axis, Table] = field(default_factory=dict)
    context_tables: dict[str, tuple[Axis, Table]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def tables(self) -> dict[Axis, Table]:
        own = {GRAPHS: self.graph_table, NODES: self.node_table, EDGES: self.links and self.links.table}
        return {axis: table for axis, table in own.items() if isinstance(table, Table)} | self.relation_tables


@contextmanager
def reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Words what a library raises on a missing or damaged file."""
    errors = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, *errors)
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it with that encoding (in a spreadsheet, as CSV UTF-8)"
        ) from None
    except errors as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(f"{path} cannot be read as {kind}: {error}") from None


def open_text(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig")


def suffix(path: Path) -> str:
    """The extension in lower case, without that of gzip."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def names_a_file(features: Any) -> bool:
    """Whether `features` is a file or an object that holds them, and not the names of columns."""
    if isinstance(features, str):
        return suffix(Path(features)) in (".json", ".npy", ".npz", ".mtx", ".csv", ".tsv", ".txt", ".parquet")
    return not (features is None or isinstance(features, list | tuple))
