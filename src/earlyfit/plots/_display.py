"""What the displays share: their axes, their colours, and users' names as plain text."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"
_LONGEST_NAME = 36


class Display(ABC):
    """The numbers of a figure. After ``plot``, ``ax_`` and ``figure_`` hold the drawing."""

    def plot(self, ax: Any = None) -> Self:
        """Draw on the given matplotlib axes, or on a new figure."""
        if ax is None:
            import matplotlib.pyplot as plt

            _, ax = plt.subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        ax.spines[["top", "right"]].set_visible(False)
        self._draw(ax)
        return self

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def shortened(name: Any) -> str:
    """Return a name on one line. A long one keeps both ends, where names tend to differ."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    half = _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def require_path(model: Any) -> None:
    """Refuse a model that is not fitted, or not stopped early."""
    check_is_fitted(model)
    if not hasattr(model, "path_"):
        raise ValueError(
            f"{type(model).__name__} has no path and no held-out rows. This plot needs an "
            "EarlyStopClassifier or an EarlyStopRegressor."
        )


def of_target(model: Any, values: Any, target: int, axis: int = 1) -> Any:
    """Pick one target's values, if the model is a regressor of several."""
    shape = () if is_classifier(model) else np.shape(model.intercept_)
    n_targets = shape[0] if shape else 1
    if not 0 <= target < n_targets:
        raise ValueError(f"target must be from 0 to {n_targets - 1}, not {target!r}.")
    return np.take(values, target, axis) if shape and np.ndim(values) else values
