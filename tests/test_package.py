"""What importing the package does."""

import subprocess
import sys

import pytest


@pytest.mark.core
def test_importing_only_switches_on_64_bit_mode(tmp_path):
    program = """
import sys, jax
from jax._src.xla_bridge import backends_are_initialized
before = dict(jax.config.values)
import rydjax
print([k for k, v in before.items() if jax.config.values[k] != v], backends_are_initialized())
print({"dynamiqs", "diffrax", "optax", "sklearn", "matplotlib"} & sys.modules.keys())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "['jax_enable_x64'] False\nset()\n"
