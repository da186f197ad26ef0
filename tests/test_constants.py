"""XLA folds what a compiled function captures, and jax 0.7.2 folds some batched lookups wrongly."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from reference import paper_array

import rydjax as rj
from rydjax.measurement import Gaussian, RandomShadow

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
KETS = np.array([reference.random_state(RNG, 2) for _ in range(3)])
MIXED = np.array([reference.random_state(RNG, 2, rank=2) for _ in range(3)])
U = RNG.uniform(-1, 1, 80)
RESERVOIR = rj.Reservoir(paper_array(2), rj.encodings.LocalDetuning(1), 1.0, ["XY", "ZI", "YY"])
STACK = np.asarray(RESERVOIR.system.positions) + RNG.normal(0, 0.1, (3, 2, 2))


def expect_each(states, measurement=None):
    return jax.vmap(
        lambda s: rj.expect(RESERVOIR.observables, s, measurement=measurement, key=KEY)
    )(states)


CALLS = {
    "expect": lambda kets, mixed, u: (expect_each(kets), expect_each(mixed)),
    "shots": lambda kets, mixed, u: (
        expect_each(kets, RandomShadow(9)),
        expect_each(mixed, RandomShadow(9)),
    ),
    "gaussian": lambda kets, mixed, u: expect_each(
        mixed, Gaussian(RandomShadow(9, readout_error=0.1))
    ),
    "evolve": lambda kets, mixed, u: jax.vmap(lambda s: rj.evolve(RESERVOIR.system, 1, s))(mixed),
    "inject": lambda kets, mixed, u: jax.vmap(lambda s: rj.states.inject(s, [2, 0], 3))(kets),
    "single_step": lambda kets, mixed, u: rj.single_step(RESERVOIR, u[:2], mixed, positions=STACK),
    "multi_step": lambda kets, mixed, u: rj.multi_step(RESERVOIR, u[:2], kets, positions=STACK),
    "ipc": lambda kets, mixed, u: rj.ipc(rj.windows(u, 3) ** 3, u, 5, limits={1: 5, 3: 4}).by_delay,
    "ridge": lambda kets, mixed, u: rj.fit_ridge(rj.windows(u, 3), u**2).weights,
    "filter": lambda kets, mixed, u: jax.vmap(lambda x: rj.denoising.causal_filter(x, 3))(
        u.reshape(4, -1)
    ),
    "otoc": lambda kets, mixed, u: jax.vmap(lambda h: rj.diagnostics.otoc(h, 9, probes="IX"))(
        mixed
    ),
}


@pytest.mark.core
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_captured_arrays_give_the_same_results_as_arguments(call):
    captured, passed = jax.jit(lambda: call(KETS, MIXED, U))(), jax.jit(call)(KETS, MIXED, U)
    for pair in zip(jax.tree.leaves(captured), jax.tree.leaves(passed), strict=True):
        assert_allclose(*pair, atol=1e-11)
