"""Predict the Santa Fe laser series with the reservoir of QuEra's QRC tutorial, then add noise.

It needs `rydjax[baselines]`. The noisy array is a density matrix, so it takes most of the time.
"""

import argparse

import jax
import numpy as np

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=10)
parser.add_argument("--t1", type=float, default=100.0, help="the Rydberg lifetime in µs")
parser.add_argument("--shots", type=int, default=1000)
parser.add_argument("--no-decay", action="store_true")
options = parser.parse_args()

mhz, width = rj.lab.MHZ, options.atoms
atoms = rj.RydbergArray(rj.lattices.chain(width, spacing=10.0), rabi=mhz, c6=862690 * mhz)
encoding = rj.encodings.LocalDetuning(-6.0)  # their detuning has the opposite sign
reservoir = rj.Reservoir(atoms, encoding, np.arange(1, 9) / 2, rj.paulis(width, "Z"))

# No window reaches across the split between points 1400 and 1401.
series = rj.tasks.santa_fe()[:2000] - 0.23470616448
inputs, targets = series[:-1], series[1:]
train, test = slice(width - 1, 1399), slice(1400 + width - 1, None)
windows = rj.windows(inputs, width)

print(
    "⟨Zᵢ⟩ at 0.5 µs for the first test window:", rj.single_step(reservoir, windows[test][:1])[0, :4]
)
print("In QuEra's tutorial, with 10 atoms:        [-0.77139 -0.0698057 0.113474 0.144195]")

shots, key = rj.measurement.FixedBases(options.shots), jax.random.key(0)
others = {
    "echo state network": rj.baselines.echo_state(inputs, reservoir.n_features),
    f"{options.shots} shots": rj.single_step(reservoir, windows, measurement=shots, key=key),
}
if not options.no_decay:
    noisy = reservoir.replace(
        system=atoms.replace(jumps=rj.noise.from_lifetimes(options.t1)),
        solver=rj.solvers.SplitStep(1e-2, precision="single"),  # shot noise is 0.03
    )
    others["... and decay"] = rj.single_step(noisy, windows, measurement=shots, key=key)

print("Test NMSE; QuEra's tutorial has 0.00595")
errors = rj.baselines.compare(reservoir, inputs, targets, train, test, window=width, others=others)
for name, error in errors.items():
    print(f"  {name:20}{error:.5f}")
