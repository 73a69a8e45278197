"""Connects data to a diagram's inputs and contexts, and sets the diagram's open sizes from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ...ir import pointwise
from ...ir.features import BROADCAST, CONCAT, REDUCE, RESHAPE, SLICE, TRANSPOSE
from ...ir.leaves import constant_of, name_of, role_of
from ...ir.nodes import Node, topological
from ...ir.recipes import is_computed
from ...ir.rows import DENSE, GATHER, SEGMENT, SPREAD, TOTAL
from ...ir.sizes import Size, substitute, symbols_of
from ...ir.types import NODES, Axis, Edges, Type
from ...runtime.errors import InputError
from ...runtime.serve.columns import Table, counted, listing
from ...runtime.serve.encoding import Encoding, Report, as_dense, with_row_axes
from ..data.columns import Array
from ..data.dataset import EDGES, Data, row_noun
from ..data.encoding import apply_encoding, fit_encoding, revived
from ..data.incoming import store_for
from ..data.relevance import features_of
from ..data.source import Options
from .feeds import Feed
from .indices import index_features, with_raw_indices

if TYPE_CHECKING:
    from ...dsl.morphism import Morphism

_LINEAR = (  # in each operand
    *(pointwise.ADD, pointwise.SUB, pointwise.NEG, pointwise.MUL, DENSE, GATHER, SEGMENT, SPREAD, TOTAL),
    *(RESHAPE, BROADCAST, REDUCE, TRANSPOSE, SLICE, CONCAT),
)


class Port(NamedTuple):
    """An input (`x`, `x_2`, ...) or a context that is an array."""

    name: str
    type: Type
    is_input: bool

    def __str__(self) -> str:
        return "the features" if self.name == "x" else f"the {'input' if self.is_input else 'context'} `{self.name}`"

    @property
    def row_axes(self) -> int | None:
        return len(self.type.shape) if self.type.rows else None

    @property
    def key(self) -> str:
        """Its encoding's name."""
        return self.name if self.is_input else f"context {self.name}"


def ports_of(diagram: Morphism) -> list[Port]:
    inputs = [Port(f"x_{i + 1}" if i else "x", type_, True) for i, type_ in enumerate(diagram.inputs)]
    return inputs + [Port(name, type_, False) for name, type_ in array_contexts(diagram).items()]


def array_contexts(diagram: Morphism) -> dict[str, Type]:
    return {name: type_ for name, type_ in diagram.contexts.items() if isinstance(type_, Type)}


def result_of(diagram: Morphism) -> tuple[Axis, tuple[Size, ...]]:
    """The rows and the shape of the prediction."""
    result = diagram.outputs[0] if diagram.outputs else None
    if not isinstance(result, Type) or result.rows is None or (isinstance(result.rows, Edges) and result.rows.looped):
        raise InputError(
            f"`{diagram.name}` gives {result or 'nothing'}, but a prediction has a row for each node, graph or edge "
            "(without added loops)"
        )
    for type_ in (result, *(port.type for port in ports_of(diagram))):
        if is_computed(type_.rows):
            raise InputError(f"`{diagram.name}` takes or gives {type_}, but data has no rows for computed edges")
    return result.rows, result.shape


def ends_linearly(diagram: Morphism) -> bool:
    """Whether parameters reach the result past every activation, so that it can take any value."""
    pending = [diagram.network(False).outputs[0]]
    seen = set(pending)
    while pending:
        if role_of(node := pending.pop()) == "param":
            return True
        operands = node.args if node.op in _LINEAR else node.args[:1] if node.op is pointwise.DIV else ()
        pending += [operand for operand in operands if operand not in seen]
        seen.update(operands)
    return False


def options_for(diagram: Morphism, options: Options, remembered: Mapping[str, Any]) -> Options:
    axes = {name: type_.rows for name, type_ in array_contexts(diagram).items()}
    return replace(options, result=result_of(diagram)[0], context_axes=axes, remembered=remembered)


def check_relations(diagram: Morphism, data: Data, supplied: str | None) -> None:
    for name, type_ in diagram.contexts.items():
        if not isinstance(type_, Type) and name != supplied and name not in data.graph.relations:
            raise InputError(f"the model reads the relation `{name}`, which the data lacks. {_advice(name, 'FILE')}")


def unread(diagram: Morphism, data: Data) -> Iterator[str]:
    """What the data offers to no box."""
    ports, graph = ports_of(diagram), data.graph
    if data.x is not None and not any(port.is_input and _input(port, ports, data) is not None for port in ports):
        yield "the features"
    read = set(diagram.contexts)
    if any(port.type.rows == EDGES and (port.is_input or port.name not in graph.context_names) for port in ports):
        read.add("edge_attr")
    offered = dict.fromkeys([*(name for name in graph.relations if name != "A"), *graph.context_names, *data.contexts])
    yield from (f"`{name}`" for name in offered if name not in read)
    outputs = [output for training in (False, True) for output in diagram.network(training).outputs]
    tests = {node for node in topological(outputs) if _tests_for_zero(node)}
    weighed = {name_of(node) for node in topological(outputs, tests) if role_of(node) == "weights"}
    for name, (_, _, weights) in graph.relations.items():
        if name not in weighed and weights is not None and len(weights) and not weights.min() == weights.max() == 1:
            column = data.options.get("weight") if name == "A" else None
            yield f"the sizes of the edge weights of `{name}`" + (f" (`{column}`)" if column else "")


def _tests_for_zero(node: Node) -> bool:
    return node.op in (pointwise.EQUAL, pointwise.NOT_EQUAL) and 0 in map(constant_of, node.args)


def fit_encodings(
    diagram: Morphism, data: Data, training: Mapping[Axis, Array], saved: Mapping[str, Encoding] | None = None
) -> dict[str, Encoding]:
    """`training` has the rows to fit on. All rows count on an axis that it lacks. `saved` encodings are kept."""
    ports, network = ports_of(diagram), diagram.network(True)
    inputs = dict(zip(network.inputs, (port.key for port in ports), strict=False))
    indices = [
        (inputs.get(leaf, f"{role_of(leaf)} {name_of(leaf)}"), run) for leaf, run in index_features(network.outputs)
    ]

    def fitted(port: Port) -> Encoding:
        rows = training.get(port.type.rows) if port.type.rows else None
        kept = saved and saved[port.key]
        if kept and not kept.columns:
            return kept
        features = _features(port, ports, data, kept or None)
        if data.times and isinstance(features, Table) and rows is not None:  # later rows have no say at all
            features, rows = features.take(rows), None
        if kept:
            return revived(kept, features, rows)
        return with_raw_indices(fit_encoding(features, rows), [run for key, run in indices if key == port.key])

    return {port.key: fitted(port) for port in ports}


def encode(
    diagram: Morphism,
    data: Data,
    encodings: Mapping[str, Encoding],
    dtype: str,
    report: Report,
    edges: Mapping[str, Array] | None = None,
) -> Feed:
    """Each relation in `edges` has only those rows, and degrees are counted without the others."""
    ports, graph = ports_of(diagram), data.graph
    counts_degrees = any(encoding.kind == "degrees" for encoding in encodings.values())
    visible = Feed(graph, (), (), {}).with_edges(edges).graph if edges and counts_degrees else graph
    inputs, contexts = [], {}
    for port in ports:
        encoding, axis = encodings[port.key], port.type.rows
        features = None if encoding.reads_graph else _features(port, ports, data, encoding)
        array = apply_encoding(encoding, str(port), features, visible, dtype, report, store_for(graph))
        array = with_row_axes(array, port.row_axes)
        if axis is not None and not axis.looped and array.shape[0] != data.count(axis):
            raise InputError(
                f"{port}: {counted(array.shape[0], 'row')} for {counted(data.count(axis), row_noun(axis))}"
            )
        if port.is_input:
            inputs.append(array)
        else:
            contexts[port.name] = as_dense(array)
    input_axes = tuple(port.type.rows for port in ports if port.is_input)
    context_axes = {port.name: port.type.rows for port in ports if not port.is_input}
    feed = Feed(graph.with_context(**contexts) if contexts else graph, tuple(inputs), input_axes, context_axes)
    return feed.with_edges(edges) if edges else feed


def from_own_edges(diagram: Morphism, feed: Feed, encodings: Mapping[str, Encoding], dtype: str) -> Feed:
    """The feed with what is computed from edges, such as degrees, computed from just those that it has."""
    inputs, contexts = list(feed.inputs), {}
    for i, port in enumerate(ports_of(diagram)):
        if (encoding := encodings[port.key]).reads_graph:
            array = encoding.apply(str(port), None, feed.graph, dtype, lambda note: None)
            if port.is_input:
                inputs[i] = array
            else:
                contexts[port.name] = array
    return replace(feed, graph=feed.graph.with_context(**contexts) if contexts else feed.graph, inputs=tuple(inputs))


def sizes_from(diagram: Morphism, feed: Feed) -> dict[str, int]:
    """The values of the `dim`s that stand in the types of inputs and contexts."""
    sizes: dict[str, int] = {}
    for port, array in zip(ports_of(diagram), [*feed.inputs, *feed.contexts().values()], strict=True):
        shape = array.shape[port.type.rows is not None :]
        if len(shape) != len(port.type.shape) or not all(map(solve, port.type.shape, shape, [sizes] * len(shape))):
            found = port.type._replace(shape=shape)
            raise InputError(f"`{diagram.name}` takes {port} as {port.type}, but the data gives {found}")
    return sizes


def solve(size: Size, value: int, sizes: dict[str, int]) -> bool:
    """Whether `size` can be `value`. If that settles one more name, it is added to `sizes`."""
    size = substitute(size, sizes)
    if len(names := symbols_of(size)) != 1:
        return size == value
    for candidate in (value, *range(1, 2 * value)):
        if substitute(size, {names[0]: candidate}) == value:
            sizes[names[0]] = int(candidate)
            return True
    return False


def _features(port: Port, ports: list[Port], data: Data, encoding: Encoding | None = None) -> Any:
    """What the data has for a port: an array, a table, index sets, or None for degrees."""
    given = _input(port, ports, data) if port.is_input else _context(port, data)
    if encoding and encoding.columns:  # a saved model finds its columns by name
        return given if isinstance(given, Table) or not port.type.rows else data.tables.get(port.type.rows)
    if given is not None or port == _main_input(ports, data):
        return given
    if (unnamed := _unnamed(port, ports, data)) is not None:
        return unnamed
    if port.is_input:
        raise InputError(f"the data has nothing for {port} : {port.type}. Give x as a tuple, or make it a context")
    has = f" (it has {listing(data.graph.context_names)})" if data.graph.context_names else ""
    raise InputError(f"the model reads {port}, which the data lacks{has}. {_advice(port.name, 'FILE:COLUMNS')}")


def _main_input(ports: list[Port], data: Data) -> Port | None:
    """The input that a lone `x` is for. Files give features of nodes; an array from Python may have other rows."""
    inputs = [port for port in ports if port.is_input]
    on_nodes = [port for port in inputs if port.type.rows == NODES]
    return next(iter(on_nodes or (inputs if data.x is not None and not data.tables else [])), None)


def _input(port: Port, ports: list[Port], data: Data) -> Any:
    if not isinstance(data.x, tuple):
        return data.x if port == _main_input(ports, data) else None
    inputs = [other for other in ports if other.is_input]
    if len(data.x) != len(inputs):
        raise InputError(f"the diagram has {counted(len(inputs), 'input')}, but x has {len(data.x)}")
    return data.x[inputs.index(port)]


def _context(port: Port, data: Data) -> Any:
    """What was given under its name: columns, an array, or a column of the table with its rows."""
    if port.name in data.contexts:
        return data.contexts[port.name][1]
    if port.name in data.graph.context_names:
        return data.graph.context(port.name, port.type.rows is not None)
    table = data.tables.get(port.type.rows) if port.type.rows else None
    return table.using([column]) if table and (column := table.find(port.name)) and column in table.columns else None


def _unnamed(port: Port, ports: list[Port], data: Data) -> Any:
    """The data's features of edges or of graphs, if only one port can be meant."""
    axis = port.type.rows
    if axis is None or axis == NODES or [other.type.rows for other in ports].count(axis) > 1:
        return None
    if axis == EDGES and "edge_attr" in data.graph.context_names:
        return data.graph.context("edge_attr")
    table = features_of(data.tables[axis])[0] if axis in data.tables else None
    return table if table and table.columns else None


def _advice(name: str, form: str) -> str:
    return f"Give --context {name}={form}, or in Python `graph.with_context({name}=...)`"
