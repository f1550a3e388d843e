"""Finding, saving, copying, substituting and printing a model's tensors."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.ops.mode import current

X = np.random.default_rng(0).normal(size=(4, 2))


class Assorted(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(2, 2), {"last": (nn.Linear(2, 2, bias=False),)}]
        self.layers[1]["last"][0].weight = self.layers[0].weight
        self.layers[0].owner = self
        self.scale = tb.Tensor(2.0, requires_grad=True)
        self.constant = tb.Tensor(1.0)
        self.register_buffer("calls", 0)
        self.register_buffer("scratch", [1.0], persistent=False)

    def forward(self, x):
        self.calls.data = self.calls + 1
        self.hidden = self.layers[0](x)
        return self.scale * self.layers[1]["last"][0](self.hidden)


def test_parameters_are_found_anywhere_and_listed_once():
    model = Assorted()
    model(X)
    assert [name for name, _ in model.named_parameters()] == ["scale", "layers.0.weight", "layers.0.bias"]
    assert [name for name, _ in model.named_buffers()] == ["calls", "scratch"]
    assert (
        list(model.state_dict()) == "scale calls layers.0.weight layers.0.bias layers.1.last.0.weight".split()
    )
    assert not any(module.training for module in model.eval().modules())
    assert len(model.requires_grad_(False).parameters()) == 3


def test_assignment_loses_no_parameter_or_buffer():
    model = Assorted()
    model.calls = np.array(5)
    assert model.state_dict()["calls"] == 5
    layer = model.layers[0]
    with tb.no_grad():
        layer.weight -= 1
    for value in (np.ones((2, 2)), layer.weight - 1):
        with pytest.raises(TypeError, match="weight.data"):
            layer.weight = value


def test_containers():
    named = nn.ModuleDict({"a": nn.Linear(2, 1)})
    model = nn.Sequential(nn.Linear(2, 2), np.sin).append(named.a)
    np.testing.assert_array_equal(model(X).data, named["a"](np.sin(model[0](X))).data)
    assert list(model[1:].state_dict()) == ["1.weight", "1.bias"]
    assert list(nn.ParameterDict({"p": [1, 2]}).state_dict()) == ["p"]
    assert nn.ParameterList([[1, 2]])[0].requires_grad
    assert list(nn.Sequential({"first": named.a}).state_dict()) == ["first.weight", "first.bias"]
    for mistake in (nn.ReLU, [nn.ReLU()]):
        with pytest.raises(TypeError, match="Write nn.ReLU"):
            nn.Sequential(mistake)


def test_a_state_that_does_not_fit_is_listed_and_changes_nothing():
    model = nn.MLP([2, 3, 1], dtype=np.float32)
    before = model.state_dict()
    state = {"0.weight": np.ones((3, 2)), "0.bias": [1, 2, 1e300], "2.weight": np.ones((3, 1)), "extra": X}
    with pytest.raises(ValueError, match="unchanged") as caught:
        model.load_state_dict(state)
    for part in ("0.bias: the value 1e+300", "(3, 1), but the model has (1, 3)", "2.bias: missing", "(4, 2)"):
        assert part in str(caught.value)
    np.testing.assert_equal(model.state_dict(), before)
    report = model.load_state_dict({"0.weight": state["0.weight"], "extra": X}, strict=False)
    assert report == (["0.bias", "2.weight", "2.bias"], ["extra"])
    assert model[0].weight.dtype == np.float32 and (model[0].weight.data == 1).all()


def test_tied_weights_load_from_one_name_and_not_from_two_values():
    model = Assorted()
    state = model.state_dict()
    state["layers.0.weight"] += 1
    with pytest.raises(ValueError, match="ties it to layers.0.weight"):
        model.load_state_dict(state)
    del state["layers.1.last.0.weight"]
    model.load_state_dict(state)
    np.testing.assert_array_equal(model.layers[1]["last"][0].weight.data, state["layers.0.weight"])
    state["scale"][...] = 9
    assert model.scale.item() == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_equal_and_independent(duplicate):
    model = nn.Sequential(Assorted(), nn.BatchNorm1d(2), nn.GRUCell(2, 2), nn.MLP([2, 2, 1], np.sin)).eval()
    twin = duplicate(model)
    np.testing.assert_array_equal(twin(X).data, model(X).data)
    assert twin[0].layers[0].weight is twin[0].layers[1]["last"][0].weight
    twin(X).sum().backward()
    assert all(p.grad is None and q.grad is not None for p, q in zip(model.parameters(), twin.parameters()))
    assert repr(twin) == repr(model)


def test_astype_keeps_the_parameters_and_their_gradients():
    model = Assorted()
    model(X).sum().backward()
    weight = model.layers[0].weight
    gradient = weight.grad.copy()
    assert model.astype(np.float32) is model and weight is model.layers[0].weight
    np.testing.assert_array_equal(weight.grad, gradient.astype(np.float32), strict=True)
    assert (model.calls.dtype, model.scratch.dtype) == (np.int64, np.float32)
    assert model([[1, 2]]).dtype == model([[0.5, 2]]).dtype == np.float32
    model.zero_grad(set_to_none=False)
    assert not weight.grad.any()


class Penalised(nn.MLP):
    def forward(self, x):
        return super().forward(x).sum() + sum((p**2).sum() for p in self.parameters())


def test_functional_call_under_every_transform():
    model = Penalised([2, 3, 1])
    params = model.state_dict()
    f = lambda params, x: tb.functional_call(model, params, x)
    gradients = tb.grad(f)(params, X)
    slope = tb.jvp(lambda params: f(params, X), (params,), (gradients,))[1]
    per_row = tb.vmap(tb.grad(f), in_axes=(None, 0))(params, X)
    ensemble = tb.vmap(f, in_axes=(0, None))({k: np.stack([v, 0 * v]) for k, v in params.items()}, X)
    assert all(type(p) is nn.Parameter and p.grad is None for p in model.parameters())
    model(X).backward()
    for name, p in model.named_parameters():
        np.testing.assert_allclose(gradients[name], p.grad)
        np.testing.assert_allclose(per_row[name].sum(axis=0), p.grad + 3 * 2 * p.data)
    assert slope == pytest.approx(sum((g**2).sum() for g in gradients.values()))
    np.testing.assert_allclose(ensemble, [model(X).item(), 0])
    with pytest.raises(ValueError, match="no parameter or buffer 'weight'"):
        f({"weight": X}, X)


def test_a_whole_state_can_be_differentiated_through_batch_norm():
    model = nn.BatchNorm1d(2)
    state = model.state_dict()
    gradients = tb.grad(lambda state: tb.functional_call(model, state, X).sum())(state)
    assert gradients["bias"].tolist() == [4, 4] and not gradients["running_mean"].any()
    np.testing.assert_equal(model.state_dict(), state)


def test_scope_names_the_modules_and_survives_an_error():
    model = nn.MLP([2, 1])
    inner, (outer, rest) = model(X)._node.scope
    assert (inner(), outer(), rest) == (model[0], model, None)
    with pytest.raises(ValueError):
        model(X.T)
    assert current.mode.scope is None


def test_hooks():
    model = nn.ReLU()
    hook = model.register_forward_hook(lambda module, args, out: out - args[0])
    assert model(-2.0) == 2
    hook.remove()
    assert model(-2.0) == 0


def test_repr_and_summary():
    model = nn.Sequential(nn.Conv1d(2, 3, 2, stride=2), nn.BatchNorm1d(3), nn.MLP([2, 1], bias=False), np.sin)
    model[2].astype(np.float32).requires_grad_(False)
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv1d(in_channels=2, out_channels=3, kernel_size=(2,), stride=2)",
        "  (1): BatchNorm1d(num_features=3, eps=1e-05, momentum=0.1)",
        "  (2): MLP(",
        "    (0): Linear(in_features=2, out_features=1, bias=False, dtype=float32)",
        "  )",
        "  (3): Lambda(sin)",
        ")",
    ]
    before = model.state_dict()
    summary = model.summary(np.ones((5, 2, 4)))
    assert summary.rows[1] == {"name": "0", "type": "Conv1d", "output": [(5, 3, 2)], "parameters": 15}
    assert str(summary).endswith("23 parameters (21 trainable), 176 bytes")
    np.testing.assert_equal(model.state_dict(), before)
    assert all(module.training for module in model.modules())
    assert sum(row["parameters"] for row in nn.summary(Assorted()).rows) == 7
