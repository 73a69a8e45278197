"""On pure noise, every task scores at chance, however it is split. Each model would gain from a leak."""

import numpy as np
import pandas as pd
import pytest

import paralang as para

pytestmark = pytest.mark.filterwarnings("ignore:unused", "ignore:.* share ")
NODES, EDGES, ITEMS = 800, 4000, 200
ENCODER = "linear[16] ; sage[16] ; relu ; sage[16]"
ON_NODES = f"diagram main = {ENCODER} ; linear[2]"
ON_EDGES = f"diagram main = {ENCODER} ; dot_decoder"
ON_PAIRS = "context pairs : [n, n]\ndiagram main = embedding[64] ; lightgcn[1] ; dot_decoder under pairs"
BY_OTHER = "context other : [n, n]\n" + ON_PAIRS.replace("lightgcn[1]", "lightgcn[1] under other")
ON_TRIPLES = "dim r\ncontext pair_relation : [edges(pairs), r]\n" + ON_PAIRS.replace(
    "dot_decoder", "id | pair_relation ; distmult"
)


class Noise:
    """Tables in which nothing has to do with anything else."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes = pd.DataFrame(self.rng.normal(size=(NODES, 16))).add_prefix("f").assign(id=range(NODES))
        self.edges = self.pairs(EDGES)
        self.back = self.edges.rename(columns={"source": "target", "target": "source"})
        self.buys = pd.DataFrame({"user": self.edges.source, "item": self.rng.integers(ITEMS, size=EDGES)})

    def pairs(self, count):
        ends = np.array(np.triu_indices(NODES, 1))[:, self.rng.choice(NODES * (NODES - 1) // 2, count, replace=False)]
        return pd.DataFrame(self.rng.permuted(ends, axis=0).T, columns=["source", "target"])

    def add(self, table, *columns):
        choices = {
            "y": 2,
            "stars": [1.0, 5.0],
            "split": ["train", "train", "val", "test"],
            "kind": list("abc"),
            "time": 1000,
        }
        return table.assign(**{name: self.rng.choice(choices[name], len(table)) for name in columns})

    def read(self, **options):
        return para.read_data(**{"nodes": self.nodes, "edges": self.edges, "directed": False} | options)

    def graphs(self):
        """All nodes of a graph are alike, and have one label."""
        owner = np.arange(4 * NODES) // 4
        nodes = self.add(self.nodes, "y").iloc[owner].assign(id=range(4 * NODES), graph=owner)
        graphs = self.add(pd.DataFrame({"graph": range(NODES)}), "split")
        return para.read_data(
            nodes=nodes, edges=pd.DataFrame({"source": [0], "target": [1]}), graphs=graphs, target="y", directed=True
        )

    def labelled_pairs(self):
        pairs = self.pairs(2 * EDGES).assign(y=np.arange(2 * EDGES) < EDGES)
        return self.read(edges=pairs[pairs.y].iloc[:, :2], context={"pairs": pairs}, target="y")

    def marked_edges(self):
        edges = self.add(self.edges, "y")
        return self.read(edges=edges, context={"other": self.edges[edges.y == 1]}, target="y")

    def rated_pairs(self):
        rated = self.add(self.edges, "stars")
        return self.read(
            edges=rated.rename(columns={"stars": "w"}), weight="w", context={"pairs": rated}, target="stars"
        )

    def shop(self, *columns, **options):
        return para.read_data(edges=self.add(self.buys, *columns), bipartite=True, **options)


CASES = {
    "nodes": (ON_NODES, "", lambda n: n.read(nodes=n.add(n.nodes, "y"), target="y")),
    "nodes, given": (ON_NODES, "", lambda n: n.read(nodes=n.add(n.nodes, "y", "split"), target="y")),
    "nodes, by graph": (ON_NODES, "", Noise.graphs),
    "nodes, timed": (ON_NODES, "", lambda n: n.read(nodes=n.add(n.nodes, "y", "time"), target="y", time="time")),
    "nodes, typed": (
        ON_NODES,
        "",
        lambda n: para.read_data(nodes={"user": n.add(n.nodes, "y")}, edges={"buys": n.buys}, target="y"),
    ),
    "edges": (ON_EDGES, "", lambda n: n.read(edges=n.add(n.edges, "y"), target="y")),
    "edges, given": (ON_EDGES, "", lambda n: n.read(edges=n.add(n.edges, "y", "split"), target="y")),
    "edges, marked elsewhere": (BY_OTHER.replace(" under pairs", ""), "", Noise.marked_edges),
    "labelled pairs": (ON_PAIRS, "", Noise.labelled_pairs),
    "rated pairs": (ON_PAIRS, "", Noise.rated_pairs),
    "links": (ON_PAIRS, "", Noise.read),
    "links, given": (ON_PAIRS, "", lambda n: n.read(edges=n.add(n.edges, "split"))),
    "links, directed": (ON_PAIRS, "", lambda n: n.read(edges=pd.concat([n.edges, n.back[:3000]]), directed=True)),
    "links, repeated": (ON_PAIRS, "", lambda n: n.read(edges=pd.concat([n.edges] * 2), directed=True)),
    "links, reversed elsewhere": (BY_OTHER, "", lambda n: n.read(context={"other": n.back}, directed=True)),
    "links, timed": (ON_PAIRS, "", lambda n: n.read(edges=n.add(n.edges, "time"), time="time")),
    "ranking": (ON_PAIRS, "metric = mrr", Noise.read),
    "ranking, typed": (ON_PAIRS, "loss = bpr", Noise.shop),
    "ranking, typed and given": (ON_PAIRS, "loss = bpr", lambda n: n.shop("split")),
    "ranking, sampled": (ON_PAIRS, "loss = bpr\nfanout = 5", Noise.shop),
    "ranking, reversed elsewhere": (
        ON_PAIRS,
        "loss = bpr",
        lambda n: para.read_data(edges={"buys": n.buys, "sold": n.buys[["item", "user"]]}, predict="buys"),
    ),
    "triples": (ON_TRIPLES, "", lambda n: n.read(edges=n.add(n.edges, "kind"), relation="kind", directed=True)),
    "edges, timed": (ON_EDGES, "", lambda n: n.read(edges=n.add(n.edges, "y", "time"), target="y", time="time")),
    "links, timed by nodes": (ON_PAIRS, "", lambda n: n.read(nodes=n.add(n.nodes, "time"), time="time")),
    "ranking, timed": (ON_PAIRS, "metric = mrr", lambda n: n.read(edges=n.add(n.edges, "time"), time="time")),
    "ranking, typed and timed": (ON_PAIRS, "loss = bpr", lambda n: n.shop("time", time="time")),
    "nodes, typed and timed": (
        ON_NODES,
        "",
        lambda n: para.read_data(
            nodes={"user": n.add(n.nodes, "y", "time")}, edges={"buys": n.add(n.buys, "time")}, target="y", time="time"
        ),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_noise_scores_at_chance(case):
    text, block, read = CASES[case]
    data = read(Noise(list(CASES).index(case)))
    model = para.train(para.loads(f"{text}\ntrain main {{\n{block}\n}}"), data, epochs=15)
    found, rows = model.metrics["test"], model.split["test"].shape[-1]
    rows //= 4 if "by graph" in case else 1
    assert found["roc_auc"] == pytest.approx(0.5, abs=4 / np.sqrt(3 * rows))  # 4 standard errors, or more
    candidates = ITEMS if data.graph.types else NODES
    for name in [name for name in ("recall@20", "recall@10", "hits@10") if name in found][:1]:
        chance = int(name[-2:]) / candidates
        assert found[name] == pytest.approx(chance, abs=5 * np.sqrt(chance / rows))


def rated(noise, *columns):
    return noise.add(noise.buys.drop_duplicates(), "y", *columns)


def test_a_context_that_is_named_like_the_target_does_not_read_it():
    data = para.read_data(edges={"rated": rated(Noise(0), "stars")}, target="y")
    model = para.train(para.loads("dim k\ncontext y : [edges(A), k]\ndiagram main = y ; linear[1]"), data, epochs=2)
    assert model.metrics["test"]["roc_auc"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("typed", "time"), [(True, None), (True, "time"), (False, "time")])
def test_a_relation_that_tells_the_labels_and_cannot_lose_edges_is_refused(typed, time):
    noise = Noise(0)
    edges = rated(noise, "time") if typed else noise.add(noise.edges, "y", "time")

    def train(rows):
        liked = edges[edges.y == 1].drop(columns="y")[rows]
        tables = {"edges": {"rated": edges, "liked": liked}} if typed else {"edges": edges, "context": {"liked": liked}}
        data = para.read_data(**tables, target="y", time=time, windows=time and 3, directed=None if typed else True)
        return para.train(para.loads("diagram main = linear[2] ; dot_decoder"), data, epochs=0)

    with pytest.raises(para.InputError, match=r"the labels say whether `liked` has a pair, .* Leave `liked` out"):
        train(slice(None))
    assert train(slice(40)).metrics["test"]  # one that merely overlaps is real information
