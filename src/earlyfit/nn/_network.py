"""Run a user's module as a pure function of its weights, and bring the results to NumPy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from earlyfit._typing import Array

Rows: TypeAlias = Tensor | Array
Weights: TypeAlias = dict[str, Tensor]

BATCH_SIZE = 1024


class Network:
    """A module as a function of given weights, with private copies of its present buffers."""

    def __init__(self, module: Module, batch_size: int) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size is {batch_size}. Use 1 or more.")
        self.weights = {name: each.detach() for name, each in trainable(module).items()}
        self._module, self._batch_size = module, batch_size
        first = next(iter(self.weights.values()))
        self._device, self.dtype = first.device, first.dtype
        self._buffers = copied(dict(module.named_buffers()))
        self._slots = _slots(module, self.weights | self._buffers)

    def batches(self, inputs: Rows) -> Iterator[slice]:
        """Cut the rows of ``inputs`` into batches."""
        if not isinstance(inputs, Tensor | np.ndarray):
            raise TypeError(f"inputs is a {type(inputs).__name__}. Give one tensor or array.")
        if inputs.ndim == 0 or len(inputs) == 0:
            raise ValueError("inputs has no rows. Give at least one, along the first axis.")
        for start in range(0, len(inputs), self._batch_size):
            yield slice(start, start + self._batch_size)

    def forward(self, weights: Weights, batch: Rows) -> Tensor:
        """Return the module's outputs as ``(rows, outputs)``."""
        # A copy, since a first layer may work in place.
        batch = batch.detach() if isinstance(batch, Tensor) else torch.from_numpy(batch.copy())
        dtype = self.dtype if batch.is_floating_point() else batch.dtype
        batch = batch.to(self._device, dtype, copy=True)
        with self._undisturbed():
            state = weights | copied(self._buffers)
            state = {slot: state[name] for slot, name in self._slots.items()}
            outputs = torch.func.functional_call(self._module, state, (batch,), tie_weights=False)
        if not isinstance(outputs, Tensor):
            raise TypeError(
                f"The module returns a {type(outputs).__name__}. "
                "Wrap it in a module that returns one tensor of scores."
            )
        # squeeze() leaves no axis at all when a batch has one row.
        if len(batch) > 1 and outputs.shape[:1] != batch.shape[:1]:
            raise ValueError(
                f"The module turns {len(batch)} rows into shape {tuple(outputs.shape)}. "
                "Inputs and outputs must both have their rows on the first axis."
            )
        return outputs.reshape(len(batch), -1)

    def outputs(self, weights: Weights, inputs: Rows) -> Array:
        """Return the outputs on all rows, in float64."""
        with torch.no_grad():
            parts = [to_numpy(self.forward(weights, inputs[rows])) for rows in self.batches(inputs)]
        return np.concatenate(parts)

    def gradient(self, inputs: Rows, factors: Array) -> Array:
        """Return the gradient of ``sum(factors * outputs)`` in the weights, as one vector."""
        with differentiable():
            leaves = {name: each.requires_grad_() for name, each in copied(self.weights).items()}
            for each in leaves.values():
                each.grad = torch.zeros_like(each)  # stays so for a weight that is never used
            for rows in self.batches(inputs):
                outputs = self.forward(leaves, inputs[rows])
                factor = torch.from_numpy(factors[rows]).to(outputs)
                torch.autograd.backward(outputs, factor, inputs=list(leaves.values()))
        return flatten(each.grad for each in leaves.values() if each.grad is not None)

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        # The flags are set directly, since a module's own train() may change its weights.
        modes = {each: each.training for each in self._module.modules()}
        devices = [] if self._device.type == "cpu" else [self._device]
        try:
            for each in modes:
                each.training = False
            with torch.random.fork_rng(devices, device_type=self._device.type):
                yield
        finally:
            for each, mode in modes.items():
                each.training = mode


def _slots(module: Module, wanted: Weights) -> dict[str, str]:
    """Map each attribute that holds a wanted tensor to that tensor's name.

    PyTorch's own tying swaps a layer that is used twice under both of its names, and then fails
    to put the user's parameter back. Here a layer has one name.
    """
    names = {id(each): name for name, each in (*module.named_parameters(), *module.named_buffers())}
    return {
        slot: names[id(each)]
        for prefix, layer in module.named_modules()
        for members in (layer.named_parameters, layer.named_buffers)
        for slot, each in members(prefix, recurse=False, remove_duplicate=False)
        if names[id(each)] in wanted
    }


@contextmanager
def differentiable() -> Iterator[None]:
    """Allow gradients, even inside the user's ``no_grad`` or ``inference_mode``."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def trainable(module: Module) -> Weights:
    """Return the parameters that require a gradient, by name."""
    if not isinstance(module, Module):
        raise TypeError(f"Got a {type(module).__name__}. Give a torch.nn.Module.")
    weights: Weights = {name: w for name, w in module.named_parameters() if w.requires_grad}
    if not weights:
        raise ValueError("The module has no trainable weights. Set requires_grad on some.")
    if any(isinstance(each, torch.nn.UninitializedParameter) for each in weights.values()):
        raise ValueError("The module has lazy layers with no weights yet. Run it once first.")
    return weights


def copied(tensors: Weights) -> Weights:
    return {name: each.detach().clone() for name, each in tensors.items()}


def to_numpy(values: Rows) -> Array:
    """Return float64 values on the host, since not every device has float64. May be a view."""
    if isinstance(values, Tensor):
        return values.detach().cpu().double().numpy()
    return np.asarray(values, np.float64)


def flatten(tensors: Iterable[Tensor]) -> Array:
    return np.concatenate([to_numpy(each).ravel() for each in tensors])


def squared_norm(tensors: Iterable[Tensor]) -> float:
    return sum(float(np.vdot(each, each)) for each in map(to_numpy, tensors))


def class_indices(labels: Rows, scores: Array) -> Array:
    """Check labels against scores ``(rows, outputs)``. Return them as classes from 0."""
    n_rows, n_outputs = scores.shape
    values = to_numpy(labels)
    if values.shape not in {(n_rows,), (n_rows, 1)}:
        raise ValueError(f"labels has shape {values.shape}. Give one class per row: ({n_rows},).")
    values = values.ravel()
    if n_outputs == 1 and np.isin(values, (-1, 1)).all():
        return (values > 0).astype(np.intp)
    if not np.isin(values, np.arange(max(n_outputs, 2))).all():
        allowed = "0 and 1, or -1 and 1" if n_outputs == 1 else f"0 to {n_outputs - 1}"
        raise ValueError(
            f"labels has the values {np.unique(values)[:10]}, and the module has {n_outputs} "
            f"output(s). Use the labels {allowed}."
        )
    return values.astype(np.intp)
