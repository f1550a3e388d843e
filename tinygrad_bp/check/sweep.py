"""How the error of a finite difference depends on its step, and the Taylor remainder test."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..engine.tree import flatten
from .compare import Undecidable, random_weights, require_finite, require_repeatable, typical_size
from .derivatives import Derivative, MalformedGradient, prepared
from .differences import noise_level
from .function import numbers_in
from .plots import plot_sweep, plot_taylor
from .report import Printable, Row

SCHEMES = ("forward", "central", "richardson", "complex")
MAX_SWEPT = 20  # elements; a larger input is swept along this many random directions


@dataclass(repr=False, eq=False)
class Sweep(Printable):
    """The result of `step_sweep`. `.rows` has the relative error of each scheme, dtype and step."""

    rows: list[Row]
    notes: list[str]

    def best(self, scheme: str | None = None, dtype: Any = None) -> Row:
        """The row with the least error; by default for central differences in float64, if they were swept."""
        rows = self.rows
        for key, wanted, usual in (
            ("scheme", scheme, "central"),
            ("dtype", dtype and np.dtype(dtype).name, "float64"),
        ):
            present = [row[key] for row in rows]
            if wanted is not None and wanted not in present:
                raise ValueError(f"No {key} {wanted!r} was swept; there are {sorted(set(present))}.")
            wanted = wanted or (usual if usual in present else present[0])
            rows = [row for row in rows if row[key] == wanted]
        return min(rows, key=lambda row: np.nan_to_num(row["error"], nan=np.inf))

    @property
    def best_step(self) -> float:
        """The step of `best()`: the bottom of the V."""
        return self.best()["step"]

    def __str__(self) -> str:
        lines = [f"{'scheme':<12}{'dtype':<9}{'best step':>10}{'error':>10}"]
        for scheme, dtype in dict.fromkeys((row["scheme"], row["dtype"]) for row in self.rows):
            best = self.best(scheme, dtype)
            lines.append(f"{scheme:<12}{dtype:<9}{best['step']:>10.1e}{best['error']:>10.1e}")
        return "\n".join(lines + self.notes)

    def plot(self, ax: Any = None) -> Any:
        """Error against step, on logarithmic axes. Returns the matplotlib axes."""
        return plot_sweep(self.rows, self.best(), ax)


def step_sweep(
    f: Callable[..., Any],
    *inputs: Any,
    steps: ArrayLike | None = None,
    dtype: Any = (np.float64, np.float32),
    scheme: str | Sequence[str] | None = None,
    grad: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
    params: Any = None,
    seed: int = 0,
) -> Sweep:
    """The error of finite differences against their step: a V, with rounding left and truncation right.

    The error is |differences - gradient| / |gradient| in the 2-norm, with the gradient taken in float64. A
    wrong gradient shows as a floor that no step gets under. The other arguments are `gradcheck`'s.

    Args:
        steps: absolute step sizes; by default two to a decade, from 1e-14 to 1 times a typical input.
        dtype: one or several, in which the inputs are given to `f` and its results are rounded.
        scheme: one or several of "forward", "central", "richardson" and "complex". By default all, less the
            complex step if `f` is not analytic on complex arrays.
    """
    schemes = SCHEMES if scheme is None else (scheme,) if isinstance(scheme, str) else tuple(scheme)
    if not schemes or not set(schemes) <= set(SCHEMES):
        raise ValueError(f"Got scheme={scheme!r}; expected one or more of {SCHEMES}.")
    dtypes = [np.dtype(each) for each in (dtype if isinstance(dtype, (list, tuple)) else [dtype])]
    if not dtypes or any(each.kind != "f" or each.itemsize > 8 for each in dtypes):
        raise ValueError(f"Got dtype={dtype!r}; expected float64, float32 or float16, or several of them.")
    rng = np.random.default_rng(seed)
    with prepared(f, inputs, params, grad, vjp) as derivative:
        weights = _output_weights(derivative, rng)
        x, function = derivative.x, derivative.function
        sizes = _checked_steps(steps, np.logspace(-14, 0, 29) * 10 ** np.round(np.log10(typical_size(x))))
        if x.size <= MAX_SWEPT:
            directions = np.eye(x.size)
        else:
            directions = np.array([random_weights(rng, x.size) for _ in range(MAX_SWEPT)])
        rows, notes = [], []
        for precision in dtypes:
            # Rounding the point is no error of the difference, so the gradient is taken at the rounded point.
            point = x.astype(precision).astype(float)
            exact = directions @ _gradient(derivative, point, weights)
            differences = _Differences(derivative, point, precision, weights, directions)
            for name in schemes:
                if name == "complex" and (obstacle := differences.complex_obstacle()):
                    if scheme is not None:
                        raise ValueError(f"The complex step cannot be used: {obstacle}.")
                    notes = [f"No complex step: {obstacle}."]
                    continue
                for h in sizes.tolist():
                    error = np.hypot.reduce(getattr(differences, name)(h) - exact, initial=0)
                    error /= np.hypot.reduce(exact, initial=0) or 1
                    rows.append({"scheme": name, "dtype": precision.name, "step": h, "error": float(error)})
        if x.size > MAX_SWEPT:
            notes.append(
                f"Measured along {MAX_SWEPT} random unit directions in {function.x.size:,} elements."
            )
    return Sweep(rows, notes)


class _Differences:
    """The textbook schemes, taken as naively as a textbook takes them."""

    def __init__(
        self,
        derivative: Derivative,
        x: np.ndarray,
        dtype: np.dtype,
        weights: np.ndarray,
        directions: np.ndarray,
    ) -> None:
        self.derivative, self.x, self.dtype = derivative, x, dtype
        self.weights, self.directions = weights, directions
        self.centre = self.at(x)
        self.known: dict[float, np.ndarray] = {}

    def values(self, point: np.ndarray, dtype: np.dtype) -> np.ndarray:
        arrays = self.derivative.function.split(point, dtype)
        if dtype.kind == "c":  # the engine is real, but code written with np.* runs on plain arrays too
            leaves = map(np.asarray, flatten(self.derivative.function(*arrays))[0])
        else:
            leaves = map(numbers_in, flatten(self.derivative.call(arrays))[0])
        values = np.concatenate([leaf.ravel() for leaf in leaves])
        return values.sum(keepdims=True) if values.size > len(self.weights) else values

    def at(self, point: np.ndarray) -> np.ndarray:
        return self.values(point, self.dtype).astype(self.dtype).astype(float)

    def rise(self, h: float) -> np.ndarray:
        if h not in self.known:
            try:
                self.known[h] = np.array(
                    [(self.at(self.x + h * v) - self.centre) @ self.weights for v in self.directions]
                )
            except Exception:  # outside the domain
                self.known[h] = np.full(len(self.directions), np.nan)
        return self.known[h]

    def forward(self, h: float) -> np.ndarray:
        return self.rise(h) / h

    def central(self, h: float) -> np.ndarray:
        return (self.rise(h) - self.rise(-h)) / (2 * h)

    def richardson(self, h: float) -> np.ndarray:
        return (4 * self.central(h / 2) - self.central(h)) / 3

    def complex(self, h: float) -> np.ndarray:
        """Im f(x + ih) / h subtracts nothing, so it has no rounding side (Squire and Trapp, 1998)."""
        dtype = np.result_type(self.dtype, np.complex64)
        rises = [self.values(self.x + 1j * h * v, dtype).astype(dtype).imag for v in self.directions]
        return np.array(rises, float) @ self.weights / h

    def complex_obstacle(self) -> str | None:
        """Why the complex step fails here. Some functions, like abs, run but give nonsense."""
        if self.derivative.function.params or self.dtype.itemsize < 4:
            return "parameters are real" if self.derivative.function.params else "there is no complex float16"
        scale = typical_size(self.x)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", np.exceptions.ComplexWarning)
                slopes = self.complex(1e-12 * scale)
        except Exception as error:
            return f"f does not take complex arrays ({type(error).__name__})"
        gaps = [np.abs(self.richardson(h * scale) - slopes).max() for h in (1e-1, 1e-2, 1e-3, 1e-5, 1e-7)]
        if not np.fmin.reduce(gaps) <= np.finfo(self.dtype).eps ** 0.35 * np.abs(slopes).max():
            return "f is not analytic, as it disagrees with real differences (abs, norm or conj, perhaps)"
        return None


@dataclass(repr=False, eq=False)
class TaylorTest(Printable):
    """The result of `taylor_test`: true only if the verdict is "pass".

    `.order` is the rate at which the remainder falls at the smallest steps clear of rounding: 2 or more for a
    right gradient and 1 for a wrong one. `.rows` has the change, the remainder and the rate at each step.
    """

    verdict: str
    order: float
    rows: list[Row]
    noise: float

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.order == np.inf:
            return "pass: the remainder is only rounding at every step, so f is linear and the gradient right"
        if np.isnan(self.order):
            return "inconclusive: the remainder settles on no rate before rounding takes over"
        finding = f"{self.verdict}: the remainder falls like h^{self.order:.2f}; a right gradient gives h^2"
        return finding + " (a kink at the point gives h^1 too)" * (self.verdict == "fail")

    def plot(self, ax: Any = None) -> Any:
        """The change and the remainder against the step, on logarithmic axes. Returns the matplotlib axes."""
        order = f", order {self.order:.2f}" if np.isfinite(self.order) else ""
        return plot_taylor(self.rows, self.noise, f"Taylor test: {self.verdict}{order}", ax)


def taylor_test(
    f: Callable[..., Any],
    *inputs: Any,
    steps: ArrayLike | None = None,
    grad: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
    params: Any = None,
    seed: int = 0,
) -> TaylorTest:
    """Whether the remainder |f(x + hv) - f(x) - h gradient.v| falls like h^2 along a random direction v.

    It takes one evaluation per step, however many elements there are. `steps` are relative to each input's
    typical size, and run from 0.1 to 1e-13 by default. The other arguments are `gradcheck`'s.
    """
    rng = np.random.default_rng(seed)
    sizes = _checked_steps(steps, np.logspace(-13, -1, 37))[::-1]
    with prepared(f, inputs, params, grad, vjp) as derivative:
        weights, x = _output_weights(derivative, rng), derivative.x
        direction = random_weights(rng, x.size) * x.size**0.5
        for variable in derivative.variables:
            direction[variable.span] *= typical_size(x[variable.span])
        slope = direction @ _gradient(derivative, x, weights)
        along = lambda point: weights[None] @ derivative.change(point)
        change = np.array([along(x + h * direction)[0] for h in sizes])
        noise = noise_level(along, x, direction, derivative.value_eps, exact=False)[0]
        noise = max(noise, derivative.value_eps * np.abs(weights * derivative.value).max())
        eps = max(derivative.value_eps, derivative.claim_eps)

        remainder = np.abs(change - sizes * slope)
        rates = np.concatenate([[np.nan], np.diff(np.log(remainder)) / np.diff(np.log(sizes))])
        clear = remainder > 30 * noise + 1e3 * eps * np.abs(change)
    last = rates[1:][clear[1:] & clear[:-1]][-2:]
    if not clear.any() and np.any(np.abs(change) > 1e5 * noise):
        verdict, order = "pass", np.inf
    elif len(last) == 2 and abs(last[0] - last[1]) < 0.3:
        order = float(last.mean())
        verdict = "pass" if last.min() > 1.85 else "fail" if abs(order - 1) < 0.2 else "inconclusive"
    else:
        verdict, order = "inconclusive", np.nan
    columns = zip(sizes.tolist(), np.abs(change).tolist(), remainder.tolist(), rates.tolist())
    rows = [dict(zip(("step", "change", "remainder", "order"), values)) for values in columns]
    return TaylorTest(verdict, order, rows, float(noise))


def _output_weights(derivative: Derivative, rng: np.random.Generator) -> np.ndarray:
    """How the outputs are combined into one number, once f is known to be fit for differencing."""
    try:
        require_finite(derivative)
        require_repeatable(derivative, 2)
    except Undecidable as error:
        raise ValueError(str(error)) from None
    if not derivative.x.size or not derivative.value.size:
        raise ValueError("The inputs or the result of f are empty, so there is nothing to measure.")
    return np.ones(1) if derivative.value.size == 1 else random_weights(rng, derivative.value.size)


def _gradient(derivative: Derivative, point: np.ndarray, weights: np.ndarray) -> np.ndarray:
    try:
        gradient = derivative.pull(point, weights[None])[0]
    except MalformedGradient as error:
        raise ValueError(str(error)) from None
    if not np.isfinite(gradient).all():
        raise ValueError("The gradient is not finite here; gradcheck will name the element.")
    return gradient


def _checked_steps(steps: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    sizes = default if steps is None else np.unique(np.asarray(steps, float))
    if not sizes.size or not np.all((sizes > 0) & (sizes < np.inf)):
        raise ValueError(f"Got steps={steps!r}; expected positive numbers.")
    return sizes
