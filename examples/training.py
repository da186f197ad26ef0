"""Train a reservoir for a shot budget, beside a random search that gets the same time.

The single-step reservoir is designed on a cheaper model: the closed array with part of its
features, each with the shots that a derandomized shadow gives it. Every design is then tested as
the open array with all of the paper's features and real shots, on a fresh series.
"""

import argparse
import time
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
from paper import paper_reservoir
from sklearn.preprocessing import PolynomialFeatures

import rydjax as rj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--task", choices=["narma", "product"], default="narma")
parser.add_argument("--architecture", choices=["single_step", "multi_step"], default="single_step")
parser.add_argument("--atoms", type=int, default=4)
parser.add_argument("--shots", type=int, default=200_000)
parser.add_argument("--samples", type=int, default=400, help="to design on; the test has twice")
parser.add_argument("--starts", type=int, default=100, help="random designs to start with")
parser.add_argument("--candidates", type=int, default=1, help="of those, to train briefly")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--output", type=Path, default=Path("results"))
options = parser.parse_args()

ATOMS, WASHOUT, CARRIED = options.atoms, 30, options.architecture == "multi_step"
LIMITS = {"rabi": (0, 2), "detuning": (-3, 3), "scale": (-2, 2), "times": (0.5, 5)}
LIMITS |= {"rate": (0, 2)} if CARRIED else {}
MIN_SPACING = 0.8
SOLVER = rj.solvers.SplitStep(1e-3, precision="single")  # shot noise is above 2e-3
rng, key = np.random.default_rng(options.seed), jax.random.key(options.seed)
paper = paper_reservoir(ATOMS, solver=SOLVER)
# Where random designs are drawn, for training and for the search alike.
if options.task == "product":  # only interacting atoms can multiply three inputs
    ranges = LIMITS | {"spacing": (1, 1.4), "detuning": (-3, 1), "scale": (0.5, 2)}
elif CARRIED:
    ranges = LIMITS | {"spacing": (1, 4)}
else:  # a cubic is best imitated by lone atoms after more than one Rabi cycle
    ranges = {
        "spacing": (2, 4),
        "rabi": (1.6, 2),
        "times": (4, 5),
        "detuning": (-1, 1),
        "scale": (0, 1.5),
    }

if CARRIED:
    observables, shots = paper.observables, options.shots
elif options.task == "narma":  # nearly a sum of functions of one input each
    observables, shots = rj.paulis(ATOMS, "XZ", max_weight=1), options.shots
else:  # among all the features, a pair gets a quarter of the shots
    observables, shots = rj.paulis(ATOMS, "Z"), options.shots // 4
budget = rj.measurement.DerandomizedShadow(shots)


def series(samples):
    """Inputs, their windows, and the targets."""
    u = rng.uniform(-1, 1, WASHOUT + samples)
    past = rj.windows(u, 10 if CARRIED else ATOMS)
    targets = (
        rj.tasks.narma(u) if options.task == "narma" else rj.windows(u, 4)[:, [0, 2, 3]].prod(1)
    )
    return u if CARRIED else past, past, targets


def random_design():
    """From uniform arrays to ones whose atoms all differ, and from blockade to no interaction."""

    def log_uniform(name):
        low, high = ranges[name]
        return low * (high / low) ** rng.random()

    def per_atom(name):
        common, own = rng.uniform(*ranges[name]), rng.uniform(*ranges[name], ATOMS)
        return common + max(rng.uniform(-1, 1), 0) * (own - common)

    positions = np.asarray(rj.lattices.triangular())[:ATOMS] + rng.normal(0, 0.1, (ATOMS, 2))
    closest = np.max(rj.RydbergArray(positions).interactions()) ** (-1 / 6)
    positions *= MIN_SPACING / closest * log_uniform("spacing")
    # A multi-step reservoir has to forget, so it gets a decay of adjustable rate.
    jumps = [rj.noise.decay(2 * rng.random(ATOMS) * rng.random())] if CARRIED else []
    system = rj.RydbergArray(
        positions, rng.uniform(*ranges["rabi"]), per_atom("detuning"), jumps=jumps
    )
    scale = per_atom("scale") * rng.random()
    if options.task == "product":  # some inputs only distract
        scale *= rng.random(ATOMS) < 0.6
    encoding = rj.encodings.LocalDetuning(scale)
    return rj.Reservoir(system, encoding, log_uniform("times"), observables, solver=SOLVER)


def features_of(reservoir, inputs, measurement, key):
    found = getattr(rj, options.architecture)(reservoir, inputs, measurement=measurement, key=key)
    return found[0] if CARRIED else found


def held_out_error(features, targets, share):
    cut = len(targets) - round(share * (len(targets) - WASHOUT))
    readout = rj.fit_ridge(features[WASHOUT:cut], targets[WASHOUT:cut])
    return rj.metrics.nrmse(targets[cut:], readout.predict(features[cut:]))


inputs, _, targets = series(options.samples)
test_inputs, test_windows, test_targets = series(2 * options.samples)


@eqx.filter_jit
def validation_error(reservoir):
    features = features_of(reservoir, inputs, rj.measurement.Gaussian(budget), key)
    return held_out_error(features, targets, 0.4)


def try_one():
    design = random_design()
    return float(validation_error(design)), design


def train(design, steps):
    return rj.train(
        design,
        inputs,
        targets,
        ["positions", *LIMITS],
        architecture=getattr(rj, options.architecture),
        measurement=budget,
        key=key,
        limits=LIMITS,
        min_spacing=MIN_SPACING,
        steps=steps,
        washout=WASHOUT,
    )


began = time.perf_counter()
tried = sorted((try_one() for _ in range(options.starts)), key=lambda pair: pair[0])
searching, start = time.perf_counter(), tried[0][1]
if options.candidates > 1:  # the landscape has many local minima
    brief = [train(design, 20) for _, design in tried[: options.candidates]]
    start = min(brief, key=lambda result: result.history.min()).reservoir
trained = train(start, options.steps)
ended = time.perf_counter()
while time.perf_counter() - ended < ended - searching:  # the search goes on from the same starts
    tried.append(try_one())
print(f"Training took {ended - began:.0f} s, in which the search tried {len(tried)} designs.")


def as_tested(design):
    system = design.system.replace(jumps=[*design.system.jumps, *paper.system.jumps])
    return design.replace(system=system, observables=paper.observables)


shadow = rj.measurement.DerandomizedShadow(options.shots)
print(f"Test NRMSE of {options.task}, {ATOMS} atoms, {options.shots} real shots", flush=True)
cubic = PolynomialFeatures(3).fit_transform(test_windows)
print(f"  {'classical cubic fit':22}{held_out_error(cubic, test_targets, 0.25):.4f}")
for name, reservoir in {
    "trained": as_tested(trained.reservoir),
    "random search": as_tested(min(tried, key=lambda pair: pair[0])[1]),
    "paper": paper,
}.items():
    features = features_of(reservoir, test_inputs, shadow, jax.random.fold_in(key, 1))
    print(f"  {name:22}{held_out_error(features, test_targets, 0.25):.4f}", flush=True)
    readout = rj.fit_ridge(features[WASHOUT:], test_targets[WASHOUT:])
    rj.save(
        options.output / f"{options.architecture} {options.task} {name}.npz", reservoir, readout
    )
