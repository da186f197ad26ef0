"""Recover an array's positions and decay rate from measured expectation values.

The data are real shots of a hidden array. The fit starts from the ideal lattice, and takes its
Jacobian from forward-mode differentiation.
"""

import argparse

import jax
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[2, 3])
parser.add_argument("--shots", type=int, default=100_000, help="at each time")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

for_atoms, for_shots = jax.random.split(jax.random.key(options.seed))
ideal = rj.lattices.triangular(options.rows)
positions, rate = rj.lattices.disorder(for_atoms, ideal, sigma=0.04), 0.05
times, observables = np.array([2.0, 4.0, 6.0, 8.0]), rj.paulis(len(ideal))


def array(positions, rate):
    return rj.RydbergArray(positions, detuning=-0.5, jumps=[rj.noise.decay(rate)])


shadow = rj.measurement.DerandomizedShadow(options.shots, errors=True)
data = jax.vmap(lambda state, key: rj.expect(observables, state, measurement=shadow, key=key))(
    rj.evolve(array(positions, rate), times), jax.random.split(for_shots, len(times))
)


def unpack(guess):
    return ideal + guess[1:].reshape(ideal.shape), 0.01 * jax.numpy.exp(guess[0])


def residuals(guess):
    values = rj.evolve(array(*unpack(guess)), times, observables=observables)
    # Moving or turning the whole array changes nothing, so a weak pull holds it in place.
    return jax.numpy.append((values - data.values) / data.errors, guess[1:] / 0.1)


fit = least_squares(
    jax.jit(residuals), np.zeros(1 + ideal.size), jax.jit(jax.jacfwd(residuals)), x_scale=0.05
)
found, found_rate = unpack(fit.x)
for name, guess in {"the ideal lattice": ideal, "the fit": found}.items():
    worst = abs(pdist(guess) / pdist(positions) - 1).max()
    print(f"Worst relative error of a distance in {name}: {worst:.4f}")
print(f"Relative error of the rate, from a guess 5 times too low: {abs(found_rate / rate - 1):.4f}")
print(f"χ² per value: {2 * fit.cost / data.values.size:.2f}")
