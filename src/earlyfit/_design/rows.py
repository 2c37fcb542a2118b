"""The forms that keep X itself, dense or sparse, and centre and scale it inside each product."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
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
# In multiply-adds of a large dense product, at rates measured on one core.
SPARSE_ENTRY_COST = 30
SPARSE_PAIR_COST = 400
_SPARSE_BLOCK_ENTRIES = 2**18
_FEW_VECTORS = 3  # so few are multiplied faster one at a time
_GRAM_BLOCK_ENTRIES = 2**17
_LEAST_GRAM_BLOCK_COLUMNS = 1024


class RowsDesign(Design):
    """A design whose parameters are the weights of the scaled features."""

    _moment_rounding = 0.0

    def __init__(self, X: Matrix, weights: Array, scaling: Scaling) -> None:
        super().__init__(weights.astype(X.dtype))
        self.size = X.shape[1]
        self.n_entries = X.size
        self.max_rank = max(min(X.shape[0], int(np.count_nonzero(scaling.multiplier))), 1)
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
    def _moments(self, weights: Array) -> tuple[Array, Array]:
        """Return ``Z'weights`` and ``Z' diag(weights) Z``. float64 keeps the small eigenvalues."""

    def dual(self, vectors: Array) -> Array:
        return vectors

    def random_scores(self, count: int) -> Array:
        """Return the weighted scores of ``count`` fixed random vectors."""
        vectors = self._random_vectors(count).astype(self.dtype)
        return self.scores(vectors) * self.weights

    def random_directions(self, count: int) -> Array:
        return self.covariance_times(self._random_vectors(count)[:, :-1])

    def combine_rows(self, per_row: Array) -> Array:
        """Return ``per_row @ Z`` at the precision of ``per_row``, then the sums of ``per_row``."""
        total = np.zeros((len(per_row), self.size + 1), per_row.dtype)
        for rows, block in self._blocks(len(per_row)):
            self._add_backward(total, per_row[:, rows], rows, block)
        total[:, -1] = per_row.sum(axis=1)
        return self._finish(total)

    def eigenpairs(self, weights: Array, *, centred: bool) -> Iterator[tuple[Array, Array]]:
        least = max(self.resolution, self._moment_rounding)
        for covariance in self.covariances(weights, centred=centred):
            yield resolved_eigenpairs(covariance, least)

    def covariances(self, weights: Array, *, centred: bool) -> Array:
        covariances = np.empty((len(weights), self.size, self.size))
        whole = self._moments(weights[0])
        for covariance, run in zip(covariances, weights, strict=True):
            # A fold is the first run less the rows that it holds out, which are far fewer.
            share = (run / np.maximum(weights[0], 1e-300)).max()
            left_out = share * weights[0] - run
            left_out[left_out < 1e-12 * run] = 0
            mean, second = (
                share * all_rows - part
                for all_rows, part in zip(whole, self._moments(left_out), strict=True)
            )
            covariance[:] = second - np.outer(mean, mean) if centred else second
        return covariances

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

    def _random_vectors(self, count: int) -> Array:
        """Return parameters that are the same on the varying columns, whatever the others."""
        varying = np.flatnonzero(self._scaling.multiplier)
        vectors = np.zeros((count, self.size + 1), np.float32)
        vectors[:, varying] = (
            np.random.default_rng(0).random((count, len(varying)), np.float32) - 0.5
        )
        return vectors

    def _prepare(self, vectors: Array) -> tuple[Array, Array]:
        bias = vectors[:, -1] - vectors @ self._shift
        return (vectors * self._multiplier)[:, :-1], bias[:, None]

    def _finish(self, total: Array) -> Array:
        total *= self._multiplier
        total -= total[:, -1:] * self._shift
        return total


class DenseDesign(RowsDesign):
    """X as a NumPy array."""

    form = "dense"

    def __init__(self, X: Matrix, weights: Array, scaling: Scaling) -> None:
        super().__init__(X, weights, scaling)
        self.product_cost, self.covariance_cost = 2 * X.size, X.size * self.size

    def gram(self, dtype: np.dtype[Any]) -> Array:
        n_rows = len(self._matrix)
        gram = np.zeros((n_rows, n_rows), dtype)
        width = max(4 * _GRAM_BLOCK_ENTRIES // n_rows, _LEAST_GRAM_BLOCK_COLUMNS, n_rows)
        for columns in products.even_slices(self.size, width):
            part = self._explicit(slice(None), columns, dtype)
            gram += products.row_products(part)
        return gram

    def _moments(self, weights: Array) -> tuple[Array, Array]:
        first, second = np.zeros(self.size), np.zeros((self.size, self.size))
        rows = np.flatnonzero(weights)
        height = max(_GRAM_BLOCK_ENTRIES // self.size, _LEAST_GRAM_BLOCK_COLUMNS)
        for block in products.even_slices(len(rows), height):
            part = self._explicit(rows[block], slice(None), second.dtype)
            first += weights[rows[block]] @ part
            part *= np.sqrt(weights[rows[block], None])
            second += part.T @ part
        return first, second

    def _explicit(self, rows: slice | Array, columns: slice, dtype: np.dtype[Any]) -> Array:
        part = self._matrix[rows, columns] - self._centre[columns].astype(dtype)
        part *= self._scaling.multiplier[columns].astype(dtype)
        return part

    def _subtract(self, X: Matrix, row: Array) -> Matrix:
        return X - row

    def _take(self, rows: Array) -> Any:
        return self._matrix[rows]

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
        # Hashed text leaves most columns empty, and each would cost as much as an entry.
        self._n_features, used = X.shape[1], np.flatnonzero(scaling.multiplier)
        self._used = used if 0 < len(used) < X.shape[1] / 2 else None
        if self._used is not None:
            X, scaling = X[:, used], scaling.of_columns(used)
        super().__init__(X, weights, scaling)
        X = self._matrix
        # SciPy adds a column's entries one by one, and they are not centred first.
        largest = (scaling.variance + np.square(self._shift[:-1])).max()
        self._moment_rounding = float(X.shape[0] * np.finfo(np.float64).eps * largest)
        self.product_cost = 2 * SPARSE_ENTRY_COST * X.nnz
        self.covariance_cost = SPARSE_PAIR_COST * (X.nnz**2 / X.shape[0] + self.size**2)
        # Each block's backward product is a dense vector of features, which it has to outweigh.
        entries = max(_SPARSE_BLOCK_ENTRIES, 8 * self.size)
        slices = products.even_slices(X.shape[0], entries * X.shape[0] // (X.nnz + X.shape[0]))
        blocks = [X] if len(slices) == 1 else [X[rows] for rows in slices]
        self._row_blocks = list(zip(slices, map(_SparseBlock, blocks), strict=True))

    def gram(self, dtype: np.dtype[Any]) -> Array:
        scaled, shift = self._scaled()
        overlap = scaled @ shift
        gram = (scaled @ scaled.T).toarray() - overlap - overlap[:, None] + shift @ shift
        return gram.astype(dtype, copy=False)

    def _moments(self, weights: Array) -> tuple[Array, Array]:
        scaled, shift = self._scaled()
        first = weights @ scaled - weights.sum() * shift
        raw = (scaled.T @ (sp.diags_array(weights) @ scaled)).toarray()
        return first, raw - np.outer(weights @ scaled, shift) - np.outer(shift, first)

    def linear_model(self, parameters: Array) -> tuple[Array, Array]:
        coef, intercept = super().linear_model(parameters)
        if self._used is None:
            return coef, intercept
        whole = np.zeros((*coef.shape[:-1], self._n_features), coef.dtype)
        whole[..., self._used] = coef
        return whole, intercept

    def _scaled(self) -> tuple[Matrix, Array]:
        multiplier = self._scaling.multiplier
        return self._matrix @ sp.diags_array(multiplier), self._centre * multiplier

    def _subtract(self, X: Matrix, row: Array) -> Matrix:
        # A column this far from zero has hardly any zeros, so this adds hardly any entries.
        return X - sp.csr_array(np.ones((X.shape[0], 1), X.dtype)) @ sp.csr_array(row[None])

    def _cut(self, n_vectors: int) -> list[Block]:
        return self._row_blocks

    def _take(self, rows: Array) -> Any:
        return _SparseBlock(self._matrix[rows])

    def _prepare(self, vectors: Array) -> tuple[Array, Array]:
        operand, bias = super()._prepare(vectors)
        return operand if len(operand) <= _FEW_VECTORS else np.asfortranarray(operand), bias

    def _forward(self, operand: Array, block: Any) -> Array:
        if len(operand) <= _FEW_VECTORS:
            return np.array([block.by_rows @ vector for vector in operand])
        return np.ascontiguousarray((block.by_columns @ operand.T).T)

    def _add_backward(self, total: Array, per_row: Array, rows: slice, block: Any) -> None:
        if len(per_row) <= _FEW_VECTORS:
            for sums, vector in zip(total, per_row, strict=True):
                sums[:-1] += block.transposed @ vector
        else:
            total[:, :-1] += (block.transposed @ per_row.T).T


class _SparseBlock:
    """Some rows of a CSR matrix, in the layouts that SciPy multiplies fastest."""

    def __init__(self, by_rows: Matrix) -> None:
        self.by_rows, self.transposed = by_rows, by_rows.T

    @cached_property
    def by_columns(self) -> Matrix:
        """With several vectors, the product by columns is twice as fast as that by rows."""
        return self.by_rows.tocsc()
