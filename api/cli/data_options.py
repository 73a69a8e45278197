"""The options with which commands take data."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from paralang.runtime.errors import printable

if TYPE_CHECKING:
    from paralang.dsl.morphism import Morphism
    from paralang.learn.data.dataset import Data


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=help)


@dataclass(frozen=True)
class DataOptions:
    data: Annotated[
        str | None, typer.Argument(metavar="DATA", help="A file, a folder, or a data set's name, such as karate.")
    ] = None
    nodes: Annotated[Path | None, _option("nodes", "FILE", "A table with a row for each node.")] = None
    edges: Annotated[Path | None, _option("edges", "FILE", "A table with a row for each edge.")] = None
    graphs: Annotated[Path | None, _option("graphs", "FILE", "A table with a row for each graph.")] = None
    target: Annotated[str | None, _option("target", "COLUMNS", "What to predict.")] = None
    id: Annotated[str | None, _option("id", "COLUMN", "The node table's column that edges refer to.")] = None
    endpoints: Annotated[str | None, _option("endpoints", "SOURCE,TARGET", "The columns with an edge's ends.")] = None
    weight: Annotated[str | None, _option("weight", "COLUMN", "The column with an edge's weight.")] = None
    features: Annotated[str | None, _option("features", "COLUMNS|FILE", "The node features, if not all columns.")] = (
        None
    )
    ignore: Annotated[str | None, _option("ignore", "COLUMNS", "Columns that are no features.")] = None
    split: Annotated[str | None, _option("split", "COLUMN", "The column that says train, val or test.")] = None
    directed: Annotated[bool, typer.Option("--directed", help="Each edge runs one way.")] = False
    undirected: Annotated[bool, typer.Option("--undirected", help="Each edge runs both ways.")] = False
    context: Annotated[
        list[str] | None, _option("context", "NAME=FILE[:COLUMNS]", "The data of a further context.")
    ] = None

    def __post_init__(self) -> None:
        if self.data is None and self.nodes is None and self.edges is None:
            raise typer.BadParameter("give DATA, or tables with --nodes and --edges")
        if self.directed and self.undirected:
            raise typer.BadParameter("--directed and --undirected exclude each other")
        for assignment in self.context or ():
            if not all(assignment.partition("=")):
                raise typer.BadParameter(
                    f"{assignment!r} is not NAME=FILE or NAME=FILE:COLUMNS", param_hint="--context"
                )

    def files(self) -> list[Path]:
        """What may be read, and so must not be written."""
        from paralang.learn.data.readers import files_of

        contexts = [name for given in self._contexts().values() for name in (given, given.rpartition(":")[0])]
        names = self.data, self.nodes, self.edges, self.graphs, self.features, *contexts
        return [file for name in names if name for file in files_of(Path(name))]

    def read(self, diagram: Morphism | None, remembered: Mapping[str, Any], quiet: bool = False) -> Data:
        """The data for a diagram, if any, with a report on it. `remembered` are a saved model's options."""
        from paralang.learn.data import readers
        from paralang.learn.data.readers.source import Options

        contexts = self._contexts()
        if diagram and (unread := [name for name in contexts if name not in diagram.contexts]):
            reads = ", ".join(diagram.contexts) or "none"
            raise ValueError(f"`{diagram.name}` reads no context `{unread[0]}` (it reads: {reads})")
        shared = {field.name: getattr(self, field.name) for field in fields(Options) if hasattr(self, field.name)}
        shared |= {"directed": self.directed if self.directed or self.undirected else None, "context": contexts}
        options = Options(**shared)
        data = readers.read(self.data, options.for_diagram(diagram, remembered) if diagram else options)
        for note in () if quiet else data.notes:
            report(note)
        return data

    def _contexts(self) -> dict[str, str]:
        return {name.strip(): file for name, file in (assignment.split("=", 1) for assignment in self.context or ())}


def report(note: str) -> None:
    """Progress goes to standard error. Control characters in users' text must not reach the terminal."""
    print(printable(note), file=sys.stderr)


def takes_data(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the fields of `DataOptions` as options, in place of its parameter `source`."""

    def parameters(function: Any) -> list[inspect.Parameter]:
        hints = get_type_hints(function, include_extras=True)
        given = inspect.signature(function).parameters.values()
        return [each.replace(kind=each.KEYWORD_ONLY, annotation=hints[each.name]) for each in given]

    own, shared = parameters(command), parameters(DataOptions)

    @functools.wraps(command)
    def run(**options: Any) -> None:
        source = DataOptions(**{each.name: options.pop(each.name) for each in shared})
        command(source=source, **options)

    every = [each for each in (*own, *shared) if each.name != "source"]
    vars(run)["__signature__"] = inspect.Signature(every)
    run.__annotations__ = {each.name: each.annotation for each in every}
    return run
