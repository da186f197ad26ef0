"""Write inputs into systems, and notice when only the detuning changes."""

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.waveforms import Combination
from rydjax.reservoirs._reservoir import Encoding, Reservoir
from rydjax.reservoirs.encodings import GlobalDetuning, LocalDetuning, Spacing
from rydjax.solvers._interface import Layout


def checked_inputs(reservoir: Reservoir, inputs: Numeric) -> Array:
    inputs = _checks.table(inputs, "inputs")
    if isinstance(reservoir.encoding, Spacing):
        return reservoir.encoding.checked_inputs(reservoir.system, inputs)
    return inputs


def encode_one(
    encoding: Encoding, base: RydbergArray, x: Array
) -> tuple[RydbergArray, Array | None]:
    """The system for one sample, and its shift of detuning if nothing else was encoded."""
    system = _applied(encoding, base, x)
    return system, _detuning_shift(base, system)


def _applied(encoding: Encoding, base: RydbergArray, x: Array) -> RydbergArray:
    system = encoding(base, x)
    _checks.instance(system, RydbergArray, "encoding(system, x)")
    if system.n_atoms != base.n_atoms:
        raise ValueError(f"`encoding` must keep the {base.n_atoms} atoms, got {system.n_atoms}.")
    return system


def encode(
    reservoir: Reservoir, stack: Array | None, inputs: Array, mixed: bool
) -> tuple[RydbergArray, RydbergArray, Array | None, Layout]:
    """Each realisation's system, its encoded systems, the shifts of detuning if nothing else was
    encoded, and the layout."""
    encoding, system, solver = reservoir.encoding, reservoir.system, reservoir.solver
    if type(encoding) in (LocalDetuning, GlobalDetuning, Spacing):  # pure, and they keep the jumps
        return *_encode_compiled(encoding, system, stack, inputs), solver.layout(system, mixed)

    layouts = []  # read while tracing, before vmap makes every leaf a batch

    def noting_layout(base: RydbergArray, x: Array) -> RydbergArray:
        encoded = _applied(encoding, base, x)
        layouts.append(solver.layout(encoded, mixed))
        return encoded

    return *_encode_all(noting_layout, system, stack, inputs), layouts[0]


def _encode_all(
    encoding: Encoding, system: RydbergArray, stack: Array | None, inputs: Array
) -> tuple[RydbergArray, RydbergArray, Array | None]:
    def realise(positions: Array) -> tuple[RydbergArray, RydbergArray, Array | None]:
        base = system.replace(positions=positions)
        return base, *jax.vmap(lambda x: encode_one(encoding, base, x))(inputs)

    return jax.vmap(realise)(system.positions[None] if stack is None else stack)


_encode_compiled = eqx.filter_jit(_encode_all)


def _detuning_shift(base: RydbergArray, system: RydbergArray) -> Array | None:
    """The constant that was added to the detuning, if nothing else has changed."""

    def identity(tree: PyTree) -> tuple:
        return jax.tree.structure(tree), [id(leaf) for leaf in jax.tree.leaves(tree)]

    before, after = base.detuning, system.detuning
    if identity(base) != identity(eqx.tree_at(lambda s: s.detuning, system, before)):
        return None
    if isinstance(after, Combination) and after.operation == "add":
        is_shift = identity(after.first) == identity(before) and eqx.is_array(after.second)
        return after.second if is_shift else None
    return after - before if eqx.is_array(before) and eqx.is_array(after) else None
