"""A model's scores, beside those of the best prediction that uses no feature."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from earlyfit._typing import Array

Scores = dict[str, dict[str, float | None]]


class Measure(NamedTuple):
    """A score's name in print, and what it means."""

    title: str
    meaning: str


MEASURES = {
    "log_loss": Measure("log loss", "How far off the probabilities are. Lower is better."),
    "accuracy": Measure("accuracy", "The share of rows given the right class."),
    "auc": Measure("ROC AUC", "How often a row of one class is ranked above one of the other."),
    "rmse": Measure("RMSE", "The root of the mean squared error, in the target's units."),
    "mae": Measure("MAE", "The mean size of the error, in the target's units."),
    "r2": Measure("R²", "The share of the target's variance that is explained."),
}


def baseline_of(y: Array, weights: Array | None, n_classes: int | None) -> list[float]:
    """Return the share of each class, which ``y`` numbers, or else the mean of ``y``."""
    if n_classes is None:
        return [float(np.average(y, weights=weights))]
    totals = np.bincount(y, weights, n_classes)
    return (totals / totals.sum()).tolist()


def compare(y: Array, predicted: Array, baseline: list[float], weights: Array | None) -> Scores:
    """Score probabilities of the classes that ``y`` numbers, or one column of predictions."""
    measure = _regression if len(baseline) == 1 else _classification
    ours = measure(y, predicted.astype(np.float64), weights)
    plain = measure(y, np.broadcast_to(baseline, predicted.shape), weights)
    return {name: {"model": ours[name], "baseline": plain[name]} for name in ours}


def too_good(scores: Scores) -> list[str]:
    """Return a note if the loss is so small that a column may be the target in disguise."""
    loss = scores.get("log_loss") or scores.get("rmse")
    if loss and (loss["model"] or 0) < 0.01 * (loss["baseline"] or 0):
        return [
            "The held-out scores are nearly perfect. If a column gives the target away, and will "
            "not be known for new rows, leave it out with --drop."
        ]
    return []


def _classification(y: Array, proba: Array, weights: Array | None) -> dict[str, float | None]:
    own = np.maximum(proba[np.arange(len(y)), y], np.finfo(float).tiny)
    scores: dict[str, float | None] = {
        "log_loss": float(np.average(-np.log(own), weights=weights)),
        "accuracy": float(np.average(proba.argmax(axis=1) == y, weights=weights)),
    }
    if proba.shape[1] == 2:
        has_both = np.bincount(y, weights, 2).all()
        scores["auc"] = roc_auc_score(y, proba[:, 1], sample_weight=weights) if has_both else None
    return scores


def _regression(y: Array, predicted: Array, weights: Array | None) -> dict[str, float | None]:
    unit = float(np.abs(y).max()) or 1.0  # so that squares neither overflow nor vanish
    y, errors = y / unit, (y - predicted[:, 0]) / unit
    squared = float(np.average(errors**2, weights=weights))
    variance = float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
    return {
        "rmse": unit * squared**0.5,
        "mae": unit * float(np.average(np.abs(errors), weights=weights)),
        "r2": 1 - squared / variance if variance else None,
    }
