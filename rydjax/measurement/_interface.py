"""What `expect` and the reservoirs ask of a measurement, and what it returns."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from rydjax import _checks
from rydjax._estimates import Estimate
from rydjax._module import Module
from rydjax.physics import pauli


class View(NamedTuple):
    """A state, however it is stored."""

    entries: pauli.Entries
    ket: Array | None


def view_of(state: Array) -> View:
    return View(pauli.state_entries(state), state if state.ndim == 1 else None)


class Measurement(Module):
    """A way of obtaining the values of Pauli strings, spelt with one letter per atom."""

    @abstractmethod
    def measure(self, strings: tuple[str, ...], state: View, key: Any) -> Estimate:
        """Every leaf has the leading axes (shot counts, repetitions), if only of length 1."""

    @abstractmethod
    def shown_axes(self) -> tuple[bool, bool]:
        """Whether the user asked for an axis of shot counts, and for one of repetitions."""

    @abstractmethod
    def working_bytes(self, strings: tuple[str, ...], mixed: bool) -> int:
        """The memory that measuring one state takes."""

    @abstractmethod
    def output_bytes(self, strings: tuple[str, ...]) -> int:
        """The size of one state's result."""

    def checked(self, strings: tuple[str, ...]) -> "Measurement":
        """This measurement, once it is known to be able to measure the strings."""
        return self

    def keys(self, key: PRNGKeyArray | None, rows: tuple[int, ...]) -> Any:
        """A key for each row, as raw data, which unlike a typed key can be cut up on the host."""
        return _checks.row_keys(key, rows, type(self).__name__)

    def arrange(self, estimate: Estimate, rows: int) -> Any:
        """Move the measurement's own axes in front of `rows` others, and drop what is unused."""
        counts, repetitions = (slice(None) if shown else 0 for shown in self.shown_axes())

        def front(tree: Any, counts: slice | int) -> Any:
            return jax.tree.map(
                lambda x: jnp.moveaxis(x, (rows, rows + 1), (0, 1))[counts, repetitions], tree
            )

        values, errors = front((estimate.values, estimate.errors), counts)
        return values if errors is None else Estimate(values, errors, front(estimate.record, 0))


class Exact(Measurement):
    """The limit of infinitely many shots."""

    def measure(self, strings: tuple[str, ...], state: View, key: Any) -> Estimate:
        return Estimate(pauli.expectations(strings, state.entries)[None, None])

    def shown_axes(self) -> tuple[bool, bool]:
        return False, False

    def working_bytes(self, strings: tuple[str, ...], mixed: bool) -> int:
        return 0

    def output_bytes(self, strings: tuple[str, ...]) -> int:
        return 8 * len(strings)

    def keys(self, key: PRNGKeyArray | None, rows: tuple[int, ...]) -> None:
        return None


class Several(Measurement):
    """Independent measurements of the same states. Each result is a list with one for each."""

    parts: list[Measurement]

    def measure(self, strings: tuple[str, ...], state: View, key: Any) -> Any:
        keys = [None] * len(self.parts) if key is None else jax.random.split(key, len(self.parts))
        return [part.measure(strings, state, k) for part, k in zip(self.parts, keys, strict=True)]

    def shown_axes(self) -> tuple[bool, bool]:
        return True, True  # as far as callers that need one plain row per state can tell

    def working_bytes(self, strings: tuple[str, ...], mixed: bool) -> int:
        return sum(part.working_bytes(strings, mixed) for part in self.parts)

    def output_bytes(self, strings: tuple[str, ...]) -> int:
        return sum(part.output_bytes(strings) for part in self.parts)

    def keys(self, key: PRNGKeyArray | None, rows: tuple[int, ...]) -> Any:
        random = [part for part in self.parts if not isinstance(part, Exact)]
        return random[0].keys(key, rows) if random else None

    def arrange(self, estimate: Any, rows: int) -> Any:
        return [part.arrange(x, rows) for part, x in zip(self.parts, estimate, strict=True)]


Measurements: TypeAlias = Measurement | Sequence[Measurement | None] | None


def as_measurement(measurement: Measurements, strings: tuple[str, ...]) -> Measurement:
    if isinstance(measurement, Sequence) and not isinstance(measurement, str) and measurement:
        return Several([as_measurement(part, strings) for part in measurement])
    if measurement is None:
        return Exact()
    _checks.instance(measurement, Measurement, "measurement")
    return cast(Measurement, measurement).checked(strings)


def key_at(row_key: Any, probe: Array | int) -> PRNGKeyArray | None:
    """The key for one probe time of a row from `Measurement.keys`."""
    return None if row_key is None else jax.random.fold_in(jax.random.wrap_key_data(row_key), probe)


def map_columns(function: Any, result: Any) -> Any:
    """Apply `function` to the parts of an arranged result that have a column per observable."""
    if isinstance(result, list):
        return [map_columns(function, part) for part in result]
    if not isinstance(result, Estimate):
        return function(result)
    return result._replace(values=function(result.values), errors=function(result.errors))
