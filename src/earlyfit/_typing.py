"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A float32 or float64 NumPy array or SciPy CSR matrix. SciPy ships no types.
Matrix: TypeAlias = Any
