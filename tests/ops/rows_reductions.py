"""Rows for reductions, scans, statistics and sorting."""

import numpy as np
import scipy.special
from hypothesis import strategies as st
from operation_inputs import ANY, AXIS, FILLED, LINES, REDUCE, VECTOR, fixed, one_of, shaped, with_nans
from operation_table import Row

import tinygrad_bp as tb
from tinygrad_bp.check.strategies import axes, operands
from tinygrad_bp.ops import logsumexp, ordering, scans

FAMILY = "Reductions and statistics"
SORTING, METHODS = "Sorting and quantiles", "Methods of ufuncs"
MATRIX = fixed((3, 4))
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool)
SPREAD = {"axis": one_of(None, 0, -1), "ddof": one_of(0, 1), "keepdims": st.booleans()}
QUANTILE_METHODS = one_of(*ordering._POSITIONS)


def quantile_settings(scale):
    q = one_of(0.5 * scale, 0, scale, 0.3 * scale, np.array([0.25, 0.9]) * scale, np.linspace(0, scale, 7))
    return lambda x: {**REDUCE(x), "q": q, "method": st.just("linear") | QUANTILE_METHODS}


def skipping_nans(function, settings=REDUCE, **options):
    return Row(function, LINES, settings, lambda x, **settings: function(with_nans(x), **settings), **options)


def scattered(ufunc):
    def call(x, values):
        y = x * 1.0
        ufunc.at(y, ([0, 2, 0, -1], slice(1, 3)), values)
        return y

    return call


def recurrence(factors, terms, axis):
    y = terms.copy()
    for index in range(1, y.shape[1]):
        y[:, index] += factors[:, index] * y[:, index - 1]
    return y


FOLDS = [np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp]
FOLDS += [np.subtract, np.divide, np.hypot, np.logaddexp2]
FOLDED = operands("nonzero", shapes=[(2, 3)])

ROWS = [
    *[Row(function, ANY, REDUCE) for function in (np.sum, np.mean, np.prod, np.var, np.std)],
    Row(np.max, FILLED, REDUCE, aliases=(np.amax,)),
    Row(np.min, FILLED, REDUCE, aliases=(np.amin,)),
    Row(np.ptp, FILLED, REDUCE),
    *[
        Row(
            f,
            MATRIX,
            {"axis": one_of(None, 1), "where": one_of(True, MASK), "initial": st.just(0.25)},
            label="where",
        )
        for f in (np.sum, np.prod, np.max, np.min)
    ],
    Row(np.mean, MATRIX, {"axis": one_of(None, 0), "where": st.just(MASK)}, label="where"),
    Row(np.std, MATRIX, {**SPREAD, "where": one_of(True, MASK)}, label="ddof"),
    Row(np.var, fixed((3, 4), (3, 1)), call=lambda x, m: np.var(x, 1, mean=m, correction=1), label="mean"),
    Row(np.average, FILLED, REDUCE),
    Row(
        np.average,
        operands("real", "positive", shapes=[(2, 3, 2), (2, 3)]),
        {"axis": one_of((0, 1), (-1, 1)), "returned": st.booleans()},
        lambda x, w, **settings: np.average(x, weights=w, **settings),
        label="weights",
    ),
    Row(np.cov, fixed((3, 4)), {"rowvar": st.booleans(), "ddof": one_of(None, 0, 2)}),
    Row(
        np.cov,
        operands("real", "real", "positive", shapes=[(4,)] * 3),
        call=lambda x, y, w: np.cov(x, y, aweights=w, fweights=[1, 2, 1, 3]),
        label="weights",
    ),
    Row(np.corrcoef, operands("real", shapes=[(2, 4)], distinct=True)),
    Row(tb.logsumexp, ANY, REDUCE, reference=lambda x, **settings: np.log(np.sum(np.exp(x), **settings))),
    Row(
        logsumexp.exp_shares,
        MATRIX,
        {"axis": one_of((0,), (1,), (0, 1))},
        reference=lambda x, axis: scipy.special.softmax(x, axis),
    ),
    *[
        Row(function, ANY, lambda x: {"axis": axes(x.ndim, several=False)})
        for function in (np.cumsum, np.cumprod)
    ],
    *[
        Row(getattr(np, name), LINES, lambda x: {**AXIS(x), "include_initial": st.booleans()})
        for name in ("cumulative_sum", "cumulative_prod")
        if hasattr(np, name)
    ],
    Row(scans.recurrence, fixed((2, 5), (2, 5)), {"axis": st.just(1)}, reference=recurrence),
    *[
        skipping_nans(f)
        for f in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin)
    ],
    *[skipping_nans(function, AXIS) for function in (np.nancumsum, np.nancumprod)],
    Row(np.bincount, fixed((4,)), call=lambda w: np.bincount([2, 0, 2, 1], w, minlength=5)),
    Row(np.sort, shaped(min_dims=1, min_side=0), AXIS, family=SORTING),
    Row(np.partition, MATRIX, {"kth": one_of(0, -1, (1, 2)), "axis": one_of(None, 0, -1)}, family=SORTING),
    Row(
        np.unique,
        FILLED,
        {"return_counts": st.booleans(), "return_inverse": st.booleans()},
        static=False,
        family=SORTING,
    ),
    Row(
        np.histogram,
        operands("real", shapes=[(5,)], distinct=True),
        {"bins": one_of(3, [-4, 0.5, 4]), "density": st.booleans()},
        static=False,
        family=SORTING,
    ),
    Row(np.median, FILLED, REDUCE, family=SORTING),
    Row(np.quantile, FILLED, quantile_settings(1), family=SORTING),
    Row(np.quantile, operands("real", "probability", shapes=[(5,), (2,)]), label="q", family=SORTING),
    Row(np.percentile, FILLED, quantile_settings(100), family=SORTING),
    skipping_nans(np.nanmedian, family=SORTING),
    skipping_nans(
        np.nanquantile, lambda x: {**AXIS(x), "q": one_of(0.3, np.linspace(0, 1, 7))}, family=SORTING
    ),
    skipping_nans(np.nanpercentile, lambda x: {**AXIS(x), "q": st.just(70)}, family=SORTING),
    Row(
        ordering.tie_mean,
        VECTOR.filter(lambda arrays: arrays[0].size > 1),
        call=lambda x: ordering.tie_mean(x, np.maximum(np.arange(len(x)), 1), axis=0),
        reference=lambda x: np.concatenate([x[:2].mean(keepdims=True).repeat(2), x[2:]]),
    ),
    *[Row((f, method), FOLDED, AXIS, family=METHODS) for f in FOLDS for method in ("reduce", "accumulate")],
    *[
        Row((f, "reduceat"), FOLDED, call=lambda x, f=f: f.reduceat(x, [1, 0, 2], 1), family=METHODS)
        for f in FOLDS
    ],
    *[
        Row((f, "at"), fixed((3, 4), (4, 1)), call=scattered(f), family=METHODS)
        for f in (np.add, np.subtract)
    ],
    Row(np.subtract, fixed((2,), (2, 3)), call=np.subtract.outer, label="outer", family="Elementwise"),
    *[Row((f, "reduce"), LINES, AXIS, gradient=False) for f in (np.logical_and, np.logical_or)],
    *[Row(function, ANY, REDUCE, gradient=False) for function in (np.any, np.all, np.count_nonzero)],
    *[
        Row(
            f,
            FILLED,
            lambda x: {"axis": axes(x.ndim, several=False), "keepdims": st.booleans()},
            gradient=False,
        )
        for f in (np.argmax, np.argmin, np.nanargmax, np.nanargmin)
    ],
    Row(np.argsort, LINES, lambda x: {**AXIS(x), "stable": st.just(True)}, gradient=False),
    Row(np.argpartition, MATRIX, {"kth": one_of(0, 2), "axis": one_of(0, -1)}, gradient=False),
    Row(
        np.searchsorted, fixed((4,), (2, 2)), call=lambda a, v: np.searchsorted(np.sort(a), v), gradient=False
    ),
    Row(np.digitize, ANY, call=lambda x: np.digitize(x, [-1.0, 0.0, 2.0]), gradient=False),
    Row(np.isin, fixed((2, 2), (3,)), {"invert": st.booleans()}, gradient=False),
]
