"""Several descents on one design, moved together as the columns of one product."""

from typing import NamedTuple

import numpy as np

from earlyfit._core.losses import ClassLoss, Loss
from earlyfit._design.base import Design
from earlyfit._typing import Array


class HeldOut(NamedTuple):
    """The pairs of a run and a row whose scores are wanted, ordered by row."""

    runs: Array
    rows: Array


class Point(NamedTuple):
    """Everything that one sweep tells of the runs at one time. Arrays have one entry per run.

    Attributes
    ----------
    least_margin : float
        The first run's least margin over the rows, or NaN if the loss has none.
    held_out_scores : array of shape (1, outputs, pairs)
    softness
        The curvature along the parameters themselves, per unit of mean squared score.
    bent_probe, probe_curvature
        Hv and v'Hv, for the Hessian H and the probe v that was asked for.
    """

    parameters: Array
    gradient: Array
    loss: Array
    least_margin: float
    held_out_scores: Array
    softness: Array
    bent_probe: Array
    probe_curvature: Array


class _Note(NamedTuple):
    sums: Array
    least_margin: float
    held_out_scores: Array


class Runs:
    """The objectives ``sum over rows i of weights[r, i] * loss(scores[r, :, i], targets[..., i])``.

    A run is only its row weights: a fold has weight 0 on the rows that it holds out, and the
    forward product that trains it already holds their scores. ``offsets``, of shape
    ``(outputs, rows)``, are a fixed part of the scores.
    """

    def __init__(
        self,
        design: Design,
        loss: type[Loss],
        targets: Array,
        weights: Array,
        held_out: HeldOut | None = None,
        offsets: Array | None = None,
    ) -> None:
        self.design = design
        self.loss = loss
        self.total_weight = weights.sum(axis=1)
        self.weights = weights.astype(design.dtype)[:, None, :]
        self._targets = targets.astype(design.dtype) if targets.dtype.kind == "f" else targets
        self._offsets = offsets
        self._held_out = held_out or HeldOut(*np.empty((2, 0), np.intp))

    def gradient(self, parameters: Array) -> Array:
        """Return every run's gradient."""

        def visit(rows: slice, scores: Array) -> tuple[Array, None]:
            return self._loss_at(rows, scores).slope(self.weights[..., rows]), None

        return self.design.sweep(parameters, visit)[0]

    def survey(self, parameters: Array, probe: Array | None = None) -> Point:
        """Return the gradient and all the rest that a checkpoint needs, from one sweep."""
        n_runs = len(parameters)

        def visit(rows: slice, both: Array) -> tuple[Array, _Note]:
            scores, weights = both[:n_runs], self.weights[..., rows]
            loss = self._loss_at(rows, scores)
            sums = np.zeros((4, n_runs))
            sums[0] = np.vecdot(loss.value(), weights[:, 0])
            pairs = slice(*self._held_out.rows.searchsorted((rows.start, rows.stop)))
            held_out = scores[
                self._held_out.runs[pairs], :, self._held_out.rows[pairs] - rows.start
            ]
            margin = loss.margins()[0].min() if isinstance(loss, ClassLoss) else np.nan
            weighted = scores * weights
            sums[1] = inner(weighted, scores)
            sums[2] = inner(weighted, loss.bend(scores))
            if probe is not None:
                bent = loss.bend(both[n_runs:]) * weights
                sums[3] = inner(bent, both[n_runs:])
                both[n_runs:] = bent
            both[:n_runs] = loss.slope(weights)
            return both, _Note(sums, margin, held_out)

        both = parameters if probe is None else np.concatenate([parameters, probe])
        products, notes = self.design.sweep(both, visit)
        value, square, curvature, probe_curvature = sum(note.sums for note in notes)  # type: ignore[misc]
        return Point(
            parameters=parameters,
            gradient=products[:n_runs],
            loss=value,
            least_margin=float(min(note.least_margin for note in notes)),
            held_out_scores=np.concatenate([note.held_out_scores for note in notes]).T.copy()[None],
            softness=self.total_weight * curvature / np.maximum(square, 1e-300),
            bent_probe=products[n_runs:],
            probe_curvature=probe_curvature,
        )

    def hessians(self, parameters: Array, chosen: Array, vectors: Array) -> Array:
        """Return the chosen runs' Hessians in a basis of ``vectors``, each ``(size + 1,)``.

        The basis of a run's parameters is every vector for the first output, then for the second.
        """
        n_runs, n_outputs, n_vectors = len(chosen), parameters.shape[1], len(vectors)
        # The vectors ride through the sweep as extra runs.
        extra = np.resize(vectors, (-(-n_vectors // n_outputs), *parameters.shape[1:]))
        units = np.eye(n_outputs, dtype=parameters.dtype)[:, :, None]

        def visit(rows: slice, both: Array) -> tuple[Array, Array]:
            scores, weights = both[:n_runs], self.weights[chosen, :, rows]
            features = both[n_runs:].reshape(-1, both.shape[-1])[:n_vectors]
            loss = self._loss_at(rows, scores)
            bent = (loss.bend(np.broadcast_to(unit, scores.shape)) * weights for unit in units)
            parts = [(each[:, :, None] * features) @ features.T for each in bent]
            return both, np.stack(parts, axis=3)

        both = np.concatenate([parameters[chosen], extra], dtype=parameters.dtype)
        total = np.sum(self.design.sweep(both, visit)[1], axis=0, dtype=np.float64)
        return total.reshape(n_runs, n_outputs * n_vectors, -1)

    def _loss_at(self, rows: slice, scores: Array) -> Loss:
        if self._offsets is not None:
            scores += self._offsets[..., rows]
        return self.loss(scores, self._targets[..., rows])


def inner(first: Array, second: Array) -> Array:
    """Return each run's sum of products."""
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(second), -1))
