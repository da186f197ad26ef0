"""Liu et al., Fig. 4: two classification tasks with random and derandomized shadows."""

import jax
import numpy as np
from figures import Figure
from paper import paper_reservoir
from sklearn.model_selection import StratifiedKFold

import rydjax as rj
from rydjax.measurement import DerandomizedShadow, RandomShadow

figure = Figure("liu_4")
atoms, shots = figure.pick(4, 6, 10), figure.pick([100], *[[100, 300, 1000, 3000, 10_000]] * 2)
repeats = {"repetitions": figure.pick(2, 3, 10)}
protocols = [None, RandomShadow(shots, **repeats), DerandomizedShadow(shots, **repeats)]
reservoir = paper_reservoir(atoms, rj.solvers.SplitStep(1e-3, precision="single"))
for_iris, for_states, for_pairs = jax.random.split(jax.random.key(0), 3)
sizes, species = rj.tasks.iris()
states, alpha, entangled = rj.tasks.entanglement(for_states, figure.pick(50, 400, 1000))


def iris(rows):
    key = jax.random.fold_in(for_iris, rows[0])
    return rj.single_step(reservoir, sizes[rows], measurement=protocols, key=key)


def entanglement(rows):
    """Each state goes on atoms 0 and 1, its α sets every detuning, and the others are read."""
    observables = rj.paulis(atoms, sites=range(2, atoms))
    array, encoding = reservoir.system.replace(detuning=0.0), rj.encodings.LocalDetuning(1.0)
    reader = reservoir.replace(system=array, encoding=encoding, times=16.0, observables=observables)
    options = {"measurement": protocols, "key": jax.random.fold_in(for_pairs, rows[0])}
    return rj.single_step(reader, alpha[rows], inject=states[rows], sites=[0, 1], **options)


def accuracy(features, labels):
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(features, labels)
    right = [
        rj.fit_classifier(features[train], labels[train]).predict(features[test]) == labels[test]
        for train, test in folds
    ]
    return np.concatenate(right).mean()


ax, numbers = figure.panels("ab;cd", (9, 6.5)), {}
for task, labels, (top, bottom) in [(iris, species, "ac"), (entanglement, entangled, "bd")]:
    blocks = figure.sweep(task, {"rows": np.arange(len(labels)).reshape(-1, 50)})
    exact, *noisy = (np.concatenate(list(found), axis=-2) for found in blocks)
    numbers[task.__name__] = found = {"exact": accuracy(exact, labels)}
    ax[top].axhline(found["exact"], color="k", linestyle="--", label="exact")
    for name, features in zip(["random", "derandomized"], noisy, strict=True):
        scores = np.array([[accuracy(x, labels) for x in repeated] for repeated in features])
        errors = np.linalg.norm(features - exact, axis=(2, 3))
        rj.plot.band(shots, scores, ax=ax[top], marker="o", label=name)
        rj.plot.band(shots, errors, ax=ax[bottom], marker="o")
        found[name] = {"accuracy": scores.mean(axis=1), "error": errors.mean(axis=1)}
    ax[top].set(xscale="log", xlabel="shots", ylabel="held-out accuracy", title=task.__name__)
    ax[bottom].set(xscale="log", yscale="log", xlabel="shots", ylabel="Frobenius error")
ax["a"].legend()
figure.save(atoms=atoms, shots=shots, **numbers)
