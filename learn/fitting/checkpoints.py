"""Where the runs of a training stand, saved now and then, so that a killed one goes on as if nothing had happened."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from ...compiler.training import Run
from ...dsl.morphism import Morphism
from ...runtime.errors import InputError
from ...runtime.serve.encoding import Report
from ..data.columns import Array
from ..data.dataset import Data
from ..data.files import check_writable
from ..data.flat import flatten
from ..data.readers.prepared import checksum
from ..saving.storage import Format, digest, restored
from ..saving.trained import Trained
from ..scale.cluster import Cluster
from .loop import Progress, Rank, silent

_FORMAT = Format(name="paralang checkpoint 1", key="state", title="a checkpoint of this version of paralang")
_FIELDS = get_type_hints(Progress) | {"kept": tuple[Rank, int], "run": int}  # a `Progress` without its arrays
del _FIELDS["before"]

Snapshot = tuple[dict[str, Any], dict[str, Array]]  # what JSON can hold, and arrays named `GROUP PATH`


def beside(model: Path | None) -> Path | None:
    """Where the checkpoint of a model goes by default. A pipe has none."""
    return None if model is None or (model.exists() and not model.is_file()) else Path(f"{model}.checkpoint")


def subject_of(diagram: Morphism, data: Data, init: Trained | None, dtype: str) -> dict[str, str]:
    """A digest of each thing that decides the course of a training."""
    return {
        "program": digest(repr((diagram.source(), diagram.name, sorted(diagram.bound.items()), dtype)), {}),
        "data": str(checksum(flatten(data)[1])),
        "model to start from": digest("", init.params if init else {}),
    }


class Checkpoints:
    """One file for all seeds, which the first rank writes `every` so many seconds, and after a run if `kept`."""

    def __init__(
        self, path: Path, cluster: Cluster, *, every: float, resume: bool, kept: bool = True, report: Report = silent
    ) -> None:
        self._path, self._every, self._kept, self._cluster, self._report = path, every, kept, cluster, report
        self._snapshots: dict[str, Snapshot] = {}
        self._due = time.monotonic() + every
        self._subject: Callable[[], dict[str, str]] = dict
        self._saved_subject: dict[str, str] = {}
        if not cluster.leads:
            return
        check_writable(path)
        if path.exists() and not resume:
            raise InputError(f"{path} exists already. Give --resume to go on from that checkpoint, or remove it")
        if path.exists():
            self._read()
        elif resume:
            report(f"there is no checkpoint {path}, so training starts from the beginning")

    def belong_to(self, subject: Callable[[], dict[str, str]]) -> None:
        """Refuses a checkpoint of another training. `subject` reads all the data, so it is called only if need be."""
        self._subject = cache(subject)
        if changed := [name for name, value in self._saved_subject.items() if self._subject().get(name) != value]:
            raise InputError(
                f"cannot resume from {self._path}: the {changed[0]} has changed since. Remove it to start again"
            )

    def resumed(self, seed: int, run: Run) -> Progress | None:
        """Puts a run where its checkpoint left it, if it has one."""
        snapshot = self._cluster.decided(lambda: self._snapshots.get(str(seed)))
        if snapshot is None:
            return None
        fields, groups = dict(snapshot[0]), _grouped(snapshot[1])
        run.restore(groups.get("run", {}), fields.pop("run"))
        rank, epoch = fields.pop("kept")
        progress = Progress((rank, epoch, groups.get("kept", {})), before=groups.get("before", {}), **fields)
        self._report(f"seed {seed} resumes after step {run.steps:,}")
        return progress

    def after_step(self, seed: int, run: Run, progress: Progress) -> None:
        if self._cluster.leads and time.monotonic() >= self._due:
            self._snapshots[str(seed)] = _snapshot(run, progress)
            self._write()

    def after_run(self, seed: int, run: Run, progress: Progress) -> None:
        if self._cluster.leads:
            self._snapshots[str(seed)] = _snapshot(run, progress)
            if self._kept or self._path.exists():
                self._write()

    def finish(self) -> None:
        """To be called once the results are safe."""
        if self._cluster.leads and not self._kept:
            self._path.unlink(missing_ok=True)

    def _write(self) -> None:
        runs = {seed: run[0] for seed, run in self._snapshots.items()}
        arrays = {f"{seed} {name}": array for seed, run in self._snapshots.items() for name, array in run[1].items()}
        _FORMAT.write(self._path, {"subject": self._subject(), "runs": runs}, arrays)
        self._due = time.monotonic() + self._every

    def _read(self) -> None:
        with _FORMAT.reading(self._path) as (saved, arrays):
            self._saved_subject, by_seed = saved["subject"], _grouped(arrays)
            for seed, fields in saved["runs"].items():
                self._snapshots[seed] = restored(fields, _FIELDS), by_seed.get(seed, {})


def _snapshot(run: Run, progress: Progress) -> Snapshot:
    rank, epoch, values = progress.kept
    fields = {**vars(progress), "run": run.steps, "kept": (rank, epoch), "history": list(progress.history)}
    groups = {"run": run.variables, "kept": values, "before": fields.pop("before")}
    return fields, {f"{group} {path}": np.array(array) for group in groups for path, array in groups[group].items()}


def _grouped(arrays: dict[str, Array]) -> dict[str, dict[str, Array]]:
    """By the first word of their names."""
    groups: dict[str, dict[str, Array]] = {}
    for name, array in arrays.items():
        group, rest = name.split(" ", 1)
        groups.setdefault(group, {})[rest] = array
    return groups
