"""Calibrate held-out scores with one factor, the inverse temperature, and score the result."""

from dataclasses import dataclass

import numpy as np

from earlyfit._core.losses import ClassLoss
from earlyfit._typing import Array

# Bounds on the root mean square of the calibrated scores about the prior.
_LEAST_SIZE, _LARGEST_SIZE = 1e-4, 1e4
_NEWTON_STEPS = 40
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Verdict:
    """How one checkpoint does on the held-out rows.

    The calibrated score is ``prior + gain * (w'x + carry * (b - prior))``.
    """

    loss: float
    standard_error: float
    gain: float
    carry: float
    scores: Array


class Judge:
    """Scores, and optionally calibrates, each checkpoint on a fixed set of held-out rows.

    Parameters
    ----------
    priors : array of shape (1, outputs, pairs)
        For each pair of a run and a held-out row, the scores of the run's class frequencies.
    weights : array of shape (pairs,)
    sample_size : float
        How many independent rows the pairs are worth. Repeated folds add pairs, but no rows.
    """

    def __init__(
        self,
        loss: type[ClassLoss],
        targets: Array,
        priors: Array,
        weights: Array,
        sample_size: float,
    ) -> None:
        self._loss = loss
        self._targets = targets.astype(priors.dtype) if targets.dtype.kind == "f" else targets
        self._priors = priors
        self._weights = weights / weights.sum()
        self._sample_size = sample_size
        self._pull = -loss(priors, self._targets).slope(self._weights.astype(priors.dtype)[None, None])
        self._size = 1.0

    def score(self, scores: Array, gain: float = 1.0, carry: float = 1.0) -> Verdict:
        """Return the verdict on ``scores`` as they are."""
        losses = self._loss(scores, self._targets).value()[0]
        mean = float(losses @ self._weights)
        variance = float(np.square(losses - mean) @ self._weights)
        error = (variance / max(self._sample_size - 1, 1)) ** 0.5
        return Verdict(mean, error, gain, carry, scores)

    def calibrate(self, scores: Array, intercepts: Array, trained_alignment: float) -> Verdict:
        """Return the verdict on ``scores`` after calibration.

        ``intercepts`` is the part of each score that is its run's intercept. An alignment is
        the weighted covariance of w'x with the labels, here on the training rows.
        """
        direction = scores - intercepts
        # A wide model's scores are larger on its training rows than on new ones, and the intercept
        # moved to balance the larger ones. Only this share of its move carries over.
        alignment = float(np.vdot(self._pull, direction))
        carry = min(max(alignment / trained_alignment, 0), 1) if trained_alignment > 0 else 1.0
        direction += carry * (intercepts - self._priors)
        size = float(np.square(direction[0]).mean(axis=0) @ self._weights) ** 0.5
        if size == 0:
            return self.score(self._priors)
        direction /= size
        best = self._best_size(direction)
        return self.score(self._priors + best * direction, best / size, carry)

    def _best_size(self, direction: Array) -> float:
        """Return the multiple of ``direction`` to add to the prior.

        Firth's penalty keeps it finite when every held-out row is right by luck. It is then shrunk
        by 1 - 1/χ², for χ² the evidence against the prior, because the time was chosen here too.
        """
        alignment = float(np.vdot(self._pull, direction))
        if alignment <= 0:
            return _LEAST_SIZE
        size, low, high = self._size, _LEAST_SIZE, _LARGEST_SIZE
        for _ in range(_NEWTON_STEPS):
            loss = self._loss(self._priors + size * direction, self._targets)
            slope, curvature, skew = (float(each[0] @ self._weights) for each in loss.along(direction))
            curvature = max(curvature, 1e-30)
            slope -= skew / curvature / (2 * self._sample_size)
            low, high = (size, high) if slope < 0 else (low, size)
            step = min(max(-slope / curvature, -0.75 * size), 3 * size)
            if abs(step) < _TOLERANCE * size or high < (1 + _TOLERANCE) * low:
                size = min(max(size + step, low), high)
                break
            size = size + step if low < size + step < high else (low * high) ** 0.5
        self._size = max(size, 0.1)
        return max(size - 1 / (self._sample_size * alignment), _LEAST_SIZE)
