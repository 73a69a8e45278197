"""The layouts of .npz files, stored splits, PyG's objects and Matrix Market's numbers."""

import numpy as np
import pytest
import scipy.sparse
from learning import named_edges, para_cli, write

import paralang as para

X = np.arange(8, dtype=np.float32).reshape(4, 2)
ENDS, Y = np.array([[0, 3], [1, 2]]), np.array([0, 1, 0, 1])
ONE_WAY, MIRRORED = [("0", "1"), ("3", "2")], [("0", "1"), ("1", "0"), ("2", "3"), ("3", "2")]
MASKS = np.eye(4, dtype=bool)[:3]


def saved(folder, name="d.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def test_gnn_benchmark_is_undirected_and_its_objects_stay_pickled(tmp_path):
    matrices = {"adj": scipy.sparse.csr_array(([1, 1], ENDS), (4, 4)), "attr": scipy.sparse.csr_array(X)}
    parts = {
        f"{name}_{part}": getattr(matrices[name], part)
        for name in matrices
        for part in ("data", "indices", "indptr", "shape")
    }
    data = para.read_data(saved(tmp_path, **parts, labels=Y, metadata=np.array({}), class_names=["a", "b"], year=Y))
    assert (named_edges(data), data.x.toarray().tolist(), list(data.y)) == (MIRRORED, X.tolist(), list(Y))
    assert all(name in data.notes[1] for name in ("metadata", "class_names", "year"))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipys_file_is_its_matrix(tmp_path, layout):
    scipy.sparse.save_npz(tmp_path / "m.npz", scipy.sparse.coo_array(([2, 3], ENDS[::-1]), (4, 4)).asformat(layout))
    data = para.read_data(tmp_path / "m.npz")
    assert (named_edges(data), list(data.graph.relation("A").weights)) == (ONE_WAY, [2, 3])


@pytest.mark.parametrize(
    "arrays",
    [
        {"edges": ENDS.T, "node_features": X, "node_labels": Y, "train_masks": MASKS, "val_masks": ~MASKS},
        {"edge_index": ENDS, "x": X, "y": Y, "train_mask": MASKS.T, "valid_mask": ~MASKS.T, "test_mask": Y},
    ],
)
def test_stored_splits(tmp_path, arrays):
    path = saved(tmp_path, **arrays)
    for k in (None, 0, 1, "2"):
        data = para.read_data(path, stored_split=k)
        assert (list(data.train), list(~data.val)) == (list(MASKS[int(k or 0)]),) * 2
    assert named_edges(data) == (MIRRORED if "edges" in arrays else ONE_WAY)
    model = write(tmp_path, m_para="diagram main = linear[2]")
    assert "has 3 stored splits: 0, 1, 2" in para_cli("train", model, path, "--stored-split", 3, status=1).output
    with pytest.raises(para.InputError, match="has 0 stored splits"):
        para.read_data("karate", stored_split=0)


def test_ogbs_binary_layout_and_its_split_folders(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    saved(raw, "data.npz", edge_index=[[0, 1], [1, 0]], num_nodes_list=[2, 2], num_edges_list=[1, 1], node_feat=X + 0.5)
    saved(raw, "graph-label.npz", graph_label=[[1], [0]])
    write(raw, notes_txt="")
    for row, name in enumerate(["random", "time"]):
        (folder := tmp_path / "split" / name).mkdir(parents=True)
        write(folder, train_csv=f"{row}\n", valid_csv=f"{1 - row}\n", test_csv=f"{1 - row}\n")
    for path, split, row in ((tmp_path, None, 0), (raw, 1, 1), (raw / "data.npz", "time", 1)):
        data = para.read_data(path, directed=True, stored_split=split)
        assert (named_edges(data), data.y.tolist(), list(data.train)) == (ONE_WAY, [[1], [0]], [row])
        assert np.array_equal(data.x, X + 0.5) and "notes.txt" in " ".join(data.notes)


def test_edges_in_topological_order_are_as_listed(tmp_path):
    path = saved(tmp_path, edge_index=np.triu_indices(8, 1))
    assert [para.read_data(path, directed=directed).graph.edges for directed in (None, False)] == [28, 56]


def test_edges_of_which_none_is_mutual_get_advice(tmp_path):
    path = saved(tmp_path, edge_index=ENDS)
    assert ["--undirected" in para.read_data(path, directed=given).notes[0] for given in (None, True)] == [True, False]


def test_edges_under_another_name_are_not_dropped(tmp_path):
    with pytest.raises(para.InputError, match="not as `edges`"):
        para.read_data(saved(tmp_path, x=X, y=Y, edges=ENDS))


def test_ids_of_bytes_are_their_text(tmp_path):
    assert list(para.read_data(saved(tmp_path, x=X[:2], ids=[b"a", "é".encode()])).ids) == ["a", "é"]


def test_matrix_market_numbers_are_read_whole_or_refused(tmp_path):
    head = "%%MatrixMarket matrix coordinate {} general\n% 2D\n\n2 2 1\n"
    data = para.read_data(write(tmp_path, m_mtx=head.format("real") + " 2 1 +2.5D+02\r\n"))
    assert list(data.graph.relation("A").weights) == [250]
    for field, entry in (("real", "1,5"), ("real", "1.5-03"), ("real", "1 2"), ("integer", "1.5"), ("pattern", "4")):
        with pytest.raises(para.InputError, match=f"m.mtx:5: `2 1 {entry}`"):
            para.read_data(write(tmp_path, m_mtx=f"{head.format(field)}2 1 {entry}"))


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("transform", ["ToSparseTensor", "ToDense"])
def test_pygs_matrices_hold_the_edges(pyg, transform):
    import torch

    weights = {"edge_attr" if transform == "ToDense" else "edge_weight": torch.tensor([2.0, 3.0])}
    data = getattr(pyg.transforms, transform)()(pyg.data.Data(torch.tensor(X), torch.tensor(ENDS), **weights))
    for graph in (para.read_data(data).graph, para.Graph.from_pyg(data)):
        assert np.array_equal(graph.relation("A"), [*ENDS, [2, 3]])


def test_pygs_numpy_attributes_stack_as_tensors_do(pyg):
    one = pyg.data.Data(x=X, edge_index=ENDS, y=1, smiles="CCCC")
    for given in ([one, one], pyg.data.Batch.from_data_list([one, one])):
        data = para.read_data(given)
        assert np.array_equal(data.x, [*X, *X]) and list(data.graph.relation("A").source) == [0, 3, 4, 7]
        assert list(data.y) == [1, 1] and "smiles" in data.notes[1]
