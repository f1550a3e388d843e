"""Loop nests over strided memory, and the blocked copy that changes an array's layout."""

from collections.abc import Callable, Sequence
from typing import Any

from .ir import Function, Pointer, Vector, padded
from .views import Axis, ceil_div

Body = Callable[[list[Pointer], list[Vector]], Any]  # (pointers, carried vectors) -> carried vectors
PART = "%part"  # which share of a parallel kernel this call does


def sweep(
    f: Function,
    axis: Axis,
    pointers: Sequence[Pointer],
    body: Body,
    carried: Sequence[Vector] = (),
    step: int = 1,
    overlap: bool = False,
    parts: int = 1,
) -> list[Vector]:
    """Run `body` at each whole `step` along an axis, or at this part's share of them.

    With `overlap` a last step ends flush with the axis and redoes some elements, so no tail is needed.
    """
    trips = ceil_div(axis.size, step) if overlap else axis.size // step
    if not trips:
        return list(carried)
    begin: int | str = 0
    end: int | str = trips
    if parts > 1:
        share = lambda part: f.emit(f"udiv i64 {f.emit(f'mul i64 {part}, {trips}')}, {parts}")
        begin, end = share(PART), share(f.emit(f"add i64 {PART}, 1"))

    def trip(index: int | str, carried: list[Vector]) -> Any:
        scale = step
        if trips > 1 and trips * step > axis.size:
            f.declare("i64 @llvm.umin.i64(i64, i64)")
            index = f.emit(
                f"call i64 @llvm.umin.i64(i64 {f.emit(f'mul i64 {index}, {step}')}, i64 {axis.size - step})"
            )
            scale = 1
        return body([f.moved(p, index, stride * scale) for p, stride in zip(pointers, axis.strides)], carried)

    return f.loop(begin, end, trip, carried)


def nest(
    f: Function,
    axes: Sequence[Axis],
    pointers: Sequence[Pointer],
    body: Body,
    carried: Sequence[Vector] = (),
    parts: int = 1,
) -> list[Vector]:
    """Run `body` at every point of the axes. The outermost is shared out among the parts."""
    if not axes:
        return body(list(pointers), list(carried)) or []
    inner = lambda pointers, carried: nest(f, axes[1:], pointers, body, carried)
    return sweep(f, axes[0], pointers, inner, carried, parts=parts)


def advanced(f: Function, pointers: Sequence[Pointer], axis: Axis, steps: int | str) -> list[Pointer]:
    return [f.moved(pointer, steps, stride) for pointer, stride in zip(pointers, axis.strides)]


def copy(f: Function, axes: Sequence[Axis], source: Pointer, target: Pointer, parts: int = 1) -> None:
    """Copy between layouts, transposing blocks in registers. The last axis is the target's innermost."""
    *outer, written = axes
    width = f.machine.lanes(source.dtype) if source.dtype.itemsize >= 4 else 16
    count = min(width, written.size)
    read = next((axis for axis in outer if axis.strides[0] == 1), None) if written.strides[0] != 1 else None

    def row(pointers: list[Pointer], _: Any) -> None:
        f.store(f.load(pointers[0], count, written.strides[0]), pointers[1], count, written.strides[1])

    def block(pointers: list[Pointer], _: Any) -> None:
        assert read is not None
        length = min(width, read.size)
        rows = [f.load(f.moved(pointers[0], at * written.strides[0]), length) for at in range(count)]
        for at, column in enumerate(_transposed(rows)[:length]):
            f.store(column, f.moved(pointers[1], at * read.strides[1]), count, written.strides[1])

    body: Body = row
    if read is not None:
        outer.remove(read)
        body = lambda pointers, _: sweep(f, read, pointers, block, step=min(width, read.size), overlap=True)
    rows = lambda at, _: sweep(f, written, at, body, step=count, overlap=True, parts=1 if outer else parts)
    nest(f, outer, [source, target], rows, parts=parts)


def _transposed(rows: list[Vector]) -> list[Vector]:
    """Interleaving the two halves of 2**k rows, k times over, lists the elements column by column."""
    count, lanes = padded(len(rows)), rows[0].lanes
    rows = rows + [rows[0].like(0)] * (count - len(rows))
    zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[: count // 2], rows[count // 2 :])
        rows = [a.shuffle(half, b) for a, b in pairs for half in (zipped[:lanes], zipped[lanes:])]
    while rows[0].lanes < count:
        rows = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(rows[::2], rows[1::2])]
    return [row.shuffle(range(start, start + count)) for row in rows for start in range(0, row.lanes, count)]
