"""Which interpolator of a linear system descent picks, and how good the shortest one is."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lstsq, orth
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_X_y

from earlyfit._estimators.min_norm import MinNormRegressor
from earlyfit._typing import Array
from earlyfit.theory._inequalities import require

_TOLERANCE = 1e-11
_SHRINKAGE = 1.0  # in ln α², between the problems that lead down to a small α
_MOST_NEWTON_STEPS = 200


def double_descent(
    n_samples: ArrayLike, n_features: ArrayLike, *, signal: float = 1.0, noise: float = 1.0
) -> Array:
    """Return ``E|X⁺y - w*|²`` for standard normal rows and ``y = x'w* + noise``.

    ``signal`` is ``|w*|`` and ``noise`` a standard deviation. Add its square for the test error.
    With any noise the result is infinite where the sizes are within 1 of each other.
    Hastie, Montanari, Rosset and Tibshirani, arXiv 1903.08560.

    Examples
    --------
    >>> double_descent(11, [5, 11, 22]).tolist()
    [1.0, inf, 1.6]
    """
    n, d = _positive(n_samples, "n_samples"), _positive(n_features, "n_features")
    if (n % 1).any() or (d % 1).any():
        raise ValueError("The sizes must be whole numbers. For a ratio, use double_descent_limit.")
    return _bias_and_variance(n, d, np.maximum(np.abs(d - n) - 1, 0), signal, noise)


def double_descent_limit(ratio: ArrayLike, *, signal: float = 1.0, noise: float = 1.0) -> Array:
    """Return the limit of `double_descent` as both sizes grow, at ``n_features / n_samples``."""
    d = _positive(ratio, "ratio")
    return _bias_and_variance(np.ones_like(d), d, np.abs(d - 1), signal, noise)


def _bias_and_variance(n: Array, d: Array, room: Array, signal: float, noise: float) -> Array:
    check_scalar(signal, "signal", Real, min_val=0)
    check_scalar(noise, "noise", Real, min_val=0)
    with np.errstate(divide="ignore"):
        variance = noise**2 * np.minimum(n, d) / room if noise else 0
    return signal**2 * np.maximum(1 - n / d, 0) + variance


def lazy_to_rich_penalty(coef: ArrayLike, scale: float) -> Array:
    """Return ``Σ Q(coef / α²)`` over the last axis, for ``Q(z) = 2 - √(4 + z²) + z asinh(z/2)``."""
    z = np.asarray(coef, np.float64) / _positive(scale, "scale") ** 2
    return (z * (np.arcsinh(z / 2) - z / (2 + np.hypot(2, z)))).sum(axis=-1)


def lazy_to_rich_limit(X: ArrayLike, y: ArrayLike, scale: float) -> Array:
    """Return where the flow on ``|X(u² - v²) - y|²`` ends, from ``u = v = α``, the ``scale``.

    This is the solution b of ``Xb = y`` with the least `lazy_to_rich_penalty`: the one of the form
    ``2α² sinh(X'μ)``. It tends to X⁺y as α grows, and to the least l1 norm as α shrinks. X is
    dense. Woodworth et al., COLT 2020.

    Examples
    --------
    >>> lazy_to_rich_limit([[1, 2]], [1], scale=0.1).round(4).tolist()
    [0.0669, 0.4666]
    """
    rows, targets = check_X_y(X, y, dtype="f8", y_numeric=True)
    check_scalar(scale, "scale", Real, min_val=1e-100, max_val=1e100)
    shortest = MinNormRegressor().fit(rows, targets).coef_
    require(
        np.linalg.norm(rows @ shortest - targets) <= 1e-8 * np.linalg.norm(targets),
        "Xb = y has a solution",
        "Use more features than rows.",
    )
    if not shortest.any():
        return shortest
    basis, size = orth(rows.T), np.abs(shortest).max()
    goal, last = basis.T @ shortest / size, np.log(2 * scale**2 / size)
    dual, previous = np.zeros_like(goal), None
    for level in [*np.arange(0, last, -_SHRINKAGE), last]:
        if previous is not None and previous < -2:
            # The large entries of b barely move, so their exponents grow as the level falls.
            dual *= level / previous
        dual, previous = _solve_sinh(basis, goal, np.exp(level), dual), level
    return 2 * scale**2 * np.sinh(basis @ dual)


def _solve_sinh(basis: Array, goal: Array, height: float, dual: Array) -> Array:
    """Solve ``basis' (height sinh(basis μ)) = goal`` by Newton's method, from μ = ``dual``."""
    for _ in range(_MOST_NEWTON_STEPS):
        exponents = basis @ dual
        residual = goal - basis.T @ (height * np.sinh(exponents))
        if np.linalg.norm(residual) <= _TOLERANCE * np.linalg.norm(goal):
            return dual
        hessian = basis.T * (height * np.cosh(exponents)) @ basis
        # Without this floor, rounding would send μ far along directions that b does not feel.
        hessian += 1e-14 * hessian.trace() * np.eye(len(dual))
        step = lstsq(hessian, residual, lapack_driver="gelsy")[0]
        # Curvature grows by at most e^reach along the step, so this length is sure to descend.
        reach = np.abs(basis @ step).max()
        dual = dual + step * (np.log1p(reach) / reach)
    raise ValueError("The limit was not found to working precision. Use a larger scale.")


def _positive(values: ArrayLike, name: str) -> Array:
    array = np.asarray(values, np.float64)
    if not (np.isfinite(array) & (array > 0)).all():
        raise ValueError(f"{name} must be positive and finite.")
    return array
