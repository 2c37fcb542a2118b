"""A tuned, calibrated linear model from one run of gradient descent."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from earlyfit._core.record import FitPath as FitPath
    from earlyfit._estimators.classifier import EarlyStopClassifier as EarlyStopClassifier
    from earlyfit._gradient_path import GradientPath as GradientPath
    from earlyfit._gradient_path import gradient_path as gradient_path

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without NumPy.
_HOMES = {
    "EarlyStopClassifier": "_estimators.classifier",
    "FitPath": "_core.record",
    "GradientPath": "_gradient_path",
    "gradient_path": "_gradient_path",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'earlyfit' has no attribute {name!r}")
    return getattr(import_module(f"earlyfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
