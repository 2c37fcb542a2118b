"""The fit that the early-stopped classifier and regressor share."""

import copy
import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, _fit_context
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from earlyfit._core.problem import Problem, Settings
from earlyfit._core.record import FitPath
from earlyfit._core.tuning import Trial, tune
from earlyfit._design.base import Design
from earlyfit._design.choice import cheapest_design
from earlyfit._design.columns import Columns
from earlyfit._design.damping import damp_huge_rows
from earlyfit._design.gram import KernelDesign
from earlyfit._estimators.base import LinearModelMixin
from earlyfit._estimators.folds import Folds, make_folds
from earlyfit._estimators.kernels import KERNEL_CONSTRAINTS, Kernel, require_square
from earlyfit._estimators.posing import Validation, pose
from earlyfit._estimators.progress import Progress
from earlyfit._estimators.sample import Sample
from earlyfit._typing import Array, Matrix
from earlyfit._validation import canonical, is_plain, one_per_row, row_weights


class EarlyStopEstimator(LinearModelMixin, CallbackSupportMixin, BaseEstimator):
    """Subclasses say how targets are read, which trial judges them, and what is kept of it."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "stop": [StrOptions({"cv", "1se"}), Interval(Real, 0, None, closed="left")],
        "cv": [StrOptions({"auto"}), "cv_object"],
        "calibrate": ["boolean"],
        "scale": [StrOptions({"auto"}), "boolean"],
        "fit_intercept": ["boolean"],
        "step_size": [Interval(Real, 0, None, closed="neither"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        **KERNEL_CONSTRAINTS,
    }
    _trial: ClassVar[type[Trial]]
    _target_checks: ClassVar[dict[str, bool]] = {}
    _needs_for_tuning: ClassVar[str]
    _held_out_attributes: ClassVar[tuple[str, ...]]
    path_: FitPath
    # Each column's variance and the unit that it is in, for comparing coefficients.
    _column_sizes: tuple[Array, Array] | None

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: Matrix | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Follow the path, and keep the best model on it.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,), or (n_samples, n_targets) for the regressor
        sample_weight : array of shape (n_samples,), optional
        groups : array of shape (n_samples,), optional
            Rows of one group, such as one patient's, are never on both sides of a fold.
        X_val, y_val, sample_weight_val : optional
            A validation set, which replaces the folds. The model does not train on it.
        """
        user_X = X
        X, given = self._checked(X, y, sample_weight)
        sample, targets = self._gather(X, given, row_weights(sample_weight, len(given)))
        if groups is not None:
            groups = one_per_row(groups, len(given), "groups")
            groups = groups.astype(str) if groups.dtype == object else groups
        self._kernel = None
        if self.kernel != "linear":
            self._kernel = Kernel.of(self, sample.X, sample.weights, sample.cell_rows)

        held_out: Folds | Validation | None = None
        if X_val is not None or y_val is not None or sample_weight_val is not None:
            held_out = self._validation_set(X_val, y_val, sample_weight_val)
        elif self.calibrate or isinstance(self.stop, str):
            cv = "auto" if self.cv is None else self.cv
            held_out = make_folds(cv, sample, X, given, groups, self._seed())

        columns, damping = None, np.ones_like(sample.weights)
        if self._kernel is None:
            columns = Columns.measure(sample.X, sample.weights, centred=self.fit_intercept)
            if self._damps_huge_rows():
                columns, damping = damp_huge_rows(columns)
        self._column_sizes = None if columns is None else (columns.variance, columns.unit)
        problem = pose(sample, targets, damping, held_out)
        constant = columns is not None and not columns.variance.any()
        if held_out is not None and problem.evidence is None and not constant:
            warnings.warn(
                "No fold has enough to both train on and hold out, so the model is neither tuned "
                f"nor calibrated. Give {self._needs_for_tuning}, or pass X_val and y_val.",
                stacklevel=3,
            )
        progress = Progress(self, X if self._encoding is None else user_X, given)
        self._keep(self._tune(sample, columns, problem, progress), sample, problem)
        progress.finish()
        return self

    def at(self, time: float) -> Self:
        """Return a copy of this model at another time of its path.

        It is exact at ``path_.times`` and interpolated between them. It has no out-of-fold
        predictions.
        """
        check_is_fitted(self, "path_")
        model = copy.copy(self)
        coef, intercept, model.temperature_ = self.path_.model_at(time)
        model.__dict__.update(self._model_attributes(coef, intercept), stop_time_=time)
        for name in self._held_out_attributes:
            model.__dict__.pop(name, None)
        return model

    def _gather(self, X: Matrix, y: Array, weights: Array) -> tuple[Sample, Array]:
        """Return the distinct rows, and their targets as the trial takes them."""
        raise NotImplementedError

    def _read_validation(self, y: Array, weights: Array) -> tuple[Array, Array]:
        """Return the validation set's targets as the trial takes them, and their weights."""
        raise NotImplementedError

    def _keep(self, trial: Any, sample: Sample, problem: Problem) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _n_outputs(self, problem: Problem) -> int:
        raise NotImplementedError

    def _damps_huge_rows(self) -> bool:
        return False

    def _model_attributes(self, coef: Array, intercept: Array) -> dict[str, Any]:
        if self._kernel is None:
            return {"coef_": coef, "intercept_": intercept}
        return {"dual_coef_": coef, "_dual_coef": coef, "intercept_": intercept}

    def _checked(self, X: Matrix, y: ArrayLike, weights: Any) -> tuple[Matrix, Array]:
        for name in ("coef_", "dual_coef_", "intercept_", *self._held_out_attributes):
            self.__dict__.pop(name, None)
        linear = self.kernel == "linear"
        if not linear and not isinstance(self.scale, str) and self.scale:
            raise ValueError(
                "scale=True needs kernel='linear'. Put a StandardScaler before a kernel model."
            )
        # Measuring the columns finds any NaN or infinity, without a pass of its own.
        X, checked = self._training_data(
            X,
            y,
            weights,
            skip_check_array=linear and is_plain(X, y),
            ensure_all_finite=not linear,
            **self._target_checks,
        )
        require_square(self, X)
        return canonical(X), checked

    def _validation_set(self, X: Any, y: Any, weights: Any) -> Validation:
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        X, y = self._new_data(X, y, **self._target_checks)
        weights = row_weights(weights, len(y), "sample_weight_val")
        X = X if self._kernel is None else self._kernel.between(X)
        return Validation(X, *self._read_validation(y, weights))

    def _designs(
        self, sample: Sample, columns: Columns | None, problem: Problem
    ) -> Iterator[tuple[Design, bool]]:
        """Yield each design that is worth a trial, and whether it is rescaled."""
        if self._kernel is not None:
            gram = self._kernel.gram(sample.X, copies=2)
            yield KernelDesign(gram, sample.weights, centred=self.fit_intercept), False
        if columns is None:
            return
        choices = [bool(self.scale)]
        if self.scale == "auto":
            # A time that the user gives means something only on a scale that the user knows.
            can_choose = isinstance(self.stop, str) and problem.evidence
            choices = columns.worth_rescaling() if can_choose else [False]
        n_vectors = len(problem.weights) * self._n_outputs(problem)
        for scaled in choices:
            scaling = columns.rescaled() if scaled else columns.as_given()
            yield cheapest_design(columns, scaling, n_vectors), scaled

    def _tune(
        self, sample: Sample, columns: Columns | None, problem: Problem, progress: Progress
    ) -> Trial:
        settings = Settings(
            self.stop,
            self.calibrate,
            self.method,
            self.fit_intercept,
            self.step_size,
            self.max_iter,
        )
        designs = self._designs(sample, columns, problem)
        trial, self.n_iter_, ran_out = tune(
            self._trial, designs, problem, settings, sample.X.shape[1], progress.checkpoint
        )
        if ran_out:
            warnings.warn(
                f"The path was cut short by max_iter={self.max_iter}. The model is the best so "
                "far; raise max_iter to look further.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return trial

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))
