"""The choice among the splits that a data set comes with."""

from __future__ import annotations

from collections.abc import Mapping

from ....runtime.errors import InputError
from ....runtime.serve.columns import counted, listing
from ..columns import Array
from ..source import Options, Source


def stored_split(source: Source, options: Options) -> Mapping[str, Array]:
    """The one that `--stored-split` names or counts from 0, or else the first."""
    splits: Mapping[str, Mapping[str, Array]] = source.splits or ({"0": source.split} if source.split else {})
    names, asked = list(splits), options.stored_split
    if asked is not None and options.split:
        raise InputError("give either --split or --stored-split")
    name = ({str(i): name for i, name in enumerate(names)} | {name: name for name in names}).get(str(asked or 0))
    if name is None and asked is not None:
        has = f"{counted(len(names), 'stored split')}{': ' if names else ''}{listing(names)}"
        raise InputError(f"there is no stored split `{asked}`: {source.title} has {has}")
    if len(names) > 1 and not options.split:
        source.notes.append(f"using the split `{name}` of {listing(names)}. Choose another with --stored-split")
    return {} if name is None else splits[name]
