"""Turn a reservoir and its inputs into a stack of encoded systems, ready to evolve."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._estimates import Estimate, average
from rydjax._module import Module
from rydjax.measurement._interface import (
    Measurement,
    Measurements,
    Several,
    View,
    as_measurement,
    key_at,
    map_columns,
)
from rydjax.measurement._shots import Protocol
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.states import as_state, as_states
from rydjax.reservoirs._encode import checked_inputs, encode, encode_one
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.solvers import Solver, Trajectories
from rydjax.solvers._evolve import check_times
from rydjax.solvers._interface import Layout, Start


class Evolution(Module):
    """What every sample of a batch shares."""

    solver: Solver
    layout: Layout
    measurement: Measurement
    times: Float[Array, "*times"]
    observables: tuple[str, ...] = eqx.field(static=True)
    sites: tuple[int, ...] = eqx.field(static=True)
    """Where injected states go."""

    def run(self, start: Start, sample: "Sample") -> tuple[Array, Estimate, Array]:
        """Evolve under one sample. Returns the last state, what each probe found, and a status."""
        layout = self.layout

        def read(packed: Array, probe: Array) -> Estimate:
            view = View(layout.entries(packed), None if layout.mixed else layout.unpack(packed))
            return self.measurement.measure(self.observables, view, key_at(sample.key, probe))

        return self.solver.advance(
            layout, sample.system, self.times.ravel(), start, read, sample.plan
        )

    def row_bytes(self) -> int:
        """The weight of one sample in a chunk."""
        measuring = self.measurement.working_bytes(self.observables, self.layout.mixed)
        return self.layout.state_bytes() + measuring // 32

    def working_bytes(self) -> int:
        measuring = self.measurement.working_bytes(self.observables, self.layout.mixed)
        return self.layout.working_bytes(self.times.size) + measuring

    def kept_bytes(self) -> int:
        """What a gradient keeps of one sample."""
        return self.times.size * self.layout.state_bytes()

    @eqx.filter_jit
    def features(self, found: Estimate, rows: tuple[int, ...]) -> Any:
        """The user's result, from leaves whose first axis is the flattened `rows`."""
        if (copies := self.solver.copies) > 1:
            values = found.values.reshape(-1, copies, rows[-1], *found.values.shape[1:])
            found = flatten_rows(average(values, axis=1))
        found = jax.tree.map(lambda x: x.reshape(*rows, *self.times.shape, *x.shape[2:]), found)
        result = self.measurement.arrange(found, len(rows) + self.times.ndim)
        return map_columns(lambda x: lax.collapse(x, x.ndim - 1 - self.times.ndim), result)

    def unless_failed(self, result: PyTree, status: Array) -> PyTree:
        return self.solver.unless_failed(result, status, self.layout.atoms)


class Sample(NamedTuple):
    system: RydbergArray
    plan: PyTree
    key: Array | None
    injected: Array | None


class Batch(NamedTuple):
    evolution: Evolution
    samples: Sample
    """Leading axes (realisations, inputs). Each trajectory counts as a realisation."""
    states: Array | None
    """Leading axis: realisations."""
    rows: tuple[int, ...]
    """The leading axes that the user sees."""


def prepare(
    reservoir: Reservoir,
    inputs: Numeric,
    state: Numeric | None,
    positions: Numeric | None,
    carried: bool,
    measurement: Measurements = None,
    key: PRNGKeyArray | None = None,
    inject: Numeric | None = None,
    sites: Iterable[int] | None = None,
) -> Batch:
    """Check the arguments, encode every input, and let the solver plan its steps."""
    _checks.instance(reservoir, Reservoir, "reservoir")
    solver, atoms = reservoir.solver, reservoir.system.n_atoms
    times, inputs = check_times(reservoir.times), checked_inputs(reservoir, inputs)
    stack = None if positions is None else _as_stack(positions, reservoir.system)
    shape = 1 if stack is None else len(stack), len(inputs)
    rows = shape[1:] if positions is None else shape
    copies = solver.copies
    states = _initial_states(state, atoms, rows[:-1], copies)

    injected, sites = _as_injected(inject, sites, states, atoms, shape)
    mixed = any(x is not None and x.ndim == rank for x, rank in [(states, 3), (injected, 4)])
    bases, systems, shifts, layout = encode(reservoir, stack, inputs, mixed)
    systems = systems.checked()
    times = systems.lasting(times)
    measurement = as_measurement(measurement, reservoir.observables)
    keys = jax.tree.map(lambda x: x.reshape(*shape, -1), measurement.keys(key, rows))

    results = len(inputs) * times.size * measurement.output_bytes(reservoir.observables)
    results += carried * layout.unpacked_bytes()
    measuring = measurement.working_bytes(reservoir.observables, layout.mixed)
    layout.require_room(times.size, measuring + 3 * copies * shape[0] * results)  # joining copies

    evolution = Evolution(solver, layout, measurement, times, reservoir.observables, sites)
    samples = Sample(systems, None, keys, injected)
    if isinstance(solver, Trajectories):
        samples = _unravel(evolution, samples, _checks.row_keys(key, rows, "Trajectories"))
    elif shifts is not None and injected is None:  # injected states share no errors
        plans = solver.plan(layout, bases, shifts, times.ravel(), states, carried)
        samples = samples._replace(plan=plans)
    return Batch(evolution, samples, states, rows)


def evolution_for(
    reservoir: Reservoir, example: Array, state: Array | None, measurement: Measurement
) -> Evolution:
    """The shared part of `prepare`, for inputs that are not known yet."""
    system = encode_one(reservoir.encoding, reservoir.system, example)[0].checked()
    layout = reservoir.solver.layout(system, state is not None and state.ndim == 2)
    times = system.lasting(check_times(reservoir.times))
    layout.require_room(times.size, measurement.working_bytes(reservoir.observables, layout.mixed))
    return Evolution(reservoir.solver, layout, measurement, times, reservoir.observables, ())


def _unravel(evolution: Evolution, samples: Sample, keys: Array) -> Sample:
    """Repeat each realisation for each of its trajectories."""
    solver, shape = evolution.solver, samples.system.c6.shape
    assert isinstance(solver, Trajectories)
    if isinstance(evolution.measurement, Several) or getattr(
        evolution.measurement, "record", False
    ):
        raise ValueError("With Trajectories, `measurement` must be one protocol, without `record`.")
    protocol = getattr(evolution.measurement, "protocol", evolution.measurement)
    if (
        isinstance(protocol, Protocol)
        and protocol.unhit(evolution.observables, min(protocol.counts)).any()
    ):
        raise ValueError(
            "With Trajectories, the `shots` of each trajectory must reach every observable. "
            "Use more shots, or RandomShadow."
        )
    systems, times = flatten_rows(samples.system), evolution.times.ravel()
    paths: Any = solver.paths(evolution.layout, systems, times, keys.reshape(-1, 2))  # type: ignore
    paths = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]).swapaxes(1, 2), paths)
    samples = jax.tree.map(lambda x: x.repeat(solver.count, axis=0), samples)
    paths = flatten_rows(paths)
    # Shots fold probe indices into a key, as jumps do output indices: the two must differ.
    return samples._replace(plan=paths, key=None if samples.key is None else ~paths.key)


@jax.jit
def flatten_rows(tree: PyTree) -> PyTree:
    """Merge the axes of realisations and inputs."""
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), tree)


def _as_stack(positions: Numeric, system: RydbergArray) -> Array:
    stack = _checks.as_array(positions, "positions")
    if stack.ndim != 3 or stack.shape[1] != system.n_atoms or not stack.size:
        raise ValueError(
            f"`positions` must have shape (realisations, {system.n_atoms}, 1 to 3), "
            f"got shape {stack.shape}."
        )
    return stack


def _as_injected(
    inject: Numeric | None,
    sites: Iterable[int] | None,
    states: Array | None,
    atoms: int,
    shape: tuple[int, int],
) -> tuple[Array | None, tuple[int, ...]]:
    if inject is None and sites is None:
        return None, ()
    if inject is None or sites is None or states is not None:
        raise ValueError("`inject` and `sites` must be given together, and without `state`.")
    sites = _checks.sites(sites, "sites", atoms)
    stack, (realisations, samples) = as_states(inject, len(sites), "inject"), shape
    if len(stack) != samples:
        raise ValueError(
            f"`inject` must have a state for each of the {samples} inputs, got {len(stack)}."
        )
    return jnp.broadcast_to(stack, (realisations, *stack.shape)), sites


def _initial_states(
    state: Numeric | None, atoms: int, realisations: tuple[int, ...], copies: int
) -> Array | None:
    """A state for each realisation, and for each of its trajectories if there are any."""
    if state is None:
        return None
    stack = _checks.as_array(state, "state", complex)
    if copies > 1 and stack.shape == (*realisations, copies, 2**atoms):
        return as_states(stack.reshape(-1, 2**atoms), atoms, "state")
    if realisations and (stack.ndim < 2 or stack.shape[:1] != realisations):
        raise ValueError(
            f"With `positions`, `state` must stack one state for each of the {realisations[0]} "
            f"realisations, got shape {stack.shape}."
        )
    stack = jnp.stack(
        [as_state(one, atoms, positive=True) for one in (stack if realisations else [stack])]
    )
    return stack.repeat(copies, axis=0) if copies > 1 else stack
