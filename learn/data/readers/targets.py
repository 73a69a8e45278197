"""Targets that lie in several tables, as those of `--target energy,forces` do: one table for each output."""

from __future__ import annotations

from dataclasses import replace

from ....ir.types import Axis
from ....runtime.errors import InputError
from ....runtime.serve.columns import Table, split_names
from ..columns import interpreted
from ..dataset import Data
from ..source import Options, Source
from .assembly import assemble


def assembled(source: Source, options: Options) -> Data:
    """`assemble`, to which the targets of further outputs are columns to ignore."""
    (_, first), *further = _by_table(source, options).items() or [(None, [])]
    if not further:
        return assemble(source, options)
    ignored = [*split_names(options.ignore), *(name for _, names in further for name in names)]
    data = assemble(source, replace(options, target=first, ignore=ignored))
    further_y = tuple((axis, _picked(data, axis, names)) for axis, names in further)
    names = [*data.options["target"], *(name for _, table in further_y for name in table.names)]
    return replace(data, further_y=further_y, options={**data.options, "target": names})


def _by_table(source: Source, options: Options) -> dict[Axis | None, list[str]]:
    """A name that the first target's table has is meant for that, and one that no table has is left to `assemble`."""
    names = split_names(options.target)
    tables = {axis: interpreted(table, None) for axis, table in source.tables().items()} if names[1:] else {}
    found: dict[Axis | None, list[str]] = {}
    for name in names:
        having = [axis for axis, table in tables.items() if set(table.matching(name)) & set(table.columns)]
        having.sort(key=lambda axis: (axis not in found, axis != options.result))
        found.setdefault(having[0] if having else next(iter(found), None), []).append(name)
    return {} if None in found else found


def _picked(data: Data, axis: Axis | None, names: list[str]) -> Table:
    assert axis
    table = data.tables[axis]
    table = replace(table, columns=(*table.columns, *table.spare), spare=())
    target = replace(table, columns=tuple(table.select(names)))
    read = [data.x, *(own for at, own in data.contexts.values() if at == axis)]
    if leaked := [name for own in read if isinstance(own, Table) for name in own.names if target.find(name)]:
        raise InputError(f"`{leaked[0]}` is a target, so it cannot be a feature or a context too")
    if axis.relation and (weight := data.options.get("weight")) and target.find(weight):
        raise InputError(f"`{weight}` is a target, so it cannot weigh the edges too: the model would read it")
    return target
