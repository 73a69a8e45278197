"""With `fanout`, a parameter with a row for each node is read and updated at the sampled rows alone."""

import numpy as np
import pytest

import paralang as para
from paralang.learn.fitting.session import Session

pytestmark = pytest.mark.filterwarnings("ignore:unused")
PLAIN = "context pairs : [n, n]\ndiagram main = embedding[3] ; lightgcn[2] ; bilinear_decoder under pairs"
TYPED = """nodes user, item
context buys : [item, user]
context pairs : [item, user]
layer start() {
  param users : [user, 3] = normal[0.5]
  param items : [item, 3] = normal[0.5]
  return join(users, items)
}
diagram main = start ; per_relation[sage[3]] ; dot_decoder under pairs"""


def shop(users=30, items=20, count=70):
    ends = np.divmod(np.random.default_rng(0).choice(users * items, count, replace=False), items)
    graph = para.Graph.from_types({"user": users, "item": items}, {("user", "buys", "item"): ends})
    return para.Data(graph, test=[0])


def program(text, block):
    return para.loads(f"{text}\ntrain main {{\n{block.replace(';', chr(10))}\n}}")


@pytest.mark.parametrize("text", [PLAIN, TYPED], ids=["plain", "typed"])
@pytest.mark.parametrize("loss", ["bpr; negatives = 2", "binary_cross_entropy"])
def test_all_neighbours_give_the_steps_of_the_whole_graph(text, loss):
    block = f"loss = {loss}; optimizer = sgd[rate = 1.0]; batch = 8"
    start, whole, sampled = (
        para.train(program(text, block + more), shop(), epochs=epochs, dtype="float64").params
        for more, epochs in (("", 0), ("", 2), ("; fanout = 100", 2))
    )
    for path in whole:
        np.testing.assert_allclose(sampled[path], whole[path], atol=1e-12)
    assert all(abs(whole[path] - start[path]).max() > 1e-3 for path in whole if len(whole[path]) > 3)


def test_a_lens_sees_the_sampled_rows_as_it_would_the_table():
    block = "optimizer = nesterov[rate = 0.5, decay = 0.1]; batch = 1000"
    whole, sampled = (
        para.train(program(PLAIN, block + more), shop(6, 5, 20), epochs=3, dtype="float64").params
        for more in ("", "; fanout = 100")
    )
    np.testing.assert_allclose(sampled["embedding.table"], whole["embedding.table"], atol=1e-12)


def test_adam_moves_only_the_sampled_rows_as_torchs_sparse_adam_does():
    torch = pytest.importorskip("torch")
    text = "context pairs : [n, n]\ndiagram main = embedding[3] ; dot_decoder under pairs"
    block = "loss = bpr; optimizer = adam[rate = 0.1, eps = 1e-30]; batch = 4; fanout = 1"
    session = Session(program(text, block)["main"].morphism, shop(), dtype="float64")
    table = torch.tensor(session.run(0, 0).params["embedding.table"], requires_grad=True)
    optimiser = torch.optim.SparseAdam([table], 0.1, eps=1e-30)
    for batch in session._bound.problem.batches.epoch(np.random.default_rng([0, 1])):
        ends = torch.tensor(np.array(batch.feed.graph.relation("pairs")[:2]))
        positive, negative = torch.nn.functional.embedding(ends, table, sparse=True).prod(0).sum(1).view(-1, 2).T
        optimiser.zero_grad()
        torch.nn.functional.softplus(negative - positive).mean().backward()
        optimiser.step()
    np.testing.assert_allclose(session.run(0, 1).params["embedding.table"], table.detach(), atol=1e-9)


def test_a_checkpoint_holds_the_tables_and_their_optimisers(tmp_path):
    text = program(PLAIN, "loss = bpr; batch = 16; fanout = 2")
    para.train(text, shop(), epochs=1, checkpoint=tmp_path / "c")
    resumed = para.train(text, shop(), epochs=3, checkpoint=tmp_path / "c", resume=True)
    np.testing.assert_equal(resumed.params, para.train(text, shop(), epochs=3).params)


def test_nodes_are_classified_from_a_sampled_table():
    graph = para.Graph.from_edges(np.arange(40), (np.arange(40) + 2) % 40)
    text = program("diagram main = embedding[4] ; gcn[2]", "optimizer = adam[0.1]; batch = 8; fanout = 1")
    data = para.Data(graph, y=np.arange(40) % 2, train=np.arange(40))
    assert (para.train(text, data, epochs=10).predict(data).argmax(axis=1) == data.y).all()
