"""Every Pauli value is within the tolerance of an independent reference."""

import json
from pathlib import Path

import numpy as np
import pytest
import reference
from reference import paper_array, pauli_error, random_case

import rydjax as rj

# Computed by Pulser and Bloqade, as each case's "tool" says, and by QuTiP 5.4.0 at 1e-13.
PEER_CASES = json.loads((Path(__file__).parent / "peer_cases.json").read_text())


@pytest.mark.core
@pytest.mark.parametrize("tolerance", [1e-5, 1e-8])
@pytest.mark.parametrize("case", PEER_CASES, ids=lambda case: case["name"])
def test_agrees_with_other_simulators(case, tolerance):
    jumps = [rj.Jump(np.add(j["re"], 1j * np.array(j["im"]))) for j in case["jump_operators"]]
    fields = [case[name] for name in ("omega", "detunings", "phase")]
    if case["knots"]:
        fields = [rj.waveforms.PiecewiseLinear(case["knots"], values) for values in fields]
    system = rj.RydbergArray(case["positions"], *fields, case["c6"], jumps)
    atoms = system.n_atoms
    strings = rj.paulis(atoms, "XYZ")
    values = rj.evolve(
        system, case["times"], observables=strings, solver=rj.solvers.SplitStep(tolerance)
    )
    found = dict(zip(strings, np.asarray(values).T, strict=True))

    for source, slack in [("qutip", 1e-11), ("peer", case["suggested_atol"])]:
        n, x, y, nn, xx = (np.array(case[source][name]) for name in ("n", "x", "y", "nn", "xx"))
        expected = {}
        for i in range(atoms):
            expected |= {f"X{i}": x[:, i], f"Y{i}": y[:, i], f"Z{i}": 1 - 2 * n[:, i]}
            for j in range(i + 1, atoms):
                expected[f"X{i} X{j}"] = xx[:, i, j]
                expected[f"Z{i} Z{j}"] = 1 - 2 * n[:, i] - 2 * n[:, j] + 4 * nn[:, i, j]
        assert max(abs(found[s] - value).max() for s, value in expected.items()) < tolerance + slack


@pytest.mark.parametrize("tolerance", [1e-5, 1e-8])
@pytest.mark.parametrize(
    ("atoms", "noise"),
    [(1, "general"), (2, "general"), (3, "general"), (4, "covariant"), (1, "none"), (7, "none")],
)
def test_random_systems_meet_the_tolerance(atoms, noise, tolerance):
    rng = np.random.default_rng(atoms)
    for _ in range(15):
        case = random_case(rng, atoms, noise)
        state = rj.evolve(*case, solver=rj.solvers.SplitStep(tolerance))
        assert pauli_error(state, reference.evolve(*case)) < tolerance


@pytest.mark.parametrize("tolerance", [1e-5, 1e-8])
def test_every_extreme_at_once(tolerance):
    operator = reference.complex_normal(np.random.default_rng(0), 2, 2)
    jump = rj.Jump(operator / np.linalg.norm(operator, 2), 100)
    system = rj.RydbergArray(rj.lattices.ring(3, 0.5), detuning=[10, -10, 10], jumps=jump)
    start = reference.random_state(np.random.default_rng(1), 3, rank=2)
    state = rj.evolve(system, 50, start, solver=rj.solvers.SplitStep(tolerance))
    assert pauli_error(state, reference.evolve(system, 50, start)) < tolerance


@pytest.mark.parametrize("jump", [rj.noise.paper(), rj.noise.paper(20), rj.noise.decay(0.01)])
def test_arrays_large_enough_for_a_guide(jump):
    system = paper_array(7).replace(jumps=jump)
    start = rj.states.product("g+rgigg")
    states = rj.evolve(system, [1.0, 4.0], start)
    for time, state in zip([1.0, 4.0], states, strict=True):
        assert pauli_error(state, reference.evolve(system, time, start)) < 1e-5


def test_many_output_times_are_all_right():
    system = paper_array(3).replace(jumps=[rj.Jump([[0.3, 1j], [0.2, 0]], 5), rj.noise.decay(1)])
    times = np.r_[0, np.geomspace(1e-3, 30, 25), 30]
    for time, state in zip(times, rj.evolve(system, times), strict=True):
        assert pauli_error(state, reference.evolve(system, time)) < 1e-5


@pytest.mark.parametrize("noisy", [False, True])
def test_every_field_may_differ_by_atom(noisy):
    jumps = [rj.Jump([[0.2, 0.5j], [0.1, -0.3]], [0.0, 0.4, 2.0]), rj.noise.dephasing([1, 0, 0.1])]
    system = rj.RydbergArray(
        [0, 0.9, 2.1], [1, -0.4, 2], [0.3, -1, 2], [0.1, 2, -1], c6=-1.5, jumps=jumps[: 2 * noisy]
    )
    assert pauli_error(rj.evolve(system, 5), reference.evolve(system, 5)) < 1e-5


@pytest.mark.core
def test_a_ket_has_the_right_global_phase():
    system = paper_array(5).replace(jumps=[])
    np.testing.assert_allclose(rj.evolve(system, 10), reference.evolve(system, 10), atol=1e-5)


@pytest.mark.parametrize(
    ("atoms", "jumps"), [(4, []), (4, [rj.noise.paper()]), (7, [rj.noise.paper()])]
)
def test_single_precision(atoms, jumps):
    system = paper_array(atoms).replace(jumps=jumps)
    state = rj.evolve(system, 10, solver=rj.solvers.SplitStep(precision="single"))
    assert state.dtype == np.complex64
    assert pauli_error(state, reference.evolve(system, 10)) < 1e-4
    assert rj.expect("I0", state) == pytest.approx(1, abs=1e-6)


def test_lab_units_and_a_close_pair():
    system = rj.RydbergArray(
        [0, 4.2, 14],
        rabi=4 * np.pi,
        detuning=-20,
        c6=2 * np.pi * 862690,
        jumps=rj.noise.decay(0.02),
    )
    assert pauli_error(rj.evolve(system, 4), reference.evolve(system, 4)) < 1e-5
