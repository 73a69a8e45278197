"""What the commands that take a saved model share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paralang.cli.common import overrides
from paralang.cli.data_options import DataOptions

if TYPE_CHECKING:
    from paralang.learn.data.dataset import Data
    from paralang.learn.saving.trained import Trained

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model from `para train -o`.")]


def open_model(file: Path, assignments: Sequence[str] | None = None) -> Trained:
    """`--set` may change whatever leaves the trained parameters fitting, such as a number of propagation steps."""
    from paralang.learn.saving.model_file import load

    settings, trained = overrides(assignments), load(file)
    if not settings:
        return trained
    diagram = trained.diagram.bind(settings)
    old, new = (
        {path: str(variable.value.type) for path, variable in {**network.params, **network.state}.items()}
        for network in (trained.diagram.network(False), diagram.network(False))
    )
    if path := next((path for path in old | new if old.get(path) != new.get(path)), None):
        was, becomes = (types.get(path, "absent") for types in (old, new))
        raise ValueError(f"--set does not fit the trained parameters: `{path}` is {was}, and would be {becomes}")
    return replace(trained, diagram=diagram)


def model_and_data(file: Path, source: DataOptions, assignments: Sequence[str] | None) -> tuple[Trained, Data]:
    """New data seldom has the columns that only training needs."""
    trained = open_model(file, assignments)
    return trained, replace(source, target=None, split=None, ignore=None).read(trained.diagram, trained.options)
