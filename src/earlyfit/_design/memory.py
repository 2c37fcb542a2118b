"""Refuse a square matrix that would not fit, before any time is spent on it."""

import psutil

_SURELY_FITS = 2**27


def square_fits(n_rows: int, itemsize: int, copies: float = 1) -> bool:
    """Say whether so many ``n_rows × n_rows`` matrices fit in the memory that is free now."""
    needed = copies * itemsize * n_rows**2
    return needed <= _SURELY_FITS or needed <= psutil.virtual_memory().available


def require_square_fits(n_rows: int, itemsize: int, copies: float, remedy: str) -> None:
    """Raise MemoryError, ending with ``remedy``, unless the matrices fit."""
    if not square_fits(n_rows, itemsize, copies):
        raise MemoryError(
            f"The Gram matrix of {n_rows:,} rows needs {copies * itemsize * n_rows**2 / 1e9:,.1f} "
            f"GB with its workspace, and {psutil.virtual_memory().available / 1e9:,.1f} GB is "
            f"free. {remedy}"
        )
