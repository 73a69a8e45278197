"""What the checker says of random diagrams with free sizes, held against runs at several widths and depths.

`python tests/dsl/claims/test_verdicts_hold.py COUNT` tries more of them.
"""

import random
import sys
from collections import Counter
from itertools import product

import numpy as np
import pytest

from paralang.dsl.program import CheckedProgram
from paralang.dsl.report import report
from paralang.dsl.syntax.diagnostics import ParaError
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import name_of
from paralang.ir.nodes import topological
from paralang.ir.rows import DENSE

BODIES = {
    "hop": "return A @ x",
    "back": "return reverse(A) @ x",
    "mix": "param W : [k, k] = glorot\nreturn x @ W",
    "conv": "param W : [k, k] = glorot\nreturn A @ (x @ W)",
    "doubled": "return 2 * x",
    "wide": "if k > 3 { y = x } else { y = A @ x }\nreturn y",
    "odd": "if k % 2 { y = 2 * x } else { y = x }\nreturn y",
    "not_two": "return where(k - 2, 1, 2) * x",
    "two": "state s : [] = 2\nreturn s * x",
    "three": "state s : [] = 3\nreturn s * x",
    "from_two": "state s : [] = 2\nif training { next s = s + 1 }\nreturn s * x",
    "from_three": "state s : [] = 3\nif training { next s = s + 1 }\nreturn s * x",
    "in_training": "if training { y = 2 * x } else { y = x }\nreturn y",
    "recorded": "state last : [n, k] = zeros\nif training { next last = x }\nreturn x",
    "placed": "param table : [n, k] = normal[1]\nreturn x + table",
    "masked": "return x * concat(slice[0, 1](zeros_like(x)), slice[1, k](ones_like(x)))",
    "shifted": "return x + concat(slice[0, 1](zeros_like(x)), slice[1, k](ones_like(x)))",
    "centred": "return x - unpool(pool_mean(x))",
}
PRELUDE = "dim depth\n" + "".join(f"layer {name}(x : [n, k]) {{\n{body}\n}}\n" for name, body in BODIES.items())
# The boxes of one group are equal, or are so at some sizes or in some mode.
GROUPS = [
    ["conv", "hop ; mix", "mix ; hop", "conv ; tanh", "back ; mix"],
    ["conv ; tanh", "mix ; hop ; tanh", "conv ; masked", "conv ; shifted ; tanh"],
    ["id", "copy ; id | discard", "wide", "odd", "not_two", "in_training", "recorded"],
    ["doubled", "two", "three", "from_two", "from_three"],
    ["hop ^ depth", "hop ; hop", "hop ^ 2"],
    ["placed", "centred", "tanh"],
]
SIZES = [{"features": k, "depth": depth} for k, depth in [(1, 2), (2, 1), (3, 0), (4, 3), (7, 2)]]
NODES = 17
PATH = np.array([[*range(NODES - 1), *range(1, NODES)], [*range(1, NODES), *range(NODES - 1)]])


def random_sides(seed):
    draw = random.Random(seed)
    groups = draw.choices(GROUPS, [4, 2, 3, 2, 1, 1], k=draw.randint(1, 3))
    left = [draw.choice(group) for group in groups]
    right = [box if draw.random() < 0.5 else draw.choice(group) for box, group in zip(left, groups, strict=True)]
    return " ; ".join(left), " ; ".join(right)


def at_sizes(program, name, choices):
    """Masks need two features, so some sizes are refused."""
    bound = (program.diagram(name).with_values(sizes) for sizes in choices)
    return [morphism if morphism.is_sound else None for morphism in bound]


def values_for(network):
    """Parameters are drawn in their order, so that two sides get the same."""
    rng, world = np.random.default_rng(0), World(NODES, {})
    values = {("data", "x"): rng.normal(size=world.shape(network.inputs[0].type))}
    values["weights", "A"] = rng.uniform(0.3, 0.7, PATH.shape[1])
    values |= {("param", path): rng.normal(size=world.shape(v.value.type)) for path, v in network.params.items()}
    return values | {("state", path): interpret([v.initial], world)[0] for path, v in network.state.items()}


def run(network, values, edges=PATH, nodes=None):
    return interpret(nodes or network.outputs, World(NODES, {"A": tuple(edges)}, values))[0]


def on_nodes(network):
    leaves = [*network.inputs, *(v.value for v in (*network.params.values(), *network.state.values()))]
    return [(leaf.attrs.role, name_of(leaf)) for leaf in leaves if leaf.type.rows]


def farthest_effect(network):
    values = values_for(network)
    changed = values | {key: values[key] + (np.arange(NODES) == 0)[:, None] for key in on_nodes(network)}
    return np.flatnonzero((run(network, values) != run(network, changed)).any(axis=1)).max(initial=0)


def commutes(network, values, edges, change, undo):
    return np.allclose(undo(run(network, values | change, edges)), run(network, values))


def is_equivariant(network):
    values, new = values_for(network), np.random.default_rng(1).permutation(NODES)
    moved = {("data", "x"): values["data", "x"][np.argsort(new)]}
    return commutes(network, values, new[PATH], moved, lambda y: y[new])


def treats_features_alike(network):
    """In a chain of σ(M X W) no feature is special, so renumbering them everywhere only renumbers the result's."""
    values = values_for(network)
    rolled = {key: np.roll(value, 1, (0, 1)) for key, value in values.items() if key[0] == "param"}
    rolled["data", "x"] = np.roll(values["data", "x"], 1, 1)
    return commutes(network, values, PATH, rolled, lambda y: np.roll(y, -1, 1))


def check_properties(program, seen):
    entry = report(program, "left")["diagrams"]["left"]
    said = entry["properties"]
    choices = [{**SIZES[-1], **sizes} for sizes in entry["tried"][:5]] or SIZES
    for morphism in filter(None, at_sizes(program, "left", choices)):
        network = morphism.network(False)
        if isinstance(said["hops"], int):
            assert farthest_effect(network) <= said["hops"]
        if said["equivariant"] != "varies":
            assert is_equivariant(network) == said["equivariant"]
        if said["gcnn"] is True:
            assert is_equivariant(network) and treats_features_alike(network)
            layers = sum(node.op is DENSE for node in topological(network.outputs))
            assert len(network.params) == layers >= farthest_effect(network)
    seen.update(diagrams=1, gcnn=said["gcnn"] is True, equivariant=said["equivariant"] is True)


def check(seed, seen):
    left, right = random_sides(seed)
    program = CheckedProgram.loads(f"{PRELUDE}diagram left = {left}\ndiagram right = {right}")
    check_properties(program, seen)
    try:
        verdict = CheckedProgram.loads(f"{PRELUDE}cell c : {left} => {right}").claim("c").verdict.words
    except ParaError as error:
        assert "is refuted" in str(error) and left != right
        verdict = "refuted"
    seen[verdict] += 1
    pairs = zip(*(at_sizes(program, name, SIZES) for name in ("left", "right")), strict=True)
    for sides, training in product(filter(all, pairs), (False, True)) if verdict == "proved" else ():
        ours, theirs = (run(side.network(training), values_for(side.network(training))) for side in sides)
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, err_msg=f"{left} => {right}")


@pytest.mark.parametrize("first", [0, 30])
def test_verdicts_hold(first):
    seen = Counter()
    for seed in range(first, first + 30):
        check(seed, seen)
    assert min(seen[kind] for kind in ("proved", "refuted", "gcnn", "equivariant")) >= 3


if __name__ == "__main__":
    totals = Counter()
    for each in range(int(sys.argv[1])):
        check(each, totals)
    print(dict(totals))
