"""Every layer and loss beside PyTorch's: names, values and gradients, eagerly and compiled."""

import importlib.util
import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.engine.tree import flatten, unflatten

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:enable_nested_tensor")
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


def labels(classes, *shape):
    return rng.integers(classes, size=shape)


def to_torch(x, differentiate=False):
    if isinstance(x, tuple) and isinstance(x[0], np.ndarray):
        return tuple(to_torch(part, differentiate) for part in x)
    if isinstance(x, np.ndarray):
        return torch.tensor(x, requires_grad=differentiate and x.dtype.kind == "f")
    return x


def arrays_in(tree):
    return [leaf for leaf in flatten(tree)[0] if leaf is not None]


def weighted_sum(outputs, convert):
    return sum((y * convert(np.cos(np.arange(np.prod(y.shape))).reshape(y.shape))).sum() for y in outputs)


def close(ours, theirs):
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs):
        a = a.numpy() if isinstance(a, tb.Tensor) else a
        np.testing.assert_allclose(a, b.detach().numpy(), rtol=1e-10, atol=1e-12, strict=True)


def compare(ours, theirs, *inputs, compiled=True, **options):
    """Outputs, gradients of the inputs and parameters, and buffers, over a few calls."""
    own_parameters = ours.parameters() if isinstance(ours, nn.Module) else []
    their_parameters = list(theirs.parameters()) if own_parameters else []

    def step(*arrays):
        tensors = unflatten(
            flatten(arrays)[1], [tb.Tensor(x, requires_grad=x.dtype.kind == "f") for x in flatten(arrays)[0]]
        )
        for parameter in own_parameters:
            parameter.grad = None
        outputs = arrays_in(ours(*tensors, **options))
        weighted_sum(outputs, np.asarray).backward()
        return outputs + [x.grad for x in arrays_in(tensors) + own_parameters if x.requires_grad]

    def their_step(*arrays):
        tensors = tuple(to_torch(x, differentiate=True) for x in arrays)
        outputs = arrays_in(theirs(*tensors, **{key: to_torch(value) for key, value in options.items()}))
        leaves = [x for x in arrays_in(tensors) + their_parameters if x.requires_grad]
        return outputs + list(torch.autograd.grad(weighted_sum(outputs, torch.tensor), leaves))

    close(step(*inputs), their_step(*inputs))
    if compiled:
        fast = tb.compile(step)
        leaves, structure = flatten(inputs)
        for scale in (0.9, 0.8, 0.7):
            scaled = [x * scale if x.dtype.kind == "f" else x for x in leaves]
            point = unflatten(structure, scaled)
            with warnings.catch_warnings(action="error"):
                results = fast(*point)
            close(results, their_step(*point))
        if importlib.util.find_spec("llvmlite"):
            assert "NumPy" not in fast.report(), fast.report()
    if isinstance(ours, nn.Module):
        close(ours.buffers(), list(theirs.buffers()))


def twins(name, *args, **settings):
    """Our module and PyTorch's, with the same random parameters."""
    ours = getattr(nn, name)(*args, **settings)
    theirs = getattr(torch.nn, name)(*args, **{key: to_torch(value) for key, value in settings.items()})
    return share_weights(ours, theirs.double())


def share_weights(ours, theirs):
    for parameter in ours.parameters():
        parameter.data = parameter.data + 0.1 * normal(*parameter.shape)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({key: torch.from_numpy(value) for key, value in ours.state_dict().items()})
    return ours, theirs


def case(name, *args, on, call=None, **settings):
    label = " ".join([name, *map(str, args), *settings, *(call or ())])
    return pytest.param(name, args, settings, on if isinstance(on, list) else [on], call or {}, id=label)


X, LINES, IMAGES, SEQUENCES = 3 * normal(4, 5), normal(2, 4, 9), normal(3, 4, 7, 6), normal(3, 2, 4)
CHANCES, CLASS_WEIGHTS = rng.uniform(size=(4, 5)), rng.uniform(size=5)
SHARES = CHANCES / CHANCES.sum(axis=1, keepdims=True)
PADDED = np.array([[False, False, True], [False, False, False]])
FUTURE = ~np.tri(3, dtype=bool)
MASKS = {"key_padding_mask": PADDED, "attn_mask": FUTURE}

CASES = [
    *[case(name, on=X) for name in "Sigmoid Tanh ReLU LeakyReLU ELU SELU GELU SiLU Mish Hardtanh".split()],
    *[case(name, on=X) for name in "Softplus LogSigmoid".split()],
    case("LeakyReLU", 3.0, on=X),
    case("ELU", 0.5, on=X),
    case("GELU", "tanh", on=X),
    case("Softplus", 2.0, 3.0, on=X),
    case("Softmax", dim=0, on=X),
    case("LogSoftmax", dim=1, on=LINES),
    case("Linear", 5, 3, on=X),
    case("Linear", 9, 1, bias=False, on=LINES),
    case("Linear", 5, 2, on=X[0]),
    case("Embedding", 5, 3, on=labels(5, 2, 6)),
    case("Embedding", 3, 2, padding_idx=-1, on=np.array([2, 0, 2, 0])),
    case("Flatten", 1, 2, on=IMAGES),
    case("Unflatten", 2, (3, -1), on=LINES),
    case("Conv2d", 4, 5, 3, on=IMAGES),
    case("Conv2d", 4, 6, (2, 3), stride=(2, 1), padding=(1, 2), dilation=2, groups=2, on=IMAGES),
    case("Conv2d", 4, 4, 2, padding="same", groups=4, bias=False, on=IMAGES[0]),
    case("Conv2d", 4, 2, 3, padding=1, padding_mode="reflect", on=IMAGES),
    case("Conv1d", 4, 2, 3, padding=2, padding_mode="circular", on=LINES),
    case("Conv1d", 4, 3, 4, stride=2, padding=1, padding_mode="replicate", on=LINES),
    case("ConvTranspose2d", 4, 2, 3, stride=2, padding=1, output_padding=1, groups=2, on=IMAGES),
    case("ConvTranspose1d", 4, 3, 2, dilation=3, output_padding=2, on=LINES),
    case("MaxPool2d", 2, on=IMAGES),
    case("MaxPool2d", 3, 2, 1, ceil_mode=True, on=IMAGES),
    case("MaxPool1d", 2, 1, dilation=2, on=LINES),
    case("AvgPool2d", 2, on=IMAGES),
    case("AvgPool2d", 3, 2, 1, ceil_mode=True, count_include_pad=False, on=IMAGES),
    case("AvgPool1d", 4, 3, on=LINES),
    case("AdaptiveAvgPool2d", (3, 2), on=IMAGES),
    case("AdaptiveAvgPool1d", 1, on=LINES),
    case("LayerNorm", 5, on=X),
    case("LayerNorm", (7, 6), bias=False, on=IMAGES),
    case("RMSNorm", 5, on=X),
    case("GroupNorm", 2, 4, on=IMAGES),
    case("BatchNorm1d", 5, on=X),
    case("BatchNorm1d", 4, momentum=None, affine=False, on=LINES),
    case("BatchNorm2d", 4, on=IMAGES),
    case("BatchNorm2d", 4, track_running_stats=False, on=IMAGES),
    case("RNN", 4, 3, on=SEQUENCES),
    case("RNN", 4, 3, 2, nonlinearity="relu", bias=False, batch_first=True, on=[SEQUENCES, normal(2, 3, 3)]),
    case("GRU", 4, 3, bidirectional=True, on=[SEQUENCES, normal(2, 2, 3)]),
    case("GRU", 4, 2, 2, bias=False, on=SEQUENCES[0]),
    case("LSTM", 4, 3, 2, bidirectional=True, batch_first=True, on=SEQUENCES),
    case("LSTM", 4, 3, on=[SEQUENCES[0], (normal(1, 3), normal(1, 3))]),
    case("RNNCell", 5, 3, on=[X, normal(4, 3)]),
    case("GRUCell", 5, 3, on=X[0]),
    case("LSTMCell", 5, 3, on=[X, (normal(4, 3), normal(4, 3))]),
    case("MultiheadAttention", 4, 2, on=[SEQUENCES] * 3, call=MASKS),
    case(
        "MultiheadAttention", 4, 2, kdim=3, vdim=5, batch_first=True,
        on=[SEQUENCES, normal(3, 6, 3), normal(3, 6, 5)],
        call={"attn_mask": normal(6, 2, 6), "average_attn_weights": False},
    ),
    case("MultiheadAttention", 4, 1, bias=False, on=[SEQUENCES[0]] * 3),
    case("TransformerEncoderLayer", 4, 2, 6, 0.0, on=SEQUENCES, call={"src_key_padding_mask": PADDED}),
    case("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", norm_first=True, batch_first=True, on=SEQUENCES),
    case("MSELoss", on=[X, CHANCES]),
    case("MSELoss", reduction="none", on=[X, CHANCES]),
    case("L1Loss", reduction="sum", on=[X, CHANCES]),
    case("HuberLoss", delta=2.0, on=[X, CHANCES]),
    case("SmoothL1Loss", beta=2.0, on=[X, CHANCES]),
    case("KLDivLoss", reduction="batchmean", on=[X, SHARES]),
    case("KLDivLoss", reduction="none", log_target=True, on=[X, -CHANCES]),
    case("BCELoss", weight=CLASS_WEIGHTS, on=[CHANCES, SHARES]),
    case("BCEWithLogitsLoss", on=[X, CHANCES]),
    case("BCEWithLogitsLoss", weight=SHARES, reduction="none", pos_weight=CLASS_WEIGHTS, on=[X, CHANCES]),
    case("CrossEntropyLoss", on=[X, labels(5, 4)]),
    case("CrossEntropyLoss", reduction="sum", on=[IMAGES, labels(4, 3, 7, 6)]),
    case("CrossEntropyLoss", weight=CLASS_WEIGHTS, on=[X, np.array([0, -100, 4, 4])]),
    case("CrossEntropyLoss", weight=CLASS_WEIGHTS, label_smoothing=0.1, on=[X, SHARES]),
    case("NLLLoss", weight=CLASS_WEIGHTS, ignore_index=4, on=[X, np.array([0, 1, 4, 1])]),
]  # fmt: skip


@pytest.mark.parametrize("name, args, settings, inputs, call", CASES)
def test_module(name, args, settings, inputs, call):
    ours, theirs = twins(name, *args, **settings)
    compare(ours, theirs, *inputs, **call)
    if ours.buffers():
        compare(ours.eval(), theirs.eval(), *inputs, compiled=False, **call)


@pytest.mark.parametrize("name, args, settings, inputs, call", CASES)
def test_float32_stays_float32(name, args, settings, inputs, call):
    module = getattr(nn, name)(*args, **settings).astype(np.float32)
    leaves, structure = flatten(inputs)
    leaves = [tb.Tensor(x, True, np.float32) if x.dtype.kind == "f" else x for x in leaves]
    outputs = arrays_in(module(*unflatten(structure, leaves), **call))
    assert {y.dtype for y in outputs} == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    "name, inputs, options",
    [
        ("scaled_dot_product_attention", [normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 2)], options)
        for options in [{}, {"is_causal": True}, {"attn_mask": normal(3, 5) > 0, "scale": 2.0}]
    ]
    + [
        ("pad", [IMAGES], {"pad": (1, -2, 0, 3), "value": 7.0}),
        ("normalize", [X], {"p": 3.0}),
        ("cosine_similarity", [X, X[:1] + 1], {"dim": -1}),
    ],
)
def test_function(name, inputs, options):
    compare(getattr(nn.functional, name), getattr(torch.nn.functional, name), *inputs, **options)


def test_transformer_encoder():
    build = lambda lib: lib.TransformerEncoder(lib.TransformerEncoderLayer(4, 2, 6, 0.0), 2, lib.LayerNorm(4))
    compare(*share_weights(build(nn), build(torch.nn).double()), SEQUENCES, mask=FUTURE, compiled=False)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2), st.integers(1, 3), st.booleans())
def test_convolution_of_any_geometry(lengths, size, stride, padding, dilation, groups, transposed):
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    ours, theirs = twins(
        "ConvTranspose2d" if transposed else "Conv2d", 2 * groups, 3 * groups, size, **settings
    )
    agree_or_both_refuse(ours, theirs, normal(2, 2 * groups, *lengths))


@given(
    pairs(1, 9), pairs(1, 5), pairs(1, 4), pairs(0, 2), st.booleans(), st.sampled_from([1, 2, True, False])
)
def test_pooling_of_any_geometry(lengths, size, stride, padding, ceil_mode, last):
    name, option = ("AvgPool2d", "count_include_pad") if isinstance(last, bool) else ("MaxPool2d", "dilation")
    assume(name == "AvgPool2d" or last == 1 or min(lengths) > 1)  # or a window may see only padding
    ours, theirs = twins(name, size, stride, padding, ceil_mode=ceil_mode, **{option: last})
    agree_or_both_refuse(ours, theirs, normal(2, 2, *lengths))


def agree_or_both_refuse(ours, theirs, x):
    try:
        empty = not theirs(torch.tensor(x)).numel()
    except RuntimeError:
        empty = True
    if empty:
        with pytest.raises(ValueError):
            ours(x)
    else:
        compare(ours, theirs, x, compiled=False)


@pytest.mark.parametrize("batch", [8, 4], ids=["together", "one by one"])
def test_convolution_in_many_blocks(batch):
    ours, theirs = twins("Conv2d", 6, 4, 5, stride=(2, 1), padding=1, groups=2)
    compare(ours, theirs, normal(batch, 6, 71, 40), compiled=False)


@given(
    st.sampled_from(["mean", "sum", "none"]), st.booleans(), st.sampled_from([0, 0.2, 1]), st.integers(-1, 1)
)
def test_cross_entropy_with_any_options(reduction, weighted, smoothing, ignored):
    options = {"reduction": reduction, "label_smoothing": smoothing, "ignore_index": ignored}
    options["weight"] = CLASS_WEIGHTS[:4] if weighted else None
    targets = np.where(np.arange(9) == 3, ignored, labels(4, 2, 9))
    functions = nn.functional.cross_entropy, torch.nn.functional.cross_entropy
    compare(*functions, LINES, targets, compiled=False, **options)


@pytest.mark.parametrize("norm_type, max_norm", [(2, 1.0), (2, 100.0), (1, 1.0), (3, 0.5), (np.inf, 1.0)])
def test_clip_grad_norm(norm_type, max_norm):
    ours, theirs = twins("Linear", 5, 3)
    ours(X).sum().backward()
    theirs(torch.tensor(X)).sum().backward()
    norm = nn.utils.clip_grad_norm_(ours.parameters(), max_norm, norm_type)
    expected = torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm, norm_type)
    close([norm, ours.weight.grad, ours.bias.grad], [expected, theirs.weight.grad, theirs.bias.grad])


@pytest.mark.parametrize(
    "name, args",
    [("Linear", (90, 80)), ("Conv2d", (20, 40, 3)), ("ConvTranspose2d", (20, 40, 3)), ("LSTM", (40, 50))]
    + [("Embedding", (90, 80)), ("MultiheadAttention", (80, 2))],
)
def test_initial_weights_have_the_same_spread(name, args):
    tb.manual_seed(0), torch.manual_seed(0)
    for ours, theirs in zip(
        getattr(nn, name)(*args).parameters(), getattr(torch.nn, name)(*args).parameters()
    ):
        assert ours.data.std() == pytest.approx(theirs.std().item(), rel=0.04 if ours.size > 1000 else 0.3)


@pytest.mark.parametrize(
    "name, args",
    [
        (name, ())
        for name in "uniform_ normal_ xavier_uniform_ kaiming_uniform_ orthogonal_ eye_ ones_".split()
    ]
    + [("xavier_normal_", (2.0,)), ("kaiming_normal_", (0.5, "fan_out")), ("sparse_", (0.3, 2.0))]
    + [("trunc_normal_", (1.0, 2.0, 2.0, 6.0)), ("trunc_normal_", (0.0, 1.0, -1.0, 0.5))],
)
def test_initialisers_have_the_same_distribution(name, args):
    tb.manual_seed(0), torch.manual_seed(0)
    ours = getattr(nn.init, name)(nn.Parameter(np.zeros((100, 300))), *args).data
    theirs = getattr(torch.nn.init, name)(torch.zeros(100, 300), *args).numpy()
    levels = np.linspace(0.05, 0.95, 10)
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.07 * theirs.std()
    )


def test_weights_go_both_ways_through_safetensors(tmp_path):
    for_numpy, for_torch = (pytest.importorskip(f"safetensors.{name}") for name in ("numpy", "torch"))

    def build(lib):
        layers = lib.Conv2d(4, 3, 3), lib.BatchNorm2d(3), lib.ReLU(), lib.MaxPool2d(2), lib.Flatten()
        return lib.Sequential(*layers, lib.Linear(12, 2))

    path, x = tmp_path / "model.safetensors", IMAGES.astype(np.float32)
    ours, theirs = build(nn).astype(np.float32), build(torch.nn)
    same = lambda: np.testing.assert_allclose(
        ours.eval()(x).numpy(), theirs.eval()(torch.tensor(x)).detach().numpy(), atol=1e-6, strict=True
    )
    theirs(torch.tensor(x))  # moves the running statistics
    for_torch.save_file(theirs.state_dict(), path)
    ours.load_state_dict(for_numpy.load_file(path))
    same()

    optimizer = tb.optim.SGD(ours.parameters(), lr=0.1)
    ours.train()(x).sum().backward()
    optimizer.step()
    for_numpy.save_file(ours.state_dict(), path)
    theirs.load_state_dict(for_torch.load_file(path))
    same()
    assert theirs[1].num_batches_tracked == 2
