"""Tell entangled two-qubit states from separable ones, and see which input does the work.

Each state is put on atoms 0 and 1, its convex-hull quantity α sets every detuning, and the other
atoms are read. `--atoms 10 --samples 1000` is the paper's size.
"""

import argparse

import jax
import numpy as np
from paper import paper_reservoir
from sklearn.model_selection import StratifiedKFold

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=5)
parser.add_argument("--samples", type=int, default=400)
parser.add_argument("--precision", choices=["double", "single"], default="double")
parser.add_argument("--tolerance", type=float)
options = parser.parse_args()

states, alpha, entangled = rj.tasks.entanglement(jax.random.key(0), options.samples)
system = paper_reservoir(options.atoms).system
observables = rj.paulis(options.atoms, sites=range(2, options.atoms))
solver = rj.solvers.SplitStep(options.tolerance, precision=options.precision)
reservoir = rj.Reservoir(
    system.replace(detuning=0.0), rj.encodings.LocalDetuning(1.0), 16.0, observables, solver=solver
)


def held_out_accuracy(predict):
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(alpha, entangled)
    return np.mean(
        [rj.metrics.accuracy(entangled[test], predict(train, test)) for train, test in folds]
    )


def ridge(features):
    return lambda train, test: rj.fit_classifier(features[train], entangled[train]).predict(
        features[test]
    )


def threshold(train, test):
    errors = ((alpha[train][None] < alpha[train][:, None]) != entangled[train][None]).sum(axis=1)
    return alpha[test] < alpha[train][errors.argmin()]


print(f"Held-out accuracy over five folds, {options.atoms} atoms, {options.samples} states")
print(f"  always entangled        {entangled.mean():.3f}")
print(f"  a threshold on α alone  {held_out_accuracy(threshold):.3f}")
without = rj.qelm.features(
    system, 16.0, states, sites=[0, 1], observables=observables, solver=solver
)
print(f"  reservoir without α     {held_out_accuracy(ridge(without)):.3f}")
features = rj.single_step(reservoir, alpha, inject=states, sites=[0, 1])
print(f"  reservoir with α        {held_out_accuracy(ridge(features)):.3f}")
