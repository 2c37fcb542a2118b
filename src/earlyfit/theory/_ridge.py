"""Descent beside the ridge path. Wu, Bartlett, Telgarsky and Yu, arXiv 2502.13283."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline
from scipy.optimize import minimize_scalar

from earlyfit._gradient_path import GradientPath
from earlyfit._ridge_path import ridge_path
from earlyfit._typing import Array, Matrix
from earlyfit.theory._inequalities import Check, at_most, require
from earlyfit.theory._training import Training, moved, norms, require_descent, require_zero_start

_SPACING = 0.25  # in ln λ
_WINDOW = np.arange(-32, 9)  # of spacings about 1/τ: the best λ falls like 1/(τ ln τ)


class NearestRidge(NamedTuple):
    """At each of the ``times``, the penalty whose solution is nearest, and how near."""

    times: Array
    penalties: Array
    distances: Array


def check_ridge_comparison(X: Matrix, y: ArrayLike, path: GradientPath) -> Check:
    """Check that the point w at time τ is near the ridge solution u at penalty 1/τ.

    The path starts at zero. It is the flow, or ``method="gd"`` with a step of at most 1/β.

    Returns
    -------
    Check
        "distance": ``|w - u| ≤ |w|/√2``. "angle": ``1/√2 ≤ cos(w, u)``.
        "norm from below" and "norm from above": ``2 - √2 ≤ |w|/|u| ≤ 2 + √2``.
    """
    Training.behind(path, X, y)
    require_descent(X, y, path)
    require_zero_start(path)
    times, w = moved(path)
    length, root = norms(w), np.sqrt(2)
    require(length.all(), "the path leaves zero", "Zero already minimises this loss.")
    u = _solutions(X, y, path, 1 / times)
    cosine = np.vecdot(w.reshape(u.shape), u) / (length * norms(u))
    return Check(
        {
            "distance": at_most(times, norms(w.reshape(u.shape) - u), length / root),
            "angle": at_most(times, 1 / root, cosine),
            "norm from below": at_most(times, 2 - root, length / norms(u)),
            "norm from above": at_most(times, length / norms(u), 2 + root),
        }
    )


def nearest_ridge(X: Matrix, y: ArrayLike, path: GradientPath) -> NearestRidge:
    """Measure the distance from each point of a path to the ridge path of the same loss.

    Penalties from ``e⁻⁸/τ`` to ``e²/τ`` are searched, along a spline through 41 solutions. Times
    share the solutions that they have in common.
    """
    Training.behind(path, X, y)
    times, w = moved(path)
    windows = np.round(-np.log(times) / _SPACING)[:, None] + _WINDOW
    knots = np.unique(windows)
    solutions = _solutions(X, y, path, np.exp(knots * _SPACING))
    found = [
        _nearest(point.ravel(), window, solutions[knots.searchsorted(window)])
        for point, window in zip(w, windows, strict=True)
    ]
    best, distances = np.transpose(found)
    return NearestRidge(times, np.exp(best * _SPACING), distances)


def _nearest(point: Array, knots: Array, solutions: Array) -> tuple[float, float]:
    gap = make_interp_spline(knots, solutions - point, k=5)
    best = knots[norms(solutions - point).argmin()]
    found = minimize_scalar(
        lambda shift: np.square(gap(best + shift)).sum(),
        bounds=(max(-1, knots[0] - best), min(1, knots[-1] - best)),
        options={"xatol": 1e-9},
    )
    return best + found.x, np.sqrt(found.fun)


def _solutions(X: Matrix, y: ArrayLike, path: GradientPath, penalties: Array) -> Array:
    ridge = ridge_path(
        X, y, penalties=penalties, loss=path.objective, sample_weight=path.sample_weight
    )
    return ridge.coef.reshape(len(penalties), -1).astype(np.float64)
