"""Logistic regression, regularised by stopping gradient descent at the right time."""

import copy
import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, _fit_context
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from earlyfit._core.losses import probabilities
from earlyfit._core.trial import Evidence, Settings, Trial
from earlyfit._core.tuning import tune
from earlyfit._design.columns import Columns
from earlyfit._estimators.classification import Validation, pose
from earlyfit._estimators.folds import Folds, make_folds
from earlyfit._estimators.progress import Progress
from earlyfit._estimators.sample import Sample
from earlyfit._typing import Array, Matrix
from earlyfit._validation import MATRIX_CHECKS, canonical, is_plain, one_per_row, row_weights


class EarlyStopClassifier(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """Logistic regression that tunes and calibrates itself in one run of gradient descent.

    Descent on the mean log loss for a time τ acts like a ridge penalty of 1/τ (Wu, Bartlett,
    Telgarsky and Yu, arXiv 2502.13283). The fit on all rows and the folds move together, and
    the model is taken at the time, and the temperature, that did best on held-out rows.

    Parameters
    ----------
    stop : {"cv", "1se"} or float, default="cv"
        Stop at the least held-out loss, at the earliest time within one standard error of it,
        or at the given τ.
    cv : "auto", int, splitter or iterable of splits, default="auto"
        "auto" and an integer deal out stratified folds that keep groups, and copies of a row,
        together. "auto" repeats five folds on small data, and runs fewer on large data.
    calibrate : bool, default=True
        Fit a temperature to the held-out scores at each time.
    scale : "auto" or bool, default="auto"
        Rescale the columns, or leave them. "auto" tries both if they differ in size, and leaves
        them when ``stop`` is a time.
    method : {"chebyshev", "gd"}, default="chebyshev"
        Long stabilised steps, or plain descent with a fixed step.
    fit_intercept : bool, default=True
    step_size : float, optional
        The step of "gd", or the first step of "chebyshev". The default is 1 / curvature.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each row of a class.
    max_iter : int, default=10_000
        The most gradient evaluations to use.
    random_state : int, RandomState or None, default=0
        Shuffles the folds.
    verbose : int or bool, default=0
        Print a line to standard error at each checkpoint.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels that have any weight.
    coef_ : array of shape (1, n_features) or (n_classes, n_features)
        In the units of X, and float32 if X was.
    intercept_ : array of shape (1,) or (n_classes,)
    stop_time_ : float
    temperature_ : float
        The divisor already folded into ``coef_``.
    n_iter_ : int
        Gradient evaluations, each of which moves all the folds.
    path_ : FitPath
        Losses, norms, margins and models at every checkpoint, and why the run ended.
    oof_proba_ : array of shape (n_samples, n_classes)
        Out-of-fold probabilities at the stop, averaged over repeats. NaN for a row that no fold
        held out; an integer ``cv`` holds out every row of a class that has more than one.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = EarlyStopClassifier().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.93
    True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "stop": [StrOptions({"cv", "1se"}), Interval(Real, 0, None, closed="left")],
        "cv": [StrOptions({"auto"}), "cv_object"],
        "calibrate": ["boolean"],
        "scale": [StrOptions({"auto"}), "boolean"],
        "method": [StrOptions({"chebyshev", "gd"})],
        "fit_intercept": ["boolean"],
        "step_size": [Interval(Real, 0, None, closed="neither"), None],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        *,
        stop: str | float = "cv",
        cv: Any = "auto",
        calibrate: bool = True,
        scale: str | bool = "auto",
        method: str = "chebyshev",
        fit_intercept: bool = True,
        step_size: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = 10_000,
        random_state: int | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self.stop = stop
        self.cv = cv
        self.calibrate = calibrate
        self.scale = scale
        self.method = method
        self.fit_intercept = fit_intercept
        self.step_size = step_size
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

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
        X : array or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        groups : array of shape (n_samples,), optional
            Rows of one group, such as one patient's, are never on both sides of a fold.
        X_val, y_val, sample_weight_val : optional
            A validation set, which replaces the folds. The model does not train on it.
        """
        # Measuring the columns finds any NaN or infinity, without a pass of its own.
        X, labels = validate_data(
            self, X, y, skip_check_array=is_plain(X, y), ensure_all_finite=False, **MATRIX_CHECKS
        )
        X = canonical(X)
        sample, class_factors = self._gather(X, labels, sample_weight)
        if groups is not None:
            groups = one_per_row(groups, len(labels), "groups")

        held_out: Folds | Validation | None = None
        if X_val is not None or y_val is not None or sample_weight_val is not None:
            held_out = self._validation_set(X_val, y_val, sample_weight_val, class_factors)
        elif self.calibrate or isinstance(self.stop, str):
            cv = "auto" if self.cv is None else self.cv
            held_out = make_folds(cv, sample, X, labels, groups, self._seed())

        progress = Progress(self, X, labels)
        columns = Columns.measure(sample.X, sample.weights, centred=self.fit_intercept)
        damping = np.ones_like(sample.weights)
        if self.method != "gd":
            columns, damping = columns.damp_huge_rows()
        problem = pose(sample, damping, held_out, fit_intercept=self.fit_intercept)
        if held_out is not None and problem.evidence is None:
            warnings.warn(
                "No fold can both train on and hold out two classes, so the model is neither "
                "tuned nor calibrated. Give two classes at least two distinct rows (or groups) "
                "each, or pass X_val and y_val.",
                stacklevel=2,
            )
        settings = Settings(
            self.stop,
            self.calibrate,
            self.method,
            self.fit_intercept,
            self.step_size,
            self.max_iter,
        )
        trial, self.n_iter_, ran_out = tune(
            columns, problem, settings, self.scale, progress.checkpoint
        )
        if ran_out:
            warnings.warn(
                f"The path was cut short by max_iter={self.max_iter}. The model is the best so "
                "far; raise max_iter to look further.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.path_ = trial.path()
        self._move_to(float(self.path_.times[trial.stop_index]))
        self.oof_proba_ = self._out_of_fold(sample, problem.evidence, trial)
        progress.finish()
        return self

    def at(self, time: float) -> Self:
        """Return a copy of this model at another time of its path.

        It is exact at ``path_.times`` and interpolated between them. It has no ``oof_proba_``.
        """
        check_is_fitted(self, "path_")
        model = copy.copy(self)
        model._move_to(time)
        model.__dict__.pop("oof_proba_", None)
        return model

    def decision_function(self, X: Matrix) -> Array:
        """Return the log odds of the second class, or one score per class if there are more."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Matrix) -> Array:
        """Return the most probable class of each row."""
        # From the probabilities, so that the two agree even where rounding makes a tie.
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

    def predict_proba(self, X: Matrix) -> Array:
        """Return the probability of each class, in the order of ``classes_``."""
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Matrix) -> Array:
        """Return the logarithms of the probabilities, which stay finite where those round to 0."""
        scores = self._scores(X)
        if scores.shape[1] == 1:
            return log_expit(np.concatenate([-scores, scores], axis=1))
        return log_softmax(scores, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _scores(self, X: Matrix) -> Array:
        check_is_fitted(self)
        scores = validate_data(self, X, reset=False, **MATRIX_CHECKS) @ self.coef_.T
        scores += self.intercept_
        return scores

    def _move_to(self, time: float) -> None:
        self.coef_, self.intercept_, self.temperature_ = self.path_.model_at(time)
        self.stop_time_ = time

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _gather(self, X: Matrix, y: Array, sample_weight: Any) -> tuple[Sample, Array]:
        """Set ``classes_``, and return the distinct rows and the weight of each class."""
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        weights = row_weights(sample_weight, len(y))
        totals = np.bincount(labels, weights / weights.max())
        factors = np.ones(len(classes))
        if self.class_weight == "balanced":
            np.divide(1, totals, out=factors, where=totals > 0)
        elif self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y)
            factors = row_weights(factors, len(classes), "class_weight")
        present = totals * factors > 0
        if present.sum() < 2:
            raise ValueError(
                f"y has only one class with any weight: {classes[present].tolist()}. "
                "Give rows of at least two classes."
            )
        self.classes_ = classes[present]
        numbers = np.maximum(np.cumsum(present) - 1, 0)
        factors = factors[present] / factors[present].max()
        return Sample.gather(X, numbers[labels], weights * present[labels], factors), factors

    def _validation_set(self, X: Any, y: Any, weights: Any, class_factors: Array) -> Validation:
        if X is None or y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        X, y = validate_data(self, X, y, reset=False, **MATRIX_CHECKS)
        names, labels = np.unique(y, return_inverse=True)
        numbers = {name: number for number, name in enumerate(self.classes_.tolist())}
        if unknown := [name for name in names.tolist() if name not in numbers]:
            raise ValueError(
                f"y_val has labels that y lacks: {unknown}. Drop or relabel those rows."
            )
        labels = np.array([numbers[name] for name in names.tolist()])[labels]
        weights = row_weights(weights, len(labels), "sample_weight_val") * class_factors[labels]
        return Validation(X, labels, weights)

    def _out_of_fold(self, sample: Sample, evidence: Evidence | None, trial: Trial) -> Array:
        by_row = np.full((sample.n_user_rows, len(self.classes_)), np.nan, self.coef_.dtype)
        if evidence is None or evidence.validation is not None:
            return by_row
        cells, starts, sizes = np.unique(evidence.pairs.rows, return_index=True, return_counts=True)
        means = np.add.reduceat(probabilities(trial.held_out_scores), starts) / sizes[:, None]
        places = np.full(len(sample.labels), -1)
        places[cells] = np.arange(len(cells))
        places = places[sample.row_cells]
        by_row[sample.rows[places >= 0]] = means[places[places >= 0]]
        return by_row
