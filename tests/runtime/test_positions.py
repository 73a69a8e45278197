"""Laplacian and random-walk encodings, against PyTorch Geometric and dense linear algebra."""

import runpy

import numpy as np
import pandas as pd
import pytest
from learning import para_cli, two_communities, write

import paralang as para
from paralang.learn.tasks.problem import pose
from paralang.runtime.serve.positions import laplacian_positions, walk_positions

READER = """
dim k
dim steps
context laplacian : [n, k]
context random_walk : [n, steps]
diagram positions = laplacian | random_walk ; concat
"""
OPTIONS = {"laplacian": 3, "random_walk": 4, "undirected": True}


def connected(nodes, extra):
    rng = np.random.default_rng(nodes)
    pairs = np.c_[[np.arange(nodes - 1), np.arange(1, nodes)], rng.integers(nodes, size=(2, extra))]
    pairs = np.unique(np.sort(pairs[:, pairs[0] != pairs[1]], axis=0), axis=1)
    return np.c_[pairs, pairs[::-1]]


@pytest.mark.parametrize(("nodes", "extra"), [(30, 20), (400, 900), (400, 3)])
def test_a_connected_graph_gets_pygs(nodes, extra):
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    ends = connected(nodes, extra)
    theirs, graph = pyg.data.Data(edge_index=torch.tensor(ends), num_nodes=nodes), para.Graph.from_edges(*ends)
    walks = pyg.transforms.AddRandomWalkPE(6)(theirs).random_walk_pe
    np.testing.assert_allclose(walk_positions(graph, 6), walks, atol=1e-6)
    entries, weights = pyg.utils.get_laplacian(theirs.edge_index, normalization="sym", dtype=torch.float64)
    vectors = np.linalg.eigh(pyg.utils.to_dense_adj(entries, edge_attr=weights)[0].numpy())[1][:, 1:6]
    ours = laplacian_positions(graph, 5)
    np.testing.assert_allclose(ours, vectors * np.sign((ours * vectors).sum(axis=0)), atol=1e-4)


def test_equal_eigenvalues_still_give_orthogonal_eigenvectors():
    vectors = laplacian_positions(para.Graph.from_edges(np.zeros(499, int), np.arange(1, 500)), 4)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(4), atol=1e-9)
    np.testing.assert_allclose([vectors[0], vectors.sum(axis=0)], 0, atol=1e-7)


@pytest.mark.parametrize("positions", [laplacian_positions, walk_positions])
def test_components_do_not_change_each_other(positions):
    ends = connected(30, 20), [[0], [1]], connected(12, 9)
    parts = [para.Graph.from_edges([], [], 2), *(para.Graph.from_edges(*each) for each in ends)]
    whole = positions(para.Graph.batch(parts), 3)
    np.testing.assert_allclose(whole, np.vstack([positions(part, 3) for part in parts]), atol=1e-12)
    assert not whole[:2].any() and not whole[32:34, 1:].any() and whole[34:].any()


def test_saved_and_emitted_models_compute_them_for_a_new_graph(tmp_path):
    def files(seed):
        source, target, _, y = two_communities(40, seed)
        pd.DataFrame({"source": source, "target": target}).to_csv(edges := tmp_path / f"edges{seed}.csv", index=False)
        return {"nodes": pd.DataFrame({"id": range(40), "y": y}), "edges": edges}, source, target

    program = para.loads(f"{READER}diagram main = positions ; linear[2]")
    para.train(program, para.read_data(**files(0)[0], target="y", **OPTIONS), epochs=1).save(tmp_path / "m")
    model, (tables, source, target) = para.load_model(tmp_path / "m"), files(1)
    data = para.read_data(**tables, like=model)
    given = np.c_[laplacian_positions(data.graph, 3), walk_positions(data.graph, 4)]
    expected = given @ model.params["linear.W"] + model.params["linear.b"]
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-5)
    para_cli("compile", tmp_path / "m", "-o", tmp_path / "module.py")
    module = runpy.run_path(str(tmp_path / "module.py"))
    np.testing.assert_allclose(module["predict"](module["graph"](source, target, range(40))), expected, atol=1e-5)


def test_no_held_out_link_has_a_part_in_them():
    source, target, *_ = two_communities(40)
    data = para.read_data(edges=pd.DataFrame({"source": source, "target": target}), **OPTIONS)
    scoring = "context pairs : [n, n]\ndiagram main = positions ; linear[4] ; dot_decoder under pairs"
    program = para.loads(READER + scoring)
    problem = pose(program["main"].morphism, data, np.random.default_rng(0), "float64", None, print, lambda rows: rows)
    seen = para.Graph.from_edges(*np.c_[problem.split["train"], problem.split["train"][::-1]], data.graph.nodes)
    assert seen.edges < data.graph.edges
    np.testing.assert_allclose(problem.feed.graph.context("laplacian"), laplacian_positions(seen, 3), atol=1e-9)
    np.testing.assert_allclose(problem.feed.graph.context("random_walk"), walk_positions(seen, 4), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--laplacian 2", "give its width with --random-walk K"), ("--laplacian two", "must be a whole number")],
)
def test_a_missing_or_bad_width_is_named(tmp_path, options, message):
    program = write(tmp_path, m_para=f"{READER}diagram main = positions ; linear[2]")
    assert message in para_cli("train", program, "karate", *options.split(), status=1).output
