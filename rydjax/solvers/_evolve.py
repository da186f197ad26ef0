"""The entry point for one evolution."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._chunks import map_chunks, vectorise
from rydjax._estimates import average
from rydjax._memory import chunk_size
from rydjax._progress import with_clock
from rydjax.physics import pauli
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.spins import SpinNetwork
from rydjax.physics.states import as_state
from rydjax.solvers._diagonalisation import Diagonalisation
from rydjax.solvers._interface import Layout, Solver
from rydjax.solvers._split_step import SplitStep
from rydjax.solvers._trajectories import Trajectories


def evolve(
    system: RydbergArray | SpinNetwork,
    times: Numeric,
    state: Numeric | None = None,
    *,
    observables: str | Iterable[str] | None = None,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
) -> Any:
    """Solve the Schrödinger or Lindblad equation from time 0.

    Args:
        system: The atoms, their drive and their noise; or a spin network.
        times: The duration, or increasing output times, which add a leading axis.
        state: A ket or a density matrix. The default has every atom in g.
        observables: Pauli strings. If given, their values are returned and no state is kept.
        solver: The default is `rj.solvers.SplitStep()`, which holds the value of every Pauli
            string within 1e-5; for a spin network it is `Diagonalisation()`.
        key: The random key of `rj.solvers.Trajectories`.

    Returns:
        A ket if the system has no jumps and starts from a ket, else a density matrix; or the
        values of the observables. Trajectories give an `Estimate` of those, or else the stack of
        their kets.

    >>> atom = rj.RydbergArray([0.0], rabi=1.0)
    >>> print(f"{rj.evolve(atom, 3.14159, observables='Z0'):.4f}")
    -1.0000
    """
    solver, times, atoms = as_solver(solver, system), as_times(times), system.n_atoms
    strings = None if observables is None else pauli.as_strings(observables, atoms)
    state = None if state is None else as_state(state, atoms, positive=True)

    layout = solver.layout(system, mixed=state is not None and state.ndim == 2)
    kept = layout.unpacked_bytes() if strings is None else 8 * len(strings)
    layout.require_room(times.size, solver.copies * times.size * kept)

    arguments = solver, layout, *checked_run(system, times), state, strings
    if isinstance(solver, Trajectories):
        result = _each_trajectory(arguments, key)
        result = result if strings is None else average(result, axis=0)
    else:
        result, status = with_clock(f"evolving {atoms} atoms", evolve_checked, *arguments)
        result = solver.unless_failed(result, status, atoms)
    return jax.tree.map(lambda x: x[..., 0], result) if isinstance(observables, str) else result


def _each_trajectory(arguments: tuple, key: PRNGKeyArray | None) -> Array:
    solver, layout, system, times, *_ = arguments
    alone = jax.tree.map(lambda x: x[None], (system, _checks.row_keys(key, (), "Trajectories")))
    paths = jax.tree.map(lambda x: x[0], solver.paths(layout, alone[0], times.ravel(), alone[1]))
    size = chunk_size(solver.count, layout.state_bytes())
    return map_chunks(
        lambda chunk: _follow_paths(arguments, chunk),
        paths,
        size,
        "trajectories",
        working_bytes=size * layout.working_bytes(1),
        also_traced=arguments,
    )


@eqx.filter_jit
def _follow_paths(arguments: tuple, paths: Any) -> Array:
    return vectorise(lambda path: evolve_checked(*arguments, plan=path)[0], paths)


@eqx.filter_jit
def evolve_checked(
    solver: Solver,
    layout: Layout,
    system: Any,
    times: Array,
    state: Array | None,
    strings: tuple[str, ...] | None,
    plan: Any = None,
) -> tuple[Array, Array]:
    def read(packed: Array, _: Array) -> Array:
        if strings is None:
            return layout.unpack(packed)
        return pauli.expectations(strings, layout.entries(packed))

    _, results, status = solver.advance(
        layout, system, times.ravel(), layout.start(state), read, plan
    )
    return results if times.ndim else results[0], status


def checked_run(system: Any, times: Array) -> tuple[Any, Array]:
    """A system and its output times, once their values have passed their checks."""
    system, times = system.checked(), check_times(times)
    return system, system.lasting(times) if isinstance(system, RydbergArray) else times


def as_solver(solver: Solver | None, system: RydbergArray | SpinNetwork) -> Solver:
    if isinstance(system, SpinNetwork):
        solver = Diagonalisation() if solver is None else solver
        _checks.instance(solver, Diagonalisation, "solver")
        return solver
    _checks.instance(system, RydbergArray, "system")
    solver = SplitStep() if solver is None else solver
    _checks.instance(solver, Solver, "solver")
    return solver


def as_times(times: Numeric) -> Float[Array, "*times"]:
    return _checks.scalar_or_vector(times, "times")


def check_times(times: Float[Array, "*times"]) -> Float[Array, "*times"]:
    times = _checks.non_negative(times, "times")
    if times.ndim:
        times = _checks.require(times, lambda t: t[1:] >= t[:-1], "times", "in increasing order")
    return times
