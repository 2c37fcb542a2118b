"""Margins of a homogeneous network, computed from logarithms so that the loss may underflow."""

import math
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from scipy.special import logsumexp, softmax
from torch.nn import Module

from earlyfit._typing import Array
from earlyfit.nn._homogeneity import checked_degree
from earlyfit.nn._network import BATCH_SIZE, Network, Rows, class_indices, squared_norm

LossName: TypeAlias = Literal["logistic", "exponential"]

# Below exp of this, ln(1 + x) and exp(x) - 1 both equal x to the last digit of float64.
_LOG_NEGLIGIBLE = -40.0


class Margins(NamedTuple):
    """The margins at one time. Always ``smoothed <= normalized <= upper_bound``.

    Attributes
    ----------
    normalized : float
        The least lead of a row's own class over another, divided by ``norm**degree``.
    smoothed : float
        ``ln(1/S) / norm**degree``, for S the summed exponential loss, or ``exp(Λ) - 1`` for the
        summed logistic loss Λ. Once it is positive, gradient flow never lowers it.
    upper_bound : float
        The largest normalised margin that this loss allows.
    log_loss : float
        The logarithm of the summed loss.
    norm, degree : float
    """

    normalized: float
    smoothed: float
    upper_bound: float
    log_loss: float
    norm: float
    degree: float


class Leads:
    """By how much each row's own class leads every other, and the loss as a function of that.

    ``values`` has shape ``(rows, classes)``, and is infinite at a row's own class. One output
    is the score of class 1, against a score of 0 for class 0.
    """

    def __init__(self, outputs: Array, labels: Rows, loss: LossName) -> None:
        if loss not in get_args(LossName):
            raise ValueError(f"loss is {loss!r}. Use 'logistic' or 'exponential'.")
        if not np.isfinite(outputs).all():
            raise ValueError(
                "The module's outputs are not finite. Check the inputs, or lower the step size."
            )
        self._is_logistic = loss == "logistic"
        self._n_outputs = outputs.shape[1]
        self._classes = class_indices(labels, outputs)[:, None]
        scores = np.pad(outputs, ((0, 0), (1, 0))) if self._n_outputs == 1 else outputs
        self.values = np.take_along_axis(scores, self._classes, 1) - scores
        np.put_along_axis(self.values, self._classes, np.inf, 1)
        self.least = float(self.values.min())
        self._log_odds = logsumexp(-self.values, axis=1)  # of each row's being wrong

    def log_loss(self) -> float:
        """Return the logarithm of the summed loss."""
        logs = self._log_odds
        if self._is_logistic:
            exact = np.log(np.logaddexp(0, np.maximum(logs, _LOG_NEGLIGIBLE)))
            logs = np.where(logs > _LOG_NEGLIGIBLE, exact, logs)
        return float(logsumexp(logs))

    def lead_with(self, log_loss: float) -> float:
        """Invert the loss: return the lead over one rival that costs ``exp(log_loss)``."""
        if not self._is_logistic or log_loss < _LOG_NEGLIGIBLE:
            return -log_loss
        loss = math.exp(log_loss)
        return -loss - math.log(-math.expm1(-loss))

    def shares(self) -> Array:
        """Return each lead's share of the slope of the loss. They sum to 1."""
        damping = np.logaddexp(0, self._log_odds)[:, None] if self._is_logistic else 0
        return softmax(-self.values - damping)

    def output_factors(self, factors: Array, rows: slice = slice(None)) -> Array:
        """Turn factors of the leads, 0 at a row's own class, into factors of the outputs."""
        result = -factors
        np.put_along_axis(result, self._classes[rows], factors.sum(axis=1, keepdims=True), 1)
        return result[:, -self._n_outputs :]


def margins(
    module: Module,
    inputs: Rows,
    labels: Rows,
    *,
    loss: LossName = "logistic",
    degree: float | None = None,
    batch_size: int = BATCH_SIZE,
) -> Margins:
    """Return the normalised and smoothed margins (Lyu and Li, arXiv 1906.05890).

    Parameters
    ----------
    module : torch.nn.Module
        Homogeneous, with one output for two classes, or one output per class.
    inputs, labels : tensor or array
        The training rows. Labels are classes from 0, or -1 and 1 for one output.
    loss : {"logistic", "exponential"}
        The training loss. For a row whose class leads the others by s, it is
        ``ln(1 + sum(exp(-s)))``, which is cross-entropy, or ``sum(exp(-s))``.
    degree : float, optional
        The degree of homogeneity, taken on trust. Without it, every call measures it.
    batch_size : int
        The most rows that go through the module at once.

    Examples
    --------
    >>> import torch
    >>> net = torch.nn.Linear(2, 1, bias=False)
    >>> net.weight.data = torch.tensor([[3e4, 4e4]])
    >>> found = margins(net, torch.eye(2), torch.ones(2))
    >>> found.normalized, found.smoothed, found.log_loss
    (0.6, 0.6, -30000.0)
    """
    degree = checked_degree(module, inputs, degree)
    network = Network(module, batch_size)
    leads = Leads(network.outputs(network.weights, inputs), labels, loss)
    norm = nonzero_norm(network)
    n_rows, n_classes = leads.values.shape
    log_loss, unit = leads.log_loss(), norm**degree
    # The worst row costs at least the mean, and at most what equal leads over all rivals would.
    ceiling = leads.lead_with(log_loss - math.log(n_rows)) + math.log(n_classes - 1)
    smoothed = leads.lead_with(log_loss)
    return Margins(leads.least / unit, smoothed / unit, ceiling / unit, log_loss, norm, degree)


def nonzero_norm(network: Network) -> float:
    norm = math.sqrt(squared_norm(network.weights.values()))
    if norm == 0:
        raise ValueError("Every weight is zero, so they have no direction. Take a step first.")
    return norm
