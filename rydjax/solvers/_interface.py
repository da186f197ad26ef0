"""What `evolve` and the reservoirs ask of a solver."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int, PyTree

from rydjax import _checks
from rydjax._memory import require_memory
from rydjax._module import Module
from rydjax.physics.pauli import Entries
from rydjax.physics.rydberg import RydbergArray

LOCAL_SHARE = 1e-4
"""Of the tolerance, for each step of an adaptive integrator, since their errors add up."""

Reader = Callable[[Array, Int[Array, ""]], PyTree]
"""Reduces a packed state, given the index of its output time, to what is kept of it."""


class Span(NamedTuple):
    """A state of low rank: Σⱼₖ mixing[j, k] |kets[j]⟩⟨kets[k]|."""

    kets: Complex[Array, "rank basis"]
    mixing: Complex[Array, "rank rank"]


class Start(NamedTuple):
    """The state that an evolution begins with."""

    packed: Array
    guide: Span | None = None
    """The same state, if it has low rank and the solver can profit from knowing that."""


class Layout(Module):
    """How a solver holds a state. Outside the solver, a packed state is opaque."""

    atoms: int = eqx.field(static=True)
    mixed: bool = eqx.field(static=True)

    @abstractmethod
    def pack(self, state: Array | None) -> Array:
        """Pack a ket, a density matrix, or for None the ground state."""

    @abstractmethod
    def unpack(self, packed: Array) -> Array:
        """The complex ket, or the density matrix if the layout is mixed."""

    @abstractmethod
    def entries(self, packed: Array) -> Entries:
        """The lookup from which Pauli values are computed."""

    @abstractmethod
    def state_bytes(self) -> int:
        """The size of a packed state."""

    @abstractmethod
    def working_bytes(self, times: int) -> int:
        """A bound on the memory of one evolution with this many output times."""

    def start(self, state: Array | None, span: Span | None = None) -> Start:
        """`span` may give a density matrix again, in low-rank form."""
        return Start(self.pack(state))

    def unpacked_bytes(self) -> int:
        return 16 * (4 if self.mixed else 2) ** self.atoms

    def require_room(self, times: int, output_bytes: int) -> None:
        """Refuse an evolution that cannot fit, before anything is allocated."""
        kind = "a density matrix" if self.mixed else "a ket"
        remedies = [
            "fewer atoms",
            *["a ket with no jumps", "rj.solvers.Trajectories"] * self.mixed,
            "fewer output times, samples or recorded shots",
            "`observables` instead of states",
        ]
        require_memory(
            self.working_bytes(times) + output_bytes,
            f"Evolving {self.atoms} atoms as {kind}",
            f"Try {', '.join(remedies)}, or SplitStep(precision='single').",
        )


class Solver(Module):
    """A method of evolving a `RydbergArray` to a tolerance.

    Failures travel as integer statuses, so that they can cross `jit`: 0 is success, and status k
    stands for `failures(atoms)[k - 1]`.
    """

    is_linear: ClassVar[bool] = True
    """Whether a difference of density matrices can be evolved like a state."""

    @property
    def copies(self) -> int:
        """How many random runs each evolution is averaged over."""
        return 1

    @abstractmethod
    def layout(self, system: Any, mixed: bool) -> Layout:
        """The layout for a system. `mixed` is true for a density matrix."""

    @abstractmethod
    def advance(
        self,
        layout: Any,
        system: RydbergArray,
        times: Float[Array, " times"],
        start: Start,
        read: Reader,
        plan: PyTree = None,
    ) -> tuple[Array, PyTree, Int[Array, ""]]:
        """Evolve from time 0. Returns the last state, `read` at every time, and a status."""

    @abstractmethod
    def failures(self, atoms: int) -> list[str]:
        """What each failing status means, and what to try."""

    def plan(
        self,
        layout: Any,
        bases: RydbergArray,
        shifts: Float[Array, "bases variants *atoms"],
        times: Float[Array, " times"],
        states: Array | None,
        carried: bool,
    ) -> PyTree:
        """Work out ahead whatever many evolutions can share that only shift a detuning.

        `bases` and `states` are stacks. `carried` says that each variant starts where the last
        one ended. The result has leading axes (bases, variants); each entry is a `plan` for
        `advance`, and depends on no other variant. None leaves every evolution to itself.
        """
        return None

    def no_plans(self, layout: Any, system: RydbergArray, times: Array) -> PyTree:
        """An empty memory for `recall_plan`, or None if this solver makes no plans."""
        return None

    def recall_plan(
        self,
        layout: Any,
        memory: PyTree,
        base: RydbergArray,
        shift: Float[Array, "*atoms"],
        times: Float[Array, " times"],
        state: Array | None,
        carried: bool,
    ) -> tuple[PyTree, PyTree, Int[Array, ""]]:
        """`plan` for variants that come one at a time. Returns it, the memory and a status."""
        return None, memory, jnp.zeros((), int)

    def unless_failed(self, result: PyTree, status: Int[Array, "..."], atoms: int) -> PyTree:
        """Return `result`, or raise the error that a status stands for."""
        if _checks.is_traced(status):
            worst = jnp.max(status)
            index = jnp.maximum(worst - 1, 0)
            return eqx.branched_error_if(result, worst > 0, index, self.failures(atoms))
        if worst := int(np.max(np.asarray(status))):
            raise ValueError(self.failures(atoms)[worst - 1])
        return result


def as_tolerance(tolerance: float) -> float:
    value = float(_checks.positive(_checks.scalar(tolerance, "tolerance"), "tolerance"))
    if value > 0.1:
        raise ValueError(f"`tolerance` must be at most 0.1, got {value}.")
    return value
