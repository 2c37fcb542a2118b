"""The forms that keep only the inner products of the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from earlyfit._design import products
from earlyfit._design.base import Block, Design, resolved_eigenpairs
from earlyfit._design.rows import RowsDesign
from earlyfit._typing import Array

# The Gram matrix squares the condition number. In float32 it is kept only if no eigenvalue is
# below this share of the trace.
_LEAST_FLOAT32_EIGENVALUE = 1e-6
_ROWS_CHECKED_FOR_DEFINITENESS = 600
_KERNEL_RESOLUTION = 1e-10  # a smooth kernel's spectrum has no bottom, so give it one


class _InnerProducts(Design):
    """A design whose parameters are the coefficients a of ``w = Z'a``.

    Descent from zero never leaves the span of the rows, so this loses nothing, and a sweep costs
    one product with ZZ' however many features there are.
    """

    def __init__(self, gram: Array, weights: Array) -> None:
        super().__init__(weights.astype(gram.dtype))
        self._gram = gram
        self.size = self.max_rank = len(gram)
        self.n_entries = gram.size
        self.product_cost = gram.size
        self.resolution = max(1e-14, float(np.finfo(gram.dtype).eps))

    def dual(self, vectors: Array) -> Array:
        flat = vectors.reshape(-1, self.size)
        gram = self._gram.astype(flat.dtype, copy=False)
        return products.backward(flat, gram).reshape(vectors.shape)

    def square_rounding(self, vectors: Array) -> Array:
        return 10 * np.finfo(self.dtype).eps * (np.square(vectors) @ self._gram.diagonal())

    def eigenpairs(self, weights: Array, *, centred: bool) -> Iterator[tuple[Array, Array]]:
        for run in weights:
            rows = np.flatnonzero(run)
            gram, root = self._gram[np.ix_(rows, rows)].astype(np.float64), np.sqrt(run[rows])
            if centred:
                _centre(gram, run[rows])
            values, vectors = resolved_eigenpairs(gram * root * root[:, None], self.resolution)
            vectors *= root / np.sqrt(values)[:, None]
            if centred:
                vectors -= np.outer(vectors.sum(axis=1), run[rows])
            padded = np.zeros((len(values), self.size))
            padded[:, rows] = vectors
            yield values, padded

    def _cut(self, n_vectors: int) -> list[Block]:
        slices = products.row_blocks(self.size, self.size, n_vectors)
        return [(rows, self._gram[rows]) for rows in slices]

    def _take(self, rows: Array) -> Any:
        return self._gram[rows]

    def _prepare(self, vectors: Array) -> tuple[Array, Array]:
        return vectors[:, :-1], vectors[:, -1:]

    def _forward(self, operand: Array, block: Any) -> Array:
        # The whole matrix is its own transpose, and BLAS is faster without one.
        product = products.backward if len(block) == self.size else products.forward
        return product(operand, block)

    def _add_backward(self, total: Array, per_row: Array, rows: slice, block: Any) -> None:
        total[:, rows] = per_row


class GramDesign(_InnerProducts):
    """The inner products of another design's rows."""

    form = "gram"

    def __init__(self, rows: RowsDesign) -> None:
        gram = rows.gram(rows.dtype)
        if gram.dtype == np.float32 and not _exceeds(gram, rows.weights, _LEAST_FLOAT32_EIGENVALUE):
            gram = rows.gram(np.dtype(np.float64))
        super().__init__(gram, rows.weights)
        self._rows = rows
        self.max_rank = rows.max_rank
        self.time_unit = rows.time_unit
        self.resolution = max(self.resolution, rows.resolution)

    def random_directions(self, count: int) -> Array:
        return self._rows.random_scores(count).astype(self.dtype)

    def linear_model(self, parameters: Array) -> tuple[Array, Array]:
        flat = parameters.reshape(-1, self.size + 1)
        primal = self._rows.combine_rows(flat[:, :-1])
        primal[:, -1] = flat[:, -1]
        return self._rows.linear_model(primal.reshape(*parameters.shape[:-1], -1))


class KernelDesign(_InnerProducts):
    """A kernel matrix, which is overwritten. Its linear model acts on rows of kernel values.

    Descent needs a positive semi-definite matrix, so any other loses its negative part.
    """

    form = "kernel"

    def __init__(self, gram: Array, weights: Array, *, centred: bool) -> None:
        weights = weights / weights.sum()
        size = float(np.abs(gram.diagonal()).max())
        self._centring = weights * centred
        self._means = _centre(gram, self._centring)
        self._positive_part = None
        checked = slice(None, None, -(-len(gram) // _ROWS_CHECKED_FOR_DEFINITENESS))
        if not _exceeds(gram[checked, checked], 1, -1e-5 * size, lift=0):
            values, vectors = self._positive_part = resolved_eigenpairs(gram, 0)
            if values.sum() < -gram.trace():
                raise ValueError(
                    "The kernel matrix is mostly negative. Give similarities, not distances."
                )
            gram = vectors.T * values @ vectors
        trace = float(weights @ gram.diagonal())
        # What centring leaves of a constant kernel is rounding.
        self.time_unit = trace if trace > 1e-13 * size else 1.0
        gram *= (trace > 1e-13 * size) / self.time_unit
        super().__init__(gram, weights)
        self.resolution = max(self.resolution * size / self.time_unit, _KERNEL_RESOLUTION)

    def random_directions(self, count: int) -> Array:
        if count == 1:
            # Unlike a random vector, the longest row does not depend on the order of the rows.
            return self._gram[None, self._gram.diagonal().argmax()] * self.weights
        return self.dual(np.random.default_rng(0).normal(size=(count, self.size))) * self.weights

    def linear_model(self, parameters: Array) -> tuple[Array, Array]:
        coef = parameters[..., :-1] / self.time_unit
        if self._positive_part is not None:
            coef = coef @ self._positive_part[1].T @ self._positive_part[1]
        coef -= coef.sum(axis=-1, keepdims=True) * self._centring
        return coef, parameters[..., -1] - coef @ self._means


def _centre(gram: Array, weights: Array) -> Array:
    """Move the origin to the weighted mean, in place, and return each row's product with it."""
    means = gram @ weights
    gram -= means
    gram -= (means - means @ weights)[:, None]
    return means


def _exceeds(gram: Array, weights: Array | float, least: float, lift: float = 1) -> bool:
    """Say whether every eigenvalue of the weighted matrix is above ``least``.

    Adding ``lift`` to every entry first raises the one zero eigenvalue that centring makes.
    """
    root = np.sqrt(np.atleast_1d(weights))
    shifted = (gram + lift) * root * root[:, None]
    shifted.flat[:: len(gram) + 1] -= least
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True
