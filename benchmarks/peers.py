"""A job in QuTiP, dynamiqs, emu-sv and SciPy. Their operators are built outside the timing."""

import jobs
import numpy as np
import scipy.sparse as sp


def qutip(job, setting):
    import qutip

    method, matrix_form, tolerance = setting
    options = {"method": method, "rtol": tolerance, "atol": tolerance / 100, "nsteps": 10**6}
    n, readout, times = jobs.occupations(job.atoms), jobs.readout(job), [0, *job.times]
    size, diagonals = n.shape[1], jobs.drive_diagonals(n)
    drive = job.rabi * qutip.Qobj(
        sp.csr_matrix(sp.diags(list(diagonals.values()), list(diagonals)))
    )
    total = qutip.qdiags(n.sum(axis=0), 0, dtype="csr")
    jumps = [qutip.Qobj(sp.csr_matrix(np.sqrt(rate) * L)) for L, rate in jobs.channels(job)]
    ground = (qutip.fock_dm if job.mixed else qutip.basis)(size, 0, dtype="dense")

    def hamiltonian(x):
        diagonal = qutip.qdiags(jobs.energies(job, x, n), 0, dtype="csr")
        if not (ramp := jobs.ramp(job, x)):
            return drive + diagonal
        rabi, detuning = (qutip.coefficient(v, tlist=ramp[0], order=1) for v in ramp[1:])
        return qutip.QobjEvo([diagonal, [drive, rabi], [total, detuning]])

    lone = hamiltonian(job.inputs[0])

    def states(x, start):
        model = lone if job.call == "evolve" else hamiltonian(x)
        if job.mixed:
            extra = {"matrix_form": matrix_form, "normalize_output": False}
            return qutip.mesolve(model, start, times, jumps, options=options | extra).states[1:]
        return qutip.sesolve(model, start, times, options=options).states[1:]

    def read(state):
        entries = state.full().ravel()
        if job.call == "convergence":
            return abs(np.linalg.eigvalsh(state.full())).sum() / 2
        return readout @ (entries.real if job.mixed else abs(entries) ** 2)

    def run():
        start, features = ground, []
        if job.call == "convergence":
            start = ground - qutip.maximally_mixed_dm(size)
        for x in job.inputs:
            found = states(x, start)
            features.append([read(state) for state in found])
            start = found[-1] if job.carried else start
        return features

    def sample():
        settings = {
            "options": options | {"progress_bar": ""},
            "ntraj": job.trajectories,
            "seeds": 0,
        }
        return np.array(qutip.mcsolve(lone, ground, times, jumps, e_ops=z, **settings).expect)[
            :, 1:
        ].T

    z = job.trajectories and [qutip.qdiags(signs, 0, dtype="csr") for signs in readout]
    return sample if job.trajectories else run


_programs = {}


def dynamiqs(job, setting):
    """One compiled program serves all tolerances."""
    import dynamiqs as dq
    import jax.numpy as jnp
    import joblib

    dq.set_precision("double")
    method, tolerance = setting
    if (key := joblib.hash((job, method))) not in _programs:
        _programs[key] = _dynamiqs_program(job, method)
    inputs = jnp.asarray(job.inputs)
    return lambda: _programs[key](inputs, tolerance)


def _dynamiqs_program(job, method):
    import dynamiqs as dq
    import jax
    import jax.numpy as jnp

    n, readout = jobs.occupations(job.atoms), jobs.readout(job)
    jumps = [(dq.asqarray(L.toarray(), layout=dq.dia), rate) for L, rate in jobs.channels(job)]
    if job.mixed:
        readout = [x.reshape(readout.shape[0], -1) for x in (readout.indices, readout.data)]
    large = jax.tree.map(jnp.asarray, (n, dq.sparsedia_from_dict(jobs.drive_diagonals(n)), readout))
    # Enough checkpoints never to recompute a step.
    gradient = {"gradient": dq.gradient.BackwardCheckpointed(128)} if job.call == "gradient" else {}

    def features(job, noise, inputs, tolerance, n, drive, readout):
        def read(_, state):
            entries = state.to_jax().ravel()
            if job.mixed:
                return jnp.sum(entries.real[readout[0]] * readout[1], axis=1)
            return readout @ abs(entries) ** 2

        def step(state, x):
            hamiltonian = dq.sparsedia_from_dict({0: jobs.energies(job, x, n)})
            if ramp := jobs.ramp(job, x):
                knots, *fields = map(jnp.asarray, ramp)
                operators = job.rabi * drive, dq.sparsedia_from_dict({0: n.sum(axis=0)})
                for values, operator in zip(fields, operators, strict=True):
                    hamiltonian += dq.modulated(
                        lambda t, v=values: jnp.interp(t, knots, v),
                        operator,
                        discontinuity_ts=knots,
                    )
            else:
                hamiltonian += job.rabi * drive
            steps = 1000 if gradient else 10**5
            options = {
                "method": getattr(dq.method, method)(tolerance, tolerance / 100, max_steps=steps),
                "t0": 0.0,
                "save_states": False,
                "save_extra": read,
                "progress_meter": False,
            }
            times, scaled = jnp.array(job.times), [(noise * r) ** 0.5 * L for L, r in jumps]
            if job.mixed:
                result = dq.mesolve(hamiltonian, scaled, state, times, **options, **gradient)
            else:
                result = dq.sesolve(hamiltonian, state, times, **options, **gradient)
            return result.final_state.to_jax(), result.extra

        size = n.shape[1]
        ground = jnp.zeros((size, size if job.mixed else 1), complex).at[0, 0].set(1)
        if job.carried or len(inputs) == 1:
            return jax.lax.scan(step, ground, inputs)[1]
        return jax.vmap(lambda x: step(ground, x)[1])(inputs)

    @jax.jit
    def program(*arguments):
        if not gradient:
            return features(job, 1.0, *arguments)

        def loss(positions, rabi, detuning, noise):
            varied = job._replace(positions=positions, rabi=rabi, detuning=detuning)
            return jnp.sum(features(varied, noise, *arguments) ** 2)

        slopes = jax.grad(loss, range(4))(job.positions, job.rabi, job.detuning, 1.0)
        return jnp.concatenate([slope.ravel() for slope in slopes])

    return lambda inputs, tolerance: program(inputs, tolerance, *large)


def emu_sv(job, setting):
    import emu_sv
    import pulser

    (steps, tolerance), device = setting, pulser.MockDevice
    register = pulser.Register.from_coordinates(
        job.positions * device.interaction_coeff ** (1 / 6), prefix="q"
    )
    sequence, nanoseconds = pulser.Sequence(register, device), round(1000 * job.times[-1])
    sequence.declare_channel("drive", "rydberg_global")
    sequence.add(pulser.Pulse.ConstantPulse(nanoseconds, job.rabi, -job.detuning, 0), "drive")
    config = emu_sv.SVConfig(
        dt=nanoseconds / steps,
        krylov_tolerance=tolerance,
        gpu=False,
        observables=[emu_sv.Occupation(evaluation_times=[1.0])],
        log_level=50,
    )
    return lambda: (
        1 - 2 * np.asarray(emu_sv.SVBackend(sequence, config=config).run().occupation[-1])
    )


def scipy(job, setting):
    """Classical spins, all samples in one system of equations."""
    from scipy.integrate import solve_ivp

    (method, tolerance), same = setting, np.eye(job.atoms)
    squared = ((job.positions[:, None] - job.positions) ** 2).sum(axis=2)
    couplings, (first, second) = (1 - same) / (squared + same) ** 3, np.triu_indices(job.atoms, 1)

    def slope(_, spins):
        x, y, z = spins.reshape(3, -1, job.atoms)
        field = job.detuning + job.inputs + (1 - z) / 2 @ couplings
        return np.ravel([field * y, -field * x - job.rabi * z, job.rabi * y])

    def run():
        start = np.repeat([0.0, 0, 1], job.inputs.size)
        options = {"t_eval": job.times, "rtol": tolerance, "atol": tolerance / 100}
        spins = solve_ivp(slope, (0, job.times[-1]), start, method, **options).y
        z = spins.reshape(3, -1, job.atoms, len(job.times))[2].swapaxes(1, 2)
        return np.concatenate([z, z[..., first] * z[..., second]], axis=2)

    return run
