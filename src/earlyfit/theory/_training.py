"""The training problem behind a path, and the hypotheses that several theorems share."""

from typing import Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils.extmath import row_norms

from earlyfit._gradient_path import GradientPath, gradient_path
from earlyfit._solvers.path_problem import PathProblem
from earlyfit._typing import Array, Matrix
from earlyfit.theory._inequalities import SOLVER_ERROR, require


class Training:
    """X, y and a loss f, in float64. Points are stacked along a first axis."""

    def __init__(
        self, X: Matrix, y: ArrayLike, loss: str = "logistic", weights: Array | None = None
    ) -> None:
        self.problem = PathProblem.checked(X, y, loss, weights).in_float64()

    @classmethod
    def behind(cls, path: GradientPath, X: Matrix, y: ArrayLike) -> Self:
        """Return the problem on which ``path`` was run."""
        if not isinstance(path, GradientPath):
            raise TypeError(f"path must come from gradient_path, but is a {type(path).__name__}.")
        training = cls(X, y, path.objective, path.sample_weight)
        if path.coef.shape[1:] != training.problem.shape:
            raise ValueError(
                f"The path's points have shape {path.coef.shape[1:]}, but X and y call for "
                f"{training.problem.shape}. Give the X and y on which the path was run."
            )
        return training

    def point(self, w: ArrayLike, name: str) -> Array:
        """Return a user's ``w`` as a stack of one point."""
        point = np.asarray(w, np.float64)
        if point.shape != self.problem.shape or not np.isfinite(point).all():
            raise ValueError(
                f"{name} must be finite and of shape {self.problem.shape}, not {point.shape}."
            )
        return point[None]

    def loss(self, points: Array) -> Array:
        """Return f at each point."""
        problem = self.problem
        n_rows, n_features = problem.X.shape
        scores = (problem.X @ points.reshape(-1, n_features).T).T
        scores = scores.reshape(len(points), len(problem.origin), n_rows)
        with np.errstate(over="ignore"):
            return problem.loss(scores, problem.targets).value() @ problem.weights

    def signed_rows(self) -> Matrix:
        """Return Z, the rows times their labels."""
        return sp.diags_array(self.problem.targets) @ self.problem.X

    def squared_row_norms(self) -> Array:
        """Return each ``|x|²``."""
        return row_norms(self.problem.X, squared=True)


def norms(points: Array) -> Array:
    """Return the Euclidean length of each point, over all its targets."""
    return np.linalg.norm(points.reshape(len(points), -1).astype(np.float64), axis=1)


def require_method(path: GradientPath, methods: tuple[str, ...], loss: str | None = None) -> None:
    """Require one of the ``methods``, and the ``loss`` if one is named."""
    wanted = " or ".join(map(repr, methods))
    require(
        path.method in methods,
        f"the method is {wanted}",
        f"This path used {path.method!r}: run it again with method={wanted}.",
    )
    require(
        loss in (None, path.objective),
        f"the loss is {loss}",
        f"This path used {path.objective!r}: run it again with loss={loss!r}.",
    )


def require_zero_start(path: GradientPath) -> None:
    """Require ``w₀ = 0``."""
    require(not path.start.any(), "the path starts at zero", "Run it again without start.")


def require_step(step_size: float | None, largest: float, name: str) -> None:
    """Require a step no longer than ``largest``, which the theorem calls ``name``."""
    require(
        step_size is None or step_size <= largest * (1 + SOLVER_ERROR),
        f"the step size is at most {name}",
        f"Use step_size={largest:.6g} or less, not {step_size}.",
    )


def require_descent(X: Matrix, y: ArrayLike, path: GradientPath) -> None:
    """Require the flow, or descent on a β-smooth loss with a step of at most 1/β."""
    require_method(path, ("gd", "flow"))
    if path.method == "gd":
        require(
            path.objective != "exponential",
            "the loss is smooth",
            "The exponential loss has no bound on its curvature: use method='flow'.",
        )
        largest = largest_step(X, y, path.objective, path.sample_weight)
        require_step(path.step_size, largest, "1 / smoothness")


def largest_step(X: Matrix, y: ArrayLike, loss: str, weights: Array | None = None) -> float:
    """Return 1/β, which is the default step of plain descent."""
    path = gradient_path(X, y, loss=loss, method="gd", times=[0], sample_weight=weights)
    assert path.step_size is not None
    return path.step_size


def moved(path: GradientPath) -> tuple[Array, Array]:
    """Return the times after 0 and their points, in float64."""
    later = path.times > 0
    require(later.any(), "the path has a time after 0", "Run it to a later time.")
    return path.times[later], path.coef[later].astype(np.float64)
