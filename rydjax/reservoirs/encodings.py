"""Ways to write an input into a system.

An encoding is any callable `(system, x) -> system`, where `x` is one sample.
"""

from collections.abc import Iterable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.waveforms import PiecewiseConstant, PiecewiseLinear

__all__ = ["GlobalDetuning", "LocalDetuning", "Spacing"]


class LocalDetuning(eqx.Module):
    """Δᵢ → Δᵢ + scale · xᵢ.

    A sample of one value drives all the sites. A wider one fills them in order, and is padded
    with zeros. This is Eq. 4 of *Practical Quantum Reservoir Computing in Rydberg Atom Arrays*.

    Args:
        scale: η, one value or one per site.
        sites: The atoms that take the input; all of them by default.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(3))
    >>> rj.encodings.LocalDetuning(0.5)(atoms, [1, 2]).detuning.tolist()
    [0.5, 1.0, 0.0]
    """

    scale: Float[Array, "*sites"]
    sites: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(self, scale: Numeric, sites: Iterable[int] | None = None) -> None:
        self.scale = _checks.finite(_checks.scalar_or_vector(scale, "scale"), "scale")
        self.sites = None if sites is None else _checks.sites(sites, "sites")

    def __call__(self, system: RydbergArray, x: Numeric) -> RydbergArray:
        sites = _checks.sites(self.sites or range(system.n_atoms), "sites", system.n_atoms)
        values = _fill(x, self.scale, len(sites), "encoding sites")
        change = np.eye(system.n_atoms)[:, sites] @ values
        return system.replace(detuning=system.detuning + change)


class GlobalDetuning(eqx.Module):
    """Δ(t) → Δ(t) + scale · x(t) on every atom: the sample is played as a pulse.

    Its width is not limited by the number of atoms, and it needs no local addressing.

    Args:
        scale: One value, or one per atom.
        duration: The length of the pulse, which the reservoir's times must not exceed.
        shape: "linear" joins values that are evenly spaced from 0 to `duration`; "constant" holds
            each for an equal share of it.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(3))
    >>> print(rj.encodings.GlobalDetuning(2, duration=4)(atoms, [0, 1, 3]).detuning(3))
    4.0
    """

    scale: Float[Array, "*atoms"]
    duration: Float[Array, ""]
    shape: str = eqx.field(static=True)

    def __init__(
        self, scale: Numeric, duration: Numeric, shape: Literal["linear", "constant"] = "linear"
    ) -> None:
        if shape not in ("linear", "constant"):
            raise ValueError(f"`shape` must be 'linear' or 'constant', got {shape!r}.")
        self.scale = _checks.finite(_checks.per_atom(scale, "scale"), "scale")
        self.duration = _checks.positive(_checks.scalar(duration, "duration"), "duration")
        self.shape = shape

    def __call__(self, system: RydbergArray, x: Numeric) -> RydbergArray:
        x = _checks.scalar_or_vector(x, "x").ravel()
        held = self.shape == "constant" or len(x) == 1
        knots = self.duration * np.linspace(0, 1, len(x) + held)
        pulse = (PiecewiseConstant if held else PiecewiseLinear)(knots, x)
        return system.replace(detuning=pulse * self.scale + system.detuning)


class Spacing(eqx.Module):
    """Moves atom i + 1 toward or away from atom i, so that Vᵢ,ᵢ₊₁ → (1 + scale · xᵢ) Vᵢ,ᵢ₊₁.

    The later atoms move along with it. A sample of one value sets every gap; a wider one fills the
    gaps in order, and is padded with zeros.

    Args:
        scale: One value, or one per gap. `scale` · x must stay above −1.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(3))
    >>> rj.encodings.Spacing(1)(atoms, [63, 0]).positions[:, 0].round(6).tolist()
    [0.0, 0.5, 1.5]
    """

    scale: Float[Array, "*gaps"]

    def __init__(self, scale: Numeric) -> None:
        self.scale = _checks.finite(_checks.scalar_or_vector(scale, "scale"), "scale")

    def __call__(self, system: RydbergArray, x: Numeric) -> RydbergArray:
        stretch = self._strengths(system, x)[:, None] ** (-1 / 6)
        moves = jnp.cumsum((stretch - 1) * jnp.diff(system.positions, axis=0), axis=0)
        return system.replace(positions=system.positions + jnp.pad(moves, ((1, 0), (0, 0))))

    def checked_inputs(self, system: RydbergArray, inputs: Array) -> Array:
        """Reservoirs call this on a whole batch, whose values they can still read."""
        strengths = jax.vmap(lambda x: self._strengths(system, x))(inputs)
        message = "`inputs` times the Spacing encoding's `scale` must stay above -1."
        return _checks.unless((strengths <= 0).any(), inputs, message)

    def _strengths(self, system: RydbergArray, x: Numeric) -> Float[Array, " gaps"]:
        return 1 + _fill(x, self.scale, system.n_atoms - 1, "gaps")


def _fill(x: Numeric, scale: Array, slots: int, name: str) -> Float[Array, " slots"]:
    """scale · x for each slot: one value fills them all, and more are padded with zeros."""
    x = _checks.scalar_or_vector(x, "x")
    if x.size > slots:
        raise ValueError(
            f"`x` must have at most one value for each of the {slots} {name}, "
            f"got {x.size} values per sample."
        )
    if scale.shape not in [(), (slots,)]:
        raise ValueError(
            f"`scale` must be one number or one for each of the {slots} {name}, "
            f"got shape {scale.shape}."
        )
    taken = np.ones((slots, 1)) if x.size == 1 else np.eye(slots, x.size)
    return scale * (taken @ jnp.ravel(x))
