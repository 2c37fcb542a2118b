"""The shortest least-squares solution, X⁺y, by the cheapest method that stays accurate.

Cholesky's method on the smaller Gram matrix is tried first, with pivoting if that is singular. It
squares the condition number, so it is kept only if that is moderate and refinement against X itself
converges. Otherwise dense X goes to the SVD, and sparse X to LSMR or to QR a block at a time.

Each entry of X is rounded in proportion to its own size. So rank is judged with every column
divided by its length before centring, while the norm to minimise stays in the units of X.
"""

import warnings
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve, lapack, qr, solve_triangular, svd
from scipy.sparse.linalg import LinearOperator, lsmr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from earlyfit._design.memory import square_fits
from earlyfit._design.products import even_slices
from earlyfit._typing import Array, Matrix

_EPSILON = float(np.finfo(np.float64).eps)
_LEAST_RCOND = 1e-12
_NULL_PROBES = 8
_MOST_REFINEMENTS = 5
_SETTLED = 1e-8  # a correction this small, beside the solution, leaves far less behind it
_HARMLESS = 1e-2  # how far shortening a solution may move its fit, as a share of the targets
_LARGEST_SPARSE_CHOLESKY = 2000
_CHEAP_QR, _DEAR_QR = 1e9, 2e12  # in long side × short side²
_QR_BLOCK_ENTRIES = 2**20
_QR_COPIES = 8  # the triangle, its singular vectors and LAPACK's workspace


class _System:
    """The matrix ``A = diag(roots)·(X/unit - mean)``, where sparse X is centred only implicitly."""

    def __init__(self, X: Matrix, weights: Array, fit_intercept: bool) -> None:
        self.shape = X.shape
        self.wide = X.shape[0] <= X.shape[1]
        # With scaled columns, a singular value is rounding if it is below the floor, or below the
        # cutoff times the largest.
        precision = float(np.finfo(X.dtype).eps)
        self.cutoff = max(precision, _EPSILON * max(X.shape))
        self.floor = precision * (1 + np.sqrt(X.shape[1] / X.shape[0]))
        self.centred = fit_intercept
        self.roots = np.sqrt(weights)
        self.mean = self._pending = np.zeros(X.shape[1])
        X = X.astype(np.float64, copy=False)
        self.unit = 1.0
        largest = max(X.max(), -X.min())
        if largest and not 1e-30 < largest < 1e30:  # keeps the squares within range
            self.unit = 2.0 ** (np.frexp(largest)[1] - 1)
            X = X / self.unit
        if fit_intercept and sp.issparse(X):
            self.mean = self._pending = (weights / weights.sum()) @ X
        elif fit_intercept:
            X, self.mean = _centred(X, weights)
        if weights.min() < 1:
            X = sp.diags_array(self.roots) @ X
        self.stored = X
        spreads = row_norms(X.T)
        sizes = np.hypot(spreads, (self.mean - self._pending) * np.linalg.norm(self.roots))
        # A column with nothing in it must not magnify the rounding of the singular vectors.
        self.sizes = np.where(spreads > 0, sizes, sizes[spreads > 0].min(initial=sizes.max() or 1))
        self._spread_shares = spreads / self.sizes
        if self._pending.any():
            # Implicit centring rounds in proportion to the mean, however small the rest is.
            self.floor = max(self.floor, _EPSILON * max(X.shape))

    def rank(self, values: Array) -> int:
        """Count the falling singular values of ``A / sizes`` that are more than rounding."""
        return int(np.count_nonzero(values > max(self.floor, self.cutoff * values[0])))

    def least_rcond(self, diagonal: Array, norm: float) -> float:
        """Return the reciprocal condition above which the scaled Gram matrix has full rank."""
        if self.wide:
            faintest = diagonal.min() / self.sizes.max() ** 2
        else:
            faintest = self._spread_shares[self._spread_shares > 0].min(initial=1) ** 2
        return max(_LEAST_RCOND, max(self.cutoff**2, self.floor**2 / norm) / faintest)

    def annuls(self, null: Array) -> bool:
        """Say whether some vectors on the short side span only directions that are rounding."""
        lengths = 1 if self.wide else self.sizes[:, None]
        basis = qr(lengths * null, mode="economic", check_finite=False)[0] / lengths
        probes = basis @ np.random.default_rng(0).standard_normal((null.shape[1], _NULL_PROBES))
        images = self.transpose_times(probes).T / self.sizes if self.wide else self.times(probes)
        top = np.linalg.norm(self._spread_shares) / np.sqrt(min(self.shape))  # or more
        return bool(
            np.linalg.norm(images) / _NULL_PROBES**0.5 <= max(self.floor, self.cutoff * top)
        )

    def times(self, coef: Array) -> Array:
        return self.stored @ coef - np.multiply.outer(self.roots, self._pending @ coef)

    def transpose_times(self, values: Array) -> Array:
        return (values.T @ self.stored).T - np.multiply.outer(self._pending, self.roots @ values)

    def gram(self) -> tuple[Array, Array]:
        """Return AA' if wide and else A'A, and the diagonal that sets its rounding error."""
        short = self.stored if self.wide else self.stored.T
        gram = safe_sparse_dot(short, short.T, dense_output=True)
        diagonal = gram.diagonal().copy()
        mean, roots = self._pending, self.roots
        if mean.any() and self.wide:
            cross = np.outer(self.stored @ mean - roots * (mean @ mean / 2), roots)
            gram -= cross + cross.T
        elif mean.any():
            gram -= np.outer((roots @ roots) * mean, mean)
        if self.centred and self.wide:
            # Centring leaves AA' singular along the roots, where the targets have nothing.
            gram += np.outer(roots * (diagonal.mean() / (roots @ roots)), roots)
        return gram, diagonal

    def tall_block(self, part: slice) -> Array:
        """Return some rows of sparse A as a dense array, or of A' if it is wide."""
        if self.wide:
            return self.stored[:, part].T.toarray() - np.outer(self._pending[part], self.roots)
        return self.stored[part].toarray() - np.outer(self.roots[part], self._pending)


def min_norm(X: Matrix, Y: Array, weights: Array, fit_intercept: bool) -> tuple[Array, Array]:
    """Return the shortest minimiser W of ``Σ weight·|W'x + b - y|²``, and b.

    Y has a column for each target, as has W. The weights are positive.
    """
    weights = weights / weights.max()
    system = _System(X, weights, fit_intercept)
    Y, level = _centred(Y, weights) if fit_intercept else (Y, np.zeros(Y.shape[1]))
    coef = _solve(system, Y * system.roots[:, None])
    return coef / system.unit, level - system.mean @ coef


def _centred(values: Array, weights: Array) -> tuple[Array, Array]:
    """Centre twice: the rounding of a large mean would otherwise pass for one more direction."""
    shares = weights / weights.sum()
    mean = shares @ values
    values = values - mean
    remainder = shares @ values
    values -= remainder
    return values, mean + remainder


def _solve(system: _System, Y: Array) -> Array:
    short, long = sorted(system.shape)
    dense = not sp.issparse(system.stored)
    if dense or short <= _LARGEST_SPARSE_CHOLESKY:
        with np.errstate(all="ignore"):  # an overflow only sends X to the next method
            coef = _by_cholesky(system, Y)
        if coef is not None:
            return coef
    if dense:
        return _by_svd(system, system.stored, Y)
    qr_cost = long * short**2
    if qr_cost > _CHEAP_QR:
        may_factorise = qr_cost <= _DEAR_QR and square_fits(short, 8, _QR_COPIES)
        coef, converged = _by_lsmr(system, Y, 2 * short if may_factorise else 10 * short)
        if converged:
            return coef
        if not may_factorise:
            warnings.warn(
                "X is too ill-conditioned for LSMR to converge, and too large to factorise, so "
                "coef_ is approximate. Rescale the columns of X, or use EarlyStopRegressor.",
                ConvergenceWarning,
                stacklevel=5,
            )
            return coef
    if system.wide:
        return _by_wide_qr(system, Y)
    triangle = _triangle(system, lambda part: np.hstack([system.tall_block(part), Y[part]]))
    return _by_svd(system, triangle[:short, :short], triangle[:short, short:])


def _gram_inverse(system: _System) -> Callable[[Array], Array] | None:
    """Return the Gram matrix's pseudoinverse as a function, or None if its rank is unclear."""
    gram, diagonal = system.gram()
    diagonal[diagonal == 0] = diagonal.max()
    if not 1e-250 < diagonal.min() <= diagonal.max() < 1e250:
        return None
    # On a unit diagonal, the sizes of the columns (or rows) no longer count as ill-conditioning.
    scale = 1 / np.sqrt(diagonal)[:, None]
    gram *= scale
    gram *= scale.T
    norm = max(lapack.dlange("1", gram.T), 1)
    least = system.least_rcond(diagonal, norm)
    factor, failed = lapack.dpotrf(gram.T, lower=True, clean=False)
    basis, null = np.arange(len(gram)), np.zeros((len(gram), 0))
    if failed or not lapack.dpocon(factor, norm, uplo="L")[0] > least:
        factor, basis, null = _pivoted_cholesky(gram)
        if not len(basis) or not lapack.dpocon(factor, norm, uplo="L")[0] > least:
            return None
        null = qr(scale * null, mode="economic", check_finite=False)[0]
        # Only A itself can tell a null direction from one that squaring has lost.
        if not system.annuls(null):
            return None

    def inverse(values: Array) -> Array:
        values = scale * (values - null @ (null.T @ values))
        solution = np.zeros_like(values)
        solution[basis] = scale[basis] * lapack.dpotrs(factor, values[basis], lower=True)[0]
        return solution - null @ (null.T @ solution)

    return inverse


def _pivoted_cholesky(gram: Array) -> tuple[Array, Array, Array]:
    """Return the factor of a largest independent set, that set, and a basis of the null space."""
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=_LEAST_RCOND, lower=True, overwrite_a=True)
    basis, dependent = np.split(order - 1, [rank])
    leading = np.asfortranarray(factor[:rank, :rank])
    null = np.zeros((len(gram), len(dependent)))
    null[dependent, np.arange(len(dependent))] = -1
    if rank:
        null[basis] = solve_triangular(leading, factor[rank:, :rank].T, lower=True, trans="T")
    return leading, basis, null


def _by_cholesky(system: _System, Y: Array) -> Array | None:
    """Solve and refine the normal equations, or return None if they cannot be trusted."""
    inverse = _gram_inverse(system)
    if inverse is None:
        return None
    coef, residual = np.zeros((system.shape[1], Y.shape[1])), Y
    for _ in range(1 + _MOST_REFINEMENTS):
        if system.wide:
            correction = system.transpose_times(inverse(residual))
        else:
            correction = inverse(system.transpose_times(residual))
        coef += correction
        if (np.abs(correction).max(axis=0) <= _SETTLED * np.abs(coef).max(axis=0)).all():
            return coef
        residual = Y - system.times(coef)
    return None


def _by_lsmr(system: _System, Y: Array, max_iter: int) -> tuple[Array, bool]:
    """Iterate from zero, which keeps to the span of the rows. Also say if all targets converged."""
    operator = LinearOperator(system.shape, system.times, system.transpose_times, dtype=np.float64)
    runs = [lsmr(operator, y, atol=1e-14, btol=1e-14, conlim=0, maxiter=max_iter) for y in Y.T]
    return np.array([run[0] for run in runs]).T, all(run[2] < max_iter for run in runs)


def _by_svd(system: _System, A: Array, Y: Array) -> Array:
    """Solve with A itself, or with its triangle and the targets rotated to match."""
    sizes = system.sizes[:, None]
    left, values, right = svd(A / sizes.T, full_matrices=False, check_finite=False)
    rank = system.rank(values)
    span, coordinates = right[:rank].T, left[:, :rank].T @ Y / values[:rank, None]
    scaled = span @ coordinates / sizes
    if rank in (0, len(sizes)):
        return scaled
    # The shortest w with span'(sizes·w) = coordinates. Sorting and pivoting keep the small rows.
    order = np.argsort(-system.sizes)
    basis, triangle, pivots = qr((sizes * span)[order], mode="economic", pivoting=True)
    shortest = np.empty_like(scaled)
    shortest[order] = basis @ solve_triangular(triangle, coordinates[pivots], trans="T")
    return _shortest_if_harmless(system, shortest, scaled, Y)


def _by_wide_qr(system: _System, Y: Array) -> Array:
    """Find the rank from one triangle of sparse A', and the shortest solution from another."""
    sizes = system.sizes[:, None]
    triangle = _triangle(system, lambda part: system.tall_block(part) / sizes[part])
    _, values, right = svd(triangle, check_finite=False)
    rank = system.rank(values)
    span = right[:rank].T

    def solution(factor: Array, lengths: Array | float) -> Array:
        # The orthogonal factor is not kept, so go through A' and refine.
        coef = np.zeros((len(sizes), Y.shape[1]))
        for _ in range(_MOST_REFINEMENTS):
            dual = cho_solve((factor, False), span.T @ (Y - system.times(coef)), check_finite=False)
            coef += system.transpose_times(span @ dual) / lengths / lengths
        return coef

    with np.errstate(all="ignore"):  # if this fails, the other solution stands
        shortest = solution(_triangle(system, lambda part: system.tall_block(part) @ span), 1.0)
        return _shortest_if_harmless(system, shortest, solution(np.diag(values[:rank]), sizes), Y)


def _shortest_if_harmless(system: _System, shortest: Array, scaled: Array, Y: Array) -> Array:
    """Keep the solution for scaled columns where the shortest leans on the rounding of a column."""
    moved = np.hypot.reduce(system.times(shortest - scaled), axis=0, initial=0)
    return np.where(moved <= _HARMLESS * np.hypot.reduce(Y, axis=0, initial=0), shortest, scaled)


def _triangle(system: _System, block: Callable[[slice], Array]) -> Array:
    """Return the R of a QR factorisation, given the rows along A's long side a block at a time."""
    short, long = sorted(system.shape)
    triangle = block(slice(0))
    for part in even_slices(long, max(2 * short, _QR_BLOCK_ENTRIES // short)):
        rows = np.vstack([triangle, block(part)])
        triangle = qr(rows, mode="r", check_finite=False)[0][: rows.shape[1]]
    return triangle
