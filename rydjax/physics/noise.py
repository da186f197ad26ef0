"""Lindblad channels that act on each atom separately."""

import numpy as np
from jaxtyping import Array, Complex, Float

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._module import Module


class Jump(Module):
    """The jump operator L = √rate · `operator`, as a separate channel on every atom.

    Args:
        operator: Any 2×2 matrix in the basis (g, r).
        rate: One rate, or one per atom. It is kept apart from the matrix so that its gradient at
            zero is finite.
    """

    operator: Complex[Array, "2 2"]
    rate: Float[Array, "*atoms"]

    def __init__(self, operator: Numeric, rate: Numeric = 1.0) -> None:
        self.operator = _checks.as_array(operator, "operator", complex)
        self.rate = _checks.per_atom(rate, "rate")
        if self.operator.shape != (2, 2):
            raise ValueError(f"`operator` must be a 2×2 matrix, got shape {self.operator.shape}.")

    def __check_init__(self) -> None:
        if not _checks.is_traced(self):
            self.checked()

    def checked(self) -> "Jump":
        """This channel, once its values have passed their checks."""
        values = _checks.finite(self.operator, "operator"), _checks.non_negative(self.rate, "rate")
        return _checks.with_leaves(self, values)

    @property
    def is_covariant(self) -> bool:
        """Whether the channel is known to commute with rotations about z.

        Decay, pumping and dephasing do. A traced matrix cannot be read, so it counts as general.
        """
        if _checks.is_traced(self.operator):
            return False
        (gg, gr), (rg, rr) = np.asarray(self.operator) != 0
        return bool(sum([gg or rr, gr, rg]) <= 1)


def decay(rate: Numeric) -> Jump:
    """Spontaneous decay, L = √rate |g⟩⟨r|: the Rydberg population falls as exp(−rate · t)."""
    return Jump([[0, 1], [0, 0]], rate)


def dephasing(rate: Numeric) -> Jump:
    """Pure dephasing, L = √(2 rate) |r⟩⟨r|: coherences fall as exp(−rate · t)."""
    return Jump([[0, 0], [0, np.sqrt(2)]], rate)


def from_lifetimes(t1: Numeric, t2: Numeric | None = None) -> list[Jump]:
    """The channels under which populations decay in the time T1, and coherences in T2 ≤ 2 T1.

    Either may be infinite, or differ by atom. Without `t2` there is only decay.
    """

    def rate(time: Numeric, name: str) -> Array:
        return 1 / _checks.require(_checks.per_atom(time, name), lambda t: t > 0, name, "positive")

    loss = rate(t1, "t1")
    if t2 is None:
        return [decay(loss)]
    pure = rate(t2, "t2") - loss / 2
    pure = _checks.unless((pure < -1e-12 * loss).any(), pure, "`t2` must be at most twice `t1`.")
    return [decay(loss), dephasing(pure.clip(0))]


def paper(rate: Numeric = 0.95, *, alpha: Numeric = 0.025, beta: Numeric = 0.08) -> Jump:
    """L = √rate |g⟩(α⟨r| + β⟨g|), Eq. 2 of *Practical Quantum Reservoir Computing in Rydberg Atom
    Arrays*.

    This is one channel. Separate decay and dephasing would miss its cross terms.
    """
    return Jump([[beta, alpha], [0, 0]], rate)
