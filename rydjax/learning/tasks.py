"""Benchmark tasks."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.learning._entanglement import convex_hull_alpha, entanglement, is_entangled

__all__ = [
    "convex_hull_alpha",
    "entanglement",
    "iris",
    "is_entangled",
    "mackey_glass",
    "narma",
    "santa_fe",
]


def narma(inputs: Numeric, order: int = 2) -> Float[Array, " steps"]:
    """NARMA targets for inputs in [−1, 1]. Entry m is y[m+1], which depends on inputs up to m.

    The inputs are mapped to the task's own range, so the same series can drive the reservoir.

    - Order 2, with u in [0, 0.2]: y[m+1] = 0.4 y[m] + 0.4 y[m] y[m−1] + 0.6 u[m]³ + 0.1.
    - Order n > 2, with u in [0, 0.5]: y[m+1] = 0.3 y[m] + 0.05 y[m] Σ_{k<n} y[m−k]
      + 1.5 u[m−n+1] u[m] + 0.1. Above order 10 this diverges, so it is passed through tanh.

    >>> print(rj.tasks.narma([-1.0, -1.0]))
    [0.1  0.14]
    """
    inputs = _checks.vector(inputs, "inputs")
    inputs = _checks.require(inputs, lambda x: abs(x) <= 1, "inputs", "between -1 and 1")
    targets = _narma(inputs, _checks.count(order, "order", least=2))
    stays_bounded = "a series on which NARMA stays bounded (draw another); its targets diverge"
    return _checks.require(targets, lambda y: y < 10, "inputs", stays_bounded)


@partial(jax.jit, static_argnames="order")
def _narma(inputs: Array, order: int) -> Array:
    u = (inputs + 1) * (0.1 if order == 2 else 0.25)
    forcing = 0.6 * u**3 if order == 2 else 1.5 * u * jnp.pad(u, (order - 1, 0))[: len(u)]

    def step(past: Array, force: Array) -> tuple[Array, Array]:
        feedback = 0.4 + 0.4 * past[1] if order == 2 else 0.3 + 0.05 * past.sum()
        y = feedback * past[0] + force + 0.1
        y = jnp.tanh(y) if order > 10 else y
        return jnp.append(y, past[:-1]), y

    return lax.scan(step, jnp.zeros(order), forcing)[1]


def iris() -> tuple[Float[Array, "150 4"], Int[Array, " 150"]]:
    """Fisher's Iris measurements in centimetres, and their species (0, 1 or 2), in that order."""
    from sklearn.datasets import load_iris  # slow to import

    measurements, species = load_iris(return_X_y=True)
    return jnp.asarray(measurements), jnp.asarray(species)


def santa_fe() -> Float[Array, " 10093"]:
    """The Santa Fe competition's laser intensities, divided by 255 to lie in [0, 1].

    They come from reservoirpy, which `rydjax[baselines]` installs.
    """
    from reservoirpy.datasets import santafe_laser

    return jnp.asarray(santafe_laser()[:, 0] / 255)


def mackey_glass(steps: int, *, delay: int = 17, seed: int = 0) -> Float[Array, " steps"]:
    """The Mackey-Glass series at unit time steps, which is chaotic from a delay of 17.

    It comes from reservoirpy, which `rydjax[baselines]` installs.
    """
    from reservoirpy import datasets

    steps, delay = _checks.count(steps, "steps"), _checks.count(delay, "delay")
    return jnp.asarray(datasets.mackey_glass(steps, tau=delay, seed=seed)[:, 0])
