"""Report each checkpoint to scikit-learn's callbacks, and to standard error if asked."""

import sys
from typing import Any

from earlyfit._core.tuning import Trial


class Progress:
    """The callback task of one fit, with a subtask for each checkpoint."""

    def __init__(self, estimator: Any, X: Any, y: Any) -> None:
        self._estimator = estimator
        self._arguments = {"estimator": estimator, "X": X, "y": y}
        self._listening = bool(getattr(estimator, "_skl_callbacks", None))
        self._context = estimator._init_callback_context(max_subtasks=None)
        self._context.call_on_fit_task_begin(**self._arguments)

    def checkpoint(self, trial: Trial) -> bool:
        """Report the trial's newest checkpoint, and return whether a callback asks to halt."""
        if self._estimator.verbose:
            print(
                f"{'rescaled' if trial.scaled else 'as given'}: "
                f"{trial.n_evaluations:5d} gradients, "
                f"training loss {trial.curves.training[-1]:.4f}, "
                f"held-out loss {trial.curves.held_out[-1]:.4f}",
                file=sys.stderr,
            )
        if not self._listening:
            return False
        task = self._context.subcontext(task_name="checkpoint")
        task.call_on_fit_task_begin(**self._arguments)
        return task.call_on_fit_task_end(
            **self._arguments,
            reconstruction_attributes=lambda: self._estimator._model_attributes(
                *trial.newest_model()
            ),
        )

    def finish(self) -> None:
        """Report that the estimator is fitted."""
        self._context.call_on_fit_task_end(**self._arguments, reconstruction_attributes={})
