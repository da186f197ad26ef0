"""Open arrays as averages over kets that jump at random.

Jump times are drawn by thinning, which needs no root finding and adds no error. Candidates arrive
at a constant rate that bounds the true one. In between, the ket follows H − (i/2) Σ L†L through the
usual split stages; a candidate is accepted with the ratio of the true rate to its bound.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float, Int, PyTree

from rydjax import _checks
from rydjax._chunks import map_chunks, vectorise
from rydjax._linearise import refuse_gradients
from rydjax._memory import chunk_size
from rydjax.physics._tensors import take
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.states import random_ket
from rydjax.solvers import _compositions, _control, _timeline
from rydjax.solvers._interface import Reader, Solver, Start
from rydjax.solvers._layouts import KetLayout
from rydjax.solvers._propagate import Steps
from rydjax.solvers._schedules import schedule
from rydjax.solvers._split_step import SplitStep
from rydjax.solvers._stepping import advance

_NO_GRADIENT = (
    "Jumps are discrete, so a gradient through trajectories would be wrong. Use the density matrix "
    "of rj.solvers.SplitStep(), or the array without its jumps."
)


class Path(NamedTuple):
    """What one trajectory needs besides its system."""

    steps: Steps
    key: Array
    """As raw data."""


class Trajectories(Solver):
    """Quantum trajectories, for open arrays too large for a density matrix.

    Calls need a `key`, and return an `Estimate` with the means and their standard errors.

    Args:
        count: How many trajectories to average. Errors fall as its square root.
        tolerance: For the error of the steps, which is not part of the standard errors.
        precision: As in `SplitStep`.
        max_steps: As in `SplitStep`, for each trajectory.

    >>> atom = rj.RydbergArray([0.0], rabi=0, jumps=[rj.noise.decay(1.0)])
    >>> solver, key = rj.solvers.Trajectories(1000), jax.random.key(0)
    >>> z = rj.evolve(atom, 0.693, [0, 1], observables="Z0", solver=solver, key=key)
    >>> print(f"{z.errors:.2f}")
    0.03
    """

    count: int = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)
    precision: Any = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        count: int,
        tolerance: float = 1e-4,
        *,
        precision: Literal["double", "single"] = "double",
        max_steps: int = 100_000,
    ) -> None:
        self.count = _checks.count(count, "count", least=2)
        steps = SplitStep(tolerance, precision=precision, max_steps=max_steps)
        self.tolerance, self.precision, self.max_steps = steps.tolerance, precision, steps.max_steps

    @property
    def copies(self) -> int:
        return self.count

    @property
    def _split_step(self) -> SplitStep:
        return SplitStep(self.tolerance, precision=self.precision, max_steps=self.max_steps)

    def layout(self, system: RydbergArray, mixed: bool) -> KetLayout:
        if mixed:
            raise ValueError(
                "`state` must be a ket for Trajectories, got a density matrix. For those, and for "
                "`convergence`, use SplitStep."
            )
        density = self._split_step.layout(system, mixed)
        return KetLayout(system.n_atoms, False, density.dtype, density.has_remainder)

    def failures(self, atoms: int) -> list[str]:
        return self._split_step.failures(atoms)

    def paths(self, layout: KetLayout, systems: RydbergArray, times: Array, keys: Array) -> Path:
        """For a stack of systems and of raw keys, paths with the leading axes (systems, count)."""
        systems, times = refuse_gradients((systems, times), _NO_GRADIENT)

        def run(chunk: tuple[RydbergArray, Array]) -> Path:
            return self.unless_failed(*_paths(self, layout, times, *chunk), layout.atoms)

        size = chunk_size(len(keys), layout.state_bytes())
        return map_chunks(run, (systems, keys), size, "choosing steps", also_traced=times)

    def advance(
        self,
        layout: KetLayout,
        system: RydbergArray,
        times: Float[Array, " times"],
        start: Start,
        read: Reader,
        plan: Path | None = None,
    ) -> tuple[Array, PyTree, Int[Array, ""]]:
        if plan is None:
            raise ValueError(
                "Trajectories can be the `solver` of evolve, single_step or multi_step."
            )
        system, times, packed = refuse_gradients((system, times, start.packed), _NO_GRADIENT)
        return *_follow(layout, system, times, packed, plan, read), jnp.zeros((), int)


@eqx.filter_jit
def _paths(
    solver: Trajectories, layout: KetLayout, times: Array, systems: RydbergArray, keys: Array
) -> tuple[Path, Array]:
    limits = _control.Limits(solver.tolerance, solver.max_steps)
    # Jumps can take a ket anywhere, so the steps are chosen on a simple ket and on a random one.
    probes = jnp.stack(
        [layout.pack(None), layout.pack(random_ket(jax.random.key(0), layout.atoms))]
    )

    def one(system: RydbergArray, key: Array) -> tuple[Path, Array]:
        thorough = _control.needs_thorough(layout, system, times, limits.tolerance)

        def probe(packed: Array) -> tuple[Array, Array]:
            start, aim = Start(packed), limits.tolerance
            return _control.fewest_counts(layout, system, times, start, thorough, limits, aim)

        counts, status = (x.max(axis=0) for x in lax.map(probe, probes))
        candidates, culprit = _bounds(system)[1].sum() * times[-1], _control.FAST_NOISE
        status = jnp.maximum(status, jnp.where(candidates > limits.max_steps, culprit, 0))

        def path(index: Array) -> Path:
            own = jax.random.fold_in(jax.random.wrap_key_data(key), index)
            return Path(Steps(counts, thorough), jax.random.key_data(own))

        return jax.vmap(path)(jnp.arange(solver.count)), status

    return vectorise(one, systems, keys)


def _bounds(system: RydbergArray) -> tuple[Array, Float[Array, "channels atoms"]]:
    """The jump operators scaled to a norm of 1, and the highest rates that they can have."""
    operators = jnp.array([jump.operator for jump in system.jumps] or jnp.zeros((1, 2, 2)), complex)
    rates = [jnp.broadcast_to(jump.rate, system.n_atoms) for jump in system.jumps]
    norms = jnp.linalg.norm(operators, 2, axis=(1, 2), keepdims=True)
    rates = jnp.array(rates or jnp.zeros((1, system.n_atoms))) * norms[:, 0] ** 2
    return operators / jnp.where(norms > 0, norms, 1.0), rates


def _follow(
    layout: KetLayout, system: RydbergArray, times: Array, packed: Array, path: Path, read: Reader
) -> tuple[Array, PyTree]:
    lengths = _timeline.intervals(system, times).lengths
    densities = path.steps.counts / jnp.where(lengths > 0, lengths, jnp.inf)
    jump_through = partial(_jump_through, layout)
    if jax.default_backend() == "cpu":  # side by side, kets would mostly wait for one another
        jump_through = sequential_vmap(jump_through)

    def cover(packed: Array, output: tuple[Array, ...]) -> tuple[Array, PyTree]:
        index, begin, end = output
        density = lax.dynamic_slice_in_dim(densities, index, len(system.breaks()) + 1)
        # Waiting times have no memory, so each output can start afresh.
        key = jax.random.fold_in(jax.random.wrap_key_data(path.key), index)
        packed = jump_through(system, density, path.steps.thorough, begin, end, packed, key)
        return packed, read(packed, index)

    return lax.scan(cover, packed, (jnp.arange(len(times)), jnp.append(0.0, times[:-1]), times))


def _jump_through(
    layout: KetLayout,
    system: RydbergArray,
    density: Float[Array, " pieces"],
    thorough: Array,
    begin: Array,
    end: Array,
    packed: Array,
    key: Array,
) -> Array:
    """From one output time to the next, with `density` steps per unit time."""
    composition = _compositions.choose(layout.has_remainder, False, thorough)
    operators, rates = _bounds(system)

    def to_next_candidate(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        now, packed, key = carry
        key, when, where, whether = jax.random.split(key, 4)
        then = jnp.minimum(now + jax.random.exponential(when) / rates.sum(), end)
        stretch = _timeline.stretch(system, now, then)
        counts = jnp.ceil(density * stretch.lengths - 1e-9).clip(1).astype(int)
        packed = advance(schedule(layout, system, composition, stretch, counts), packed)

        channel, atom = divmod(jax.random.categorical(where, jnp.log(rates).ravel()), layout.atoms)
        jumped = layout.pack(_apply(operators[channel], atom, layout.unpack(packed)))
        norm = layout.norm(jumped)
        accepted = (then < end) & (jax.random.uniform(whether) < norm**2)
        return then, jnp.where(accepted, jumped / norm.astype(layout.dtype), packed), key

    return lax.while_loop(lambda c: c[0] < end, to_next_candidate, (begin, packed, key))[1]


def _apply(operator: Array, atom: Array, ket: Array) -> Array:
    """A 2×2 matrix on one atom, whose index is traced."""
    index, bit = jnp.arange(len(ket)), len(ket) >> (atom + 1)
    excited = (index & bit) > 0
    staying = jnp.where(excited, operator[1, 1], operator[0, 0])
    arriving = jnp.where(excited, operator[1, 0], operator[0, 1])
    return staying * ket + arriving * take(ket, index ^ bit)
