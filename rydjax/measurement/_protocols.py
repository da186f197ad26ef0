"""The choices of bases: at random, derandomized, or fixed."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._estimates import Record
from rydjax.measurement import _schedule
from rydjax.measurement._shots import Protocol
from rydjax.measurement._tally import Tally
from rydjax.physics import pauli
from rydjax.physics._tensors import take


class RandomShadow(Protocol):
    """A classical shadow: every atom gets a random basis in every shot.

    After Huang, Kueng and Preskill, *Predicting many properties of a quantum system from very few
    measurements*. With A axes, a matching shot counts A^weight times its outcome, and others 0.

    Args:
        shots: The number of shots per state, or several numbers.
        axes: The bases to choose among, with equal chances.
        groups: Above 1, take the median of this many groups' means instead of the mean.
        options: `repetitions`, `readout_error`, `correct_readout`, `errors` and `record`.

    >>> shadow = rj.measurement.RandomShadow(shots=(100, 10_000), repetitions=3)
    >>> state, key = rj.states.product("+r"), jax.random.key(0)
    >>> rj.expect(["X0", "Z1"], state, measurement=shadow, key=key).shape
    (2, 3, 2)
    """

    axes: str = eqx.field(static=True)
    groups: int = eqx.field(static=True)

    def __init__(
        self, shots: Numeric, axes: str = "XYZ", *, groups: int = 1, **options: Any
    ) -> None:
        super().__init__(shots, **options)
        self.axes = "".join(sorted(pauli.as_axes(axes)))
        self.groups = _checks.count(groups, "groups")
        self.cuts(min(self.counts))

    @property
    def _bases(self) -> np.ndarray:
        return pauli.as_codes([self.axes])[0].astype(np.int32) - 1

    def prefixes(self, strings: tuple[str, ...], head: int) -> np.ndarray:
        choices = len(self.axes)
        return self._bases[np.indices((choices,) * head, np.int8).reshape(head, choices**head).T]

    def bases_of(self, strings: tuple[str, ...], shots: Array, words: Array) -> Array:
        choices = np.uint64(len(self.axes))
        digits = [words // choices ** np.uint64(atom) % choices for atom in range(len(strings[0]))]
        return take(jnp.asarray(self._bases), jnp.stack(digits))

    def cuts(self, shots: int) -> list[int]:
        if shots < self.groups:
            raise ValueError(f"`groups` must be at most the {shots} shots, got {self.groups}.")
        return [shots * group // self.groups for group in range(self.groups + 1)]

    def estimator(
        self, codes: np.ndarray, up_to: Callable[[int], Tally], shots: int
    ) -> tuple[Array, Array]:
        scale = float(len(self.axes)) ** np.sum(codes > 0, axis=1)
        cuts, whole = self.cuts(shots), up_to(shots)
        totals = jnp.diff(jnp.stack([up_to(cut).total for cut in cuts]), axis=0)
        values = jnp.median(totals / np.diff(cuts)[:, None], axis=0) * scale
        inefficiency = np.sqrt(np.pi / 2) if self.groups > 2 else 1.0  # of a median
        errors = _standard_error(whole, jnp.array(float(shots))) * scale * inefficiency
        return values, jnp.where(whole.hits > 1, errors, jnp.maximum(errors, 1.0))

    def statistics(
        self, strings: tuple[str, ...], means: Array, products: Array, shots: int
    ) -> tuple[Array, Array]:
        if self.groups > 2:
            raise ValueError(
                f"A median has no exact covariance: `groups` must be 1, got {self.groups}."
            )
        support = (pauli.as_codes(strings) > 0).astype(int)
        overlap = float(len(self.axes)) ** (support @ support.T)
        return means, (products * overlap - jnp.outer(means, means)) / shots

    def unmeasurable(self, strings: tuple[str, ...]) -> np.ndarray:
        return np.array([bool(set(string) - {"I", *self.axes}) for string in strings])

    def checked_record(self, record: Record) -> Record:
        def among_axes(bases: Any) -> Any:
            return sum(bases == basis for basis in self._bases.tolist()) > 0

        bases = _checks.require(record.bases, among_axes, "bases", f"among the axes {self.axes}")
        # By Hoeffding's inequality, random bases stray this far less than once in a billion times.
        shots = bases.size // bases.shape[-1]
        shares = jnp.stack([(bases == b).reshape(shots, -1).mean(axis=0) for b in self._bases])
        uneven = (abs(shares - 1 / len(self.axes)) > (14 / shots) ** 0.5).any()
        message = f"`bases` must be drawn evenly from {self.axes}, or this estimator is biased."
        advice = " Give the `axes` that were used; for planned bases, use DerandomizedShadow."
        return record._replace(bases=_checks.unless(uneven, bases, message + advice))


class Scheduled(Protocol):
    """Bases that are fixed in advance. An estimate is the mean over the matching shots."""

    @abstractmethod
    def cycle(self, strings: tuple[str, ...]) -> Int[np.ndarray, "period atoms"]:
        """Shot s has the bases in row s modulo the period."""

    def schedule(self, observables: Iterable[str], atoms: int) -> Int[np.ndarray, "shots atoms"]:
        """The basis of every shot and atom, with 0, 1 and 2 for X, Y and Z, to take to a lab."""
        cycle = self.cycle(pauli.as_strings(observables, atoms))
        return cycle[np.arange(max(self.counts)) % len(cycle)]

    def prefixes(self, strings: tuple[str, ...], head: int) -> np.ndarray:
        settings = self._settings(strings)[0][:, :head]
        return settings[np.append(True, (settings[1:] != settings[:-1]).any(axis=1))]

    def bases_of(self, strings: tuple[str, ...], shots: Array, words: Array) -> Array:
        cycle = self.cycle(strings)
        return take(jnp.asarray(cycle), shots % len(cycle)).T.astype(np.int32)

    def estimator(
        self, codes: np.ndarray, up_to: Callable[[int], Tally], shots: int
    ) -> tuple[Array, Array]:
        tally = up_to(shots)
        errors = jnp.where(tally.hits > 1, _standard_error(tally, tally.hits), 1.0)
        return tally.total / tally.hits.clip(1), errors

    def statistics(
        self, strings: tuple[str, ...], means: Array, products: Array, shots: int
    ) -> tuple[Array, Array]:
        settings, order = self._settings(strings)
        rounds, rest = divmod(shots, len(order))
        uses = np.bincount(order, rounds + (np.arange(len(order)) < rest), len(settings))
        matches = _matches(settings, strings)
        together = (matches.T * uses) @ matches
        hits = np.diag(together)
        shared = together / np.outer(hits, hits).clip(1)
        return jnp.where(hits > 0, means, 0.0), (products - jnp.outer(means, means)) * shared

    def unhit(self, strings: tuple[str, ...], shots: int) -> np.ndarray:
        settings, order = self._settings(strings)
        return ~_matches(settings[np.unique(order[:shots])], strings).any(axis=0)

    def _settings(self, strings: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The distinct rows of the cycle, and which one each of its shots uses."""
        return _cached_settings(jax.tree.map(lambda _: None, self), strings)


class DerandomizedShadow(Scheduled):
    """Bases chosen greedily so that every observable is hit as often as can be.

    After Huang, Kueng and Preskill, *Efficient estimation of Pauli observables by
    derandomization*, with η = 0.9. The schedule is computed once and then reused.

    Args:
        shots: The number of shots per state, or several numbers.
        weights: One positive number per observable. Hits come roughly in proportion.
        options: `repetitions`, `readout_error`, `correct_readout`, `errors` and `record`.
    """

    weights: tuple[float, ...] | None = eqx.field(static=True)

    def __init__(self, shots: Numeric, weights: Numeric | None = None, **options: Any) -> None:
        super().__init__(shots, **options)
        if weights is not None:
            weights = tuple(
                _checks.positive(_checks.vector(weights, "weights"), "weights").tolist()
            )
        self.weights = weights

    def cycle(self, strings: tuple[str, ...]) -> np.ndarray:
        if self.weights and len(self.weights) != len(strings):
            raise ValueError(
                f"`weights` must have one value for each of the {len(strings)} observables, "
                f"got {len(self.weights)}."
            )
        shots = min(max(self.counts), _schedule.LONGEST)
        return _schedule.greedy_schedule(strings, self.weights, shots)

    def unmeasurable(self, strings: tuple[str, ...]) -> np.ndarray:
        return np.zeros(len(strings), bool)


class FixedBases(Scheduled):
    """Plain shots; by default all in Z, which is what today's machines measure.

    Args:
        shots: The number of shots per state, over all bases, or several numbers.
        bases: One letter for all atoms, a letter per atom, or a list of these, used in turn.
        options: `repetitions`, `readout_error`, `correct_readout`, `errors` and `record`.
    """

    bases: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, shots: Numeric, bases: str | Iterable[str] = "Z", **options: Any) -> None:
        super().__init__(shots, **options)
        several = isinstance(bases, Iterable) and not isinstance(bases, str)
        self.bases = tuple(map(str, bases)) if several else (str(bases),)
        if not self.bases or not all(re.fullmatch("[XYZ]+", basis) for basis in self.bases):
            raise ValueError(f"`bases` must be like 'Z', 'XZZ' or ['X', 'Z'], got {bases!r:.80}.")

    def cycle(self, strings: tuple[str, ...]) -> np.ndarray:
        atoms = len(strings[0])
        if wrong := [basis for basis in self.bases if len(basis) not in (1, atoms)]:
            raise ValueError(
                f"`bases` must have one letter, or one for each of the {atoms} atoms, got "
                f"{wrong[0]!r}. To alternate between bases, pass a list."
            )
        return pauli.as_codes(basis * (atoms // len(basis)) for basis in self.bases) - 1

    def unmeasurable(self, strings: tuple[str, ...]) -> np.ndarray:
        return ~_matches(self.cycle(strings), strings).any(axis=0)


def _standard_error(tally: Tally, shots: Array) -> Array:
    """Of the mean over `shots`, from the sample variance."""
    deviations = jnp.maximum(tally.squares - tally.total**2 / shots.clip(1), 0.0)
    return jnp.sqrt(deviations / (shots * (shots - 1)).clip(1))


def _matches(settings: np.ndarray, strings: tuple[str, ...]) -> np.ndarray:
    """Whether each setting measures each string."""
    codes = pauli.as_codes(strings)
    chosen, wanted = (x[:, :, None] == np.arange(3) for x in (settings, codes - 1))
    agreeing = np.tensordot(chosen.astype(float), wanted, ((1, 2), (1, 2)))
    return agreeing == np.sum(codes > 0, axis=1)


def _distinct_rows(bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers = bases @ 3 ** np.arange(bases.shape[1])[::-1]
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return bases[first].astype(int), inverse


@lru_cache(maxsize=16)
def _cached_settings(
    protocol: Scheduled, strings: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    return _distinct_rows(protocol.cycle(strings))
