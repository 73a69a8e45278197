"""Pins what the optimisations achieve: counts of kernels and buffers, and which values are never stored."""

import numpy as np
import pytest
import scipy.sparse
from oracle import assert_matches_interpreter, random_graph

import paralang as para
from paralang.compiler import engine
from paralang.compiler.dialect.axes import Fixed, Near, is_edge_like
from paralang.compiler.training import Trainer
from paralang.ir.pointwise import EQUAL
from paralang.ir.rows import DENSE, SEGMENT
from paralang.ir.types import Asked
from paralang.runtime.key import PlanKey
from paralang.runtime.plan import CALL, GRAPH, PULLBACK, Argument, Buffer

GCN = "dropout[0.5] ; gcn[16] ; relu ; dropout[0.5] ; gcn[7]"


def diagram(text, features=64):
    return para.loads(f"diagram main : [n, {features}] -> [n, l] = {text}")["main"]


def plan(text, call="vjp", features=64, training=False):
    network = diagram(text, features).morphism.network(training)
    return engine.compile(PlanKey(network, call, input_gradient=call == "vjp", well_spread=("x",)))


def step(text, features=64, **choices):
    return engine.compile(
        Trainer(diagram(text, features).morphism.objective()).binder.key._replace(**{"some_rows": True, **choices})
    )


def graph_kernels(compiled, stage):
    """The passes over nodes and edges, as opposed to work on parameters."""
    return [k for k in compiled.kernels if k.stage == stage and any(not isinstance(axis, Fixed) for axis in k.axes)]


def computed(compiled, op, stage=CALL):
    return [node for kernel in compiled.kernels if kernel.stage == stage for node in kernel.nodes if node.op is op]


def widest_edge_buffer(compiled):
    stored = (node for kernel in compiled.kernels for node in kernel.writes)
    return max((node.type.width for node in stored if is_edge_like(node.type.rows)), default=0)


@pytest.mark.parametrize(
    ("layer", "forward", "reverse", "widest"),
    [
        ("gcn[32]", 2, 1, 1),
        ("gat[16, 4, 0.5]", 2, 2, 4),
        ("gatv2[16, 4, 0.5]", 2, 2, 4),
        ("edge_conv[linear[32] ; relu ; linear[32]]", 2, 2, 0),
    ],
)
def test_layers_fuse_without_an_edges_by_features_array(layer, forward, reverse, widest):
    compiled = plan(layer, training=True)
    assert (len(graph_kernels(compiled, CALL)), len(graph_kernels(compiled, PULLBACK))) == (forward, reverse)
    assert widest_edge_buffer(compiled) == widest


def test_a_training_step_takes_one_pass_for_each_layer_and_direction():
    compiled = step(GCN, some_rows=False)
    assert len(graph_kernels(compiled, CALL)) == 5
    assert len([kernel for kernel in compiled.kernels if kernel.stage == CALL]) == 12
    # The transposed weight, the gradients and so on are small; these are the arrays with a row for each node.
    buffers = [slot for slot in compiled.plan.slots if isinstance(slot, Buffer) and slot.stage == CALL]
    assert sum(buffer.extents[0][0] is not None for buffer in buffers) == 3


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy", "mse", "mae", "huber"])
def test_no_loss_makes_the_layers_test_their_gradients_for_zeros(loss):
    trainer = Trainer(diagram(GCN).morphism.objective(loss))
    tests = computed(engine.compile(trainer.binder.key), EQUAL)
    assert [node for node in tests if node.type.width == 16] == []


def test_normalisation_is_done_once_for_each_graph():
    compiled = plan(GCN, "forward")
    assert any(node.op.name == "sqrt" for kernel in graph_kernels(compiled, GRAPH) for node in kernel.nodes)
    assert not any(node.op.name == "sqrt" for kernel in graph_kernels(compiled, CALL) for node in kernel.nodes)


@pytest.mark.parametrize("written", ["A @ x @ W", "A @ (x @ W)"])
@pytest.mark.parametrize(("k", "l"), [(64, 8), (8, 64)])
def test_sums_over_edges_are_taken_at_the_narrower_width(written, k, l):
    source = f"layer main(x : [n, {k}]) {{\n param W : [{k}, {l}] = glorot\n return {written} }}"
    compiled = engine.compile(PlanKey(para.loads(source)["main"].morphism.network(False)))
    assert [node.type.width for node in computed(compiled, SEGMENT)] == [8]


def test_a_fixed_input_is_propagated_once():
    compiled = step("sgc[7, 3]", features=16)
    assert not [node for node in computed(compiled, SEGMENT) if is_edge_like(node.args[0].rows)]


def test_dense_work_moves_from_edges_to_nodes():
    assert not any(is_edge_like(node.rows) for node in computed(plan("edge_conv[linear[32]]", "forward"), DENSE))


def test_a_sparse_input_is_never_made_dense():
    compiled = step(f"l1_normalize ; {GCN}", 1433, sparse=("x",))
    assert [slot.sparse for slot in compiled.plan.slots if isinstance(slot, Argument) and slot.role == "data"] == [True]


def test_a_reparameterisation_is_computed_once_and_not_for_each_row():
    products = computed(plan("weight[32] with low_rank[2]", "forward"), DENSE)
    assert sorted(type(node.rows).__name__ for node in products) == ["Fixed", "Nodes"]


def test_rows_that_cannot_reach_the_loss_are_skipped():
    chain = para.Graph.from_edges(np.arange(1, 100), np.arange(99))
    trainer = Trainer(diagram(GCN).morphism.objective())
    batch = trainer.bind(chain, (np.ones((100, 64)),), np.zeros((100, 7)), rows=[0])
    rows = [batch.values.get(call.rows) for call in batch.runner.plan.stages[CALL] if call.traversals]
    assert max(rows) == 3


def test_depth_adds_no_kernels_and_numbers_change_none():
    def kernels(depth, rate):
        return set(step(f"(dropout[{rate}] ; gcn[64] ; relu) ^ {depth} ; linear[7]").bodies.values())

    assert kernels(64, 0.6) == kernels(4, 0.6) == kernels(4, 0.3)


def test_a_deep_stack_without_edges_is_cut_into_equal_kernels():
    compiled = plan("(linear[16] ; tanh) ^ 300", "forward", features=16)
    assert len(compiled.bodies) <= 4
    assert max(len(body.splitlines()) for body in compiled.bodies.values()) < 150


def test_the_reverse_of_many_slices_grows_in_proportion():
    lines = [sum(map(len, plan(f"cheb[8, {terms}]", features=8).bodies.values())) for terms in (40, 80)]
    assert lines[1] < 2.2 * lines[0] < 50_000


def test_buffers_are_used_again():
    slots = plan("(gcn[64] ; relu) ^ 20", "forward").plan.slots
    assert sum(isinstance(slot, Buffer) and slot.stage == CALL for slot in slots) == 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("widths", [(1, 7, 1), (100, 40, 7), (300, 257, 100)])
def test_gcn_agrees_with_the_interpreter(widths, dtype):
    k, hidden, l = widths
    model = diagram(f"dropout[0.2] ; gcn[{hidden}] ; relu ; dropout[0.5] ; gcn[{l}]", k).compile(dtype=dtype)
    for size in ((40, 150), (6, 0), (1, 0)):
        assert_matches_interpreter(model, random_graph(np.random.default_rng(0), *size), training=True)


def test_long_rows_are_joined_and_cut_without_unrolling():
    text = "copy ; reshape[2, 300] | (slice[7, 9] ; reshape[2, 1]) ; concat ; slice[5, 301] ; reshape[592] ; tanh"
    model = diagram(text, 600).compile(dtype="float64")
    assert_matches_interpreter(model, random_graph(np.random.default_rng(0)))
    assert not any("concat(" in body or "slice_last(" in body for body in plan(text, features=600).bodies.values())


@pytest.mark.parametrize("kind", ["max", "sum"])
def test_a_wide_reduction_is_not_written_over_a_column_that_it_still_reads(kind):
    source = f"layer main(x : [n, 300]) {{ return A @ {kind}(A @ tanh(x) - {kind}(x)) }}"
    model = para.loads(source)["main"].compile(dtype="float64")
    assert_matches_interpreter(model, random_graph(np.random.default_rng(0)), forward=True)


def test_a_hub_with_more_edges_than_a_tile():
    rng = np.random.default_rng(0)
    hub = para.Graph.from_edges(rng.integers(50, size=9000), rng.integers(50, size=9000) * (rng.random(9000) < 0.1), 50)
    assert_matches_interpreter(diagram("gat[16, 4, 0.5]").compile(dtype="float64"), hub, training=True)


def test_clustering_a_large_graph_changes_no_result():
    rng = np.random.default_rng(0)
    hidden_order, source = rng.permutation(60_000), rng.integers(60_000, size=400_000)
    graph = para.Graph.from_edges(
        hidden_order[source], hidden_order[source // 100 * 100 + rng.integers(100, size=400_000)], 60_000
    )
    x = scipy.sparse.random_array((60_000, 64), density=0.05, rng=rng)
    net, target, rows = diagram(GCN), np.eye(7)[rng.integers(7, size=60_000)], np.arange(0, 60_000, 2)
    trainer, params = Trainer(net.morphism.objective()), net.compile().init()
    clustered, plain = (trainer.bind(graph, (x,), target, rows, reused) for reused in (True, False))
    assert {type(kernel.rows) for kernel in graph_kernels(engine.compile(clustered.runner.key), CALL)} <= {
        Near,
        Asked,
        Fixed,
    }
    first, second = trainer.start(params), trainer.start(params)
    np.testing.assert_allclose(
        [first.step(clustered) for _ in range(3)], [second.step(plain) for _ in range(3)], rtol=1e-5
    )


def test_products_on_edges_that_many_sweeps_need_are_stored():
    main = para.loads("diagram main = with_forces[schnet[32, 3, 16, 5.0]]")["main"].morphism.bind({"species_count": 3})
    compiled = engine.compile(Trainer(main.objective("force_loss")).binder.key._replace(of_portion=True))
    on_edges = [node for node in computed(compiled, DENSE) if is_edge_like(node.rows)]
    assert len(on_edges) <= 3 * 8  # in each block two, their reverses, and the reverses of those four
