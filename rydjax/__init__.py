"""A fast, differentiable simulator for quantum reservoir computing on Rydberg atom arrays.

Importing rydjax switches on JAX's 64-bit mode. That is its only global effect.
"""

import sys

import jax

from rydjax import measurement, solvers
from rydjax.learning import baselines, denoising, metrics, tasks
from rydjax.learning._capacity import Capacity, ipc, memory_capacity
from rydjax.learning._ridge import Classifier, Readout, fit_classifier, fit_ridge
from rydjax.learning._training import Training, train
from rydjax.measurement._expect import expect
from rydjax.physics import lab, lattices, noise, spins, states, waveforms
from rydjax.physics.noise import Jump
from rydjax.physics.pauli import paulis
from rydjax.physics.rydberg import RydbergArray
from rydjax.reservoirs import encodings
from rydjax.reservoirs._forecast import forecast
from rydjax.reservoirs._multi_step import multi_step
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs._single_step import single_step
from rydjax.reservoirs._windows import windows
from rydjax.solvers._evolve import evolve
from rydjax.studies import diagnostics, plot, qelm
from rydjax.studies._grid import Grid
from rydjax.studies._models import load, save
from rydjax.studies._sweep import sweep

jax.config.update("jax_enable_x64", True)

# Let `from rydjax.lattices import chain` work wherever `rydjax.lattices.chain` does.
for _module in (
    baselines,
    denoising,
    diagnostics,
    encodings,
    lab,
    lattices,
    metrics,
    noise,
    plot,
    qelm,
    spins,
    states,
    tasks,
    waveforms,
):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module

__version__ = "0.3.0"

__all__ = [
    "Capacity",
    "Classifier",
    "Grid",
    "Jump",
    "Readout",
    "Reservoir",
    "RydbergArray",
    "Training",
    "baselines",
    "denoising",
    "diagnostics",
    "encodings",
    "evolve",
    "expect",
    "fit_classifier",
    "fit_ridge",
    "forecast",
    "ipc",
    "lab",
    "lattices",
    "load",
    "measurement",
    "memory_capacity",
    "metrics",
    "multi_step",
    "noise",
    "paulis",
    "plot",
    "qelm",
    "save",
    "single_step",
    "solvers",
    "spins",
    "states",
    "sweep",
    "tasks",
    "train",
    "waveforms",
    "windows",
]
