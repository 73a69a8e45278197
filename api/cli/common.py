"""What all commands share: `--set`, `--diagram`, and the report of a user's fault."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from paralang.dsl.morphism import Morphism

SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Give a dim or a const this value.")
]
DiagramOption = Annotated[str, typer.Option("--diagram", metavar="NAME", help="The diagram to use.")]


def overrides(assignments: Sequence[str] | None) -> dict[str, Any]:
    """The values of `--set`: numbers, `true`, `false` or lists of numbers."""
    values = {}
    for assignment in assignments or ():
        name, _, text = assignment.partition("=")
        try:
            values[name.strip()] = ast.literal_eval(text.replace("true", "True").replace("false", "False"))
        except (ValueError, SyntaxError, TypeError):
            raise typer.BadParameter(
                f"{assignment!r} is not NAME=VALUE with a value such as 64, 0.5, true or [8, 8]", param_hint="--set"
            ) from None
    return values


def open_diagram(file: Path, assignments: Sequence[str] | None, name: str) -> Morphism:
    from paralang.dsl.program import CheckedProgram

    return CheckedProgram.load(file, overrides(assignments)).diagram(name)


def picture_format(output: Path | None) -> str:
    from paralang.dsl.drawing.graphviz_output import FORMATS

    format_ = output.suffix.lower().removeprefix(".") if output else "svg"
    if format_ not in FORMATS:
        raise typer.BadParameter(f"{output} must end in one of .{', .'.join(FORMATS)}", param_hint="--output")
    return format_


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: error: {error.strerror}"
    return str(error) if hasattr(error, "diagnostics") else f"error: {str(error) or type(error).__name__}"


def reporting_faults(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a fault in the user's program, data or files into a message and the exit status 1."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except BrokenPipeError:
            raise  # typer ends quietly
        except (ValueError, OSError, MemoryError) as error:
            typer.echo(describe(error), err=True)
            raise typer.Exit(1) from None

    return run
