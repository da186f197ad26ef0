"""Solvers of the Schrödinger and Lindblad equations."""

from rydjax.solvers._diagonalisation import Diagonalisation
from rydjax.solvers._dynamiqs import Dynamiqs, to_dynamiqs
from rydjax.solvers._interface import Solver
from rydjax.solvers._split_step import SplitStep

__all__ = ["Diagonalisation", "Dynamiqs", "Solver", "SplitStep", "to_dynamiqs"]
