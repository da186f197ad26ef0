"""Iris species from a single-step reservoir, over five folds. `--atoms 10` is the paper's size."""

import argparse

import numpy as np
from paper import paper_reservoir
from sklearn.model_selection import StratifiedKFold

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atoms", type=int, default=6)
options = parser.parse_args()

centimetres, species = rj.tasks.iris()
features = rj.single_step(paper_reservoir(options.atoms), centimetres)

scores = []
for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(features, species):
    classifier = rj.fit_classifier(features[train], species[train])
    scores.append(rj.metrics.accuracy(species[test], classifier.predict(features[test])))
print(f"Iris accuracy with {options.atoms} atoms: {np.mean(scores):.3f}")
print("By fold:", *(f"{score:.2f}" for score in scores))
