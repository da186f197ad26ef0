"""A reservoir: a system, an encoding, probe times and observables."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.physics import pauli
from rydjax.physics.rydberg import RydbergArray
from rydjax.solvers import Solver
from rydjax.solvers._evolve import as_solver, as_times, check_times

Encoding = Callable[[RydbergArray, Array], RydbergArray]


class Reservoir(eqx.Module):
    """What `single_step` and `multi_step` run.

    Args:
        system: The atoms before any input is written into them.
        encoding: A callable `(system, x) -> system`, such as `rj.encodings.LocalDetuning`.
        times: The duration of one step, or increasing probe times within it.
        observables: Pauli strings. The default is X and Z on every atom and pair.
        solver: The default is `rj.solvers.SplitStep()`.

    Features are ordered by probe time, then by observable.
    """

    system: RydbergArray
    encoding: Encoding
    times: Float[Array, "*times"]
    observables: tuple[str, ...] = eqx.field(static=True)
    solver: Solver

    def __init__(
        self,
        system: RydbergArray,
        encoding: Encoding,
        times: Numeric,
        observables: str | Iterable[str] | None = None,
        *,
        solver: Solver | None = None,
    ) -> None:
        _checks.instance(system, RydbergArray, "system")
        if not callable(encoding) or isinstance(encoding, type):
            raise ValueError(
                f"`encoding` must be a callable (system, x) -> system, got {encoding!r:.80}."
            )
        self.system = system
        self.encoding = _checks.as_pytree(encoding)
        self.times = as_times(times)
        observables = pauli.paulis(system.n_atoms) if observables is None else observables
        self.observables = pauli.as_strings(observables, system.n_atoms)
        self.solver = as_solver(solver, system)
        if not _checks.is_traced(self.times):
            check_times(self.times)

    @property
    def n_features(self) -> int:
        return self.times.size * len(self.observables)

    def replace(self, **changes: Any) -> "Reservoir":
        """A copy with the named arguments changed."""
        return _checks.replaced(self, changes)
