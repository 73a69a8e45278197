"""`model.to_torch()`."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest

import paralang as para

torch = pytest.importorskip("torch")

GCN = "diagram main : [n, 3] -> [n, 2] = dropout[0.5] ; gcn[4] as first ; tanh ; gcn[2] as second"
EDGES = [[0, 1, 1, 2, 3, 4, 4], [1, 0, 2, 1, 1, 3, 4]]


def model_of(source, dtype="float64"):
    return para.loads(source)["main"].compile(dtype=dtype)


@pytest.fixture(scope="module")
def model():
    return model_of(GCN)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(6, 3, dtype=torch.float64)


@pytest.fixture
def edge_index():
    return torch.tensor(EDGES)


def test_gradcheck_in_parameters_input_and_edge_weights(model, x, edge_index):
    module = model.to_torch().eval()
    names, params = zip(*module.named_parameters(), strict=True)

    def call(x, weights, *params):
        return torch.func.functional_call(module, dict(zip(names, params, strict=True)), (x, edge_index, weights))

    weights = torch.rand(7, dtype=torch.float64) + 0.5
    assert torch.autograd.gradcheck(call, (x, weights, *params))
    assert torch.autograd.gradcheck(call, (x.requires_grad_(), weights.requires_grad_(), *params))


def test_a_training_loop_takes_the_same_steps_as_with_pyg(model, x, edge_index):
    layers = pytest.importorskip("torch_geometric.nn")
    ours = model.to_torch().eval()
    first, second = layers.GCNConv(3, 4), layers.GCNConv(4, 2)
    signature = "x, edge_index -> x"
    theirs = layers.Sequential("x, edge_index", [(first, signature), torch.nn.Tanh(), (second, signature)]).double()
    first.lin.weight.data, second.lin.weight.data = ours.first.W.data.T.clone(), ours.second.W.data.T.clone()

    def losses(module):
        optimizer = torch.optim.Adam(module.parameters(), 0.05)
        for _ in range(10):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(module(x, edge_index), torch.arange(6) % 2)
            loss.backward()
            optimizer.step()
            yield loss.item()

    np.testing.assert_allclose(found := list(losses(ours)), list(losses(theirs)), rtol=1e-8)
    assert found[-1] < found[0]


def test_parameters_share_memory_with_the_arrays_given(model, x, edge_index):
    params = model.init(0)
    module = model.to_torch(params).eval()
    assert list(module.state_dict()) == list(params)
    with torch.no_grad():
        module.second.b += 1
        y = module(x, edge_index)
    assert params["second.b"].tolist() == [1, 1] and not y.requires_grad
    np.testing.assert_equal(y.numpy(), model.forward(params, para.Graph.from_edges(*EDGES, 6), x.numpy()))


def test_dropout_is_fresh_on_each_call_and_follows_torchs_seed(model, x, edge_index):
    def run():
        torch.manual_seed(1)
        module = model.to_torch()
        return torch.stack([module(x, edge_index), module(x, edge_index), module.eval()(x, edge_index)])

    assert torch.equal(results := run(), run())
    assert len(results.unique(dim=0)) == 3


def test_a_changed_edge_index_is_noticed_even_behind_torchs_back(model, x, edge_index):
    module = model.to_torch().eval()
    before = module(x, edge_index)
    edge_index.numpy()[0, 0] = 5
    after = module(x, edge_index)
    assert not torch.equal(before, after) and torch.equal(after, copy.deepcopy(module)(x, edge_index.clone()))


def test_changes_in_place_are_safe_or_refused(model, x, edge_index):
    module = model.to_torch().eval()
    expected = torch.autograd.grad(module(x, edge_index).relu().sum(), module.first.W)
    first, _ = module(x, edge_index).relu_(), module(2 * x, edge_index.flip(0))
    assert torch.equal(torch.autograd.grad(first.sum(), module.first.W)[0], expected[0])
    y = module(x, edge_index)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_copies_state_dicts_and_dtypes(model, x, edge_index):
    module = model.to_torch().eval()
    y, twin = module(x, edge_index), copy.deepcopy(module)
    twin.reset_parameters()
    assert torch.equal(module(x, edge_index), y) and not torch.equal(twin(x, edge_index), y)
    twin.load_state_dict(module.state_dict())
    assert torch.equal(twin(x, edge_index), y)
    torch.testing.assert_close(twin.float()(x.float(), edge_index), y.float())


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_features_and_a_sparse_adjacency(model, x, edge_index, layout):
    module, weights = model.to_torch().eval(), torch.arange(1.0, 8, dtype=torch.float64)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weights, (6, 6), check_invariants=True)
    found = module(x.to_sparse(layout=layout), adj_t.to_sparse(layout=layout))
    torch.testing.assert_close(found, module(x, edge_index, weights))


def test_state_moves_as_torchs_does(x):
    ours = model_of("diagram main : [n, 3] -> [n, 3] = batch_norm as train").to_torch()
    theirs = torch.nn.BatchNorm1d(3).double()
    for training, autograd in ((True, True), (True, False), (False, True)):
        with torch.set_grad_enabled(autograd):
            torch.testing.assert_close(ours.train(training)(x), theirs.train(training)(x))
        torch.testing.assert_close(ours.state_dict()["train.running_var"], theirs.running_var)


def test_batches_edge_features_and_relations(x, edge_index):
    data = pytest.importorskip("torch_geometric.data")
    source = """context bond : [edges(A), 3]
        context other : [n, n]
        layer spread(x) { return sum_in(A, src(A, x) * bond) + other @ x }
        diagram main : [n, 3] -> [graphs, 3] = spread ; pool_sum"""
    module, bond, other = model_of(source).to_torch(), torch.randn(7, 3, dtype=torch.float64), torch.tensor([[5], [0]])
    expected = (x[edge_index[0]] * bond).sum(0) + x[5]
    torch.testing.assert_close(module(x, edge_index, bond, other=other)[0], expected)
    batch = data.Batch.from_data_list([data.Data(x, edge_index, bond)] * 2)
    torch.testing.assert_close(module(batch, other=other), torch.stack([expected, expected - x[5]]))
    module(x, edge_index, edge_attr=bond.requires_grad_(), other=other).sum().backward()
    torch.testing.assert_close(bond.grad, x[edge_index[0]])


def test_unnamed_arguments_are_told_apart_by_their_form(model, x, edge_index):
    module = model_of("layer f(x) { return A @ x }\ndiagram main : [n, 3] -> [graphs, 3] = f ; pool_sum").to_torch()
    batch, weights = torch.tensor([0, 0, 0, 0, 0, 1]), torch.arange(7.0)
    assert torch.equal(module(x, edge_index, batch), module(x, edge_index, batch=batch))
    assert torch.equal(module(x, edge_index, weights, batch), module(x, edge_index, edge_weight=weights, batch=batch))
    with pytest.raises(para.InputError, match="form of `batch`, which is given already"):
        module(x, edge_index, batch, batch=batch)
    with pytest.raises(para.InputError, match="name it, as `edge_weight=` or `batch=`"):
        model.to_torch()(x, edge_index, batch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": torch.tensor(EDGES).T}, r"edge_index must have the shape \(2, edges\)"),
        ({"edge_index": torch.tensor([[0], [6]])}, "less than 6"),
        ({"edge_weight": torch.zeros(6, dtype=torch.long)}, r"shape \(6,\), but there are 7 edges"),
        ({"x": torch.ones(2, 6, 3)}, r"the shape \(2, 6, 3\)"),
        ({"batch": torch.tensor([0, 1, 0, 1, 1, 1])}, "batch must be sorted"),
        ({"edge_attr": torch.ones(7, 2)}, "this one reads none"),
        ({"edge_weights": torch.ones(7)}, "no context `edge_weights`"),
        ({"edge_index": None}, "pass `edge_index=...`"),
        ({"x": torch.ones(6, 4)}, r"the shape \(6, 4\)"),
    ],
)
def test_bad_arguments_are_named(model, x, edge_index, arguments, message):
    with pytest.raises(para.InputError, match=message):
        model.to_torch().eval()(**{"x": x, "edge_index": edge_index} | arguments)


def test_torch_is_loaded_only_for_the_bridge():
    code = f"import sys, paralang; paralang.loads({GCN!r})['main'].compile(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


SMOOTH = "layer main(x : [n, 3]) { param W : [3, 2] = glorot\n return tanh(A @ x @ W) }"


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("way", ["place", "name", "Data", "relation"])
def test_the_values_of_a_sparse_adjacency_get_their_gradient(x, edge_index, layout, way):
    source = "context B : [n, n]\n" + SMOOTH.replace("A @", "B @") if way == "relation" else SMOOTH
    module, weights = model_of(source).to_torch(), torch.rand(7, dtype=torch.float64, requires_grad=True)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weights, (6, 6)).coalesce().to_sparse(layout=layout)
    if way == "Data":
        y = module(pytest.importorskip("torch_geometric.data").Data(x=x, adj_t=adj_t))
    else:
        y = module(x, adj_t) if way == "place" else module(x, **{"adj_t" if way == "name" else "B": adj_t})
    dense = torch.zeros(6, 6, dtype=torch.float64).index_put(tuple(edge_index.flip(0)), weights)
    expected = torch.tanh(dense @ x @ next(module.parameters()))
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), weights) for each in (y, expected)))


def test_a_sparse_adjacency_must_fit_the_nodes(x):
    with pytest.raises(para.InputError, match="two axes of 6 nodes"):
        model_of(SMOOTH).to_torch()(x, torch.ones(6, 4).to_sparse())


def test_a_module_is_saved_whole(model, x, edge_index):
    module, file = model.to_torch().eval(), io.BytesIO()
    y = module(x, edge_index)
    torch.save(module, file)
    twin = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(twin(x, edge_index), y)
    twin(x, edge_index).sum().backward()
    assert twin.first.W.grad is not None and module.first.W.grad is None


def dual(f, x):
    with torch.autograd.forward_ad.dual_level():
        f(torch.autograd.forward_ad.make_dual(x, x))


functional = torch.autograd.functional
DERIVATIVES = {
    "vectorised": (lambda f, x: functional.jacobian(f, x, vectorize=True), "vectorize"),
    "dual": (dual, "forward-mode"),
    "func.grad": (lambda f, x: torch.func.grad(lambda x: f(x).sum())(x), "torch.func"),
    "func.jvp": (lambda f, x: torch.func.jvp(f, (x,), (x,)), "torch.func"),
    "vmap": (lambda f, x: torch.vmap(f)(x[None]), "torch.func"),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_that_kernels_lack_are_refused(name, x, edge_index):
    module, (derive, cause) = model_of(SMOOTH).to_torch().requires_grad_(False), DERIVATIVES[name]
    with pytest.raises(NotImplementedError, match=cause):
        derive(lambda x: module(x, edge_index), x)
    with pytest.raises(NotImplementedError, match=cause):
        derive(lambda weights: module(x.detach(), edge_index, weights), torch.ones(7, dtype=torch.float64))


def test_second_derivatives_in_parameters_input_and_edge_weights(x, edge_index):
    """In training: they must see the noise and the state that the forward call saw."""
    module = model_of("diagram main : [n, 3] -> [n, 2] = dropout[0.3] ; gcn[2] ; batch_norm ; silu").to_torch()
    names, params = zip(*module.named_parameters(), strict=True)

    def call(x, weights, *params):
        torch.manual_seed(0)
        return torch.func.functional_call(module, dict(zip(names, params, strict=True)), (x, edge_index, weights))

    arguments = (x.requires_grad_(), (torch.rand(7, dtype=torch.float64) + 0.5).requires_grad_(), *params)
    assert torch.autograd.gradgradcheck(call, arguments)


def test_higher_derivatives_equal_those_of_plain_torch(x, edge_index):
    module = model_of("diagram main : [n, 3] -> [n, 2] = weight[2] ; softplus ; sqrt").to_torch()
    (W,) = module.parameters()

    def derivatives(f):
        y = f(x.requires_grad_())
        for _ in range(2):
            (y,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        third = torch.autograd.grad(y.square().sum(), (x, W))
        return *third, functional.jvp(f, x, x)[1], functional.hessian(lambda x: f(x).sum(), x)

    plain = derivatives(lambda x: torch.nn.functional.softplus(x @ W).sqrt())
    torch.testing.assert_close(derivatives(lambda x: module(x, edge_index)), plain)


def test_a_first_derivative_may_keep_its_graph(x, edge_index):
    module = model_of(SMOOTH).to_torch()
    found = (
        torch.autograd.grad(module(x.requires_grad_(), edge_index).sum(), x, create_graph=keep)
        for keep in (True, False)
    )
    torch.testing.assert_close(*found)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", ["trace", "script", "export", "fx", "fx inside", "make_fx"])
def test_tracing_is_refused(tracer, x, edge_index):
    from torch.fx.experimental.proxy_tensor import make_fx

    module = model_of(SMOOTH).to_torch()
    with torch.no_grad(), pytest.raises(NotImplementedError, match="traced"):
        {
            "trace": torch.jit.trace,
            "script": lambda module, _: torch.jit.script(module),
            "export": torch.export.export,
            "fx": lambda module, _: torch.fx.symbolic_trace(module),
            "fx inside": lambda module, _: torch.fx.symbolic_trace(torch.nn.Sequential(module)),
            "make_fx": lambda module, arguments: make_fx(module)(*arguments),
        }[tracer](module, (x, edge_index))
