"""``earlyfit fit``: from a file to a saved model, a summary and perhaps a report."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.callback import FitCallback

from earlyfit._atomic import replacing
from earlyfit._commands.scores import baseline_of, compare, too_good
from earlyfit._commands.summary import Summary
from earlyfit._commands.terminal import progress, require_separate
from earlyfit._estimators.classifier import EarlyStopClassifier
from earlyfit._estimators.regressor import EarlyStopRegressor
from earlyfit._files.errors import InputError
from earlyfit._files.table import Reading
from earlyfit._files.targets import CLASSIFICATION
from earlyfit._files.training import Roles, Training, read_training
from earlyfit._model_file import save
from earlyfit._typing import Array


class _Checkpoints(FitCallback):
    """Counts a fit's checkpoints aloud."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._count = say, 0

    def setup(self, estimator: Any, context: Any) -> None:
        self._say("Fitting")

    def teardown(self, estimator: Any, context: Any) -> None:
        self._say("Writing")

    def on_fit_task_begin(self, estimator: Any, context: Any) -> None:
        self._count += 1

    def on_fit_task_end(self, estimator: Any, context: Any) -> bool:
        self._say(f"Fitting: checkpoint {self._count - 1}")
        return False


def run_fit(
    data: Path, reading: Reading, roles: Roles, *, output: Path, report: Path | None, seed: int
) -> Summary:
    """Fit, and write the model and the report, or neither."""
    require_separate([data, roles.labels], [output, report])
    with progress(f"Reading {data}") as say:
        training = read_training(data, reading, roles)
        model, cautions = _fitted(training, seed, say)
        summary, baseline = summarize(model, training)
        summary.notes += cautions
        replace(training.recipe, baseline=baseline).store(model)
        with ExitStack() as pending:
            if report is not None:
                from earlyfit._report import report_page

                page = report_page(model, training, summary)
                pending.enter_context(replacing(report)).write_text(page, encoding="utf-8")
            save(model, output)
    summary.files = {"model": str(output)} | ({"report": str(report)} if report else {})
    return summary


def summarize(model: Any, training: Training) -> tuple[Summary, list[float]]:
    """Return what a fit found, and the baseline's prediction."""
    y, weights, classes = training.y, training.weights, {}
    counted = np.ones(len(y), bool) if weights is None else weights > 0
    weights = None if weights is None else weights[counted]
    if training.task == CLASSIFICATION:
        y, held_out = np.searchsorted(model.classes_, y[counted]), model.oof_proba_[counted]
        classes = dict(zip(map(str, model.classes_), np.bincount(y).tolist(), strict=True))
    else:
        y, held_out = y[counted], model.oof_prediction_[counted, None]
    baseline = baseline_of(y, weights, len(classes) or None)
    scored: Array = np.isfinite(held_out[:, 0])
    scores = {}
    if scored.any():
        scores = compare(
            y[scored], held_out[scored], baseline, None if weights is None else weights[scored]
        )
    summary = Summary(
        training.source,
        len(training.y),
        str(training.recipe.target),
        training.task,
        classes,
        int(scored.sum()),
        scores,
        model.n_features_in_,
        [*training.notes, *too_good(scores)],
        training.columns,
        {
            "time": float(model.stop_time_),
            "temperature": float(model.temperature_),
            "gradients": int(model.n_iter_),
            "ended": str(model.path_.ended),
        },
    )
    return summary, baseline


def _fitted(training: Training, seed: int, say: Callable[[str], None]) -> tuple[Any, list[str]]:
    """Return the model, and its warnings as notes."""
    kind = EarlyStopClassifier if training.task == CLASSIFICATION else EarlyStopRegressor
    model = kind(random_state=seed).set_callbacks(_Checkpoints(say))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            model.fit(training.X, training.y, training.weights, training.groups)
        except ValueError as error:
            raise InputError(f"{training.source}: {error}") from error
    model.set_callbacks()
    return model, list(dict.fromkeys(str(warning.message) for warning in caught))
