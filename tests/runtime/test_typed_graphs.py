"""A typed `Graph`: how it numbers nodes and makes `A`, and what it refuses."""

import pickle

import numpy as np
import pytest

import paralang as para
from paralang import Graph, InputError

COUNTS = {"paper": 3, "author": 2}
WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
RELATIONS = {WRITES: ([0, 1], [2, 0], [0.5, 2]), CITES: ([0], [1]), ("author", "pairs", "paper"): ([1], [1])}
PROGRAM = "nodes paper, author\ncontext writes : [paper, author]\ncontext cites : [paper, paper]\n"


def edges(graph, name):
    source, target, _ = graph.relation(name)
    return list(zip(source.tolist(), target.tolist(), strict=True))


def test_A_is_all_relations_but_pairs_and_both_ways_between_two_types():
    graph = pickle.loads(pickle.dumps(Graph.from_types(COUNTS, RELATIONS)))
    assert graph.node_types == COUNTS and graph.edge_types == tuple(RELATIONS)
    assert edges(graph, "A") == [(3, 2), (4, 0), (2, 3), (0, 4), (0, 1)]
    assert graph.relation("A").weights.tolist() == [0.5, 2, 0.5, 2, 1]
    assert graph.edges_of_A().tolist() == [0, 1, 0, 1, 2]
    assert edges(graph.with_relations({WRITES: ([1], [1])}), "A") == [(4, 1), (1, 4), (0, 1)]
    assert edges(graph.with_context(writes=Graph.from_edges([4], [1], 5)), "A") == [(4, 1), (1, 4), (0, 1)]


def test_a_batch_has_one_graph_after_another():
    batch = Graph.batch([Graph.from_types(COUNTS, RELATIONS)] * 2)
    assert batch.nodes_of("author").tolist() == [3, 4, 8, 9]
    assert edges(batch, "A[cites]") == [(0, 1), (5, 6)]
    at_once = Graph.from_types(
        {"paper": [3, 3], "author": [2, 2]}, {WRITES: ([0, 1, 2, 3], [2, 0, 5, 3]), CITES: ([0, 3], [1, 4])}
    )
    assert edges(at_once, "A") == edges(batch, "A") and at_once.graph_sizes.tolist() == [5, 5]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Graph.from_types({"paper": 3, "author": 0}), "the type `author` has no nodes"),
        (lambda: Graph.from_types(COUNTS, {WRITES: ([2, 0], [0, 1])}), "source 2, but `author` has 2 nodes.*wrong way"),
        (lambda: Graph.from_types(COUNTS, {WRITES: ([0], [-1])}), r"`writes`, target\[0\] is -1"),
        (lambda: Graph.from_types(COUNTS, {("editor", "edits", "paper"): ([0], [0])}), "no type `editor`"),
        (lambda: Graph.from_types(COUNTS, {"writes": ([0], [0])}), "source type, name, target type"),
        (lambda: Graph.from_types(COUNTS, RELATIONS).with_context(writes=Graph.from_edges([1], [4], 5)), "wrong way"),
        (lambda: Graph.from_types(COUNTS, RELATIONS).with_context(A=Graph.from_edges([1], [4], 5)), "with_relations"),
        (lambda: Graph.batch([Graph.from_types(COUNTS), Graph.from_edges([], [], 5)]), "different types"),
    ],
)
def test_bad_graphs(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph.from_edges([0], [1], 5), "the graph has none"),
        (Graph.from_types(COUNTS, {WRITES[::-1]: ([0], [0]), CITES: ([0], [0])}), "from paper to author.*wrong way"),
        (Graph.from_types(COUNTS, {WRITES: ([0], [0])}), "relations writes, cites, but the graph has writes"),
        (Graph.from_types({"author": 2, "paper": 3}, RELATIONS), "follow their order"),
    ],
)
def test_a_model_refuses_another_schema(graph, message):
    model = para.loads(f"{PROGRAM}diagram main = per_relation[id]")["main"].compile(features=1)
    with pytest.raises(InputError, match=message):
        model.forward({}, graph, np.ones((5, 1)))


def test_pairs_of_the_wrong_type_are_refused():
    text = "context pairs : [paper, author]\nlayer f(x : [author, 1]) { return src(pairs, x) }\ndiagram main = f"
    model, graph = (
        para.loads(PROGRAM + text)["main"].compile(),
        Graph.from_types(COUNTS, {WRITES: ([], []), CITES: ([], [])}),
    )
    with pytest.raises(InputError, match="edge 1 of `pairs` goes from paper to paper"):
        model.forward({}, graph.with_context(pairs=Graph.from_edges([3, 0], [0, 1], 5)), np.ones((2, 1)))
