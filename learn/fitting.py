"""The epoch loop: early stopping, and keeping the best values whatever ends the run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from paralang.learn.columns import Array

Values = Mapping[str, Array]
Rank = tuple[float, float]  # the higher, the better
Record = dict[str, float]
WORST: Rank = (-math.inf, -math.inf)
INTERRUPTED, DIVERGED, OUT_OF_PATIENCE = "interrupted", "diverged", "patience"


class Run(Protocol):
    @property
    def values(self) -> Values: ...

    def step(self, batch: Any, /) -> float: ...


class Validation(Protocol):
    @property
    def name(self) -> str: ...

    def rank(self, values: Values, best: Rank, /) -> tuple[float, Rank]:
        """The metric, and a rank that exceeds `best` only if these values are better."""


@dataclass
class Fit:
    """`values` are those after `epoch`. `stopped` says what ended the run early, if anything."""

    values: dict[str, Array]
    epoch: int = 0
    history: list[Record] = field(default_factory=list)
    stopped: str | None = None


def fit(
    run: Run,
    batches: Callable[[], Iterable[tuple[Any, int]]],
    validation: Validation | None,
    epochs: int,
    patience: int | None,
    on_epoch: Callable[[Record], None],
) -> Fit:
    """`batches` gives an epoch's bound batches, each with its number of rows."""
    history: list[Record] = []
    # One name for the rank, epoch and values kept, so that Ctrl-C cannot part them.
    kept, stopped = (WORST, 0, _copied(run.values)), None
    try:
        for epoch in range(1, epochs + 1):
            started = time.perf_counter()
            # A loss is that of the values before its step, and without validation it is all that ranks them.
            before = None if validation else _copied(run.values)
            record = {"epoch": epoch, "loss": _train_epoch(run, batches())}
            if not math.isfinite(record["loss"]):
                stopped = DIVERGED
                break
            if validation:
                record[f"val_{validation.name}"], rank = validation.rank(run.values, kept[0])
                if rank > kept[0]:
                    kept = rank, epoch, _copied(run.values)
            elif before is not None and (rank := (-record["loss"], 0.0)) > kept[0]:
                kept = rank, epoch - 1, before
            record["seconds"] = time.perf_counter() - started
            history.append(record)
            on_epoch(record)
            if validation and patience is not None and epoch - kept[1] >= max(patience, 1):
                stopped = OUT_OF_PATIENCE
                break
    except KeyboardInterrupt:
        stopped = INTERRUPTED
    if validation is None and stopped != DIVERGED:
        if all(map(_is_finite, run.values.values())):
            return Fit(_copied(run.values), len(history), history, stopped)
        stopped = DIVERGED
    return Fit(kept[2], kept[1], history, stopped)


def _train_epoch(run: Run, batches: Iterable[tuple[Any, int]]) -> float:
    total, rows = 0.0, 0
    for batch, count in batches:
        total += run.step(batch) * count
        rows += count
        if not math.isfinite(total):
            break
    return total / rows


def _copied(values: Values) -> dict[str, Array]:
    return {path: array.copy() for path, array in values.items()}


def _is_finite(array: Array) -> bool:
    return not array.size or (math.isfinite(array.min()) and math.isfinite(array.max()))
