"""The way from a checked program to a plan: passes on the forward map, the derivative, and passes on both."""

from collections.abc import Callable, Mapping, Sequence

from ..ir.dataflow import Dataflow, Outlet
from ..runtime.plan import CALL, GRAPH
from .dialect.primitives import OUTPUT, Output
from .dialect.setting import Setting
from .passes.group import group
from .passes.guards import extract_guards
from .passes.lift import lift
from .passes.masks import masks_from_activations
from .passes.place import place
from .passes.reassociate import reassociate
from .passes.simplify import narrow_products, prepare, tidy
from .passes.sparsify import sparsify
from .schedule.assemble import Compiled, assemble

Pass = Callable[[Dataflow, Setting], Dataflow]

BEFORE_REVERSE: Sequence[Pass] = (extract_guards, prepare, reassociate, sparsify, narrow_products, place)
AFTER_REVERSE: Sequence[Pass] = (tidy, masks_from_activations, group)


def optimise_forward(program: Dataflow, setting: Setting) -> Dataflow:
    return _apply(BEFORE_REVERSE, program, setting)


def lower(
    program: Dataflow, setting: Setting, stages: Mapping[Outlet, int] | None = None, last: int = CALL
) -> Compiled:
    """Compiles an optimised forward map, with whatever was derived from it. Outputs are due at `CALL` by default."""
    program = _apply(AFTER_REVERSE, program, setting)
    varying = setting.varying(program)
    outputs = {}
    for name, node in program.outputs.items():
        stage = GRAPH if name.role == "guard" and node not in varying else (stages or {}).get(name, CALL)
        outputs[name] = OUTPUT(node, attrs=Output(stage, name))
    return assemble(lift(Dataflow(outputs, program.origins), setting), setting, max([last, *(stages or {}).values()]))


def _apply(passes: Sequence[Pass], program: Dataflow, setting: Setting) -> Dataflow:
    for step in passes:
        program = step(program, setting)
    return program
