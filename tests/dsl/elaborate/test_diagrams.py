import numpy as np
import pytest
from meaning import CITES, MATRIX, WEIGHTS, X, checked, evaluate, first_values, paths, run
from numpy.testing import assert_allclose

import paralang as para
from paralang.dsl.program import CheckedProgram

PRELUDE = """
layer conv[l](x : [n, k]) -> [n, l] {
  param W : [k, l] = glorot
  return A @ x @ W
}
diagram one = conv[8]
diagram two = conv[8] ; conv[8]
diagram twice[f] = f ; f
layer choose[first](x) {
  if first { y = weight[2](x) } else { y = weight[3](x) }
  return weight[4](y)
}
layer nested(x) { return (weight[2] ; weight[2])(weight[5](x)) }
layer sampled(x) {
  if training { return weight[2](x) }
  return weight[2](x)
}
layer rooted(x) { return (weight[8] as root)(x) + (weight[8] ; relu)(x) }
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("conv[8] ; conv[8] as out ; conv[8]", "conv.W out.W conv_2.W"),
        ("(conv[8] as hop) ^ 2", "hop.W hop_2.W"),
        ("conv[8] ; (conv[8] as shared hop) ^ 2", "conv.W hop.W"),
        ("(weight[8] ; weight[8]) as mlp", "mlp.weight.W mlp.weight_2.W"),
        ("gin[weight[8] ; weight[8]]", "gin.update.weight.W gin.update.weight_2.W"),
        ("gin[weight[8]]", "gin.update.weight.W"),
        ("two ; (one ; two)", "conv.W conv_2.W conv_3.W conv_4.W conv_5.W"),
        ("one as out", "out.W"),
        ("conv[8] under loops(A) as out", "out.W"),
        ("conv[8] as a as b", "b.a.W"),
        ("twice[conv[8]]", "f.conv.W f_2.conv.W"),
        ("conv[8] as conv_2 ; two", "conv_2.W conv.W conv_3.W"),
        ("(conv[i] for i in 1..3)", "conv.W conv_2.W conv_3.W"),
        ("conv[8] ^ 0", ""),
        ("choose[true]", "choose.weight.W choose.weight_3.W"),
        ("choose[false]", "choose.weight_2.W choose.weight_3.W"),
        ("sampled", "sampled.weight.W sampled.weight_2.W"),
        ("rooted", "rooted.root.W rooted.weight.W"),
    ],
)
def test_parameter_names(expression, expected):
    assert paths(expression, PRELUDE) == expected.split()


def test_names_are_given_in_reading_order_not_in_the_order_of_evaluation():
    assert para.loads(PRELUDE + "diagram main : [n, 3] -> [n, 2] = nested as f")["main"].parameters == {
        "f.weight.W": "[5, 2]",
        "f.weight_2.W": "[2, 2]",
        "f.weight_3.W": "[3, 5]",
    }


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("id", [X]),
        ("copy ; tanh | id ; swap", [X, np.tanh(X)]),
        ("copy ; discard | tanh", [np.tanh(X)]),
        ("copy ; (id | tanh) ; add", [X + np.tanh(X)]),
        ("copy ; mul", [X * X]),
        ("copy ; id | copy ; concat", [np.tile(X, 3)]),
        ("(A | id) ; matmul", [MATRIX @ X]),
        ("((A | id) ; matmul) ^ 2", [MATRIX @ MATRIX @ X]),
        ("((A | id) ; matmul) under reverse(A)", [MATRIX.T @ X]),
        ("copy ; swap ^ 0", [X, X]),
        ("(shift[i] for i in 1..3)", [X + 6]),
        ("(shift[i] for i in 3..2)", [X]),
        ("(shift[i] for i in [0.5, 2])", [X + 2.5]),
        ("split ; id | shift[1]", [X[:, :1], X[:, 1:] + 1]),
        ("rejoin", [X[:, [1, 2, 0]]]),
        ("copy ; (slice[0, i] for i in 1..0) | id", [X, X]),
        ("discard", []),
    ],
)
def test_wiring(expression, expected):
    outputs, _ = run(f"""
        layer shift[amount](x) {{ return x + amount }}
        layer split(x : [n, k]) -> ([n, 1], [n, k - 1]) {{ return slice[0, 1](x), slice[1, k](x) }}
        layer rejoin(x) {{
          a, b = split(x)
          return concat(b, a)
        }}
        diagram main = {expression}""")
    for output, wanted in zip(outputs, expected, strict=True):
        assert_allclose(output, wanted)


def test_shared_occurrences_use_one_parameter():
    (y,), params = run(PRELUDE + "diagram main = (conv[3] as shared hop) ^ 2")
    assert_allclose(y, MATRIX @ MATRIX @ X @ params["hop.W"] @ params["hop.W"])


@pytest.mark.parametrize(
    ("text", "type_"),
    [
        ("diagram main = linear[4] | linear[2]", "([n, features], [n, features_2]) -> ([n, 4], [n, 2])"),
        ("diagram main = add", "([n, features], [n, features]) -> [n, features]"),
        ("diagram main = residual[linear[16]]", "[n, 16] -> [n, 16]"),
        ("diagram main = embedding[4]", "() -> [n, 4]"),
        ("diagram main = pool_sum ; linear[2]", "[n, features] -> [graphs, 2]"),
        ("diagram main = unpool", "[graphs, features] -> [n, features]"),
        ("diagram main = A | id ; src ; linear[2]", "[n, features] -> [edges(A), 2]"),
        ("diagram main : [n, 4, 3] -> [n, h, 2] = linear[2]", "[n, 4, 3] -> [n, 4, 2]"),
        ("diagram main : [n, k] -> [n, 2 * k] = copy ; concat", "[n, k] -> [n, 2 * k]"),
        ("layer f(x : [n, 2 * h]) { return slice[0, h](x) }\ndiagram main = linear[6] ; f", "[n, features] -> [n, 3]"),
        ("context pairs : [n, n]\ndiagram main = dot_decoder under pairs", "[n, features] -> [edges(pairs)]"),
        ("layer f(M, e : [edges(M)]) { return e }\ndiagram main = A ; loops ; copy ; id | weights ; f", None),
    ],
)
def test_types(text, type_):
    assert checked(text).type == (type_ or "() -> [edges(loops(A))]")


def test_settings_by_position_by_name_and_by_default():
    layer = "layer f[a, b = 2 * a, c = log(a / b + 1)](x) { return a + 10 * b + c + 0 * x }\n"
    assert_allclose(run(layer + "diagram main = f[1]")[0][0], np.full_like(X, 21 + np.log(1.5)))
    assert_allclose(run(layer + "diagram main = f[c = 0, a = 2]")[0][0], np.full_like(X, 42))


def test_a_setting_may_be_a_layer_that_still_needs_its_own():
    prelude = "diagram stack[f, widths] = (f[w] for w in widths)"
    assert paths("stack[weight, [4, 2]]", prelude) == ["f.weight.W", "f_2.weight.W"]


@pytest.mark.parametrize(
    "body",
    [
        "return reshape[k](reshape[4, k // 4](x))",
        "return reshape[k](reshape[4, -1](x))",
        "return concat(slice[0, k // 2](x), slice[k // 2, k](x))",
        "if k == 8 { return x } else { return x / sqrt(k) * sqrt(k) }",
        "if sqrt(k) > 2 { return x } else { return -x }",
        "return (id ^ k)(slice[0, minimum(k, 100000)](x))",
    ],
)
def test_what_symbols_cannot_decide_waits_for_the_dims(body):
    text = f"dim features\nlayer f(x : [n, k]) {{ {body} }}\ndiagram main : [n, features] -> [n, features] = f"
    assert checked(text).dims == ["features"]
    assert_allclose(run(text, x := np.arange(40.0).reshape(5, 8))[0][0], x)


def test_an_error_that_only_a_bound_dim_shows_has_its_place():
    diagram = para.loads("layer f(x : [n, k]) {\n  return reshape[4, k // 4](x)\n}\ndiagram main = f")["main"]
    with pytest.raises(para.ParaError, match=r"<string>:2:10: error: cannot reshape \[n, 6\]"):
        diagram.compile(features=6)


def test_dims_and_consts_can_be_set():
    text = "dim hidden = 16\nconst wide = 2 * hidden\nconst bias = true\ndiagram main = linear[wide, bias]"
    morphism = CheckedProgram.loads(text, {"hidden": 3, "bias": False, "features": 5}).diagram()
    assert (morphism.type, list(morphism.network().params)) == ("[n, 5] -> [n, 6]", ["linear.W"])


def test_features_and_classes_go_by_their_place():
    text = "dim d\ndim c\ndiagram main : [n, d] -> [n, c] = linear[c]"
    assert checked(text, features=4, classes=2).type == checked(text, d=4, c=2).type == "[n, 4] -> [n, 2]"


def test_under_substitutes_from_the_outside_in():
    text = "context cites : [n, n]\ndiagram main = (A | id ; matmul) under reverse(A) under cites"
    expected = np.zeros_like(X)
    expected[CITES[0]] = X[CITES[1]]
    assert_allclose(run(text)[0][0], expected)
    assert checked(text).box().contexts == ("cites",) == tuple(checked(text).contexts)


def test_under_leaves_the_types_of_declared_contexts_alone():
    text = "context cites : [n, n]\ncontext bond : [edges(A), 2]\ndiagram main = bond under cites"
    assert checked(text).type == "() -> [edges(A), 2]"


def test_learned_edges_are_a_parameter():
    network = checked("diagram main = learn_edges[A | id ; matmul]", features=3).network()
    (y,) = evaluate(network.outputs, {"x": X, "learn_edges.mask": 2 + 0 * WEIGHTS})
    assert_allclose(y, 2 * MATRIX @ X)


def test_state_is_read_before_it_is_updated_and_shared_state_updates_in_turn():
    text = """
        layer count(x) {
          state seen : [] = 1
          if training { next seen = 2 * seen + 1 }
          return x * seen
        }
        diagram main = (count as shared c) ^ 2"""
    morphism = checked(text, features=3)
    network = morphism.network(training=True)
    y, seen = evaluate([*network.outputs, network.state["c.seen"].next], {"x": X, **first_values(network)})
    assert_allclose(y, X)
    assert seen == 7
    assert morphism.network(training=False).state["c.seen"].next is None


def test_boxes_follow_the_text():
    morphism = checked(PRELUDE + "diagram main = conv[4] as first ; (conv[4] as shared hop) ^ 2", features=3)
    (series,) = morphism.box().children
    first, repeat = series.children
    assert (first.kind, first.title, first.path, repeat.title) == ("layer", "conv[4]", "first", "2")
    assert [child.title for child in first.children] == ["W", "A", "@", "@"]
    assert [(child.label, child.shared) for child in repeat.children] == [("hop", True)] * 2
    assert repeat.inputs == first.outputs and first.results == first.children[-1].outputs
    network = morphism.network()
    assert network.boxes["hop"] == network.outputs and network.origins[network.boxes["first"][0]] == "first"


@pytest.mark.parametrize(
    "text",
    [
        "layer scaled(x : [n, k]) { return x * [1, 2, 3] }",
        "layer step[l](x : [n, k]) { return x + weight[l](x) }\ncell c : step[2] => residual[weight[2]]",
        "diagram part : [n, k] -> [n, k] = residual[linear[4]]\ndiagram main = linear[4] ; part",
        "diagram part = sum ; linear[2]\ndiagram main = expand ; part",
        "diagram part = A ; loops",
    ],
)
def test_a_part_that_suits_only_some_inputs_is_no_error(text):
    assert para.loads(text)
