"""Save a reservoir with its readout, and load them again. Nothing is pickled.

A file is a NumPy archive. Its entry "model" is JSON that gives the format and, for each object, the
name of its class and the arguments to build it with. Arrays are the archive's other entries.
"""

import dataclasses
import json
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from rydjax import _checks, solvers
from rydjax.learning import denoising
from rydjax.learning._ridge import Classifier, Readout
from rydjax.physics import waveforms
from rydjax.physics.noise import Jump
from rydjax.physics.rydberg import RydbergArray
from rydjax.reservoirs import encodings
from rydjax.reservoirs._reservoir import Reservoir

FORMAT = 1

# These names, and the names of the classes' fields, are part of the format.
_CLASSES: dict[str, Any] = {
    "ClassicalSpins": solvers.ClassicalSpins,
    "Classifier": Classifier,
    "Combination": waveforms.Combination,
    "Diagonalisation": solvers.Diagonalisation,
    "Dynamiqs": solvers.Dynamiqs,
    "Eigentasks": denoising.Eigentasks,
    "Function": waveforms.Function,
    "GlobalDetuning": encodings.GlobalDetuning,
    "Jump": Jump,
    "LocalDetuning": encodings.LocalDetuning,
    "PiecewiseConstant": waveforms.PiecewiseConstant,
    "PiecewiseLinear": waveforms.PiecewiseLinear,
    "Projection": denoising.Projection,
    "Readout": Readout,
    "Reservoir": Reservoir,
    "RydbergArray": RydbergArray,
    "Spacing": encodings.Spacing,
    "SplitStep": solvers.SplitStep,
    "Trajectories": solvers.Trajectories,
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}


def save(path: str | os.PathLike, reservoir: Reservoir, readout: Any = None) -> None:
    """Write a reservoir and its readout to one file, which appears whole or not at all.

    Args:
        path: The file, by custom ending in ".npz". An existing one is replaced.
        reservoir: Code of your own in it, such as an encoding, is not stored: only its name and
            its arrays are. Give it to `load` again.
        readout: A readout or a classifier, or a tuple such as (projection, readout).
    """
    _checks.instance(reservoir, Reservoir, "reservoir")
    for part in readout if isinstance(readout, tuple) else [readout]:
        if not isinstance(part, Readout | Classifier | denoising.Projection | None):
            raise ValueError(f"`readout` must be one that rydjax fitted, got {part!r:.80}.")
    arrays: dict[str, Any] = {}
    model = json.dumps({"format": FORMAT, "content": _describe((reservoir, readout), arrays, {})})

    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder, "draft")).open("wb") as file:
            np.savez(file, model=model, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def load(path: str | os.PathLike, custom: Iterable[Any] = ()) -> tuple[Reservoir, Any]:
    """Read what `save` wrote. Returns the reservoir and the readout.

    Args:
        path: The file.
        custom: The functions and objects of your own that the reservoir holds. They are matched
            by name, and an object's arrays are replaced by the saved ones.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                intact = archive.testzip() is None
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
            model = json.loads(arrays["model"].item())
            if model["format"] <= FORMAT and intact:
                given = [custom] if callable(custom) else custom
                return _build(model["content"], arrays, {_name_of(x): x for x in given})
        except _NeedsCode:
            raise
        except Exception as error:
            raise ValueError(f"{path} is damaged, or is not a saved reservoir: {error}") from error
    if not intact:
        raise ValueError(f"{path} is damaged: a checksum does not match.")
    raise ValueError(
        f"{path} has format {model['format']}, but this rydjax reads formats up to {FORMAT}. "
        "Upgrade rydjax."
    )


class _NeedsCode(ValueError):
    """The file is sound, but `custom` lacks something."""


def _describe(value: Any, arrays: dict[str, Any], custom: dict[str, Any]) -> Any:
    """JSON for a value. Its arrays are added to `arrays`, and its user's code to `custom`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is bytes:
        return {"bytes": value.hex()}
    if isinstance(value, waveforms.ArraysOf):
        value = value.func
    if hasattr(value, "to_jax"):  # a constant operator of dynamiqs
        value = value.to_jax()
    if eqx.is_array(value):
        arrays[name := f"array{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    if type(value) is tuple:
        return [_describe(item, arrays, custom) for item in value]
    if type(value) in _NAMES:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        described = {name: _describe(field, arrays, custom) for name, field in fields.items()}
        return {"class": _NAMES[type(value)], "arguments": described}

    if not callable(value) and not isinstance(value, eqx.Module):
        raise ValueError(f"A {type(value).__name__} cannot be saved, got {value!r:.80}.")
    name, structure = _name_of(value), jax.tree.structure(value)
    if custom.setdefault(name, structure) != structure:
        raise ValueError(
            f"`reservoir` must not hold two different functions or objects called {name!r}, "
            "since `load` tells them apart by name. Define each with a name of its own."
        )
    numbers = jax.tree.leaves(eqx.filter(value, eqx.is_array_like))
    return {"custom": name, "leaves": _describe(tuple(numbers), arrays, custom)}


def _build(node: Any, arrays: dict[str, np.ndarray], custom: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return tuple(_build(item, arrays, custom) for item in node)
    if not isinstance(node, dict):
        return node
    if "bytes" in node:
        return bytes.fromhex(node["bytes"])
    if "array" in node:
        return jnp.asarray(arrays[node["array"]])
    if "class" in node:
        arguments = {name: _build(x, arrays, custom) for name, x in node["arguments"].items()}
        if node["class"] == "Function":
            function, parameters, knots = arguments.values()
            return waveforms.Function(function, *parameters, knots=knots)
        return _CLASSES[node["class"]](**arguments)

    name, saved = node["custom"], _build(node["leaves"], arrays, custom)
    numbers, rest = eqx.partition(custom.get(name), eqx.is_array_like)
    if name not in custom or list(map(np.shape, jax.tree.leaves(numbers))) != [
        *map(np.shape, saved)
    ]:
        raise _NeedsCode(
            f"`custom` must hold the {name!r} that this reservoir was saved with, with arrays of "
            f"the same shapes, since a file stores no code. Got {sorted(custom)}."
        )
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(numbers), saved), rest)


def _name_of(value: Any) -> str:
    """A partial application is named with those of its arguments that are not saved as leaves."""
    bound = ""
    while hasattr(value, "func"):
        if not isinstance(value, jax.tree_util.Partial):
            bound += f" with {value.args} and {value.keywords}"
        value = value.func
    return getattr(value, "__name__", type(value).__name__) + bound
