"""Pose a task as runs for the core."""

from typing import NamedTuple

import numpy as np

from earlyfit._core.problem import Evidence, Problem
from earlyfit._core.runs import HeldOut
from earlyfit._estimators.folds import Folds
from earlyfit._estimators.sample import Sample
from earlyfit._typing import Array, Matrix


class Validation(NamedTuple):
    """Rows that the user holds out, with targets in the same form as the sample's."""

    X: Matrix
    targets: Array
    weights: Array


def pose(
    sample: Sample, targets: Array, damping: Array, held_out: Folds | Validation | None
) -> Problem:
    """Return the run on all rows, and a run for each fold that has something to tell.

    ``targets`` has the cells on its last axis, and ``damping`` multiplies their weights.
    """
    weights, evidence = (sample.weights * damping)[None], None
    if isinstance(held_out, Folds):
        judging = held_out.held_out * (damping * sample.truncation())
        folds = _informative(Folds(held_out.training * damping, judging), sample.labels)
        if folds is not None:
            weights = np.concatenate([weights, folds.training])
            cells, runs = np.nonzero(folds.held_out.T)
            evidence = Evidence(
                HeldOut(runs + 1, cells),
                targets[..., cells],
                folds.held_out[runs, cells],
                sample.effective_size(folds.held_out.sum(axis=0)),
            )
    elif held_out is not None:
        shares = held_out.weights / held_out.weights.sum()
        pairs = HeldOut(np.zeros(len(shares), np.intp), np.arange(len(shares)))
        size = float(1 / (shares @ shares))
        evidence = Evidence(pairs, held_out.targets, shares, size, held_out.X)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return Problem(targets, weights, sample.effective_size(weights[0]), evidence)


def _informative(folds: Folds, labels: Array) -> Folds | None:
    """Hold out only classes that the fold trains on: the final model knows them all."""
    known = np.array([np.bincount(labels, run) for run in folds.training]) > 0
    needed = min(known.shape[1], 2)
    held_out = folds.held_out * known[:, labels]
    useful = (known.sum(axis=1) >= needed) & held_out.any(axis=1)
    if np.count_nonzero(np.bincount(labels, held_out[useful].sum(axis=0))) < needed:
        return None
    return Folds(folds.training[useful], held_out[useful])
