"""How far a homogeneous network is from a KKT point of the maximum-margin problem."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from torch.nn import Module

from earlyfit._typing import Array
from earlyfit.nn._homogeneity import checked_degree
from earlyfit.nn._margins import Leads, LossName, nonzero_norm
from earlyfit.nn._network import BATCH_SIZE, Network, Rows, flatten


class KKTResidual(NamedTuple):
    """The KKT conditions of ``min |v|²/2`` with every lead ``s(v) >= 1``.

    They are taken at v, the weights rescaled so that the least lead is 1.

    Attributes
    ----------
    residual : float
        ``hypot(stationarity, slackness)``. It is infinite while some row is wrong, since no
        rescaling then meets the constraints.
    stationarity : float
        ``|v - sum(multipliers * gradient of s)| / |v|``, from 0 to 1.
    slackness : float
        ``degree * sum(multipliers * (s - 1)) / |v|²``.
    multipliers : array of shape (rows,) for one output, or else (rows, classes)
        0 at a row's own class. NaN while some row is wrong.
    """

    residual: float
    stationarity: float
    slackness: float
    multipliers: Array


def kkt_residual(
    module: Module,
    inputs: Rows,
    labels: Rows,
    *,
    loss: LossName = "logistic",
    refit: bool = False,
    degree: float | None = None,
    batch_size: int = BATCH_SIZE,
) -> KKTResidual:
    """Return the distance from a KKT point of the maximum-margin problem.

    Gradient flow tends to such a point (Lyu and Li, arXiv 1906.05890), which need not be even a
    local optimum. The other parameters are those of `margins`.

    Parameters
    ----------
    refit : bool
        By default the multipliers are proportional to the slopes of the loss, as on the flow,
        at the cost of one backward pass. If true, they minimise the residual. That suits any
        optimiser, but takes a backward pass and a stored gradient for every lead.

    Examples
    --------
    >>> import torch
    >>> net = torch.nn.Linear(2, 1, bias=False)
    >>> net.weight.data = torch.tensor([[1.0, 2.0]])
    >>> X = torch.tensor([[1, 0], [0, 0.5], [0.6, 0.8]])
    >>> kkt_residual(net, X, torch.ones(3), refit=True).multipliers.round(6)
    array([1., 4., 0.])
    """
    degree = checked_degree(module, inputs, degree)
    network = Network(module, batch_size)
    outputs = network.outputs(network.weights, inputs)
    leads = Leads(outputs, labels, loss)
    norm = nonzero_norm(network)
    direction = flatten(network.weights.values()) / norm
    # Until the last step, multipliers are those that rebuild the unit direction at w itself.
    slacks = np.where(np.isfinite(leads.values), leads.values - leads.least, 0) * degree / norm
    if refit:
        multipliers, rebuilt = _best_multipliers(network, inputs, leads, direction, slacks)
    else:
        multipliers, rebuilt = _loss_multipliers(network, inputs, leads, direction)
    stationarity = float(np.linalg.norm(direction - rebuilt))
    slackness = float(np.vdot(multipliers, slacks))
    if outputs.shape[1] == 1:
        multipliers = multipliers.sum(axis=1)
    if leads.least <= 0:
        return KKTResidual(math.inf, stationarity, slackness, multipliers * np.nan)
    multipliers *= norm * leads.least ** (1 - 2 / degree)
    return KKTResidual(math.hypot(stationarity, slackness), stationarity, slackness, multipliers)


def _loss_multipliers(
    network: Network, inputs: Rows, leads: Leads, direction: Array
) -> tuple[Array, Array]:
    """Return the multiple of the loss's slopes that best rebuilds ``direction``, and the result."""
    shares = leads.shares()
    pull = network.gradient(inputs, leads.output_factors(shares))
    alignment = float(pull @ direction)
    multiple = alignment / float(pull @ pull) if alignment > 0 else 0.0
    return multiple * shares, multiple * pull


def _best_multipliers(
    network: Network, inputs: Rows, leads: Leads, direction: Array, slacks: Array
) -> tuple[Array, Array]:
    """Return the multipliers of least residual, and what they rebuild of ``direction``."""
    is_lead = np.isfinite(leads.values)
    units = np.eye(is_lead.shape[1])
    columns = np.empty((np.count_nonzero(is_lead), len(direction) + 1))
    for column, (row, rival) in zip(columns, np.argwhere(is_lead), strict=True):
        rows = slice(row, row + 1)
        column[:-1] = network.gradient(inputs[rows], leads.output_factors(units[[rival]], rows))
    columns[:, -1] = slacks[is_lead]
    multipliers = np.zeros(is_lead.shape)
    multipliers[is_lead] = nnls(columns.T, np.append(direction, 0), maxiter=30 * len(columns))[0]
    return multipliers, multipliers[is_lead] @ columns[:, :-1]
