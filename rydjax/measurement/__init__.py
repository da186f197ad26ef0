"""From states to numbers: exact values, or estimates from a finite number of shots."""

from rydjax._estimates import Estimate, Record
from rydjax.measurement._gaussian import Gaussian
from rydjax.measurement._interface import Measurement
from rydjax.measurement._protocols import DerandomizedShadow, FixedBases, RandomShadow

__all__ = [
    "DerandomizedShadow",
    "Estimate",
    "FixedBases",
    "Gaussian",
    "Measurement",
    "RandomShadow",
    "Record",
]
