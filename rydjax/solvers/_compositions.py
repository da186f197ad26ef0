"""The weights of one time step.

A step alternates phases (A: interactions and detunings) with one-atom maps, starting and ending
with a phase. A map is the main one (B) or the remainder (R), which only jump operators that break
the symmetry about z have. All compositions are symmetric. Their weights satisfy the conditions
for fourth order; the freedom left over was spent on minimising the error of six-atom Rydberg
arrays near 1e-5.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int


class Composition(NamedTuple):
    phases: np.ndarray
    """The weight of the phase before each map, and after the last."""
    maps: np.ndarray
    is_remainder: np.ndarray
    idle: Int[Array, ""] | None = None
    """How many maps on each side of the middle have no weight, nor have their outer phases."""


def _mirrored(pattern: str, phases: list[float], maps: list[float]) -> Composition:
    """A whole step from its first half."""
    return Composition(
        np.array([*phases, 1 - 2 * sum(phases), *phases[::-1]]),
        np.array(maps + maps[::-1]),
        np.array([letter == "R" for letter in pattern + pattern[::-1]]),
    )


def without_remainder(composition: Composition) -> Composition:
    """The same step for a system with no remainder."""
    main = np.flatnonzero(~composition.is_remainder)
    phases = np.add.reduceat(composition.phases, np.append(0, main + 1))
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

BRIEF = _mirrored(
    "BBRB",
    [0.0777, -0.02232531895121264, 0.1559501843563997, 0.11110401276510537],
    [0.47600898213339327, -0.26468411672820613, 0.5, 0.28867513459481287],
)
"""Like LIGHT, for output times that force short steps. Its error terms are 67 times as large."""

GUIDED_LIGHT = _mirrored(
    "BRBBBRBB",
    [0.03863974763827323, 0.04836501025385605, 0.09800123409514254, -0.03018457154546753,
     0.144385105328944, 0.05373080509860255, 0.044235140827701226, -0.030934026390648725],
    [0.08700475335143151, 0.20715349095566996, -0.05257312231782713, 0.18251765293188413,
     0.13598805592408852, 0.29284650904433, 0.2045331434450497, -0.05747048333462672],
)
"""A guide cancels most of the main error but none of the remainder's, which gets more stages."""

GUIDED_THOROUGH = _mirrored(
    "BRBRBRBR",
    [-3.525165125471241e-09, 0.07685681769325171, 0.1136204176599979, 0.11125935391547989,
     0.09497511549384358, 0.21595017461742608, -0.2588925245294402, 0.14623065561591506],
    [0.07685681511476364, 0.19047722967541095, 0.2248797696809411, 0.20623447276493115,
     0.310925283298726, -0.04294234964232336, -0.11266186809443073, 0.14623064720198128],
)
# fmt: on


def choose(
    has_remainder: bool,
    guided: bool,
    thorough: Bool[Array, ""],
    brief: Bool[Array, ""] | None = None,
) -> Composition:
    def either(condition: Array, *pair: Composition) -> Composition:
        return jax.tree.map(partial(jnp.where, condition), *pair)

    if has_remainder:
        usual = either(thorough, *(GUIDED_THOROUGH, GUIDED_LIGHT) if guided else (THOROUGH, LIGHT))
    else:
        usual = without_remainder(LIGHT)
    if brief is None:
        return usual
    short = BRIEF if has_remainder else without_remainder(BRIEF)
    return either(brief, _padded(short, len(usual.maps)), usual._replace(idle=jnp.array(0)))


def _padded(composition: Composition, stages: int) -> Composition:
    """The same step with idle stages around its middle, so that one program runs both lengths."""
    phases, maps, is_remainder, _ = composition
    half, idle = len(maps) // 2, (stages - len(maps)) // 2
    phases = np.insert(phases, np.repeat([half, half + 1], idle), 0)
    maps, is_remainder = (np.insert(x, [half] * 2 * idle, 0) for x in (maps, is_remainder))
    return Composition(phases, maps, is_remainder, jnp.array(idle))


def for_guide(has_remainder: bool) -> Composition:
    """The step that gives a closed system the error of the light one that `choose` picks."""
    return without_remainder(GUIDED_LIGHT if has_remainder else LIGHT)
