"""Ranking losses and metrics, against NumPy and scikit-learn."""

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.metrics import ndcg_score

import paralang as para
from paralang.compiler.transforms.decoder import halves
from paralang.learn.fitting.session import Session
from paralang.learn.links import ranks
from paralang.runtime.serve import ranking

pytestmark = pytest.mark.filterwarnings("ignore:unused")
USERS, ITEMS = 30, 25


def program(body="embedding[4] ; lightgcn[2] ; dot_decoder under pairs", block="", more=""):
    return para.loads(f"context pairs : [n, n]\n{more}\ndiagram main = {body}\ntrain main {{\n{block}\n}}")


def shop(seed=0, **more):
    """Purchases with a split, and the part of each pair of a user and an item, or -1."""
    rng = np.random.default_rng(seed)
    part = np.where(rng.random((USERS, ITEMS)) < 0.3, rng.choice(3, (USERS, ITEMS), p=[0.5, 0.2, 0.3]), -1)
    relations = {("user", "buys", "item"): np.nonzero(part >= 0), **more}
    graph = para.Graph.from_types({"user": USERS, "item": ITEMS}, relations)
    return para.Data(graph, val=part[part >= 0] == 1, test=part[part >= 0] == 2, predict="buys"), part


def by_definition(scores, part, number, k):
    found = []
    for row, own in zip(scores, part, strict=True):
        if (wanted := own == number).any():
            candidates = np.flatnonzero((own < 0) | (own >= number))
            hits = wanted[candidates[np.lexsort((wanted[candidates], -row[candidates]))]]  # ties go against it
            ndcg = ndcg_score([hits], [-np.arange(len(hits))], k=k)
            found.append([hits[:k].sum() / wanted.sum(), ndcg, hits[:k].any(), 1 / (1 + hits.argmax())])
    return dict(zip([f"recall@{k}", f"ndcg@{k}", f"hits@{k}", "mrr"], np.mean(found, axis=0), strict=True))


def every_score(model, data, part):
    """Through `predict`, on the graph of the training links."""
    every = np.divmod(np.arange(USERS * ITEMS), ITEMS)
    graph = data.graph.with_relations(
        {("user", "buys", "item"): np.nonzero(part == 0), ("user", "pairs", "item"): every}
    )
    result = model.predict(para.Data(graph)).reshape(USERS, ITEMS, -1)
    return result[..., -1] - result[..., 0] if result.shape[-1] == 2 else result[..., 0]


DECODERS = {
    "dot_decoder": True,
    "bilinear_decoder": True,
    "biased": True,
    "two_logits": True,
    "mlp_decoder[3]": False,
    "distance": False,
}
OWN = """
layer biased(z : [n, k]) {
  param scale : [] = ones
  return (sum(src(A, z) * -dst(A, tanh(z))) - dst(A, sum(z))) / (1 + scale) + src(A, max(z)) * sum(rows_sum(z))
}
layer two_logits(z) {
  return linear[2](src(A, z) * dst(A, z))
}
layer distance(z) {
  return -sum(abs(src(A, z) - dst(A, z)))
}"""


@pytest.mark.parametrize("decoder", DECODERS)
def test_ranking_metrics_are_those_of_scoring_every_pair(decoder, monkeypatch):
    monkeypatch.setattr(ranking, "_DECODED", 20)
    monkeypatch.setattr(ranking, "_SCORES", 1)
    monkeypatch.setattr(ranking, "_FEWEST_QUERIES", 7)
    data, part = shop()
    text = program(f"embedding[4] ; lg_conv ; {decoder} under pairs", "metric = recall[5]", OWN)
    model = para.train(text, data, epochs=0, dtype="float64")
    assert len(halves(model.diagram.network(False)).decoder.outputs) == 1 + DECODERS[decoder]
    scores, popularity = every_score(model, data, part), np.tile((part == 0).sum(axis=0), (USERS, 1))
    for number, name in enumerate(("val", "test"), 1):
        for found, own in ((model.metrics, scores), (model.baseline, popularity)):
            expected = by_definition(own, part, number, 5)
            expected |= {key: value for key, value in by_definition(own, part, number, 20).items() if "hits" not in key}
            assert {key: found[name][key] for key in expected} == pytest.approx(expected)


def test_between_two_types_ndcg_chooses_the_epoch_and_an_overlap_is_a_baseline():
    _, part = shop()
    seen = (part >= 0) ^ (np.random.default_rng(1).random(part.shape) < 0.2)
    data = para.Data(
        **vars(shop()[0]) | {"graph": shop()[0].graph.with_relations({("item", "seen_by", "user"): seen.T.nonzero()})}
    )
    model = para.train(program(), data, epochs=1)
    assert model.metric == "ndcg@20" and "val_ndcg@20" in model.history[0] and "recall@20" in model.metrics["test"]
    expected = by_definition(100 * seen + (part == 0).sum(axis=0), part, 2, 20)
    assert model.baseline["test"]["recall@20 in seen_by"] == pytest.approx(expected["recall@20"])
    assert model.baseline["test"]["roc_auc in seen_by"] > 0.7
    with pytest.raises(para.InputError, match="buys, seen_by: choose one with --predict"):
        para.train(program(), para.Data(data.graph))


def test_many_sources_are_ranked_by_a_sample(monkeypatch):
    monkeypatch.setattr(ranks, "MOST_QUERIES", 1)
    data, part = shop()
    model = para.train(program(block="metric = mrr"), data, epochs=0, dtype="float64")
    scores = every_score(model, data, part)
    each = [by_definition(scores[[i]], part[[i]], 2, 1)["mrr"] for i in np.flatnonzero((part == 2).any(axis=1))]
    assert np.isclose(each, model.metrics["test"]["mrr"]).any()


LOSSES = {
    "bpr": lambda scores: np.logaddexp(0, scores[:, 1:] - scores[:, :1]).mean(),
    "sampled_softmax[0.1]": lambda scores: (logsumexp(10 * scores, axis=1) - 10 * scores[:, 0]).mean(),
    "hinge": lambda scores: (np.maximum(0.01 + scores[:, 1:].max(axis=1) - scores[:, 0], 0) + scores[:, 0] ** 2).mean(),
    "binary_cross_entropy": lambda scores: np.logaddexp(0, scores * [-1, 1, 1, 1]).mean(),
}
HINGE = """layer hinge(positive : [edges(pairs)], negative : [edges(pairs), N]) {
  return relu(0.01 + max(negative) - positive) + positive * positive
}"""


@pytest.mark.parametrize("loss", LOSSES)
def test_each_batch_steps_down_the_gradient_of_its_own_loss(loss):
    data, part = shop()
    block = f"loss = {loss}\nnegatives = 3\nbatch = 40\noptimizer = sgd[rate = 1.0]\nmetric = loss"
    session = Session(program(block=block, more=HINGE)["main"].morphism, data, dtype="float64")
    table = session.run(0, 0).params["embedding.table"]
    adjacency = np.zeros((USERS + ITEMS,) * 2)
    adjacency[:USERS, USERS:] = part == 0
    adjacency += adjacency.T
    scale = np.maximum(adjacency.sum(axis=0), 1) ** -0.5
    smoothing = sum(np.linalg.matrix_power(scale[:, None] * adjacency * scale, i) for i in range(3)) / 3

    def loss_of(table, batch):
        source, target = ((smoothing @ table)[end] for end in batch.feed.graph.relation("pairs")[:2])
        return LOSSES[loss]((source * target).sum(axis=1).reshape(-1, 4))

    batches = list(session._bound.problem.batches.epoch(np.random.default_rng([0, 1])))
    assert [len(batch.target) // 4 for batch in batches] == [40, 40, (part == 0).sum() - 80]
    for batch in batches:
        steps = 1e-6 * np.eye(table.size).reshape(-1, *table.shape)
        slopes = [loss_of(table + step, batch) - loss_of(table - step, batch) for step in steps]
        table = table - np.reshape(slopes, table.shape) / 2e-6
    model = session.run(0, 1)
    np.testing.assert_allclose(model.params["embedding.table"], table, atol=1e-7)
    batches = session._bound.problem.batches
    if loss != "binary_cross_entropy":
        assert model.metrics["val"]["loss"] == pytest.approx(loss_of(table, batches.as_trained("val")))


@pytest.mark.parametrize(
    ("body", "block", "message"),
    [
        ("embedding[4]", "loss = bpr", "needs one score for each pair"),
        ("embedding[4] ; dot_decoder under pairs", "metric = recall", r"recall\[20\]"),
        ("embedding[4] ; dot_decoder under pairs", "metric = hits[0]", "at least 1"),
        ("embedding[4] ; dot_decoder under pairs", "negatives = 0", "at least 1"),
        ("embedding[4] ; (gcn[4] as far ; dot_decoder) under pairs", "metric = mrr", "cannot rank: `far"),
    ],
)
def test_what_cannot_be_ranked_is_refused(body, block, message):
    with pytest.raises(ValueError, match=message):
        para.train(program(body, block), shop()[0])


@pytest.mark.filterwarnings("error")
def test_the_predicted_relation_is_used_though_no_box_reads_it_and_only_links_take_predict():
    data = shop()[0]
    para.train(program("embedding[4] ; dot_decoder under pairs"), data, epochs=0)
    with pytest.raises(para.InputError, match="--predict is for link prediction"):
        para.train(program("embedding[2]"), para.Data(data.graph, y=np.arange(USERS + ITEMS) % 2, predict="buys"))
