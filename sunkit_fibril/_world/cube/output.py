"""Make NDCubes from blocks of spectra: the way back from `unpack_cube`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from ndcube import NDCube

from sunkit_fibril._utils.threads import spans
from sunkit_fibril._world.cube.blocks import CHUNK_VALUES, EAGER_VALUES
from sunkit_fibril._world.cube.spectra import Spectra


def assemble(compute: Callable[[slice], np.ndarray], shape: tuple[int, int, int], *, lazy: bool) -> Any:
    """Join the float32 blocks (wavelength, pixel) that ``compute`` gives for rows; in Dask if large or ``lazy``."""
    blocks = spans(shape[1], max(1, CHUNK_VALUES // (shape[0] * shape[2])))

    if not lazy and math.prod(shape) <= EAGER_VALUES:
        return np.concatenate([compute(rows) for rows in blocks], axis=1).reshape(shape)

    import dask.array

    task = dask.delayed(lambda rows: compute(rows).reshape(shape[0], -1, shape[2]))
    chunks = [
        dask.array.from_delayed(task(rows), (shape[0], rows.stop - rows.start, shape[2]), np.float32) for rows in blocks
    ]
    return dask.array.concatenate(chunks, axis=1)


def in_order_of(cube: NDCube, spectra: Spectra, data: Any, masked: np.ndarray, unit: Any) -> NDCube:
    """Return ``data`` (ascending wavelength, row, column) with the axes and coordinates of ``cube``."""

    def restore(array: Any) -> Any:
        if np.any(np.diff(spectra.order) != 1):
            array = array[np.argsort(spectra.order)]
        array = array.transpose(tuple(np.argsort(spectra.axes)))
        return array.reshape(cube.data.shape)

    mask = restore(np.broadcast_to(masked, data.shape)) if masked.any() else None
    extra_coords = None if cube.extra_coords.is_empty else cube.extra_coords
    return NDCube(restore(data), cube.wcs, mask=mask, unit=unit, extra_coords=extra_coords)
