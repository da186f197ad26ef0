"""The weights of one time step.

A step alternates phases (A: interactions and detunings) with one-atom maps, starting and ending
with a phase. A map is the main one (B) or the remainder (R), which only jump operators that break
the symmetry about z have. Both compositions are symmetric. Their weights satisfy the conditions
for fourth order; the freedom left over was spent on minimising the error of six-atom Rydberg
arrays near 1e-5.
"""

from typing import NamedTuple

import numpy as np


class Composition(NamedTuple):
    phases: np.ndarray
    """The weight of the phase before each map, and after the last."""
    maps: np.ndarray
    is_remainder: np.ndarray


def _mirrored(pattern: str, phases: list[float], maps: list[float]) -> Composition:
    """A whole step from its first half."""
    return Composition(
        np.array([*phases, 1 - 2 * sum(phases), *phases[::-1]]),
        np.array(maps + maps[::-1]),
        np.array([letter == "R" for letter in pattern + pattern[::-1]]),
    )


def _without_remainder(composition: Composition) -> Composition:
    main = np.flatnonzero(~composition.is_remainder)
    phases = np.add.reduceat(composition.phases, [0, *(main + 1)])
    return Composition(phases, composition.maps[main], composition.is_remainder[main])


# fmt: off
LIGHT = _mirrored(
    "BBBRBBB",
    [0.11144748461568142, -0.06437666628228333, 0.1181213076712938, 0.04613273940049524,
     0.06249385217701405, 0.1609100721767221, 0.27161633358068227],
    [-0.019449277069519162, 0.11535089743479128, 0.115423245039915, 0.5,
     0.15763756491438063, 0.1472665072825509, -0.016228937602118652],
)
"""For a weak remainder, applied at the two Gauss points. Terms in R² are only of second order."""

THOROUGH = _mirrored(
    "BRBRBRB",
    [-2.6154710152800494e-09, 0.08720316850472702, 0.11991875469475494, 0.2091699349867205,
     -0.33337076892539597, 0.28529763732663277, 0.13178127641856185],
    [0.0872031625707611, 0.20712191932969073, 0.32908869938670543, -0.1242008330263106,
     -0.0480731316152463, 0.4170789136966198, 0.13178126965777978],
)
"""Of fourth order for any remainder. It has as many stages as LIGHT, so one program runs both."""
# fmt: on

PLAIN = _without_remainder(LIGHT)
"""For kets and for noise that leaves no remainder."""
