"""`grad[f]`, against derivatives worked out by hand."""

import numpy as np
import pytest
from meaning import MATRIX, X, checked, evaluate, first_values, paths, run
from numpy.testing import assert_allclose
from oracle import assert_matches_interpreter, random_graph, random_typed_graph
from scaling import assert_same_params, awkward_data

import paralang as para

CUBE = "layer cube(x) { return x * x * x }\n"
DIAGRAMS = {
    "grad[cube]": [X**3, 3 * X**2],
    "cube ; grad[sin]": [np.sin(X**3), np.cos(X**3)],
    "grad[grad[cube]]": [X**3, 3 * X**2, 3 * X**2 + 6 * X],
    "grad[grad[grad[cube] ; discard | id] ; discard | id] ; discard | id": [np.full_like(X, 6)],
    "copy ; grad[cube | id ; mul]": [X**4, 3 * X**3, X**3],
    "grad[A | cube ; matmul]": [MATRIX @ X**3, 3 * X**2 * MATRIX.sum(0)[:, None]],
    "grad[A | id ; matmul] under reverse(A)": [MATRIX.T @ X, 0 * X + MATRIX.sum(1)[:, None]],
    "grad[floor]": [np.floor(X), 0 * X],
    "grad[discard]": [0 * X],
    "grad[id]": [X, 0 * X + 1],
}


@pytest.mark.parametrize("diagram", DIAGRAMS)
def test_results_and_then_gradients(diagram):
    found, _ = run(f"{CUBE}diagram main = {diagram}")
    assert_allclose(found, DIAGRAMS[diagram])


def test_what_a_diagram_reads_besides_its_inputs_is_held_fixed():
    text = """
layer main(x : [n, 3]) {
  y, slope = grad[id | x ; mul](x)
  z, at_two = grad[exp](2)
  return slope * at_two
}"""
    assert_allclose(run(text)[0][0], X * np.exp(2))


def test_the_parameters_are_those_of_the_diagram():
    assert paths("grad[linear[2]] ; discard | linear[2]") == paths("linear[2] ; linear[2]")
    assert paths("grad[linear[2]] as first") == paths("linear[2] as first")
    tied = "(weight[3] as a ; weight[3] as b) with { b.W = a.W }"
    (_, slope), params = run(f"diagram main = weight[3] ; grad[{tied}]")
    assert list(params) == ["weight.W", "a.W"]
    assert_allclose(slope, np.ones_like(X) @ (params["a.W"] @ params["a.W"]).T)


def test_state_and_boxes_inside_see_the_real_input():
    networks = [
        checked(f"diagram main = sin ; {f}", features=3).network(True) for f in ("grad[batch_norm]", "batch_norm")
    ]
    noted = [[*(piece.next for piece in each.state.values()), *each.boxes["batch_norm"]] for each in networks]
    assert noted[0] == noted[1] and len(noted[0]) > 1


def test_the_gradient_has_the_noise_of_the_result():
    network = checked("diagram main = grad[dropout[0.5]]", features=3).network(True)
    y, slope = evaluate(network.outputs, {**first_values(network), "x": X})
    assert_allclose(y, slope * X)
    assert set(slope.flat) == {0, 2}


def test_kernels_differentiate_it_again():
    model = para.loads("diagram main : [n, 3] -> ([n, 2], [n, 3]) = grad[gat[2] ; silu]")["main"].compile(
        dtype="float64"
    )
    assert_matches_interpreter(model, random_graph(np.random.default_rng(0)), forward=True)


def test_properties_and_cells():
    para.loads(f"""{CUBE}
layer by_hand(x) {{ return x * x * x, 3 * x * x }}
cell power_rule : grad[cube] => by_hand
assert equivariant(grad[gcn[4] ; tanh]) and hops(grad[gcn[4] ; tanh]) == 2
assert size(grad[linear[4] ; linear[2]] ; id | discard) == size(linear[4] ; linear[2])
""")
    with pytest.raises(para.ParaError, match="wrong"):
        para.loads(f"{CUBE}layer twice(x) {{ return x * x * x, 2 * x * x }}\ncell wrong : grad[cube] => twice")


@pytest.mark.parametrize(
    ("diagram", "message"),
    [
        ("grad", "`grad` needs settings"),
        ("id\nlayer f(x) { return grad(x) }", "`grad` needs settings"),
        ("grad[3]", "expected a diagram, but this is the number 3"),
        ("grad[sin][cos]", "has its settings already"),
        ("A | id ; grad[matmul]", "an adjacency gets no gradient"),
        ("grad[A | id]", "they must be arrays"),
        ("grad[sin] ; sin", "takes 1 wire, but gets 2"),
        ("grad[" * 40 + "tanh" + "]" * 40, "may differentiate at most 4,000 operations"),
    ],
)
def test_misuse(diagram, message):
    with pytest.raises(para.ParaError, match=message):
        para.loads(f"diagram main = {diagram}")


@pytest.mark.parametrize(
    "inner",
    [
        "layer f(x) { return (edge_conv[linear[2] ; tanh] under knn[2](x))(x) }",
        "layer f(x) { return tanh(x * rank_nodes(x) + shuffle(x)) }",
        "layer f(x) {\n param table : [2, 3] = glorot\n return sin(x * lookup(table, sum(x) > 0)) }",
        "diagram f = transformer_conv[2, 1] under complete()",
    ],
)
def test_computed_relations_inside(inner):
    model = para.loads(f"{inner}\ndiagram main = sin ; grad[f]")["main"].compile(features=3, dtype="float64")
    assert_matches_interpreter(model, random_graph(np.random.default_rng(0), 8, 12, graphs=2))


@pytest.mark.filterwarnings("ignore:unused")
def test_sampling_takes_a_gradient_within_rows_and_refuses_one_along_edges():
    text = "diagram main = grad[%s ; tanh] ; concat ; sage[2]\ntrain main { %s }"

    def trained(layer, entry):
        return para.train(para.loads(text % (layer, entry)), awkward_data(), epochs=1, dtype="float64").params

    assert_same_params(trained("linear[4]", "fanout = 1000"), trained("linear[4]", ""))
    with pytest.raises(para.InputError, match="cannot be sampled"):
        trained("gcn[4]", "fanout = 2")


@pytest.mark.parametrize(
    "body", ["grad[per_relation[sage[2]] ; tanh ; only[paper]]", "only[author] ; grad[linear[2] ; sin]"]
)
def test_types_of_nodes_inside(body):
    main = para.loads(f"nodes paper, author\ncontext writes : [paper, author]\ndiagram main = {body}")["main"]
    graph = random_typed_graph(np.random.default_rng(0), main.morphism.schema)
    assert_matches_interpreter(main.compile(features=3, dtype="float64"), graph)
