"""Turn what users pass into arrays, and refuse what is wrong with a clear message."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jaxtyping import Array

Numeric: TypeAlias = Any
"""A number, a nested list, or a NumPy, JAX or pandas array."""

Module = TypeVar("Module", bound=eqx.Module)


def is_traced(tree: Any) -> bool:
    """Whether any leaf belongs to a JAX transformation, so that its value cannot be read."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def known(value: Any) -> np.ndarray | None:
    """The value, unless it is yet to be computed. Under `grad` alone, it can still be read."""
    value = value.to_concrete_value() if isinstance(value, Tracer) else value
    return None if value is None else np.asarray(value)


def as_array(value: Any, name: str, dtype: type = float) -> Array:
    """Convert numbers, lists, NumPy arrays or pandas objects to double precision."""
    if not jax.config.read("jax_enable_x64"):
        raise ValueError(
            "rydjax needs JAX's 64-bit mode, which has been switched off since its import. Call "
            "jax.config.update('jax_enable_x64', True); for single precision, pass "
            "solver=rj.solvers.SplitStep(precision='single')."
        )
    if isinstance(value, jax.Array) and value.dtype == dtype and not value.weak_type:
        return value  # the same object, so that callers can tell what an encoding left alone
    try:
        if not isinstance(value, jax.Array):
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        letter = getattr(value.dtype, "kind", "U")  # a random key has none
        if letter in "USMm" or (dtype is float and letter == "c"):
            raise TypeError(f"got dtype {value.dtype}")
        with jax.ensure_compile_time_eval():  # constants stay readable inside jit
            if isinstance(value, np.ndarray):
                return jnp.asarray(value.astype(dtype))
            return lax.convert_element_type(value, np.dtype(dtype))
    except (TypeError, ValueError) as error:
        kind = "real" if dtype is float else "complex"
        raise ValueError(f"`{name}` must be an array of {kind} numbers: {error}") from None


def unless(failed: Any, value: Any, message: str) -> Any:
    """Return `value`, or fail with the message: now, or when the program runs if it is traced."""
    if known(failed) is None:
        return eqx.error_if(value, failed, message)
    if failed:
        raise ValueError(message)
    return value


def reason_of(error: Exception) -> str | None:
    """The message of a check that failed in a compiled program, without the stack around it."""
    found = re.search(r"EquinoxRuntimeError: (.*)", str(error))
    return found and found[1]


def require(value: Any, holds: Callable[[Any], Any], name: str, expected: str) -> Any:
    """Return `value` if the elementwise test `holds` everywhere.

    A concrete value fails with a ValueError at once; a traced one fails when the program runs.
    """
    message = f"`{name}` must be {expected}"
    if (entries := known(value)) is None:
        return eqx.error_if(value, ~jnp.all(holds(value)), message + ".")
    if not np.all(passed := holds(entries)):
        index = tuple(np.argwhere(~passed)[0].tolist())
        place = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{message}, got {entries[index]}{place}.")
    return value


def finite(value: Array, name: str) -> Array:
    return require(value, lambda x: abs(x) < np.inf, name, "finite")


def non_negative(value: Array, name: str) -> Array:
    return require(value, lambda x: (x >= 0) & (x < np.inf), name, "finite and not negative")


def positive(value: Array, name: str) -> Array:
    return require(value, lambda x: (x > 0) & (x < np.inf), name, "finite and positive")


def scalar(value: Any, name: str) -> Array:
    value = as_array(value, name)
    if value.ndim:
        raise ValueError(f"`{name}` must be one number, got shape {value.shape}.")
    return value


def vector(value: Any, name: str) -> Array:
    """A non-empty vector; a column counts as one."""
    value = as_array(value, name)
    if value.ndim == 2 and value.shape[1] == 1:
        with jax.ensure_compile_time_eval():
            value = value[:, 0]
    if value.ndim != 1 or not value.size:
        raise ValueError(f"`{name}` must be a non-empty vector, got shape {value.shape}.")
    return value


def scalar_or_vector(value: Any, name: str) -> Array:
    value = as_array(value, name)
    return vector(value, name) if value.ndim else value


def per_atom(value: Any, name: str) -> Array:
    """One number, which may come as a row of a column vector does, or a vector."""
    value = scalar_or_vector(value, name)
    with jax.ensure_compile_time_eval():
        return value[0] if value.shape == (1,) else value


def table(value: Any, name: str) -> Array:
    """Finite values with one row per sample: a vector or a matrix."""
    value = as_array(value, name)
    if value.ndim not in (1, 2) or not value.size:
        raise ValueError(
            f"`{name}` must have shape (samples,) or (samples, columns) and not be empty, "
            f"got shape {value.shape}."
        )
    return finite(value, name)


def count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, got {value!r}.")
    return int(value)


def instance(value: Any, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"`{name}` must be a {kind.__name__}, got {value!r:.80}.")


def random_key(key: Any, rows: tuple[int, ...] = ()) -> Array:
    """One JAX random key, or one for each of `rows`; typed or in the older raw form."""
    if getattr(key, "dtype", None) == np.uint32 and key.shape[-1:] == (2,):
        key = jax.random.wrap_key_data(key)
    if not (isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise ValueError(f"`key` must be a JAX random key like jax.random.key(0), got {key!r:.80}.")
    if key.shape not in [(), rows]:
        per_row = f" or have shape {rows}, with one per row" if rows else ""
        raise ValueError(f"`key` must be one key{per_row}, got shape {key.shape}.")
    return key


def row_keys(key: Any, rows: tuple[int, ...], user: str) -> Array:
    """Raw key data for each row: `fold_in(key, i)` for row i, unless there is a key per row."""
    if key is None:
        raise ValueError(
            f"`key` is needed, since {user} draws random numbers; got None. "
            "Pass key=jax.random.key(0), for example."
        )
    key = random_key(key, rows)
    if (kind := jax.random.key_impl(key)) != "threefry2x32":
        # The others draw differently under vmap, so chunks would change the noise.
        raise ValueError(f"`key` must be of JAX's default kind, threefry2x32, got {kind}.")
    if key.shape != rows:
        indices = jnp.arange(int(np.prod(rows)))
        key = jax.vmap(jax.random.fold_in, (None, 0))(key, indices).reshape(rows)
    return jax.random.key_data(key)


def sites(values: Any, name: str, atoms: int | None = None) -> tuple[int, ...]:
    """Distinct atom indices, below `atoms` if that is known."""
    listed = list(values) if isinstance(values, Iterable) else [values]
    indices = tuple(count(np.asarray(site).item(), name, least=0) for site in listed)
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"`{name}` must name one or more atoms, each once, got {list(indices)}.")
    if atoms is not None and max(indices) >= atoms:
        raise ValueError(f"`{name}` must name atoms from 0 to {atoms - 1}, got {max(indices)}.")
    return indices


def labels(value: Any, name: str) -> Array | np.ndarray:
    """A vector of numbers or strings; a column counts as one."""
    value = value if is_traced(value) else np.asarray(value)
    value = value[:, 0] if value.ndim == 2 and value.shape[1] == 1 else value
    if value.ndim != 1 or not value.size:
        raise ValueError(f"`{name}` must be a non-empty vector, got shape {value.shape}.")
    return require(value, lambda x: x == x, name, "free of missing values")


def with_leaves(module: Module, values: Any) -> Module:
    """The module with the leaves of `values` for its own, in order and without any check."""
    return jax.tree.unflatten(jax.tree.structure(module), jax.tree.leaves(values))


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a plain function static structure, so that `jax.jit` takes the module that holds it."""
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def replaced(module: Module, changes: dict[str, Any]) -> Module:
    """Build a module again from its fields, with some of them changed."""
    names = [field.name for field in dataclasses.fields(module)]
    if unknown := sorted(changes.keys() - names):
        raise ValueError(f"A {type(module).__name__} has the fields {names}, got {unknown}.")
    return dataclasses.replace(module, **changes)
