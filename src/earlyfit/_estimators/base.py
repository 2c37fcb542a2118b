"""What every estimator here shares: scores that are linear in X, or in a kernel of X."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from earlyfit._estimators.kernels import Kernel
from earlyfit._typing import Array, Matrix
from earlyfit._validation import MATRIX_CHECKS


class LinearModelMixin:
    """Scores from ``coef_`` and ``intercept_``, or from ``_dual_coef`` if ``_kernel`` is set."""

    coef_: Array
    intercept_: Any
    _kernel: Kernel | None = None
    _dual_coef: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def _scores(self, X: Matrix) -> Array:
        """Return the scores of new rows, as ``(rows, outputs)``."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **MATRIX_CHECKS)
        if self._kernel is None:
            scores = X @ np.atleast_2d(self.coef_).T
        else:
            scores = self._kernel.times(X, np.atleast_2d(self._dual_coef))
        scores += self.intercept_
        return scores
