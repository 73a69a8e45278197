"""The library's optimisers and schedules follow torch.optim step for step."""

import numpy as np
import pytest

import paralang as para
from paralang.ir.interpret import World, interpret
from paralang.ir.leaves import name_of

torch = pytest.importorskip("torch")
optim, schedules = torch.optim, torch.optim.lr_scheduler

STEPS = 8
RNG = np.random.default_rng(0)
START, SHIFTS = RNG.normal(size=(3, 2)), RNG.normal(size=(STEPS, 3, 2))


def gradient(p, step):
    """It depends on the parameter, so that an optimiser that looks ahead is told from one that does not."""
    return p**3 + SHIFTS[step]


def our_path(optimizer):
    """What the model sees after each step."""
    text = f"diagram main : [n, 3] -> [n, 2] = weight[2]\ntrain main {{ optimizer = {optimizer} }}"
    update = para.loads(text)["main"].morphism.objective().updates["weight.W"]
    values = {("param", "weight.W"): START}

    def run(*nodes):
        return interpret(nodes, World(0, {}, values))

    state = {("state", name_of(variable.value)): variable for variable in update.state.values()}
    values.update({key: run(variable.initial)[0] for key, variable in state.items()})
    path = []
    for step in range(STEPS):
        values["step", "step"] = step + 1
        values["gradient", "weight.W"] = gradient(run(update.seen)[0], step)
        results = run(update.updated, *(variable.next for variable in state.values()))
        values.update(zip([("param", "weight.W"), *state], results, strict=True))
        path += run(update.seen)
    return path


def their_path(make, schedule=None, clip=None):
    p = torch.tensor(START, requires_grad=True)
    optimizer = make([p])
    scheduler = schedule and schedule(optimizer)
    path = []
    for step in range(STEPS):
        p.grad = torch.tensor(gradient(p.detach().numpy(), step))
        if clip:
            clip([p])
        optimizer.step()
        if scheduler:
            scheduler.step()
        path.append(p.detach().numpy().copy())
    return path


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.01),
    "sgd[0.1, decay = 0.3]": lambda p: optim.SGD(p, 0.1, weight_decay=0.3),
    "momentum[0.05, 0.8, decay = 0.3]": lambda p: optim.SGD(p, 0.05, 0.8, weight_decay=0.3),
    "nesterov": lambda p: optim.SGD(p, 0.01, 0.9, nesterov=True),
    "nesterov[0.05, 0.8, decay = 0.3]": lambda p: optim.SGD(p, 0.05, 0.8, weight_decay=0.3, nesterov=True),
    "adagrad": optim.Adagrad,
    "adagrad[0.1, decay = 0.3]": lambda p: optim.Adagrad(p, 0.1, weight_decay=0.3),
    "rmsprop": optim.RMSprop,
    "rmsprop[0.1, alpha = 0.9, decay = 0.3]": lambda p: optim.RMSprop(p, 0.1, 0.9, weight_decay=0.3),
    "adam": optim.Adam,
    "adam[0.1, 0.3, beta1 = 0.8, beta2 = 0.9, eps = 1e-3]": lambda p: optim.Adam(p, 0.1, (0.8, 0.9), 1e-3, 0.3),
    "adamw": optim.AdamW,
    "adamw[0.1, decay = 0.3]": lambda p: optim.AdamW(p, 0.1, weight_decay=0.3),
    "frozen": lambda p: optim.SGD(p, 0),
}

WRAPPERS = {
    "step_decay[{}, 3, 0.5]": {"schedule": lambda inner: schedules.StepLR(inner, 3, 0.5)},
    "exponential_decay[{}, 0.8]": {"schedule": lambda inner: schedules.ExponentialLR(inner, 0.8)},
    "cosine[{}, 7, final = 0.2]": {"schedule": lambda inner: schedules.CosineAnnealingLR(inner, 7, 0.02)},
    "warmup[{}, 4]": {"schedule": lambda inner: schedules.LinearLR(inner, 0.25, total_iters=3)},
    "clip[{}, 0.5]": {"clip": lambda p: torch.nn.utils.clip_grad_value_(p, 0.5)},
    "clip_norm[{}, 2.5]": {"clip": lambda p: torch.nn.utils.clip_grad_norm_(p, 2.5)},
}


@pytest.mark.parametrize("ours", OPTIMIZERS)
def test_optimizer(ours):
    np.testing.assert_allclose(our_path(ours), their_path(OPTIMIZERS[ours]), rtol=1e-10)


@pytest.mark.parametrize("inner", ["adamw[0.1, decay = 0.3]", "sgd[0.1, decay = 0.3]"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_schedule_or_clip(wrapper, inner):
    expected = their_path(OPTIMIZERS[inner], **WRAPPERS[wrapper])
    np.testing.assert_allclose(our_path(wrapper.format(inner)), expected, rtol=1e-10)


def test_a_wrapped_optimizer_still_looks_ahead():
    expected = their_path(OPTIMIZERS["nesterov"], **WRAPPERS["clip[{}, 0.5]"])
    np.testing.assert_allclose(our_path("clip[nesterov, 0.5]"), expected, rtol=1e-10)


def test_cosine_stays_at_its_final_share():
    path = our_path("cosine[adam, 3]")
    np.testing.assert_array_equal(path[2], path[-1])


def test_compiled_training_follows_torch():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(20, 3)), np.arange(20) % 2
    text = """diagram main : [n, 3] -> [n, 2] = weight[2]
              train main { optimizer = cosine[clip[adam[0.1, 0.3], 0.05], 9] }"""
    program, data = para.loads(text), para.Data(x=x, y=y, train=np.ones(20, bool))
    W = torch.tensor(program["main"].compile(dtype="float64").init(seed=0)["weight.W"], requires_grad=True)
    optimizer = optim.Adam([W], 0.1, weight_decay=0.3)
    scheduler = schedules.CosineAnnealingLR(optimizer, 9)
    for _ in range(STEPS):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(torch.tensor(x) @ W, torch.tensor(y)).backward()
        torch.nn.utils.clip_grad_value_([W], 0.05)
        optimizer.step()
        scheduler.step()
    trained = para.train(program, data, seed=0, epochs=STEPS, dtype="float64")
    np.testing.assert_allclose(trained.params["weight.W"], W.detach(), rtol=1e-9)
