"""einsum, as diagonals, sums and a sequence of pairwise contractions."""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dispatch import implements
from ..elementwise import astype
from ..indexing import slice_op
from ..products import contract
from ..record import Array, Shape, as_array
from ..shapes import reshape_op, sum_op, transpose_op

Term = tuple[Any, ...]  # integer labels, and at most one Ellipsis
Step = tuple[int, int, tuple[Shape, Shape, Shape]]  # two positions in the list of operands, and their labels


@implements(np.einsum)
def einsum(*arguments: Any, dtype: Any = None, optimize: Any = False, order: str = "K") -> Array:
    """`optimize` and `order` are ignored: the contractions' order and the memory layout are chosen here."""
    if isinstance(arguments[0], str):
        terms, output = _parse(arguments[0])
        operands = arguments[1:]
    else:
        terms = tuple(map(_sublist, arguments[1::2]))
        output = _sublist(arguments[-1]) if len(arguments) % 2 else None
        operands = arguments[: 2 * len(terms) : 2]
    arrays = [as_array(operand) for operand in operands]
    dtype = np.result_type(*[x.dtype for x in arrays]) if dtype is None else np.dtype(dtype)
    inputs, steps, axes = _plan(terms, output, tuple([x.shape for x in arrays]))
    arrays = [_prepared(x, dtype, *how) for x, how in zip(arrays, inputs)]
    for first, second, labels in steps:
        right, left = arrays.pop(second), arrays.pop(first)
        arrays.append(contract(left, right, labels=labels))
    return arrays[0] if steps else transpose_op(arrays[0], axes=axes)


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str) -> tuple[tuple[Term, ...], Term | None]:
    def term(text: str) -> Term:
        text = text.replace("...", "\0")
        if not all(letter == "\0" or (letter.isascii() and letter.isalpha()) for letter in text):
            raise ValueError(
                f"einsum cannot read {subscripts!r}: write letters and '...', as in 'ij,jk->ik'."
            )
        return tuple([... if letter == "\0" else ord(letter) for letter in text])

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    return tuple(map(term, inputs.split(","))), term(output) if arrow else None


def _sublist(labels: Sequence[Any]) -> Term:
    term = tuple([label if label is ... else operator.index(label) for label in labels])
    if any(label is not ... and label < 0 for label in term):
        raise ValueError(f"einsum got the subscripts {list(labels)}; use non-negative integers and `...`.")
    return term


def _spelled_out(term: Term, rank: int) -> Shape:
    """One label per axis. Those of an ellipsis count back from -1, which lines them up for broadcasting."""
    if ... not in term:
        return term
    at = term.index(...)
    return (*term[:at], *range(len(term) - 1 - rank, 0), *term[at + 1 :])


def _labels(
    terms: tuple[Term, ...], output: Term | None, shapes: tuple[Shape, ...]
) -> tuple[list[Shape], Shape]:
    if len(terms) != len(shapes):
        raise ValueError(f"einsum got {len(shapes)} operands but subscripts for {len(terms)}; give one each.")
    inputs = [_spelled_out(term, len(shape)) for term, shape in zip(terms, shapes)]
    for position, (labels, shape) in enumerate(zip(inputs, shapes)):
        if len(labels) != len(shape) or ... in labels:
            raise ValueError(
                f"einsum's subscripts for operand {position} do not fit its shape {shape}. Give one per "
                "axis, or one '...' for the rest."
            )
    counts = Counter(itertools.chain(*inputs))
    if output is None:
        output = (..., *sorted([label for label, count in counts.items() if count == 1 and label >= 0]))
    unnamed = sum(label < 0 for label in counts)
    result = _spelled_out(output, len(output) - 1 + unnamed)
    if unnamed and ... not in output:
        raise ValueError("einsum's operands have axes under '...', so its output needs '...' too.")
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise ValueError("Each subscript of einsum's output must appear once there, and in some operand.")
    return inputs, result


def _sizes(inputs: list[Shape], shapes: tuple[Shape, ...]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for labels, shape in zip(inputs, shapes):
        own = dict(zip(labels, shape))
        for label, size in zip(labels, shape):
            known = sizes.get(label, 1)
            if size != own[label] or (size != known and 1 not in (size, known)):
                raise ValueError(
                    f"einsum got shapes {', '.join(map(str, shapes))}, in which one subscript stands for "
                    f"lengths {size} and {known if size == own[label] else own[label]}. Make them equal."
                )
            sizes[label] = known if size == 1 else size
    return sizes


@functools.lru_cache(maxsize=1024)
def _plan(
    terms: tuple[Term, ...], output: Term | None, shapes: tuple[Shape, ...]
) -> tuple[list[tuple[Shape, Shape, Shape]], list[Step], Shape]:
    """How to prepare each operand, the contractions, and the final order of axes if there are none."""
    inputs, result = _labels(terms, output, shapes)
    sizes = _sizes(inputs, shapes)
    # An axis that would be broadcast is dropped: its operand does not vary along that label.
    inputs = [
        tuple([label for label, size in zip(labels, shape) if size == sizes[label]])
        for labels, shape in zip(inputs, shapes)
    ]
    counts = Counter(itertools.chain(result, *map(set, inputs)))
    preparations, pending = [], []
    for labels in inputs:
        distinct = list(dict.fromkeys(labels))
        alone = tuple([axis for axis, label in enumerate(distinct) if counts[label] == 1])
        preparations.append((tuple([sizes[label] for label in labels]), labels, alone))
        pending.append(tuple([label for label in distinct if counts[label] > 1]))
    steps = _greedy_order(pending, result, sizes)
    return preparations, steps, () if steps else tuple(map(pending[0].index, result))


def _greedy_order(pending: list[Shape], result: Shape, sizes: dict[int, int]) -> list[Step]:
    """Contract first the pair that frees the most memory, leaving outer products to the end."""

    def volume(labels: Any) -> int:
        return math.prod([sizes[label] for label in labels])

    def merged(left: Shape, right: Shape) -> Shape:
        both = Counter(left + right)
        return tuple([label for label, count in both.items() if uses[label] > count])

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        left, right = pending[pair[0]], pending[pair[1]]
        growth = volume(merged(left, right)) - volume(left) - volume(right)
        return set(left).isdisjoint(right), growth, volume({*left, *right})

    steps = []
    while len(pending) > 1:
        uses = Counter(itertools.chain(result, *pending))
        first, second = min(itertools.combinations(range(len(pending)), 2), key=cost)
        right, left = pending.pop(second), pending.pop(first)
        pending.append(merged(left, right) if pending else result)
        steps.append((first, second, (left, right, pending[-1])))
    return steps


def _prepared(x: Array, dtype: np.dtype, shape: Shape, labels: Shape, alone: Shape) -> Array:
    """x with no broadcast axis, no repeated label, and none that is its alone."""
    if x.dtype != dtype:
        x = astype(x, dtype)
    if x.shape != shape:
        x = reshape_op(x, shape=shape)
    if len(set(labels)) < len(labels):
        x = _diagonals(x, labels)
    if alone:
        x = sum_op(x, axis=alone, keepdims=False)
    return x if x.dtype == dtype else astype(x, dtype)  # a sum widens small integers


def _diagonals(x: Array, labels: Shape) -> Array:
    """Merge r axes of length n into one, where their diagonal has the step 1 + n + ... + n**(r - 1)."""
    counts, sizes = Counter(labels), dict(zip(labels, x.shape))
    x = transpose_op(x, axes=tuple(sorted(range(len(labels)), key=lambda axis: labels.index(labels[axis]))))
    x = reshape_op(x, shape=tuple([sizes[label] ** count for label, count in counts.items()]))
    steps = [sum(sizes[label] ** power for power in range(count)) for label, count in counts.items()]
    return slice_op(x, key=(*[slice(None, None, step) for step in steps], ...))
