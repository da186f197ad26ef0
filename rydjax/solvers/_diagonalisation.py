"""Closed systems by exact diagonalisation."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from rydjax.physics import _spectral
from rydjax.solvers._dense import DenseLayout
from rydjax.solvers._interface import Reader, Solver, Start


class _WithEigenvectors(DenseLayout):
    def working_bytes(self, times: int) -> int:
        return 128 * 4**self.atoms


class Diagonalisation(Solver):
    """Diagonalises the Hamiltonian once, after which every output time is exact and cheap.

    It is the default for spin networks, and suits small arrays without jumps at long times.
    """

    def layout(self, system: Any, mixed: bool) -> DenseLayout:
        if getattr(system, "jumps", ()):
            raise ValueError("Diagonalisation needs a `system` without jumps. Use SplitStep.")
        return _WithEigenvectors(system.n_atoms, mixed)

    def failures(self, atoms: int) -> list[str]:
        return ["The Hamiltonian could not be diagonalised. Look for atoms that almost coincide."]

    def advance(
        self,
        layout: DenseLayout,
        system: Any,
        times: Float[Array, " times"],
        start: Start,
        read: Reader,
        plan: None = None,
    ) -> tuple[Array, PyTree, Int[Array, ""]]:
        spectrum = _spectral.diagonalise(system.hamiltonian())
        initial = _spectral.expand(spectrum, start.packed.reshape(len(start.packed), -1))

        def at(time: Array) -> Array:
            state = _spectral.exponential_times(spectrum, -1j * time, initial)
            if not layout.mixed:
                return state[:, 0]
            # UρU† = U (Uρ)†
            return _spectral.exponential_times(
                spectrum, -1j * time, _spectral.expand(spectrum, state.conj().T)
            )

        readings = lax.map(lambda row: read(at(row[0]), row[1]), (times, jnp.arange(len(times))))
        # Levels are only known to rounding of the largest, and time multiplies that error.
        reliable = 1e-15 * abs(spectrum.levels).max() * times[-1] < 1e-5
        return at(times[-1]), readings, (~reliable).astype(int)
