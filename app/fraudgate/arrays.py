"""Names for the array types that pass between modules."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Matrix = NDArray[np.float32]
"""Model inputs: one row per payment, one column per feature, NaN where a value is missing."""
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
