"""Find identical rows, and tell copies of one observation from separate observations."""

import numpy as np
import scipy.sparse as sp

from earlyfit._design.products import even_slices
from earlyfit._typing import Array, Matrix

_SCREENED_COLUMNS = 8
_BLOCK_ENTRIES = 2**18
_MOST_OBSERVATIONS = 10**8  # NumPy draws without replacement only from under 1e9
_ENTROPY_ROWS = 512
_LARGEST_COUNT_OF_LEAST_WEIGHT = 16


def first_identical_row(X: Matrix) -> Array:
    """Return, for each row, the index of the first row that equals it."""
    first = np.arange(X.shape[0])
    rows = first
    if not sp.issparse(X) and X.shape[1] > 2 * _SCREENED_COLUMNS:
        # A few columns clear most rows of continuous data.
        rows = _with_repeated_key(_hashes(X[:, :: X.shape[1] // _SCREENED_COLUMNS], rows))
    keys = _hashes(X, rows)
    suspects = _with_repeated_key(keys)
    if len(suspects) == 0:
        return first
    rows = rows[suspects]
    _, leaders, kinds = np.unique(keys[suspects], return_index=True, return_inverse=True)
    originals = rows[leaders[kinds]]
    for block in even_slices(len(rows), _BLOCK_ENTRIES * X.shape[0] // max(X.size, 1)):
        same = (X[rows[block]] != X[originals[block]]).sum(axis=1) == 0
        first[rows[block][same]] = originals[block][same]
    return first


def _with_repeated_key(keys: Array) -> Array:
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated) == 0:
        return np.empty(0, np.intp)
    return np.flatnonzero(repeated.take(repeated.searchsorted(keys), mode="clip") == keys)


def _hashes(X: Matrix, rows: Array) -> Array:
    """Hash the given rows (all of them, if X is sparse) in integers, where sums are exact."""
    if len(rows) == 0:
        return np.empty(0, np.uint64)
    factors = np.random.default_rng(0).bit_generator.random_raw(X.shape[1]) | np.uint64(1)
    if sp.issparse(X):
        return sp.csr_array((_bits(X.data), X.indices, X.indptr), shape=X.shape) @ factors
    blocks = even_slices(len(rows), _BLOCK_ENTRIES // X.shape[1])
    return np.concatenate([_bits(X[rows[block]]) @ factors for block in blocks])


def _bits(values: Array) -> Array:
    # Adding zero turns -0.0 into 0.0. Round numbers differ only in their top bits: fold them down.
    bits = (values + 0.0).view(f"u{values.itemsize}").astype(np.uint64, copy=False)
    return bits ^ (bits >> np.uint64(32))


def whole_counts(weights: Array) -> Array:
    """Return whole numbers in proportion to the weights, or ones if there are no plain ones."""
    if weights.max() < 2**31 and (weights == np.round(weights)).all():
        return weights
    ratios = weights / weights.min()
    for least in range(1, _LARGEST_COUNT_OF_LEAST_WEIGHT + 1):
        counts = np.round(least * ratios)
        if counts.max() < 2**31 and np.abs(counts - least * ratios).max() < 1e-6:
            return counts
    return np.ones_like(weights)


def independent_counts(X: Matrix, counts: Array, patterns: Array, n_classes: int) -> Array:
    """Return how many separate observations each distinct row stands for.

    Repeats of a row are copies, worth one observation, unless chance explains them: the counts
    vary as sampling would make them, and either the columns allow few enough patterns or the
    row's pattern comes with more than one label.
    """
    counts = counts.astype(np.int64)
    counts //= np.gcd.reduce(counts)
    counts = -(-counts // (1 + counts.sum() // _MOST_OBSERVATIONS))
    varied = counts.max() > 1 and len(np.unique(counts)) > min(n_classes, len(counts) - 1)
    if not varied:
        return np.ones_like(counts)
    if _entropy_is_below(X, np.log(counts.sum()) + 3):
        return counts
    return np.where(np.bincount(patterns)[patterns] > 1, counts, 1)


def _entropy_is_below(X: Matrix, limit: float) -> bool:
    """Compare the limit with -ln of the chance that two rows agree, were columns independent."""
    X = X[:: -(-X.shape[0] // _ENTROPY_ROWS)]
    n_rows, entropy, start = X.shape[0], 0.0, 0
    while start < X.shape[1] and entropy < limit:
        part = sp.coo_array(X[:, start : 2 * start + 8])
        part.eliminate_zeros()
        cells, sizes = np.unique(part.col + 1j * part.data.astype(np.float64), return_counts=True)
        zeros = n_rows - np.bincount(part.col, minlength=part.shape[1])
        agreeing = np.bincount(cells.real.astype(np.intp), sizes**2, part.shape[1]) + zeros**2
        entropy -= np.log(agreeing / n_rows**2).sum()
        start = 2 * start + 8
    return entropy < limit
