"""The greedy choice of bases in a derandomized shadow."""

from functools import lru_cache

import numpy as np
from jaxtyping import Int

from rydjax._progress import progress
from rydjax.physics.pauli import as_codes

LONGEST = 2**18
"""The rule has long settled by this many shots, so further ones repeat the schedule."""

_ETA = 0.9


@lru_cache(maxsize=16)
def greedy_schedule(
    strings: tuple[str, ...], weights: tuple[float, ...] | None, shots: int
) -> Int[np.ndarray, "shots atoms"]:
    """For each shot and atom in turn, the basis that minimises Σ [e^(−ηh/2) (1 − ν 3⁻ᵏ)]^(1/w).

    The sum is over strings, with h a string's hits so far, k its letters still to match in this
    shot, w its weight and ν = 1 − e^(−η/2). The bracket is 1 once a letter has been missed.
    """
    codes = as_codes(strings).T
    inverse = np.ones(len(strings)) if weights is None else max(weights) / np.array(weights)
    matches = codes[:, None] == np.arange(1, 4)[:, None]  # (atoms, bases, strings)
    still_to_match = np.cumsum(codes[::-1] > 0, axis=0)[::-1] - (codes > 0)
    log_bracket = np.log1p(np.expm1(-_ETA / 2) * 3.0**-still_to_match)
    # Only strings with a letter on an atom depend on its basis: each gains this by not missing.
    gains = matches * -np.expm1(inverse * log_bracket)[:, None]
    survives = (matches | (codes == 0)[:, None]).astype(float)
    steps = [(gain.dot, list(survive)) for gain, survive in zip(gains, survives, strict=True)]

    bases, logs, decay = [], np.zeros(len(strings)), _ETA / 2 * inverse
    with progress("choosing bases", shots) as bar:
        for shot in range(shots):
            terms = np.exp(np.maximum(logs - logs.max(), -300))  # shifted, or all would underflow
            for gain, survive in steps:
                basis = gain(terms).argmax()
                terms *= survive[basis]
                bases.append(basis)
            logs -= decay * (terms > 0)
            if shot % 1000 == 999:
                bar.update(1000)
    schedule = np.array(bases, np.int8).reshape(shots, -1)
    schedule.flags.writeable = False  # it is shared through the cache
    return schedule
