import collections
import functools
import gzip
import http.server
import os
import pickle
import sys
import threading
import zipfile

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from learning import encoded, named_edges, write

import paralang as para
from paralang.learn.data.readers.formats import named

TU = {
    "T_A_txt": "1, 2\n2, 1\n3, 4\n4, 3\n",
    "T_graph_indicator_txt": "1\n1\n2\n2\n2\n",
    "T_graph_labels_txt": "1\n-1\n",
    "T_node_labels_txt": "0\n2\n2\n0\n0\n",
    "T_edge_labels_txt": "0\n0\n1\n1\n",
}


def write_planetoid(folder, name="cora"):
    """Nodes 0 and 1 have labels to train or validate on, 4 and 2 are tested, and 3 is a gap, as in Citeseer."""
    rows = scipy.sparse.csr_matrix(np.arange(1, 9, dtype=np.float32).reshape(4, 2))
    labels = np.eye(2, dtype=np.int32)[[0, 1, 1, 0]]
    graph = collections.defaultdict(list, {0: [1, 1], 1: [0], 2: [2, 4], 4: [2]})
    parts = {"x": rows[:1], "y": labels[:1], "allx": rows[:2], "ally": labels[:2], "tx": rows[2:], "ty": labels[2:]}
    for part, value in {**parts, "graph": graph}.items():
        (folder / f"ind.{name}.{part}").write_bytes(pickle.dumps(value, protocol=2))
    (folder / f"ind.{name}.test.index").write_text("4\n2\n")


def test_karate_is_zacharys_club():
    data, club = para.read_data("karate"), nx.karate_club_graph()
    assert named_edges(data) == sorted((str(u), str(v)) for u, v in club.to_directed().edges)
    assert list(data.y.columns[0].texts()) == [club.nodes[member]["club"] for member in club]


def test_npz_keeps_sparse_features_sparse(tmp_path):
    x = scipy.sparse.csr_array(np.eye(3, dtype=np.float32))
    parts = {"x_data": x.data, "x_indices": x.indices, "x_indptr": x.indptr, "x_shape": x.shape}
    np.savez(tmp_path / "d.npz", edge_index=[[0], [1]], y=[0, 1, 0], train_mask=[True, True, False], **parts)
    data = para.read_data(tmp_path / "d.npz")
    assert scipy.sparse.issparse(data.x) and (data.x != x).nnz == 0
    assert (named_edges(data), data.graph.nodes, data.val) == ([("0", "1")], 3, None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"adj": [1]}, "has adj, but a data set needs"),
        ({"edge_index": [[0, 1, 2]], "x": np.ones((3, 1))}, r"shape \(2, edges\)"),
        ({"edge_index": [[0], [3]], "x": np.ones((3, 1))}, r"target\[0\] is 3"),
        ({"x_data": [1.0], "x_indices": [5], "x_indptr": [0, 1], "x_shape": [1, 2]}, "cannot be read"),
        ({"x": np.array([{}], object)}, "cannot be read"),
    ],
)
def test_a_faulty_npz_is_an_error(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(para.InputError, match=message):
        para.read_data(tmp_path / "d.npz")


@pytest.mark.parametrize(
    "name", [f"d.{end}" for end in ("npz", "mtx", "graphml", "gexf", "gml", "net", "sdf", "parquet", "csv.gz")]
)
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff\x00 broken"])
def test_a_damaged_file_is_an_error_that_names_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(para.InputError, match=name):
        para.read_data(tmp_path / name)


def test_a_tu_folder(tmp_path):
    write(tmp_path, **TU)
    data = para.read_data(tmp_path)
    assert data.graph.graph_sizes.tolist() == [2, 3]
    assert encoded(data, rows=np.array([0])) == {"node_label=0": [1, 0, 0, 1, 1], "node_label=2": [0, 1, 1, 0, 0]}
    assert data.y.columns[0].categories()[1] == ["-1", "1"]
    write(tmp_path, T_node_labels_txt="0\n")
    with pytest.raises(para.InputError, match="T_node_labels.txt has 1 row, but the other files call for 5"):
        para.read_data(tmp_path)


def test_an_ogb_folder(tmp_path):
    files = {
        "raw/edge": "0,1\n1,0\n",
        "raw/num-node-list": "2\n3\n2\n",
        "raw/num-edge-list": "1\n1\n0\n",
        "raw/node-feat": "5\n7\n5\n5\n6\n5\n5\n",
        "raw/graph-label": "1,\n0,1\n,\n",
        **{f"split/scaffold/{part}": f"{i}\n" for i, part in enumerate(["test", "train", "valid"])},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    for folder in (tmp_path, tmp_path / "raw"):
        data = para.read_data(folder, directed=False)
        assert named_edges(data) == [("0", "1"), ("1", "0"), ("2", "3"), ("3", "2")]
        assert list(encoded(data)) == ["node_feat_1=5", "node_feat_1=6", "node_feat_1=7"]
        np.testing.assert_array_equal(data.y, [[1, np.nan], [0, 1], [np.nan, np.nan]])
        assert (list(data.train), list(data.val), list(data.test)) == ([1], [2], [0])
    with pytest.raises(para.InputError, match="--directed or --undirected"):
        para.read_data(tmp_path)


def test_planetoid_puts_test_rows_at_their_indices(tmp_path):
    write_planetoid(tmp_path)
    data = para.read_data(tmp_path)
    assert data.x.toarray()[:, 0].tolist() == [1, 3, 7, 0, 5]
    assert data.y.tolist() == [0, 1, 0, -1, 1]
    assert named_edges(data) == [("0", "1"), ("1", "0"), ("2", "4"), ("4", "2")]


def test_planetoid_runs_no_code_from_a_pickle(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_planetoid(tmp_path)
    (tmp_path / "ind.cora.tx").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(para.InputError, match="mkdir, and only arrays are admitted"):
        para.read_data(tmp_path)
    assert not (tmp_path / "made").exists()


def test_matrix_market_entries_are_edges_from_column_to_row(tmp_path):
    data = para.read_data(write(tmp_path, m_mtx="%%MatrixMarket matrix coordinate real general\n3 3 1\n2 1 0.5\n"))
    assert (named_edges(data), list(data.graph.relation("A").weights), data.graph.nodes) == ([("1", "2")], [0.5], 3)
    assert named_edges(para.read_data(scipy.sparse.coo_array(([1], ([1], [0])), (3, 3)))) == [("0", "1")]


def test_graphml_and_networkx_attributes_are_columns(tmp_path):
    graph = nx.Graph()
    graph.add_nodes_from([("b", {"age": 10, "kind": "x"}), ("a", {"age": 30, "kind": "y"}), ("c", {"kind": "x"})])
    graph.add_edges_from([("a", "b", {"weight": 2.0}), ("a", "c")])
    nx.write_graphml(graph, tmp_path / "g.graphml")
    for given in (graph, tmp_path / "g.graphml"):
        data = para.read_data(given, target="kind")
        assert (list(data.ids), encoded(data)) == (["b", "a", "c"], {"age": [-1, 1, 0]})
        assert data.graph.relation("A").weights.tolist() == [2, 1, 2, 1]


def test_pyg_objects():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric.data")
    ends = torch.tensor([[0], [1]])
    one = pyg.Data(x=torch.ones(2, 3), edge_index=ends, edge_attr=torch.ones(1, 4), y=torch.tensor([1]))
    data = para.read_data([one, one])
    assert (data.x.shape, data.y.tolist(), data.graph.graph_sizes.tolist()) == ((4, 3), [1, 1], [2, 2])
    assert (named_edges(data), data.graph.context("edge_attr").shape) == ([("0", "1"), ("2", "3")], (2, 4))


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(para.InputError, match=r'pip install "\.\[molecules\]"'):
        para.read_data(write(tmp_path, m_smi="CCO"))


@pytest.fixture
def makers(tmp_path, monkeypatch):
    """A folder that a local server offers in place of the data sets' makers."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("PLANETOID_URL", "TU_URL"):
            monkeypatch.setattr(named, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(named, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_sets_by_name_are_downloaded_once(makers):
    write_planetoid(makers, "citeseer")
    with zipfile.ZipFile(makers / "MUTAG.zip", "w") as archive:
        for path in write(makers, **TU):
            archive.write(path, f"MUTAG/{path.name.replace('T_', 'MUTAG_')}")
    for _ in range(2):
        assert para.read_data("CiteSeer").y.tolist() == [0, 1, 0, -1, 1]
        assert para.read_data("mutag").graph.graph_sizes.tolist() == [2, 3]
        for path in makers.iterdir():
            path.unlink()


def test_a_failed_download_is_an_error_and_is_not_kept(makers, tmp_path):
    with pytest.raises(para.InputError, match="cannot download .*ind.cora.x: 404"):
        para.read_data("cora")
    (makers / "OTHER.zip").write_text("<html>moved</html>")
    with pytest.raises(para.InputError, match="cannot download"):
        para.read_data("tu:OTHER")
    assert not list((tmp_path / "cache").rglob("*.zip"))
    with pytest.raises(para.InputError, match="no such file or folder"):
        para.read_data("corra")


@pytest.mark.parametrize(
    ("name", "nodes", "edges"),
    [
        ("cora-linqs", 2708, 5429),
        ("tu/MUTAG", 3371, 7442),
        ("tu/PROTEINS", 43471, 162088),
        ("csv/asoiaf/asoiaf-all-edges.csv", 796, 2 * 2823),
        ("graphml/political-books-network.graphml", 105, 2 * 441),
        ("mtx/chesapeake.mtx", 39, 2 * 170),
        ("snap/ca-GrQc.txt", 5242, 28980),
    ],
)
def test_public_sets_load_as_they_are(public_data, name, nodes, edges):
    graph = para.read_data(public_data / name).graph
    assert (graph.nodes, graph.edges) == (nodes, edges)


def test_planetoids_own_files_give_the_same_cora_as_the_npz(public_data):
    raw, packed = para.read_data(public_data / "planetoid-raw"), para.read_data(public_data / "cora.npz")
    assert (raw.x != packed.x).nnz == 0 and named_edges(raw) == named_edges(packed)
    for name in ("y", "train", "val", "test"):
        np.testing.assert_array_equal(getattr(raw, name), getattr(packed, name))
