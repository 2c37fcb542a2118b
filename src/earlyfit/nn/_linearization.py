"""A network's first-order expansion in its weights, and how far training has left it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.attention import SDPBackend, sdpa_kernel

from earlyfit._typing import Array
from earlyfit.nn._network import (
    BATCH_SIZE,
    Network,
    Rows,
    Weights,
    copied,
    differentiable,
    squared_norm,
    to_numpy,
)


class LinearizationDistance(NamedTuple):
    """The remainder ``f(x; w) - f(x; w0) - ∇f(x; w0)'(w - w0)`` over all rows and outputs.

    Attributes
    ----------
    largest : float
        Its largest absolute value.
    relative : float
        Its norm over that of ``f(x; w) - f(x; w0)``. Near 0, training is lazy.
    weight_change : float
        ``|w - w0| / |w0|``.
    """

    largest: float
    relative: float
    weight_change: float


class Linearization:
    """The model ``f(x; w0) + ∇f(x; w0)'(w - w0)``, for w0 the module's weights at this call.

    It keeps one copy of the weights and buffers, and never forms the Jacobian.

    Examples
    --------
    >>> net = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(2)))
    >>> torch.nn.utils.vector_to_parameters(torch.ones(2), net.parameters())
    >>> start = Linearization(net)
    >>> torch.nn.utils.vector_to_parameters(torch.full((2,), 3.0), net.parameters())
    >>> start.distance(torch.ones(1, 1))  # 3 * 3 against 1 + 2 + 2
    LinearizationDistance(largest=4.0, relative=0.5, weight_change=2.0)
    """

    def __init__(self, module: Module, *, batch_size: int = BATCH_SIZE) -> None:
        self._module, self._batch_size = module, batch_size
        with differentiable():
            self._network = Network(module, batch_size)
            self._start = copied(self._network.weights)

    def outputs(self, inputs: Rows, at: Module | None = None) -> Array:
        """Return the linearised model's outputs, ``(rows, outputs)``, at the present weights.

        ``at`` is another module of the same architecture, whose weights are taken instead.
        """
        start, change = self._expand(inputs, self._moves(self._present(at)))
        return start + change

    def distance(self, inputs: Rows, at: Module | None = None) -> LinearizationDistance:
        """Return how far the module, or ``at``, now is from the linearised model."""
        present = self._present(at)
        moves = self._moves(present)
        start, linear_change = self._expand(inputs, moves)
        change = present.outputs(present.weights, inputs) - start
        remainder = change - linear_change
        return LinearizationDistance(
            float(np.abs(remainder).max()),
            _norm_ratio(float(np.vdot(remainder, remainder)), float(np.vdot(change, change))),
            _norm_ratio(squared_norm(moves.values()), squared_norm(self._start.values())),
        )

    def _present(self, at: Module | None) -> Network:
        return Network(self._module if at is None else at, self._batch_size)

    def _moves(self, present: Network) -> Weights:
        now, then = (
            {name: (each.shape, each.dtype, each.device) for name, each in weights.items()}
            for weights in (present.weights, self._start)
        )
        if now != then:
            raise ValueError(
                "The trainable weights differ in name, shape, dtype or device from those that "
                "were linearised. Move, cast and freeze the module before Linearization(module)."
            )
        with differentiable():
            return {name: present.weights[name] - each for name, each in self._start.items()}

    def _expand(self, inputs: Rows, moves: Weights) -> tuple[Array, Array]:
        """Return the outputs at the start, and their derivative along ``moves``."""

        def expand(batch: Rows) -> list[Array]:
            def forward(*weights: Tensor) -> Tensor:
                return self._network.forward(dict(zip(self._start, weights, strict=True)), batch)

            start, along = tuple(self._start.values()), tuple(moves.values())
            return [to_numpy(each) for each in torch.autograd.functional.jvp(forward, start, along)]

        # The product takes two backward passes, which fused attention and cuDNN's RNNs lack.
        with differentiable(), sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(False):
            parts = [expand(inputs[rows]) for rows in self._network.batches(inputs)]
        start, change = np.concatenate(parts, axis=1)
        return start, change


def _norm_ratio(square: float, other_square: float) -> float:
    if other_square == 0:
        return math.inf if square else 0.0
    return math.sqrt(square / other_square)
