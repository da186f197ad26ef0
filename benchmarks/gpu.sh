#!/usr/bin/env bash
# The tests and timings for a GPU, cut off at ten minutes in all. It needs the `test` extra.
set -u
cd "$(dirname "$0")/.."
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # several processes share the card
python -c "import jax; print(jax.devices('gpu')[0].device_kind, 'with jax', jax.__version__)" || exit

timeout 240 pytest -n 8 -q -m core
tests=$?
timeout 340 python benchmarks/run.py --gpu --rounds 1
exit $((tests | $?))
