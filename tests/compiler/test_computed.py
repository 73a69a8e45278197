"""Computed relations, orders and tables, from text to every way of running it."""

import importlib.util
import tracemalloc

import numpy as np
import pytest
from learning import EXAMPLES, para_cli, two_communities, write
from oracle import assert_matches_interpreter, random_graph

import paralang as para
from paralang.runtime.errors import InputError

GRAPH = random_graph(np.random.default_rng(0), 9, 30, graphs=3)
X = np.random.default_rng(1).normal(size=(GRAPH.nodes, 3))
EVERYTHING = """
layer main(x : [n, 3]) {
  param table : [2, 4] = normal[1]
  h = (transformer_conv[2, 2, 0.2] under complete())(x)
  h = h + (gat[4] under knn[3](h))(h) + (gcn[4] under radius[1.5](x))(h)
  h = h + top_k[0.5, sage[4] under remove_edges[0.3](A)](h) + resample(A) @ shuffle(h)
  return linear[2](h * lookup(table, rank_nodes(sum(h)) > 3))
}
"""


def program(body, prelude=""):
    return para.loads(f"{prelude}\nlayer main(x : [n, 3]) {{\n return {body}\n}}")["main"]


def value_of(body, x=X, graph=GRAPH, **options):
    model = program(body).compile(dtype="float64")
    return model.forward(model.init(), graph, x, **options)


@pytest.mark.parametrize("training", [False, True])
def test_all_together_equal_the_interpreter(training):
    model = para.loads(EVERYTHING)["main"].compile(dtype="float64")
    assert_matches_interpreter(model, GRAPH, training=training, forward=True)


def test_attention_over_all_pairs_is_pytorch_geometrics():
    torch, nn = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.nn")
    model = program("(transformer_conv[4, 2] under complete())(x)").compile(dtype="float64")
    params, theirs = model.init(), nn.TransformerConv(3, 4, 2).double()
    for ours, name in (("query", "query"), ("key", "key"), ("value", "value"), ("root", "skip")):
        linear = getattr(theirs, f"lin_{name}")
        params[f"main.transformer_conv.{ours}.W"] = linear.weight.detach().numpy().T
        params[f"main.transformer_conv.{ours}.b"] = linear.bias.detach().numpy()
    owners, x = torch.arange(3).repeat_interleave(9), torch.tensor(X, requires_grad=True)
    expected = theirs(x, (owners[:, None] == owners).nonzero().T)
    expected.square().sum().backward()
    y, pullback = model.vjp(params, GRAPH, X)
    np.testing.assert_allclose(y, expected.detach(), atol=1e-12)
    np.testing.assert_allclose(pullback(2 * y)[1], x.grad, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("percent", [30, 55])
def test_a_whole_share_of_the_nodes_is_not_rounded_up(percent, dtype):
    """0.3 * 50 is above 15 in float32, and 0.55 * 100 above 55 in float64."""
    sizes = np.arange(101)
    model = program(f"pool_sum(keep_top[{percent / 100}](sum(x), ones_like(sum(x))))").compile(dtype=dtype)
    graph = para.Graph.batch([para.Graph.from_edges([], [], size) for size in sizes])
    assert np.array_equal(model.forward({}, graph, np.ones((graph.nodes, 3))), -(-percent * sizes // 100))


def test_top_k_is_pytorch_geometrics_with_zeros_for_the_rest():
    torch, nn = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.nn")
    model = program("(top_k[0.4, neighbours] as top)(x)", "layer neighbours(x) { return x + sum_in(A, src(A, x)) }")
    theirs, edges = nn.TopKPooling(3, 0.4).double(), torch.tensor(np.array(GRAPH.relation("A")[:2])).long()
    with torch.no_grad():
        x, edges, _, _, rows, _ = theirs(torch.tensor(X), edges, batch=torch.arange(3).repeat_interleave(9))
    expected = np.zeros_like(X)
    expected[rows] = x.index_add(0, edges[1], x[edges[0]])
    params = dict.fromkeys(model.parameters, theirs.select.weight.detach().numpy()[0])
    np.testing.assert_allclose(model.compile(dtype="float64").forward(params, GRAPH, X), expected, atol=1e-12)


def test_attention_over_all_pairs_takes_no_memory_for_each():
    model = program("(transformer_conv[2, 2, 0.1] under complete())(x)").compile()
    params, x = model.init(), np.ones((3000, 3))
    model.backward(params, GRAPH, X, np.ones((len(X), 4)), training=True)
    tracemalloc.start()
    model.backward(params, para.Graph.from_edges([], [], len(x)), x, np.ones((len(x), 4)), training=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) ** 2


def test_selections_keep_weights_and_carry_values():
    source, target, weights = GRAPH.relation("A")
    body = "sum_in(twice(A), weights(twice(A)) * selected(twice(A), src(A, x)))"
    prelude = "layer twice(M : [n, n]) {\n S = select(M, weights(M) > 1)\n return select(S, weights(S) < 1.5)\n}"
    expected, kept = np.zeros_like(X), (weights > 1) & (weights < 1.5)
    np.add.at(expected, target[kept], weights[kept, None] * X[source[kept]])
    np.testing.assert_allclose(program(body, prelude).compile(dtype="float64").forward({}, GRAPH, X), expected)


def test_edges_are_removed_in_training_alone():
    body = "degree(reweight(remove_edges[0.25](complete()), 1))"
    graph, x = para.Graph.from_edges([], [], 100), np.zeros((100, 3))
    assert value_of(body, x, graph).sum() == 10_000
    assert value_of(body, x, graph, training=True).sum() == pytest.approx(7_500, abs=200)


def test_random_rows_stay_in_their_graph_and_are_uniform():
    model = program("shuffle(x), src(resample(A), x), dst(resample(A), x) - dst(A, x)").compile()
    x, owners = np.arange(27.0).repeat(3).reshape(27, 3), GRAPH.relation("A").source // 9
    shuffled, drawn, moved = map(np.array, zip(*(model.forward({}, GRAPH, x, seed=i) for i in range(900)), strict=True))
    assert (np.sort(shuffled[..., 0].reshape(900, 3, 9)).reshape(900, 27) == np.arange(27)).all()
    assert (drawn[..., 0] // 9 == owners).all() and not moved.any()
    for rows in (shuffled[:, 0, 0], drawn[:, 0, 0]):
        assert np.bincount(rows.astype(int)) == pytest.approx([100] * 9, abs=40)


@pytest.mark.parametrize(
    ("body", "x", "message"),
    [
        ("knn[2](x) @ x", np.where(np.arange(27)[:, None] == 4, np.nan, X), "finite coordinates, but node 4 has nan"),
        ("lookup([1, 2], max(x))", np.full((27, 3), 2), "whole numbers from 0 to 1, but row 0 has 2"),
        ("lookup([1, 2], max(x))", np.full((27, 3), 0.5), "row 0 has 0.5"),
        ("complete() @ x", np.zeros((50_000, 3)), "2,500,000,000 pairs here"),
        ("sum_in(complete(), rank_in(complete(), src(complete(), x)))", np.zeros((20_000, 3)), "would list more than"),
    ],
)
def test_errors_when_running(body, x, message):
    with pytest.raises(InputError, match=message):
        value_of(body, x, para.Graph.from_edges([], [], len(x)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("knn[0](x) @ x", "at least 1 neighbour"),
        ("knn[1.5](x) @ x", "whole"),
        ("knn(x) @ x", "needs settings"),
        ("radius[-1](x) @ x", "a distance above 0"),
        ("knn[2](src(A, x)) @ x", "a row for each node"),
        ("complete(x) @ x", "takes no wires, but gets 1"),
        ("select(A, x) @ x", "one number for each edge"),
        ("selected(knn[2](x), weights(A))", "not selected from"),
        ("src(knn[2](x), x) + src(A, x)", "their rows stand for different things"),
        ("loops(resample(A)) @ x", "add them first"),
        ("rank_in(A, x)", r"expected \[edges\(A\), 3\]"),
        ("shuffle(pool_sum(x))", "a row for each node"),
        ("lookup(x, max(x))", "without a row axis"),
        ("lookup([1, 2], x)", "one whole number for each row"),
        ("(learn_edges[gcn[2]] under knn[2](x))(x)", "cannot have a row for each of"),
        ("(linear[2] with { W = W + rows_sum(degree(complete())) })(x)", "cannot read the context"),
    ],
)
def test_errors_when_checking(body, message):
    with pytest.raises(para.ParaError, match=message):
        program(body)


@pytest.mark.parametrize(
    ("body", "hops"),
    [
        ("complete() @ x", "inf"),
        ("degree(knn[2](x))", "inf"),
        ("degree(complete()) * x", 0),
        ("shuffle(x)", "inf"),
        ("resample(A) @ x", "inf"),
        ("rank_nodes(x)", "inf"),
        ("select(A, weights(A) > 1) @ x", 1),
        ("degree(select(A, max(src(A, A @ x))))", 2),
        ("select(complete(), 1 + weights(complete())) @ x", "inf"),
        ("sum_in(A, rank_in(A, src(A, x)))", 1),
        ("sum_in(reverse(A), rank_in(A, src(A, x)))", 2),
        ("lookup([1, 2], max(x))", 0),
    ],
)
def test_hops(body, hops):
    program(body, f"assert hops(main) == {hops}\nassert not gcnn(main)")


def test_cells_see_through_computed_edges():
    text = """
    layer near[k](x : [n, 3]) { return knn[k](x) @ x }
    layer far_apart[k](x : [n, 3]) { return knn[k](2 * x) @ x }
    layer learned(x : [n, 3]) { return remove_edges(radius[2](weight[2](x))) @ x }
    layer on_edges(x : [n, 3]) { return src(radius[2](x), x) }
    layer pooled(x : [n, 3]) { return unpool(pool_sum(x)) }
    layer paired(x : [n, 3]) { return complete() @ x }
    cell scale : near[2] => far_apart[2]
    cell same : learned as one => learned as other
    cell edges : (on_edges ; copy ; add ; abs) => (on_edges ; abs ; copy ; add)
    cell sums : pooled => paired
    """
    assert para.loads(text).cells == {"scale": "tested", "same": "proved", "edges": "tested", "sums": "tested"}
    with pytest.raises(para.ParaError, match="refuted"):
        para.loads(text + "cell more : near[2] => near[3]")


def test_a_reparameterisation_reaches_the_values_that_choose_edges():
    prelude = "layer f(x) {\n param W : [3, 1] = glorot\n return knn[2](x @ W) @ x\n}"
    plain, squared = (program(body, prelude).compile() for body in ("f(x)", "(f with { W = W * W })(x)"))
    (old,), ((new, value),) = plain.init(), squared.init().items()
    assert np.array_equal(squared.forward({new: value}, GRAPH, X), plain.forward({old: value * value}, GRAPH, X))


def test_results_on_computed_edges_and_their_gradients():
    model = program("src(complete(), x) * dst(complete(), x), src(radius[2](linear[2](x)), x)").compile(dtype="float64")
    assert_matches_interpreter(model, GRAPH, forward=True)


def test_grad_goes_through_them():
    text = """
    layer f(x) {
      param table : [2, 3] = normal[1]
      return tanh(radius[2](x) @ x + complete() @ shuffle(x)) * lookup(table * rows_sum(x), sum(x) > 0)
    }
    diagram main : [n, 3] -> ([n, 3], [n, 3]) = linear[3] ; grad[f]
    """
    assert_matches_interpreter(para.loads(text)["main"].compile(dtype="float64"), GRAPH)


def test_with_types_random_rows_keep_their_type():
    text = """
    nodes paper, author
    context writes : [paper, author]
    layer main(a : [author]) {
      return shuffle(a), src(resample(writes), a), lookup([5, 6, 7, 8], a), select(writes, src(writes, a) > 1) @ a
    }
    """
    source, target = np.arange(40) % 4, np.arange(40) % 2
    graph = para.Graph.from_types({"paper": 2, "author": 4}, {("author", "writes", "paper"): (source, target)})
    shuffled, drawn, entries, sums = para.loads(text)["main"].compile().forward({}, graph, np.array([3, 2, 1, 1]))
    assert (sorted(shuffled), set(drawn)) == ([1, 1, 2, 3], {1, 2, 3})
    assert (entries.tolist(), sums.tolist()) == ([8, 7, 6, 6], [30, 20])


def test_the_emitted_module_and_the_torch_module_give_the_same(tmp_path):
    para_cli("compile", write(tmp_path, m_para=EVERYTHING), "-o", tmp_path / "model.py")
    spec = importlib.util.spec_from_file_location("model", tmp_path / "model.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    model = para.loads(EVERYTHING)["main"].compile()
    params, graph = model.init(), module.Graph(GRAPH.nodes, GRAPH.relations, None, GRAPH.graph_sizes)
    assert np.array_equal(module.forward(params, graph, X, seed=3), model.forward(params, GRAPH, X, seed=3))

    torch = pytest.importorskip("torch")
    model = program("(edge_conv[linear[2]] under knn[3](x))(x)").compile(dtype="float64")
    layer, x, batch = model.to_torch(), torch.tensor(X, requires_grad=True), torch.arange(3).repeat_interleave(9)
    params = {path: value.detach().numpy() for path, value in layer.named_parameters()}
    np.testing.assert_allclose(layer(x, batch=batch).detach(), model.forward(params, GRAPH, X))
    assert torch.autograd.gradcheck(lambda x: layer(x, batch=batch), x)


def clouds():
    """Rings and discs, as paths of 16 points each."""
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    points = rng.normal(size=(120, 16, 2))
    points /= np.where(y[:, None, None], np.linalg.norm(points, axis=2, keepdims=True), 1)
    path = para.Graph.from_edges(np.arange(15), np.arange(1, 16), 16)
    return para.Data(para.Graph.batch([path] * 120), points.reshape(-1, 2), y)


@pytest.mark.parametrize("example", ["transformer", "dgcnn", "top_k"])
def test_the_examples_learn_from_batches_of_graphs(example):
    assert para.train(para.load(EXAMPLES / f"{example}.para"), clouds(), epochs=40).metrics["test"]["accuracy"] > 0.85


def test_explaining_and_sampling():
    source, target, x, y = two_communities()
    data = para.Data(para.Graph.from_edges(source, target, len(x)), x, y)
    text = "layer near(x) { return knn[4](x) @ x }\ndiagram main = linear[3] ; relu ; near ; gcn[2]"
    explanation = para.train(para.loads(text), data, epochs=5).explain(data, node=3)
    assert explanation.exact and len(explanation.by_neighbour) >= 4
    assert explanation.constant + sum(explanation.by_neighbour.values()) == pytest.approx(explanation.prediction, 1e-4)
    for construct, source in (("knn", text), ("select", "diagram main = gcn[2] under remove_edges[0.1](A)")):
        with pytest.raises(InputError, match=f"cannot be sampled: .* uses `{construct}`"):
            para.train(para.loads(source + "\ntrain main { fanout = 2 }"), data, epochs=1)


def test_selected_edges_are_explained():
    source, target, x, y = two_communities()
    data = para.Data(para.Graph.from_edges(source, target, len(x)), x, y)
    plain = para.train(para.loads("diagram main = gin[linear[2]]"), data, epochs=2)
    selection = para.train(
        para.loads("diagram main = gin[linear[2]] under select(A, ones_like(weights(A)))"), data, epochs=2
    )
    ours, theirs = (
        {edge.row: edge.gradient for edge in each.explain(data, node=99).edges} for each in (selection, plain)
    )
    assert theirs and ours == pytest.approx(theirs, abs=1e-5)


def test_a_column_of_indices_is_not_standardised(tmp_path):
    rows = "".join(f"{i},{i * 0.37},{i % 7},{i % 7 in (1, 4, 5)}\n" for i in range(200))
    text = "layer main(x) {\n param table : [7, 2] = zeros\n return lookup(table, slice[1, 2](x))\n}"
    nodes, edges = write(tmp_path, nodes_csv="id,size,element,label\n" + rows, edges_csv="source,target\n0,1\n")
    trained = para.train(
        para.loads(text), para.read_data(nodes=nodes, edges=edges, target="label", directed=True), epochs=5
    )
    assert trained.metrics["test"]["accuracy"] == 1
    assert [code.scale == 1 for code in trained.encodings["x"].columns] == [False, True]


def test_a_radius_is_in_the_units_of_its_columns(tmp_path):
    """Points stand 100 apart, and some have a partner at 1. Standardised, all would be within the radius."""
    places = [(100 * i + step, i % 2 == 0) for i in range(120) for step in range(2 - i % 2)]
    rows = "".join(f"{i},{i * 0.37},{place},{is_paired}\n" for i, (place, is_paired) in enumerate(places))
    text = "layer main(x) {\n return linear[2](expand(10 * degree(radius[5](slice[1, 2](x))) - 5))\n}"
    nodes, edges = write(tmp_path, nodes_csv="id,size,place,label\n" + rows, edges_csv="source,target\n0,1\n")
    data = para.read_data(nodes=nodes, edges=edges, target="label", directed=True)
    trained = para.train(para.loads(text), data, epochs=200)
    assert trained.metrics["test"]["accuracy"] == 1
    assert [code.scale == 1 for code in trained.encodings["x"].columns] == [False, True]


def test_coordinates_that_diverge_end_training_as_a_loss_that_diverges_does():
    text = """
    layer near(x) { return knn[2](x) @ x }
    diagram main = linear[2] ; exp ; near ; pool_sum ; linear[2]
    train main { optimizer = adam[rate = 1000] }
    """
    with pytest.raises(InputError, match="a lower rate may help"):
        para.train(para.loads(text), clouds(), epochs=5)
