"""dynamiqs as a solver, for terms that the split-step method cannot take.

dynamiqs is imported only when used, because importing it changes JAX's matmul precision.
"""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from rydjax import _checks
from rydjax.physics.rydberg import RydbergArray, occupations
from rydjax.solvers import _timeline
from rydjax.solvers._dense import DenseLayout
from rydjax.solvers._interface import LOCAL_SHARE, Reader, Solver, Start, as_tolerance


def to_dynamiqs(system: RydbergArray) -> tuple[Any, list[Any]]:
    """The Hamiltonian and the jump operators as sparse dynamiqs arrays.

    There is one jump operator for each channel and atom, with √rate included. dynamiqs's
    `fock(2, 0)` is g, and `.to_qutip()` converts further.
    Waveforms make the Hamiltonian time-dependent.
    """
    _checks.instance(system, RydbergArray, "system")
    hamiltonian, channels = _operators(system.checked(), jnp.zeros(()))
    return hamiltonian, [jnp.sqrt(rate) * operator for rate, operator in channels]


class Dynamiqs(Solver):
    """An adaptive Runge-Kutta method from dynamiqs: far slower, but it takes any extra term.

    Args:
        tolerance: The error aimed at in the value of any Pauli string. Each step is held to a
            ten-thousandth of it; unlike `SplitStep`, the result is not checked afterwards.
        hamiltonian: A term added to the array's Hamiltonian: a Hermitian 2^N × 2^N matrix, a
            dynamiqs array, or a time-dependent one. Its clock starts at 0 in each evolution.
        jumps: Further jump operators of the same kinds, with √rate included.
        max_steps: An evolution that needs more steps raises an error.
    """

    hamiltonian: Any
    jumps: tuple[Any, ...]
    tolerance: float = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        tolerance: float = 1e-5,
        *,
        hamiltonian: Any = None,
        jumps: Iterable[Any] = (),
        max_steps: int = 100_000,
    ) -> None:
        self.tolerance = as_tolerance(tolerance)
        self.max_steps = _checks.count(max_steps, "max_steps")
        self.hamiltonian = None if hamiltonian is None else _as_operator(hamiltonian, "hamiltonian")
        self.jumps = tuple(_as_operator(jump, "jumps") for jump in jumps)
        term: Any = self.hamiltonian  # only constant terms have `isherm`
        if hasattr(term, "isherm") and not _checks.is_traced(term) and not term.isherm():
            raise ValueError("`hamiltonian` must be Hermitian, got a matrix that is not.")

    def layout(self, system: RydbergArray, mixed: bool) -> DenseLayout:
        size = 2**system.n_atoms
        for name, term in [("hamiltonian", self.hamiltonian), *(("jumps", j) for j in self.jumps)]:
            if term is not None and term.shape != (size, size):
                raise ValueError(
                    f"`{name}` must have shape ({size}, {size}) for {system.n_atoms} atoms, "
                    f"got shape {term.shape}."
                )
        return DenseLayout(system.n_atoms, mixed or bool(system.jumps or self.jumps))

    def failures(self, atoms: int) -> list[str]:
        return [
            f"dynamiqs would need over {self.max_steps} steps. Look for atoms that are very close "
            "and for very fast drives or rates, or raise Dynamiqs's `max_steps`."
        ]

    def advance(
        self,
        layout: DenseLayout,
        system: RydbergArray,
        times: Float[Array, " times"],
        start: Start,
        read: Reader,
        plan: None = None,
    ) -> tuple[Array, PyTree, Int[Array, ""]]:
        import dynamiqs as dq
        from dynamiqs.method import Dopri8

        packed, (hamiltonian, channels) = start.packed, _operators(system, times[-1])
        # The tiny offset keeps the derivative of the square root finite, and right, at rate zero.
        jumps = [jnp.sqrt(rate + 1e-200) * operator for rate, operator in channels]
        if self.hamiltonian is not None:
            dense = self.hamiltonian.layout is dq.dense
            hamiltonian = self.hamiltonian + (
                hamiltonian.asdense() if dense and system.is_constant else hamiltonian
            )

        # An explicit method needs a step every few radians of the fastest phase.
        rates = [jump.rate.max() * jnp.sum(abs(jump.operator) ** 2) / 2 for jump in system.jumps]
        now = system.at(times[-1] / 2)
        fastest = jnp.ptp(now.energies()) + abs(now.rabi).max() + sum(rates)
        hopeless = fastest * times[-1] > 5 * self.max_steps
        local = LOCAL_SHARE * self.tolerance
        options = {
            "tsave": jnp.where(hopeless, 0.0, times),
            "t0": 0.0,
            "method": Dopri8(local, local / packed.size**0.5, max_steps=self.max_steps),
            "save_states": False,
            "save_extra": lambda time, state: read(
                state.to_jax().reshape(packed.shape), jnp.sum(times < time)
            ),
            "progress_meter": False,
        }
        initial = dq.asqarray(packed.reshape(len(packed), -1), dims=(2,) * layout.atoms)
        if layout.mixed:
            result = dq.mesolve(hamiltonian, [*jumps, *self.jumps], initial, **options)
        else:
            result = dq.sesolve(hamiltonian, initial, **options)
        return result.final_state.to_jax().reshape(packed.shape), result.extra, hopeless.astype(int)


def _as_operator(operator: Any, name: str) -> Any:
    import dynamiqs as dq

    if isinstance(operator, dq.QArray | dq.TimeQArray):
        return operator
    dense = operator.full() if hasattr(operator, "full") else operator  # a QuTiP object
    matrix = _checks.finite(_checks.as_array(dense, name, complex), name)
    size = len(matrix) if matrix.ndim else 0
    if matrix.shape != (size, size) or size.bit_count() != 1 or size < 2:
        raise ValueError(f"`{name}` must have shape (2^N, 2^N), got shape {matrix.shape}.")
    return dq.asqarray(matrix, dims=(2,) * (size.bit_length() - 1))


def _operators(system: RydbergArray, end: Array) -> tuple[Any, list[tuple[Array, Any]]]:
    """The Hamiltonian, and a (rate, operator) pair for each channel and atom."""
    import dynamiqs as dq

    atoms = system.n_atoms
    excited = occupations(atoms).T.astype(bool)

    def diagonals(matrix: Array, atom: int) -> dict[int, Array]:
        offset = 2 ** (atoms - 1 - atom)
        from_ground = ~excited[atom, :-offset]
        return {
            -offset: jnp.where(from_ground, matrix[1, 0], 0),
            0: jnp.where(excited[atom], matrix[1, 1], matrix[0, 0]),
            offset: jnp.where(from_ground, matrix[0, 1], 0),
        }

    def sparse(entries: dict[int, Array]) -> Any:
        return dq.sparsedia_from_dict(dict(sorted(entries.items())), dims=(2,) * atoms)

    def hamiltonian(time: Any) -> Any:
        now, entries = system.at(time), {}
        raising = jnp.broadcast_to(now.rabi / 2 * jnp.exp(1j * now.phase), atoms)
        for atom in range(atoms):
            entries |= diagonals(jnp.array([[0, raising[atom].conj()], [raising[atom], 0]]), atom)
        return sparse(entries | {0: now.energies().astype(complex)})

    channels = [
        (jnp.broadcast_to(jump.rate, atoms)[atom], sparse(diagonals(jump.operator, atom)))
        for jump in system.jumps
        for atom in range(atoms)
    ]
    if system.is_constant:
        return hamiltonian(0.0), channels
    return dq.timecallable(hamiltonian, discontinuity_ts=_timeline.stops(system, end)), channels
