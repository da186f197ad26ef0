"""A single-step reservoir as a scikit-learn transformer.

Import this module by name: `import rydjax` leaves it out, since scikit-learn is slow to import.
"""

from collections import Counter
from hashlib import blake2b
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from rydjax import _checks
from rydjax._checks import Numeric
from rydjax.measurement import Measurement
from rydjax.physics import lattices, pauli
from rydjax.physics.rydberg import RydbergArray
from rydjax.reservoirs._architectures import as_single_measurement, features_of
from rydjax.reservoirs._reservoir import Reservoir
from rydjax.reservoirs.encodings import LocalDetuning


class ReservoirTransformer(TransformerMixin, BaseEstimator):
    """Turns each row into the features of `rj.single_step`.

    Args:
        reservoir: What to run. The default is a closed chain with an atom for each column, the
            columns as detunings, and all Z and ZZ at times 2, 4 and 6; it suits inputs within ±1.
        rabi: Replaces the array's, so that a grid search can vary it. So do the next three.
        detuning: Replaces the array's.
        scale: Replaces the encoding's.
        times: Replaces the reservoir's.
        measurement: A protocol from `rj.measurement`; the default is exact.
        random_state: Seeds the shots. A row's noise follows from the seed and the row's values, so
            training and test rows never share noise, and the order of the rows does not matter.

    Attributes:
        reservoir_: The reservoir with the replacements made.
    """

    def __init__(
        self,
        reservoir: Reservoir | None = None,
        *,
        rabi: Numeric | None = None,
        detuning: Numeric | None = None,
        scale: Numeric | None = None,
        times: Numeric | None = None,
        measurement: Measurement | None = None,
        random_state: Any = 0,
    ) -> None:
        self.reservoir = reservoir
        self.rabi = rabi
        self.detuning = detuning
        self.scale = scale
        self.times = times
        self.measurement = measurement
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> "ReservoirTransformer":
        """Build the reservoir and draw the seed. Nothing is learnt from the values."""
        rows: Any = validate_data(self, X, dtype=np.float64)
        reservoir = _chain(rows.shape[1]) if self.reservoir is None else self.reservoir
        _checks.instance(reservoir, Reservoir, "reservoir")
        encoding = reservoir.encoding
        if self.scale is not None:
            if not isinstance(encoding, eqx.Module) or not hasattr(encoding, "scale"):
                raise ValueError(f"`scale` needs an encoding that has one, got {encoding!r:.80}.")
            encoding = _checks.replaced(encoding, {"scale": self.scale})
        fields = {"rabi": self.rabi, "detuning": self.detuning}
        system = reservoir.system.replace(**{k: v for k, v in fields.items() if v is not None})
        times = reservoir.times if self.times is None else self.times
        reservoir = reservoir.replace(system=system, encoding=encoding, times=times)
        reservoir.encoding(system, jnp.asarray(rows[0]))  # refuses too many columns
        as_single_measurement(self.measurement, reservoir)
        self.reservoir_ = reservoir
        self.seed_ = int(check_random_state(self.random_state).randint(2**31))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The features, with shape (samples, features)."""
        check_is_fitted(self)
        rows: Any = validate_data(self, X, dtype=np.float64, reset=False)
        keys = _row_keys(self.seed_, rows)
        return np.array(features_of(self.reservoir_, rows, False, self.measurement, keys))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names like "Z0 Z1 at 2"."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        strings = [
            " ".join(f"{letter}{site}" for site, letter in enumerate(string) if letter != "I")
            for string in self.reservoir_.observables
        ]
        times = np.ravel(self.reservoir_.times)
        return np.array([f"{string} at {time:g}" for time in times for string in strings], object)


def _chain(atoms: int) -> Reservoir:
    system = RydbergArray(lattices.chain(atoms))
    return Reservoir(system, LocalDetuning(1.0), [2.0, 4.0, 6.0], pauli.paulis(atoms, "Z"))


def _row_keys(seed: int, rows: np.ndarray) -> jax.Array:
    """A key for each row's values, and for how often they have come before."""
    seen, words = Counter(), []
    for row in map(np.ndarray.tobytes, rows):
        seen[row] += 1
        words.append(blake2b(f"{seed} {seen[row]} ".encode() + row, digest_size=8).digest())
    return jax.random.wrap_key_data(jnp.frombuffer(b"".join(words), np.uint32).reshape(-1, 2))
