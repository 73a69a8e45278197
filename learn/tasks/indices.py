"""Columns that a model uses as indices into a table. Standardising them would make them useless as that."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ...ir.computed import LOOKUP
from ...ir.features import REDUCE, RESHAPE, SLICE
from ...ir.leaves import INPUT
from ...ir.nodes import Node, topological
from ...ir.pointwise import ADD, FLOOR_DIV, MAXIMUM, MINIMUM, MOD, SUB
from ...ir.rows import GATHER, SEGMENT
from ...runtime.serve.encoding import ColumnCode, Encoding

_ON_THE_WAY = {ADD, SUB, MOD, FLOOR_DIV, MAXIMUM, MINIMUM, REDUCE, SLICE, GATHER, SEGMENT, RESHAPE}
_BLANK = -1.0  # no table has this entry, so a blank is an error and not the first category


def index_features(outputs: Sequence[Node]) -> list[tuple[Node, slice]]:
    """The leaves, each with a run of its features, that reach the index of a `lookup` as whole numbers would."""
    indices = [node.args[1] for node in topological(outputs) if node.op is LOOKUP]
    found, seen = [], set(indices)
    while indices:
        node = indices.pop()
        if node.op is INPUT:
            found.append((node, slice(None)))
        elif node.op is SLICE and node.args[0].op is INPUT:
            width, ends = node.args[0].type.shape[-1], (node.attrs.start, node.attrs.stop)
            start, stop = (end if isinstance(end, int) else end - width for end in ends)
            if isinstance(start, int) and isinstance(stop, int):  # counted from either end
                found.append((node.args[0], slice(start, stop or None)))
        elif node.op in _ON_THE_WAY:
            indices += [arg for arg in node.args if arg not in seen]
            seen.update(node.args)
    return found


def with_raw_indices(encoding: Encoding, runs: list[slice]) -> Encoding:
    features = {i for run in runs for i in range(encoding.width)[run]}
    starts = accumulate((len(code.names) for code in encoding.columns), initial=0)
    codes = (
        ColumnCode(code.name, fill=_BLANK, places=code.places) if i in features and code.names == [code.name] else code
        for code, i in zip(encoding.columns, starts, strict=False)
    )
    return replace(encoding, columns=tuple(codes))
