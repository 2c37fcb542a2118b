"""The bare path of l2-regularised solutions: no intercept, scaling, folds or temperature."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, StrOptions, validate_params

from earlyfit._core.losses import Squared
from earlyfit._solvers.path_problem import LOSSES, PathProblem, PathRun
from earlyfit._solvers.ridge import CholeskyNewton, ConjugateNewton, StalledError
from earlyfit._solvers.row_space import LARGEST_RANK, RowSpaceRun
from earlyfit._typing import Array, Matrix

_QUICK_RANK = 1024  # past this, conjugate gradients are worth trying before a factorisation


@dataclass(frozen=True)
class RidgePath:
    """Regularised solutions: ``coef[i]`` and ``loss[i]`` are at ``penalties[i]``.

    ``loss`` is f alone, without the penalty.
    """

    penalties: Array
    coef: Array
    loss: Array


@validate_params(
    {
        "X": ["array-like", "sparse matrix"],
        "y": ["array-like"],
        "loss": [StrOptions(set(LOSSES))],
        "tol": [Interval(Real, 1e-13, 1e-2, closed="both")],
    },
    prefer_skip_nested_validation=True,
)
def ridge_path(
    X: Matrix,
    y: ArrayLike,
    *,
    penalties: ArrayLike,
    loss: str = "logistic",
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-8,
) -> RidgePath:
    """Return the minimiser of ``f(u) + λ|u|²/2`` at each of the penalties λ.

    Parameters
    ----------
    X, y, loss, sample_weight
        They define f as in `gradient_path`, whose point at time τ is near that at λ = 1/τ.
    penalties : array of shape (n_penalties,)
        Positive, in any order.
    tol : float, default=1e-8
        Newton's method ends with a step this small beside the solution.

    Returns
    -------
    RidgePath
        With ``coef`` of shape (n_penalties, n_features), or (n_penalties, n_targets, n_features).

    Examples
    --------
    >>> path = ridge_path([[1.0], [-1.0]], [2.0, -2.0], loss="squared", penalties=[1, 3])
    >>> path.coef.round(12).tolist()
    [[1.0], [0.5]]
    """
    problem = PathProblem.checked(X, y, loss, sample_weight)
    asked = check_array(
        np.atleast_1d(penalties), ensure_2d=False, dtype="f8", copy=True, input_name="penalties"
    )
    if asked.ndim != 1 or asked.min() <= 0:
        raise ValueError(
            "penalties must be a list of positive numbers. For the limit at zero, use "
            "MinNormRegressor or MaxMarginClassifier."
        )
    negated, order = np.unique(-asked, return_inverse=True)
    coef, losses = _solve(problem, -negated, tol)
    return RidgePath(penalties=asked, coef=coef[order], loss=losses[order])


def _solve(problem: PathProblem, penalties: Array, tol: float) -> tuple[Array, Array]:
    """Return the coefficients and losses at falling penalties, by the route that suits X's size."""
    rank = min(problem.X.shape)
    if rank > _QUICK_RANK:
        newton = ConjugateNewton(problem, tol)
        try:
            return _collect(newton.run, newton.solutions(penalties / newton.run.design.time_unit))
        except StalledError:
            if rank > LARGEST_RANK:
                raise
    run = RowSpaceRun(problem)
    penalties = penalties / run.design.time_unit
    if problem.loss is Squared:
        return _collect(run, (_closed_form(run, penalty) for penalty in penalties))
    return _collect(run, CholeskyNewton(run, tol).solutions(penalties))


def _closed_form(run: RowSpaceRun, penalty: float) -> Array:
    return run.filtered(lambda curvatures: 1 / (curvatures + penalty))


def _collect(run: PathRun, solutions: Iterable[Array]) -> tuple[Array, Array]:
    points = list(solutions)
    losses = np.concatenate([run.survey(parameters).loss for parameters in points])
    return run.coefficients(np.concatenate(points)), losses
