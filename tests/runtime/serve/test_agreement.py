"""An emitted module and `para predict` make the same of awkward ids, edges and cells."""

import runpy
import warnings

import numpy as np
import pandas as pd
import pytest
from learning import para_cli, rows_of, write

IDS = ["007", "7", "7.0", "NA", "nan", "1e3", "b"]
NODES = {
    "id": IDS,
    "region": ["NA", "EU", "SA", "NA", "EU", "SA", "NA"],
    "size": ["1", "2.5", "", "NA", "4", "8", "3"],
    "y": [1.5, 0.2, 3.1, 4.4, 0.7, 2.9, 1.1],
    "split": ["train"] * 5 + ["val", "test"],
}
ONE_WAY = [(0, 1), (1, 2), (3, 2), (4, 3), (5, 0)]
BOTH_WAYS = ONE_WAY + [(v, u) for u, v in ONE_WAY]
EDGE_LISTS = {
    "one way": ONE_WAY,
    "both ways": BOTH_WAYS,
    "repeats": [(0, 1), (0, 1), *BOTH_WAYS],
    "a mix": [(2, 2), (2, 1), *ONE_WAY, (2, 2), (4, 3), (6, 6)],
    "none": [],
}
REGIONS = [NODES["region"], ["NA"] * 7, ["NA", "eu", "", "Oceania", " SA", "na", "N/A"]]
TRAININGS = {"--directed": ONE_WAY, "--undirected": ONE_WAY, "": BOTH_WAYS}


def deployed(folder, *arguments):
    source = write(folder, m_para="diagram main = graph_conv[1]")
    para_cli("train", source, *arguments, "--epochs", 1, "-o", folder / "m.safetensors")
    para_cli("compile", folder / "m.safetensors", "-o", folder / "emitted.py")
    return runpy.run_path(str(folder / "emitted.py"))


def command(folder, *data):
    return [float(row["prediction"]) for row in rows_of(para_cli("predict", folder / "m.safetensors", *data).stdout)]


def ends(pairs):
    return {"source": [IDS[u] for u, _ in pairs], "target": [IDS[v] for _, v in pairs]}


def tables(folder, nodes, pairs):
    texts = [pd.DataFrame(columns).to_csv(index=False) for columns in (nodes, ends(pairs))]
    paths = write(folder, nodes_csv=texts[0], edges_csv=texts[1])
    return "--nodes", paths[0], "--edges", paths[1]


@pytest.mark.parametrize("flag", TRAININGS)
def test_tables(flag, tmp_path):
    module = deployed(tmp_path, *tables(tmp_path, NODES, TRAININGS[flag]), "--target", "y", *flag.split())
    assert module["COLUMNS"] == ["region", "size"]
    found = {}
    for name, pairs in EDGE_LISTS.items():
        for i, regions in enumerate(REGIONS):
            nodes, graph = NODES | {"region": regions}, module["graph"](**ends(pairs), ids=IDS)
            with warnings.catch_warnings(action="ignore"):  # of the unseen region
                found[name, i] = module["predict"](graph, nodes).ravel()
            np.testing.assert_allclose(found[name, i], command(tmp_path, *tables(tmp_path, nodes, pairs)), atol=1e-5)

    for name in ("one way", "repeats"):
        assert np.allclose(found[name, 0], found["both ways", 0]) == (flag != "--directed")
    # The first node is in North America whatever the other rows hold; the last is so, or is blank.
    assert found["none", 0][0] == found["none", 1][0] == found["none", 2][0]
    assert found["none", 0][-1] == found["none", 1][-1] != found["none", 2][-1]


def test_repeats_in_arrays(tmp_path):
    x = np.random.default_rng(0).normal(size=(7, 2))
    for name, pairs in EDGE_LISTS.items():
        np.savez(tmp_path / f"{name}.npz", edge_index=np.transpose(pairs), x=x, y=NODES["y"])
    module = deployed(tmp_path, tmp_path / "both ways.npz")
    found = module["predict"](module["graph"](*np.transpose(EDGE_LISTS["repeats"]), range(7)), x).ravel()
    for name in ("repeats", "both ways"):
        np.testing.assert_allclose(found, command(tmp_path, tmp_path / f"{name}.npz"), atol=1e-5)
    assert not np.allclose(found, command(tmp_path, tmp_path / "repeats.npz", "--directed"))


@pytest.mark.parametrize("trained_on", ["one way", "both ways"])
def test_arrays_that_list_one_way(tmp_path, trained_on):
    x = np.random.default_rng(0).normal(size=(7, 2))
    for name in ("one way", "both ways"):
        np.savez(tmp_path / f"{name}.npz", edge_index=np.transpose(EDGE_LISTS[name]), x=x, y=NODES["y"])
    module = deployed(tmp_path, tmp_path / f"{trained_on}.npz")
    found = module["predict"](module["graph"](*np.transpose(ONE_WAY), range(7)), x).ravel()
    np.testing.assert_allclose(found, command(tmp_path, tmp_path / "one way.npz"), atol=1e-5)
    assert np.allclose(found, command(tmp_path, tmp_path / "both ways.npz"), atol=1e-5) == (trained_on == "both ways")
