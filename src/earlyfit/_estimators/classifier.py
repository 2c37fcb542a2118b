"""Logistic regression, regularised by stopping gradient descent at the right time."""

import warnings
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from earlyfit._core.class_trial import ClassTrial
from earlyfit._core.losses import probabilities
from earlyfit._core.problem import Problem
from earlyfit._estimators.early_stop import EarlyStopEstimator
from earlyfit._estimators.sample import Sample
from earlyfit._typing import Array, Matrix
from earlyfit._validation import row_weights


class EarlyStopClassifier(ClassifierMixin, EarlyStopEstimator):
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
    kernel : str or callable, default="linear"
        One of scikit-learn's names, "precomputed", or a function of two matrices. Any but
        "linear" needs memory for two matrices of n_samples² numbers, and leaves columns as given.
    gamma, degree, coef0
        The kernel's parameters, as in ``SVC``.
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
    coef_names_ : array of str
        The name of each column of ``coef_``. A data frame's text column has one per category.
    dual_coef_ : array of shape (1, n_distinct_rows) or (n_classes, n_distinct_rows)
        With a kernel, in place of ``coef_``: the weight of each distinct training row.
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
        **EarlyStopEstimator._parameter_constraints,
        "method": [StrOptions({"chebyshev", "gd"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }
    _trial = ClassTrial
    _needs_for_tuning = "two classes at least two distinct rows (or groups) each"
    _held_out_attributes = ("oof_proba_",)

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
        kernel: Any = "linear",
        gamma: str | float = "scale",
        degree: float = 3,
        coef0: float = 0.0,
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
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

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

    def _gather(self, X: Matrix, y: Array, weights: Array) -> tuple[Sample, Array]:
        """Set ``classes_``, and return the distinct rows and the number of each one's class."""
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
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
        self._class_factors = factors[present] / factors[present].max()
        sample = Sample.gather(X, numbers[labels], weights * present[labels], self._class_factors)
        return sample, sample.labels

    def _read_validation(self, y: Array, weights: Array) -> tuple[Array, Array]:
        names, labels = np.unique(y, return_inverse=True)
        numbers = {name: number for number, name in enumerate(self.classes_.tolist())}
        if unknown := [name for name in names.tolist() if name not in numbers]:
            raise ValueError(
                f"y_val has labels that y lacks: {unknown}. Drop or relabel those rows."
            )
        if len(names) < 2:
            raise ValueError("y_val has only one class. Give rows of at least two.")
        labels = np.array([numbers[name] for name in names.tolist()])[labels]
        return labels, weights * self._class_factors[labels]

    def _n_outputs(self, problem: Problem) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _damps_huge_rows(self) -> bool:
        return self.method != "gd"

    def _keep(self, trial: ClassTrial, sample: Sample, problem: Problem) -> None:
        self.path_ = path = trial.path()
        stop, evidence = trial.stop_index, problem.evidence
        self.__dict__.update(
            self._model_attributes(path.coef[stop].copy(), path.intercept[stop].copy())
        )
        self.stop_time_, self.temperature_ = float(path.times[stop]), float(path.temperature[stop])
        cells, proba = np.empty(0, np.intp), np.empty((0, len(self.classes_)), path.coef.dtype)
        if evidence is not None and evidence.validation is None:
            cells, proba = evidence.pairs.rows, probabilities(trial.held_out_scores)
        self.oof_proba_ = sample.by_user_row(cells, proba)
        copied = len(sample.rows) > 5 * sample.counts.sum() and self.cv == "auto"
        if copied and path.coef.any() and path.held_out_loss.min() > 0.97 * path.held_out_loss[0]:
            warnings.warn(
                f"X has only {len(sample.labels)} distinct rows, and none predicts another, "
                "so the model is near the class frequencies. If new rows will repeat these, pass "
                "cv=StratifiedKFold(shuffle=True) to let it memorise them.",
                stacklevel=4,
            )
