"""An integrator for batches of tiny systems. Import it late, since diffrax is slow to import."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree


class UnrolledDopri8(diffrax.Dopri8):
    """The same method with its stages written out. Under `vmap`, diffrax's loop over them copies
    every earlier stage each time."""

    def init(self, *_: Any, **__: Any) -> None:
        return None

    def step(self, terms: Any, t0: Any, t1: Any, y0: PyTree, args: Any, *_: Any, **__: Any) -> Any:
        tableau, size, slopes, y = self.tableau, terms.contr(t0, t1), [], y0

        # Without the barriers, XLA would compute earlier stages again inside later ones.
        def slope(time: Any, y: PyTree) -> PyTree:
            return lax.optimization_barrier(terms.vf_prod(time, y, args, size))

        def combined(weights: np.ndarray) -> PyTree:
            return jax.tree.map(
                lambda *parts: sum(w * part for w, part in zip(weights, parts, strict=True) if w),
                *slopes,
            )

        slopes.append(slope(t0, y))
        for weights, share in zip(tableau.a_lower, tableau.c, strict=True):
            y = lax.optimization_barrier(jax.tree.map(jnp.add, y0, combined(weights)))
            slopes.append(slope(t1 if share == 1 else t0 + share * (t1 - t0), y))
        error = lax.optimization_barrier(combined(tableau.b_error))
        # The last stage is taken at the solution.
        dense = {"y0": y0, "y1": y, "k": jax.tree.map(lambda *parts: jnp.stack(parts), *slopes)}
        return y, error, dense, None, diffrax.RESULTS.successful
