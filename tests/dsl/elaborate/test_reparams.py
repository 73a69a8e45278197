import numpy as np
import pytest
from meaning import X, checked, evaluate, paths, run
from numpy.testing import assert_allclose

import paralang as para

PRELUDE = """
diagram pair = weight[3] as first ; relu ; weight[3] as second
diagram tied = pair with { second.W = first.W }
reparam doubled { W = 2 * W }
reparam gain {
  param g : [] = 3
  first.W = g * first.W
}
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("tied", "first.W"),
        ("tied ; tied", "first.W first_2.W"),
        ("(pair as a ; pair as b) with { second.W = first.W }", "a.first.W b.first.W"),
        ("pair with lora[4]", "first.W first.U first.V second.W second.U second.V"),
        ("pair ; linear[7] as head with low_rank[2]", "first.W second.W head.U head.V head.b"),
        ("linear[7] with low_rank[2] as head", "head.U head.V head.b"),
        ("linear[7] with { linear.b = 0 } as head", "head.W"),
        ("weight[3] ; weight[3] with { weight.W = 1 }", "weight.W"),
        ("pair with gain ; pair with gain", "first.W g second.W first_2.W g_2 second_2.W"),
        ("(weight[3] as shared hop with low_rank[1]) ^ 2", "hop.U hop.V"),
        ("weight[3] with low_rank[2] with { V = transpose(U) }", "weight.U"),
        ("layer_norm with { shift = scale }", "layer_norm.scale"),
        ("weight[3] as f with { param Z : [k, 1] = ones\n W = weight[3](Z) }", "f.Z f.weight.W"),
    ],
)
def test_new_parameters(expression, expected):
    assert paths(expression, PRELUDE) == expected.split()


def test_sizes_unify_with_those_of_each_old_parameter():
    diagram = para.loads("diagram main = (weight[5] ; weight[1]) with lora[2]")["main"]
    assert list(diagram.parameters.values()) == [
        "[features, 5]",
        "[features, 2]",
        "[2, 5]",
        "[5, 1]",
        "[5, 2]",
        "[2, 1]",
    ]


def test_tying_fixes_the_width_of_an_input_that_has_no_type():
    assert checked(PRELUDE, "tied").type == "[n, 3] -> [n, 3]"


def test_vertical_composition_applies_the_last_cell_first():
    (y,), params = run(PRELUDE + "diagram main = weight[2] with doubled with { W = W + 1 }")
    assert_allclose(y, X @ (2 * (params["weight.W"] + 1)))


def test_assignments_are_simultaneous():
    (y,), params = run(PRELUDE + "diagram main = pair with { first.W = second.W\n second.W = first.W }")
    assert_allclose(y, (X @ params["second.W"]).clip(0) @ params["first.W"])


def test_an_old_name_keeps_its_initialiser():
    assert_allclose(run("diagram main = weight[2] with lora[1]")[0][0], run("diagram main = weight[2]")[0][0])


def test_a_cell_on_one_shared_occurrence_leaves_the_other():
    text = PRELUDE + "diagram main = weight[3] as shared f ; weight[3] as shared f with doubled"
    (y,), params = run(text)
    assert_allclose(y, 2 * X @ params["f.W"] @ params["f.W"])
    morphism = checked(text, features=3)
    merged = morphism.network().merged
    values = dict(zip(merged, evaluate(list(merged.values()), params), strict=True))
    assert_allclose(evaluate(morphism.merged_network().outputs, {"x": X, **values})[0], y)


def test_a_cell_in_a_layer_may_read_that_layers_parameters():
    (y,), params = run("""
        layer main(x : [n, k]) {
          param V : [k, k] = glorot
          S = tanh(V)
          return (weight[k] with { W = transpose(S) })(x @ V)
        }""")
    assert list(params) == ["main.V"]
    assert_allclose(y, X @ params["main.V"] @ np.tanh(params["main.V"]).T)


def test_a_cell_reads_no_rows():
    merged = checked("diagram main = gcn[4] with weight_norm with low_rank[2]", features=3).network().merged
    assert list(merged) == ["gcn.W", "gcn.b"] and merged["gcn.W"].type.rows is None


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("weight[7] as one => weight[16] as a ; weight[7] as b by { one.W = a.W @ b.W }", "proved"),
        ("pair => tied by { second.W = first.W }", "proved"),
        ("(weight[2] ; relu) ; linear[3] => weight[2] ; (relu ; linear[3])", "proved"),
        ("copy ; id | discard => id", "proved"),
        ("reshape[2, -1] ; reshape[-1] => id", "tested"),
        ("sigmoid => logistic", "tested"),
    ],
)
def test_cells(claim, verdict):
    text = f"{PRELUDE}layer logistic(x) {{ return 0.5 + 0.5 * tanh(x / 2) }}\ncell c : {claim}"
    assert para.loads(text).cells == {"c": verdict}


@pytest.mark.parametrize("claim", ["relu => relu6", "dropout => id", "detach => id"])
def test_false_cells_are_refuted(claim):
    with pytest.raises(para.ParaError, match="the cell `c` is refuted"):
        para.loads(f"layer relu6(x) {{ return minimum(relu(x), 6) }}\ncell c : {claim}")


def test_an_assertion_on_unbound_dims_is_checked_when_they_are_bound():
    text = "diagram main = linear[4]\nassert size(main) <= 20 and hops(main ; gcn[2]) == 1"
    assert checked(text, features=4).size == 20
    with pytest.raises(para.ParaError, match="this is 24"):
        checked(text, features=5)
