"""Pose a classification task as runs for the core."""

from typing import NamedTuple

import numpy as np

from earlyfit._core.losses import Logistic, Softmax
from earlyfit._core.runs import HeldOut
from earlyfit._core.trial import Evidence, Problem
from earlyfit._estimators.folds import Folds
from earlyfit._estimators.sample import Sample
from earlyfit._typing import Array, Matrix

# Where the intercept of a class starts in a fold that trains on none of it, as a share of the
# class's frequency in all rows.
_ABSENT_CLASS_SHARE = 1e-3


class Validation(NamedTuple):
    """Rows that the user holds out, with labels numbered like the sample's."""

    X: Matrix
    labels: Array
    weights: Array


def pose(
    sample: Sample, damping: Array, held_out: Folds | Validation | None, *, fit_intercept: bool
) -> Problem:
    """Return the run on all rows, and a run for each fold that has something to tell.

    ``damping`` multiplies the weight of each cell.
    """
    labels = sample.labels
    n_classes = int(labels.max()) + 1
    weights, evidence = (sample.weights * damping)[None], None
    if isinstance(held_out, Folds):
        judging = held_out.held_out * (damping * sample.truncation())
        folds = _informative(Folds(held_out.training * damping, judging), labels)
        if folds is not None:
            weights = np.concatenate([weights, folds.training])
            cells, runs = np.nonzero(folds.held_out.T)
            evidence = Evidence(
                HeldOut(runs + 1, cells),
                _targets(labels[cells], n_classes),
                folds.held_out[runs, cells],
                sample.effective_size(folds.held_out.sum(axis=0)),
            )
    elif held_out is not None:
        shares = held_out.weights / held_out.weights.sum()
        pairs = HeldOut(np.zeros(len(shares), np.intp), np.arange(len(shares)))
        targets = _targets(held_out.labels, n_classes)
        evidence = Evidence(pairs, targets, shares, float(1 / (shares @ shares)), held_out.X)

    weights = weights / weights.sum(axis=1, keepdims=True)
    frequencies = _class_totals(weights, labels)
    logs = np.log(np.where(frequencies > 0, frequencies, _ABSENT_CLASS_SHARE * frequencies[0]))
    priors = np.diff(logs) if n_classes == 2 else logs - logs.mean(axis=1, keepdims=True)
    return Problem(
        loss=Logistic if n_classes == 2 else Softmax,
        targets=_targets(labels, n_classes),
        weights=weights,
        priors=priors * fit_intercept,
        sample_size=sample.effective_size(weights[0]),
        evidence=evidence,
    )


def _informative(folds: Folds, labels: Array) -> Folds | None:
    """Hold out only classes that the fold trains on: the final model knows them all."""
    known = _class_totals(folds.training, labels) > 0
    held_out = folds.held_out * known[:, labels]
    useful = (known.sum(axis=1) > 1) & held_out.any(axis=1)
    judged_classes = np.bincount(labels, held_out[useful].sum(axis=0))
    if np.count_nonzero(judged_classes) < 2:
        return None
    return Folds(folds.training[useful], held_out[useful])


def _class_totals(weights: Array, labels: Array) -> Array:
    return np.array([np.bincount(labels, run) for run in weights])


def _targets(labels: Array, n_classes: int) -> Array:
    return 2.0 * labels - 1 if n_classes == 2 else labels
