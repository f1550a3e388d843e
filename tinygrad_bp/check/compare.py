"""What to measure: every element of a small Jacobian, or random directions through a large one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .derivatives import Derivative
from .differences import EPS, Line, Subject, noise_level
from .function import Variable
from .judge import AGREES, REASONS, WRONG, Findings, judge

MAX_ELEMENTS = 500
MAX_OUTPUTS = 128  # each costs a backward pass, so more are combined at random
DIRECTIONS = 2  # for each band of an input or of the outputs
SAMPLE = 12  # elements looked at in a wrong input, to find the pattern

_EPS32 = float(np.finfo(np.float32).eps)


class Undecidable(Exception):
    """No difference can be taken here."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NonFiniteGradient(Exception):
    pass


def label(name: str, index: Sequence[int] | None) -> str:
    return f"{name}{list(index)}" if index else name


def locate(variables: Sequence[Variable], position: int) -> Variable:
    return next(variable for variable in variables if position < variable.span.stop)


def element_name(variables: Sequence[Variable], position: int) -> str:
    variable = locate(variables, position)
    return label(variable.name, variable.index_of(position))


def typical_size(values: np.ndarray) -> float:
    """The median magnitude of the nonzero values; 1 if there are none."""
    sizes = np.sort(np.abs(values[values != 0]))
    return max(float(sizes[len(sizes) // 2]), 1e-290) if len(sizes) else 1.0


def bands(values: np.ndarray, count: int) -> np.ndarray:
    """Number the values by size, in bands 1,000 times apart, so that the large do not drown the small."""
    sizes = np.abs(values)
    below_top = np.log10(sizes.max() / sizes) // 3
    return np.where(sizes == 0, count, np.minimum(np.nan_to_num(below_top), count - 1)).astype(int)


def random_weights(rng: np.random.Generator, count: int) -> np.ndarray:
    """A random unit vector with no weight near 0, so that every element is felt."""
    weights = rng.uniform(-1, 1, count)
    weights += np.copysign(0.5, weights)
    return weights / np.sqrt(weights @ weights)


def require_repeatable(derivative: Derivative, calls: int) -> None:
    for _ in range(calls):
        difference = derivative.change(derivative.x)
        if np.any(difference != 0):
            raise Undecidable(
                "randomness",
                f"Two calls of f at the same point differ by {np.abs(difference).max():.2g}. Seed its random "
                "numbers inside f, or call model.eval() to turn dropout off.",
            )


def require_finite(derivative: Derivative) -> None:
    for what, variables, values in (
        ("", derivative.variables, derivative.x),
        ("f is not finite here: ", derivative.outputs, derivative.value),
    ):
        if not np.isfinite(values).all():
            position = int(np.argmin(np.isfinite(values)))
            message = f"{what}{element_name(variables, position)} is {values[position]}."
            raise Undecidable("not finite", f"{message} Choose a point inside the domain.")


@dataclass
class Comparison:
    """The claimed and measured slopes of one derivative."""

    derivative: Derivative
    rng: np.random.Generator
    max_elements: int = MAX_ELEMENTS
    mixing: np.ndarray | None = None  # random combinations of the outputs, if they are not taken one by one
    findings: list[tuple[Findings, np.ndarray]] = field(default_factory=list)  # with each line's variable

    def run(self) -> Comparison:
        derivative = self.derivative
        self.by_element = derivative.x.size <= self.max_elements
        if not derivative.x.size or not derivative.value.size:
            return self
        outputs = derivative.value.size
        if self.mixing is None and outputs > (MAX_OUTPUTS if self.by_element else DIRECTIONS):
            self.mixing = self.combinations()
        self.cotangents = np.eye(outputs) if self.mixing is None else self.mixing
        self.typical = [typical_size(derivative.x[variable.span]) for variable in derivative.variables]
        self.jacobian = (
            derivative.pull(derivative.x, self.cotangents) if derivative.mode == "reverse" else None
        )
        if self.jacobian is not None and not np.isfinite(self.jacobian).all():
            row, position = np.argwhere(~np.isfinite(self.jacobian))[0]
            name = element_name(derivative.variables, position)
            raise NonFiniteGradient(
                f"The gradient of {name} is {self.jacobian[row, position]}, though f is finite."
            )
        self.subject = self.make_subject()
        if self.by_element:
            self.check_elements(
                [(i, range(v.span.start, v.span.stop)) for i, v in enumerate(derivative.variables)]
            )
        else:
            self.check_directions()
        return self

    def combinations(self) -> np.ndarray:
        band = bands(self.derivative.value, 4)
        rows = np.repeat(band == np.unique(band)[:, None], DIRECTIONS, axis=0).astype(float)
        for row in rows:
            row[row != 0] = random_weights(self.rng, int(np.count_nonzero(row)))
        return rows

    def make_subject(self) -> Subject:
        derivative, mixing, x = self.derivative, self.mixing, self.derivative.x
        change = derivative.change if mixing is None else lambda point: mixing @ derivative.change(point)
        sizes = np.abs(derivative.value)
        if mixing is not None:
            sizes = np.hypot.reduce(mixing * sizes, axis=1)

        scale = np.repeat(self.typical, [v.span.stop - v.span.start for v in derivative.variables])
        direction = np.where(x == 0, scale, x) * random_weights(self.rng, x.size) * x.size**0.5
        noise = noise_level(change, x, direction, derivative.value_eps, exact=self.by_element)
        eps = derivative.value_eps
        if np.all(derivative.value.astype(np.float32) == derivative.value) and np.any(
            (noise > 1e-9 * sizes) & (noise < 1e-3 * sizes)
        ):
            eps = max(eps, _EPS32)  # float32 in all but name, as from loss.item()
        claim_eps = max(eps, derivative.claim_eps)
        least = np.maximum(eps * sizes / 2, np.where(sizes > 0, 5e-324, 0))
        return Subject(x, change, self.claim, np.maximum(noise, least), least, claim_eps, claim_eps > EPS)

    def claim(self, point: np.ndarray, lines: Sequence[Line], outputs: slice) -> np.ndarray:
        derivative, cotangents = self.derivative, self.cotangents[outputs]
        try:
            if self.jacobian is None:
                columns = np.array([derivative.push(point, line.vector(point)) for line in lines])
                if point is derivative.x and not np.isfinite(columns).all():
                    raise NonFiniteGradient(
                        "Forward mode gives a slope that is not finite, though f is finite."
                    )
                return columns @ cotangents.T
            rows = self.jacobian[outputs] if point is derivative.x else derivative.pull(point, cotangents)
        except Exception:
            if point is derivative.x:
                raise
            return np.full((len(lines), len(cotangents)), np.nan)  # outside the gradient's domain
        if lines[0].is_element:
            return rows.T[np.array([line.where for line in lines])]
        return np.array([rows[:, line.where] @ line.direction for line in lines])

    def check_elements(self, chosen: Sequence[tuple[int, Sequence[int]]]) -> None:
        """Judge some elements of some variables, given by number and position."""
        lines, owners = [], []
        for number, positions in chosen:
            typical = self.typical[number]
            for position in positions:
                size = abs(self.derivative.x.item(position))
                reach = max(size, typical)
                finest = max(8 * EPS * size if size else 1e-30 * typical, 1e-305)
                lines.append(Line(position, 1.0, size if size > 1e-290 else typical, reach, finest))
                owners.append(number)
        numbers = np.array(owners)
        self.findings.append((judge(self.subject, lines, numbers, None, self.rng), numbers))

    def direction(self, positions: np.ndarray) -> Line:
        size = typical_size(self.derivative.x[positions]) * len(positions) ** 0.5
        return Line(positions, random_weights(self.rng, len(positions)), size, size, 50 * EPS * size)

    def check_directions(self) -> None:
        lines, owners = [], []
        for number, variable in enumerate(self.derivative.variables):
            span = variable.span
            if span.stop == span.start:
                continue
            band = bands(self.derivative.x[span], 5)
            if self.jacobian is not None:
                band = 10 * band + bands(np.abs(self.jacobian[:, span]).max(0), 3)
            for each in np.unique(band):
                lines += [
                    self.direction(span.start + np.flatnonzero(band == each)) for _ in range(DIRECTIONS)
                ]
                owners += [number] * DIRECTIONS
        numbers = np.array(owners)
        found = judge(self.subject, lines, numbers, np.arange(len(lines)) // DIRECTIONS, self.rng)
        self.findings.append((found, numbers))

        error = np.where(found.status == WRONG, np.abs(found.claim - found.measured), 0).max(1)
        if error.any():
            worst = int(np.argmax(error * np.sqrt([np.size(line.where) for line in lines])))
            suspects = np.asarray(lines[worst].where)
            sample = self.rng.choice(suspects, min(SAMPLE, len(suspects)), replace=False)
            self.check_elements([(owners[worst], np.union1d(self.narrowed(suspects), sample).tolist())])

    def narrowed(self, suspects: np.ndarray) -> np.ndarray:
        """Halve the suspects until a few are left, each time keeping the half that disagrees more."""
        together = np.zeros(2, int)
        while len(suspects) > 4:
            halves = np.array_split(suspects, 2)
            found = judge(
                self.subject, [self.direction(half) for half in halves], together, together, self.rng
            )
            distance = np.nan_to_num(
                np.abs(found.claim - found.measured) - 3 * found.bar - found.slack, nan=-np.inf
            )
            suspects = halves[int(distance.max(1).argmax())]
        return suspects

    def ignores_linearity(self) -> np.ndarray | None:
        """Cotangents for which a reverse rule is not the sum of its rows, as when it forgets to use g."""
        derivative = self.derivative
        if not self.findings or self.jacobian is None or getattr(derivative, "grad", None) is not None:
            return None
        weights = 1.7 * random_weights(self.rng, len(self.jacobian)) * np.array([[1], [-1]])
        cotangents = weights @ self.cotangents
        difference = np.abs(derivative.pull(derivative.x, cotangents) - weights @ self.jacobian)
        allowed = 1e4 * self.subject.claim_eps * np.abs(self.jacobian).sum(0)
        return None if np.all(difference <= allowed) else cotangents

    # What was found

    @property
    def worst_status(self) -> int:
        """WRONG if anything is; else the most telling way of being unresolved; else AGREES."""
        present = {int(status) for found, _ in self.findings for status in np.unique(found.status)}
        return WRONG if WRONG in present else max(present, default=AGREES)

    def row(self, found: Findings, owners: np.ndarray, k: int, output: int) -> dict[str, Any]:
        variable, line, status = self.derivative.variables[owners[k]], found.lines[k], found.status[k, output]
        if self.mixing is not None:
            of = f"output combination {output}"
        else:
            of = element_name(self.derivative.outputs, output)
        return {
            "input": variable.name,
            "index": variable.index_of(int(line.where)) if line.is_element else None,
            "elements": np.size(line.where),
            "output": of,
            "analytic": float(found.claim[k, output]),
            "measured": float(found.measured[k, output]),
            "error_bar": float(found.bar[k, output]),
            "status": {AGREES: "agrees", WRONG: "wrong"}.get(status, "unresolved"),
            "reason": REASONS.get(status),
        }

    def rows(self) -> list[dict[str, Any]]:
        return [
            self.row(*pair, *entry) for pair in self.findings for entry in np.ndindex(pair[0].status.shape)
        ]

    def worst(self) -> tuple[Findings, np.ndarray, int, int] | None:
        """The entry that decided the verdict, an element for preference."""
        status = self.worst_status
        for found, owners in reversed(self.findings):
            if (found.status == status).any():
                badness = found.excess
                if status == WRONG:  # of the clearly wrong, the largest error
                    clear = badness >= min(100, badness[found.status == WRONG].max())
                    badness = np.abs(found.claim - found.measured) * clear
                k, output = np.unravel_index(
                    np.where(found.status == status, badness, -1).argmax(), badness.shape
                )
                return found, owners, int(k), int(output)
        return None

    def count(self, *statuses: int) -> int:
        return sum(int(np.isin(found.status, statuses).sum()) for found, _ in self.findings)

    def coverage(self) -> str:
        derivative = self.derivative
        n, m = derivative.x.size, derivative.value.size
        parts = [f"{n:,} element{'s' * (n != 1)}"]
        if self.by_element or not self.findings:
            parts[0] += ", one by one" * (n > 1)
        else:
            parts[0] += f", along {len(self.findings[0][0].lines)} random directions"
            parts += [f"then {len(later.lines)} of them one by one" for later, _ in self.findings[1:]]
        if m > 1:
            parts.append(
                f"{m:,} outputs"
                + ("" if self.mixing is None else f" in {len(self.mixing)} random combinations")
            )
        if getattr(derivative, "summed", False):
            parts.append("for the sum of the outputs")
        if self.findings and self.subject.low_precision:
            parts.append("in " + ("float32" if self.subject.claim_eps < 1e-6 else "float16"))
        if (
            self.findings
            and self.worst_status == AGREES
            and (self.subject.low_precision or not self.by_element)
        ):
            found, owners = self.findings[0]
            shares = [
                np.max((found.bar + found.slack)[mine]) / np.abs(found.claim[mine]).max()
                for mine in owners == np.unique(owners)[:, None]
            ]
            if widest := max((share for share in shares if share < 0.01), default=0):  # the rest are zeros
                parts.append(f"to {widest:.0e} of each input's steepest slope")
        if derivative.function.held:
            parts.append(f"{', '.join(derivative.function.held)} held constant")
        return "; ".join(parts)
