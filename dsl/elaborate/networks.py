"""The network that an elaboration leaves behind, once every 2-cell has been applied."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ...ir.analysis.parts import Partition
from ...ir.leaves import constant, leaf, role_of
from ...ir.network import Network, Variable
from ...ir.nodes import Node, topological
from ...ir.recipes import Recipe
from ...ir.sizes import product
from ..resolve.paths import Numbering
from ..syntax import limits
from ..syntax.diagnostics import Label, fault
from ..syntax.source import Span
from .boxes import Wire
from .elaboration import Elaboration, Slot

Resolve = Callable[[Node], Node]


def network_of(run: Elaboration, inputs: Sequence[Wire], outputs: Sequence[Wire], merged: bool = False) -> Network:
    """If `merged`, the 2-cells are left out, and the parameters are those that the boxes see."""
    params = _parameters(run, run.slots)
    resolve = _resolver({slot.leaf: params[slot.path].value for slot in run.slots}, run.replaced)
    seen = _as_seen(run.own_slots, resolve)
    if merged:
        params = _parameters(run, seen)
        resolve = _resolver({slot.leaf: params[slot.path].value for slot in seen}, [])

    def nodes(wires: Sequence[Wire]) -> tuple[Node, ...]:
        return tuple(resolve(wire.value if isinstance(wire.value, Node) else wire.value.weights) for wire in wires)

    return Network(
        inputs=nodes(inputs),
        outputs=nodes(outputs),
        params=params,
        state={path: replace(state, next=state.next and resolve(state.next)) for path, state in run.state.items()},
        boxes={path: tuple(map(resolve, values)) for path, values in run.outputs_at.items()},
        merged={slot.path: resolve(slot.leaf) for slot in seen},
        origins={resolve(node): origin for node, origin in reversed(run.origins.items())},
        schema=run.schema,
    )


def _resolver(leaves: Mapping[Node, Node], replaced: Sequence[tuple[Node, Node]]) -> Resolve:
    new, recipes = dict(leaves), dict[Recipe, Recipe]()

    def resolve(root: Node) -> Node:
        for node in topological([root], new):
            new[node] = node.image(new, recipes)
        return new[root]

    for old, value in reversed(replaced):
        new[old] = resolve(value)
    return resolve


def _as_seen(slots: Iterable[Slot], resolve: Resolve) -> list[Slot]:
    """The layers' own slots. Shared ones to which 2-cells give different values get different paths."""
    numbering, paths, seen = Numbering(), dict[tuple[str, Node], str](), []
    for slot in slots:
        if (key := (slot.path, resolve(slot.leaf))) not in paths:
            paths[key] = numbering.claim(slot.path)
        seen.append(slot._replace(path=paths[key]))
    return seen


def _parameters(run: Elaboration, slots: Iterable[Slot]) -> dict[str, Variable]:
    first: dict[str, Slot] = {}
    total = 0
    for slot in slots:
        earlier, type_ = first.setdefault(slot.path, slot), slot.leaf.type
        if earlier.leaf.type != type_:
            run.reconcile(zip(earlier.leaf.type.shape, type_.shape, strict=False))
            other = Label(earlier.use, f"here it is {earlier.leaf.type}")
            raise fault(f"the shared parameter `{slot.path}` has two types", slot.use, f"here it is {type_}", other)
        numbers = product(type_.shape)
        total += numbers if earlier is slot and isinstance(numbers, int) else 0
        if total > limits.PARAMETERS:
            raise fault(f"a diagram may have at most {limits.PARAMETERS:,} parameters", slot.use)
    return {path: Variable(leaf("param", path, slot.leaf.type), slot.initial) for path, slot in first.items()}


def without_unreached(networks: Sequence[Network]) -> list[Network]:
    """Drops the variables that act only on types of nodes which no result reads, in any mode."""
    if not (schema := networks[0].schema).types:
        return list(networks)
    following = [(piece.value, piece.next) for network in networks for piece in network.state.values() if piece.next]
    roots = [node for network in networks for node in network.outputs]
    read = topological([*roots, *(new for _, new in following)])
    while True:
        reached = Partition(roots, schema).computed
        if not (more := [new for old, new in following if old in reached and new not in roots]):
            break
        roots += more
    dropped = {
        node: constant(0, node.type) for node in read if role_of(node) in ("param", "state") and node not in reached
    }
    return [_without(network, dropped) for network in networks]


def _without(network: Network, dropped: Mapping[Node, Node]) -> Network:
    resolve = _resolver(dropped, [])
    state = {path: piece for path, piece in network.state.items() if piece.value not in dropped}
    return replace(
        network,
        outputs=tuple(map(resolve, network.outputs)),
        params={path: variable for path, variable in network.params.items() if variable.value not in dropped},
        state={path: replace(piece, next=piece.next and resolve(piece.next)) for path, piece in state.items()},
        boxes={path: tuple(map(resolve, values)) for path, values in network.boxes.items()},
        merged={path: resolve(node) for path, node in network.merged.items() if node not in dropped},
        origins={resolve(node): origin for node, origin in reversed(list(network.origins.items()))},
    )


def both_modes(networks: Sequence[Network], span: Span) -> tuple[Network, Network]:
    """The networks for evaluation and for training, each with the variables that only the other uses."""
    networks = without_unreached(networks)
    ours, theirs = networks[0], networks[-1]
    for path, variable in (*ours.params.items(), *ours.state.items()):
        other = theirs.params.get(path) or theirs.state.get(path) or variable
        if other.value is not variable.value:
            raise fault(f"`{path}` is {variable.value.type}, but in training it is {other.value.type}", span)
    types = [", ".join(str(node.type) for node in network.outputs) for network in (ours, theirs)]
    if types[0] != types[1]:
        raise fault(f"the result is {types[0]}, but in training it is {types[1]}", span)
    params = {**theirs.params, **ours.params}
    state = {path: replace(variable, next=None) for path, variable in {**theirs.state, **ours.state}.items()}
    merged = {**theirs.merged, **ours.merged}
    evaluation, training = (
        replace(network, params=params, state=state | dict(network.state), merged=merged) for network in (ours, theirs)
    )
    return evaluation, training
