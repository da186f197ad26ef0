"""The Rydberg atom array."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._module import Module
from rydjax.physics import waveforms
from rydjax.physics.lattices import as_positions
from rydjax.physics.noise import Jump
from rydjax.physics.waveforms import Field

_FIELDS = "rabi", "detuning", "phase"


class RydbergArray(Module):
    """Driven two-level atoms with van der Waals interactions and one-atom noise.

    H = Σ Δᵢ nᵢ + Σ (Ωᵢ/2)(cos φᵢ Xᵢ + sin φᵢ Yᵢ) + Σ_{i<j} C₆ nᵢnⱼ / Rᵢⱼ⁶, with ħ = 1.
    The detuning has a plus sign; Pulser, Bloqade and Braket use minus.

    Args:
        positions: Shape (atoms,) or (atoms, 1 to 3).
        rabi: Ω: one value, one per atom, or a waveform from `rj.waveforms`.
        detuning: Δ, likewise.
        phase: φ in radians, likewise.
        c6: C₆. With Ω = C₆ = 1, lengths are in blockade radii.
        jumps: Noise channels; see `rj.noise` for presets.

    >>> atoms = rj.RydbergArray(rj.lattices.chain(3), detuning=-0.5, jumps=[rj.noise.decay(0.1)])
    >>> atoms.replace(detuning=[0, 1, 2]).detuning.tolist()
    [0.0, 1.0, 2.0]
    """

    positions: Float[Array, "atoms dimensions"]
    rabi: Field
    detuning: Field
    phase: Field
    c6: Float[Array, ""]
    jumps: tuple[Jump, ...]

    def __init__(
        self,
        positions: Numeric,
        rabi: Field = 1.0,
        detuning: Field = 0.0,
        phase: Field = 0.0,
        c6: Numeric = 1.0,
        jumps: Jump | Iterable[Jump] = (),
    ) -> None:
        self.positions = as_positions(positions)
        self.rabi = waveforms.as_field(rabi, "rabi")
        self.detuning = waveforms.as_field(detuning, "detuning")
        self.phase = waveforms.as_field(phase, "phase")
        self.c6 = _checks.scalar(c6, "c6")
        self.jumps = tuple(jumps) if isinstance(jumps, Iterable) else (jumps,)

    def __check_init__(self) -> None:
        for jump in self.jumps:
            _checks.instance(jump, Jump, "jumps[i]")
        per_atom = zip(_FIELDS, self.fields, strict=True)
        for name, value in [*per_atom, *(("rate", jump.rate) for jump in self.jumps)]:
            if value.shape not in [(), (self.n_atoms,)]:
                raise ValueError(
                    f"`{name}` must be one number or one for each of the {self.n_atoms} atoms, "
                    f"got shape {value.shape}."
                )
        if not _checks.is_traced(self):  # traced values are checked where they are used
            self.checked()

    def replace(self, **changes: Any) -> "RydbergArray":
        """A copy with the named arguments changed."""
        return _checks.replaced(self, changes)

    def checked(self) -> "RydbergArray":
        """This array, or stack of arrays, once its values have passed their checks."""
        fields = [
            _distinct(_checks.finite(self.positions, "positions")),
            *map(waveforms.checked, self.fields, _FIELDS),
            _checks.finite(self.c6, "c6"),
            *(jump.checked() for jump in self.jumps),
        ]
        return _checks.with_leaves(self, fields)

    @property
    def n_atoms(self) -> int:
        return self.positions.shape[-2]

    @property
    def fields(self) -> list[Field]:
        """The Rabi frequency, the detuning and the phase."""
        return [self.rabi, self.detuning, self.phase]

    @property
    def is_constant(self) -> bool:
        return not waveforms.among(self.fields)

    def at(self, time: Numeric) -> "RydbergArray":
        """The array with its waveforms held at their values at one time."""
        time = _checks.scalar(time, "time")
        return self.on_piece(time, self.breaks() <= time)

    def breaks(self) -> Float[Array, " breaks"]:
        """The times at which a field is not smooth, in no order."""
        return waveforms.breaks(self.fields)

    def on_piece(self, time: Array, passed: Bool[Array, " breaks"]) -> "RydbergArray":
        """Like `at`, on the smooth piece that follows the `passed` breaks."""
        values = waveforms.on_piece(self.fields, time, passed)
        return eqx.tree_at(lambda system: system.fields, self, values)

    def lasting(self, times: Array) -> Array:
        """The times, once every waveform is known to reach the last of them."""
        for name, field in zip(_FIELDS, self.fields, strict=True):
            if isinstance(field, waveforms.Waveform):
                with jax.ensure_compile_time_eval():
                    end, last = field.end().min(), times.max()
                    short = end < last * (1 - 1e-12)
                message = f"The `{name}` waveform must last as long as the run"
                if not _checks.is_traced((end, last)):
                    message += f", {last:g}, but its knots end at {end:g}"
                times = _checks.unless(short, times, message + ".")
        return times

    def interactions(self) -> Float[Array, "atoms atoms"]:
        """Vᵢⱼ = C₆ / Rᵢⱼ⁶, with zeros on the diagonal."""
        same = np.eye(self.n_atoms)
        squared = jnp.sum((self.positions[:, None] - self.positions[None]) ** 2, axis=-1)
        return self.c6 * (1 - same) / (squared + same) ** 3

    def energies(self) -> Float[Array, " basis"]:
        """The Hamiltonian's diagonal: the detunings and interactions of each basis state."""
        if not self.is_constant:
            raise ValueError(
                "`system` must have constant fields here, got waveforms. "
                "Take `system.at(time)`, or evolve it with SplitStep."
            )
        couplings = self.interactions()
        # Two halves keep the tables of occupations at the square root of the basis size.
        split = self.n_atoms // 2
        high, low = occupations(split), occupations(self.n_atoms - split)
        quadratic = couplings / 2 + jnp.diag(jnp.broadcast_to(self.detuning, self.n_atoms))
        within_high = jnp.sum(high @ quadratic[:split, :split] * high, axis=1)
        within_low = jnp.sum(low @ quadratic[split:, split:] * low, axis=1)
        between = high @ couplings[:split, split:] @ low.T
        return (within_high[:, None] + between + within_low[None]).ravel()

    @eqx.filter_jit
    def hamiltonian(self) -> Complex[Array, "basis basis"]:
        """The dense Hamiltonian."""
        rows, columns = jnp.ogrid[: 2**self.n_atoms, : 2**self.n_atoms]
        matrix = jnp.diag(self.energies()).astype(complex)
        raising = jnp.broadcast_to(self.rabi / 2 * jnp.exp(1j * self.phase), self.n_atoms)
        for atom, amplitude in enumerate(raising):
            flips_atom = (rows ^ columns) == 1 << (self.n_atoms - 1 - atom)
            matrix += jnp.where(
                flips_atom, jnp.where(rows > columns, amplitude, amplitude.conj()), 0
            )
        return matrix


def occupations(atoms: int) -> Float[np.ndarray, "basis atoms"]:
    """nᵢ of every basis state. Atom 0 is the most significant bit."""
    return (np.arange(2**atoms)[:, None] >> np.arange(atoms)[::-1] & 1).astype(float)


def sum_over_excited(values: Float[Array, "rows atoms"]) -> Float[Array, "rows basis"]:
    """Σᵢ valuesᵢ nᵢ for every basis state."""
    split = values.shape[1] // 2
    high = values[:, :split] @ occupations(split).T
    low = values[:, split:] @ occupations(values.shape[1] - split).T
    return (high[:, :, None] + low[:, None, :]).reshape(len(values), -1)


def atom_pairs(atoms: int) -> list[tuple[int, int]]:
    """Every pair i < j, in the order of `np.triu_indices`."""
    return list(combinations(range(atoms), 2))


def _distinct(positions: Array) -> Array:
    def coincide(points: Any) -> Any:
        atoms = np.arange(points.shape[-2])
        same = (points[..., :, None, :] == points[..., None, :, :]).all(axis=-1)
        return same.reshape(-1, len(atoms), len(atoms)).any(axis=0) & (atoms[:, None] < atoms)

    if (points := _checks.known(positions)) is None:
        return eqx.error_if(positions, coincide(positions).any(), "`positions` must not coincide.")
    if (pairs := coincide(points)).any():
        first, second = np.argwhere(pairs)[0]
        raise ValueError(f"`positions` must not coincide, but atoms {first} and {second} do.")
    return positions
