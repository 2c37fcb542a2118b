"""What an estimator asks of the core: its choices, its runs, and the rows that judge them."""

from dataclasses import dataclass
from math import isclose

import numpy as np

from earlyfit._core.runs import HeldOut
from earlyfit._typing import Array, Matrix


@dataclass(frozen=True)
class Settings:
    """The estimator's choices, as the core needs them."""

    stop: str | float
    calibrate: bool
    method: str
    fit_intercept: bool
    step_size: float | None
    max_iter: int

    def user_times(self, times: list[float], time_unit: float) -> Array:
        """Convert a design's times to the user's, so that a given stop comes back exactly."""
        converted = np.array(times) / time_unit
        if not isinstance(self.stop, str) and isclose(converted[-1], self.stop):
            converted[-1] = self.stop
        return converted


@dataclass(frozen=True)
class Evidence:
    """The held-out rows: pairs of a run and a row, of X or of a validation matrix."""

    pairs: HeldOut
    targets: Array
    weights: Array
    sample_size: float
    validation: Matrix | None = None


@dataclass(frozen=True)
class Problem:
    """The runs of a fit. Run 0 trains on every row, and becomes the model.

    Attributes
    ----------
    targets : array of shape (..., rows)
        As the loss takes them.
    weights : array of shape (runs, rows)
        Each run's training weights, which sum to 1.
    sample_size : float
        How many independent rows run 0 is worth.
    """

    targets: Array
    weights: Array
    sample_size: float
    evidence: Evidence | None
