"""The epoch loop: early stopping, and keeping the best values whatever ends the run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

from ..data.columns import Array
from ..saving.trained import DIVERGED, INTERRUPTED, OUT_OF_PATIENCE, Record

Values = Mapping[str, Array]
Rank = tuple[float, float]  # the higher, the better
WORST: Rank = (-math.inf, -math.inf)


class Run(Protocol):
    @property
    def values(self) -> Values: ...

    def step(self, batch: Any, meanwhile: Callable[[], None] | None, /) -> float: ...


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


@dataclass
class Progress:
    """All that the loop carries from one step to the next. With the run's own variables, it makes a checkpoint."""

    kept: tuple[Rank, int, dict[str, Array]]  # one name for the rank, epoch and values, so that Ctrl-C cannot part them
    history: list[Record] = field(default_factory=list)
    stopped: str | None = None
    # Of the epoch under way:
    before: dict[str, Array] = field(default_factory=dict)
    steps: int = 0
    total_loss: float = 0.0
    rows: int = 0

    @classmethod
    def start(cls, run: Run) -> Progress:
        return cls((WORST, 0, _copied(run.values)))


def silent(news: Any) -> None:
    """For a caller who wants to be told nothing."""


def fit(
    run: Run,
    progress: Progress,
    batches: Callable[[int, int], Iterable[tuple[Any, int]]],
    validation: Validation | None,
    epochs: int,
    patience: int | None,
    on_step: Callable[[], None],
    on_epoch: Callable[[Record], None],
) -> Fit:
    """`batches(epoch, done)` gives an epoch's bound batches but the first `done`, each with its number of rows.

    A list holds the only batch. Any others are made one ahead, while a step runs.
    """
    history = progress.history
    try:
        while progress.stopped is None and (epoch := len(history) + 1) <= epochs:
            started = time.perf_counter()
            # A loss is that of the values before its step, and without validation it is all that ranks them.
            if validation is None and not progress.steps:
                progress.before = _copied(run.values)
            record = {"epoch": epoch, "loss": _train_epoch(run, batches(epoch, progress.steps), progress, on_step)}
            if not math.isfinite(record["loss"]):
                progress.stopped = DIVERGED
                break
            if validation:
                record[f"val_{validation.name}"], rank = validation.rank(run.values, progress.kept[0])
                if rank > progress.kept[0]:
                    progress.kept = rank, epoch, _copied(run.values)
            elif (rank := (-record["loss"], 0.0)) > progress.kept[0]:
                progress.kept = rank, epoch - 1, progress.before
            record["seconds"] = time.perf_counter() - started
            history.append(record)
            on_epoch(record)
            if validation and patience is not None and epoch - progress.kept[1] >= max(patience, 1):
                progress.stopped = OUT_OF_PATIENCE
    except KeyboardInterrupt:
        progress.stopped = INTERRUPTED
    stopped = progress.stopped
    if validation is None and stopped != DIVERGED:
        if all(map(_is_finite, run.values.values())):
            return Fit(_copied(run.values), len(history), history, stopped)
        stopped = DIVERGED
    return Fit(progress.kept[2], progress.kept[1], history, stopped)


def _train_epoch(
    run: Run, batches: Iterable[tuple[Any, int]], progress: Progress, on_step: Callable[[], None]
) -> float:
    remaining = iter(batches)
    ready = list(islice(remaining, 1))

    def make_next() -> None:
        ready.extend(islice(remaining, 1))

    while ready:
        batch, count = ready.pop()
        progress.total_loss += run.step(batch, None if isinstance(batches, list) else make_next) * count
        progress.rows += count
        progress.steps += 1
        if not math.isfinite(progress.total_loss):
            break
        on_step()
    loss = progress.total_loss / progress.rows
    progress.steps, progress.total_loss, progress.rows = 0, 0.0, 0
    return loss


def _copied(values: Values) -> dict[str, Array]:
    return {path: array.copy() for path, array in values.items()}


def _is_finite(array: Array) -> bool:
    return not array.size or (math.isfinite(array.min()) and math.isfinite(array.max()))
