"""Native elementary functions: within 4 ulp everywhere, and like NumPy's at the special values."""

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.ops import elementwise as ew

pytest.importorskip("llvmlite")

EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sech_squared": lambda x: np.cosh(x) ** -2,
}


def everywhere(dtype):
    """Random bit patterns cover every exponent; the rest is dense where reductions and thresholds lie."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    bits = np.frombuffer(random.bytes(40_000 * info.bits // 8), dtype)
    dense = [random.uniform(-limit, limit, 20_000) for limit in (1e-3, 1, 4, 25, 110, 760, 2e6)]
    turns = np.arange(1, 20_000) * (np.pi / 2)
    special = [0, np.inf, np.nan, 1, info.max, info.tiny, info.smallest_subnormal, np.log(info.max), info.eps]
    special = np.array(special, dtype)
    with np.errstate(all="ignore"):
        near = [np.nextafter(special, dtype(0)), np.nextafter(special, dtype(np.inf))]
        positive = np.concatenate([special, *near, turns, 1 + dense[0]], dtype=dtype)
        return np.concatenate([bits, *dense, positive, -positive], dtype=dtype)


@pytest.mark.parametrize("bits", ["512", "128"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
@np.errstate(all="ignore")
def test_accuracy_and_special_values(name, dtype, bits, monkeypatch):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("no wider float to measure against")
    monkeypatch.setenv("TINYGRAD_BP_VECTOR_BITS", bits)
    x = everywhere(dtype)
    native = tb.compile(lambda x: getattr(ew, name)(x))
    assert native.prepare(x)
    assert "NumPy" not in native.report()
    result, eager = native(x), getattr(ew, name)(x)
    exact = EXACT[name](x.astype(np.float64 if dtype == np.float32 else np.longdouble))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(eager))
    np.testing.assert_array_equal(np.isinf(result), np.isinf(eager))
    numbers = ~np.isnan(eager)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(eager[numbers]))
    # 1 / (1 + exp(-x)) reaches 0 where exp overflows, in both modes, and so skips most subnormal results.
    measured = np.isfinite(eager) & ((eager != 0) | (name != "sigmoid"))
    errors = np.abs(result - exact)[measured] / np.spacing(np.abs(exact[measured]).astype(dtype))
    assert errors.max() <= 4, x[measured][errors.argmax()]
    assert not result[numbers & ~measured & (eager == 0)].any()


DTYPES = [np.bool_, np.uint8, np.int16, np.int32, np.int64, np.uint64, np.float32, np.float64]
BINARY = (
    "add subtract multiply divide maximum minimum less less_equal greater greater_equal equal not_equal "
    "logical_and logical_or bitwise_and bitwise_or bitwise_xor left_shift right_shift"
)
UNARY = "negative absolute sign sqrt floor isnan isinf isfinite logical_not invert relu"


def samples(dtype):
    values = [0, 1, 2, 7, 64, 100, -1, -100]
    values += [0.5, -2.5, np.inf, -np.inf, np.nan, 1e-40, 3e38] if np.dtype(dtype).kind == "f" else []
    return np.array(values).astype(dtype)


@pytest.mark.parametrize("left", DTYPES)
@np.errstate(all="ignore")
def test_exact_operations_equal_numpys_for_every_pair_of_dtypes(left):
    def every_result(x, *others):
        results = [np.where(x, x, others[0]), *[x[:6].astype(dtype) for dtype in DTYPES]]
        calls = [(name, x[:, None], y) for name in BINARY.split() for y in (*others, 3, 2.5)]
        for name, *args in calls + [(name, x) for name in UNARY.split()]:
            try:
                result = getattr(ew, name)(*args)
            except TypeError:  # NumPy has no such loop
                continue
            results += [result] * (result.dtype != np.float16)
        return results

    inputs = [samples(dtype) for dtype in (left, left, np.int32, np.float32)]
    compiled = tb.compile(every_result)
    assert compiled.prepare(*inputs)
    assert "native kernels" in compiled.report()
    for result, expected in zip(compiled(*inputs), every_result(*inputs), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
