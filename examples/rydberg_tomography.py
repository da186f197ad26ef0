"""Tomography of a qubit with an open Rydberg array as the reservoir, which neither paper tries."""

import argparse

import jax
from paper import paper_reservoir

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=7)
options = parser.parse_args()

system, times, key = paper_reservoir(options.atoms).system, [2.0, 5.0, 10.0], jax.random.key(0)
others = range(1, options.atoms)  # the input goes to atom 0, which is never read

# All observables share one million shots, as they would in a lab.
for name, observables, measurement in [
    ("Z only", rj.paulis(options.atoms, "Z", sites=others), rj.measurement.FixedBases(10**6)),
    (
        "X and Z",
        rj.paulis(options.atoms, "XZ", 1, sites=others),
        rj.measurement.FixedBases(10**6, ["X", "Z"]),
    ),
]:
    result = rj.qelm.state_tomography(
        key, system, times, sites=[0], observables=observables, measurement=measurement
    )
    print(f"{name}, MSE at times {times}:", *(f"{mse:.6f}" for mse in result.mse))
