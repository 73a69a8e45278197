"""Runs .para text on the NumPy interpreter, on one small graph."""

import numpy as np

from paralang.dsl.program import CheckedProgram
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import INPUT
from paralang.ir.nodes import topological

# Directed and weighted, with a repeated edge, a loop on node 2, and nothing arriving at nodes 3 and 4.
SOURCE, TARGET = np.array([0, 0, 1, 2, 3, 2]), np.array([1, 1, 2, 2, 0, 0])
WEIGHTS = np.array([1.0, 2.0, 0.5, 3.0, 1.5, 0.25])
NODES, GRAPH_SIZES = 5, [4, 0, 1]
CITES = np.array([4, 1]), np.array([0, 3])
MATRIX = np.zeros((NODES, NODES))
np.add.at(MATRIX, (TARGET, SOURCE), WEIGHTS)
X = np.random.default_rng(0).normal(size=(NODES, 3))


def checked(text, name="main", **dims):
    return CheckedProgram.loads(text).diagram(name).bind(dims)


def paths(expression, prelude=""):
    return list(CheckedProgram.loads(f"{prelude}\ndiagram main = {expression}").diagram().network().params)


def world(inputs=(), seed=0):
    relations = {"A": (SOURCE, TARGET), "cites": CITES}
    return World(NODES, relations, {("weights", "A"): WEIGHTS, **dict(inputs)}, GRAPH_SIZES, seed=seed)


def first_values(network, seed=0):
    variables = {**network.params, **network.state}
    return dict(zip(variables, interpret([v.initial for v in variables.values()], world(seed=seed)), strict=True))


def evaluate(nodes, values):
    """`values` holds an array for each leaf but the edge weights, by name."""
    leaves = (node.attrs[:2] for node in topological(nodes) if node.op is INPUT and node.attrs[0] != "weights")
    return interpret(nodes, world({key: values[key[1]] for key in leaves}))


def run(text, x=X, training=False, **values):
    """The outputs of `main`, and its parameters."""
    network = checked(text, features=x.shape[-1]).network(training)
    params = first_values(network)
    return evaluate(network.outputs, {**params, "x": x, **values}), params


def value_of(expression, prelude="", **values):
    """An expression in `x`, a node value."""
    (result,), _ = run(f"{prelude}\nlayer main(x : [n, 3]) {{\n return {expression}\n}}", **values)
    return result
