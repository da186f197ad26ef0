"""A job through rydjax's public calls, at default settings."""

import tempfile

import numpy as np


def bound(mode, function, *arguments):
    """A call that is eager, or compiled with all its arrays as arguments."""
    import jax

    function = jax.jit(function) if mode == "jit" else function
    arguments = jax.device_put(arguments)
    return lambda: function(*arguments)


def reservoir_of(job, noise=1.0):
    import rydjax as rj

    rabi, detuning, duration = job.rabi, job.detuning, job.times[-1]
    if job.ramp:
        shape, change = (rj.waveforms.PiecewiseLinear(job.ramp[0], v) for v in job.ramp[1:])
        rabi, detuning = rabi * shape, detuning + change
    jumps = [rj.Jump(operator, noise * rate) for operator, rate in job.jumps]
    encoding = {
        "local": rj.encodings.LocalDetuning(1.0),
        "pulse": rj.encodings.GlobalDetuning(1.0, duration),
        "spacing": rj.encodings.Spacing(1.0),
    }[job.encoding]
    solver = rj.solvers.SplitStep(precision=job.precision)
    if job.trajectories:
        solver = rj.solvers.Trajectories(job.trajectories)
    if job.call == "classical":
        solver = rj.solvers.ClassicalSpins()
    system = rj.RydbergArray(job.positions, rabi, detuning, jumps=jumps)
    strings = rj.paulis(job.atoms, job.axes, job.weight)
    return rj.Reservoir(system, encoding, job.times, strings, solver=solver)


def rydjax(job, mode):
    import jax
    import jax.numpy as jnp

    import rydjax as rj

    reservoir, key = reservoir_of(job), jax.random.key(0) if job.trajectories else None

    def evolve(reservoir, *_):
        options = {"observables": reservoir.observables, "solver": reservoir.solver, "key": key}
        found = rj.evolve(reservoir.system, reservoir.times, **options)
        return found.values if job.trajectories else found

    def loss(positions, rabi, detuning, noise):
        varied = reservoir_of(
            job._replace(positions=positions, rabi=rabi, detuning=detuning), noise
        )
        found = evolve(varied) if job.units == 1 else rj.single_step(varied, job.inputs)
        return jnp.sum(found**2)

    def gradient(*point):
        return jnp.concatenate([slope.ravel() for slope in jax.grad(loss, range(4))(*point)])

    def point(x):
        return evolve(reservoir.replace(system=reservoir.encoding(reservoir.system, x)))

    def stored():
        with tempfile.TemporaryDirectory() as folder:
            return rj.sweep(point, {"x": job.inputs}, store=folder).values

    match job.call:
        case "gradient":
            return bound(mode, gradient, job.positions, job.rabi, job.detuning, 1.0)
        case "sweep":
            return lambda: rj.sweep(point, {"x": job.inputs}).values
        case "stored sweep":
            return stored
        case "transformer":
            from rydjax.sklearn import ReservoirTransformer

            return lambda: ReservoirTransformer(reservoir).fit_transform(job.inputs)
    calls = {
        "evolve": evolve,
        "single_step": rj.single_step,
        "classical": rj.single_step,
        "multi_step": lambda *arguments: rj.multi_step(*arguments)[0],
        "convergence": rj.diagnostics.convergence,
    }
    return bound(mode, calls[job.call], reservoir, job.inputs)


def stage_counts(job, _):
    """The operations and the bytes moved in a sample's stages, for a planned open reservoir."""
    from rydjax.reservoirs._batch import prepare
    from rydjax.solvers._compositions import choose

    evolution, samples, *_ = prepare(reservoir_of(job), job.inputs[:1], None, None, job.carried)
    layout, plan = evolution.layout, samples.plan
    guided = not job.carried and layout.start(None).guide is not None
    stages = plan.counts.sum() * len(choose(layout.has_remainder, guided, plan.thorough[0, 0]).maps)
    widths = [len(factor) for factor in layout.factors(np.eye(4))]
    operations, moved = 2 * sum(widths) * 4**job.atoms, 2 * (len(widths) + 1) * layout.state_bytes()
    return lambda: [stages * operations, stages * moved, layout.state_bytes()]


def matrix_rate(dtype, _):
    """A product of 2 · 2048³ operations."""
    import rydjax  # noqa: F401  (switches on 64-bit mode)

    return bound("jit", lambda x: x.dot(x, precision="highest").max(), np.ones((2048, 2048), dtype))


def streaming(size, _):
    """Reads and writes an array of this many bytes 100 times."""
    from jax import lax

    import rydjax  # noqa: F401

    def scale(x):
        return lax.fori_loop(0, 100, lambda i, x: x * (1 + 1e-9 * i), x)[:1]

    return bound("jit", scale, np.ones(size // 8))
