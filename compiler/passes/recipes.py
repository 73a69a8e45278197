"""Makes each value that a recipe reads into an output, and leaves a leaf in its place in the recipe.

The runner stops once such an output is complete, makes the indices on the host, and goes on. To later passes a computed
relation is like a declared one, and its operands are results like any other. Each comes before all that needs it.
"""

from ...ir.computed import LOOKUP, RANK, TALLY
from ...ir.dataflow import Dataflow, Outlet
from ...ir.leaves import Role, leaf
from ...ir.nodes import Node
from ...ir.recipes import Computed, Recipe, needs_of, with_values
from ...ir.rows import gather, segment
from ...runtime.key import PlanKey
from ..dialect.axes import Fixed
from ..dialect.primitives import varying_between_calls, view


def extract_operands(program: Dataflow, key: PlanKey) -> Dataflow:
    if not any(node.needs is not node.args or node.op in (RANK, LOOKUP, TALLY) for node in program.order):
        return program
    moving = varying_between_calls(program, key)
    new: dict[Node, Node] = {}
    held: dict[Node, Node] = {}
    done: dict[Recipe, Recipe] = {}

    def role(value: Node) -> Role:
        return "operand" if value in moving else "fixed operand"

    def hold(value: Node) -> Node:
        return held.setdefault(value, leaf(role(value), str(len(held)), new[value].type))

    def entries(index: Node, count: int) -> Computed:
        return Computed(new[index].rows, Fixed(count), Recipe("lookup", (count,), (), (hold(index),)))

    for node in program.order:
        for value in needs_of(node.attrs):
            hold(value)
        args, attrs = [new[arg] for arg in node.args], with_values(node.attrs, held, done)
        if node.op is RANK:
            new[node] = leaf(role(node), Recipe("rank", (), (attrs.by,), (hold(node.args[0]),)), args[0].type)
        elif node.op is LOOKUP:
            by = entries(node.args[1], args[0].type.shaped(args[0].type.shape[0]).width)
            new[node] = gather(by, view(args[0], node.type.on(by.codomain)))
        elif node.op is TALLY:
            new[node] = view(segment("sum", entries(node.args[1], attrs.entries), args[0]), node.type)
        else:
            new[node] = node.op(*args, attrs=attrs)
    operands = {Outlet(held[node].attrs.role, held[node].attrs.name): node for node in program.order if node in held}
    return Dataflow({**operands, **program.outputs}, program.origins).becomes(new)
