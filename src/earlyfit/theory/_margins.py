"""How fast three methods reach the maximum margin, and which rows support it.

Z holds the n rows times their labels, γ is the hard margin, ``m(w) = min Zw / |w|`` and
``q(w) = softmax(-Zw)``. The three checks need separable rows no longer than 1, with no weights, and
a path on the exponential loss S from zero.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import softmax

from earlyfit._estimators.max_margin import MaxMarginClassifier, NotSeparableWarning
from earlyfit._gradient_path import GradientPath
from earlyfit._solvers.path_problem import PathProblem
from earlyfit._solvers.row_space import RowSpaceRun
from earlyfit._typing import Array, Matrix
from earlyfit.theory._inequalities import SOLVER_ERROR, Check, at_most, require
from earlyfit.theory._training import (
    Training,
    moved,
    norms,
    require_method,
    require_step,
    require_zero_start,
)

# A row on the margin that does not support it can keep a multiplier of the solver's error.
_LEAST_PULL = 1e-6


@dataclass(frozen=True)
class SupportVectorCondition:
    """True if the rows ``support`` span as much as all the rows do: ``support_rank == rank``."""

    support: Array
    support_rank: int
    rank: int

    def __bool__(self) -> bool:
        return self.support_rank == self.rank


class _MarginPath:
    """A path that meets the hypotheses of the margin rates, at its times after 0."""

    def __init__(self, X: Matrix, y: ArrayLike, path: GradientPath, method: str) -> None:
        self.training = Training.behind(path, X, y)
        require_method(path, (method,), "exponential")
        require_zero_start(path)
        weights = self.training.problem.weights
        require((weights == 1).all(), "the rows have no weights", "Leave out sample_weight.")
        longest = np.sqrt(self.training.squared_row_norms().max())
        require(longest <= 1 + 1e-6, "no row is longer than 1", f"Divide X by {longest:.8g}.")
        self.times, self.w = moved(path)
        self.n, self.Z = len(weights), self.training.signed_rows()
        self.gamma = _hard_margin(self.Z).margin_
        self.scores, self.norm = (self.Z @ self.w.T).T, norms(self.w)
        self.margin = self.scores.min(axis=1) / np.maximum(self.norm, np.finfo(float).tiny)

    def pull(self) -> Array:
        """Return ``Z'q(w)`` at each time."""
        return softmax(-self.scores, axis=1) @ self.Z


def check_flow_margin(X: Matrix, y: ArrayLike, path: GradientPath) -> Check:
    """Check the logarithmic rates of ``method="flow"`` on the exponential loss S.

    Returns
    -------
    Check
        "loss from below" and "loss from above": ``n/(1 + nτ) ≤ S ≤ n/(1 + nγ²τ)``.
        "norm from below" and "norm from above": ``ln(1 + nγ²τ) ≤ |w| ≤ ln(1 + nτ)/γ``.
        "margin by norm": ``γ - ln(n)/|w| ≤ m(w)``.
        "margin": ``γ - ln(n)/ln(1 + nγ²τ) ≤ m(w)``.
        "loss by the basic inequality", for τ ≥ 1: ``S ≤ n/τ + ln²(τ)/(2γ²τ)``.
    """
    run = _MarginPath(X, y, path, "flow")
    times, n, gamma = run.times, run.n, run.gamma
    loss, least_norm = run.training.loss(run.w), np.log1p(n * gamma**2 * times)
    late = times >= 1
    basic = (n + np.log(times[late]) ** 2 / (2 * gamma**2)) / times[late]
    # A relative error in w is an absolute one in the loss's exponent.
    loose = SOLVER_ERROR * (1 + np.abs(np.log(n * times + 1)))
    by_norm = gamma - np.log(n) / np.maximum(run.norm, 1e-300)
    return Check(
        {
            "loss from below": at_most(times, n / (1 + n * times), loss, relative=loose),
            "loss from above": at_most(times, loss, n / (1 + n * gamma**2 * times), relative=loose),
            "norm from below": at_most(times, least_norm, run.norm),
            "norm from above": at_most(times, run.norm, np.log1p(n * times) / gamma),
            "margin by norm": at_most(times, by_norm, run.margin),
            "margin": at_most(times, gamma - np.log(n) / least_norm, run.margin),
            "loss by the basic inequality": at_most(times[late], loss[late], basic),
        }
    )


def check_normalized_margin(X: Matrix, y: ArrayLike, path: GradientPath) -> Check:
    """Check the 1/τ rates of ``method="normalized"``, with a step of at most 1.

    Ji and Telgarsky, arXiv 1906.04540.

    Returns
    -------
    Check
        "margin": ``γ - (1 + ln n)/(γτ) ≤ m(w)``. "dual": ``|Z'q(w)|² ≤ γ² + 2 ln(n)/τ``.
    """
    run = _MarginPath(X, y, path, "normalized")
    require_step(path.step_size, 1, "1")
    times, log_n, gamma = run.times, np.log(run.n), run.gamma
    return Check(
        {
            "margin": at_most(times, gamma - (1 + log_n) / (gamma * times), run.margin),
            "dual": at_most(times, norms(run.pull()) ** 2, gamma**2 + 2 * log_n / times),
        }
    )


def check_accelerated_margin(X: Matrix, y: ArrayLike, path: GradientPath) -> Check:
    """Check the ln(t)/t² rates of ``method="accelerated"``, with a step of 1.

    Ji, Srebro and Telgarsky, arXiv 2107.00595.

    Returns
    -------
    Check
        "margin": ``γ - 4(1 + ln n)(1 + 2 ln(t + 1))/(γ(t + 1)²) ≤ m(w)``.
        "dual from below" and "dual from above": ``γ² ≤ |2g/t|² ≤ γ² + 8 ln(n)/(t + 1)²``. The
        momentum g shows only in the next step, so these are at each t recorded along with t + 1.
    """
    run = _MarginPath(X, y, path, "accelerated")
    require(path.step_size == 1, "the step size is 1", "Leave out step_size.")
    times, log_n, gamma = run.times, np.log(run.n), run.gamma
    gap = 4 * (1 + log_n) * (1 + 2 * np.log1p(times)) / (gamma * (times + 1) ** 2)
    paired = np.flatnonzero(np.diff(times).round() == 1)
    momenta, steps = run.w[paired + 1] - run.w[paired] - run.pull()[paired], times[paired]
    dual = np.square(2 * momenta / steps[:, None]).sum(axis=1)
    # The momentum is a difference of points that are about t times longer.
    loose = SOLVER_ERROR + 4 * steps * np.finfo(path.coef.dtype).eps
    ceiling = gamma**2 + 8 * log_n / (steps + 1) ** 2
    return Check(
        {
            "margin": at_most(times, gamma - gap, run.margin),
            "dual from below": at_most(steps, gamma**2, dual, relative=loose),
            "dual from above": at_most(steps, dual, ceiling, relative=loose),
        }
    )


def support_vector_condition(X: Matrix, y: ArrayLike) -> SupportVectorCondition:
    """Say whether the support vectors of separable data span all the rows.

    If so, the distance from descent on the logistic loss to the ridge path tends to zero, which
    `nearest_ridge` shows at each time. Wu, Bartlett, Telgarsky and Yu, arXiv 2502.13283.

    Examples
    --------
    >>> support_vector_condition([[0.5, 0], [0.5, 0.25]], [1, 1])
    SupportVectorCondition(support=array([0]), support_rank=1, rank=2)
    """
    training = Training(X, y)
    Z = training.signed_rows()
    model = _hard_margin(Z)
    rows = model.support_ % Z.shape[0]
    # A long row needs only a small multiplier, so compare what each adds to the weights.
    pulls = np.abs(model.dual_coef_[0]) * np.sqrt(training.squared_row_norms()[rows])
    support = np.unique(rows[pulls > _LEAST_PULL * pulls.max()])
    return SupportVectorCondition(support, _rank(Z[support]), _rank(Z))


def _hard_margin(Z: Matrix) -> MaxMarginClassifier:
    """Fit the hard margin through the origin, and require that there is one."""
    # The classifier needs two classes, and negating a row with its label changes nothing.
    rows = np.arange(max(Z.shape[0], 2))
    signs = np.where(rows == 0, -1.0, 1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotSeparableWarning)
        model = MaxMarginClassifier(fit_intercept=False)
        model.fit(sp.diags_array(signs) @ Z[rows % Z.shape[0]], signs)
    require(
        model.separable_,
        "the data are separable",
        "No plane through the origin parts the classes: use more features or fewer rows.",
    )
    return model


def _rank(Z: Matrix) -> int:
    return int(RowSpaceRun(PathProblem.checked(Z, np.ones(Z.shape[0]), "logistic", None)).rank)
