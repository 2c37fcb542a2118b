"""Weighted column statistics, and the centring and scaling that follow from them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from earlyfit._design.products import even_slices
from earlyfit._typing import Array, Matrix

_BLOCK_ENTRIES = 2**17
_ALIKE_LOG_VARIANCE = 0.7  # a factor of 2
_FEW_COLUMNS = 0.02
ORDINARY_KURTOSIS = 10


@dataclass(frozen=True)
class Scaling:
    """The map from a stored row x to the design's row ``(x - centre) * multiplier``.

    The stored matrix is the user's divided by ``unit``. ``variance`` is that of the design's
    columns, and sums to 1 unless all are constant.
    """

    centre: Array
    multiplier: Array
    variance: Array
    unit: Array
    time_unit: float

    def of_columns(self, kept: Array) -> "Scaling":
        """Return the scaling of some of the columns, which include all that vary."""
        arrays = self.centre, self.multiplier, self.variance, self.unit
        centre, multiplier, variance, unit = (each[kept] for each in arrays)
        return Scaling(centre, multiplier, variance, unit, self.time_unit)


@dataclass(frozen=True)
class Columns:
    """A matrix, with the moments of its columns about their means or about zero.

    Attributes
    ----------
    matrix, unit
        The user's X is ``matrix * unit``. Units are 1 unless squares would overflow or vanish.
    variance, kurtosis
        The second moment, and the fourth over its square. Both are 0 in a constant column.
    """

    matrix: Matrix
    weights: Array
    unit: Array
    centred: bool
    centre: Array
    variance: Array
    kurtosis: Array

    @classmethod
    def measure(cls, X: Matrix, weights: Array, *, centred: bool) -> "Columns":
        """Measure X under positive row weights, in float64, without changing it."""
        weights, ones = weights / weights.sum(), np.ones(X.shape[1])
        with np.errstate(all="ignore"):
            centre, second, fourth = _moments(X, weights, None, centred)
            kurtosis = fourth / second**2
            # Most columns are far from overflow, underflow and constancy, and need no more.
            safe, offset = _safe_size(X), np.abs(centre)
            least = np.maximum(1 / safe, 1e3 * np.finfo(X.dtype).eps * offset)
            sure = (second > least**2) & (fourth < safe**4) & (offset < safe)
        if not np.isfinite(fourth.sum()):
            return cls._measure_by_range(X, weights, centred)
        if not sure.all():
            rest = cls._measure_by_range(X[:, ~sure], weights, centred)
            if (rest.unit != 1).any():
                return cls._measure_by_range(X, weights, centred)
            centre[~sure], second[~sure], kurtosis[~sure] = (
                rest.centre,
                rest.variance,
                rest.kurtosis,
            )
        return cls(X, weights, ones, centred, centre, second, kurtosis)

    @classmethod
    def _measure_by_range(cls, X: Matrix, weights: Array, centred: bool) -> "Columns":
        """Find each column's range first, and work in units of that."""
        low, high = _column_range(X)
        peak = np.maximum(-low, high)
        if not np.isfinite(peak.max()):
            raise ValueError(
                f"X contains NaN or infinity, first in column {np.isfinite(peak).argmin()}. Drop "
                "those rows, or fill them in, for example with sklearn.impute.SimpleImputer."
            )
        unit = np.ones_like(peak)
        safe = _safe_size(X)
        if peak.max() > safe or ((peak > 0) & (peak < 1 / safe)).any():
            # Powers of two divide exactly.
            unit = np.ldexp(1.0, np.frexp(peak)[1] - 1)
            X, low, high, peak = _divide_columns(X, unit), low / unit, high / unit, peak / unit
        reach = high - low if centred else peak
        # A column that differs only in its last bits, or by next to underflow, holds no data.
        limits = np.finfo(X.dtype)
        varies = reach > np.maximum(2 * limits.eps * peak, 1e4 * float(limits.tiny) / unit)
        reach = np.where(varies, reach, 1.0)
        centre, second, fourth = _moments(X, weights, reach, centred)
        reach *= varies & (second > 0)
        kurtosis = np.divide(fourth, second**2, np.zeros_like(fourth), where=reach * second**2 > 0)
        return cls(X, weights, unit, centred, centre, second * reach**2, kurtosis)

    def as_given(self) -> Scaling:
        """Keep the columns' relative sizes."""
        varies = self.variance > 0
        largest = float(self.unit[varies].max(initial=0.0)) or 1.0
        return self._normalised(np.where(varies, self.unit, 0.0) / largest, largest)

    @property
    def spread(self) -> Array:
        """The standard deviation, but larger for a column that is rarely far from its centre.

        Standardising would inflate a rare word most in the very rows that hold it, held-out ones
        too. So past a kurtosis of 10 this grows with the fourth root of the fourth moment.
        """
        return np.sqrt(self.variance * np.sqrt(np.maximum(self.kurtosis / ORDINARY_KURTOSIS, 1)))

    def rescaled(self) -> Scaling:
        """Divide each column by its spread."""
        return self._normalised(inverse_or_zero(self.spread), 1)

    def worth_rescaling(self) -> list[bool]:
        """Return which of rescaled (True) and as given (False) could be the better choice."""
        varies = self.variance > 0
        if not varies.any():
            return [False]
        sizes = np.log(self.variance[varies]) + 2 * np.log(self.unit[varies])
        # The variance that sampling alone gives to the sizes of normal columns.
        noise = 2 * float(self.weights @ self.weights)
        far = 3 * _ALIKE_LOG_VARIANCE + noise**0.5
        tiny = sizes < sizes.mean() - far
        others = sizes[~tiny]
        if (
            tiny.mean() > _FEW_COLUMNS
            or others.max() > others.mean() + far
            or others.var() > _ALIKE_LOG_VARIANCE**2 / 4 + 2 * noise
        ):
            return [True, False]
        # A few tiny columns would go unheard, and it costs next to nothing to hear them.
        return [bool(tiny.any())]

    def squared_lengths(self, centre: Array, multiplier: Array) -> Array:
        """Return the squared length of each row of ``(matrix - centre) * multiplier``."""
        X = self.matrix
        if sp.issparse(X):
            factors = multiplier**2
            change = _with_values(X, X.data * (X.data - (2 * centre).take(X.indices)))
            return np.maximum(change @ factors + centre**2 @ factors, 0)
        centre, multiplier = centre.astype(X.dtype), multiplier.astype(X.dtype)
        parts = ((X[rows] - centre) * multiplier for rows in _blocks(X))
        return np.concatenate([np.vecdot(part, part) for part in parts])

    def _normalised(self, multiplier: Array, left_out: float) -> Scaling:
        variance = self.variance * multiplier**2
        total = float(variance.sum()) or 1.0
        time_unit = min(max(total * left_out * left_out, 1e-280), 1e280)
        return Scaling(self.centre, multiplier / total**0.5, variance / total, self.unit, time_unit)


def inverse_or_zero(values: Array) -> Array:
    """Return 1 / values where they are positive, and 0 elsewhere."""
    return np.divide(1, values, np.zeros_like(values), where=values > 0)


def _blocks(X: Array) -> list[slice]:
    return even_slices(len(X), max(_BLOCK_ENTRIES // X.shape[1], 16))


def _with_values(X: Matrix, values: Array) -> Matrix:
    return sp.csr_array((values, X.indices, X.indptr), shape=X.shape)


def _divide_columns(X: Matrix, divisor: Array) -> Matrix:
    if sp.issparse(X):
        return _with_values(X, (X.data / divisor[X.indices]).astype(X.dtype))
    return X / divisor.astype(X.dtype)


def _column_range(X: Matrix) -> tuple[Array, Array]:
    if not sp.issparse(X):
        return X.min(axis=0).astype(np.float64), X.max(axis=0).astype(np.float64)
    full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    low = np.where(full, np.inf, 0).astype(X.dtype)
    high = -low
    with np.errstate(invalid="ignore"):
        np.minimum.at(low, X.indices, X.data)
        np.maximum.at(high, X.indices, X.data)
    return low.astype(np.float64), high.astype(np.float64)


def _safe_size(X: Matrix) -> float:
    """Return a size whose fourth power, and its inverse, fit X's type with room to spare."""
    return float(np.finfo(X.dtype).max) ** (1 / 5)


def _moments(X: Matrix, weights: Array, reach: Array | None, centred: bool) -> tuple[Array, ...]:
    """Return the centre, and the second and fourth moments about it, in units of any ``reach``."""
    return (_sparse_moments if sp.issparse(X) else _dense_moments)(X, weights, reach, centred)


def _dense_moments(
    X: Array, weights: Array, reach: Array | None, centred: bool
) -> tuple[Array, ...]:
    blocks, weights = _blocks(X), weights.astype(X.dtype)
    centre, first, second, fourth = np.zeros((4, X.shape[1]))
    if centred:
        for rows in blocks:
            centre += weights[rows] @ X[rows]
    rough_centre = centre.astype(X.dtype)
    for rows in blocks:
        powers = X[rows] - rough_centre
        if reach is not None:
            powers /= reach.astype(X.dtype)
        first += weights[rows] @ powers
        second += weights[rows] @ np.square(powers, out=powers)
        fourth += weights[rows] @ np.square(powers, out=powers)
    if not centred:
        return centre, second, fourth
    # The first moment is what rounding left out of the rough centre.
    left_out = first if reach is None else first * reach
    return rough_centre + left_out, np.maximum(second - first**2, 0), fourth


def _sparse_moments(
    X: Matrix, weights: Array, reach: Array | None, centred: bool
) -> tuple[Array, ...]:
    """Work from the stored entries, then add the zeros' share."""
    by_column = sp.csc_array((X.data, X.indices, X.indptr), shape=X.shape[::-1])

    def total(values: Array) -> Array:
        by_column.data = values
        return by_column @ weights

    values = X.data.astype(np.float64)
    centre = total(values) * centred
    zeros_weight = 1 - total(np.ones_like(values))
    # Of a column with no zeros, only rounding is left.
    zeros_weight[zeros_weight < weights.min() / 2 + 1e-13] = 0
    values -= centre.take(X.indices)
    if reach is not None:
        values /= reach.take(X.indices)
    zeros_square = np.square(centre if reach is None else centre / reach)
    second = total(np.square(values, out=values)) + zeros_weight * zeros_square
    return centre, second, total(np.square(values, out=values)) + zeros_weight * zeros_square**2
