"""Run a trial on each scaling of the columns that is worth trying, and keep the better."""

from collections.abc import Callable
from typing import NamedTuple

from earlyfit._core.stopping import Ending, is_beaten
from earlyfit._core.trial import Problem, Settings, Trial
from earlyfit._design.choice import cheapest_design
from earlyfit._design.columns import Columns
from earlyfit._design.threads import block_threads

# Rescaling must lower the held-out loss by this share, or the columns stay as given.
_TIE = 0.01


class Tuned(NamedTuple):
    """The better trial, and what all the trials took."""

    trial: Trial
    n_evaluations: int
    ran_out: bool


def tune(
    columns: Columns,
    problem: Problem,
    settings: Settings,
    scale: bool | str,
    on_checkpoint: Callable[[Trial], bool],
) -> Tuned:
    """Follow the path to its end. ``on_checkpoint`` sees each step, and returns True to halt."""
    trials: list[Trial] = []
    for scaled in _scalings(columns, problem, settings, scale):
        spent = sum(trial.stepper.n_evaluations for trial in trials)
        scaling = columns.rescaled() if scaled else columns.as_given()
        design = cheapest_design(columns, scaling, problem.priors.size)
        with block_threads(design.n_entries):
            trial = Trial(problem, settings, design, scaled=scaled)
            trials.append(trial)
            while not trial.ended:
                trial.step(settings.max_iter - spent)
                if on_checkpoint(trial) and not trial.ended:
                    trial.ended = Ending.CALLBACK
                if len(trials) > 1 and is_beaten(trial.curves, trials[0].curves):
                    break
        if trial.ended in (Ending.CALLBACK, Ending.MAX_ITER) or _has_rows_to_spare(
            trial, problem, columns
        ):
            break
    finished = [trial for trial in trials if trial.ended]
    return Tuned(
        min(finished, key=lambda trial: min(trial.curves.held_out) * (1 + _TIE * trial.scaled)),
        sum(trial.stepper.n_evaluations for trial in trials),
        trials[-1].ended == Ending.MAX_ITER,
    )


def _scalings(
    columns: Columns, problem: Problem, settings: Settings, scale: bool | str
) -> list[bool]:
    if not isinstance(scale, str):
        return [bool(scale)]
    # A time that the user gives means something only on a scale that the user knows.
    can_choose = isinstance(settings.stop, str) and problem.evidence
    return columns.worth_rescaling() if can_choose else [False]


def _has_rows_to_spare(trial: Trial, problem: Problem, columns: Columns) -> bool:
    """Say whether all overfitting, about parameters / 2n of loss, is within the margin of a tie."""
    n_parameters = columns.matrix.shape[1] * problem.priors.shape[1]
    overfitting = n_parameters / (2 * problem.sample_size)
    return trial.ended == Ending.CONVERGED and overfitting < _TIE * min(trial.curves.held_out)
