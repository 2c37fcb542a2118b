"""Risk, error and calibration of a linear score under the Gaussian logistic model.

They depend only on ``a = w'Σw``, ``b = w'Σw*`` and ``c = w*'Σw*``. A logistic variable is N(0, 4K²)
with K Kolmogorov-distributed, so each Gaussian integral closes and leaves a smooth average over K.
Unlike Gauss-Hermite quadrature, this stays accurate to about 1e-13 however long w grows.
"""

import numpy as np

from earlyfit._typing import Array


def _kolmogorov_mixture() -> tuple[Array, Array]:
    """Return the variances 4K² and their weights, by the trapezium rule in ln K."""
    nodes, j = np.geomspace(0.17, 5, 64), np.arange(1, 41)[:, None]
    density = ((-1) ** (j - 1) * j**2 * np.exp(-2 * j**2 * nodes**2)).sum(axis=0)
    weights = nodes**2 * density
    return 4 * nodes**2, weights / weights.sum()


_VARIANCES, _WEIGHTS = _kolmogorov_mixture()


def mean_slope(variance: Array | float) -> Array:
    """Return ``E σ'(U)`` for U normal with this variance."""
    return 1 / np.sqrt(2 * np.pi * np.add.outer(variance, _VARIANCES)) @ _WEIGHTS


def risk(a: Array, b: Array, c: float) -> Array:
    """Return the expected logistic loss."""
    return np.sqrt(np.add.outer(a, _VARIANCES) / (2 * np.pi)) @ _WEIGHTS - b * mean_slope(c)


def risk_slope(a: Array, b: Array, c: float) -> Array:
    """Return the limit of ``risk(sw) / s`` as s grows."""
    return np.sqrt(a / (2 * np.pi)) - b * mean_slope(c)


def error(a: Array, b: Array, c: float) -> Array:
    """Return the chance of a wrong sign. A score of zero is wrong."""
    return np.where(a > 0, _disagreement(a, b, c, 0.0), 1.0)[()]


def calibration_error(a: Array, b: Array, c: float) -> Array:
    """Return the mean squared distance from the true probability."""
    mixed = sum(p * _disagreement(a, b, c, v) for p, v in zip(_WEIGHTS, _VARIANCES, strict=True))
    return np.maximum(mixed - mean_slope(a) - mean_slope(c), 0)


def _disagreement(a: Array, b: Array, c: float, noise: float) -> Array:
    """Return the chance that the label and the score, plus normal noise, differ in sign."""
    determinant = np.maximum(a * c - b**2, 0) + c * noise
    spread = np.sqrt(determinant[..., None] + np.multiply.outer(a + noise, _VARIANCES))
    return np.arctan2(spread, b[..., None]) @ _WEIGHTS / np.pi
