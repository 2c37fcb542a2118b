"""Reduce the user's rows to distinct, weighted ones.

Everything downstream sees only this form. That is why a weight of 0 equals a dropped row, a whole
weight equals repeats, and scaling all weights changes nothing.
"""

from dataclasses import dataclass

import numpy as np

from earlyfit._estimators.repeats import first_identical_row, independent_counts, whole_counts
from earlyfit._typing import Array, Matrix


@dataclass(frozen=True)
class Sample:
    """Distinct pairs of a row and a label, called cells, in order of first appearance.

    Attributes
    ----------
    X, labels, weights
        One entry per cell.
    counts
        How many independent observations each cell stands for.
    patterns
        Equal for cells that have the same row, and so must share a fold.
    rows, row_cells, row_weights
        The user's rows of positive weight, the cell of each, and its weight.
    n_user_rows : int
    """

    X: Matrix
    labels: Array
    weights: Array
    counts: Array
    patterns: Array
    rows: Array
    row_cells: Array
    row_weights: Array
    n_user_rows: int

    @classmethod
    def gather(cls, X: Matrix, labels: Array, weights: Array, class_factors: Array) -> "Sample":
        """Drop rows of weight 0 and merge repeats. X is copied only if there are any."""
        n_user_rows, n_classes = len(labels), len(class_factors)
        rows = np.flatnonzero(weights)
        patterns = first_identical_row(X)
        kept, cells = rows, np.arange(len(rows))
        if (patterns != np.arange(n_user_rows)).any():
            keys = (patterns * n_classes + labels)[rows]
            _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
            leads = np.zeros(len(rows), bool)
            leads[firsts] = True
            kept, cells = rows[leads], (np.cumsum(leads) - 1)[firsts][kinds]
        if len(kept) < n_user_rows:
            X = X[kept]
        weights = weights[rows]
        patterns = patterns[kept]
        counts = independent_counts(
            X, np.bincount(cells, whole_counts(weights)), patterns, n_classes
        )
        weights = weights / weights.max() * class_factors[labels[rows]]
        merged = np.bincount(cells, weights)
        return cls(X, labels[kept], merged, counts, patterns, rows, cells, weights, n_user_rows)

    def cell_weights(self, user_rows: Array) -> Array:
        """Return the weight that the given rows of the user's X put in each cell."""
        uses = np.bincount(np.arange(self.n_user_rows)[user_rows], minlength=self.n_user_rows)
        return np.bincount(self.row_cells, uses[self.rows] * self.row_weights)

    def effective_size(self, weights: Array) -> float:
        """Return how many equally weighted observations the cells are worth under ``weights``."""
        weights = weights / weights.sum()
        return float(1 / (weights**2 / self.counts).sum())

    def truncation(self) -> Array:
        """Return factors that stop any one observation from ruling the held-out loss.

        Among a class's m observations, none keeps more than √m times their mean weight.
        """
        sizes = np.bincount(self.labels, self.counts)
        caps = np.bincount(self.labels, self.weights) / np.sqrt(sizes)
        return caps[self.labels] / np.maximum(self.weights / self.counts, caps[self.labels])
