"""Pointwise losses, which know nothing of X.

A loss is built at scores of shape ``(runs, outputs, rows)``, and then shares its exponentials
among its value and its first two derivatives. Every derivative is free of cancellation: near a
training loss of 1e-7, ``p - y`` would round to zero in float32.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, softmax

from earlyfit._typing import Array

# exp(-50) is nothing beside 1, yet far enough from float32's slow subnormal numbers.
_LARGEST_EXPONENT = {np.dtype(np.float32): 50.0, np.dtype(np.float64): 600.0}


class Loss(ABC):
    """A convex loss of each row's scores, expanded at given scores."""

    @abstractmethod
    def __init__(self, scores: Array, targets: Array) -> None: ...

    @staticmethod
    @abstractmethod
    def curvature_at_zero(n_outputs: int) -> float:
        """Return the top eigenvalue of a row's Hessian when all its scores are zero."""

    @abstractmethod
    def value(self) -> Array:
        """Return the loss, of shape ``(runs, rows)``."""

    @abstractmethod
    def slope(self, weights: Array) -> Array:
        """Return the derivative in the scores, times ``weights`` of shape ``(runs, 1, rows)``."""

    @abstractmethod
    def bend(self, direction: Array) -> Array:
        """Return each row's Hessian times ``direction``, which is shaped like the scores."""


class ClassLoss(Loss):
    """A loss whose targets are classes."""

    @abstractmethod
    def margins(self) -> Array:
        """Return the lead of each row's own class over the best other, ``(runs, rows)``."""

    @abstractmethod
    def along(self, direction: Array) -> tuple[Array, Array, Array]:
        """Return each row's first three derivatives along ``direction``, each ``(runs, rows)``."""


class Logistic(ClassLoss):
    """``ln(1 + exp(-y s))``, for targets y of -1 and +1."""

    def __init__(self, scores: Array, targets: Array) -> None:
        self._targets = targets
        self._margins = scores * targets
        self._odds = np.minimum(self._margins, _LARGEST_EXPONENT[scores.dtype])
        np.exp(self._odds, out=self._odds)
        self._wrong = np.reciprocal(self._odds + 1)

    @staticmethod
    def curvature_at_zero(n_outputs: int) -> float:
        return 0.25

    def value(self) -> Array:
        margins = self._margins[:, 0]
        # Where the odds of a wrong row underflow, the loss is its margin to the last digit.
        limit = _LARGEST_EXPONENT[margins.dtype]
        return np.maximum(np.log1p(1 / np.maximum(self._odds[:, 0], math.exp(-limit))), -margins)

    def slope(self, weights: Array) -> Array:
        slope = self._wrong * weights
        slope *= -self._targets
        return slope

    def bend(self, direction: Array) -> Array:
        return self._odds * self._wrong * self._wrong * direction

    def margins(self) -> Array:
        return self._margins[:, 0]

    def along(self, direction: Array) -> tuple[Array, Array, Array]:
        wrong, lead = self._wrong[:, 0], direction[:, 0] * self._targets
        first, right = -wrong * lead, self._odds[:, 0] * wrong * lead
        second = -first * right
        return first, second, -second * (first + right)


class Softmax(ClassLoss):
    """``ln(sum of exp(s)) - s[y]``, for targets y from 0 to the number of outputs."""

    def __init__(self, scores: Array, targets: Array) -> None:
        n_rows = scores.shape[-1]
        self._scores = scores
        self._own_entries = targets * n_rows + np.arange(n_rows)
        self._top = scores.max(axis=1, keepdims=True)
        powers = np.ascontiguousarray(scores - self._top)
        np.maximum(powers, -_LARGEST_EXPONENT[scores.dtype], out=powers)
        np.exp(powers, out=powers)
        self._own = self._at_targets(powers)
        self._set_targets(powers, 0)
        self._others = powers.sum(axis=1)
        self._set_targets(powers, self._own)
        self._powers = powers
        self._inverse_total = (1 / (self._own + self._others))[:, None]

    @staticmethod
    def curvature_at_zero(n_outputs: int) -> float:
        return 1 / n_outputs

    def value(self) -> Array:
        lag = self._top[:, 0] - self._at_targets(self._scores)
        return lag + np.log1p(self._own - 1 + self._others)

    def slope(self, weights: Array) -> Array:
        factor = weights * self._inverse_total
        slope = self._powers * factor
        self._set_targets(slope, -self._others * factor[:, 0])
        return slope

    def bend(self, direction: Array) -> Array:
        product, _ = self._deviation(direction)
        product *= self._powers
        product *= self._inverse_total
        return product

    def margins(self) -> Array:
        others = self._scores.copy()
        self._set_targets(others, -np.inf)
        return self._at_targets(self._scores) - others.max(axis=1)

    def along(self, direction: Array) -> tuple[Array, Array, Array]:
        # They are the cumulants of the direction under the predicted probabilities.
        deviation, first = self._deviation(direction)
        weighted = self._powers * deviation
        weighted *= deviation
        share = self._inverse_total[:, 0]
        third = np.einsum("rkn,rkn->rn", weighted, deviation)
        return first, weighted.sum(axis=1) * share, third * share

    def _deviation(self, direction: Array) -> tuple[Array, Array]:
        """Return the direction less its mean under the probabilities, and the slope along it."""
        # Measured from the row's own class, the mean is small where the fit is confident.
        deviation = direction - self._at_targets(direction)[:, None]
        mean = np.einsum("rkn,rkn->rn", self._powers, deviation) * self._inverse_total[:, 0]
        deviation -= mean[:, None]
        return deviation, mean

    def _at_targets(self, values: Array) -> Array:
        return values.reshape(len(values), -1).take(self._own_entries, axis=1)

    def _set_targets(self, values: Array, new: Array | float) -> None:
        values.reshape(len(values), -1)[:, self._own_entries] = new


class _CurvatureOne(Loss):
    @staticmethod
    def curvature_at_zero(n_outputs: int) -> float:
        return 1.0


class Exponential(_CurvatureOne):
    """``exp(-y s)``, for targets y of -1 and +1."""

    def __init__(self, scores: Array, targets: Array) -> None:
        self._targets = targets
        self._value = np.exp(-scores * targets)

    def value(self) -> Array:
        return self._value[:, 0]

    def slope(self, weights: Array) -> Array:
        return self._value * weights * -self._targets

    def bend(self, direction: Array) -> Array:
        return self._value * direction


class Squared(_CurvatureOne):
    """``|s - y|² / 2``, for targets y of shape ``(outputs, rows)``."""

    def __init__(self, scores: Array, targets: Array) -> None:
        self._errors = scores - targets

    def value(self) -> Array:
        return np.square(self._errors).sum(axis=1) / 2

    def slope(self, weights: Array) -> Array:
        return self._errors * weights

    def bend(self, direction: Array) -> Array:
        return direction


def probabilities(scores: Array) -> Array:
    """Turn scores ``(rows, outputs)`` into class probabilities. One output means two classes."""
    if scores.shape[1] == 1:
        return expit(np.concatenate([-scores, scores], axis=1))
    return softmax(scores, axis=1)
