"""The linear model r + J s of some residuals, and the damped steps that shorten it."""

from functools import cached_property
from typing import Any

import numpy as np


def column_lengths(J: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", J, J))


class Linearised:
    """Solves (J^T J + mu D^2) s = -J^T r for any damping mu, where D = diag(`scale`), or I."""

    def __init__(self, J: np.ndarray, r: np.ndarray, scale: np.ndarray | None = None) -> None:
        self.scale = 1.0 if scale is None else np.where(scale == 0, 1.0, scale)  # 0 if a column is empty
        self.J = J if scale is None else J / self.scale
        self.r = r
        self.tall = len(J) >= J.shape[1]

    @cached_property
    def gram(self) -> np.ndarray:
        """J^T J or J J^T, whichever is smaller."""
        return self.J.T @ self.J if self.tall else self.J @ self.J.T

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.r @ self.J

    def damped_step(self, mu: float) -> np.ndarray:
        # The normal equations are ten times quicker than an SVD, but square J's condition number. The trace
        # over mu bounds that of the damped matrix, so here they keep at least five digits.
        if self.gram.trace() < 1e11 * mu:
            damped = self.gram.copy()
            damped.flat[:: len(damped) + 1] += mu
            if self.tall:
                return -np.linalg.solve(damped, self.gradient) / self.scale
            return -(np.linalg.solve(damped, self.r) @ self.J) / self.scale
        sigma, projected, directions = self.spectrum
        return -(sigma * projected / (sigma * sigma + mu)) @ directions

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With J / scale = U diag(sigma) V^T: sigma, U^T r and V^T / scale, less what is only rounding."""
        J, r = self.J, self.r
        if len(J) > 4 * J.shape[1] > 32:  # a QR factorisation shortens both, and U is never formed
            R: Any = np.linalg.qr(np.column_stack([J, r]), mode="r")
            J, r = R[:-1, :-1], R[:-1, -1]
        U, sigma, Vt = np.linalg.svd(J, full_matrices=False)
        kept = sigma > np.finfo(float).eps * sigma[0]
        return sigma[kept], (r @ U)[kept], Vt[kept] / self.scale
