"""Convolution, with PyTorch's layout: inputs are (batch, channels, *lengths), and the batch is optional."""

from typing import Any

from ...ops.record import Array, Shape
from ...ops.shapes import reshape_op
from .._arguments import choice, count, floats, operand, per_axis
from .affine import checked_bias
from .padding import padded
from .sliding import Window, convolution, transposed_convolution

_LENGTHS = {1: "length", 2: "height, width"}


def batched(x: Array, rank: int) -> Array:
    """x with a batch axis."""
    if len(x.shape) not in (rank + 1, rank + 2):
        raise ValueError(
            f"Expected an input of shape (batch, channels, {_LENGTHS[rank]}), with or without the batch, but "
            f"got {x.shape}. Reshape it; x[:, None] adds a single channel."
        )
    return x if len(x.shape) == rank + 2 else reshape_op(x, shape=(1, *x.shape))


def batched_like(x: Array, out: Array) -> Array:
    return out if len(out.shape) == len(x.shape) else reshape_op(out, shape=out.shape[1:])


def make_window(rank: int, size: Any, stride: Any, padding: Any, dilation: Any) -> Window:
    """The window that a layer's arguments describe."""
    size, stride = per_axis(size, rank, "kernel_size"), per_axis(stride, rank, "stride")
    dilation = per_axis(dilation, rank, "dilation")
    if not isinstance(padding, str):
        return Window(size, stride, dilation, tuple([(n, n) for n in per_axis(padding, rank, "padding", 0)]))
    same = choice(padding, "padding, if not a number,", "same", "valid") == "same"
    if same and max(stride) > 1:
        raise ValueError(
            f'padding="same" needs a stride of 1, but got {stride}. Give the padding as a number.'
        )
    totals = [(length - 1) * gap * same for length, gap in zip(size, dilation)]
    return Window(size, stride, dilation, tuple([(total // 2, total - total // 2) for total in totals]))


def require_room(window: Window, shape: Shape) -> None:
    if min(window.counts(shape)) < 1:
        raise ValueError(
            f"A window that spans {window.extent} does not fit an input of shape {shape} with padding "
            f"{window.padding}. Use a smaller kernel, more padding or a larger input."
        )


def _filters(weight: Array, rank: int, groups: int) -> Array:
    weight = operand(weight)
    if len(weight.shape) != rank + 2 or weight.shape[0] % count(groups, "groups"):
        raise ValueError(
            f"The weight needs {rank + 2} axes, the first a multiple of groups={groups}, but has shape "
            f"{weight.shape}."
        )
    return weight


def _images(x: Array, rank: int, channels: int) -> Array:
    images = batched(x, rank)
    if images.shape[1] != channels:
        if channels == 1 and images is not x:
            cure = "Give a batch its single channel with x[:, None]."
        elif x.shape[-1] == channels:
            cure = f"If the channels are last, move them with np.moveaxis(x, -1, {-rank - 1})."
        else:
            cure = "Change the layer's in_channels."
        raise ValueError(
            f"This convolution takes (batch, {channels}, {_LENGTHS[rank]}), but got shape {x.shape}. {cure}"
        )
    return images


def _biased(out: Array, bias: Array | None, weight: Array) -> Array:
    if bias is None:
        return out
    channels, rank = out.shape[1], len(out.shape) - 2
    return out + reshape_op(checked_bias(bias, weight, channels), shape=(channels, *[1] * rank))


def convolve(
    rank: int, input: Array, weight: Array, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Array:
    weight = _filters(weight, rank, groups)
    x = floats(input, weight)
    images = _images(x, rank, weight.shape[1] * groups)
    window = make_window(rank, weight.shape[2:], stride, padding, dilation)
    require_room(window, x.shape)
    return batched_like(x, _biased(convolution(images, weight, window=window, groups=groups), bias, weight))


def convolve_transposed(
    rank: int, input: Array, weight: Array, bias: Any, stride: Any, padding: Any, output_padding: Any,
    groups: int, dilation: Any,
) -> Array:  # fmt: skip
    weight = _filters(weight, rank, groups)
    x = floats(input, weight)
    images = _images(x, rank, weight.shape[0])
    window = make_window(rank, weight.shape[2:], stride, per_axis(padding, rank, "padding", 0), dilation)
    extras = per_axis(output_padding, rank, "output_padding", 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, window.stride, window.dilation)):
        raise ValueError(
            f"output_padding must be less than the stride {window.stride} or the dilation {window.dilation}, "
            f"but got {extras}."
        )
    sizes = zip(images.shape[2:], window.stride, window.extent, window.padding, extras)
    lengths = tuple([(n - 1) * step + extent - sum(ends) + extra for n, step, extent, ends, extra in sizes])
    if min(lengths + images.shape[2:]) < 1:
        raise ValueError(f"An input of shape {x.shape} would give an output of size {lengths}; pad less.")
    images = padded(images, [(0, extra // step) for extra, step in zip(extras, window.stride)])
    out = transposed_convolution(images, weight, window=window, groups=groups, lengths=lengths)
    return batched_like(x, _biased(out, bias, weight))


def conv1d(
    input: Array, weight: Array, bias: Array | None = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: int = 1,
) -> Array:  # fmt: skip
    """Cross-correlation of (batch, channels, length) with a weight (out, channels / groups, size)."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Array, weight: Array, bias: Array | None = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: int = 1,
) -> Array:  # fmt: skip
    """Cross-correlation of (batch, channels, height, width) with a weight (out, channels / groups, *size).

    `stride`, `padding` and `dilation` are integers or pairs, and `padding` may be "same" or "valid".
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Array, weight: Array, bias: Array | None = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> Array:  # fmt: skip
    """The transpose of `conv1d`, which upsamples. The weight has shape (channels, out / groups, size)."""
    return convolve_transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Array, weight: Array, bias: Array | None = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> Array:  # fmt: skip
    """The transpose of `conv2d`, which upsamples. The weight has shape (channels, out / groups, *size)."""
    return convolve_transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)
