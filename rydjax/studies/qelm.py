"""Quantum extreme learning machines: learn about injected states from local measurements.

After Vetrano et al., *State estimation with quantum extreme learning machines beyond the scrambling
time*.
"""

from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from jaxtyping import Array, Float, PRNGKeyArray

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax._linearise import refuse_gradients
from rydjax.measurement import Measurement
from rydjax.measurement._shots import NO_GRADIENT
from rydjax.physics import pauli, states
from rydjax.physics.rydberg import RydbergArray
from rydjax.physics.spins import SpinNetwork
from rydjax.reservoirs._quantum_inputs import System, features, input_sites, readout_strings
from rydjax.solvers import Solver
from rydjax.studies._otoc import otoc

__all__ = [
    "Holevo",
    "Tomography",
    "averaged_otoc",
    "features",
    "holevo_information",
    "state_tomography",
]


class Tomography(NamedTuple):
    """Each has a leading axis of times, if several were given."""

    mse: Float[Array, "*times"]
    """Over the test states and the targets."""
    condition_number: Float[Array, "*times"]
    """Of the training features, over the 4^k directions that a signal can have."""
    weights: Float[Array, "*times observables targets"]
    """Features times these estimate the targets."""


class Holevo(NamedTuple):
    per_node: Float[Array, "*times nodes"]
    mean: Float[Array, "*times"]


def state_tomography(
    key: PRNGKeyArray,
    system: System,
    times: Numeric | None = None,
    shots: Numeric | None = None,
    *,
    sites: Iterable[int] | None = None,
    observables: Iterable[str] | None = None,
    targets: Iterable[str] | Numeric | None = None,
    train: int | Numeric = 50,
    test: int | Numeric = 50,
    measurement: Measurement | None = None,
    solver: Solver | None = None,
) -> Tomography:
    """Learn the targets' values in injected states, by pseudo-inverse and with no constant term.

    Args:
        key: Draws the states and the shots.
        system, times, sites, observables, solver: As in `features`.
        shots: Per observable and state, each observable having shots of its own, as in the paper.
            None is exact.
        targets: Pauli strings on the k input qubits, or a stack of Hermitian matrices. The default
            is every string but the identity.
        train: How many Haar-random pure states to train on, or a stack of states.
        test: The same, for the error.
        measurement: A protocol whose shots the observables share, instead of `shots`.

    >>> network = rj.spins.random_network(jax.random.key(0), 5, topology="ring")
    >>> bool(rj.qelm.state_tomography(jax.random.key(1), network, 5.0, shots=10**6).mse < 1e-3)
    True
    """
    sites = input_sites(system, sites)
    for_train, for_test, for_shots = jax.random.split(_checks.random_key(key), 3)
    training, testing = (
        _density_matrices(key, given, name, len(sites))
        for key, given, name in [(for_train, train, "train"), (for_test, test, "test")]
    )
    inputs = jnp.concatenate([training, testing])
    values = _target_values(targets, inputs)
    if measurement is not None:
        _checks.instance(measurement, Measurement, "measurement")
        if shots is not None or any(measurement.shown_axes()):
            raise ValueError(
                "`measurement` must have one shot count, no repetitions, and no `shots` beside it."
            )

    options = {"sites": sites, "observables": observables, "solver": solver}
    found = features(system, times, inputs, measurement=measurement, key=for_shots, **options)
    found = found if isinstance(found, Array) else found.values
    if shots is not None:
        shots = _checks.scalar(shots, "shots")
        whole = "a positive whole number"
        shots = _checks.require(shots, lambda n: (n >= 1) & (n % 1 == 0), "shots", whole)
        found = _with_own_shots(for_shots, found, shots)
    return _fit(jnp.moveaxis(found, 0, -2), values, len(training), 4 ** len(sites))


def _density_matrices(key: PRNGKeyArray, given: int | Numeric, name: str, qubits: int) -> Array:
    if np.ndim(given) == 0:
        stack = jax.vmap(lambda key: states.random_ket(key, qubits))(
            jax.random.split(key, _checks.count(given, name))
        )
    else:
        stack = states.as_states(given, qubits, name)
    return states.as_matrices(stack)


def _target_values(targets: Numeric, inputs: Array) -> Array:
    qubits, size = states.count_atoms(inputs), inputs.shape[-1]
    targets = pauli.paulis(qubits, "XYZ", qubits) if targets is None else targets
    if isinstance(targets, str) or all(isinstance(target, str) for target in targets):
        strings = pauli.as_strings(targets, qubits)
        return jax.vmap(lambda state: pauli.expectations(strings, pauli.state_entries(state)))(
            inputs
        )
    matrices = _checks.finite(_checks.as_array(targets, "targets", complex), "targets")
    if matrices.shape[1:] != (size, size):
        raise ValueError(
            f"`targets` must have shape (targets, {size}, {size}), got {matrices.shape}."
        )
    matrices = _checks.require(
        matrices, lambda m: abs(m - m.conj().swapaxes(1, 2)) < 1e-6, "targets", "Hermitian"
    )
    return jnp.einsum("tab,sba->st", matrices, inputs).real


@jax.jit
def _with_own_shots(key: PRNGKeyArray, values: Array, shots: Array) -> Array:
    ups = jax.random.binomial(
        key, shots, refuse_gradients((1 + values).clip(0, 2) / 2, NO_GRADIENT)
    )
    return 2 * ups / shots - 1


@eqx.filter_jit
def _fit(
    found: Float[Array, "*times samples observables"], values: Array, split: int, rank: int
) -> Tomography:
    def one(found: Array) -> Tomography:
        weights = jnp.linalg.pinv(found[:split], rtol=1e-10) @ values[:split]
        singular = jnp.linalg.svdvals(found[:split])
        mse = jnp.mean((found[split:] @ weights - values[split:]) ** 2)
        return Tomography(mse, singular[0] / singular[:rank][-1], weights)

    return one(found) if found.ndim == 2 else jax.vmap(one)(found)


def averaged_otoc(
    system: RydbergArray | SpinNetwork, times: Numeric, *, site: int | None = None
) -> Float[Array, "*times"]:
    """C = 1 − ⟨Zᵢ(t) σ Zᵢ(t) σ⟩, averaged over the other sites i and the input's three Paulis σ.

    It rises from 0 to about 1 as the input scrambles. The input `site` is by default the last.
    """
    (site,) = input_sites(system, None if site is None else [site])
    # Evolving Zᵢ forwards equals evolving σ backwards, and there are fewer of those.
    return 1 - otoc(
        system, -_checks.as_array(times, "times"), evolved=[f"{axis}{site}" for axis in "XYZ"]
    )


def holevo_information(
    system: System,
    times: Numeric | None = None,
    *,
    site: int | None = None,
    solver: Solver | None = None,
) -> Holevo:
    """What each other site alone holds about the input, in nats.

    It is averaged over three ensembles: the two equally likely eigenstates of X, of Y and of Z.
    """
    sites = input_sites(system, None if site is None else [site])
    eigenstates = jnp.stack([states.product(letter) for letter in "+-ijgr"])
    axes = readout_strings(system, sites, None, "XYZ")
    return _holevo(
        features(system, times, eigenstates, sites=sites, observables=axes, solver=solver)
    )


@jax.jit
def _holevo(values: Float[Array, "6 *times strings"]) -> Holevo:
    def entropy(bloch: Array) -> Array:
        squared = jnp.sum(bloch**2, axis=-1)
        up = (1 + jnp.sqrt(squared.clip(1e-30, 1 - 1e-15))) / 2
        return entr(up) + entr(1 - up)

    bloch = values.reshape(3, 2, *values.shape[1:-1], -1, 3)
    per_node = (entropy(bloch.mean(axis=1)) - entropy(bloch).mean(axis=1)).mean(axis=0).clip(0)
    return Holevo(per_node, per_node.mean(axis=-1))
