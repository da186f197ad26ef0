"""Classify scikit-learn's handwritten digits with a reservoir inside a Pipeline."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

import rydjax as rj
from rydjax.sklearn import ReservoirTransformer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=8, help="one for each principal component")
options = parser.parse_args()

images, digits = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(images, digits, stratify=digits, random_state=0)

atoms = rj.RydbergArray(
    rj.lattices.chain(options.atoms, 10.0), rj.lab.MHZ, c6=rj.lab.rubidium_c6(70)
)
observables = rj.paulis(options.atoms, "Z")
reservoir = rj.Reservoir(atoms, rj.encodings.LocalDetuning(6.0), np.arange(1, 9) / 2, observables)
pipeline = Pipeline(
    [
        ("components", PCA(options.atoms, random_state=0)),
        ("range", MinMaxScaler((-1, 1))),
        ("reservoir", ReservoirTransformer(reservoir)),
        ("readout", RidgeClassifierCV(np.logspace(-6, 2, 9))),
    ]
)
search = GridSearchCV(pipeline, {"reservoir__scale": [1.5, 3.0, 6.0]}, cv=3).fit(x_train, y_train)
scale = search.best_params_["reservoir__scale"]

print(f"Test accuracy with {options.atoms} atoms, and inputs within ±{scale:g} rad/µs")
print(f"  {'quantum':18}{search.score(x_test, y_test):.3f}")
spins = reservoir.replace(solver=rj.solvers.ClassicalSpins())
for name, step in {
    "1000 shots": ReservoirTransformer(
        reservoir, scale=scale, measurement=rj.measurement.FixedBases(1000)
    ),
    "classical spins": ReservoirTransformer(spins, scale=scale),
    "linear": "passthrough",
}.items():
    pipeline.set_params(reservoir=step).fit(x_train, y_train)
    print(f"  {name:18}{pipeline.score(x_test, y_test):.3f}")
