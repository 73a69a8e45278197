"""Losses that take no target, and the library's methods that use them."""

import json

import numpy as np
import pytest
from learning import EXAMPLES, para_cli, rows_of, two_communities, write
from oracle import random_graph

import paralang as para

pytestmark = pytest.mark.filterwarnings("ignore:unused")
UNIT = "layer unit(z) { return (sum(z * z) - 1) ** 2 }\n"


def program(body, loss, *settings, own=UNIT):
    block = "\n".join([f"loss = {loss}", *settings])
    return para.loads(f"{own}diagram main = {body}\ntrain main {{\n{block}\n}}")


def communities():
    source, target, x, y = two_communities()
    return para.Data(para.Graph.from_edges(np.r_[source, target], np.r_[target, source]), x), y


def many_graphs():
    rng = np.random.default_rng(0)
    return para.Data(random_graph(rng, 6, 12, graphs=10), rng.normal(size=(60, 3)))


def softplus(x):
    return np.logaddexp(0, x)


def first_loss(model, data):
    """With the outputs that it was computed from."""
    start, stepped = (para.train(model, data, epochs=epochs, dtype="float64") for epochs in (0, 1))
    return stepped.history[0]["loss"], start.predict(data)


@pytest.mark.parametrize("settings", [(), ("batch = 3",), ("batch = 7", "fanout = 100")], ids=str)
@pytest.mark.parametrize("rows", ["nodes", "edges", "graphs", "loops"])
def test_the_loss_is_the_mean_over_any_rows(rows, settings):
    moved = {"nodes": "z", "edges": "src(A, z)", "graphs": "pool_sum(z)", "loops": "src(loops(A), z)"}[rows]
    own, data = f"layer moved(z) {{ return sum({moved} ** 2) }}\n", many_graphs()
    model = program("linear[2]", "moved", "optimizer = sgd[rate = 0]", *settings, own=own)
    if len(settings) == 2 and rows in ("graphs", "loops"):
        with pytest.raises(ValueError, match="cannot be sampled"):
            para.train(model, data)
        return
    loss, z = first_loss(model, data)
    source, target, _ = data.graph.relation("A")
    looped = np.r_[source, np.setdiff1d(range(60), source[source == target])]
    values = {"nodes": z, "edges": z[source], "graphs": z.reshape(10, 6, 2).sum(axis=1), "loops": z[looped]}[rows]
    assert loss == pytest.approx((values**2).sum(axis=1).mean(), rel=0.05 if rows == "loops" and settings else 1e-9)


def test_a_model_trains_saves_and_exports_its_embeddings(tmp_path):
    model = tmp_path / "m.safetensors"
    run = para_cli("train", EXAMPLES / "dgi.para", "karate", "--set", "hidden=4", "--epochs", 3, "--json", "-o", model)
    assert json.loads(run.stdout)["task"] == "training without labels" and "labels and split are not used" in run.stderr
    inner, whole = (rows_of(para_cli("predict", model, "karate", *at).stdout) for at in (["--at", "dgi.encoder"], []))
    assert len(inner) == 34 and [row["dgi.encoder_3"] for row in inner] == [row["output_3"] for row in whole]


def test_labels_later_get_a_whole_split_but_links_that_were_seen_are_not_tested():
    data, y = communities()
    first = para.train(program("gcn[3]", "unit"), data, epochs=2)
    tuned = para.train(para.loads("diagram main = gcn[3] ; linear[2]"), para.Data(data.graph, data.x, y), 0, 1, first)
    assert len(tuned.split["test"]) == 24
    links = para.loads("context pairs : [n, n]\ndiagram main = gcn[3] ; dot_decoder under pairs")
    assert not para.train(links, data, epochs=1, init=first).split["test"].size


def test_what_needs_a_target_is_refused(tmp_path):
    data, _ = communities()
    with pytest.raises(ValueError, match="needs a target"):
        para.train(program("gcn[3]", "unit", "metric = accuracy"), data)
    with pytest.raises(ValueError, match="nothing sets the size classes"):
        para.train(program("gcn[classes]", "unit", own=f"dim classes\n{UNIT}"), data)
    text = "layer all(z) { return rows_sum(sum(z)) }\ndiagram main = gcn[3]\ntrain main { loss = all }"
    file = write(tmp_path, m_para=text)
    assert "one number for each row" in para_cli("check", file, status=1).output


def test_grace_loss_is_info_nce():
    own = "layer views(x) { return x, linear[4](x), linear[4](x) }\n"
    loss, (_, u, v) = first_loss(program("views", "grace_loss[0.5]", own=own), communities()[0])
    u, v = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (u, v))

    def one_way(u, v):
        between, within = np.exp(u @ v.T / 0.5), np.exp(u @ u.T / 0.5)
        return -np.log(between.diagonal() / (between.sum(axis=1) + within.sum(axis=1) - within.diagonal()))

    assert loss == pytest.approx((one_way(u, v) + one_way(v, u)).mean() / 2, rel=1e-9)


def test_columns_are_dropped_whole_and_only_in_training():
    model, x = para.loads("diagram main = drop_columns[0.3]")["main"].compile(features=1000), np.ones((5, 1000), "f4")
    graph = para.Graph.from_edges([], [], 5)
    dropped = model.forward({}, graph, x, training=True)
    assert (dropped == dropped[0]).all() and set(dropped[0]) == {0, 1} and 0.65 < dropped.mean() < 0.75
    assert np.array_equal(model.forward({}, graph, x), x)


def test_vgae_loss_is_the_evidence_bound():
    own = "layer parts(x) { return linear[2](x), linear[2](x), dot_decoder(x), distmult_decoder(2 * x) }\n"
    loss, (mean, log_std, linked, unlinked) = first_loss(program("parts", "vgae_loss", own=own), communities()[0])
    divergence = (mean**2 + np.exp(log_std) ** 2 - 2 * log_std - 1).sum(axis=1).mean() / 2
    assert loss == pytest.approx(softplus(-linked).mean() + softplus(unlinked).mean() + divergence / 120, rel=1e-9)


@pytest.mark.parametrize(
    ("body", "loss"),
    [
        ("dgi[gcn[8] ; prelu]", "dgi_loss"),
        ("grace[gcn[8], 8, columns = [0, 0]]", "grace_loss"),
        ("vgae[gcn[8] ; relu, 4]", "vgae_loss"),
    ],
)
def test_each_method_lowers_its_loss_and_keeps_communities_apart(body, loss):
    data, y = communities()
    trained = para.train(program(body, loss, "optimizer = adam[rate = 0.02]"), data, epochs=60)
    losses, z = [record["loss"] for record in trained.history], trained.predict(data)[0]
    assert np.mean(losses[-10:]) < 0.97 * np.mean(losses[:10])
    centres = np.array([z[y == label].mean(axis=0) for label in (0, 1)])
    assert (np.linalg.norm(z[:, None] - centres, axis=2).argmin(axis=1) == y).mean() > 0.9
    assert sum("encoder" in path and path.endswith(".W") for path in trained.params) == 1
