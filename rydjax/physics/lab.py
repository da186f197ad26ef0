"""Lab units: lengths in µm, times in µs, and frequencies in rad/µs."""

import math

import jax.numpy as jnp
from jaxtyping import Array

from rydjax import _checks
from rydjax._checks import Numeric

MHZ = 2 * math.pi
"""One megahertz in rad/µs: a Rabi frequency of 2π × 2.5 MHz is `2.5 * rj.lab.MHZ`."""

# C₆ / 2π in GHz µm⁶ of a pair in the same nS level, rounded from Pulser's table.
_RUBIDIUM = {
    50: 15.2981,
    53: 30.9939,
    55: 48.4619,
    60: 137.784,
    61: 167.893,
    65: 358.055,
    70: 862.645,
    75: 1948.28,
    80: 4161.38,
    85: 8466.09,
    90: 16500.8,
    95: 30965.6,
    100: 56170.7,
}


def rubidium_c6(level: int = 70) -> float:
    """C₆ of ⁸⁷Rb in the level nS, in rad µm⁶/µs.

    >>> print(f"{rj.lab.rubidium_c6(70):.4g}")
    5.42e+06
    """
    if _checks.count(level, "level") not in _RUBIDIUM:
        raise ValueError(f"`level` must be one of {list(_RUBIDIUM)}, got {level}.")
    return 1e3 * MHZ * _RUBIDIUM[level]


def blockade_radius(c6: Numeric, rabi: Numeric, detuning: Numeric = 0.0) -> Array:
    """The distance at which the interaction equals √(Ω² + Δ²), in any consistent units.

    >>> print(f"{rj.lab.blockade_radius(rj.lab.rubidium_c6(70), rj.lab.MHZ):.2f} µm")
    9.76 µm
    """
    named = {"c6": c6, "rabi": rabi, "detuning": detuning}
    c6, rabi, detuning = (_checks.finite(_checks.as_array(x, n), n) for n, x in named.items())
    frequency = _checks.positive(jnp.hypot(rabi, detuning), "rabi` or `detuning")
    return (abs(c6) / frequency) ** (1 / 6)
