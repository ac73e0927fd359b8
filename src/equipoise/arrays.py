"""The array types that the stages pass to each other."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

Scalar = TypeVar("Scalar", bound=np.generic)


def take(array: NDArray[Scalar], rows: Integers) -> NDArray[Scalar]:
    """array[rows], in column-major order: NumPy sums over a few arms many times faster in that layout."""
    return array.T.take(rows, -1).T
