"""Types as they are written: their values, and the sizes that a use infers from them."""

from collections.abc import Sequence

from ...ir.sizes import Size, symbol
from ...ir.types import GRAPHS, NODES, SCALAR, Axis, NodeType, Type
from ..resolve.names import feature_axes, is_nodes_axis, is_row_axis, is_word, names_a_size, size_names
from ..syntax import tree as s
from ..syntax.diagnostics import fault
from . import expressions
from .arithmetic import as_size
from .boxes import ADJACENCY, AdjacencyType, Wire
from .elaboration import Elaboration, checked_type
from .solving import root
from .values import UNKNOWN, Binding, Env, Value, is_adjacency

LEADING = "..."  # the name under which an environment holds the leading axes, as a Type


def is_adjacency_type(type_: s.Items) -> bool:
    return len(type_.items) == 2 and all(map(is_nodes_axis, type_.items))


def widened(run: Elaboration, wire: Value, type_: s.Items | None = None) -> Value:
    """An adjacency as one on all of `n`, unless a type is written that is not `[n, n]`."""
    if not is_adjacency(wire) or run.nodes != NODES or wire.type == ADJACENCY:
        return wire
    if type_ and not (is_adjacency_type(type_) and all(is_word(axis, str(NODES)) for axis in type_.items)):
        return wire
    return Wire(wire.value.widened(), wire.span, narrow=wire)


def has_leading(type_: s.Items) -> bool:
    return bool(type_.items) and is_word(type_.items[0], LEADING)


def open_sizes(type_: s.Items, env: Env) -> list[str]:
    """The names in a type that have no value yet."""
    names = dict.fromkeys(name.text for name in size_names(type_))
    return [name for name in names if name not in env.local and not names_a_size(env.module, name)]


def declared_type(run: Elaboration, type_: s.Items, env: Env) -> Value:
    """A Type, an AdjacencyType or UNKNOWN."""
    if is_adjacency_type(type_):
        target, source = (_named_axis(run, axis) for axis in type_.items)
        if (target == NODES) != (source == NODES):
            raise fault("an adjacency joins two types, or is `[n, n]`", type_.span)
        return AdjacencyType(target, source)
    leading = leading_axes(run, type_, env)
    sizes = [size_of(run, axis, env) for axis in feature_axes(type_)]
    if leading is UNKNOWN or UNKNOWN in sizes:
        return UNKNOWN
    return checked_type(leading.shaped(*leading.shape, *sizes), type_.span)


def leading_axes(run: Elaboration, type_: s.Items, env: Env) -> Value:
    """The row axis, or whatever `...` stands for, as a Type."""
    if not type_.items or not is_row_axis(axis := type_.items[0]):
        return SCALAR
    if is_word(axis, LEADING):
        if LEADING not in env.local:
            raise fault("`...` stands for nothing here", axis.span, hint="it takes its meaning from an input's type")
        return env.local[LEADING].value
    if not isinstance(axis, s.Call):
        return Type(_named_axis(run, axis))
    if len(axis.arguments) != 1:
        raise fault("`edges` takes one adjacency", axis.span)
    with run.aside(), run.effects.ruled_by(None), run.effects.collecting(passes_on=False):
        adjacency = expressions.adjacency_at(run, axis.arguments[0], env)
    return UNKNOWN if adjacency is UNKNOWN else Type(adjacency.value.axis)


def _named_axis(run: Elaboration, axis: s.Syntax) -> Axis:
    assert isinstance(axis, s.Name)
    if axis.is_node_type:
        return NodeType(axis.text.rpartition(".")[2])
    return run.nodes if axis.text == str(NODES) else GRAPHS


def size_of(run: Elaboration, axis: s.Syntax, env: Env) -> Value:
    for part in axis.nodes:
        if isinstance(part, s.Name) and is_row_axis(part) and (part.is_node_type or not _has_value(part, env)):
            hint = "the count of rows is known only when running, and a row axis can only come first"
            raise fault(f"`{part.text}` cannot be a feature size", part.span, hint=hint)
    if isinstance(axis, s.Call) and is_row_axis(axis):
        raise fault("a row axis can only come first", axis.span)
    return as_size(run, expressions.bound(run, axis, env).value, axis.span)


def _has_value(name: s.Name, env: Env) -> bool:
    return name.text in env.local or bool(env.module.find(name))


def mismatches(run: Elaboration, pairs: Sequence[tuple[s.Items, Value]], env: Env) -> list[tuple[int, str]]:
    """Infers the open sizes into `env`. For each wire that does not fit: its position, and the type expected."""
    for type_, wire in pairs:
        _infer_plain(type_, wire, env)
    for type_, wire in pairs:
        _infer_by_solving(run, type_, wire, env)
    faults = [(i, _expected_instead(run, type_, wire, env)) for i, (type_, wire) in enumerate(pairs)]
    for type_, _ in pairs:
        env.local.update(dict.fromkeys(open_sizes(type_, env), Binding(UNKNOWN)))
        if has_leading(type_):
            env.local.setdefault(LEADING, Binding(UNKNOWN))
    return [(i, expected) for i, expected in faults if expected]


def _aligned(type_: s.Items, wire: Value) -> list[tuple[s.Syntax, Size]] | None:
    """Each written feature axis with the wire's size there, if they have the same rank."""
    if not isinstance(wire, Wire) or not isinstance(wire.type, Type) or is_adjacency_type(type_):
        return None
    axes, shape = feature_axes(type_), wire.type.shape
    extra = len(shape) - len(axes)
    return list(zip(axes, shape[extra:], strict=True)) if extra == 0 or (extra > 0 and has_leading(type_)) else None


def _infer_plain(type_: s.Items, wire: Value, env: Env) -> None:
    if (aligned := _aligned(type_, wire)) is None:
        return
    for axis, size in aligned:
        if isinstance(axis, s.Name) and axis.text in open_sizes(type_, env):
            env.local[axis.text] = Binding(size)
    if has_leading(type_):
        leading = wire.type.shape[: len(wire.type.shape) - len(aligned)]
        env.local.setdefault(LEADING, Binding(wire.type.shaped(*leading)))


def _infer_by_solving(run: Elaboration, type_: s.Items, wire: Value, env: Env) -> None:
    for axis, size in _aligned(type_, wire) or ():
        if not isinstance(axis, s.Name) and len(names := open_sizes(s.Items(axis.span, (axis,)), env)) == 1:
            written = size_of(run, axis, env.extended({names[0]: Binding(symbol("?"))}))
            if written is UNKNOWN:
                env.local[names[0]] = Binding(UNKNOWN)
            elif (solution := root(written - size, "?")) is not None:
                env.local[names[0]] = Binding(solution)
            else:
                run.guessed |= not isinstance(size, int)


def _expected_instead(run: Elaboration, type_: s.Items, wire: Value, env: Env) -> str:
    if wire is UNKNOWN:
        return ""
    if is_adjacency_type(type_) and is_adjacency(wire):
        return "" if (ends := declared_type(run, type_, env)) == widened(run, wire, type_).type else str(ends)
    if _aligned(type_, wire) is None or open_sizes(type_, env):
        return type_.span.brief
    expected = declared_type(run, type_, env)
    if expected is UNKNOWN or expected == wire.type:
        return ""
    run.reconcile(zip(reversed(expected.shape), reversed(wire.type.shape), strict=False))
    return str(expected)
