"""Random array programs, and the comparison of a compiled function with the eager one."""

import contextlib
import warnings

import numpy as np
from hypothesis import strategies as st

import tinygrad_bp as tb
from tinygrad_bp.engine.tree import flatten


def sizes(largest):
    return st.integers(1, largest)


@st.composite
def arrays(draw, shape, dtype):
    """Normal numbers in C order, Fortran order, reversed, strided, or at an odd address."""
    values = np.random.default_rng(draw(st.integers(0, 999))).normal(size=shape).astype(dtype)
    layout = draw(st.sampled_from(["C", "F", "reversed", "strided", "unaligned"])) if shape else "C"
    if layout == "reversed":
        return values[::-1].copy()[::-1]
    if layout == "strided":
        return np.repeat(values, 2, axis=-1)[..., ::2]
    if layout == "unaligned":
        return np.frombuffer(b"\0" + values.tobytes(), dtype, offset=1).reshape(shape)
    return np.asarray(values, order=layout)


UNARY = [
    np.tanh,
    np.sin,
    np.abs,
    np.negative,
    lambda x: np.exp(np.cos(x)),
    lambda x: np.log(1 + x * x),
    lambda x: np.sqrt(2 + np.sin(x)),
    lambda x: np.maximum(x, 0.25),
    lambda x: np.where(x > 0.3, np.log(x), x / 2),
    lambda x: np.tanh(x) ** 3,
    lambda x: (2 + np.cos(x)) ** 1.7,
    lambda x: x.astype(np.float64).astype(x.dtype),
]
BINARY = [np.add, np.subtract, lambda x, y: x * np.tanh(y), lambda x, y: x / (2 + np.sin(y)), np.minimum]


def _assigned(x, key):
    y = x * 1
    y[key] = 2 * np.tanh(x[key])
    return y


@st.composite
def _slices(draw, shape):
    def one(size):
        ends = st.none() | st.integers(-size, size)
        return st.builds(slice, ends, ends, st.sampled_from([None, 2, -1, 5])) | st.integers(-size, size - 1)

    return tuple(draw(one(size)) if size else slice(None) for size in shape[: draw(sizes(len(shape)))])


@st.composite
def _operation(draw, values):
    """A function that extends a list of arrays shaped like `values`."""
    at = draw(st.integers(max(0, len(values) - 3), len(values) - 1))
    shape = values[at].shape
    kinds = ["unary", "binary", "binary", "broadcast"]
    if shape:
        kinds += ["reduce", "transpose", "reshape", "slice", "assign", "join", "product", "scan"]
        kinds += ["take"] * bool(values[at].size)
    kind = draw(st.sampled_from(kinds))
    axis = draw(st.integers(0, max(0, len(shape) - 1)))
    if kind == "unary":
        function = draw(st.sampled_from(UNARY))
    elif kind == "binary":
        fits = lambda other: all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other.shape[::-1]))
        other = draw(st.sampled_from([index for index, value in enumerate(values) if fits(value)]))
        combine = draw(st.sampled_from(BINARY))
        return lambda values: combine(values[at], 0.9 * values[other])
    elif kind == "broadcast":
        function = lambda x: np.broadcast_to(x, (2, *shape))
    elif kind == "reduce":
        reduce = draw(st.sampled_from([np.sum, np.mean, np.max, np.min] if values[at].size else [np.sum]))
        axes, keepdims = tuple(draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))), draw(st.booleans())
        function = lambda x: reduce(np.tanh(x / 4), axis=axes, keepdims=keepdims)
    elif kind == "transpose":
        order = draw(st.permutations(range(len(shape))))
        function = lambda x: np.transpose(x, order)
    elif kind == "reshape":
        new = draw(st.sampled_from([shape[::-1], (values[at].size,), (*shape, 1)]))
        function = lambda x: np.reshape(x, new)
    elif kind in ("slice", "assign"):
        key = draw(_slices(shape))
        function = (lambda x: x[key]) if kind == "slice" else lambda x: _assigned(x, key)
    elif kind == "join":
        function = lambda x: np.concatenate([x, np.cos(x)], axis)
    elif kind == "scan":
        scan = draw(st.sampled_from([np.cumsum, np.cumprod, np.prod]))
        function = lambda x: scan(np.cos(x) / (shape[axis] if scan is np.cumsum else 1), axis)
    elif kind == "take":
        index = np.array(draw(st.lists(st.integers(-shape[axis], shape[axis] - 1), min_size=1, max_size=20)))
        function = lambda x: x[(slice(None),) * axis + (index,)]
    else:
        function = lambda x: (
            np.tanh(x) @ (np.swapaxes(x, -1, -2) if len(shape) > 1 else x) / max(1, shape[-1])
        )
    return lambda values: function(values[at])


@st.composite
def programs(draw, length=8):
    """A function from some arrays to one number, and the arrays."""
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    shape = tuple(draw(st.lists(st.sampled_from([1, 2, 3, 5, 8, 16, 19, 33]), max_size=3)))
    shapes = [shape, shape[draw(st.integers(0, len(shape))) :], shape[::-1]][: draw(sizes(3))]
    inputs = [draw(arrays(own, dtype)) for own in shapes]
    values, operations = [np.array(x) for x in inputs], []
    for _ in range(draw(sizes(length))):
        operation = draw(_operation(values))
        with np.errstate(all="ignore"):
            value = np.array(operation([tb.Tensor(x) for x in values]))
        if value.size <= 40_000 and value.ndim <= 5:
            values.append(value)
            operations.append(operation)

    def f(*inputs):
        values = [x if isinstance(x, tb.Tensor) else tb.Tensor(x) for x in inputs]
        with np.errstate(all="ignore"):
            for operation in operations:
                values.append(operation(values))
        return sum(np.sum(np.sin(value)) / max(1, value.size) for value in values)

    return f, inputs


def agree(f, inputs):
    """Compile `f` on other data, then hold it to the eager `f` on these inputs, to rounding."""
    compiled = tb.compile(f)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert compiled.prepare(*[np.array(0.5 * x + 0.125) for x in inputs]), compiled.report()
    results, structure = flatten(compiled(*inputs))
    assert "compiled, 1 steps" in compiled.report()
    expected, expected_structure = flatten(f(*inputs))
    assert structure == expected_structure
    for result, wanted in zip(results, expected):
        assert type(result) is type(wanted) or not np.shape(wanted)
        result, wanted = np.asarray(result), np.asarray(wanted)
        assert result.dtype == wanted.dtype
        # Rounding is relative to the terms of a sum. Those of a single number are about 1, and may cancel.
        scale = max(
            np.abs(wanted).max(initial=0), np.abs(np.asarray(expected[0])).max(initial=0), not wanted.ndim
        )
        np.testing.assert_allclose(result, wanted, rtol=0, atol=500 * np.finfo(inputs[0].dtype).eps * scale)


@contextlib.contextmanager
def guard_zones(monkeypatch):
    """Give each temporary its own place between zones of NaN bytes, and check them after each run.

    A stray write changes a zone; a stray or premature read puts NaN in the results.
    """
    from tinygrad_bp.jit import backend
    from tinygrad_bp.jit.native import blueprint
    from tinygrad_bp.jit.native.executable import Executable

    run = Executable.run

    def buffers(launches):
        every = dict.fromkeys(view.buffer for launch in launches for view in launch.views)
        return [buffer for buffer in every if buffer.slot is None]

    def spaced_out(launches, status):
        size = 256
        for buffer in buffers(launches):
            if buffer is not status:
                buffer.offset = size
                size += -(-buffer.nbytes // 64) * 64 + 256
        return size

    def checked_run(self, *args):
        zones, changing = np.ones((2, len(self.arena)), bool)
        zones[:8] = False
        for buffer in buffers(self.blueprint.launches):
            zones[buffer.offset : buffer.offset + buffer.nbytes] = False
            changing[buffer.offset : buffer.offset + buffer.nbytes] = buffer.contents is None
        self.arena[changing] = 255
        fits = run(self, *args)
        assert (self.arena[zones] == 255).all(), "native code wrote outside a buffer"
        return fits

    with monkeypatch.context() as patch:
        patch.setattr(blueprint, "arena_size", spaced_out)
        patch.setattr(Executable, "run", checked_run)
        backend.blueprint.cache_clear()
        yield
        backend.blueprint.cache_clear()
