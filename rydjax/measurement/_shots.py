"""What all protocols with real shots share: drawing, tallying and estimating."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._estimates import Record
from rydjax._linearise import refuse_gradients
from rydjax._memory import chunk_size
from rydjax.measurement import _born, _readout_error
from rydjax.measurement._interface import (
    Estimate,
    Measurement,
    View,
    map_columns,
    view_of,
)
from rydjax.measurement._moments import outcome_moments
from rydjax.measurement._records import as_record
from rydjax.measurement._tally import Tally, counter
from rydjax.physics import pauli
from rydjax.physics.states import as_state, count_atoms

_MOST_SHOTS = 2**32  # each shot's index is folded into the key

Draw = Callable[[Int[Array, " shots"]], tuple[Int[Array, "atoms shots"], Int[Array, "atoms shots"]]]
"""From the indices of shots to their bases and bits."""

NO_GRADIENT = (
    "Real shots are discrete, so a gradient through them would be wrong. For the same mean and "
    "covariance with gradients, use measurement=rj.measurement.Gaussian(protocol)."
)


class Protocol(Measurement):
    """Measures every atom in every shot, in a Pauli basis that a subclass chooses.

    Args:
        shots: The number of shots per state. Several numbers add a leading axis; the smaller ones
            use the first shots of the largest.
        repetitions: Adds an axis of independent repeats, after that of the shot counts.
        readout_error: The chances (0 reads as 1, 1 reads as 0), each one value or one per atom.
        correct_readout: Remove the bias of the readout error, at the price of more variance.
        errors: Return an `Estimate`, which has standard errors beside the values.
        record: Return an `Estimate` that holds the raw shots too.
    """

    readout_error: Float[Array, "2 atoms"] | None
    shots: int | tuple[int, ...] = eqx.field(static=True)
    repetitions: int | None = eqx.field(static=True)
    correct_readout: bool = eqx.field(static=True)
    errors: bool = eqx.field(static=True)
    record: bool = eqx.field(static=True)

    def __init__(
        self,
        shots: Numeric,
        *,
        repetitions: int | None = None,
        readout_error: Numeric | None = None,
        correct_readout: bool = False,
        errors: bool = False,
        record: bool = False,
    ) -> None:
        self.shots = _as_shots(shots)
        self.repetitions = (
            None if repetitions is None else _checks.count(repetitions, "repetitions")
        )
        if correct_readout and readout_error is None:
            raise ValueError("`correct_readout` needs the `readout_error` to correct, got None.")
        self.readout_error = None
        if readout_error is not None:
            self.readout_error = _readout_error.as_chances(readout_error)
            if not _checks.is_traced(self.readout_error):
                _readout_error.check_chances(self.readout_error)
        self.correct_readout, self.errors, self.record = correct_readout, errors or record, record

    @abstractmethod
    def prefixes(self, strings: tuple[str, ...], head: int) -> np.ndarray:
        """The distinct bases of the first `head` atoms, sorted."""

    @abstractmethod
    def bases_of(
        self, strings: tuple[str, ...], shots: Int[Array, " shots"], words: Array
    ) -> Int[Array, "atoms shots"]:
        """The bases of the shots with these indices, given 64 random bits for each."""

    @abstractmethod
    def estimator(
        self, codes: np.ndarray, up_to: Callable[[int], Tally], shots: int
    ) -> tuple[Array, Array]:
        """Values and standard errors, from the tallies of the first shots up to each of `cuts`."""

    @abstractmethod
    def statistics(
        self, strings: tuple[str, ...], means: Array, products: Array, shots: int
    ) -> tuple[Array, Array]:
        """The estimator's mean and covariance, from the moments of outcomes in matching shots."""

    @abstractmethod
    def unmeasurable(self, strings: tuple[str, ...]) -> np.ndarray:
        """Which strings no shot can ever match."""

    def unhit(self, strings: tuple[str, ...], shots: int) -> np.ndarray:
        """Which strings are certain to be missed by this many shots."""
        return self.unmeasurable(strings)

    def cuts(self, shots: int) -> list[int]:
        return [shots]

    @property
    def counts(self) -> tuple[int, ...]:
        return self.shots if isinstance(self.shots, tuple) else (self.shots,)

    def estimate(self, observables: str | Iterable[str], record: Record) -> Estimate:
        """Apply this protocol's estimator, and its readout correction, to all shots of a record.

        The record may come from a lab. Its leading axes are kept.
        """
        record = as_record(record)
        strings = pauli.as_strings(observables, record.bits.shape[-1])
        estimate = _estimate(self.checked(strings), strings, self.checked_record(record))
        return (
            map_columns(lambda x: x[..., 0], estimate) if isinstance(observables, str) else estimate
        )

    def covariance(self, observables: Iterable[str], state: Numeric) -> Array:
        """The exact covariance matrix of the estimates in one state, for each shot count."""
        state = as_state(state)
        strings = pauli.as_strings(observables, count_atoms(state))
        covariances = _covariances(self.checked(strings), strings, state)
        return covariances if isinstance(self.shots, tuple) else covariances[0]

    def moments(self, strings: tuple[str, ...], state: View) -> tuple[Array, Array]:
        """The estimates' means and covariances, each with a leading axis of shot counts."""
        single = outcome_moments(strings, state.entries, self._bit_values(), self.readout_error)
        means, covariances = zip(
            *(self.statistics(strings, *single, n) for n in self.counts), strict=True
        )
        return jnp.stack(means), jnp.stack(covariances)

    def checked(self, strings: tuple[str, ...]) -> "Protocol":
        if (hopeless := self.unmeasurable(strings)).any():
            raise ValueError(
                f"`observables`: this {type(self).__name__} never uses the bases that "
                f"{strings[hopeless.argmax()]!r} needs. Drop the string, or add those bases."
            )
        if self.readout_error is None:
            return self
        chances = _readout_error.check_chances(self.readout_error, len(strings[0]))
        return eqx.tree_at(lambda protocol: protocol.readout_error, self, chances)

    def checked_record(self, record: Record) -> Record:
        """The record, once it is known to suit this protocol's estimator."""
        return record

    def shown_axes(self) -> tuple[bool, bool]:
        return isinstance(self.shots, tuple), self.repetitions is not None

    def working_bytes(self, strings: tuple[str, ...], mixed: bool) -> int:
        if max(self.counts) > _MOST_SHOTS:
            raise ValueError(
                f"`shots` must be at most 2^32 to be drawn one by one, got {max(self.counts)}. "
                "rj.measurement.Gaussian models any number."
            )
        split = self._split(strings, mixed)
        per_shot = split.shot_entries + len(strings[0])
        return 32 * (split.tree_entries + per_shot * _block(max(self.counts), per_shot))

    def output_bytes(self, strings: tuple[str, ...]) -> int:
        record = 2 * max(self.counts) * len(strings[0]) * self.record
        return (self.repetitions or 1) * (16 * len(self.counts) * len(strings) + record)

    def measure(self, strings: tuple[str, ...], state: View, key: PRNGKeyArray) -> Estimate:
        atoms, split = len(strings[0]), self._split(strings, state.ket is None)
        ket, chances = refuse_gradients((state.ket, self.readout_error), NO_GRADIENT)
        guarded = View(
            lambda rows, columns: refuse_gradients(state.entries(rows, columns), NO_GRADIENT), ket
        )
        outcomes = _born.sampler(guarded, atoms, partial(self.prefixes, strings), split.head)

        def draw(key: PRNGKeyArray, shots: Array) -> tuple[Array, Array]:
            # Each shot has its own random numbers, so blocks of any size draw the same.
            size = 2 + (0 if chances is None else atoms)
            words = jax.vmap(
                lambda shot: jax.random.bits(jax.random.fold_in(key, shot), (size,), np.uint64),
                out_axes=1,
            )(shots)
            uniform = (words >> 11).astype(float) * 2.0**-53
            bases = self.bases_of(strings, shots, words[0])
            bits = outcomes(bases, uniform[1])
            return bases, bits if chances is None else _readout_error.misread(
                bits, chances, uniform[2:]
            )

        def repetition(index: Array) -> Estimate:
            draws = partial(draw, jax.random.fold_in(key, index))
            return self._run(strings, draws, self.counts, split.shot_entries + atoms, self.record)

        estimate = lax.map(repetition, jnp.arange(self.repetitions or 1))
        estimate = jax.tree.map(lambda x: x.swapaxes(0, 1), estimate)
        return estimate if self.errors else Estimate(estimate.values)

    def _run(
        self,
        strings: tuple[str, ...],
        draw: Draw,
        counts: tuple[int, ...],
        per_shot: int,
        keep: bool,
    ) -> Estimate:
        """Tally shots block by block, and estimate for each of `counts`."""
        codes = pauli.as_codes(strings)
        tally = counter(codes, self._bit_values() if self.correct_readout else None)
        cuts = sorted({0, *(cut for count in counts for cut in self.cuts(count))})
        size = _block(max(b - a for a, b in pairwise(cuts)), per_shot)
        # (first shot, end of its segment, index of that cut): no block straddles a cut.
        blocks = np.array(
            [
                (first, b, i + 1)
                for i, (a, b) in enumerate(pairwise(cuts))
                for first in range(a, b, size)
            ]
        )

        def add(sums: Tally, block: Array) -> tuple[Tally, Record | None]:
            first, end, cut = block
            shots = first + jnp.arange(size)
            bases, bits = draw(jnp.minimum(shots, end - 1))
            sums = jax.tree.map(
                lambda x, y: x.at[cut].add(y), sums, tally(bases, bits, shots < end)
            )
            return sums, Record(bases.T.astype(np.int8), bits.T.astype(np.int8)) if keep else None

        zeros = jnp.zeros((len(cuts), len(strings)))
        sums, record = lax.scan(add, Tally(zeros, zeros, zeros), jnp.asarray(blocks))
        running = jax.tree.map(partial(jnp.cumsum, axis=0), sums)

        def up_to(cut: int) -> Tally:
            return jax.tree.map(lambda x: x[cuts.index(cut)], running)

        values, errors = zip(*(self.estimator(codes, up_to, n) for n in counts), strict=True)
        if keep:
            real = jnp.flatnonzero(
                blocks[:, :1] + jnp.arange(size)[None] < blocks[:, 1:2], size=cuts[-1]
            )
            record = jax.tree.map(lambda x: lax.collapse(x, 0, 2)[real][None], record)
        return Estimate(jnp.stack(values), jnp.stack(errors), record)

    def _split(self, strings: tuple[str, ...], mixed: bool) -> _born.Split:
        shots = max(self.counts) * (self.repetitions or 1)
        return _born.cheapest_split(partial(self.prefixes, strings), len(strings[0]), mixed, shots)

    def _bit_values(self) -> Array:
        return _readout_error.bit_values(self.readout_error, self.correct_readout)


def _block(shots: int, entries_per_shot: int) -> int:
    """How many shots to handle at once."""
    return min(shots, chunk_size(shots, entries_per_shot))


def _as_shots(shots: Numeric) -> int | tuple[int, ...]:
    values = np.asarray(None if _checks.is_traced(shots) else shots)
    whole = (
        values.dtype.kind in "iuf"
        and np.all((values >= 1) & (values < 2**62))
        and not np.any(values % 1)
    )
    if not whole or values.ndim > 1 or not values.size:
        raise ValueError(
            "`shots` must be a positive whole number or a list of them, and not traced; "
            f"got {shots!r:.80}."
        )
    return tuple(map(int, values)) if values.ndim else int(values)


@eqx.filter_jit
def _estimate(protocol: Protocol, strings: tuple[str, ...], record: Record) -> Estimate:
    *batch, shots, atoms = record.bits.shape

    def one(record: Record) -> Estimate:
        def read(indices: Array) -> tuple[Array, Array]:
            return record.bases[indices].T, record.bits[indices].T

        return protocol._run(strings, read, (shots,), atoms, keep=False)

    estimates = lax.map(one, jax.tree.map(lambda x: x.reshape(-1, shots, atoms), record))
    return jax.tree.map(lambda x: x.reshape(*batch, -1), estimates)


@eqx.filter_jit
def _covariances(protocol: Protocol, strings: tuple[str, ...], state: Array) -> Array:
    return protocol.moments(strings, view_of(state))[1]
