"""`para explain`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from paralang.cli.common import SetOption
from paralang.cli.data_options import DataOptions, report, takes_data
from paralang.cli.saved import data_for, open_model


@takes_data
def explain(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model from `para train -o`.")],
    source: DataOptions,
    node: Annotated[str | None, typer.Option("--node", metavar="ID", help="The node to explain.")] = None,
    graph: Annotated[
        str | None, typer.Option("--graph", metavar="ID", help="The graph to explain, if graphs are predicted.")
    ] = None,
    edge: Annotated[
        tuple[str, str] | None,
        typer.Option("--edge", metavar="SOURCE TARGET", help="The pair to explain, if edges or links are predicted."),
    ] = None,
    class_: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="The class or target, if not the predicted one.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT.svg", help="Draw the neighbourhood: svg, png, pdf or dot."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many entries to list, and nodes to draw.")] = 15,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as one JSON object.")] = False,
    assignments: SetOption = None,
) -> None:
    """Split one prediction into contributions by neighbour and by feature, and rank the edges."""
    from paralang.dsl.drawing.graphviz_output import FORMATS
    from paralang.learn.data.files import check_writable, replacing
    from paralang.learn.explain import attribution as explaining

    if [node, graph, edge].count(None) != 2:
        raise typer.BadParameter("give one of --node, --graph and --edge")
    format_ = output.suffix.lower().removeprefix(".") if output else "svg"
    if format_ not in FORMATS:
        raise typer.BadParameter(f"{output} must end in one of .{', .'.join(FORMATS)}", param_hint="--output")
    if output:
        check_writable(output, [model, *source.files()])
    trained = open_model(model, assignments)
    data = data_for(trained, source)
    explanation = explaining.explain(trained, data, node, graph=graph, edge=edge, target=class_, report=report)
    typer.echo(json.dumps(explanation.as_json()) if as_json else explanation.report(top))
    if output:
        with replacing(output) as file:
            file.write(explanation.draw(format_, top))
        report(f"wrote {output}")
