"""Hypothesis strategies for testing derivatives: shapes, arrays within a domain, and small nets.

Numbers are short decimals that shrink towards 0 and 1, so a failing example can be checked by hand.
Importing this module needs the `check` extra.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._extras import require

if TYPE_CHECKING:
    import hypothesis.extra.numpy as hnp
    import hypothesis.strategies as st
else:
    st = require("hypothesis.strategies", "check")
    hnp = require("hypothesis.extra.numpy", "check")

__all__ = [
    "DOMAINS",
    "Domain",
    "Net",
    "arrays",
    "axes",
    "broadcastable_shapes",
    "numbers",
    "operands",
    "shapes",
    "small_nets",
]

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Domain:
    """The numbers from `low` to `high`, less those within `margin` of a point in `avoid` (a pole or kink)."""

    low: float = -3.0
    high: float = 3.0
    avoid: tuple[float, ...] = ()
    margin: float = 0.1

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"A domain needs finite bounds with low < high, got ({self.low}, {self.high}).")
        object.__setattr__(self, "avoid", tuple(self.avoid))


DOMAINS = {
    "real": Domain(-3, 3),
    "nonzero": Domain(-3, 3, avoid=(0,)),
    "positive": Domain(0.1, 4),
    "probability": Domain(0.02, 0.98),
    "unit": Domain(-0.95, 0.95),
    "above_one": Domain(1.1, 5),
    "wide": Domain(-40, 40),
}

DomainLike = Domain | str | tuple[float, float]


def _as_domain(domain: DomainLike) -> Domain:
    if isinstance(domain, Domain):
        return domain
    if isinstance(domain, str) and domain in DOMAINS:
        return DOMAINS[domain]
    if isinstance(domain, tuple) and len(domain) == 2:
        return Domain(*domain)
    raise ValueError(f"Got the domain {domain!r}; expected a Domain, (low, high) or one of {list(DOMAINS)}.")


@functools.cache
def _decimals(domain: Domain) -> st.SearchStrategy[float]:
    """Between 1,000 and 10,000 evenly spaced decimals, roundest first, which is the order they shrink in."""
    places = 3 - math.floor(math.log10(domain.high - domain.low))
    ticks = range(math.floor(domain.low * 10.0**places), math.ceil(domain.high * 10.0**places) + 1)
    ordered = sorted(ticks, key=lambda k: (-math.gcd(k, 10 ** max(places, 0)), abs(k), k < 0))
    values = [
        value
        for value in (float(f"{k}e{-places}") for k in ordered)
        if domain.low <= value <= domain.high and all(abs(value - p) >= domain.margin for p in domain.avoid)
    ]
    if not values:
        raise ValueError(f"{domain} holds no numbers; widen it or lower its margin.")
    return st.sampled_from(values)


def numbers(domain: DomainLike = "real") -> st.SearchStrategy[float]:
    """Floats in `domain`: a `Domain`, a pair `(low, high)`, or a name in `DOMAINS` such as "positive"."""
    return _decimals(_as_domain(domain))


def shapes(
    *, min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 3
) -> st.SearchStrategy[Shape]:
    """Small shapes, `()` included. Pass `min_side=0` for empty arrays too."""
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)


def broadcastable_shapes(
    count: int = 2,
    *,
    signature: str | None = None,
    min_dims: int = 0,
    max_dims: int = 3,
    min_side: int = 1,
    max_side: int = 3,
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """Tuples of `count` shapes that broadcast together.

    With a `signature` such as "(m,k),(k,n)->(m,n)", each shape ends in its core dimensions, `count` is
    ignored, and `min_dims` and `max_dims` count the leading dimensions that broadcast.
    """
    which: dict[str, Any] = {"num_shapes": count} if signature is None else {"signature": signature}
    return hnp.mutually_broadcastable_shapes(
        **which, min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    ).map(lambda drawn: drawn.input_shapes)


def axes(ndim: int, *, several: bool = True) -> st.SearchStrategy[int | tuple[int, ...] | None]:
    """Values of `axis=` for `ndim` dimensions: None, one axis (negative too) or, if `several`, a tuple."""
    if ndim == 0:
        return st.none()
    single = st.none() | st.integers(-ndim, ndim - 1)
    return single | hnp.valid_tuple_axes(ndim) if several else single


def arrays(
    shape: int | Shape | st.SearchStrategy[Shape] | None = None,
    domain: DomainLike = "real",
    *,
    dtype: DTypeLike = np.float64,
    distinct: bool = False,
) -> st.SearchStrategy[np.ndarray]:
    """Arrays with every element drawn from `domain`; `distinct` rules out ties, for max, sort and the like.

    `shape` is a shape, a strategy for shapes, or None for any small one.
    """
    drawn = hnp.arrays(
        np.float64,
        shapes() if shape is None else shape,
        elements=numbers(domain),
        fill=st.nothing(),  # a repeated fill value would hide a transposed or shuffled gradient
        unique=distinct,
    )
    return drawn.map(lambda array: array.astype(dtype))


def operands(
    *domains: DomainLike,
    shapes: str | Sequence[Shape] | st.SearchStrategy[Sequence[Shape]] | None = None,
    dtype: DTypeLike = np.float64,
    distinct: bool = False,
) -> st.SearchStrategy[tuple[np.ndarray, ...]]:
    """Tuples of arrays, one from each domain, to pass to an operation.

    By default their shapes broadcast together. `shapes` may instead be a signature such as
    "(m,k),(k,n)->(m,n)", one fixed shape per operand, or a strategy for such tuples.
    """
    checked = [_as_domain(domain) for domain in domains]
    source: st.SearchStrategy[Sequence[Shape]]
    if shapes is None:
        source = broadcastable_shapes(len(checked))
    elif isinstance(shapes, str):
        source = broadcastable_shapes(signature=shapes if "->" in shapes else shapes + "->()", max_dims=0)
    else:
        source = shapes if isinstance(shapes, st.SearchStrategy) else st.just(shapes)

    def fill(drawn: Sequence[Shape]) -> st.SearchStrategy[tuple[np.ndarray, ...]]:
        if len(drawn) != len(checked):
            raise ValueError(f"Got {len(drawn)} shapes for {len(checked)} operands; give one shape for each.")
        return st.tuples(*(arrays(s, d, dtype=dtype, distinct=distinct) for s, d in zip(drawn, checked)))

    return source.flatmap(fill)


class Net(NamedTuple):
    """A layered net with one batch, in the order of `reference.backprop(*net)`. Weights are out x in."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    x: np.ndarray
    t: np.ndarray
    activation: list[str]

    @property
    def sizes(self) -> list[int]:
        """The width of the input and of each layer, as `nn.MLP` takes them."""
        return [self.x.shape[1], *(len(bias) for bias in self.biases)]


def small_nets(
    *,
    max_layers: int = 3,
    max_width: int = 4,
    max_batch: int = 4,
    activations: Sequence[str] = ("sigmoid", "tanh"),
    weights: DomainLike = "real",
) -> st.SearchStrategy[Net]:
    """`Net`s of any depth, widths and batch within the limits; `weights="wide"` saturates their units."""

    @st.composite
    def nets(draw: st.DrawFn) -> Net:
        sizes = draw(st.lists(st.integers(1, max_width), min_size=2, max_size=max_layers + 1))
        batch = draw(st.integers(1, max_batch))
        return Net(
            weights=[draw(arrays((n_out, n_in), weights)) for n_in, n_out in zip(sizes, sizes[1:])],
            biases=[draw(arrays(n_out, weights)) for n_out in sizes[1:]],
            x=draw(arrays((batch, sizes[0]))),
            t=draw(arrays((batch, sizes[-1]), (0, 1))),
            activation=[draw(st.sampled_from(activations)) for _ in sizes[1:]],
        )

    return nets()
