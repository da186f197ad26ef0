"""Ways to write an input into a system.

An encoding is any callable `(system, x) -> system`, where `x` is one sample.
"""

from collections.abc import Iterable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.physics.rydberg import RydbergArray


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
        atoms, x = system.n_atoms, _checks.scalar_or_vector(x, "x")
        sites = _checks.sites(self.sites or range(atoms), "sites", atoms)
        if x.size > len(sites):
            raise ValueError(
                f"`x` must have at most one value for each of the {len(sites)} encoding sites, "
                f"got {x.size} values per sample."
            )
        if self.scale.shape not in [(), (len(sites),)]:
            raise ValueError(
                f"`scale` must be one number or one for each of the {len(sites)} sites, "
                f"got shape {self.scale.shape}."
            )
        # Which of the sample's values each site takes, and which site each atom is.
        taken = np.ones((len(sites), 1)) if x.size == 1 else np.eye(len(sites), x.size)
        placed = np.eye(atoms)[:, sites]
        change = placed @ (self.scale * (taken @ jnp.ravel(x)))
        return system.replace(detuning=system.detuning + change)
