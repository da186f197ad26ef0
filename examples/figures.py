"""What the figure scripts share: their options, their stores, and saving the result.

Run this file to draw every figure.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import rydjax as rj

SCALES = ["tiny", "quick", "full", "gpu"]
SCALE_HELP = "tiny is for tests; gpu restores the sizes that full cuts down for two cores"


def parse_options():
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--scale", choices=SCALES, default="quick", help=SCALE_HELP)
    parser.add_argument("--output", type=Path, default=Path("results/figures"))
    return parser.parse_args()


class Figure:
    def __init__(self, name):
        options = parse_options()
        self.name, self.scale, self.folder = name, options.scale, options.output / options.scale
        self.began = time.perf_counter()

    def pick(self, tiny, quick, full, gpu=None):
        return [tiny, quick, full, gpu or full][SCALES.index(self.scale)]

    def sweep(self, function, axes, **options):
        """The values of a sweep that resumes if it was interrupted."""
        store = self.folder / f"{function.__name__}.zarr"
        grid = rj.sweep(function, axes, store=store, **options)
        if grid.errors:
            raise RuntimeError(f"Some points failed: {grid.errors}")
        return grid.values

    def panels(self, mosaic, size):
        self.figure, axes = plt.subplot_mosaic(mosaic, figsize=size, layout="constrained")
        for letter, ax in axes.items():
            ax.set_title(f"({letter})", loc="left")
        return axes

    def save(self, **numbers):
        """Write the plot, and the numbers with the hardware and this run's time."""
        device = jax.devices()[0].device_kind
        numbers["hardware"] = f"{device}, {platform.machine()}, {os.cpu_count()} cores"
        numbers["seconds"] = round(time.perf_counter() - self.began)
        path = self.folder / self.name
        self.figure.savefig(path.with_suffix(".png"), dpi=90)
        lines = [f'"{name}": {json.dumps(_rounded(value))}' for name, value in numbers.items()]
        path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"Saved {path}.png and .json after {numbers['seconds']} s")


def _rounded(tree):
    def digits(leaf):
        return (
            leaf
            if isinstance(leaf, str)
            else np.vectorize(lambda x: float(f"{x:.4g}"))(leaf).tolist()
        )

    return jax.tree.map(digits, tree)


if __name__ == "__main__":
    parse_options()
    for script in sorted(Path(__file__).parent.glob("*_figure_*.py")):
        subprocess.run([sys.executable, script, *sys.argv[1:]], check=True)
