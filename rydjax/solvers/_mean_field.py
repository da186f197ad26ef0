"""Integrate the equations of classical spins. Import it late, since diffrax is slow to import."""

from functools import reduce
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from rydjax.physics.rydberg import RydbergArray
from rydjax.solvers import _timeline
from rydjax.solvers._columns import side_by_side

_TABLEAU = diffrax.Dopri8.tableau


class _Model(NamedTuple):
    """Every leaf has a last axis of columns, which holds the samples."""

    fields: Float[Array, "stages 3 atoms columns"]
    """The drive along x and y, and the detuning. Constant ones have one row for all stages."""
    couplings: Float[Array, "atoms atoms columns"]
    noise: Float[Array, "3 4 atoms columns"] | None
    """What each component gains from 1, x, y and z."""


def integrate(
    system: RydbergArray,
    noise: Float[Array, "3 4 atoms"] | None,
    spins: Float[Array, "atoms 3"],
    times: Float[Array, " times"],
    tolerance: float,
    max_steps: int,
) -> tuple[Float[Array, "times atoms 3"], Bool[Array, ""]]:
    """The spins at each time, and whether the steps ran out. `tolerance` holds for each step."""
    controller = diffrax.ClipStepSizeController(
        diffrax.PIDController(tolerance, tolerance),
        step_ts=lax.stop_gradient(times),
        jump_ts=_timeline.stops(system, times[-1]),
    )
    model = _Model(_fields(system, jnp.zeros(1)), system.interactions(), noise)

    def velocity(time: Any, spins: Array, _: Any) -> Array:
        now = _with_column(model._replace(fields=_fields(system, time[None])))
        return _velocity(now, 0, spins[..., None])[..., 0]

    with jax.numpy_rank_promotion("allow"):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(velocity),
            _SideBySideDopri8(),
            0.0,
            jnp.where(times[-1] > 0, times[-1], 1e-12),  # without a step, time has no derivative
            None,
            spins.T,
            args=(system.replace(jumps=()), model),  # diffrax warns of any complex array
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=controller,
            max_steps=max_steps + len(times),
            throw=False,
        )
    found: Any = solution.ys
    return found.swapaxes(1, 2), jnp.asarray(solution.result != diffrax.RESULTS.successful)


class _SideBySideDopri8(diffrax.Dopri8):
    """The same method with its stages written out, so that they vectorise over the samples.

    Every output time ends a step, so the interpolation serves only for derivatives in time.
    """

    interpolation_cls: Any = diffrax.ThirdOrderHermitePolynomialInterpolation

    def init(self, *_: Any, **__: Any) -> None:
        return None

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, *_: Any, **__: Any) -> Any:
        (system, model), shares = args, np.append(0, _TABLEAU.c)
        if not system.is_constant:
            times = jnp.where(shares == 1, t1, t0 + shares * (t1 - t0))
            model = model._replace(fields=_fields(system, times))
        found = _stages(*_with_column((model, y0, t1 - t0)))
        y1, error, first, last = (x[..., 0] for x in found)
        dense = {"y0": y0, "y1": y1, "k0": first, "k1": last}
        return y1, error, dense, None, diffrax.RESULTS.successful


@side_by_side
@jax.numpy_rank_promotion("allow")
def _stages(model: _Model, start: Array, size: Array) -> tuple[Array, ...]:
    """The spins after one step, their error, and the slopes at both ends times the size."""
    spins, slopes = start, []

    def combined(weights: np.ndarray) -> Array:
        return reduce(jnp.add, (w * slope for w, slope in zip(weights, slopes, strict=True) if w))

    # Without the barriers, XLA would compute earlier stages again inside later ones.
    for stage, weights in enumerate([None, *_TABLEAU.a_lower]):
        if weights is not None:  # the last stage is taken at the solution
            spins = lax.optimization_barrier(start + combined(weights))
        slopes.append(lax.optimization_barrier(size * _velocity(model, stage, spins)))
    return spins, combined(_TABLEAU.b_error), slopes[0], slopes[-1]


def _velocity(model: _Model, stage: int, spins: Array) -> Float[Array, "3 atoms columns"]:
    (x, y, z), (along_x, along_y, detuning) = spins, model.fields[stage % len(model.fields)]
    shifts = (row * (1 - one) / 2 for row, one in zip(model.couplings, z, strict=True))
    along_z = -lax.optimization_barrier(reduce(jnp.add, shifts, detuning))
    turned = jnp.stack(
        [along_y * z - along_z * y, along_z * x - along_x * z, along_x * y - along_y * x]
    )
    if (noise := model.noise) is None:
        return turned
    return turned + noise[:, 0] + noise[:, 1] * x + noise[:, 2] * y + noise[:, 3] * z


def _fields(system: RydbergArray, times: Array) -> Float[Array, "times 3 atoms"]:
    def at(time: Array) -> Array:
        rabi, detuning, phase = system.at(time).fields
        fields = rabi * jnp.cos(phase), rabi * jnp.sin(phase), detuning
        return jnp.stack([jnp.broadcast_to(field, system.n_atoms) for field in fields])

    return jax.vmap(at)(times)


def _with_column(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[..., None], tree)
