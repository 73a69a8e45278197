"""`para check`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from paralang.cli.common import SetOption, describe, overrides


def check(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The programs to check.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    assignments: SetOption = None,
    diagram: Annotated[str | None, typer.Option(metavar="NAME", help="Report on this diagram alone.")] = None,
) -> None:
    """Check programs, and print each diagram's type, parameters, contexts and properties."""
    from paralang.dsl.program import CheckedProgram
    from paralang.dsl.report import as_text, report
    from paralang.dsl.syntax.diagnostics import ParaError

    values, reports = overrides(assignments), list[dict[str, Any]]()
    for file in files:
        try:
            reports.append(
                {"file": str(file), "ok": True, "errors": [], **report(CheckedProgram.load(file, values), diagram)}
            )
        except (ParaError, OSError) as error:
            found = [d.as_json() for d in error.diagnostics] if isinstance(error, ParaError) else []
            reports.append({"file": str(file), "ok": False, "errors": found or [{"message": describe(error)}]})
            typer.echo(describe(error), err=True)
        else:
            if not as_json:
                typer.echo(as_text(reports[-1]))
    is_ok = all(entry["ok"] for entry in reports)
    if as_json:
        typer.echo(json.dumps({"ok": is_ok, "files": reports}, indent=2))
    raise typer.Exit(0 if is_ok else 1)
