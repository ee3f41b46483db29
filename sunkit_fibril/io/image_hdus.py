"""Maps as FITS extensions, compressed without loss where that is worth it."""

from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from sunkit_fibril._utils.arrays import read_only
from sunkit_fibril._world.headers.cards import Cards, card_value

# Below this size, compressing an image takes longer than writing it does.
_SMALL_BYTES = 2**18
_TILE_ROWS = 256


def image_hdu(data: NDArray[Any], cards: Cards) -> fits.ImageHDU:
    """Return the extension for ``data``, with every digit of the numbers in ``cards``."""
    data = read_only(data)
    if _worth_compressing(data):
        method, tile = "GZIP_1" if data.dtype.kind == "f" else "RICE_1", (min(len(data), _TILE_ROWS), data.shape[1])
        hdu = fits.CompImageHDU(data, compression_type=method, tile_shape=tile, quantize_level=0, dither_seed=1)
    else:
        hdu = fits.ImageHDU(data)
    for key, value in cards.items():
        if len(key) <= 8 and not key.startswith("NAXIS"):
            hdu.header.append(_card(key, card_value(value)), end=True)
    return hdu


def _worth_compressing(data: NDArray[Any]) -> bool:
    """Labels compress well, and so do stretches without a value. The noise in the low digits of floats does not."""
    if data.nbytes <= _SMALL_BYTES or data.dtype.str[1:] not in ("u1", "i2", "i4", "f4", "f8"):
        return False
    sample = data[::7, ::7]
    return bool(np.mean(np.isnan(sample) | (sample == 0)) > 0.7 or (data.dtype.kind != "f" and np.ptp(sample) < 256))


def _card(key: str, value: str | float) -> fits.Card:
    # astropy would cut a number to 20 characters, and so lose its last digits.
    if isinstance(value, float):
        return fits.Card.fromstring(f"{key:8}= {value!r:>20}".upper())
    return fits.Card(key, value)
