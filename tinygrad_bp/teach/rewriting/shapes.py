"""Transposes, reshapes and broadcasts: cancelled where they undo each other, and hidden around vectors."""

import math
from collections.abc import Callable

import numpy as np

from ...ops.products import matmul_op
from ...ops.record import Op, Shape, shape_of
from ...ops.shapes import reshape_op, transpose_op
from ..symbols import Expression, Term, express, filled, is_number, op_name

outer_op = Op("outer", np.outer)


def _reshaped(x: Term, shape: Shape) -> Expression:
    return express(reshape_op, [x], {"shape": shape}, shape, x.dtype)


def _transposed(x: Expression, axes: Shape) -> Expression:
    return express(transpose_op, [x], {"axes": axes}, tuple([x.shape[axis] for axis in axes]), x.dtype)


def _uniform(term: Term) -> Term | None:
    """The one value that fills all of `term`, if there is one."""
    term = term.args[0] if op_name(term) == "broadcast" else term
    return None if shape_of(term) else term


def _vector(term: Term) -> Term | None:
    """The vector that `term` is as a single row or column."""
    if op_name(term) == "reshape" and len(term.shape) == 2 and 1 in term.shape:
        return term.args[0] if len(term.args[0].shape) == 1 else None
    return None


def _broadcast(e: Expression) -> Term:
    (x,) = e.args
    return filled(x.args[0] if op_name(x) == "broadcast" else x, e.shape, e.dtype)


def _reshape(e: Expression) -> Term | None:
    (x,) = e.args
    if shape_of(x) == e.shape:
        return x
    if (value := _uniform(x)) is not None:
        return filled(value, e.shape, e.dtype)
    if op_name(x) == "reshape":
        return _reshaped(x.args[0], e.shape)
    if op_name(x) == "matmul":  # the engine multiplies vectors, and stacks of rows, as matrices
        a, b = x.args
        plain_a = a.args[0] if op_name(a) == "reshape" else a
        plain_b = b.args[0] if op_name(b) == "reshape" else b
        for left, right in (plain_a, b), (a, plain_b), (plain_a, plain_b):
            if (
                left.shape[-1:] == a.shape[-1:]
                and right.shape in (b.shape, b.shape[:1])
                and len(b.shape) == 2
            ):
                if e.shape == left.shape[:-1] + right.shape[1:]:
                    return express(matmul_op, [left, right], {}, e.shape, e.dtype)
    return None


def _transpose(e: Expression) -> Term | None:
    (x,), axes = e.args, e.settings["axes"]
    if axes == tuple(range(len(axes))):
        return x
    if (value := _uniform(x)) is not None:
        return filled(value, e.shape, e.dtype)
    if op_name(x) == "transpose":
        return _transposed(x.args[0], tuple([x.settings["axes"][axis] for axis in axes]))
    if _vector(x) is not None:
        return _reshaped(x.args[0], e.shape)
    if x.op is outer_op:
        return express(outer_op, x.args[::-1], {}, e.shape, e.dtype)
    if op_name(x) == "matmul" and all(len(arg.shape) == 2 for arg in x.args):  # (A.T @ B).T = B.T @ A
        if "transpose" in map(op_name, x.args):
            return express(matmul_op, [_transposed(arg, axes) for arg in x.args[::-1]], {}, e.shape, e.dtype)
    return None


def _slice(e: Expression) -> Term | None:
    return None if (value := _uniform(e.args[0])) is None else filled(value, e.shape, e.dtype)


def _matmul(e: Expression) -> Term | None:
    column, row = map(_vector, e.args)
    if column is not None and row is not None and e.args[0].shape[1] == 1:
        return express(outer_op, [column, row], {}, e.shape, e.dtype)
    return None


def _sum(e: Expression) -> Term | None:
    (x,), axis = e.args, e.settings["axis"]
    if not axis and (is_number(x) or x.dtype == e.dtype):
        return x
    if is_number(value := _uniform(x)) and value is not None:
        return filled(value * math.prod([x.shape[index] for index in axis]), e.shape, e.dtype)
    return None


REWRITES: dict[str, Callable[[Expression], Term | None]] = {
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "matmul": _matmul,
    "sum": _sum,
}
