"""What an experiment hands back, and the parts that several experiments share."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earlyfit._typing import Array
from earlyfit.theory import GaussianLogisticModel

BOUND: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
TIME = "time τ"
SIGNAL_FEATURES = 100


@dataclass(frozen=True)
class Outcome:
    """A figure, the few numbers that make its point, and the curves that it draws."""

    figure: Figure
    summary: dict[str, float]
    curves: dict[str, Any]

    def save(self, stem: Path, settings: dict[str, int]) -> str:
        """Write the figure and the numbers, and return a report for the terminal."""
        picture, numbers = stem.with_suffix(".png"), stem.with_suffix(".json")
        for axes in self.figure.axes:
            if axes.get_legend_handles_labels()[0] and not axes.get_legend():
                axes.legend(fontsize="small")
        self.figure.savefig(picture, dpi=90)
        record = {**settings, "summary": self.summary, "curves": self.curves}
        numbers.write_text(json.dumps(record, default=_plain), encoding="utf-8")
        lines = [f"{name}: {value:.4g}" for name, value in self.summary.items()]
        return "\n".join([*lines, f"Wrote {picture} and {numbers}"])


def _plain(values: Array) -> Any:
    """JSON has no infinity, so null stands for it."""
    return np.where(np.isfinite(values), np.asarray(values, object), np.array(None)).tolist()


def panels(title: str, *settings: dict[str, Any]) -> tuple[Figure, list[Axes]]:
    """Return a row of axes, one for each dictionary of Matplotlib's properties."""
    figure = Figure(figsize=(max(4 * len(settings), 10), 4), layout="constrained")
    figure.suptitle(title, fontweight="bold")
    for index, properties in enumerate(settings, 1):
        axes = figure.add_subplot(1, len(settings), index, **properties)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, figure.axes


def panel(title: str, xlabel: str, ylabel: str, log: str = "x") -> dict[str, Any]:
    """Describe one panel. ``log`` names its logarithmic axes."""
    scales = {f"{axis}scale": "log" for axis in log}
    return {"title": title, "xlabel": xlabel, "ylabel": ylabel, **scales}


def require_wide(n: int, d: int) -> None:
    """Refuse sizes at which the sample need not be separable or solvable."""
    if d < n:
        raise ValueError(f"This experiment needs wide data: use --features {n} or more.")


def power_law_model(d: int) -> GaussianLogisticModel:
    """Return the model of Figure 1 in Wu, Bartlett, Telgarsky and Yu, arXiv 2502.13283."""
    return GaussianLogisticModel(np.arange(1.0, d + 1) ** -2, np.arange(d) < SIGNAL_FEATURES)
