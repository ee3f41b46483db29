"""The pixels of a FITS cube: in memory if they are few, else read a piece at a time through Dask."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from sunkit_fibril._world.cube.blocks import CHUNK_VALUES, EAGER_VALUES
from sunkit_fibril._world.headers.cards import Cards, as_cards
from sunkit_fibril.io.fits_files import check_whole, is_zipped, open_fits, physical_values


@dataclass(frozen=True)
class _StoredArray:
    """An extension's data as floats. It holds no open file, so threads and other processes can share it."""

    path: Path
    index: int
    shape: tuple[int, ...]
    dtype: np.dtype
    scaling: Cards
    """BSCALE, BZERO and BLANK."""
    compressed: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        # A memory map of its own for each piece, so that the pages read do not stay resident.
        with open_fits(self.path, as_stored=True) as hdus:
            raw = (hdus[self.index].section if self.compressed else hdus[self.index].data)[key]
            return physical_values(raw, self.scaling).astype(self.dtype, copy=False)


def stored_array(path: Path, hdus: fits.HDUList, index: int) -> Any:
    """Return the data of an extension as an object that reads whichever part it is indexed with."""
    hdu = hdus[index]
    check_whole(path, hdu)
    cards, tiled = as_cards(hdu.header), isinstance(hdu, fits.CompImageHDU)
    scaling: Cards = {key: cards[key] for key in ("BSCALE", "BZERO", "BLANK") if key in cards}
    if (stored := fits.BITPIX2DTYPE.get(cards.get("BITPIX"))) is None:
        raise OSError(f"BITPIX is {cards.get('BITPIX')!r}")
    # Integers are held as floats too, so that they can be NaN.
    scaled = physical_values(np.zeros(1, stored), scaling | {"BLANK": np.nan}).dtype
    dtype = scaled if scaled.kind == "f" else np.dtype(np.float32)
    return _StoredArray(path.resolve(), index, hdu.shape, dtype, scaling, tiled or is_zipped(path))


def read_array(path: Path, hdus: fits.HDUList, index: int, row_axis: int, extra_axes: list[int]) -> Any:
    """Return the data of an extension. If they are large, a chunk is some rows of one step of each extra axis."""
    hdu, array = hdus[index], stored_array(path, hdus, index)
    if math.prod(hdu.shape) <= EAGER_VALUES:
        return array[(slice(None),) * array.ndim]

    import dask.array
    from dask.base import tokenize

    chunks = [1 if axis in (row_axis, *extra_axes) else size for axis, size in enumerate(hdu.shape)]
    chunks[row_axis] = max(1, CHUNK_VALUES // math.prod(chunks))
    if isinstance(hdu, fits.CompImageHDU):
        # A chunk of whole tiles, so that none is expanded twice for one read.
        tall = hdu.tile_shape[row_axis] > 4 * chunks[row_axis]
        chunks = [
            int(tile if tall else -(-size // tile) * tile) for size, tile in zip(chunks, hdu.tile_shape, strict=True)
        ]
    name = f"fits-{tokenize(str(array), chunks, path.stat().st_mtime_ns)}"
    meta = np.empty((0,) * array.ndim, array.dtype)
    return dask.array.from_array(array, tuple(chunks), name=name, fancy=False, meta=meta, inline_array=True)
