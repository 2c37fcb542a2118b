"""A bias-free ReLU network keeps widening its margin, and its layers grow in step."""

import numpy as np
import torch
from torch.nn import Linear, Module, ReLU, Sequential

from earlyfit import nn
from earlyfit._lab.outcome import BOUND, Outcome, panel, panels
from earlyfit._typing import Array

_WIDTH = 32
_STEPS = 4000
_RATE = 0.1


def run(seed: int, n: int, d: int) -> Outcome:
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, d))
    X, y = torch.tensor(rows), torch.tensor(np.sign(rows[:, 0] * rows[:, 1]))
    network = _network(rng, d)
    steps, found, sizes = _train(network, X, y)
    curves = {
        "step": steps,
        "normalised margin": np.array([each.normalized for each in found]),
        "smoothed margin": np.array([each.smoothed for each in found]),
        "upper bound": np.array([each.upper_bound for each in found]),
        "squared norms": sizes,
        "gaps": -np.diff(sizes, axis=1),
    }
    figure, (margin, norm, gap) = panels(
        f"A three-layer ReLU network on exclusive-or labels (n = {n}, d = {d})",
        panel("The margin keeps rising", "step", "margin / |w|³", ""),
        panel("Every layer grows", "step", "|W|²", "y"),
        panel("Their differences stay put", "step", "difference of |W|²", ""),
    )
    margin.plot(steps, curves["normalised margin"], label="normalised")
    margin.plot(steps, curves["smoothed margin"], label="smoothed")
    margin.plot(steps, curves["upper bound"], label="upper bound", **BOUND)
    top = np.abs(curves["upper bound"]).max()
    margin.set_ylim(-top, 1.1 * top)
    norm.plot(steps, sizes, label=["layer 1", "layer 2", "layer 3"])
    gap.plot(steps, curves["gaps"], label=["layer 1 − layer 2", "layer 2 − layer 3"])
    gap.set_ylim(0, 1.5 * curves["gaps"].max())
    summary = {
        "degree of homogeneity": found[-1].degree,
        "final normalised margin": found[-1].normalized,
        "final smoothed margin": found[-1].smoothed,
        "final KKT residual": nn.kkt_residual(
            network, X, y, loss="exponential", refit=True
        ).residual,
        "least growth of a squared norm": (sizes[-1] - sizes[0]).min(),
        "largest drift of a difference": np.ptp(curves["gaps"], axis=0).max(),
    }
    return Outcome(figure, summary, curves)


def _network(rng: np.random.Generator, d: int) -> Module:
    shapes = (d, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)
    layers = [Linear(*shape, bias=False, device="meta") for shape in shapes]
    for layer, size in zip(layers, (2.0, 1.2, 0.7), strict=True):
        weight = rng.standard_normal(layer.weight.shape)
        layer.weight = torch.nn.Parameter(torch.tensor(size * weight / np.linalg.norm(weight)))
    return Sequential(layers[0], ReLU(), layers[1], ReLU(), layers[2])


def _train(
    network: Module, X: torch.Tensor, y: torch.Tensor
) -> tuple[Array, list[nn.Margins], Array]:
    """Descend on the logarithm of the exponential loss: the same path, on a faster clock."""
    recorded = np.linspace(1, _STEPS, 81).astype(int)
    degree, found, sizes = nn.homogeneity_degree(network, X), [], []
    weights = list(network.parameters())
    for step in range(1, _STEPS + 1):
        gradients = torch.autograd.grad(torch.logsumexp(-y * network(X)[:, 0], 0), weights)
        with torch.no_grad():
            # The curvature grows with the weights, so the step shrinks to stay near the flow.
            rate = _RATE / sum(weight.square().sum().item() for weight in weights)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=rate)
        if step in recorded:
            found.append(nn.margins(network, X, y, loss="exponential", degree=degree))
            sizes.append(nn.layer_balance(network).squared_norms)
    return recorded, found, np.array(sizes)
