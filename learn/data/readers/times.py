"""The times of nodes, edges and graphs, from the columns that `--time` names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir.types import GRAPHS, Axis
from ....runtime.errors import InputError
from ....runtime.serve.columns import Column, Table, listing, no_such_column, split_names
from ....runtime.serve.dates import is_day_first, moments_of
from ..columns import Array
from ..dataset import table_name
from ..relevance import holds_dates
from ..source import Options

USUAL_WINDOWS = 20


class Times(NamedTuple):
    """Dates are days since 1970. `options` are for a saved model to remember."""

    values: dict[Axis, Array]
    columns: list[Column]
    options: dict[str, Any]


def time_names(options: Options) -> list[str]:
    return split_names(options.time or options.remembered.get("time"))


def read_times(tables: Mapping[Axis, Table], options: Options, targets: Sequence[Column]) -> Times:
    """Each name stands for its column in every table that has one."""
    if options.windows is not None and not time_names(options):
        raise InputError("--windows cuts the rows by their times, so give --time too")
    columns = _columns(tables, options)
    if not columns:
        return Times({}, [], {})
    for column in set(targets).intersection(columns.values()):
        raise InputError(f"`{column.name}` is the target, so it cannot be the time too: the model would read it")
    usual = options.remembered
    dated = usual.get("dated", any(holds_dates(each) or not each.is_numeric for each in columns.values()))
    for column in columns.values() if dated and "dated" not in usual else ():
        if column.is_numeric and not holds_dates(column) and len(column.values):
            raise column.error(0, "is a plain number, but the other times are dates")
    orders = (is_day_first(column, usual.get("day_first")) for column in columns.values() if dated)
    day_first = next((order for order in orders if order is not None), usual.get("day_first"))
    remembered = {
        "time": list(dict.fromkeys(column.name for column in columns.values())),
        "timed": list(map(table_name, columns)),
        "windows": options.count("windows") or USUAL_WINDOWS,
        "dated": dated,
        "day_first": day_first,
    }
    values = {axis: moments_of(column, dated, day_first) for axis, column in columns.items()}
    return Times(values, list(columns.values()), remembered)


def order_in(table: Table, options: Options) -> Array | None:
    """The times of a further relation, as far as it takes to tell its events apart."""
    column = table.find(*time_names(options))
    return None if column is None else np.asarray(column.values)


def _columns(tables: Mapping[Axis, Table], options: Options) -> dict[Axis, Column]:
    found: dict[Axis, Column] = {}
    for name in time_names(options):
        named = {axis: column for axis, table in tables.items() if (column := table.find(name))}
        if not named and not options.time and options.result == GRAPHS:  # their times only split them
            continue
        if not named and not options.time:
            raise InputError(f"the model trained with times, but the data has no column `{name}`. Name it with --time")
        if not named:
            raise no_such_column(name, list(tables.values()))
        for axis, column in named.items():
            if found.setdefault(axis, column) is not column:
                both = listing([found[axis].name, column.name])
                raise InputError(f"--time names two columns of {tables[axis].title} ({both}), but a row has one time")
    return found
