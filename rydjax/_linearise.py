"""Give a loop of traced length a reverse mode of its own, without giving up forward mode.

`jax.custom_vjp` would rule forward mode out. Here the derivative is a linear primitive instead:
evaluating it differentiates the loop forwards, and transposing it calls the backward function.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.interpreters import ad
from jaxtyping import Array, PyTree

Forward = Callable[[PyTree], Array]
Backward = Callable[[PyTree, PyTree, Array, Array], PyTree]
"""(varied inputs, other inputs, output, its cotangent) -> cotangents of the varied inputs.

The two trees of inputs are as from `equinox.partition`.
"""


KEEP_MARKED = jax.checkpoint_policies.save_only_these_names("costly")
"""The policy of keeping for the backward pass only what was `worth_keeping`."""


def worth_keeping(values: PyTree) -> PyTree:
    return jax.tree.map(partial(checkpoint_name, name="costly"), values)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def refuse_gradients(tree: PyTree, reason: str) -> PyTree:
    """Mark what something discrete is drawn from."""
    return tree


@refuse_gradients.defjvp
def _explain_refusal(reason: str, primals: tuple, tangents: tuple) -> Any:
    raise ValueError(reason)


class _Rule(NamedTuple):
    forward: Forward
    backward: Backward
    structure: Any
    varied: tuple[bool, ...]

    def split(self, operands: tuple) -> tuple[PyTree, PyTree, Array, tuple]:
        """The varied inputs, the others, the output, and the tangents of the varied inputs."""
        size = len(self.varied)
        inputs, marks = map(self.structure.unflatten, (operands[:size], self.varied))
        return *eqx.partition(inputs, marks), operands[size], operands[size + 1 :]


def call_with_adjoint(forward: Forward, backward: Backward, inputs: PyTree) -> Array:
    """`forward(inputs)`. Neither function may capture traced values."""
    leaves, structure = jax.tree.flatten(inputs)

    @jax.custom_jvp
    def call(*leaves: Array) -> Array:
        return forward(jax.tree.unflatten(structure, leaves))

    @partial(call.defjvp, symbolic_zeros=True)
    def _(leaves: tuple, tangents: tuple) -> tuple[Array, Array]:
        varied = tuple(isinstance(t, jax.Array) and t.dtype.kind == "f" for t in tangents)
        rule, output = _Rule(forward, backward, structure, varied), worth_keeping(call(*leaves))
        given = (tangent for tangent, is_varied in zip(tangents, varied, strict=True) if is_varied)
        return output, _derivative.bind(*leaves, output, *given, rule=rule)[0]

    return call(*map(jnp.asarray, leaves))


def _push_forward(*operands: Array, rule: _Rule) -> list[Array]:
    varied, fixed, _, tangents = rule.split(operands)
    direction = jax.tree.unflatten(jax.tree.structure(varied), tangents)
    return [jax.jvp(lambda x: rule.forward(eqx.combine(x, fixed)), (varied,), (direction,))[1]]


def _shape(*operands: Any, rule: _Rule) -> list[Any]:
    return [operands[len(rule.varied)]]


def _differentiate(operands: tuple, tangents: tuple, *, rule: _Rule) -> tuple[Any, Any]:
    dense = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(partial(_push_forward, rule=rule), tuple(operands), dense)


def _pull_back(cotangents: list, *operands: Any, rule: _Rule) -> list[Any]:
    varied, fixed, output, tangents = rule.split(operands)
    if not isinstance(cotangents[0], jax.Array):  # a symbolic zero
        return [None] * len(operands)
    pulled = jax.tree.leaves(rule.backward(varied, fixed, output, cotangents[0]))
    wanted = map(ad.is_undefined_primal, tangents)
    return [None] * (len(rule.varied) + 1) + [
        cotangent if is_wanted else None
        for cotangent, is_wanted in zip(pulled, wanted, strict=True)
    ]


_derivative = eqxi.create_vprim("derivative", _push_forward, _shape, _differentiate, _pull_back)
