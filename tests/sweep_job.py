"""A sweep and a batch for tests to run in other processes. Prints its results as JSON."""

import argparse
import json

import jax
import numpy as np

import rydjax as rj


def score(spacing, detuning, key):
    positions = rj.lattices.disorder(key, rj.lattices.chain(2), 0.04) * spacing
    system = rj.RydbergArray(positions, detuning=detuning, jumps=rj.noise.decay(0.1))
    shots = rj.measurement.FixedBases(100)
    state = rj.evolve(system, 3.0)
    return {
        "exact": rj.expect(["X0", "Z1"], state),
        "noisy": rj.expect("Z0", state, measurement=shots, key=key),
    }


def axes(detunings=3):
    # The third spacing fails.
    keys = jax.random.split(jax.random.key(0), 3)
    return {"spacing": [1.0, 0.6, 1e-3], "detuning": np.linspace(-1, 1, detunings), "key": keys}


def batches(**options):
    """Chunks that four devices or two processes cannot share evenly."""
    system = rj.RydbergArray(rj.lattices.chain(2), jumps=rj.noise.decay(0.1))
    reservoir = rj.Reservoir(system, rj.encodings.LocalDetuning(1), 1.0, ["Z0"])
    options |= {"measurement": rj.measurement.FixedBases(30_000), "key": jax.random.key(0)}
    stack = rj.lattices.disorder(jax.random.key(1), system.positions, 0.1, realisations=5)
    single = rj.single_step(reservoir, np.linspace(-1, 1, 41), **options)
    multi = rj.multi_step(reservoir, [0.1, 0.5], positions=stack, **options)[0]
    return np.append(single, multi)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--process", type=int, nargs=2, metavar=("PORT", "INDEX"))
    parser.add_argument("--store")
    parser.add_argument("--detunings", type=int, default=3)
    options = parser.parse_args()

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", options.devices)
    if options.process:
        port, index = options.process
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)

    grid = rj.sweep(score, axes(options.detunings), store=options.store)
    used, run_chunk = set(), rj.reservoirs._single_step._run_chunk

    def watched(*arguments):
        result = run_chunk(*arguments)
        used.update(str(device) for device in result[1].devices())
        return result

    rj.reservoirs._single_step._run_chunk = watched
    report = {
        "values": {name: values.tolist() for name, values in grid.values.items()},
        "failed": list(grid.errors),
        "shares": grid.shares,
        "batches": batches(distributed=bool(options.process)).tolist(),
        "batch_devices": sorted(used),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
