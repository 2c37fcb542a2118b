"""The forms that keep X itself, dense or sparse, and centre and scale it inside each product."""

from abc import abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from earlyfit._design import products
from earlyfit._design.base import Block, Design, resolved_eigenpairs
from earlyfit._design.columns import Scaling
from earlyfit._typing import Array, Matrix

# Subtracting a mean after the product loses log10(mean / deviation) digits. Past this ratio a
# column is centred beforehand, in a copy.
_LARGEST_IMPLICIT_OFFSET = 32
_SPARSE_BLOCK_ENTRIES = 2**18
_GRAM_BLOCK_ENTRIES = 2**17
_LEAST_GRAM_BLOCK_COLUMNS = 1024


class RowsDesign(Design):
    """A design whose parameters are the weights of the scaled features."""

    def __init__(self, X: Matrix, weights: Array, scaling: Scaling) -> None:
        super().__init__(weights.astype(X.dtype))
        self.size = X.shape[1]
        self.n_entries = X.size
        self.max_rank = min(X.shape)
        self.time_unit = scaling.time_unit
        self.resolution = max(1e-14, float(4 * np.finfo(X.dtype).eps) ** 2)
        self._scaling = scaling
        offsets = np.square(scaling.centre * scaling.multiplier)
        far = offsets > _LARGEST_IMPLICIT_OFFSET**2 * scaling.variance
        removed = np.where(far, scaling.centre, 0).astype(X.dtype)
        self._matrix = self._subtract(X, removed) if far.any() else X
        self._centre = scaling.centre - removed
        # Padded to the parameters' width, so that whole contiguous arrays can be multiplied.
        self._multiplier = np.append(scaling.multiplier, 1).astype(X.dtype)
        self._shift = np.append(self._centre * scaling.multiplier, 0).astype(X.dtype)

    @abstractmethod
    def _subtract(self, X: Matrix, row: Array) -> Matrix: ...

    @abstractmethod
    def gram(self, dtype: np.dtype[Any]) -> Array:
        """Return ZZ'."""

    @abstractmethod
    def _covariance(self) -> Array:
        """Return ``Z' diag(weights) Z`` in float64, which keeps the small eigenvalues."""

    def dual(self, vectors: Array) -> Array:
        return vectors

    def random_scores(self, count: int) -> Array:
        """Return the weighted scores of ``count`` fixed random vectors."""
        vectors = _random_vectors(count, self.size).astype(self.dtype)
        return self.scores(vectors) * self.weights

    def random_directions(self, count: int) -> Array:
        return self.covariance_times(_random_vectors(count, self.size)[:, :-1])

    def combine_rows(self, per_row: Array) -> Array:
        """Return ``per_row @ Z`` at the precision of ``per_row``, then the sums of ``per_row``."""
        total = np.zeros((len(per_row), self.size + 1), per_row.dtype)
        for rows, block in self._blocks(len(per_row)):
            self._add_backward(total, per_row[:, rows], rows, block)
        total[:, -1] = per_row.sum(axis=1)
        return self._finish(total)

    def eigenpairs(self) -> tuple[Array, Array]:
        return resolved_eigenpairs(self._covariance(), self.resolution)

    def linear_model(self, parameters: Array) -> tuple[Array, Array]:
        scaling = self._scaling
        with np.errstate(over="ignore", invalid="ignore"):
            factors = (scaling.multiplier / scaling.unit).astype(parameters.dtype)
            coef = (parameters[..., :-1] * factors).astype(self.dtype, copy=False)
        if not np.isfinite(coef).all():
            raise ValueError(
                f"Some columns of X are so small that their coefficients overflow {self.dtype}. "
                "Multiply them by a large constant."
            )
        return coef, parameters[..., -1] - coef @ (scaling.centre * scaling.unit)

    def _prepare(self, vectors: Array) -> tuple[Array, Array]:
        bias = vectors[:, -1] - vectors @ self._shift
        return (vectors * self._multiplier)[:, :-1], bias[:, None]

    def _finish(self, total: Array) -> Array:
        total *= self._multiplier
        total -= total[:, -1:] * self._shift
        return total


def _random_vectors(count: int, size: int) -> Array:
    vectors = np.random.default_rng(0).random((count, size + 1), np.float32) - np.float32(0.5)
    vectors[:, -1] = 0
    return vectors


class DenseDesign(RowsDesign):
    """X as a NumPy array."""

    form = "dense"

    def gram(self, dtype: np.dtype[Any]) -> Array:
        n_rows = len(self._matrix)
        gram = np.zeros((n_rows, n_rows), dtype)
        width = max(_GRAM_BLOCK_ENTRIES // n_rows, _LEAST_GRAM_BLOCK_COLUMNS, n_rows)
        for columns in products.even_slices(self.size, width):
            part = self._explicit(slice(None), columns, dtype)
            gram += part @ part.T
        return gram

    def _covariance(self) -> Array:
        covariance = np.zeros((self.size, self.size))
        for rows, _ in self._blocks(1):
            part = self._explicit(rows, slice(None), covariance.dtype)
            part *= np.sqrt(self.weights[rows, None])
            covariance += part.T @ part
        return covariance

    def _explicit(self, rows: slice, columns: slice, dtype: np.dtype[Any]) -> Array:
        part = self._matrix[rows, columns] - self._centre[columns].astype(dtype)
        part *= self._scaling.multiplier[columns].astype(dtype)
        return part

    def _subtract(self, X: Matrix, row: Array) -> Matrix:
        return X - row

    def _cut(self, n_vectors: int) -> list[Block]:
        X = self._matrix
        return [(rows, X[rows]) for rows in products.row_blocks(len(X), self.size, n_vectors)]

    def _forward(self, operand: Array, block: Any) -> Array:
        return products.forward(operand, block)

    def _add_backward(self, total: Array, per_row: Array, rows: slice, block: Any) -> None:
        total[:, :-1] += products.backward(per_row, block)


class SparseDesign(RowsDesign):
    """X as a CSR matrix."""

    form = "sparse"

    def __init__(self, X: Matrix, weights: Array, scaling: Scaling) -> None:
        super().__init__(X, weights, scaling)
        X = self._matrix
        # Each block's backward product is a dense vector of features, which it has to outweigh.
        entries = max(_SPARSE_BLOCK_ENTRIES, 8 * self.size)
        slices = products.even_slices(X.shape[0], entries * X.shape[0] // (X.nnz + X.shape[0]))
        blocks = [X] if len(slices) == 1 else [X[rows] for rows in slices]
        # SciPy's product by columns is twice as fast as its product by rows, so both go that way.
        self._row_blocks = [
            (rows, (block.tocsc(), block.T)) for rows, block in zip(slices, blocks, strict=True)
        ]

    def gram(self, dtype: np.dtype[Any]) -> Array:
        scaled, shift = self._scaled()
        overlap = scaled @ shift
        gram = (scaled @ scaled.T).toarray() - overlap - overlap[:, None] + shift @ shift
        return gram.astype(dtype, copy=False)

    def _covariance(self) -> Array:
        scaled, shift = self._scaled()
        weights = self.weights / self.weights.sum(dtype=np.float64)
        cross = np.outer(weights @ scaled, shift)
        raw = (scaled.T @ (sp.diags_array(weights) @ scaled)).toarray()
        return raw - cross - cross.T + np.outer(shift, shift)

    def _scaled(self) -> tuple[Matrix, Array]:
        multiplier = self._scaling.multiplier
        return self._matrix @ sp.diags_array(multiplier), self._centre * multiplier

    def _subtract(self, X: Matrix, row: Array) -> Matrix:
        # A column this far from zero has hardly any zeros, so this adds hardly any entries.
        return X - sp.csr_array(np.ones((X.shape[0], 1), X.dtype)) @ sp.csr_array(row[None])

    def _cut(self, n_vectors: int) -> list[Block]:
        return self._row_blocks

    def _prepare(self, vectors: Array) -> tuple[Array, Array]:
        operand, bias = super()._prepare(vectors)
        return np.ascontiguousarray(operand.T), bias

    def _forward(self, operand: Array, block: Any) -> Array:
        return np.ascontiguousarray((block[0] @ operand).T)

    def _add_backward(self, total: Array, per_row: Array, rows: slice, block: Any) -> None:
        total[:, :-1] += (block[1] @ per_row.T).T
