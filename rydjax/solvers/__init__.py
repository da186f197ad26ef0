"""Solvers of the Schrödinger and Lindblad equations."""

from rydjax.solvers._classical import ClassicalSpins
from rydjax.solvers._diagonalisation import Diagonalisation
from rydjax.solvers._dynamiqs import Dynamiqs, to_dynamiqs
from rydjax.solvers._interface import Solver
from rydjax.solvers._split_step import SplitStep
from rydjax.solvers._trajectories import Trajectories

__all__ = [
    "ClassicalSpins",
    "Diagonalisation",
    "Dynamiqs",
    "Solver",
    "SplitStep",
    "Trajectories",
    "to_dynamiqs",
]
