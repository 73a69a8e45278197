import math

import pytest

from paralang.dsl.program import CheckedProgram
from paralang.ir.analysis.equivariance import equivariant
from paralang.ir.analysis.gcnn import gcnn
from paralang.ir.analysis.reach import hops

PRELUDE = """
dim k
context cites : [n, n]
context bond : [edges(A)]
layer conv[l](x : [n, j]) {
  param W : [j, l] = glorot
  return A @ x @ W
}
layer hop(x) { return A @ x }
"""


def network(diagram):
    return CheckedProgram.loads(f"{PRELUDE}\ndiagram main = {diagram}").diagram("main").network(False)


def layer(body, wires="x : [n, k]"):
    text = f"{PRELUDE}\nlayer main({wires}) {{\n  param W : [k, k] = glorot\n  return {body}\n}}"
    return CheckedProgram.loads(text).diagram("main").network(False)


@pytest.mark.parametrize(
    "diagram",
    [
        "id",
        "conv[8]",
        "conv[1] ; tanh ; conv[1]",
        "conv[8] ; relu ; conv[4] ; gelu ; sigmoid",
        "conv[8] ; dropout[0.5] ; conv[4]",
        "(A | id) ; matmul ; weight[16] ; relu",
        "weight[16] ; hop ; elu ; conv[3]",
        "hop ; hop ; weight[8] ; weight[4]",
        "gcn[8, false] ; relu ; gcn[4, false]",
        "(conv[8] ; relu ; conv[4]) under reverse(row_norm(loops(A)))",
        "conv[8] ; copy ; id | sigmoid ; mul",
        "conv[8] as shared only",
    ],
)
def test_gcnn_holds(diagram):
    assert gcnn(network(diagram)).reason == ""
    assert gcnn(network(diagram)).value


@pytest.mark.parametrize(
    "body",
    [
        "A @ (x @ W)",
        "relu(0.5 * (A @ x) @ transpose(W))",
        "sum_in(A, src(A, x) @ W)",
        "relu(A @ x @ W / sqrt(k) + exp(k * ones_like(x)))",
        "mean_in(A, src(A, x)) @ W",
        "A @ (x / degree(A)) @ W",
    ],
)
def test_gcnn_holds_however_the_layer_is_written(body):
    assert gcnn(layer(body)).value


@pytest.mark.parametrize(
    ("diagram", "reason"),
    [
        ("gcn[8]", "`gcn` reads the parameter `gcn.b` in σ"),
        ("relu", "before any M X W"),
        ("relu ; conv[8]", "`relu` acts on the input before any M X W"),
        ("weight[8]", "a W with no M"),
        ("hop ; conv[8]", "an M with no W"),
        ("hop ; relu ; weight[8]", "an M with no W"),
        ("conv[8] ; softmax", "`softmax` mixes the features"),
        ("l1_normalize ; conv[8]", "`l1_normalize` mixes the features"),
        ("conv[8] ; copy ; id | conv[8] ; add", "joins two branches"),
        ("conv[8] ; (conv[8] as shared again) ^ 2", "shares `again.W`"),
        ("conv[8] with low_rank[2]", "W is not its own parameter"),
        ("conv[8] ; gcn[8, false]", "`gcn` does not use the same M as `conv`"),
        ("conv[8] ; conv[8] under reverse(A)", "does not use the same M"),
        ("conv[8] under cites", "`cites`"),
        ("conv[8] under reweight(A, bond)", "the context `bond`"),
        ("learn_edges[conv[8]]", "the parameter `learn_edges.mask`"),
        ("conv[8] ; pool_sum", "its result is [graphs, 8]"),
        ("conv[8] ; pool_sum ; unpool", "pools"),
        ("conv[8] | conv[8]", "2 inputs"),
        ("copy ; conv[8] | (weight[2] ; discard)", "`weight.W` is not the W of any layer"),
    ],
)
def test_gcnn_fails(diagram, reason):
    finding = gcnn(network(diagram))
    assert not finding.value
    assert reason in finding.reason


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sum_in(A, dst(A, x)) @ W", "back to itself"),
        ("max_in(A, src(A, x)) @ W", "maximum"),
        ("sum_in(A, tanh(src(A, x))) @ W", "each message"),
        ("tanh(A @ x @ W) * degree(A)", "reads A outside any M"),
        ("A @ x @ W + degree(A)", "reads A in σ"),
        ("A @ x @ W * noise(x)", "noise"),
        ("A @ x @ detach(W)", "not its own"),
        ("A @ (x * concat(slice[0, 1](zeros_like(x)), slice[1, k](ones_like(x)))) @ W", "differs between features"),
        ("maximum(A @ x @ W, concat(slice[0, 1](zeros_like(x)), slice[1, k](ones_like(x))))", "differs between"),
    ],
)
def test_gcnn_fails_on_lookalikes(body, reason):
    assert reason in gcnn(layer(body)).reason


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("x @ W", 0),
        ("A @ x + x", 1),
        ("sym_norm(loops(A)) @ x", 1),
        ("reverse(A) @ (cites @ x)", 2),
        ("sum_in(A, dst(A, x))", 0),
        ("sum_in(reverse(A), src(A, x))", 0),
        ("sum_in(reverse(A), dst(A, x))", 1),
        ("x * degree(sym_norm(A))", 0),
        ("sum_in(A, softmax_in(A, sum(src(A, x) + dst(A, x))) * src(A, x))", 1),
        ("sum_in(A, src(A, sum_in(A, dst(A, x))))", 1),
        ("sum_in(loops(A), pad_loops(A, dst(A, x), x))", 0),
        ("sum_in(loops(A), pad_loops(A, dst(A, x), A @ x))", 1),
        ("sym_norm(reweight(A, exp(sum(src(A, x))))) @ x", 2),
        ("src(cites, x) * dst(cites, x)", 0),
        ("src(cites, A @ x)", 1),
        ("x * unpool(pool_sum(degree(A)))", 0),
        ("x / rows_sum(degree(A))", 0),
        ("pool_max(x)", math.inf),
        ("x - rows_mean(x)", math.inf),
        ("rows_sum(src(A, x))", math.inf),
    ],
)
def test_hops(body, count):
    finding = hops(layer(body))
    assert finding.value == count
    assert bool(finding.reason) == (count == math.inf)


def test_edge_data_is_one_hop_from_its_ends():
    assert hops(layer("e @ W", "e : [edges(A), k]")).value == 0
    assert hops(layer("sum_in(A, e)", "e : [edges(A), k]")).value == 1


def test_hops_are_counted_in_evaluation_and_of_all_but_the_graph():
    assert hops(network("gat[4, 2] ; batch_norm ; gcn[3]")).value == 2
    assert hops(network("embedding[4] ; hop")).value == 1
    assert hops(layer("A @ sum_in(A, bond)")).value == 2
    assert "`pool_mean` pools" in hops(network("conv[8] ; pool_mean")).reason


@pytest.mark.parametrize("diagram", ["gat[4, 2] ; batch_norm ; dropout[0.5]", "conv[8] under cites ; pool_max"])
def test_equivariant(diagram):
    assert equivariant(network(diagram)).value


def test_rows_of_parameters_or_noise_are_not_equivariant():
    assert "`embedding.table` : [n, 4] has a row for each node" in equivariant(network("embedding[4] ; hop")).reason
    assert "has a row for each edge" in equivariant(network("learn_edges[hop]")).reason
    assert not equivariant(layer("x + noise(x)")).value


def test_a_long_chain():
    chain = network("(conv[4] ; relu) ^ 1000")
    assert (gcnn(chain).value, equivariant(chain).value, hops(chain).value) == (True, True, 1000)
