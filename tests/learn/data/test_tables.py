import gzip
import inspect

import numpy as np
import pandas as pd
import pytest
from learning import encoded, named_edges, write

import paralang as para
from paralang.learn.data.encoding import fit_encoding
from paralang.learn.tasks.splits import given_split
from paralang.learn.tasks.task import infer_task

NODES = "id,age,score,city,label\n4,30,1250.5,Zürich,a\n2,50,0.25,Paris,b\n6,,-3.5,Paris,a\n8,40,7,Zürich,b\n"
EDGES = "source,target,weight\n4,2,0.5\n2,6,1.5\n"


def read(folder, nodes=NODES, edges=EDGES, **options):
    nodes, edges = write(folder, nodes_csv=nodes, edges_csv=edges)
    return para.read_data(nodes=nodes, edges=edges, **{"directed": True, "target": "label", **options})


def content(data):
    features = {name.lower(): values for name, values in encoded(data).items()}
    labels, names = data.y.columns[0].categories()
    return list(data.ids), named_edges(data), list(data.graph.relation("A").weights), features, list(labels), names


def in_header(change):
    return lambda text: change(text.split("\n", 1)[0]) + "\n" + text.split("\n", 1)[1]


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands points": lambda text: text.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "thousands commas": lambda text: text.replace("1250.5", '"1,250.5"'),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "header case": in_header(str.upper),
    "value case": lambda text: text.replace("6,,-3.5,Paris", "6,,-3.5,PARIS"),
    "decomposed accent": lambda text: text.replace("ü", "u\u0308", 1),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "empty rows": lambda text: text.replace("\n", "\n\n") + ",,\n  \n",
    "empty column": lambda text: text.replace("\n", ",\n"),
    "title": lambda text: "Export of May\n\n" + text,
    "padded title": lambda text: "Export of May,,\nMade by,me,\n" + text,
    "repeated header": lambda text: text + text.splitlines()[0],
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "commented header": lambda text: "# " + text,
    "NA": lambda text: text.replace("6,,", "6,NA,"),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    clean = content(read(tmp_path, weight="weight"))
    assert content(read(tmp_path, SAVED_AS[form](NODES), SAVED_AS[form](EDGES), weight="weight")) == clean


def test_decimal_commas_in_one_column_make_thousands_of_points_in_another(tmp_path):
    data = read(tmp_path, "id;city;share;people;label\n4;x;0,5;1.234;a\n2;y;1,250;987;b\n6;x;2;12.000;a\n")
    assert [column.numbers().tolist() for column in data.x.columns[1:]] == [[0.5, 1.25, 2], [1234, 987, 12000]]


def test_gzip_parquet_and_frames_read_like_csv(tmp_path):
    options = {"directed": True, "target": "label", "weight": "weight"}
    clean = content(read(tmp_path, weight="weight"))
    nodes, edges = pd.read_csv(tmp_path / "nodes.csv"), pd.read_csv(tmp_path / "edges.csv")
    (tmp_path / "nodes.csv.gz").write_bytes(gzip.compress(NODES.encode()))
    edges.to_parquet(tmp_path / "edges.parquet")
    assert (
        content(para.read_data(nodes=tmp_path / "nodes.csv.gz", edges=tmp_path / "edges.parquet", **options)) == clean
    )
    assert content(para.read_data(nodes=nodes, edges=edges, **options)) == clean
    assert content(para.read_data(nodes=nodes.set_index("id"), edges=edges, **options)) == clean


def test_numbers_are_scaled_categories_encoded_and_blanks_filled_on_training_rows(tmp_path):
    features = encoded(read(tmp_path), rows=np.array([0, 1]))
    assert features["age"] == [-1, 1, 0, 0]
    assert (features["city=Paris"], features["city=Zürich"]) == ([0, 1, 1, 0], [1, 0, 0, 1])
    assert [name for name in encoded(read(tmp_path), rows=np.array([1, 2])) if "city" in name] == ["city=Paris"]


def test_ids_are_text(tmp_path):
    data = read(tmp_path, "id,label\n007,a\n7,b\nNA,a\n", "from,to\n007,7\nNA,007\n")
    assert list(data.ids) == ["007", "7", "NA"]
    assert named_edges(data) == [("007", "7"), ("NA", "007")]


def test_ids_of_any_length_stay_apart(tmp_path):
    for long in ("ü" * 5, "ü" * 50):  # beyond the rows from which the layout is told
        ids = [*map(str, range(300)), long + "a", long + "b"]
        data = para.read_data(write(tmp_path, e_csv="from,to\n" + "".join(f"{i},0\n" for i in ids)), directed=True)
        assert list(data.ids) == ids


def test_ids_names_and_the_target_are_no_features(tmp_path):
    rows = [f"{i},{i},{900 + i},Ann {i},note {i},2020-01-{1 + i % 2:02},{i * i % 7},{i % 2}" for i in range(12)]
    data = read(tmp_path, "id,n,userId,name,remark,joined,age,label\n" + "\n".join(rows), "src,dst\n")
    assert data.x.names == ["age"]
    assert all(name in data.notes[-1] for name in ("userId", "name", "remark", "joined"))


def test_a_table_without_edges_keeps_the_ids_of_its_first_column(tmp_path):
    for name, ids in [("PassengerId", ["7", "3"]), ("order_no", ["7", "3"]), ("weight", ["0", "1"])]:
        data = para.read_data(write(tmp_path, t_csv=f"{name},age,label\n7,20,a\n3,30,b\n"), target="label")
        assert (list(data.ids), name in data.x.names) == (ids, name == "weight")


def test_features_can_be_named_matched_or_ignored(tmp_path):
    assert read(tmp_path, features="City,age").x.names == ["city", "age"]
    assert read(tmp_path, features="*").x.names == ["age", "score", "city"]
    assert read(tmp_path, ignore="score").x.names == ["age", "city"]


@pytest.mark.parametrize(
    ("nodes", "edges", "options", "message"),
    [
        (NODES, "source,target\n4,2\n\n2,5\n", {}, r"edges.csv:4: `5` in the column `target` is not an id"),
        (NODES + "2,1,1,Rome,a\n", EDGES, {}, r"nodes.csv:6: `2` .* listed twice: it is also at .*nodes.csv:3"),
        ('id,note,label\n1,"two\nlines",a\n1,x,b\n', "from,to\n", {}, r"nodes.csv:4: `1` .* listed twice"),
        ("id,new,label\n70,0,a\n71,1,b\n", "from,to\n0,1\n", {}, "give --id new"),
        (NODES, "source,target\n4,2\n2,6,8\n", {}, "edges.csv:3: this row has 3 cells"),
        (NODES, "source,target\n4,2,8\n2,6\n", {}, "edges.csv:2: this row has 3 cells"),
        (NODES, "source,target\n4,\n", {}, "edges.csv:2: a blank in the column `target`"),
        (NODES, EDGES, {"directed": None}, "--directed or --undirected"),
        (NODES, EDGES, {"target": "lable"}, "no column `lable`.*Did you mean `label`"),
        (NODES, EDGES, {"features": "age,label"}, "`label` is the target"),
        (NODES, EDGES, {"target": "weight", "weight": "weight"}, "`weight` is the target"),
        (NODES, EDGES + "2,4,9\n", {"directed": False, "weight": "weight"}, "edges.csv:2 and .*edges.csv:4 list one"),
        (NODES, EDGES, {"split": "city"}, "nodes.csv:2: `Zürich` .* is not train, val, test"),
        (NODES.replace("0.25", "#DIV/0!"), EDGES, {}, "nodes.csv:3: `#DIV/0!` in the column `score` is not a number"),
        ('id,v,label\n4,"1,234",a\n2,5,b\n6,7,a\n', EDGES, {}, "nodes.csv:2: `1,234` .* decimal comma or a thousands"),
        (NODES + "Total,120,1254.25,,\n", EDGES, {}, "nodes.csv:6: `Total` .* row of totals"),
        (NODES.encode("latin-1"), EDGES, {}, "not UTF-8"),
        ("", EDGES, {}, "nodes.csv is empty"),
    ],
)
def test_a_fault_names_its_place(tmp_path, nodes, edges, options, message):
    with pytest.raises(para.InputError, match=message):
        encoded(read(tmp_path, nodes, edges, **options))


@pytest.mark.parametrize("listed", ["a,b\nb,b\nb,c\n", "a,b\nb,a\nb,b\nc,b\nb,c\n", "b,a\nb,a\nb,b\nb,b\nb,c\nc,b\n"])
def test_an_undirected_pair_counts_once_each_way_and_loops_are_not_doubled(tmp_path, listed):
    data = para.read_data(write(tmp_path, e_csv="source,target\n" + listed), directed=False)
    assert named_edges(data) == [("a", "b"), ("b", "a"), ("b", "b"), ("b", "c"), ("c", "b")]


def test_directed_repeats_are_kept_and_reported(tmp_path):
    data = para.read_data(write(tmp_path, e_csv="src,dst\n0,1\n0,1\n"), directed=True)
    assert named_edges(data) == [("0", "1"), ("0", "1")]
    assert "1 repeat kept" in data.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2\n2,1\n",
        "1,2\n2,1\n",
        "# Undirected graph\n# FromNodeId\tToNodeId\n1\t2\n# the end\n",
        "Source,Target,Type\n1,2,Undirected\n",
        "  1   2\n  2   1\n",
    ],
)
def test_a_file_may_settle_its_own_direction(tmp_path, text):
    assert named_edges(para.read_data(write(tmp_path, e_txt=text))) == [("1", "2"), ("2", "1")]


def test_a_first_row_of_ids_is_an_edge_and_no_header(tmp_path):
    for header in ("", "person,friend\n"):
        data = para.read_data(write(tmp_path, e_csv=header + "ann,bob\nbob,#cyd\n"), directed=True)
        assert named_edges(data) == [("ann", "bob"), ("bob", "#cyd")]


def test_a_node_called_from_makes_no_header(tmp_path):
    data = para.read_data(write(tmp_path, words_txt="far away\naway from\nfrom home\n"), directed=True)
    assert named_edges(data) == [("away", "from"), ("far", "away"), ("from", "home")]


def test_a_folder_of_tables(tmp_path):
    by_file = content(read(tmp_path, weight="weight"))
    assert content(para.read_data(tmp_path, target="label", weight="weight", directed=True)) == by_file


def test_json_features_are_joined_by_id(tmp_path):
    data = read(tmp_path, features=write(tmp_path, f_json='{"6": [2, 2], "4": [0, 1], "2": []}'))
    assert data.x.matrix.toarray().tolist() == [[1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 0, 0]]
    for text, message in [
        ('{"5": [0]}', "`5` .* is not an id"),
        ('{"4": [0], "4": [1]}', "twice"),
        ('{"4": [0.5]}', "whole"),
    ]:
        with pytest.raises(para.InputError, match=message):
            read(tmp_path, features=write(tmp_path, f_json=text))


def test_a_split_column_gives_the_split_and_no_feature(tmp_path):
    data = read(tmp_path, "id,x,fold,label\n4,1,Train,a\n2,2,valid,b\n6,3,TEST,a\n8,4,,b\n", split="fold")
    assert [np.flatnonzero(mask).tolist() for mask in (data.train, data.val, data.test)] == [[0], [1], [2]]
    assert data.x.names == ["x"]


def test_graphs_may_be_interleaved_and_number_their_own_nodes(tmp_path):
    nodes, edges, graphs = write(
        tmp_path,
        n_csv="graph,id,x\nq,0,1\np,0,2\nq,1,3\np,1,4\np,2,5\n",
        e_csv="graph,source,target\nq,0,1\np,2,0\n",
        g_csv="id,label\np,a\nempty,a\nq,b\n",
    )
    data = para.read_data(nodes=nodes, edges=edges, graphs=graphs, target="label", directed=True)
    assert data.graph.graph_sizes.tolist() == [3, 0, 2]
    assert data.x.columns[0].numbers().tolist() == [2, 4, 5, 1, 3]
    assert [end.tolist() for end in data.graph.relation("A")[:2]] == [[3, 2], [4, 0]]


def test_contexts_come_from_columns_and_from_further_files(tmp_path):
    cites, places = write(tmp_path, cites_csv="from,to\n8,4\n", places_csv="id,height\n8,1\n6,2\n4,3\n2,4\n")
    contexts = {"cites": str(cites), "place": f"{places}:height", "strength": f"{tmp_path / 'edges.csv'}:weight"}
    data = read(tmp_path, context=contexts, directed=False)
    assert named_edges(data, "cites") == [("4", "8"), ("8", "4")]
    assert data.contexts["place"][1].columns[0].numbers().tolist() == [3, 4, 2, 1]
    assert data.contexts["strength"][1].columns[0].numbers().tolist() == [0.5, 1.5, 0.5, 1.5]


@pytest.mark.parametrize("target", ["label", "LAB*", "-1"])
def test_a_feature_table_never_supplies_the_target_or_what_is_ignored(tmp_path, target):
    features = write(tmp_path, features_csv=NODES)
    data = read(tmp_path, "id,label\n4,a\n2,b\n6,a\n8,b\n", target=target, features=features, ignore="age")
    assert data.x.names == ["score", "city"]


def test_a_context_from_another_file_never_supplies_the_target(tmp_path):
    with pytest.raises(para.InputError, match="`label` is the target"):
        read(tmp_path, context={"extra": write(tmp_path, copy_csv=NODES)})


def test_weights_that_are_not_used_are_reported(tmp_path):
    assert "every edge weighs 1. To weigh edges by a column (weight), give --weight" in read(tmp_path).notes
    assert not any("--weight" in note for note in read(tmp_path, weight="weight").notes)


def test_an_undirected_edge_cannot_be_in_two_parts_of_a_given_split(tmp_path):
    edges = "from,to,kind,split\n4,2,x,train\n2,6,y,train\n2,4,x,test\n"
    with pytest.raises(para.InputError, match=r"edges.csv:2 and .*edges.csv:4 .* different values of `split`"):
        read(tmp_path, edges=edges, target="kind", directed=False)


def test_a_given_split_that_parts_an_edge_from_its_reverse_is_reported(tmp_path):
    edges = "from,to,kind,split\n4,2,x,train\n2,4,x,test\n2,6,y,train\n6,2,y,train\n"
    data = read(tmp_path, edges=edges, target="kind", directed=None)
    with pytest.warns(UserWarning, match="train and test share 2 rows"):
        given_split(data, *infer_task(data.y, data.target_axis, None, None, None))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (NODES + "\nSource: survey of May\n", r"nodes.csv:7: `Source: survey of May` .* a remark"),
        (NODES + "```\n", r"nodes.csv:6: .* a remark"),
        (NODES.removeprefix("id,"), r"nodes.csv:1: the header names 4 columns, but the rows have 5"),
        (NODES.replace(",30,", ",30%,"), r"nodes.csv:2: `30%` .* has a unit"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, nodes, message):
    with pytest.raises(para.InputError, match=message):
        encoded(read(tmp_path, nodes))


def test_a_frames_columns_may_be_named_by_number():
    data = para.read_data(nodes=pd.DataFrame([[0, 0.5], [1, 1.5], [0, 2.5]]), target=0)
    assert (data.y.names, data.x.names) == (["0"], ["1"])


def test_a_number_that_would_overflow_at_prediction_is_an_error(tmp_path):
    encoding, data = fit_encoding(read(tmp_path).x, None), read(tmp_path, NODES.replace(",50,", ",1e300,"))
    with pytest.raises(para.InputError, match=r"nodes.csv:3: .* `age` is too far"):
        encoding.apply("x", data.x, data.graph, "float32", print)


def test_edges_that_differ_from_their_reverses_are_remembered_as_directed(tmp_path):
    for back, directed in ((1, False), (3, True)):
        data = read(tmp_path, edges=f"from,to,weight\n4,2,1\n2,4,{back}\n", weight="weight", directed=None)
        assert data.options["directed"] is directed
    assert para.read_data(np.array([[0, 1], [1, 0]])).options["directed"] is False


def test_read_data_shows_its_options_and_takes_no_others():
    parameters = inspect.signature(para.read_data).parameters
    assert list(parameters)[:2] == ["data", "nodes"] and parameters["undirected"].default is False
    with pytest.raises(TypeError, match="remembered"):
        para.read_data("karate", remembered={})
