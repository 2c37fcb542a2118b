"""The form that keeps only the inner products of the rows."""

from typing import Any

import numpy as np

from earlyfit._design import products
from earlyfit._design.base import Block, Design, resolved_eigenpairs
from earlyfit._design.rows import RowsDesign
from earlyfit._typing import Array

# The Gram matrix squares the condition number. In float32 it is kept only if no eigenvalue is
# below this share of the trace.
_LEAST_FLOAT32_EIGENVALUE = 1e-6


class GramDesign(Design):
    """A design whose parameters are the coefficients a of ``w = Z'a``.

    Descent from zero never leaves the span of the rows, so this loses nothing, and a sweep costs
    one product with ZZ' however many features there are.
    """

    form = "gram"

    def __init__(self, rows: RowsDesign) -> None:
        gram = rows.gram(rows.dtype)
        if gram.dtype == np.float32 and not _suits_float32(gram, rows.weights):
            gram = rows.gram(np.dtype(np.float64))
        self._rows = rows
        self._gram = gram
        super().__init__(rows.weights.astype(gram.dtype))
        self.size = len(gram)
        self.n_entries = gram.size
        self.max_rank = rows.max_rank
        self.time_unit = rows.time_unit
        self.resolution = max(rows.resolution, float(np.finfo(gram.dtype).eps))

    def dual(self, vectors: Array) -> Array:
        flat = vectors.reshape(-1, self.size)
        return products.forward(flat, self._gram.astype(flat.dtype, copy=False)).reshape(
            vectors.shape
        )

    def random_directions(self, count: int) -> Array:
        return self._rows.random_scores(count).astype(self.dtype)

    def eigenpairs(self) -> tuple[Array, Array]:
        root = np.sqrt(self.weights, dtype=np.float64)
        values, vectors = resolved_eigenpairs(self._gram * root * root[:, None], self.resolution)
        return values, vectors * root / np.sqrt(values)[:, None]

    def linear_model(self, parameters: Array) -> tuple[Array, Array]:
        flat = parameters.reshape(-1, self.size + 1)
        primal = self._rows.combine_rows(flat[:, :-1])
        primal[:, -1] = flat[:, -1]
        return self._rows.linear_model(primal.reshape(*parameters.shape[:-1], -1))

    def _cut(self, n_vectors: int) -> list[Block]:
        slices = products.row_blocks(self.size, self.size, n_vectors)
        return [(rows, self._gram[rows]) for rows in slices]

    def _prepare(self, vectors: Array) -> tuple[Array, Array]:
        return vectors[:, :-1], vectors[:, -1:]

    def _forward(self, operand: Array, block: Any) -> Array:
        # The whole matrix is its own transpose, and BLAS is faster without one.
        product = products.backward if len(block) == self.size else products.forward
        return product(operand, block)

    def _add_backward(self, total: Array, per_row: Array, rows: slice, block: Any) -> None:
        total[:, rows] = per_row


def _suits_float32(gram: Array, weights: Array) -> bool:
    root = np.sqrt(weights)
    # Adding a constant lifts the one zero eigenvalue that centring makes.
    shifted = (gram + 1) * root * root[:, None]
    shifted.flat[:: len(gram) + 1] -= _LEAST_FLOAT32_EIGENVALUE
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True
