"""The differences between layers' squared norms, which gradient flow conserves."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import Module

from earlyfit._typing import Array
from earlyfit.nn._network import squared_norm, trainable


class LayerBalance(NamedTuple):
    """The sizes of a network's layers.

    Attributes
    ----------
    layers : tuple of str
        The names of their weights.
    squared_norms : array of shape (layers,)
        ``|W_j|²``, the sum of squares of each layer's weight.
    gaps : array of shape (layers - 1,)
        ``|W_j|² + |b_j|² - |W_(j+1)|²``, where b is the trainable bias, if any.
    """

    layers: tuple[str, ...]
    squared_norms: Array
    gaps: Array


def layer_balance(module: Module, layers: Sequence[str] | None = None) -> LayerBalance:
    """Return each layer's squared norm, and its gap to the next.

    In a chain of linear or convolutional layers with ReLU, leaky ReLU or nothing between them,
    gradient flow on any loss of the outputs conserves the gaps.

    Parameters
    ----------
    module : torch.nn.Module
    layers : sequence of str, optional
        Names from ``module.named_parameters()``, from input to output. By default, every
        trainable parameter but the biases, in the order in which the module defines them.

    Examples
    --------
    >>> import torch
    >>> net = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Linear(2, 1))
    >>> torch.nn.utils.vector_to_parameters(torch.ones(11), net.parameters())
    >>> layer_balance(net)
    LayerBalance(layers=('0.weight', '1.weight'), squared_norms=array([6., 2.]), gaps=array([6.]))
    """
    return _balance(module, layers, lambda weight: weight)


def balance_drift(module: Module, step_size: float, layers: Sequence[str] | None = None) -> Array:
    """Return exactly how far a plain gradient step will move the gaps of `layer_balance`.

    It is ``step_size**2`` times the gaps of the gradients. Call it after ``backward()``.
    """

    def gradient(weight: Tensor) -> Tensor:
        if weight.grad is None:
            raise ValueError(
                "A layer has no gradient. Call backward() first, and leave unused layers out."
            )
        return weight.grad.to_dense()

    return step_size**2 * _balance(module, layers, gradient).gaps


def _balance(
    module: Module, layers: Sequence[str] | None, part: Callable[[Tensor], Tensor]
) -> LayerBalance:
    weights = trainable(module)
    known = [name for name in weights if not name.endswith("bias")]
    names = tuple(known if layers is None else layers)
    if len(names) < 2 or not set(names) <= set(known):
        raise ValueError(f"Balance needs two or more of the layers {known}, but got {list(names)}.")

    def size(name: str) -> float:
        return squared_norm([part(weights[name])]) if name in weights else 0.0

    norms = np.array([size(name) for name in names])
    biases = np.array([size(name.removesuffix("weight") + "bias") for name in names[:-1]])
    return LayerBalance(names, norms, norms[:-1] + biases - norms[1:])
