"""Plans a matrix product or other contraction: in blocks if its sum is long, on operands that read well."""

import math

from ...ops.products import contract, matmul_op
from ...ops.record import Shape
from ..program import Step
from .fusion import Launch
from .plan import Plan
from .tiling import Contraction, best_tiling, is_far
from .views import Axis, Order, View, ceil_div, new_view

Labels = tuple[Shape, Shape, Shape]

_BLOCK_BYTES = 4096  # of each row, per block of a long sum, so that a panel stays in the second-level cache
_MAX_BLOCKS = 256
_CACHE_BYTES = 1 << 20
# With 256- or 512-bit vectors our kernels keep up with OpenBLAS at every size, and do not fight its threads.
# With narrower ones, BLAS wins from about this many multiply-adds.
_BLAS_WORK = 1 << 21


def is_native_product(plan: Plan, step: Step) -> bool:
    if step.op not in (matmul_op, contract) or step.dtype.kind != "f":
        return False
    large = step.op is matmul_op and step.size * plan.steps[step.args[0]].shape[-1] > _BLAS_WORK
    return not (large and plan.machine.vector_bytes < 32)


def plan_product(plan: Plan, step: Step, addend: View | None, wanted: Order | None) -> View:
    a, b = map(plan.view, step.args)
    if step.op is matmul_op:
        a, b = (view.spread((*step.shape[:-2], *view.shape[-2:])) for view in (a, b))
        batch = tuple(range(len(step.shape) - 2))
        labels = (*batch, -1, -2), (*batch, -2, -3), (*batch, -1, -3)
    else:
        labels = step.settings["labels"]
    summed = {label: size for label, size in zip(labels[0], a.shape) if label not in labels[2]}
    if len(summed) != 1 or a.buffer.nbytes + b.buffer.nbytes < _CACHE_BYTES:
        return _launch(plan, step, labels, a, b, addend, wanted)
    ((label, depth),) = summed.items()
    thin = min(math.prod(a.shape), math.prod(b.shape)) <= 4 * depth  # nothing would be reused
    blocks = 1 if thin else min(_MAX_BLOCKS, max(1, round(depth * step.dtype.itemsize / _BLOCK_BYTES)))
    length = ceil_div(depth, blocks)
    for start in range(0, depth, length):  # each block adds to the one before
        left, right = (
            _cut(view, own.index(label), start, min(length, depth - start))
            for view, own in zip((a, b), labels)
        )
        addend = _launch(plan, step, labels, left, right, addend, wanted)
    assert addend is not None
    return addend


def _cut(view: View, axis: int, start: int, length: int) -> View:
    shape = (*view.shape[:axis], length, *view.shape[axis + 1 :])
    return View(view.buffer, view.offset + start * view.strides[axis], shape, view.strides)


def _launch(
    plan: Plan, step: Step, labels: Labels, a: View, b: View, addend: View | None, wanted: Order | None
) -> View:
    extra = (addend or plan.status).spread(step.shape)
    of_a, of_b = dict(zip(labels[0], a.strides)), dict(zip(labels[1], b.strides))
    free = [
        (of_a.get(label, 0), of_b.get(label, 0), stride) for label, stride in zip(labels[2], extra.strides)
    ]
    summed = [
        Axis(size, (of_a[label], of_b[label], 0, 0))
        for label, size in zip(labels[0], a.shape)
        if label not in labels[2]
    ]
    problem = Contraction(step.shape, tuple(free), tuple(summed), step.dtype, addend is not None)
    tiling = best_tiling(problem, wanted, plan.machine)
    kernel = tiling.kernel
    if tiling.swaps:
        a, b, labels = b, a, (labels[1], labels[0], labels[2])
    if is_far(kernel) and len(summed) == 1 and kernel.columns.size >= 256 and all(a.strides):
        # The broadcast operand would be read across its rows, once per panel. Transposing it once is cheaper.
        order = sorted(range(len(a.shape)), key=lambda axis: labels[0][axis] not in labels[2])
        return _launch(plan, step, labels, plan.copied(a, tuple(order)), b, addend, wanted)
    out = new_view(step.shape, step.dtype, tiling.order)
    panel = new_view((kernel.packs * kernel.parts * kernel.panel_size,), step.dtype)
    plan.queue.append(Launch(kernel, [a, b, out, extra, panel], tiling.cycles))
    return out
