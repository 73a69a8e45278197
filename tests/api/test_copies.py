"""Whatever the library hands out can be deep-copied and pickled, before and after it is used."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from learning import write

import paralang as para
from paralang import std

GCN = "dim hidden = 4\ndim classes\ndiagram main = gcn[hidden] ; relu ; gcn[classes]\n"


@pytest.fixture(params=["deepcopy", "pickle"])
def twin_of(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda value: pickle.loads(pickle.dumps(value))


@pytest.fixture
def table_data(tmp_path):
    rows = "".join(f"p{i},{i % 7},{'xyz'[i % 3]},{'ab'[i % 2]}\n" for i in range(30))
    nodes = write(tmp_path, nodes_csv="id,age,town,kind\n" + rows)
    edges = write(tmp_path, edges_csv="source,target\n" + "".join(f"p{i},p{i + 2}\n" for i in range(28)))
    return para.read_data(nodes=nodes, edges=edges, target="kind", directed=True)


def test_programs_and_diagrams_keep_their_meaning_without_their_files(twin_of, tmp_path):
    parts = write(tmp_path, parts_para="layer twice(x) { return 2 * x }\n")
    text = 'import "parts.para"\ndiagram main = gcn[3] ; twice\ncell same : twice ; id => twice\n'
    program = para.load(write(tmp_path, main_para=text))
    parts.unlink()
    twin = twin_of(program)
    assert (list(twin), twin.cells, twin["main"]) == (list(program), program.cells, program["main"])
    for diagram in (program["main"], std.gcn, (program["main"] >> std.relu >> std.gcn(2)).under("loops(A)")):
        assert str(twin_of(diagram)) == str(diagram)
        assert twin_of({diagram: 1})[diagram] == 1


def test_a_deeply_nested_program(twin_of):
    program = para.loads(f"layer main(x) {{ return {'1 + (' * 140}x{')' * 140} }}")
    assert twin_of(program)["main"] == program["main"]


def test_a_model_keeps_its_sizes_and_dtype(twin_of):
    model = para.loads(GCN)["main"].compile(dtype="float64", features=3, hidden=5, classes=2)
    unused, params = twin_of(model), model.init(0)
    A, x = para.Graph.from_edges([0, 1], [1, 2]), np.arange(9.0).reshape(3, 3)
    expected = model.forward(params, A, x)
    for twin in (unused, twin_of(model)):
        assert type(twin) is type(model)
        np.testing.assert_array_equal(twin.forward(params, twin_of(A), x), expected, strict=True)
    assert not twin_of(A).relation("A").source.flags.writeable


def test_trained_models_data_and_explanations(twin_of, table_data):
    trained = para.train(para.loads(GCN), twin_of(table_data), epochs=2)
    expected, explanation = trained.predict(table_data), trained.explain(table_data, node="p3")
    twin = twin_of(trained)
    np.testing.assert_array_equal(twin.predict(twin_of(table_data)), expected)
    assert (twin.metrics, twin.classes, twin_of(explanation).terms) == (trained.metrics, ["a", "b"], explanation.terms)
    for array in twin.params.values():
        array[...] = 0
    np.testing.assert_array_equal(trained.predict(table_data), expected)


def test_a_fresh_process_trains_and_returns_the_same_model(table_data):
    program = para.loads(GCN)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs = pool.submit(para.train, program, table_data, epochs=2)
        ours = para.train(program, table_data, epochs=2)
        expected = ours.predict(table_data)
        np.testing.assert_array_equal(pool.submit(ours.predict, table_data).result(), expected)
        np.testing.assert_array_equal(theirs.result().predict(table_data), expected)


def test_a_model_always_saves_as_the_same_bytes(table_data, tmp_path):
    trained = para.train(para.loads(GCN), table_data, epochs=2)
    for number in range(6):
        trained.save(tmp_path / f"{number}.safetensors")
    para.load_model(tmp_path / "0.safetensors").save(tmp_path / "loaded.safetensors")
    pickle.loads(pickle.dumps(trained)).save(tmp_path / "pickled.safetensors")
    assert len({file.read_bytes() for file in tmp_path.glob("*.safetensors")}) == 1
