"""Sliding windows, which give a single-step reservoir its memory."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric


def windows(series: Numeric, length: int) -> Float[Array, "steps width"]:
    """The last `length` values at every step, oldest first, with zeros before the start.

    A series with several columns gives rows of `length` × columns values, oldest step first.

    >>> rj.windows([1, 2, 3], 2).tolist()
    [[0.0, 1.0], [1.0, 2.0], [2.0, 3.0]]
    """
    series, length = _checks.table(series, "series"), _checks.count(length, "length")
    steps = len(series)
    padded = jnp.pad(series.reshape(steps, -1), ((length - 1, 0), (0, 0)))
    return padded[np.arange(steps)[:, None] + np.arange(length)].reshape(steps, -1)
