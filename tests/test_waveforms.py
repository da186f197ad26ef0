"""Fields that change in time, against QuTiP and closed forms."""

from functools import lru_cache
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import qutip
import reference
import scipy.integrate
from numpy.testing import assert_allclose
from reference import differences, paper_array, pauli_error
from rydjax.waveforms import Function, PiecewiseConstant, PiecewiseLinear

import rydjax as rj


def qutip_states(static, fields, edges, times):
    """`fields(t)` gives the Rabi frequencies, detunings and phases, smooth between the edges."""
    atoms = static.n_atoms
    hamiltonian, channels = reference.operators(static.replace(rabi=0, detuning=0))

    @lru_cache(maxsize=1)
    def coefficients(time):
        rabi, detuning, phase = (np.broadcast_to(value, atoms) for value in fields(time))
        return np.array([rabi / 2 * np.cos(phase), rabi / 2 * np.sin(phase), detuning])

    def sparse(matrix):
        return qutip.Qobj(matrix).to("csr")

    def term(kind, atom):
        matrix = [reference.PAULI["X"], reference.PAULI["Y"], np.diag([0, 1])][kind]
        return [
            sparse(reference.on_atom(matrix, atom, atoms)),
            lambda t: coefficients(t)[kind, atom],
        ]

    terms = [sparse(hamiltonian), *(term(*index) for index in np.ndindex(3, atoms))]
    stops = np.union1d(edges, times)
    jumps = [sparse(np.sqrt(rate) * operator) for rate, operator in channels]
    options = {"method": "vern9", "rtol": 1e-11, "atol": 1e-12, "nsteps": 10**6}
    states = qutip.mesolve(terms, qutip.fock_dm(2**atoms, 0), stops, jumps, options=options).states
    return [states[i].full() for i in np.searchsorted(stops, times)]


def interpolate(knots, values, time):
    return np.array([np.interp(time, knots, column) for column in np.transpose(values)])


@pytest.mark.parametrize(("atoms", "noise"), [(2, "general"), (3, "none"), (5, "covariant")])
def test_random_ramps_of_all_three_fields(atoms, noise):
    rng = np.random.default_rng(atoms)
    for _ in range(4):
        static = reference.random_case(rng, atoms, noise).system
        duration = rng.uniform(0.5, 3)
        ramps = [
            (np.r_[0, np.sort(rng.uniform(0, 4, 2)), 4], rng.uniform(-size, size, (4, width)))
            for size, width in [(3, 1), (8, atoms), (np.pi, atoms)]
        ]
        system = rj.RydbergArray(
            static.positions, *(PiecewiseLinear(*ramp) for ramp in ramps), jumps=static.jumps
        )
        times, edges = [duration / 3, duration], np.concatenate([knots for knots, _ in ramps])
        exact = qutip_states(
            static,
            lambda t, r=ramps: [interpolate(*x, t) for x in r],
            edges[edges < duration],
            times,
        )
        assert max(map(pauli_error, rj.evolve(system, times), exact)) < 1e-5


@pytest.mark.parametrize(
    "solver", [rj.solvers.SplitStep(1e-8), rj.solvers.Dynamiqs(1e-7)], ids=["split", "dynamiqs"]
)
def test_smooth_functions_and_their_combinations_at_many_times(solver):
    static, weights, times = paper_array(2, rate=20), np.array([1, -0.5]), np.linspace(0, 3, 13)
    ramp = PiecewiseLinear([0, 1, 3], [0, 2, 1])
    system = static.replace(
        rabi=lambda t: 2 * jnp.sin(t) ** 2,
        detuning=weights * ramp * Function(lambda t, w: jnp.cos(w * t), 3.0) - 0.5,
        phase=1 - ramp / 2,
    )

    def fields(t):
        ramp = np.interp(t, [0, 1, 3], [0, 2, 1])
        return 2 * np.sin(t) ** 2, weights * ramp * np.cos(3 * t) - 0.5, 1 - ramp / 2

    with jax.numpy_rank_promotion("allow"):
        found = rj.evolve(system, times, solver=solver)
    exact = qutip_states(static, fields, [0], times)
    assert max(map(pauli_error, found, exact)) < solver.tolerance


@pytest.mark.core
def test_pulses_far_apart_are_not_stepped_over():
    def gaussians(t):
        return np.sqrt(np.pi) / 2 * (jnp.exp(-((t - 10) ** 2)) + jnp.exp(-((t - 160) ** 2)))

    squares = PiecewiseConstant([0, 1, 51, 52, 200], [np.pi / 2, 0, np.pi / 2, 0])
    for rabi in (squares, gaussians):
        z = rj.evolve(rj.RydbergArray([0], rabi), 200, observables="Z0")
        assert z == pytest.approx(-1, abs=1e-5)


def test_outputs_on_the_edges():
    edges = [0, 3, 6, 9]
    atom = rj.RydbergArray([0], PiecewiseConstant(edges, [2, 2, 2]))
    assert_allclose(
        rj.evolve(atom, edges, observables="Z0"), np.cos(2 * np.array(edges)), atol=1e-5
    )


def test_a_function_may_jump_only_at_its_knots():
    def switch(t):
        return jnp.where(t <= 1.3, 1.0, 0.25)

    atom = rj.RydbergArray([0], Function(switch, knots=[1.3]))
    assert rj.evolve(atom, 2.3, observables="Z0") == pytest.approx(np.cos(1.55), abs=1e-5)
    for rough in (switch, lambda t: abs(t - 1), lambda t: jnp.sqrt(1 - t)):
        with pytest.raises(ValueError, match="finite and smooth"):
            rj.evolve(atom.replace(rabi=rough), 2.3)


def test_gradients_of_values_knots_and_duration_where_knots_coincide():
    def pieces(p):
        return [p[0], p[1]], [0.4, -0.7], p[2], p[3], p[4]

    def value(p):
        rabi, detuning, first, second, end = pieces(p)
        system = paper_array(2, rate=30).replace(
            rabi=PiecewiseConstant([0, first, 9], rabi),
            detuning=PiecewiseConstant([0, second, 9], detuning),
            phase=lambda t: p[5] + 0 * t,
        )
        return rj.evolve(system, jnp.array([1.0, end]), observables="XZ")[-1]

    def exact(p):
        (rabi, detuning, first, second, end), state = pieces(p), None
        edges = [0, *sorted([first, second]), end]
        for begin, stop in pairwise(edges):
            fields = {"rabi": rabi[int(begin >= first)], "detuning": detuning[int(begin >= second)]}
            system = paper_array(2, rate=30).replace(phase=p[5], **fields)
            state = reference.evolve(system, stop - begin, state)
        return reference.expect(["XZ"], state)[0]

    point = np.array([1.0, 2.0, 1.0, 1.0, 2.5, 0.3])
    assert_allclose(jax.jit(jax.grad(value))(point), differences(exact, point, 1e-5), atol=1e-4)


@pytest.mark.parametrize("carried", [False, True], ids=["single_step", "multi_step"])
def test_reservoirs_restart_the_clock_and_probe_several_times(carried):
    system = paper_array(2).replace(detuning=PiecewiseLinear([0, 0.7, 2], [-2, 1, 0]))
    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(1), [0.5, 2], ["XZ", "ZI"])
    inputs, state, expected = np.array([[0.3, -2.0], [4.0, 1.0]]), None, []
    for x in inputs:
        states = rj.evolve(system.replace(detuning=system.detuning + x), [0.5, 2], state)
        expected.append(np.ravel([reference.expect(["XZ", "ZI"], s) for s in states]))
        state = states[-1] if carried else None
    found = rj.multi_step(reservoir, inputs)[0] if carried else rj.single_step(reservoir, inputs)
    assert_allclose(found, expected, atol=2e-5)


def test_new_values_do_not_recompile(compilations):
    def wave(t, height):
        return height * jnp.cos(t)

    def run(x):
        ramp = PiecewiseLinear([0, x, 2], [x, 1, 0])
        rj.evolve(rj.RydbergArray([0], Function(wave, x), ramp), 2)

    run(0.5)
    compilations.clear()
    run(0.7)
    assert not compilations


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PiecewiseLinear([0, 2, 1], [1, 2, 3]), "`knots` must be in strictly increasing"),
        (lambda: PiecewiseLinear([1, 2], [1, 2]), "start at 0"),
        (lambda: PiecewiseLinear([0, 1], [1, np.nan]), "`values` must be finite"),
        (lambda: PiecewiseConstant([0, 1], [1, 2]), r"shape \(1,\)"),
        (lambda: Function(np.sin), "traceable"),
        (lambda: rj.RydbergArray([0, 1], PiecewiseLinear([0, 1], np.ones((2, 3)))), "2 atoms"),
        (lambda: rj.evolve(short(), 2), "`rabi` waveform must last as long as the run, 2, but"),
        (lambda: rj.single_step(rj.Reservoir(short(), lambda s, x: s, 2), [0]), "must last"),
        (lambda: rj.Reservoir(short(), lambda s, x: s, [1, 0.5]), "increasing"),
        (lambda: rj.diagnostics.level_spacing_ratio(short()), "constant fields"),
    ],
)
def test_bad_waveforms(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def short():
    return rj.RydbergArray([0, 1], PiecewiseLinear([0, 1], [0, 1]))


def test_a_neural_network_as_a_pulse():
    network = eqx.nn.MLP("scalar", "scalar", 4, 1, jnp.tanh, key=jax.random.key(0))
    area = scipy.integrate.quad(lambda t: network(jnp.array(t)), 0, 3)[0]
    z = jax.jit(lambda atom: rj.evolve(atom, 3, observables="Z0"))(rj.RydbergArray([0], network))
    assert z == pytest.approx(np.cos(area), abs=1e-5)


def ripple(t, height, frequency, numpy=jnp):
    return 1 + height * numpy.sin(frequency * t)


def bump(t, height, numpy=jnp):
    return 0.5 + height * numpy.exp(-(((t - 7.826) / 0.186) ** 2))


@pytest.mark.parametrize(
    ("rabi", "detuning"),
    [((0.0034, 58.4), 0), ((0.44, 36.8), 0), ((0.28, 62.6), 0), ((0, 1), 0.501)],
    ids=["weak", "strong", "fast", "bump"],
)
def test_ripples_and_bumps_are_resolved(rabi, detuning):
    def velocity(t, ket):
        drive = ripple(t, *rabi, np) / 2
        return -1j * np.array([[0, drive], [drive, bump(t, detuning, np)]]) @ ket

    options = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-12, "max_step": 0.05}
    exact = scipy.integrate.solve_ivp(velocity, (0, 10), [1 + 0j, 0], **options).y[:, -1]
    atom = rj.RydbergArray([0], Function(ripple, *rabi), Function(bump, detuning))
    assert pauli_error(rj.evolve(atom, 10), exact) < 1e-5


def test_adaptive_solvers_refuse_gradients_of_knots():
    def z(knot):
        atom = rj.RydbergArray([0], PiecewiseConstant([0, knot, 3], [1, 0.25]))
        return rj.evolve(atom, 2, observables="Z0", solver=rj.solvers.ClassicalSpins())

    with pytest.raises(ValueError, match="Only SplitStep"):
        jax.grad(z)(1.0)
