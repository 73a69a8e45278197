"""Typed models as torch modules, on PyG's heterogeneous data, and as emitted modules."""

import importlib.util

import numpy as np
import pytest
from learning import write

import paralang as para
from paralang.export.trained_module import diagram_module

torch, geometric = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")

WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
SCHEMA = "nodes paper, author\ncontext writes : [paper, author]\ncontext cites : [paper, paper]\n"


def hetero(seed=0):
    """Its types and relations are not in the order of the declarations."""
    torch.manual_seed(seed)
    data = geometric.data.HeteroData()
    data["author"].x, data["paper"].x = torch.randn(4, 3).double(), torch.randn(5 + seed, 3).double()
    for key in (CITES, WRITES):
        data[key].edge_index = torch.randint(4, (2, 9))
        data[key].edge_weight, data[key].edge_attr = torch.rand(9).double(), torch.randn(9, 3).double()
    return data


def module(text, **options):
    return para.loads(SCHEMA + text)["main"].compile(features=3, dtype="float64").to_torch(**options)


def arriving(data, key, messages, turned=False):
    source, target = data[key].edge_index.flip(0) if turned else data[key].edge_index
    sender, receiver = key[::-2] if turned else key[::2]
    return geometric.utils.scatter(messages(data[sender].x[source]), target, dim_size=data[receiver].num_nodes)


SENT = """
context bond : [edges(A), 3]
layer sent(x) { return sum_in(A, weights(A) * tanh(src(A, x) + bond)) }
diagram main = per_relation[sent]"""


def sent(data):
    def along(key, turned=False):
        return arriving(data, key, lambda x: data[key].edge_weight[:, None] * (x + data[key].edge_attr).tanh(), turned)

    return {"paper": along(WRITES) + along(CITES), "author": along(WRITES, True)}


@pytest.mark.parametrize("graphs", [1, 3])
def test_results_and_gradients_by_type(graphs):
    data = geometric.data.Batch.from_data_list(list(map(hetero, range(graphs)))) if graphs > 1 else hetero()
    leaves = [data["paper"].x, data["author"].x, data[WRITES].edge_weight, data[CITES].edge_attr]
    for leaf in leaves:
        leaf.requires_grad_()
    net, expected = module(SENT), sent(data)
    by_hand = net(data.x_dict, data.edge_index_dict, data.edge_weight_dict, data.edge_attr_dict)
    for found in (net(data), by_hand):
        torch.testing.assert_close(found, expected)
        losses = [sum(y.sin().sum() for y in results.values()) for results in (found, expected)]
        torch.testing.assert_close(*(torch.autograd.grad(loss, leaves, retain_graph=True) for loss in losses))


def test_each_graph_of_a_batch_is_pooled():
    parts, net = list(map(hetero, range(3))), module("diagram main = per_type[pool_mean]")
    expected = torch.stack([part["paper"].x.mean(0) + part["author"].x.mean(0) for part in parts])
    torch.testing.assert_close(net(geometric.data.Batch.from_data_list(parts)), expected)


def test_an_input_on_one_type_and_pairs_between_two():
    data = hetero()
    data[WRITES].edge_label_index = pairs = torch.tensor([[3, 0], [4, 1]])
    net = module(
        """context pairs : [paper, author]
        layer score(x : [paper, features]) {
          param table : [author, features] = normal[1]
          return sum(src(pairs, table) * dst(pairs, x))
        }
        diagram main = score""",
        graph=para.Graph.from_pyg(data),
    )
    expected = (net.score.table[pairs[0]] * data["paper"].x[pairs[1]]).sum(1)
    torch.testing.assert_close(net(data), expected)
    torch.testing.assert_close(net(data["paper"].x, data.edge_index_dict, pairs=pairs), expected)


def test_a_reverse_is_folded_and_any_other_relation_is_refused():
    net, data = module(SENT), hetero()
    expected, back = net(data), ("paper", "rev_writes", "author")
    data[back].edge_index = data[WRITES].edge_index.flip(0).flip(1)
    torch.testing.assert_close(net(data), expected)
    assert para.Graph.from_pyg(data).edge_types == (CITES, WRITES)
    data[back].edge_index = data[back].edge_index[:, 1:]
    with pytest.raises(para.InputError, match=r"no relation .*rev_writes.*bidirectional"):
        net(data)
    turned = {CITES: data[CITES].edge_index, ("paper", "writes", "author"): data[back].edge_index}
    with pytest.raises(para.InputError, match="from paper to author, but must go from author to paper"):
        net(data.x_dict, turned)
    with pytest.raises(para.InputError, match="pass a HeteroData"):
        module("diagram main = gcn[2]")(data["paper"].x, data[CITES].edge_index)


def test_an_emitted_module_takes_typed_graphs(tmp_path):
    data = hetero()
    graph, x = para.Graph.from_pyg(data), np.random.default_rng(0).normal(size=(9, 3))
    diagram = para.loads("diagram main = per_relation[graph_conv[2]]")["main"].with_types(data)
    path = write(tmp_path, typed_py=diagram_module(diagram.morphism.bind({"features": 3}), "float64"))
    spec = importlib.util.spec_from_file_location("typed", path)
    spec.loader.exec_module(emitted := importlib.util.module_from_spec(spec))
    model = diagram.compile(features=3, dtype="float64")
    expected = model.forward(params := emitted.init(), graph, x)
    for own in (graph, emitted.Graph.from_pyg(data)):
        np.testing.assert_array_equal(emitted.forward(params, own, x), expected)
    with pytest.raises(emitted.InputError, match="the graph has none"):
        emitted.forward(params, emitted.Graph.from_edges([0], [1], 9), x)
