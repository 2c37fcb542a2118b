"""Steps on the exponential loss that reach the maximum margin at a polynomial rate.

Both follow ``h(w) = Z'q``, for Z the rows times their labels and q the softmax of -Zw.
"""

import numpy as np
from scipy.special import softmax

from earlyfit._core.steppers import Descent
from earlyfit._design.spectrum import Spectrum
from earlyfit._solvers.path_problem import PathRun
from earlyfit._typing import Array


class Normalized(Descent):
    """``w += θh(w)``, which is descent on the logarithm of the loss. A step takes θ of time.

    Ji and Telgarsky, arXiv 1906.04540.
    """

    runs: PathRun

    def __init__(self, run: PathRun, step_size: float) -> None:
        self._rate = step_size * run.design.time_unit
        self._log_weights = np.log(run.problem.weights)
        # The loss may leave the range of a float, but the steps never use it.
        with np.errstate(over="ignore", invalid="ignore"):
            super().__init__(
                run, Spectrum(run.design), run.start, fit_intercept=False, step_size=self._rate
            )

    def advance(self, time: float, budget: float) -> bool:
        n_steps = int(min(round((time - self.time) / self.first_step), budget))
        parameters = self.point.parameters.copy()
        for _ in range(n_steps):
            parameters += self._rate * self._move(parameters)
            self.n_evaluations += 1
        with np.errstate(over="ignore", invalid="ignore"):
            self.point = self.runs.survey(parameters)
        self.time = self.n_evaluations * self.first_step
        return n_steps > 0

    def _move(self, parameters: Array) -> Array:
        signs = self.runs.problem.targets
        shares = signs * softmax(self._log_weights - signs * self.runs.scores(parameters))
        move, _ = self.runs.design.sweep(parameters, lambda rows, _: (shares[..., rows], None))
        move[..., -1] = 0
        return move


class Accelerated(Normalized):
    """``g = (g + h(w)) t / (t + 1)``, then ``w += θ(g + h(w))``. A step takes 1 of time.

    Ji, Srebro and Telgarsky, arXiv 2107.00595.
    """

    def __init__(self, run: PathRun, step_size: float) -> None:
        super().__init__(run, step_size)
        self.first_step = run.design.time_unit
        self._momentum = np.zeros_like(run.start)

    def _move(self, parameters: Array) -> Array:
        move, step = super()._move(parameters), self.n_evaluations
        self._momentum = (self._momentum + move) * (step / (step + 1))
        return self._momentum + move
