"""Programs whose data is bound together with the graph, as in training, and which run many times on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..ir.analysis.dependence import CONTEXT_ROLES
from ..ir.dataflow import Dataflow
from ..ir.leaves import name_of
from ..ir.nodes import Node
from ..ir.rows import GATHER
from ..ir.types import NODES, Axis, Edges, Src
from ..runtime.arrays import return_freed_memory
from ..runtime.errors import InputError
from ..runtime.frame import Binding
from ..runtime.graph import Graph, is_sparse, numbers, row_indices
from ..runtime.model import checked_graph, unpacked
from ..runtime.ordering import neighbourhoods
from ..runtime.patterns import Index, Request
from ..runtime.runner import Runner
from .cpu.cache import load
from .dialect.setting import Setting
from .passes.place import deepest_level
from .passes.sparsify import can_stay_sparse
from .pipeline import optimise_forward
from .schedule.assemble import Compiled
from .transforms.portions import Portion, with_original_noise, with_whole_inputs

FIXED_ROLES = CONTEXT_ROLES | {"data", "target"}
_DENSEST = 0.25  # beyond this share of non-zeros, a dense product is the faster one
_MOST_LEVELS = 6


class Bound(NamedTuple):
    compiled: Compiled
    runner: Runner
    binding: Binding
    request: Request


class Binder:
    """Chooses a plan for the data at hand, and does the work that depends on that data alone.

    `program(some_rows)` is the forward map, on the rows asked for or on all; `compile` makes a plan of it
    once it is optimised.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        axis: Axis | None,
        setting: Setting,
        program: Callable[[bool], Dataflow],
        compile: Callable[[Dataflow, Setting], Compiled],
    ) -> None:
        self._inputs, self._axis, self._program, self._compile = inputs, axis, program, compile
        self._setting = replace(setting, fixed_roles=FIXED_ROLES)
        self._runners: dict[tuple[Any, ...], tuple[Compiled, Runner]] = {}

    def compiled(
        self,
        some_rows: bool,
        sparse: tuple[str, ...] = (),
        levels: int | None = None,
        of_portion: bool = False,
        all_nodes: int | None = None,
    ) -> Compiled:
        setting = replace(self._setting, sparse=sparse, levels=levels)
        if of_portion and levels is not None and not sparse:
            # A neighbourhood has about as many senders as edges, so a product is cheapest after the sum, as written.
            setting = replace(setting, optimisations=replace(setting.optimisations, reassociate=False))
        forward = optimise_forward(self._program(some_rows), setting)
        if all_nodes is not None:
            forward = with_whole_inputs(forward, all_nodes, sparse)
        return self._compile(with_original_noise(forward) if of_portion else forward, setting)

    def bind(
        self,
        graph: Graph,
        inputs: Any,
        others: Mapping[str, Any],
        rows: Any,
        reused: bool,
        portion: Portion | None = None,
    ) -> Bound:
        data = {
            name_of(node): in_best_form(node, value) if reused else value
            for node, value in zip(self._inputs, unpacked("input", inputs, len(self._inputs)), strict=True)
        }
        asked = None if rows is None else row_indices("rows", rows, self._count_rows(checked_graph(graph)))
        near = self._neighbourhoods(graph, asked) if reused else []
        some_rows = asked is not None
        if portion and portion.near:
            order = np.arange(graph.nodes, dtype=np.int32)
            near = [order[:count] for count in portion.near]
            asked, some_rows = near[0], self._axis == NODES
        sparse = tuple(name for name, value in data.items() if is_sparse(value))
        key = (
            some_rows,
            sparse,
            len(near) - 1 if near else None,
            portion is not None,
            portion.all_nodes if portion else None,
        )
        if key not in self._runners:
            compiled = self.compiled(*key)
            self._runners[key] = compiled, load(compiled)
        compiled, runner = self._runners[key]
        request = Request(graph, {"data": data, **others}, asked, near)
        binding = runner.bind(request._replace(original=partial(portion.original, graph)) if portion else request)
        if reused:
            return_freed_memory()
        return Bound(compiled, runner, binding, Request(graph, {}))

    def _count_rows(self, graph: Graph) -> int:
        if self._axis is None:
            raise InputError("rows were asked for, but the result has no row axis")
        if not isinstance(self._axis, Edges):
            return graph.nodes if self._axis == NODES else len(graph.graph_sizes)
        name, looped = self._axis.relation, self._axis.looped
        source, target, _ = graph.relation(name)
        return len(source) + (graph.nodes - len(np.unique(source[source == target])) if looped else 0)

    def _neighbourhoods(self, graph: Graph, asked: Index | None) -> list[Index]:
        if self._axis != NODES or not self._setting.optimisations.skip_rows:
            return []
        program = self._program(asked is not None)
        maps = (node.attrs.by for node in program.nodes(GATHER))
        relations = [
            graph.relation(name) for name in sorted({by.domain.relation for by in maps if isinstance(by, Src)})
        ]
        return neighbourhoods(graph.nodes, relations, asked, deepest_level(program, _MOST_LEVELS))


def in_best_form(node: Node, value: Any) -> Any:
    if not can_stay_sparse(node):
        return value
    if is_sparse(value):
        return value.toarray() if value.nnz > _DENSEST * np.prod(value.shape) else value
    array = numbers(f"the input `{name_of(node)}`", value)
    if array.ndim != 2 or np.count_nonzero(array) >= _DENSEST * array.size:
        return array
    from scipy.sparse import csr_array

    return csr_array(array, dtype=np.result_type(array, np.float32))
