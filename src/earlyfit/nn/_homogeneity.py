"""Find the h for which f(x; cw) = c^h f(x; w)."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from earlyfit.nn._network import Network, Rows, Weights, to_numpy

_PROBE_ROWS = 32
_RANDOM_PROBES = 3
_LARGE_INPUT = 10
# Powers of two, which scale floating-point numbers without rounding.
_SCALES = (2.0, 0.25, 16.0)


class NotHomogeneousError(ValueError):
    """The module's outputs do not scale as a positive power of its weights."""


def homogeneity_degree(module: Module, inputs: Rows) -> float:
    """Return the degree h for which ``f(x; c * w) = c**h * f(x; w)`` for all c > 0.

    This is a numerical test on up to 32 rows. It is made at random weights as well as the
    present ones, at which a zero bias or a small tanh would go unnoticed.

    Raises
    ------
    NotHomogeneousError
        If there is no such h > 0.

    Examples
    --------
    >>> from torch.nn import Linear, ReLU, Sequential
    >>> net = Sequential(Linear(3, 8), ReLU(), Linear(8, 1, bias=False))
    >>> homogeneity_degree(net, torch.eye(3))
    2.0
    """
    network = Network(module, _PROBE_ROWS)
    next(network.batches(inputs))  # checks them
    inputs = inputs[np.linspace(0, len(inputs) - 1, min(len(inputs), _PROBE_ROWS), dtype=int)]
    precision = torch.finfo(network.dtype)
    tolerance = precision.eps**0.5
    degrees = []
    for weights, rows in _probes(network.weights, inputs):
        outputs = network.outputs(weights, rows)
        for scale in _SCALES:
            scaled = network.outputs({name: scale * w for name, w in weights.items()}, rows)
            sizes = [float(np.abs(each).max()) for each in (outputs, scaled)]
            # Outputs that overflow or underflow tell nothing.
            if not all(precision.tiny / tolerance < size < math.inf for size in sizes):
                continue
            degrees.append(math.log(sizes[1] / sizes[0], scale))
            misfit = np.abs(scaled / sizes[1] - outputs / sizes[0]).max()
            if max(misfit, abs(degrees[-1] - degrees[0])) > tolerance:
                raise NotHomogeneousError(_explanation(network.weights, scale))
    if not degrees:
        raise ValueError(
            "The module's outputs are zero or not finite at every weight tried. "
            "Give inputs that are finite and not all zero."
        )
    degree = float(np.median(degrees))
    if degree <= tolerance:
        raise NotHomogeneousError(
            "The module's outputs do not grow with its weights, so it has no positive degree. "
            "Remove any normalisation of the outputs."
        )
    return float(round(degree)) if abs(degree - round(degree)) <= tolerance else degree


def checked_degree(module: Module, inputs: Rows, degree: float | None) -> float:
    """Return the user's degree, or find it."""
    if degree is None:
        return homogeneity_degree(module, inputs)
    if not 0 < degree < math.inf:
        raise ValueError(f"degree is {degree}. Give a positive number, or None to measure it.")
    return float(degree)


def _probes(weights: Weights, inputs: Rows) -> Iterator[tuple[Weights, Rows]]:
    """Yield weights and inputs. Random weights keep activations near their inputs' size."""
    generator = np.random.default_rng(0)

    def draw(like: Tensor) -> Tensor:
        deviation = max(math.prod(like.shape[1:]), 1) ** -0.5
        return torch.from_numpy(generator.normal(0, deviation, like.shape)).to(like)

    for _ in range(_RANDOM_PROBES):
        drawn = {name: draw(each) for name, each in weights.items()}
        yield drawn, inputs
    yield weights, inputs
    # Large inputs drown a bias. Integers may be indices, and stay as they are.
    is_real = inputs.is_floating_point() if isinstance(inputs, Tensor) else inputs.dtype.kind == "f"
    if is_real and (size := float(np.abs(to_numpy(inputs)).max())) > _LARGE_INPUT:
        yield drawn, inputs / size


def _explanation(weights: Weights, scale: float) -> str:
    biases = [name for name in list(weights)[2:] if name.endswith("bias")]
    advice = f"Start with bias=False for {', '.join(biases[:5])}. " if biases else ""
    return (
        f"The module is not homogeneous: multiplying its weights by {scale:g} does not multiply "
        f"its outputs by a fixed power of {scale:g}. {advice}The usual causes are a bias after "
        "the first layer, an activation other than ReLU or leaky ReLU, a skip connection, a "
        "normalisation layer, and a final sigmoid or softmax."
    )
