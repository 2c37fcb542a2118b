"""Orthonormal coordinates for the span of the rows, which no path leaves.

Outside that span only the penalty 1/τ would hold rounding errors back, and at τ = 1e24 it cannot.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from earlyfit._core.losses import Squared
from earlyfit._design.base import resolved_eigenpairs
from earlyfit._solvers.path_problem import PathProblem, PathRun
from earlyfit._typing import Array, Matrix

LARGEST_RANK = 4096  # a factorisation of this size takes seconds, and a path needs dozens
# In the design's units. A little later the logistic loss's exponentials are cut off.
LATEST_TIME = 1e200
_GRAM_RESOLUTION = 1e-14
_LEAST_INDEPENDENCE = 1e-8  # the least eigenvalue of the columns' matrix of cosines


class _Span(NamedTuple):
    """Stand-ins for X's columns, an orthonormal basis of their rows, and the way back to X.

    For the squared loss the basis is the Hessian's eigenvectors, and the eigenvalues are in
    proportion to ``singular²``.
    """

    features: Matrix
    basis: Matrix
    singular: Array
    lift: Callable[[Array], Array]


class RowSpaceRun(PathRun):
    """A run with its exact Hessian, in at most ``min(n_rows, n_features)`` coordinates.

    Coordinates have shape ``(rank,)``, or ``(outputs, rank)`` for the squared loss.
    """

    def __init__(self, problem: PathProblem) -> None:
        problem = problem.in_float64()
        self._span = _span(problem)
        super().__init__(problem, self._span.features)
        self.rank = self._span.basis.shape[0]

    def parameters(self, coordinates: Array) -> Array:
        """Return the run's parameters at these coordinates."""
        parameters = self.start.copy()
        parameters[0, :, :-1] = self._span.basis.T.dot(coordinates.T).T
        return parameters

    def slope(self, coordinates: Array) -> Array:
        """Return the gradient, shaped like the coordinates."""
        gradient = self.gradient(self.parameters(coordinates))[0, :, :-1]
        return (self._span.basis @ gradient.T).T.reshape(coordinates.shape)

    def hessian(self, coordinates: Array) -> Array:
        """Return the Hessian of one output, as a new dense matrix."""
        basis, multiplier = self._span.basis, self._scaling.multiplier
        curvatures = self.row_curvatures(self.parameters(coordinates))
        bent = sp.diags_array(np.sqrt(curvatures)) @ self._columns.matrix
        hessian = _dense(bent.T @ bent)
        hessian *= multiplier
        hessian *= multiplier[:, None]
        return hessian if sp.issparse(basis) else basis @ hessian @ basis.T

    def filtered(self, gain: Callable[[Array], Array]) -> Array:
        """Return ``-gain(H) ∇f`` at the origin, as parameters. The loss must be the squared one."""
        singular = self._span.singular
        squares = np.square(singular / (singular[0] or 1))
        # The design's eigenvalues sum to 1.
        eigenvalues = squares / (squares.sum() or 1)
        slope = self.slope(np.zeros((self.start.shape[1], self.rank)))
        return self.parameters(-gain(eigenvalues) * slope)

    def _lift(self, moves: Array) -> Array:
        flat = self._span.lift(moves.reshape(-1, moves.shape[-1]))
        return flat.reshape(*moves.shape[:-1], -1)


def _dense(square: Matrix) -> Array:
    return square.toarray() if sp.issparse(square) else square


def _identity(size: int) -> Matrix:
    return sp.eye_array(size, format="dia")


def _span(problem: PathProblem) -> _Span:
    X, diagonal = problem.X, problem.loss is Squared
    peak = max(X.max(), -X.min())
    if peak == 0:
        return _Span(np.zeros((X.shape[0], 1)), _identity(1), np.zeros(1), np.zeros_like)
    if not diagonal and _has_independent_columns(X, peak):
        # A rotation would spread each column's rounding errors over all the others.
        return _Span(X, _identity(X.shape[1]), np.empty(0), np.asarray)
    root = np.sqrt(problem.weights) if diagonal else np.ones(X.shape[0])
    return _sparse_span(X, root, peak) if sp.issparse(X) else _dense_span(X, root)


def _has_independent_columns(X: Matrix, peak: float) -> bool:
    """Say whether the columns are clearly independent, whatever their sizes."""
    if X.shape[0] < X.shape[1]:
        return False
    scaled = X / peak
    gram = _dense(scaled.T @ scaled)
    np.fill_diagonal(gram, gram.diagonal() * (1 - _LEAST_INDEPENDENCE))
    try:
        np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return False
    return True


def _dense_span(X: Array, root: Array) -> _Span:
    # LAPACK is faster on a tall matrix than on its transpose.
    if X.shape[0] < X.shape[1]:
        right, singular, left = (part.T for part in np.linalg.svd(X.T * root, full_matrices=False))
    else:
        left, singular, right = np.linalg.svd(X * root[:, None], full_matrices=False)
    rank = int(np.count_nonzero(singular > singular[0] * np.finfo(X.dtype).eps * max(X.shape)))
    features = np.ascontiguousarray(left[:, :rank] * singular[:rank] / root[:, None])
    return _Span(features, _identity(rank), singular[:rank], lambda moves: moves @ right[:rank])


def _sparse_span(X: Matrix, root: Array, peak: float) -> _Span:
    """Work from the smaller Gram matrix, so that nothing of X's size is dense."""
    scaled = sp.diags_array(root / peak) @ X
    wide = X.shape[0] < X.shape[1]
    gram = (scaled @ scaled.T if wide else scaled.T @ scaled).toarray()
    squares, vectors = resolved_eigenpairs(gram, _GRAM_RESOLUTION * gram.trace())
    singular = np.sqrt(squares)
    if not wide:
        return _Span(X, vectors, singular, np.asarray)
    features = np.ascontiguousarray(vectors.T * (singular * peak) / root[:, None])
    return _Span(
        features,
        _identity(len(singular)),
        singular,
        lambda moves: (moves / singular) @ vectors @ scaled,
    )
