"""Rows for the functions that rearrange, join, pick and store elements."""

import numpy as np
from hypothesis import strategies as st
from operation_inputs import ANY, AXIS, LINES, fixed, one_of, shaped, with_indices
from operation_table import Row

from tinygrad_bp.check.strategies import axes
from tinygrad_bp.ops import indexing, shapes

FAMILY = "Shapes"
JOINING, PICKING, STORING = "Joining, splitting and padding", "Picking", "Storing into a tensor"
MATRICES = shaped(min_dims=2, min_side=0)
MATRIX, BLOCK, OFFSET = fixed((3, 4)), fixed((2, 4, 2)), st.integers(-3, 3)
MASK = np.arange(12).reshape(3, 4) % 5 < 2
ONE_AXIS = lambda x: st.integers(-x.ndim, x.ndim - 1)
TWO_AXES = lambda x: {"axis1": ONE_AXIS(x), "axis2": ONE_AXIS(x)}
DIAGONAL = {"offset": OFFSET, "axis1": one_of(0, -1), "axis2": st.just(1)}
WIDTHS = one_of(1, (0, 2), ((2, 1), (0, 3)), ((7, 0), (1, 9)))
PAD_OPTIONS = {
    "constant": {"constant_values": one_of(0, 1.5, (1, 2), ((1, 2), (3, 4)))},
    "linear_ramp": {"end_values": one_of(0, (1, -2))},
    **dict.fromkeys(["edge", "wrap"], {}),
    **dict.fromkeys(["reflect", "symmetric"], {"reflect_type": one_of("odd", "even")}),
    **dict.fromkeys(["maximum", "minimum", "mean", "median"], {"stat_length": one_of(None, 2, (1, 5))}),
}


def joining(function, inputs, settings=None):
    return Row(
        function, inputs, settings, lambda *arrays, **settings: function(arrays, **settings), family=JOINING
    )


def storing(function, inputs, write, **options):
    def call(x, *others):
        y = x * 1.0
        write(y, *others)
        return y

    return Row(function, inputs, call=call, family=STORING, **options)


def assigned(x, value, index):
    y = x * 1.0
    y[1:, ::2] = value
    y[index, 1] = value
    return y


ROWS = [
    Row(
        np.reshape,
        BLOCK,
        {"shape": one_of(-1, (4, -1), (8, 1, 2)), "order": one_of("C", "F")},
        lambda x, shape, order: np.reshape(x, shape, order=order),
    ),
    Row(np.ravel, ANY, {"order": one_of("C", "F")}),
    Row(np.transpose, ANY, lambda x: {"axes": st.none() | st.permutations(range(-x.ndim, 0))}),
    Row(np.swapaxes, LINES, TWO_AXES),
    Row(np.moveaxis, LINES, lambda x: {"source": ONE_AXIS(x), "destination": ONE_AXIS(x)}),
    Row(np.rollaxis, LINES, lambda x: {**AXIS(x), "start": st.integers(-x.ndim, x.ndim)}),
    *[Row(function, MATRICES) for function in (np.matrix_transpose, np.flipud, np.fliplr)],
    Row(np.expand_dims, ANY, {"axis": one_of(0, -1, (0, -1))}),
    Row(np.squeeze, fixed((1, 3, 1)), {"axis": one_of(None, 0, -1, (0, 2))}),
    *[Row(function, ANY) for function in (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.copy)],
    Row(np.flip, ANY, lambda x: {"axis": axes(x.ndim)}),
    Row(np.rot90, MATRICES, {"k": OFFSET, "axes": one_of((0, 1), (-1, 0))}),
    Row(np.roll, ANY, lambda x: {"shift": OFFSET, "axis": axes(x.ndim, several=False)}),
    Row(np.roll, BLOCK, {"shift": one_of(5, (1, -2)), "axis": one_of((0, 1), (1, 1))}, label="several"),
    Row(np.broadcast_to, fixed((2, 1)), {"shape": one_of((2, 3), (3, 2, 2), (2, 0), (2, 1))}),
    Row(np.broadcast_arrays, fixed((2, 1), (3,))),
    Row(np.meshgrid, fixed((2,), (3,), (1,)), {"indexing": one_of("xy", "ij"), "sparse": st.booleans()}),
    Row(np.tile, ANY, {"reps": one_of(2, 0, (2, 1), (1, 2, 1, 1))}),
    Row(np.repeat, ANY, lambda x: {"repeats": one_of(2, 0, [2]), "axis": axes(x.ndim, several=False)}),
    Row(np.repeat, MATRIX, {"repeats": st.just([2, 0, 1]), "axis": st.just(-2)}, label="counts"),
    Row(np.resize, ANY, {"new_shape": one_of(2, (3, 3))}),
    Row(
        np.lib.stride_tricks.sliding_window_view,
        MATRIX,
        {"window_shape": st.just((2, 2)), "axis": one_of(None, (1, 1), (-1, 0))},
    ),
    Row(
        shapes.overlap_add,
        fixed((2, 3)),
        {"shape": st.just((5,)), "size": st.just((3,)), "step": st.just((2,))},
        reference=lambda x, **settings: np.pad(x[0], (0, 2)) + np.pad(x[1], (2, 0)),
    ),
    *[Row(function, BLOCK, DIAGONAL) for function in (np.diagonal, np.trace)],
    Row(np.diag, shaped(min_dims=1, max_dims=2, min_side=0), {"k": OFFSET}),
    Row(np.diagflat, shaped(max_dims=2, max_side=2), {"k": OFFSET}),
    *[Row(function, LINES, {"k": OFFSET}) for function in (np.tril, np.triu)],
    Row(
        np.apply_along_axis,
        BLOCK,
        AXIS,
        lambda x, axis: np.apply_along_axis(lambda v: v[:2, None] * v[:1], axis, x),
    ),
    Row(np.apply_over_axes, BLOCK, call=lambda x: np.apply_over_axes(np.sum, x, [0, -1])),
    joining(np.concatenate, fixed((2, 3), (0, 3), (1, 3)), {"axis": one_of(0, -2, None)}),
    joining(np.stack, fixed((2, 3), (2, 3)), {"axis": st.integers(-3, 2)}),
    *[
        joining(f, fixed((2,), (2,)) | fixed((2, 1), (2, 1)))
        for f in (np.hstack, np.vstack, np.dstack, np.column_stack)
    ],
    Row(
        np.block,
        fixed((2, 2), (2, 1), (2,)),
        call=lambda a, b, c: np.block([[a, b], [c, c[0]]]),
        family=JOINING,
    ),
    Row(np.append, fixed((2, 3), (1, 3)), {"axis": one_of(None, 0)}, family=JOINING),
    Row(
        np.delete,
        MATRIX,
        {"obj": one_of(1, [0, -1], slice(0, None, 2)), "axis": one_of(None, 0, -1)},
        family=JOINING,
    ),
    Row(
        np.insert,
        fixed((3, 3), (3,)) | fixed((3, 3), ()),
        {"obj": one_of(1, [-1], [2, 0, 2], slice(0, 3)), "axis": one_of(None, 0, -1)},
        lambda x, values, obj, axis: np.insert(x, obj, values, axis),
        family=JOINING,
    ),
    Row(
        np.split,
        BLOCK,
        lambda x: {"indices_or_sections": one_of(2, [1, 3], [3, 1]), **AXIS(x)},
        family=JOINING,
    ),
    Row(np.array_split, LINES, lambda x: {"indices_or_sections": one_of(2, 3), **AXIS(x)}, family=JOINING),
    *[
        Row(f, BLOCK, {"indices_or_sections": one_of(2, [1])}, family=JOINING)
        for f in (np.hsplit, np.vsplit, np.dsplit)
    ],
    *([Row(np.unstack, LINES, AXIS, family=JOINING)] if hasattr(np, "unstack") else []),
    *[
        Row(
            np.pad,
            shaped(min_dims=2, max_dims=2),
            {"pad_width": WIDTHS, "mode": st.just(mode), **options},
            label=mode,
            family=JOINING,
        )
        for mode, options in PAD_OPTIONS.items()
    ],
    Row(
        np.pad,
        fixed((3,), ()),
        call=lambda x, c: np.pad(x, 2, constant_values=(c, 2 * c)),
        label="tensor fill",
        family=JOINING,
    ),
    Row(np.take, with_indices(MATRIX, (2, 2), -3, 2), {"axis": one_of(None, 0, -1)}, family=PICKING),
    Row(
        np.take,
        with_indices(MATRIX, (3,), -9, 9),
        {"axis": st.just(1), "mode": one_of("wrap", "clip")},
        label="modes",
        family=PICKING,
    ),
    Row(np.take_along_axis, with_indices(fixed((2, 3)), (2, 3), -2, 1), AXIS, family=PICKING),
    Row(np.compress, MATRIX, AXIS, lambda x, axis: np.compress([True, False, True], x, axis), family=PICKING),
    Row(np.extract, MATRIX, call=lambda x: np.extract(MASK, x), family=PICKING),
    Row(
        np.choose,
        with_indices(fixed((2, 3), (3,)), (2, 1), 0, 1),
        call=lambda x, y, i: np.choose(i, [x, y]),
        family=PICKING,
    ),
    Row(
        np.select,
        ANY,
        call=lambda x: np.select([x > 1.5, x > -1.5], [x * x, -x], 2.0),
        scalar=True,
        family=PICKING,
    ),
    Row(
        np.piecewise,
        LINES,
        call=lambda x: np.piecewise(x, [x > 0.5, x < -1.5], [np.sqrt, 2.0, np.sin]),
        static=False,
        family=PICKING,
    ),
    Row(
        np.trim_zeros,
        fixed((3,)),
        call=lambda x: np.trim_zeros(np.pad(np.exp(x), 2), "f"),
        static=False,
        family=PICKING,
    ),
    Row(indexing.getitem, with_indices(BLOCK, (3,), -2, 1), call=lambda x, i: x[i, 1:, i[::-1]]),
    Row(indexing.setitem, with_indices(fixed((3, 4), (2,)), (2,), -3, 2), call=assigned),
    Row(
        indexing.put_add,
        with_indices(fixed((4,)), (4,), 0, 2),
        {"axis": st.just(0), "size": st.just(3)},
        reference=lambda x, i, axis, size: np.bincount(i, x, size).astype(x.dtype),
    ),
    storing(np.put, with_indices(fixed((3, 4), (2,)), (3,), -12, 11), lambda y, v, i: np.put(y, i, v)),
    storing(
        np.put_along_axis,
        with_indices(fixed((3, 4), (3, 1)), (3, 2), -4, 3),
        lambda y, v, i: np.put_along_axis(y, i, v, 1),
    ),
    storing(np.place, fixed((3, 4), (2,)), lambda y, v: np.place(y, MASK, v)),
    storing(np.putmask, fixed((3, 4), (5,)), lambda y, v: np.putmask(y, MASK, v)),
    storing(np.copyto, fixed((3, 4), (4,)), lambda y, v: np.copyto(y, v, where=MASK)),
    storing(np.fill_diagonal, fixed((3, 4), (2,)), np.fill_diagonal),
]
