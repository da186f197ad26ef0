"""Expectation values of one state."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray

from rydjax._checks import Numeric
from rydjax._memory import require_memory
from rydjax._progress import with_clock
from rydjax.measurement._interface import (
    Measurement,
    Measurements,
    as_measurement,
    key_at,
    map_columns,
    view_of,
)
from rydjax.physics import pauli
from rydjax.physics.states import as_state, count_atoms


def expect(
    observables: str | Iterable[str],
    state: Numeric,
    *,
    measurement: Measurements = None,
    key: PRNGKeyArray | None = None,
) -> Any:
    """The values of Pauli strings in one ket or density matrix. Use `jax.vmap` for a stack.

    Args:
        observables: One string or several, spelt like "X0 Z3" or "XIIZ".
        state: A ket or a density matrix.
        measurement: A protocol from `rj.measurement`; the default is exact. A list of protocols
            gives a list of results.
        key: The random key of the shots. Using a key again repeats the noise.

    Returns:
        An array with one value per string, or an `Estimate` if the protocol asks for more.

    >>> rj.expect(["Z0", "IZ", "Z0 Z1"], rj.states.product("gr")).tolist()
    [1.0, -1.0, -1.0]
    """
    state = as_state(state)
    strings = pauli.as_strings(observables, count_atoms(state))
    measurement = as_measurement(measurement, strings)
    needed = measurement.working_bytes(strings, state.ndim == 2) + measurement.output_bytes(strings)
    require_memory(needed, "This measurement", "Try fewer observables, or no `record`.")
    result = with_clock(
        "measuring", _measure, measurement, strings, state, measurement.keys(key, ())
    )
    return map_columns(lambda x: x[..., 0], result) if isinstance(observables, str) else result


@eqx.filter_jit
def _measure(measurement: Measurement, strings: tuple[str, ...], state: Array, key: Any) -> Any:
    return measurement.arrange(measurement.measure(strings, view_of(state), key_at(key, 0)), rows=0)
