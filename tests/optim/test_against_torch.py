"""The optimisers that PyTorch also has take its steps."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_bp as tb

torch = pytest.importorskip("torch")

fractions = st.sampled_from([0.0, 0.3, 0.9])
COMMON = {"lr": st.floats(1e-3, 0.5), "weight_decay": st.sampled_from([0.0, 0.1]), "maximize": st.booleans()}
EPS = st.sampled_from([1e-8, 0.1])
ADAM = {"betas": st.tuples(fractions, fractions), "eps": EPS, "amsgrad": st.booleans()}
CASES = [
    ("SGD", {"momentum": fractions, "dampening": fractions}),
    ("SGD", {"momentum": st.just(0.9), "nesterov": st.just(True)}),
    (
        "RMSprop",
        {"alpha": st.floats(0.5, 0.99), "eps": EPS, "momentum": fractions, "centered": st.booleans()},
    ),
    ("Adam", ADAM),
    ("AdamW", ADAM),
]


@pytest.mark.parametrize(("name", "options"), CASES)
@given(data=st.data())
def test_steps_match_with_groups_schedules_and_missing_gradients(name, options, data):
    settings = data.draw(st.fixed_dictionaries(COMMON | options))
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    arrays = [rng.normal(size=shape) for shape in [(3, 2), (), (4,), (0, 2)]]
    ours = [tb.Tensor(array, requires_grad=True) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    optimizers = [
        getattr(library.optim, name)([{"params": params[:2]}, {"params": params[2:], "lr": 0.05}], **settings)
        for library, params in [(tb, ours), (torch, theirs)]
    ]
    for _ in range(8):
        for p, q in zip(ours, theirs):
            g = rng.normal(size=p.shape) if rng.random() < 0.7 else None
            p.grad, q.grad = g, None if g is None else torch.tensor(g)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9
        for p, q in zip(ours, theirs):
            np.testing.assert_allclose(p.data, q.detach().numpy(), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("name", ["SGD", "RMSprop", "Adam", "AdamW", "LBFGS"])
def test_arguments_have_the_same_order_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(each.optim, name)).parameters for each in (tb, torch))
    positional = [key for key, p in ours.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == list(theirs)[: len(positional)]
    assert {key for key in ours if ours[key].default != theirs[key].default} <= {"line_search_fn"}


@pytest.mark.parametrize(("search", "lr"), [("strong_wolfe", 1), ("strong_wolfe", 0.01), (None, 0.1)])
@given(seed=st.integers(0, 2**32), history=st.sampled_from([2, 100]))
def test_lbfgs_visits_the_same_points(search, lr, seed, history):
    start = np.random.default_rng(seed).normal(size=5)
    visited = []
    for library, w in [(tb, tb.Tensor(start)), (torch, torch.tensor(start))]:
        settings = {"max_iter": 3, "max_eval": 99, "history_size": history, "line_search_fn": search}
        optimizer = library.optim.LBFGS([w.requires_grad_()], lr, **settings)
        visited.append([])

        def closure(w=w, optimizer=optimizer):
            optimizer.zero_grad()
            if not visited[-1] or not np.allclose(visited[-1][-1], w.detach().numpy(), rtol=0, atol=1e-13):
                visited[-1].append(w.detach().numpy().copy())
            loss = (10 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        closure()
    np.testing.assert_allclose(*visited, rtol=1e-6, atol=1e-8)
