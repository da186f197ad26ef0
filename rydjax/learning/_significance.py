"""Tell a target's real capacity from the share of it that any features would fit by chance.

With r orthonormal features Q over T steps and a unit target z, the fitted share is zᵀHz, where
H = QQᵀ. For a target unrelated to the features, H's diagonal contributes a known bias near r/T, and
the rest is a quadratic form in signs that are as good as random.
"""

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import betainc, gammaincc
from jaxtyping import Array, Bool, Float


def typical_threshold(rank: Array, steps: int, chance: Array) -> Array:
    """The excess over the bias that a Gaussian target passes with this chance: a Beta quantile."""
    fitted, free = rank.clip(1) / 2, (steps - 1 - rank) / 2

    def bisect(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        too_likely = betainc(free, fitted, 1 - middle) > chance
        return jnp.where(too_likely, middle, low), jnp.where(too_likely, high, middle)

    return lax.fori_loop(0, 40, bisect, (jnp.zeros_like(chance), jnp.ones_like(chance)))[
        1
    ] - rank / (steps - 1)


def is_significant(
    basis: Float[Array, "steps features"],
    target: Float[Array, " steps"],
    excess: Float[Array, ""],
    chance: Array,
) -> Bool[Array, ""]:
    """Test an excess against this target's own null distribution.

    Spiky targets whose spikes fall where the features' do have longer tails than Gaussian ones. A
    gamma distribution is matched to the exact second and third moments under random signs.
    """
    weights = (target - target.mean()) ** 2
    weights /= weights.sum()
    diagonal = weights * jnp.sum(basis**2, axis=1)
    gram = basis.T @ (weights[:, None] * basis)
    through = jnp.sum(basis @ gram * basis, axis=1)
    # Traces of the second and third power of the form's matrix, with its diagonal removed.
    second = jnp.sum(gram**2) - jnp.sum(diagonal**2)
    third = (
        jnp.sum(gram @ gram * gram) - 3 * (weights * diagonal) @ through + 2 * jnp.sum(diagonal**3)
    )
    scale = jnp.maximum(third / second, jnp.sqrt(second / len(target)))
    shape = second / scale**2 / 2
    return gammaincc(shape, shape + excess / scale / 2) < chance
