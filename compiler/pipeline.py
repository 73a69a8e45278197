"""The way from a checked program to a plan: passes on the forward map, the derivative, and passes on both."""

from collections.abc import Callable, Mapping, Sequence

from paralang.compiler.assemble import Compiled, assemble
from paralang.compiler.options import Setting
from paralang.compiler.passes.group import group
from paralang.compiler.passes.guards import GUARD, extract_guards
from paralang.compiler.passes.lift import lift
from paralang.compiler.passes.masks import masks_from_activations
from paralang.compiler.passes.place import place
from paralang.compiler.passes.reassociate import reassociate
from paralang.compiler.passes.simplify import narrow_products, prepare, tidy
from paralang.compiler.passes.sparsify import sparsify
from paralang.compiler.primitives import OUTPUT
from paralang.ir.program import Program
from paralang.runtime.plan import CALL, GRAPH

Pass = Callable[[Program, Setting], Program]

BEFORE_REVERSE: Sequence[Pass] = (extract_guards, prepare, reassociate, sparsify, narrow_products, place)
AFTER_REVERSE: Sequence[Pass] = (tidy, masks_from_activations, group)


def optimise_forward(program: Program, setting: Setting) -> Program:
    return _apply(BEFORE_REVERSE, program, setting)


def lower(program: Program, setting: Setting, stages: Mapping[str, int] | None = None, last: int = CALL) -> Compiled:
    """Compiles an optimised forward map, with whatever was derived from it. Outputs are due at `CALL` by default."""
    program = _apply(AFTER_REVERSE, program, setting)
    varying = setting.varying(program)
    outputs = {}
    for name, node in program.outputs.items():
        stage = GRAPH if name.startswith(GUARD) and node not in varying else (stages or {}).get(name, CALL)
        outputs[name] = OUTPUT(node, attrs=(stage, name))
    return assemble(lift(Program(outputs, program.origins), setting), setting, max([last, *(stages or {}).values()]))


def _apply(passes: Sequence[Pass], program: Program, setting: Setting) -> Program:
    for step in passes:
        program = step(program, setting)
    return program
