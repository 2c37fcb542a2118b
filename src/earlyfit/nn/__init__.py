"""Measure and stop a PyTorch module that you train in your own loop.

The weights w are the parameters that require a gradient. Measurements run the module in
evaluation mode, on its own device, and leave it as it was. Only `EarlyStopper.restore` changes it.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "earlyfit.nn needs PyTorch. Install the extra earlyfit[torch]: "
        'in a clone, run pip install ".[torch]".',
        name="torch",
    ) from error

from earlyfit.nn._balance import LayerBalance, balance_drift, layer_balance
from earlyfit.nn._homogeneity import NotHomogeneousError, homogeneity_degree
from earlyfit.nn._kkt import KKTResidual, kkt_residual
from earlyfit.nn._linearization import Linearization, LinearizationDistance
from earlyfit.nn._margins import Margins, margins
from earlyfit.nn._stopper import EarlyStopper, ValidationRecord

__all__ = [
    "EarlyStopper",
    "KKTResidual",
    "LayerBalance",
    "Linearization",
    "LinearizationDistance",
    "Margins",
    "NotHomogeneousError",
    "ValidationRecord",
    "balance_drift",
    "homogeneity_degree",
    "kkt_residual",
    "layer_balance",
    "margins",
]
