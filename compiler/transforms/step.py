"""A training step as one program: model, loss, reverse map and optimisers."""

from ...ir.build import asked_rows
from ...ir.dataflow import Dataflow, Outlet
from ...ir.features import reshape
from ...ir.leaves import constant, name_of
from ...ir.network import Objective, gradient_of
from ...ir.nodes import substitution
from ...ir.pointwise import DIV, like
from ...ir.reverse import reverse
from ...ir.rows import TOTAL
from .vjp import next_state

_LOSS = Outlet("loss")


def mean_loss(objective: Objective, some_rows: bool) -> Dataflow:
    losses = reshape(asked_rows(objective.loss) if some_rows else objective.loss, ())
    mean = DIV(TOTAL(losses), TOTAL(like(losses, 1))) if losses.type.rows else losses
    return Dataflow({_LOSS: mean, **next_state(objective.network)}, objective.network.origins)


def with_updates(forward: Dataflow, objective: Objective) -> Dataflow:
    """Adds the next value of every parameter and of its optimiser's state to the `mean_loss`."""
    origins = dict(forward.origins)
    params = {variable.value: objective.updates[path] for path, variable in objective.network.params.items()}
    gradients = reverse([(forward.outputs[_LOSS], constant(1))], list(params), origins)
    reverse_map = Dataflow(
        {**forward.outputs, **{Outlet("param", name_of(p)): g for p, g in gradients.items()}}, origins
    )
    seen = reverse_map.substitute({param: update.seen for param, update in params.items()})

    outputs, origins = {name: seen.outputs[name] for name in forward.outputs}, dict(seen.origins)
    for param in gradients:  # an optimiser leaves alone what no gradient reaches
        path, update = name_of(param), params[param]
        results = {path: update.updated, **{name: piece.next or piece.value for name, piece in update.state.items()}}
        new = substitution(results.values(), {gradient_of(param): seen.outputs[Outlet("param", path)]})
        outputs |= {Outlet("next", name): new[node] for name, node in results.items()}
        origins |= {node: f"update {path}" for node in new.values() if node not in origins}
    return Dataflow(outputs, origins)
