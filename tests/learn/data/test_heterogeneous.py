"""PyG's `HeteroData` and OGB's heterogeneous folders."""

import gzip

import numpy as np
import pytest
from learning import para_cli

import paralang as para

WRITES, CITES = np.array([[0, 1, 1], [2, 0, 1]]), np.array([[0, 1], [1, 2]])
X, Y = np.arange(6, dtype=np.float32).reshape(3, 2), np.array([0, 1, 0])


def edges_of(data, name):
    source, target, _ = data.graph.relation(name)
    return [f"{a} > {b}" for a, b in zip(data.node_keys(source), data.node_keys(target), strict=True)]


def check(data):
    assert data.graph.node_types == {"author": 2, "paper": 3}
    assert edges_of(data, "writes") == ["author 0 > paper 2", "author 1 > paper 0", "author 1 > paper 1"]
    assert edges_of(data, "cites") == ["paper 0 > paper 1", "paper 1 > paper 2"]
    assert (list(data.x), data.x["paper"].tolist()) == (["paper"], X.tolist())
    assert (str(data.target_axis), data.y.ravel().tolist()) == ("paper", Y.tolist())
    assert [np.arange(3)[rows].tolist() for rows in (data.train, data.val, data.test)] == [[0], [1], [2]]
    assert data.edge_features["writes"].tolist() == [[5], [6], [7]]


@pytest.fixture
def hetero():
    torch, data = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data").HeteroData()
    data["author"].num_nodes = 2
    data["paper"].x, data["paper"].y, data["paper"].year = torch.tensor(X), torch.tensor(Y), torch.ones(3)
    data["paper"].train_mask, data["paper"].val_mask, data["paper"].test_mask = torch.eye(3, dtype=torch.bool)
    data["paper", "rev_writes", "author"].edge_index = torch.tensor(WRITES).flip(0, 1)
    data["author", "writes", "paper"].edge_index = torch.tensor(WRITES)
    data["author", "writes", "paper"].edge_attr = torch.tensor([[5.0], [6], [7]])
    data["paper", "cites", "paper"].edge_index = torch.tensor(CITES)
    return data


def test_hetero_data_loses_only_what_it_names(hetero):
    check(data := para.read_data(hetero))
    assert [name for _, name, _ in data.graph.edge_types] == ["writes", "cites"]
    assert [note.rpartition(": ")[2] for note in data.notes if "left out" in note] == ["rev_writes", "year (not read)"]
    program = para.loads("dim classes\ndiagram main = per_relation[sage[classes]]")
    assert para.train(program, hetero, epochs=1).predict(data).shape == (5, 2)


def test_of_several_labels_the_one_with_a_split_or_the_named_one_counts(hetero):
    hetero["author"].y = hetero["paper"].y[:2]
    assert [str(para.read_data(hetero, target=name).target_axis) for name in (None, "author")] == ["paper", "author"]
    for part in ("train", "val", "test"):
        del hetero["paper"][f"{part}_mask"]
    with pytest.raises(para.InputError, match="author, paper each have labels"):
        para.read_data(hetero)


def test_a_list_is_a_batch_and_labelled_pairs_are_a_relation(hetero):
    del hetero["paper"].y
    hetero["writes"].edge_label_index, hetero["writes"].edge_label = hetero["writes"].edge_index[:, :1], X[0, :1]
    data = para.read_data(hetero)
    assert (edges_of(data, "pairs"), str(data.target_axis)) == (["author 0 > paper 2"], "edges(pairs)")
    del hetero["writes"].edge_label_index, hetero["writes"].edge_label
    hetero.y = hetero["paper"].year[:1]
    data = para.read_data([hetero, hetero])
    assert (list(data.graph.graph_sizes), str(data.target_axis)) == ([5, 5], "graphs")
    assert edges_of(data, "cites")[2:] == ["paper 3 > paper 4", "paper 4 > paper 5"]


def test_an_index_beyond_its_type_is_an_error(hetero):
    hetero["writes"].edge_index = hetero["writes"].edge_index.flip(0)
    del hetero["rev_writes"]
    with pytest.raises(para.InputError, match="`author` has 2 nodes. Is it the wrong way round"):
        para.read_data(hetero)


def write_rows(folder, name, rows):
    (path := folder / f"{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows).encode()))


@pytest.mark.parametrize("binary", [False, True])
def test_an_ogb_folder(tmp_path, binary):
    raw, relations = tmp_path / "set" / "raw", {"author___writes___paper": WRITES, "paper___cites___paper": CITES}
    for row, part in enumerate(("train", "valid", "test")):
        write_rows(raw.parent, f"split/time/paper/{part}", [row])
    raw.mkdir()
    if binary:
        np.savez(raw / "num_nodes_dict.npz", author=[2], paper=[3])
        np.savez(raw / "num_edges_dict.npz", **{name: [ends.shape[1]] for name, ends in relations.items()})
        np.savez(raw / "edge_index_dict.npz", **relations)
        np.savez(raw / "node_feat_dict.npz", paper=X)
        np.savez(raw / "edge_feat_dict.npz", author___writes___paper=[[5], [6], [7]])
        np.savez(raw / "node-label.npz", paper=Y[:, None])
    else:
        write_rows(raw, "num-node-dict", [["author", "paper"], [2, 3]])
        write_rows(raw, "triplet-type-list", [name.split("___") for name in relations])
        for name, ends in relations.items():
            write_rows(raw, f"relations/{name}/edge", ends.T)
            write_rows(raw, f"relations/{name}/num-edge-list", [ends.shape[1]])
        write_rows(raw, "relations/author___writes___paper/edge-feat", [5, 6, 7])
        write_rows(raw, "node-feat/paper/node-feat", X)
        write_rows(raw, "node-label/paper/node-label", Y)
    check(para.read_data(raw.parent, directed=True))
    para_cli("prepare", raw.parent, "--directed", "-o", tmp_path / "prepared")
    check(para.read_data(tmp_path / "prepared"))
