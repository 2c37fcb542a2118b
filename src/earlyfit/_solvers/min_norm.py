"""The shortest least-squares solution, X⁺y, by the cheapest method that stays accurate.

Cholesky's method on the smaller Gram matrix is tried first, with pivoting if that is singular. It
squares the condition number, so it is kept only if that is moderate and refinement against X itself
converges. Otherwise dense X goes to the SVD, and sparse X to LSMR or to QR a block at a time.
"""

import warnings
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, lstsq, qr, solve_triangular, svd
from scipy.sparse.linalg import LinearOperator, lsmr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import safe_sparse_dot

from earlyfit._design.memory import square_fits
from earlyfit._design.products import even_slices
from earlyfit._typing import Array, Matrix

_EPSILON = float(np.finfo(np.float64).eps)
_LEAST_RCOND = 1e-12
_NULL_PROBES = 8
_MOST_REFINEMENTS = 5
_SETTLED = 1e-8  # a correction this small, beside the solution, leaves far less behind it
_LARGEST_SPARSE_CHOLESKY = 2000
_CHEAP_QR, _DEAR_QR = 1e9, 2e12  # in long side × short side²
_QR_BLOCK_ENTRIES = 2**20
_QR_COPIES = 8  # the triangle, its singular vectors and LAPACK's workspace


class _System:
    """The matrix ``A = diag(roots)·(X/unit - mean)``, where sparse X is centred only implicitly."""

    def __init__(self, X: Matrix, weights: Array, fit_intercept: bool) -> None:
        self.shape = X.shape
        self.wide = X.shape[0] <= X.shape[1]
        # Smaller singular values, as a share of the largest, are the rounding of X or of LAPACK.
        self.cutoff = max(float(np.finfo(X.dtype).eps), _EPSILON * max(X.shape))
        self.centred = fit_intercept
        self.roots = np.sqrt(weights)
        self.mean = self._pending = np.zeros(X.shape[1])
        X = X.astype(np.float64, copy=False)
        self.unit = 1.0
        if sp.issparse(X) and X.data.any():
            # LAPACK's SVD guards its squares against overflow, but the sparse methods do not.
            self.unit = 2.0 ** np.frexp(np.abs(X.data).max())[1]
            X = X / self.unit
        if fit_intercept and sp.issparse(X):
            self.mean = self._pending = (weights / weights.sum()) @ X
        elif fit_intercept:
            X, self.mean = _centred(X, weights)
        if weights.min() < 1:
            X = sp.diags_array(self.roots) @ X
        self.stored = X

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
        with np.errstate(over="ignore"):  # in the squared residuals, which are not used
            return lstsq(system.stored, Y, cond=system.cutoff, check_finite=False)[0]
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
    return _by_blockwise_qr(system, Y)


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
    least = max(_LEAST_RCOND, system.cutoff**2 * diagonal.max() / diagonal.min())
    factor, failed = lapack.dpotrf(gram.T, lower=True, clean=False)
    basis, null = np.arange(len(gram)), np.zeros((len(gram), 0))
    if failed or not lapack.dpocon(factor, norm, uplo="L")[0] > least:
        factor, basis, null = _pivoted_cholesky(gram)
        if not len(basis) or not lapack.dpocon(factor, norm, uplo="L")[0] > least:
            return None
        null = qr(scale * null, mode="economic", check_finite=False)[0]
        # Only A itself can tell a null direction from one that squaring has lost.
        probes = null @ np.random.default_rng(0).standard_normal((null.shape[1], _NULL_PROBES))
        images = system.transpose_times(probes) if system.wide else system.times(probes)
        if not (images**2).sum() / _NULL_PROBES <= system.cutoff**2 * diagonal.max():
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


def _by_blockwise_qr(system: _System, Y: Array) -> Array:
    """Reduce sparse A to a triangle with the same singular values, and invert those."""
    short, long = sorted(system.shape)
    triangle = np.zeros((0, short if system.wide else short + Y.shape[1]))
    for part in even_slices(long, max(2 * short, _QR_BLOCK_ENTRIES // short)):
        block = system.tall_block(part)
        block = block if system.wide else np.hstack([block, Y[part]])
        triangle = qr(np.vstack([triangle, block]), mode="r", check_finite=False)[0][:short]
    left, values, right = svd(triangle[:short, :short], check_finite=False)
    # Implicit centring rounds in proportion to the mean, however small the rest is.
    mean_size = np.abs(system.mean).max() * np.linalg.norm(system.roots)
    kept = values > system.cutoff * max(values[0], mean_size)
    left, values, right = left[:, kept], values[kept, None], right[kept]
    if not system.wide:
        return right.T @ (left.T @ triangle[:short, short:] / values)
    # A = R'Q', and Q is not kept, so go through A' and refine.
    coef = np.zeros((long, Y.shape[1]))
    for _ in range(3):
        coef += system.transpose_times(
            right.T @ (right @ (Y - system.times(coef)) / values / values)
        )
    return coef
