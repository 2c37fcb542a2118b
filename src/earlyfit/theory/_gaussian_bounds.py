"""Bounds and rates under the Gaussian logistic model.

Wu, Bartlett, Telgarsky and Yu, arXiv 2502.13283.
"""

import math
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_scalar

from earlyfit._gradient_path import GradientPath
from earlyfit._ridge_path import RidgePath
from earlyfit._typing import Array
from earlyfit.theory._gaussian_model import GaussianLogisticModel, Weights
from earlyfit.theory._inequalities import Check, at_most, require

_QUADRATURE_ERROR = 1e-12


class RiskRate(NamedTuple):
    """The two terms of the risk bound, each without its unknown constant."""

    estimation: float
    approximation: float


def check_error_chain(model: GaussianLogisticModel, path: Weights) -> Check:
    """Check that a small excess risk forces calibration, and calibration a small excess error.

    Any weights will do whose score is not constant. A ridge path has the times 1/λ, and bare
    weights are numbered from 0. The sides are squared, since a root would amplify their rounding.

    Returns
    -------
    Check
        "error by calibration": ``excess error² ≤ 4 calibration error``.
        "calibration by risk": ``4 calibration error ≤ 2 excess risk``.
    """
    times, w = _timed(path)
    require(
        (model.variance(w) > 0).all(),
        "the score has a positive variance",
        "A score of zero is always an error: leave out time 0.",
    )
    sides = model.excess_error(w) ** 2, 4 * model.calibration_error(w), 2 * model.excess_risk(w)
    allowance = {"relative": _QUADRATURE_ERROR, "absolute": _QUADRATURE_ERROR}
    return Check(
        {
            "error by calibration": at_most(times, sides[0], sides[1], **allowance),
            "calibration by risk": at_most(times, sides[1], sides[2], **allowance),
        }
    )


def check_approximation(model: GaussianLogisticModel, path: Weights) -> Check:
    """Check "approximation": ``excess risk ≤ (w - w*)'Σ(w - w*) / 8``, for any weights."""
    times, w = _timed(path)
    excess, bound = model.excess_risk(w), model.variance(w - model.w_star) / 8
    allowance = {"relative": _QUADRATURE_ERROR, "absolute": _QUADRATURE_ERROR}
    return Check({"approximation": at_most(times, excess, bound, **allowance)})


def row_size_bound(model: GaussianLogisticModel, n: int, delta: float = 0.05) -> float:
    """Return a bound on ``max(1, mean |x|²)`` over n rows that fails with chance ``delta`` at most.

    It is ``3(1 + tr Σ + λ_max ln(1/δ) / n)``.
    """
    _check_sample(n, delta)
    return float(3 * (1 + model.spectrum.sum() - model.spectrum.max() * math.log(delta) / n))


def uniform_deviation_rate(
    model: GaussianLogisticModel, n: int, radius: float, delta: float = 0.05
) -> float:
    """Return how the largest gap between training and true risk scales, over ``|w| ≤ radius``.

    It is ``radius √((1 + tr Σ) ln(n/δ) ln(1/δ) / n)``. The theorem multiplies this by an unknown
    constant, so it is a rate and no guarantee.
    """
    _check_sample(n, delta)
    check_scalar(radius, "radius", Real, min_val=0)
    logs = math.log(n / delta) * -math.log(delta)
    return radius * math.sqrt((1 + model.spectrum.sum()) * logs / n)


def risk_rate(model: GaussianLogisticModel, n: int, k: int, delta: float = 0.05) -> RiskRate:
    """Return how the excess risk at the oracle stop scales.

    The terms are ``√(max(1, tr Σ |head|²) / n) ln(n/δ)`` and ``tail'Σ tail``. The theorem
    multiplies their sum by an unknown constant, so it is a rate and no guarantee.
    """
    _check_sample(n, delta)
    size = max(1, model.spectrum.sum() * np.square(model.head(k)).sum())
    return RiskRate(math.sqrt(size / n) * math.log(n / delta), float(model.variance(model.tail(k))))


def _check_sample(n: int, delta: float) -> None:
    check_scalar(n, "n", Integral, min_val=1)
    check_scalar(delta, "delta", Real, min_val=0, max_val=1, include_boundaries="neither")


def _timed(path: Weights) -> tuple[Array, Array]:
    if isinstance(path, GradientPath):
        return path.times, path.coef
    if isinstance(path, RidgePath):
        return 1 / path.penalties, path.coef
    w = np.atleast_2d(path)
    return np.arange(len(w)), w
