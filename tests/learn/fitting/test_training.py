"""`para.train` on each kind of task, and what a trained model does."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from learning import two_communities

import paralang as para

GCN = "dim classes\ndiagram main = gcn[8] as first ; relu ; gcn[classes] as second\n"
LINEAR = "dim classes\ndiagram main = linear[classes] as out\n"


def program(model, *settings, rate=0.05):
    return para.loads(model + "train main {\n" + "\n".join([f"optimizer = adam[rate = {rate}]", *settings]) + "\n}\n")


def communities(seed=0, nodes=120, **fields):
    source, target, x, y = two_communities(nodes, seed)
    graph = para.Graph.from_edges(np.r_[source, target], np.r_[target, source], nodes)
    return para.Data(**{"graph": graph, "x": x, "y": y, **fields})


@pytest.fixture(scope="module")
def trained():
    return para.train(program(GCN), communities(), epochs=30)


def test_metrics_are_those_of_the_kept_epoch_on_held_out_rows(trained):
    data = communities()
    right = trained.predict(data).argmax(axis=1) == data.y
    assert trained.metrics["test"]["accuracy"] == right[trained.split["test"]].mean() > 0.9
    assert trained.metrics["val"]["accuracy"] == max(epoch["val_accuracy"] for epoch in trained.history)
    assert trained.baseline["test"]["accuracy"] == 0.5
    assert [epoch["epoch"] for epoch in trained.history] == list(range(1, 31))


def test_a_seed_decides_the_whole_run(trained):
    same, other = (para.train(program(GCN), communities(), seed=seed, epochs=30) for seed in (0, 1))
    np.testing.assert_equal(same.params, trained.params)
    assert not np.array_equal(other.params["first.W"], trained.params["first.W"])


def test_test_labels_have_no_effect_on_the_model(trained):
    data = communities(**trained.split)
    flipped = replace(data, y=np.where(np.isin(np.arange(120), data.test), 1 - data.y, data.y))
    np.testing.assert_equal(para.train(program(GCN), flipped, epochs=30).params, trained.params)


def test_with_only_training_rows_nothing_is_evaluated():
    model = para.train(program(GCN, "patience = 1"), communities(train=np.arange(120) < 60), epochs=4)
    assert (model.metrics, model.best_epoch) == ({"val": {}, "test": {}}, 4)
    assert set(model.history[0]) == {"epoch", "loss", "seconds"}


def test_patience_on_the_train_blocks_own_loss():
    data = communities(y=np.random.default_rng(0).integers(2, size=120))
    model = para.train(program(GCN, "loss = cross_entropy[[3, 3]]", "metric = loss", "patience = 5"), data)
    assert (model.stopped, len(model.history)) == ("patience", model.best_epoch + 5)
    assert model.metrics["val"]["loss"] == pytest.approx(3 * model.metrics["val"]["log_loss"], rel=1e-4)


def test_a_new_graph_shares_nothing_with_the_training_graph(trained):
    new = communities(seed=1, nodes=50)
    plain = para.loads(GCN)["main"].compile(features=2, classes=2)
    np.testing.assert_allclose(trained.predict(new), plain.forward(trained.params, new.graph, new.x), atol=1e-4)
    assert trained.predict(new, at="first").shape == (50, 8)
    with pytest.raises(para.InputError, match="no box has the path `third`.*first"):
        trained.predict(new, at="third")


def test_a_blank_label_is_predicted_and_is_outside_the_loss():
    zero = "layer zero(x : [n, k]) {\n param W : [k, 2] = zeros\n return x @ W\n}\ndiagram main = zero\n"
    data = para.Data(x=np.ones((3, 2)), y=["a", "", "b"])
    model = para.train(para.loads(zero), data, epochs=1)
    assert model.history[0]["loss"] == pytest.approx(0.6931, abs=1e-4)
    assert (model.classes, model.probabilities(data).shape) == (["a", "b"], (3, 2))


def test_a_loss_that_is_not_finite_stops_training_and_keeps_the_best_model():
    text = LINEAR + "train main {\n loss = mse\n optimizer = sgd[rate = 50.0]\n}"
    data = communities(y=np.linspace(0, 1, 120))
    with pytest.warns(RuntimeWarning, match=r"NaN or infinite at epoch \d+") as caught:
        model = para.train(para.loads(text), data)
    assert f"epoch {len(model.history) + 1};" in str(caught[0].message)
    assert model.metrics["val"]["rmse"] == pytest.approx(np.nanmin([epoch["val_rmse"] for epoch in model.history]))


def test_a_table_with_no_edges_trains_a_plain_network_in_the_targets_units():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.uniform(20, 200, 200), "rooms": rng.uniform(1, 6, 200)})
    table["price"] = 3000 * table.area + 10_000 * table.rooms + 50_000
    data = para.read_data(table, target="price")
    for settings in ([], ["batch = 40"]):
        model = para.train(program(LINEAR, *settings), data, epochs=150)
        np.testing.assert_allclose(model.predict(data)[:, 0], table.price, rtol=0.02)
    assert model.metrics["test"]["r2"] > 0.999 and model.baseline["test"]["r2"] <= 0


def test_several_labels_with_blanks():
    data = communities()
    y = np.where(np.random.default_rng(0).random((120, 2)) < 0.1, np.nan, data.x > 0)
    model = para.train(program(LINEAR), replace(data, y=y), epochs=80)
    assert model.task.kind == "multi-label classification" and model.metrics["test"]["roc_auc"] > 0.95


def test_graphs_are_classified_in_batches():
    rng = np.random.default_rng(0)
    sizes, y = rng.integers(4, 9, 60), np.arange(60) % 2
    rings = [para.Graph.from_edges(np.arange(size), (np.arange(size) + 1) % size) for size in sizes]
    graphs = [
        ring if label else para.Graph.from_edges([0], [1], ring.nodes) for ring, label in zip(rings, y, strict=True)
    ]
    text = "dim classes\ndiagram main = pool_mean ; linear[classes]\n"
    model = para.train(program(text, "batch = 8"), para.Data(graphs, y=y), epochs=10)
    assert model.features[:2] == ["degree=0", "degree=1"]
    assert (model.predict(para.Data(graphs)).argmax(axis=1) == y).all()


def test_edges_are_predicted_from_a_context():
    data = communities()
    bond = np.random.default_rng(0).normal(size=(data.graph.edges, 2))
    text = "dim k\ncontext bond : [edges(A), k]\ndiagram main : () -> [edges(A), 1] = bond ; linear[1]\n"
    model = para.train(program(text), para.Data(data.graph.with_context(bond=bond), y=bond @ [1, -2]), epochs=150)
    assert model.metrics["test"]["rmse"] < 0.05
    with pytest.raises(para.InputError, match="the context `bond`, which the data lacks"):
        model.predict(data)


def test_links_are_predicted_and_a_random_graph_leaks_none():
    text = "context pairs : [n, n]\ndiagram main = gcn[8] ; dot_decoder under pairs\n"
    assert para.train(program(text), communities(y=None, nodes=400), epochs=30).metrics["test"]["roc_auc"] > 0.68
    rng = np.random.default_rng(0)
    source, target = rng.integers(1000, size=(2, 4000))
    graph = para.Graph.from_edges(np.r_[source, target], np.r_[target, source], 1000)
    model = para.train(program(text), para.Data(graph, rng.normal(size=(1000, 2))), epochs=30)
    assert model.metrics["test"]["roc_auc"] == pytest.approx(0.5, abs=0.07)


def test_a_saved_model_needs_no_other_file(tmp_path):
    (tmp_path / "layers.para").write_text("layer mine[l](x) {\n return gcn[l](x)\n}\n")
    (tmp_path / "m.para").write_text(
        'import "layers.para"\ndim classes\ndim h = 4\ndiagram main = mine[h] ; relu ; gcn[classes]\n'
    )
    model = para.train(para.load(tmp_path / "m.para"), communities(), epochs=3, settings={"h": 8})
    model.save(tmp_path / "m.safetensors")
    for name in ("layers.para", "m.para"):
        (tmp_path / name).unlink()
    loaded = para.load_model(tmp_path / "m.safetensors")
    np.testing.assert_equal(loaded.predict(communities(1)), model.predict(communities(1)))
    assert (loaded.metrics, loaded.classes) == (model.metrics, model.classes)
    assert [path.name for path in tmp_path.iterdir()] == ["m.safetensors"]


def test_a_damaged_or_newer_model_is_a_clear_error(trained, tmp_path):
    path = tmp_path / "m.safetensors"
    trained.save(path)
    whole = path.read_bytes()
    for content, message in [
        (whole[:-9], "damaged"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b"relu", b"gelu"), "checksum"),
        (re.sub(rb'"version":"\d"', b'"version":"9"', whole), "newer format version 9"),
        (safetensors.numpy.save({"W": np.ones(1)}), "not a model"),
        (json.dumps({}).encode(), "not a model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(para.InputError, match=message):
            para.load_model(path)


def test_fine_tuning_with_lora_changes_only_the_new_parameters(trained):
    tuned = GCN.replace("diagram main", "diagram base") + "diagram main = base with lora[2]\n"
    data = communities(1)
    np.testing.assert_allclose(
        para.train(program(tuned), data, epochs=0, init=trained).predict(data), trained.predict(data), atol=1e-4
    )
    model = para.train(program(tuned), replace(data, train=np.arange(60)), epochs=5, init=trained)
    np.testing.assert_equal(model.params["first.W"], trained.params["first.W"])
    merged, change = model.merged(), model.params["first.U"] @ model.params["first.V"]
    assert merged.keys() == trained.params.keys() and change.any()
    np.testing.assert_allclose(merged["first.W"], trained.params["first.W"] + change, atol=1e-6)


def test_parameters_with_a_row_for_each_node_follow_the_ids(tmp_path):
    data = communities(ids=[f"n{i}" for i in range(120)])
    para.train(program("diagram main = embedding[2]\n"), data, epochs=3).save(tmp_path / "m.safetensors")
    model = para.load_model(tmp_path / "m.safetensors")
    np.testing.assert_equal(model.predict(para.Data(x=np.ones((2, 1)), ids=["n7", "n3"])), model.predict(data)[[7, 3]])
    with pytest.raises(para.InputError, match="lacks stranger"):
        model.predict(para.Data(x=np.ones((2, 1)), ids=["n7", "stranger"]))


@pytest.mark.parametrize(
    ("text", "settings", "fields", "message"),
    [
        (GCN, ["fanout = [5, 5, 5]"], {}, "`fanout` has 3 numbers"),
        (GCN, ["batch = 8"], {}, "the data is one graph"),
        (GCN, ["metric = rmse", "loss = cross_entropy"], {}, "does not measure classification"),
        (GCN, [], {"y": None}, "no target"),
        (GCN, [], {"y": [0, 1]}, "predicts for 120 nodes, but the target has 2 rows"),
        (GCN, [], {"x": np.ones((7, 2))}, "7 rows for 120 nodes"),
        (GCN, [], {"x": np.full((120, 2), math.nan)}, "row 0 of the features holds NaN"),
        (GCN, [], {"train": np.ones(7, bool)}, r"the mask `train` has the shape \(7,\)"),
        (GCN, [], {"train": np.zeros(120, bool)}, "no training row"),
        ("dim h\n" + GCN.replace("8", "h"), [], {}, "does not set `dim h`"),
        ("diagram main : [n, 5] -> [n, 2] = gcn[2]\n", [], {}, r"as \[n, 5\], but the data gives \[n, 2\]"),
    ],
)
def test_data_that_does_not_fit_is_an_error(text, settings, fields, message):
    with pytest.raises(para.InputError, match=message):
        para.train(program(text, *settings), communities(**fields))
