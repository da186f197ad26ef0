"""The classical limit of an array: each atom feels only the mean field of the others."""

from functools import reduce
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from rydjax import _checks
from rydjax.physics import pauli
from rydjax.physics.rydberg import RydbergArray
from rydjax.solvers import _generators
from rydjax.solvers._interface import LOCAL_SHARE, Layout, Reader, Solver, Start, as_tolerance

_PAULIS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, -1j, 1j, 0], [1, 0, 0, -1]])


class _BlochVectors(Layout):
    """⟨X⟩, ⟨Y⟩ and ⟨Z⟩ of each atom, which stand for the product of the atoms' states."""

    def pack(self, state: Array | None) -> Array:
        if state is None:
            return jnp.tile(jnp.array([0.0, 0.0, 1.0]), (self.atoms, 1))
        strings = pauli.as_strings(pauli.paulis(self.atoms, "XYZ", 1), self.atoms)
        spins = pauli.expectations(strings, pauli.state_entries(state)).reshape(-1, 3)
        if self.mixed:
            return spins
        message = "ClassicalSpins needs a product ket as `state`. Give others as density matrices."
        return _checks.unless((spins**2).sum(axis=1).min() < 1 - 1e-4, spins, message)

    def unpack(self, packed: Array) -> Array:
        matrices = _matrices(packed)
        if self.mixed:
            return reduce(jnp.kron, matrices)
        kets = jnp.where(packed[:, 2:] >= 0, matrices[:, :, 0], matrices[:, :, 1])
        return reduce(jnp.kron, kets / jnp.linalg.norm(kets, axis=1, keepdims=True))

    def entries(self, packed: Array) -> pauli.Entries:
        matrices, split = _matrices(packed), self.atoms // 2
        high, low = (
            reduce(jnp.kron, half, jnp.ones((1, 1), complex))
            for half in jnp.split(matrices, [split])
        )

        def entries(rows: Array, columns: Array) -> Array:
            values = high[rows // len(low), columns // len(low)]
            values *= low[rows % len(low), columns % len(low)]
            return values.real + values.imag

        return pauli.ProductEntries(entries, packed)

    def state_bytes(self) -> int:
        return 512 * self.atoms + 2**self.atoms  # a step's stages, and what measuring takes

    def working_bytes(self, times: int) -> int:
        return 128 * 2**self.atoms


class ClassicalSpins(Solver):
    """Mean-field dynamics, as a baseline: the same atoms, fields and noise, without entanglement.

    It is exact when the atoms do not interact. A density matrix to start from is replaced by the
    product of its atoms' states.

    Args:
        tolerance: The error aimed at. Each step is held to a ten-thousandth of it, but classical
            spins can be chaotic, and the result is not checked afterwards.
        max_steps: An evolution that needs more steps raises an error.
    """

    tolerance: float = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)
    is_linear: ClassVar[bool] = False

    def __init__(self, tolerance: float = 1e-5, *, max_steps: int = 100_000) -> None:
        self.tolerance = as_tolerance(tolerance)
        self.max_steps = _checks.count(max_steps, "max_steps")

    def layout(self, system: RydbergArray, mixed: bool) -> Layout:
        return _BlochVectors(system.n_atoms, mixed or bool(system.jumps))

    def failures(self, atoms: int) -> list[str]:
        return [
            f"The classical spins would need over {self.max_steps} steps. Look for atoms that are "
            "very close and for very fast drives or rates, or raise ClassicalSpins's `max_steps`."
        ]

    def advance(
        self,
        layout: Layout,
        system: RydbergArray,
        times: Float[Array, " times"],
        start: Start,
        read: Reader,
        plan: None = None,
    ) -> tuple[Array, PyTree, Int[Array, ""]]:
        from rydjax.solvers._mean_field import integrate  # slow to import

        noise = None
        if system.jumps:
            dissipator = _generators.dissipator(system.at(0.0).replace(phase=np.pi / 2))
            with jax.numpy_rank_promotion("allow"):
                noise = (_PAULIS.conj()[1:] @ dissipator @ _PAULIS.T).real / 2  # in the lab frame
            noise = jnp.broadcast_to(noise, (layout.atoms, 3, 4)).transpose(1, 2, 0)
        limits = LOCAL_SHARE * self.tolerance, self.max_steps
        spins, failed = integrate(system, noise, start.packed, times, *limits)
        readings = jax.lax.map(lambda row: read(*row), (spins, jnp.arange(len(times))))
        return spins[-1], readings, failed.astype(int)


def _matrices(spins: Float[Array, "atoms 3"]) -> Array:
    return (jnp.matmul(spins, _PAULIS[1:]) + _PAULIS[:1]).reshape(-1, 2, 2) / 2
