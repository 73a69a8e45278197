"""Which rows train, which choose the epoch, and which are tested on once."""

from __future__ import annotations

import warnings
from itertools import combinations

import numpy as np

from ...ir.types import GRAPHS, Edges
from ...runtime.serve.columns import counted
from ...runtime.serve.direction import pair_keys
from ..data.columns import Array
from ..data.dataset import EDGES, PARTS, Data, part_mask, row_noun
from .exposure import UNSEEN, earlier_parts
from .task import Task

Split = dict[str, Array]  # sorted rows, for each of PARTS


def has_split(data: Data) -> bool:
    return any(getattr(data, part) is not None for part in PARTS)


def given_split(data: Data, task: Task, labels: Array, exposure: Array | None = None) -> Split:
    """The labelled rows of each part. If only the others are given, all the rest train.

    A row is not held out if it is in an earlier part too, here or in the `exposure` of a model to start from.
    """
    masks = {part: part_mask(part, getattr(data, part), len(labels), row_noun(task.axis)) for part in PARTS}
    if data.train is None:
        masks["train"] = ~(masks["val"] | masks["test"])
    masks = {part: mask & task.labelled(labels) for part, mask in masks.items()}
    taken = dict(masks)
    # An edge gives its reverse away. With times, the two have the same.
    if task.axis == EDGES and data.options.get("directed") is False and not data.times:
        source, target, _ = data.graph.relation("A")
        keys = pair_keys(source, target, data.graph.nodes)
        taken = {part: np.isin(keys, keys[mask]) for part, mask in masks.items()}
    for first, second in combinations(PARTS, 2):
        if shared := int((taken[first] & taken[second]).sum()):
            warnings.warn(f"{first} and {second} share {counted(shared, 'row')}, left out of {second}", stacklevel=1)
            masks[second] = masks[second] & ~taken[first]
    split = {part: np.flatnonzero(mask) for part, mask in masks.items()}
    for i, part in enumerate(PARTS[1:], 1):
        is_new = earlier_parts(exposure, data, task.axis, split[part], surely=True) >= i
        if known := int((~is_new).sum()):
            left_out = f"{counted(known, 'row')} of {part}, left out of it"
            warnings.warn(f"the model to start from has learned from {left_out}", stacklevel=1)
            split[part] = split[part][is_new]
    return split


def drawn_split(
    data: Data, task: Task, labels: Array, rng: np.random.Generator, exposure: Array | None = None
) -> Split:
    """A fifth of each class validates and a fifth is tested; of graphs, a tenth. Known rows keep their part."""
    rows = np.flatnonzero(task.labelled(labels))
    leaders, group = rows, np.arange(len(rows))
    if isinstance(task.axis, Edges):  # an edge and its reverse go together, or one would give the other away
        source, target, _ = data.graph.relation(task.axis.relation)
        keys = pair_keys(source[rows], target[rows], data.graph.nodes)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        leaders = rows[first]
    part = earlier_parts(exposure, data, task.axis, leaders)
    if not (part == 0).any():  # other data, or only what was held out: its test rows are as good as new
        part[part == 2] = UNSEEN
    new = np.flatnonzero(part == UNSEEN)
    part[new] = 0
    strata = _strata(task, labels[leaders[new]])
    order = np.lexsort((rng.random(len(strata)), strata))
    for members in np.split(new[order], np.flatnonzero(np.diff(strata[order])) + 1):
        held = max(1, round(len(members) * (0.1 if task.axis == GRAPHS else 0.2))) if len(members) > 2 else 0
        part[members[:held]], part[members[held : 2 * held]] = 1, 2
    return {name: rows[part[group] == i] for i, name in enumerate(PARTS)}


def _strata(task: Task, labels: Array) -> Array:
    if task.has_classes:
        return labels
    if task.default_loss == "mse":  # by quantile of the first target, with 50 rows or more in each
        ranks = np.argsort(np.argsort(labels[:, 0], kind="stable"))
        return ranks * min(10, len(labels) // 50) // max(len(labels), 1)
    positive = labels == 1  # by each row's rarest label
    rarity = np.where(positive, positive.sum(axis=0), len(labels) + 1)
    return np.where(positive.any(axis=1), rarity.argmin(axis=1), -1)
