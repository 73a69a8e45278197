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

from paralang.learn.data.choices import Choices
from paralang.runtime.errors import printable

if TYPE_CHECKING:
    from paralang.dsl.morphism import Morphism
    from paralang.learn.data.dataset import Data


_DATA = Annotated[
    str | None, typer.Argument(metavar="DATA", help="A file, a folder, or a data set's name, such as karate.")
]
_TYPES = {"": bool, "FILE": Path | None, "NAME=FILE[:COLUMNS]": list[str] | None}  # by metavar; the rest are text


@dataclass(frozen=True)
class DataOptions(Choices):
    data: str | None = None

    @classmethod
    def parsed(cls, directed: bool, context: list[str] | None, **others: Any) -> DataOptions:
        if all(others[name] is None for name in ("data", "nodes", "edges", "graphs")):
            raise typer.BadParameter("give DATA, or tables with --nodes and --edges")
        if directed and others["undirected"]:
            raise typer.BadParameter("--directed and --undirected exclude each other")
        if wrong := [assignment for assignment in context or () if not all(assignment.partition("="))]:
            raise typer.BadParameter(f"{wrong[0]!r} is not NAME=FILE or NAME=FILE:COLUMNS", param_hint="--context")
        files = {name.strip(): file for name, file in (assignment.split("=", 1) for assignment in context or ())}
        if len(files) < len(context or ()):
            raise typer.BadParameter("one context is given twice", param_hint="--context")
        return cls(directed=directed or None, context=files, **others)

    def files(self) -> list[Path]:
        """What may be read, and so must not be written."""
        from paralang.learn.data.readers import files_of

        contexts = [name for given in (self.context or {}).values() for name in (given, given.rpartition(":")[0])]
        names = self.data, self.nodes, self.edges, self.graphs, self.features, *contexts
        return [file for name in names if name for file in files_of(Path(name))]

    def read(self, diagram: Morphism | None, remembered: Mapping[str, Any], quiet: bool = False, **more: Any) -> Data:
        """The data for a diagram, if any, with a report on it. `remembered` are a saved model's options."""
        from paralang.learn.data import readers
        from paralang.learn.data.source import Options
        from paralang.learn.tasks.ports import options_for

        if diagram and (unread := [name for name in self.context or () if name not in diagram.contexts]):
            reads = ", ".join(diagram.contexts) or "none"
            raise ValueError(f"`{diagram.name}` reads no context `{unread[0]}` (it reads: {reads})")
        options = Options(**{field.name: getattr(self, field.name) for field in fields(Choices)}, **more)
        data = readers.read(self.data, options_for(diagram, options, remembered) if diagram else options)
        for note in () if quiet else data.notes:
            report(note)
        return data


def report(note: str) -> None:
    """Progress goes to standard error. Control characters in users' text must not reach the terminal."""
    print(printable(note), file=sys.stderr)


def takes_data(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the fields of `DataOptions` as options, in place of its parameter `source`."""
    hints, keyword = get_type_hints(command, include_extras=True), inspect.Parameter.KEYWORD_ONLY
    given = inspect.signature(command).parameters.values()
    own = [each.replace(kind=keyword, annotation=hints[each.name]) for each in given if each.name != "source"]
    shared = [inspect.Parameter("data", keyword, default=None, annotation=_DATA)]
    for field in fields(Choices):
        metavar = field.metadata["metavar"]
        option = typer.Option(f"--{field.name.replace('_', '-')}", metavar=metavar or None, help=field.metadata["help"])
        hint = Annotated[_TYPES.get(metavar, str | None), option]  # type: ignore[valid-type]
        shared.append(inspect.Parameter(field.name, keyword, default=None if metavar else False, annotation=hint))

    @functools.wraps(command)
    def run(**options: Any) -> None:
        source = DataOptions.parsed(**{each.name: options.pop(each.name) for each in shared})
        command(source=source, **options)

    every = [*own, *shared]
    vars(run)["__signature__"] = inspect.Signature(every)
    run.__annotations__ = {each.name: each.annotation for each in every}
    return run
