"""The phases and one-atom maps of every step from one time to another."""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from rydjax.physics.rydberg import RydbergArray, sum_over_excited
from rydjax.solvers import _generators, _timeline
from rydjax.solvers._compositions import Composition
from rydjax.solvers._layouts import RealLayout

_GAUSS_POINTS = 0.5 + np.array([-1, 1]) / np.sqrt(12)


class Operators(NamedTuple):
    """What the stages of one step choose from."""

    tables: Float[Array, "phases 2 basis"]
    """The cosines and sines of each phase."""
    factors: list[Float[Array, "maps n n"]]
    """The Kronecker factors of each map."""


class Step(NamedTuple):
    operators: Operators
    inverses: list[Float[Array, "maps n n"]]
    """Of the factors. Only the backward pass computes them."""
    stages: tuple[Int[Array, " stages"], Int[Array, " stages"]]
    """The phase and then the map that each stage applies."""


class Schedule(eqx.Module):
    """Steps that start in the lab frame. Each one's last phase is merged with the next's first."""

    layout: RealLayout = eqx.field(static=True)
    is_conditioned: bool = eqx.field(static=True)
    """Whether a ket of an open system is followed between jumps, and so loses norm."""
    count: Int[Array, ""]
    damping: Float[Array, ""]
    """No step shrinks any part of the state by more than the exponential of this."""
    idle: Int[Array, ""] | None
    """As in the composition."""

    @abstractmethod
    def step(self, index: Int[Array, ""]) -> Step:
        """An index beyond the count gives some finite step."""

    @abstractmethod
    def leaving(self) -> Float[Array, "2 basis"]:
        """The phase that completes the last step, and returns to the lab frame."""


def schedule(
    layout: RealLayout,
    system: RydbergArray,
    composition: Composition,
    stretch: _timeline.Stretch,
    counts: Int[Array, " pieces"],
) -> Schedule:
    counts = jnp.where(stretch.visited, counts, 0)
    sizes = jnp.where(stretch.visited, stretch.lengths, 0.0) / counts.clip(1).astype(float)
    damping = lax.stop_gradient(_generators.fastest_decay(system) * sizes.max())
    is_conditioned = bool(system.jumps) and not layout.mixed
    shared = layout, is_conditioned, counts.sum(), damping, composition.idle
    if system.is_constant:
        return _Repeated(*shared, *_constant_step(layout, system, composition, sizes[0]))
    interactions = system.replace(rabi=0, detuning=0, phase=0).energies()
    timing = stretch.starts, sizes, jnp.cumsum(counts) - counts, _timeline.ranks(system)
    return _Varying(*shared, system, composition, interactions, *timing)


class _Repeated(Schedule):
    """Equal steps under constant fields. The last two phases enter and leave."""

    operators: Operators
    inverses: list[Array]
    phase_of_stage: tuple[int, ...] = eqx.field(static=True)

    def step(self, index: Array) -> Step:
        later, stage = np.array(self.phase_of_stage), np.arange(len(self.phase_of_stage))
        first = np.array([len(self.operators.tables) - 2, *later[1:]])
        stages = jnp.where(index == 0, first, later), jnp.asarray(np.minimum(stage, stage[::-1]))
        return Step(self.operators, self.inverses, stages)

    def leaving(self) -> Array:
        return self.operators.tables[-1]


def _constant_step(
    layout: RealLayout, system: RydbergArray, composition: Composition, size: Array
) -> tuple[Operators, list[Array], tuple[int, ...]]:
    """The second half of a step mirrors the first, so only distinct operators are built."""
    main, remainder, shift = _generators.generators(system, layout.mixed)
    stage = np.arange(len(composition.maps))
    phase_of_stage = stage if layout.has_remainder else np.minimum(stage, len(stage) - stage)
    distinct, edge = phase_of_stage.max() + 1, composition.phases[:1]
    lengths = size * jnp.concatenate([2 * edge, composition.phases[1:distinct], edge, edge])
    frames = _stage_turns(composition)
    between = (jnp.roll(frames, 1) - frames)[:distinct, None].repeat(layout.atoms, axis=1)
    drive, shift = (
        jnp.broadcast_to(x, (1, layout.atoms)) for x in (_generators.frame(system), shift)
    )
    turns = jnp.concatenate([between, -drive, drive]) - lengths[:, None] * shift
    tables = _tables(layout, system.energies(), lengths, turns)

    generators = jnp.stack([main, remainder] if layout.has_remainder else [main])
    terms, half = _generators.powers(size * generators), len(stage) // 2
    chosen = jax.nn.one_hot(composition.is_remainder[:half].astype(int), len(generators))
    weight_powers = composition.maps[:half, None] ** np.arange(_generators.ORDERS)[None]
    factors, inverses = _factors(layout, weight_powers[:, :, None] * chosen[:, None], terms)
    return Operators(tables, factors), inverses, tuple(phase_of_stage.tolist())


class _Varying(Schedule):
    """Time advances during the phases, which integrate the detuning, and stands still in the maps.

    That is a splitting of an autonomous system, so a composition keeps its order.
    """

    system: RydbergArray
    composition: Composition
    interactions: Float[Array, " basis"]
    starts: Float[Array, " pieces"]
    sizes: Float[Array, " pieces"]
    firsts: Int[Array, " pieces"]
    """The index of each piece's first step."""
    ranks: Int[Array, " breaks"]

    def step(self, index: Array) -> Step:
        lengths, turns, generators = self._describe(index)
        before = (jnp.where(index > 0, x[-1], 0.0) for x in self._describe(index - 1)[:2])
        lengths, turns = (
            x[:-1].at[0].add(y) for x, y in zip((lengths, turns), before, strict=True)
        )
        tables = _tables(self.layout, self.interactions, lengths, turns)
        terms = _generators.powers(generators)
        factors, inverses = _factors(self.layout, np.ones((len(terms), 1)), terms[:, None])
        stage = jnp.arange(len(tables))
        return Step(Operators(tables, factors), inverses, (stage, stage))

    def leaving(self) -> Array:
        lengths, turns, _ = self._describe(self.count - 1)
        return _tables(self.layout, self.interactions, lengths[-1:], turns[-1:])[0]

    def _describe(self, index: Array) -> tuple[Array, Array, Array]:
        """The lengths and one-atom angles of a step's phases, and the exponents of its maps."""
        index, atoms = index.clip(0, self.count - 1), self.layout.atoms
        piece = jnp.sum(self.firsts <= index) - 1
        size, passed = self.sizes[piece], self.ranks < piece
        lengths = size * self.composition.phases
        ends = self.starts[piece] + size * (index - self.firsts[piece]) + jnp.cumsum(lengths)

        def rotation_rate(time: Array) -> Array:
            now = self.system.on_piece(time, passed)
            shift = _generators.generators(now, self.layout.mixed).shift
            return jnp.broadcast_to(now.detuning + shift, atoms)

        def one_map(time: Array, weight: ArrayLike, is_remainder: ArrayLike) -> tuple[Array, Array]:
            now = self.system.on_piece(time, passed)
            main, remainder, _ = _generators.generators(now, self.layout.mixed)
            exponent = size * weight * jnp.where(is_remainder, remainder, main)
            return exponent, jnp.broadcast_to(_generators.frame(now), atoms)

        weights, is_remainder = self.composition.maps, self.composition.is_remainder
        exponents, frames = jax.vmap(one_map)(ends[:-1], weights, is_remainder)
        frames = jnp.pad(frames + _stage_turns(self.composition)[:, None], ((1, 1), (0, 0)))
        nodes = ends[:, None] - lengths[:, None] * _GAUSS_POINTS[None]
        swept = lengths[:, None] * jax.vmap(jax.vmap(rotation_rate))(nodes).mean(axis=1)
        return lengths, -jnp.diff(frames, axis=0) - swept, exponents


def _stage_turns(composition: Composition) -> Float[Array, " stages"]:
    """How far each map's frame is turned from the drive's."""
    return jnp.where(composition.is_remainder, _generators.REMAINDER_TURN, 0.0)


def _tables(
    layout: RealLayout, energies: Array, lengths: Array, turns: Float[Array, "phases atoms"]
) -> Float[Array, "phases 2 basis"]:
    """The cosine and sine of Σᵢ turnsᵢ nᵢ − length · energy."""
    return layout.table(sum_over_excited(turns) - lengths[:, None] * energies[None])


def _factors(
    layout: RealLayout, series: ArrayLike, terms: Array
) -> tuple[list[Array], list[Array]]:
    """The factors of exponentials, summed from their series' terms, and those of their inverses."""
    signs = (-1.0) ** np.arange(len(terms)).reshape(-1, *[1] * (terms.ndim - 1))
    forward, backward = (
        jax.vmap(layout.factors)(jnp.tensordot(series, x)) for x in (terms, terms * signs)
    )
    return forward, backward
