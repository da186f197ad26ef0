"""A sweep on disk: a Zarr (format 2) group that `xarray.open_zarr` reads.

Zarr replaces each file atomically, and a point is marked finished only after its values are
written, so a store is valid wherever a run stops.
"""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray
import zarr

from rydjax import __version__
from rydjax.studies._grid import FAILURE, FINISHED, Axis, Table, coordinates, inner_dimensions

FORMAT = 1

_BLOCKS = 64  # files per variable to aim for
_LARGEST_BLOCK = 2**22  # bytes; a block is rewritten whenever it gains points


class Store:
    def __init__(
        self,
        path: Path,
        axes: list[Axis],
        outputs: dict[str, jax.ShapeDtypeStruct],
        fingerprint: str,
    ) -> None:
        self.path, self.axes, self.outputs, self.fingerprint = path, axes, outputs, fingerprint
        self.shape = tuple(len(axis.values) for axis in axes)
        self.environment = {
            "rydjax_version": __version__,  # an editable install's metadata would be out of date
            "jax_version": jax.__version__,
            "backend": jax.default_backend(),
            "matmul_precision": str(jax.config.jax_default_matmul_precision),  # dynamiqs sets it
        }
        self._arrays: dict[str, Any] = {}

    def create_if_missing(self) -> None:
        """Build the store beside its place and then move it there, so it is never half made."""
        if self.path.exists() and not (self.path.is_dir() and not any(self.path.iterdir())):
            return
        with self._writing():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(prefix=f".{self.path.name}.", dir=self.path.parent))
            try:
                self._lay_out(scratch / "store")
                (scratch / "store").rename(self.path)
            finally:
                shutil.rmtree(scratch)

    def load(self, table: Table, reproduces: Callable[[Table], bool]) -> None:
        """Fill `table` with the finished points, or refuse another sweep's store."""
        try:
            group = zarr.open_group(self.path, mode="r+", zarr_format=2)
            found = group.attrs["rydjax_format"]
        except (OSError, KeyError, ValueError):
            raise self._refusal("is not a sweep store") from None
        if found != FORMAT:
            raise self._refusal(f"has format {found}, which needs a newer rydjax than this one")
        same_axes = group.attrs["axes"] == [axis.name for axis in self.axes] and all(
            name in group
            and repr(np.asarray(group[name]).tolist()) == repr(values.tolist())  # NaN equals NaN
            for name, _, values in map(Axis.labels, self.axes)
        )
        if not same_axes:
            raise self._refusal("was made with other axes")
        if group.attrs["outputs"] != self._described_outputs():
            raise self._refusal("was made with another function")

        self._arrays = {name: group[name] for name in [*self.outputs, FAILURE, FINISHED]}
        table.finished[:] = self._arrays[FINISHED][...].ravel()
        for name, leaf in zip(self.outputs, table.leaves, strict=True):
            leaf[table.finished] = self._arrays[name][...].reshape(leaf.shape)[table.finished]
        table.reasons[table.finished] = self._arrays[FAILURE][...].ravel()[table.finished].tolist()
        for leaf in table.leaves:  # NaN without a reason means that a file has gone missing
            damaged = np.isnan(leaf).reshape(len(leaf), -1).any(axis=1) & (table.reasons == "")
            table.finished[damaged] = False

        # Other versions and devices trace the same function differently, so there results decide.
        same_environment = all(group.attrs.get(k) == v for k, v in self.environment.items())
        if group.attrs["fingerprint"] != self.fingerprint and (
            same_environment or not reproduces(table)
        ):
            raise self._refusal("was made with another function")

    def block_of(self, points: np.ndarray) -> np.ndarray:
        """Which file holds each point. Two processes must never write the same one."""
        block = self._arrays[FINISHED].chunks
        indices = [
            i // size for i, size in zip(np.unravel_index(points, self.shape), block, strict=True)
        ]
        return np.ravel_multi_index(
            indices, [-(-n // size) for n, size in zip(self.shape, block, strict=True)]
        )

    def save(self, table: Table, points: np.ndarray) -> None:
        """Write the blocks that hold these points."""
        block, firsts = (
            self._arrays[FINISHED].chunks,
            np.unique(self.block_of(points), return_index=True)[1],
        )
        with self._writing():
            for point in points[firsts]:
                corner = [
                    i - i % size
                    for i, size in zip(np.unravel_index(point, self.shape), block, strict=True)
                ]
                region = tuple(
                    slice(int(a), int(a) + size) for a, size in zip(corner, block, strict=True)
                )
                for name, leaf in zip(self.outputs, table.leaves, strict=True):
                    self._arrays[name][region] = leaf.reshape(self.shape + leaf.shape[1:])[region]
                if (reasons := table.reasons.reshape(self.shape)[region]).any():
                    self._arrays[FAILURE][region] = reasons.astype(str)
                self._arrays[FINISHED][region] = table.finished.reshape(self.shape)[region]

    def _lay_out(self, path: Path) -> None:
        dimensions = [axis.name for axis in self.axes]
        attributes = {
            "rydjax_format": FORMAT,
            "axes": dimensions,
            "outputs": self._described_outputs(),
            "fingerprint": self.fingerprint,
            **self.environment,
        }
        skeleton = xarray.Dataset(coords=coordinates(self.axes), attrs=attributes)
        skeleton.to_zarr(path, zarr_format=2, consolidated=False)

        group, block = zarr.open_group(path, mode="r+", zarr_format=2), self._block_shape()
        variables = {name: (x.shape, x.dtype, np.nan) for name, x in self.outputs.items()}
        variables |= {FAILURE: ((), str, None), FINISHED: ((), bool, None)}
        for name, (inner, dtype, fill) in variables.items():
            group.create_array(
                name,
                shape=self.shape + inner,
                chunks=block + tuple(max(n, 1) for n in inner),
                dtype=dtype,
                fill_value=fill,
                attributes={
                    "_ARRAY_DIMENSIONS": [*dimensions, *inner_dimensions(name, len(inner))]
                },
            )
        zarr.consolidate_metadata(path, zarr_format=2)

    def _block_shape(self) -> tuple[int, ...]:
        point_bytes = sum(x.size * x.dtype.itemsize for x in self.outputs.values()) + 1
        blocks = max(_BLOCKS, 8 * jax.process_count())
        room = max(min(math.prod(self.shape) // blocks, _LARGEST_BLOCK // point_bytes), 1)
        block = []
        for length in reversed(self.shape):
            block.insert(0, min(length, room))
            room //= block[0]
        return tuple(block)

    def _described_outputs(self) -> list[str]:
        return [f"{name}: {x.dtype}{list(x.shape)}" for name, x in self.outputs.items()]

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"`store`: {self.path} {reason}. It is untouched; choose another path.")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Could not write to the sweep store {self.path}: {error.strerror}. The points "
                "saved so far are intact; mend that, and run the sweep again to resume.",
            ) from error
