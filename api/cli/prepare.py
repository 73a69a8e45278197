"""`para prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from paralang.cli.data_options import DataOptions, report, takes_data


@takes_data
def prepare(
    source: DataOptions,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FOLDER", help="The folder to make.")],
) -> None:
    """Turn data into a folder of arrays, which train and predict read in place however large it is."""
    from paralang.learn.data.readers import prepared

    prepared.prepare(lambda store: source.read(None, {}, store=store), output)
    report(f"wrote {output}")
