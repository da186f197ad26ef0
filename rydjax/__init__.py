"""A fast, differentiable simulator for quantum reservoir computing on Rydberg atom arrays.

Importing rydjax switches on JAX's 64-bit mode. That is its only global effect.
"""

import sys

import jax

from rydjax import measurement, solvers
from rydjax.learning import metrics, tasks
from rydjax.learning._ridge import Classifier, Readout, fit_classifier, fit_ridge
from rydjax.measurement._expect import expect
from rydjax.physics import lattices, noise, states
from rydjax.physics.noise import Jump
from rydjax.physics.pauli import paulis
from rydjax.physics.rydberg import RydbergArray
from rydjax.reservoirs import encodings
from rydjax.reservoirs._multi_step import multi_step
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs._single_step import single_step
from rydjax.reservoirs._windows import windows
from rydjax.solvers._evolve import evolve

jax.config.update("jax_enable_x64", True)

# Let `from rydjax.lattices import chain` work wherever `rydjax.lattices.chain` does.
for _module in (encodings, lattices, metrics, noise, states, tasks):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module

__version__ = "0.1.0"

__all__ = [
    "Classifier",
    "Jump",
    "Readout",
    "Reservoir",
    "RydbergArray",
    "encodings",
    "evolve",
    "expect",
    "fit_classifier",
    "fit_ridge",
    "lattices",
    "measurement",
    "metrics",
    "multi_step",
    "noise",
    "paulis",
    "single_step",
    "solvers",
    "states",
    "tasks",
    "windows",
]
