"""Run a trial on each design that is worth trying, and keep the better."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, Protocol, TypeVar

from earlyfit._core.problem import Problem, Settings
from earlyfit._core.record import FitPath
from earlyfit._core.stopping import Curves, Ending
from earlyfit._design.base import Design
from earlyfit._design.threads import block_threads
from earlyfit._typing import Array

# Rescaling must lower the held-out loss by this share, or the columns stay as given.
_TIE = 0.01


class Trial(Protocol):
    """One judged run along the path, on one design."""

    curves: Curves
    ended: Ending | None
    scaled: bool

    def __init__(
        self, problem: Problem, settings: Settings, design: Design, *, scaled: bool
    ) -> None: ...

    @property
    def n_evaluations(self) -> int: ...

    def step(self, max_evaluations: float) -> None:
        """Go to the next checkpoint, and set ``ended`` if it should be the last."""

    def overfitting(self, n_features: int) -> float:
        """Return the share of the held-out loss that fitting every parameter freely would cost."""

    def is_beaten_by(self, leader: Curves) -> bool:
        """Say whether this run will not catch up with a finished one."""

    def newest_model(self) -> tuple[Array, Array]:
        """Return the coefficients and intercept at the newest checkpoint."""

    def path(self) -> FitPath:
        """Return the record of the run so far."""


AnyTrial = TypeVar("AnyTrial", bound=Trial)


class Tuned(NamedTuple, Generic[AnyTrial]):
    """The better trial, and what all the trials took."""

    trial: AnyTrial
    n_evaluations: int
    ran_out: bool


def tune(
    kind: type[AnyTrial],
    designs: Iterable[tuple[Design, bool]],
    problem: Problem,
    settings: Settings,
    n_features: int,
    on_checkpoint: Callable[[Trial], bool],
) -> Tuned[AnyTrial]:
    """Follow the path to its end on each design, which comes with whether it is rescaled.

    ``on_checkpoint`` sees each step, and returns True to halt.
    """
    trials: list[AnyTrial] = []
    for design, scaled in designs:
        spent = sum(trial.n_evaluations for trial in trials)
        with block_threads(design.n_entries):
            trial = kind(problem, settings, design, scaled=scaled)
            trials.append(trial)
            while not trial.ended:
                trial.step(settings.max_iter - spent)
                if on_checkpoint(trial) and not trial.ended:
                    trial.ended = Ending.CALLBACK
                if len(trials) > 1 and trial.is_beaten_by(trials[0].curves):
                    break
        # With rows to spare, every scaling ends at the same model, and none does much better.
        settled = trial.ended == Ending.CONVERGED and trial.overfitting(n_features) < _TIE
        if settled or trial.ended in (Ending.CALLBACK, Ending.MAX_ITER):
            break
    finished = [trial for trial in trials if trial.ended]
    return Tuned(
        min(finished, key=lambda trial: min(trial.curves.held_out) * (1 + _TIE * trial.scaled)),
        sum(trial.n_evaluations for trial in trials),
        trials[-1].ended == Ending.MAX_ITER,
    )
