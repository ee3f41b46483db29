"""Simulated full-disk images, like those of the GONG archive."""

import math
import os
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits
from scipy import ndimage, special
from sunpy.map import GenericMap

from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._utils.rng import Rng
from sunkit_fibril._world.headers import image_header
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.maps import build_map, disown
from sunkit_fibril.data.simulate.scenes import simulate_fibrils
from sunkit_fibril.io.atomic import atomic_write

_DATE = "2020-06-06T18:00:00"
_RADIUS_ARCSEC = 945.5
_SIZE = 2048
_REGION_PIXELS = 320
# The corners, as (row, column), of the squares that hold an active region.
_REGIONS = ((1150, 560), (620, 1180))
_CENTRAL_COUNTS = 3200
_SIMULATED: Cards = {"OBJECT": "Simulated Sun"}


def simulate_disk(
    *,
    size: int = _SIZE,
    shift: tuple[float, float] = (0, 0),
    flattening: float = 0,
    cloud: float = 0,
    blur: float = 0,
    smear: float = 0,
    rng: Rng = 0,
) -> GenericMap:
    """
    Simulate a GONG frame with mottles, a filament and two active regions, and with the faults that you ask for.

    Parameters
    ----------
    size : int, optional
        The width and height of the frame in pixels. The Sun's radius is 900 pixels at the default size, and scales
        with it. Frames smaller than 1024 pixels have no active regions.
    shift : tuple of float, optional
        How far the disk lies from where the header puts it, in pixels along x and y.
    flattening : float, optional
        The difference of the disk's diameters along x and y, divided by their mean.
    cloud : float, optional
        The fraction of the disk's width, counted from the east, that lies under a cloud which transmits 30%.
    blur : float, optional
        The standard deviation, in pixels, of a Gaussian blur that is added to the usual seeing.
    smear : float, optional
        How far the image moves along x during the exposure, in pixels.
    rng : int or `numpy.random.Generator`, optional
        The random seed or generator. The same seed gives the same Sun, whatever the faults.

    Returns
    -------
    `~sunpy.map.GenericMap`
        The frame, with a header that describes the disk without its faults.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> sf.data.simulate_disk(size=256, cloud=0.3).rsun_obs
    <Quantity 945.5 arcsec>
    """
    if size < 64 or min(blur, smear, cloud) < 0 or cloud > 1 or abs(flattening) >= 1:
        raise ValueError(
            "size must be 64 or more, blur and smear 0 or more, cloud from 0 to 1, and flattening below 1."
        )
    check_image_size((size, size))
    generator = np.random.default_rng(rng)
    cards = gong_cards(size) | _SIMULATED
    radius, arcsec = cards["RADIUS"], _RADIUS_ARCSEC / cards["RADIUS"]
    mottles = ndimage.gaussian_filter(generator.standard_normal((size, size), np.float32), max(2 / arcsec, 1))
    surface = 1 + 0.02 * mottles / mottles.std()
    if size >= _SIZE // 2:
        _add_active_regions(surface, arcsec, generator)

    steps = np.arange(size, dtype=np.float32) - (cards["CRPIX1"] - 1)
    x = (steps - shift[0]) / (radius * (1 + flattening / 2))
    y = (steps[:, None] - shift[1]) / (radius * (1 - flattening / 2))
    spine = 0.45 + 0.04 * np.sin(14 * x)
    surface *= 1 - 0.3 * np.exp(-(((y - spine) / 0.008) ** 2)) * special.expit((0.16 - np.abs(x - 0.3)) / 0.005)
    distance = np.hypot(x, y)
    covered = np.clip((1 - distance) * radius + 0.5, 0, 1)
    image = 0.03 + covered * (surface * (0.55 + 0.45 * np.sqrt(np.maximum(1 - distance**2, 0))) - 0.03)
    if cloud:
        image *= 1 - 0.7 * special.expit((2 * cloud - 1 - x + 0.05 * np.sin(6 * y)) / 0.015)
    image = ndimage.uniform_filter1d(ndimage.gaussian_filter(image, math.hypot(blur, 0.7)), max(round(smear), 1) | 1)
    image += 0.002 * generator.standard_normal(image.shape, dtype=np.float32)
    return build_map(_CENTRAL_COUNTS * image.astype(np.float32), disown(image_header(cards, image.shape)))


def simulate_gong_file(path: str | os.PathLike[str], *, rng: Rng = 0, overwrite: bool = False) -> Path:
    """
    Write the Sun of `simulate_disk` in the format and with the header faults of a GONG file.

    Parameters
    ----------
    path : path-like
        The file to write. The archive's names end in ``.fits.fz``.
    rng : int or `numpy.random.Generator`, optional
        The random seed or generator.
    overwrite : bool, optional
        Whether to replace an existing file.

    Returns
    -------
    `~pathlib.Path`
        The file that was written.

    Examples
    --------
    >>> import tempfile
    >>> import sunkit_fibril as sf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     smap = sf.read_map(sf.data.simulate_gong_file(f"{folder}/sun.fits.fz"))
    >>> smap.wavelength
    <Quantity 6562.808 Angstrom>
    """
    with atomic_write(path, overwrite=overwrite) as temporary:
        counts, cards = np.rint(simulate_disk(rng=rng).data).astype(np.int16), gong_cards(_SIZE) | _SIMULATED
        fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(counts, fits.Header(cards))]).writeto(temporary)
    return Path(path)


def gong_cards(size: int) -> Cards:
    """Return the cards by which GONG describes a frame, here of any even ``size``."""
    centre, radius = size / 2, float(math.floor(size * 900 / _SIZE))
    return {
        **{"TELESCOP": "NSO-GONG", "IMTYPE": "H-ALPHA", "SITENAME": "BB", "SITE-LON": -116.92, "SITE-LAT": 34.26},
        **{"DATE-OBS": _DATE, "WAVELNTH": 6562.808, "SOLAR-R": _RADIUS_ARCSEC, "RADIUS": radius},
        **{"CTYPE1": "GONGX", "CTYPE2": "GONGY", "CRVAL1": 0.0, "CRVAL2": 0.0, "CRPIX1": centre, "CRPIX2": centre},
        **{"FNDLMBXC": centre, "FNDLMBYC": centre, "FNDLMBMI": radius, "FNDLMBMA": radius},
    }


def _add_active_regions(image: np.ndarray, arcsec: float, generator: np.random.Generator) -> None:
    side = _REGION_PIXELS * len(image) // _SIZE
    squares = ((np.arange(side, dtype=np.float32) - side / 2) / (side / 2)) ** 2
    fade = np.clip(3 - 3 * np.add.outer(squares, squares), 0, 1)
    for row, column in np.array(_REGIONS) * len(image) // _SIZE:
        region = simulate_fibrils(
            shape=fade.shape,
            scale=arcsec * u.arcsec / u.pix,
            width=4 * u.arcsec,
            seeing=2 * u.arcsec,
            noise=0,
            rng=generator,
        )
        image[row : row + side, column : column + side] *= 1 + fade * (region.image.data - 1)
