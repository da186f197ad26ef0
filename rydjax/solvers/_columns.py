"""Batches of small problems, with the samples as columns."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, PyTree


def side_by_side(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make `vmap` add its samples to the last axis, where XLA vectorises best, of every leaf."""
    joined = custom_vmap(function)

    @joined.def_vmap
    def _(size: int, batched: list, *arguments: PyTree) -> tuple[PyTree, PyTree]:
        def join(leaf: Array, is_batched: bool) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return jnp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1)

        def separate(leaf: Array) -> Array:
            return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, -1), -2, 0)

        # Fused with the transpositions, the work around them would not be vectorised.
        apart = partial(jax.tree.map, lax.optimization_barrier)
        result = apart(function(*apart(jax.tree.map(join, apart(list(arguments)), batched))))
        return apart(jax.tree.map(separate, result)), jax.tree.map(lambda _: True, result)

    # JAX cannot batch the derivative of a custom `vmap`, so derivatives take the plain function.
    differentiable = jax.custom_jvp(joined)
    differentiable.defjvp(partial(jax.jvp, function))
    return differentiable
