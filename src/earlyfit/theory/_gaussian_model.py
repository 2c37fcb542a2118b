"""A source of data on which the quality of any linear classifier is known exactly."""

from numbers import Integral
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils import check_array, check_scalar

from earlyfit._gradient_path import GradientPath
from earlyfit._ridge_path import RidgePath
from earlyfit._typing import Array, Matrix
from earlyfit.theory import _gaussian_integrals as exact
from earlyfit.theory._descent import oracle_stop
from earlyfit.theory._inequalities import require
from earlyfit.theory._training import Training

Weights: TypeAlias = ArrayLike | GradientPath | RidgePath

_ROUNDING = 1e-6  # of a covariance that was computed in float32


class Decomposition(NamedTuple):
    """Four terms, of either sign, that sum to the excess risk of w.

    For population risk L, training risk L̂ and a reference u they are, in order,
    ``L(w) - L̂(w)``, ``L̂(w) - L̂(u)``, ``L̂(u) - L(u)`` and ``L(u) - L(w*)``.
    """

    generalization: Array
    optimization: Array
    concentration: Array
    approximation: Array


class Limits(NamedTuple):
    """Where the metrics go as ``|w| → ∞``. The risk diverges like ``risk_slope * |w|``."""

    risk_slope: Array
    error: Array
    calibration_error: Array


class GaussianLogisticModel:
    """Rows ``x ~ N(0, Σ)``, with labels y = ±1 of probability ``σ(y x'w*)``.

    The setting of Wu, Bartlett, Telgarsky and Yu, arXiv 2502.13283. Each metric takes one vector,
    a stack of them, or a path. It is exact to about 1e-13 times the larger of 1 and its value,
    and costs one pass over the weights.

    Parameters
    ----------
    spectrum : array of shape (n_features,)
        The diagonal of Σ, in any order. For a full matrix, use `from_covariance`.
    w_star : array of shape (n_features,)

    Examples
    --------
    >>> model = GaussianLogisticModel([1.0, 0.25], [1.0, 0.0])
    >>> model.error([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]).round(4).tolist()
    [0.3251, 0.5, 1.0]
    """

    def __init__(self, spectrum: ArrayLike, w_star: ArrayLike) -> None:
        self.spectrum, self.w_star = (
            check_array(vector, ensure_2d=False, dtype="f8", copy=True, input_name=name)
            for name, vector in (("spectrum", spectrum), ("w_star", w_star))
        )
        if self.spectrum.ndim != 1 or self.spectrum.min() < 0:
            raise ValueError(
                "spectrum must be a vector of variances, none negative. For a matrix, use "
                "GaussianLogisticModel.from_covariance."
            )
        if self.w_star.shape != self.spectrum.shape:
            raise ValueError(
                f"w_star has shape {self.w_star.shape}. Give it the shape {self.spectrum.shape}."
            )
        self._eigenvectors: Array | None = None

    @classmethod
    def from_covariance(cls, covariance: ArrayLike, w_star: ArrayLike) -> Self:
        """Build the model from Σ itself. Rows and weights stay in the coordinates given."""
        matrix = check_array(covariance, dtype="f8", input_name="covariance")
        rounding = _ROUNDING * np.abs(matrix).max()
        if len(matrix) != matrix.shape[1] or np.abs(matrix - matrix.T).max() > rounding:
            raise ValueError("covariance must be a square, symmetric matrix.")
        values, vectors = np.linalg.eigh(matrix)
        if values[0] < -_ROUNDING * values[-1]:
            raise ValueError(
                f"covariance has the eigenvalue {values[0]:.3g}. It must be positive semi-definite."
            )
        model = cls(np.maximum(values[::-1], 0), w_star)
        model._eigenvectors = vectors[:, ::-1]
        return model

    def sample(self, n: int, seed: int | np.random.Generator = 0) -> tuple[Array, Array]:
        """Draw X of shape ``(n, n_features)``, and its labels ±1."""
        check_scalar(n, "n", Integral, min_val=1)
        rng = np.random.default_rng(seed)
        X = self._from_eigenbasis(
            rng.standard_normal((n, len(self.spectrum))) * np.sqrt(self.spectrum)
        )
        return X, np.where(rng.random(n) < expit(X @ self.w_star), 1, -1)

    def risk(self, w: Weights) -> Array:
        """Return the expected logistic loss, ``E ln(1 + exp(-y x'w))``."""
        return exact.risk(*self._moments(w))

    def error(self, w: Weights) -> Array:
        """Return the chance that ``y x'w ≤ 0``. Ties are errors, so it is 1 at zero."""
        return exact.error(*self._moments(w))

    def calibration_error(self, w: Weights) -> Array:
        """Return ``E (σ(x'w) - σ(x'w*))²``."""
        return exact.calibration_error(*self._moments(w))

    def excess_risk(self, w: Weights) -> Array:
        """Return the risk less that of w*, and never below 0."""
        return np.maximum(self.risk(w) - self.risk(self.w_star), 0)

    def excess_error(self, w: Weights) -> Array:
        """Return the error less that of w*, and never below 0."""
        return np.maximum(self.error(w) - self.error(self.w_star), 0)

    def variance(self, w: Weights) -> Array:
        """Return ``w'Σw``, the variance of the score."""
        return self._moments(w)[0]

    def head(self, k: int) -> Array:
        """Return the part of w* along the k eigenvectors that give its score the most variance."""
        check_scalar(k, "k", Integral, min_val=0, max_val=len(self.spectrum))
        parts = self._to_eigenbasis(self.w_star).copy()
        parts[np.argsort(-self.spectrum * parts**2, kind="stable")[k:]] = 0
        return self._from_eigenbasis(parts)

    def tail(self, k: int) -> Array:
        """Return w* less its `head`."""
        return self.w_star - self.head(k)

    def oracle_stop(
        self, X: Matrix, y: ArrayLike, k: int, *, step_size: float | None = None
    ) -> GradientPath:
        """Run descent until it fits the sample as well as ``head(k)``: see `oracle_stop`."""
        return oracle_stop(X, y, self.head(k), step_size=step_size)

    def decompose(self, X: Matrix, y: ArrayLike, w: Weights, reference: ArrayLike) -> Decomposition:
        """Split the excess risk of w, fitted to X and y, about a reference such as `head`."""
        training, points = Training(X, y), self._points(w)
        u = training.point(reference, "reference")
        risk, reference_risk = self.risk(points), self.risk(u[0])
        loss = training.loss(np.atleast_2d(points)).reshape(risk.shape)
        reference_loss = training.loss(u)[0]
        return Decomposition(
            *np.broadcast_arrays(
                risk - loss,
                loss - reference_loss,
                reference_loss - reference_risk,
                reference_risk - self.risk(self.w_star),
            )
        )

    def limits(self, direction: Weights) -> Limits:
        """Return the limits of the metrics as w grows without end along ``direction``."""
        points = self._points(direction)
        require(
            (self.variance(points) > 0).all(),
            "the score has a positive variance",
            "Give a direction outside the null space of the covariance.",
        )
        a, b, c = self._moments(points / np.linalg.norm(points, axis=-1, keepdims=True))
        error = exact.error(a, b, c)
        return Limits(exact.risk_slope(a, b, c), error, error - exact.mean_slope(c))

    def _points(self, w: Weights) -> Array:
        coef = w.coef if isinstance(w, GradientPath | RidgePath) else w
        points = check_array(coef, ensure_2d=False, dtype="f8", input_name="w")
        if points.shape[-1] != len(self.spectrum):
            raise ValueError(
                f"w has {points.shape[-1]} features, but the model has {len(self.spectrum)}."
            )
        return points

    def _moments(self, w: Weights) -> tuple[Array, Array, float]:
        """Return ``w'Σw``, ``w'Σw*`` and ``w*'Σw*``."""
        points, truth = self._to_eigenbasis(self._points(w)), self._to_eigenbasis(self.w_star)
        pull = self.spectrum * truth
        return points**2 @ self.spectrum, points @ pull, float(truth @ pull)

    def _to_eigenbasis(self, vectors: Array) -> Array:
        return vectors if self._eigenvectors is None else vectors @ self._eigenvectors

    def _from_eigenbasis(self, vectors: Array) -> Array:
        return vectors if self._eigenvectors is None else vectors @ self._eigenvectors.T
