"""Read a cube in any of the formats."""

import os
import re
from pathlib import Path

import astropy.units as u
from ndcube import NDCube

from sunkit_fibril._world.cube.fill import INFER_FILL_KEY
from sunkit_fibril._world.cube.make import Medium, is_air
from sunkit_fibril._world.cube.wavelength_units import absolute_wavelengths
from sunkit_fibril._world.cube.wcs import checked_wavelengths
from sunkit_fibril.io.cubes import fiss, folders, la_palma
from sunkit_fibril.io.cubes.fits_cubes import read_fits_cube
from sunkit_fibril.io.cubes.options import CubeOptions
from sunkit_fibril.io.cubes.wavelength_lists import read_wavelengths
from sunkit_fibril.io.files import existing_file, first_block, reading


def read_cube(
    path: str | os.PathLike[str],
    *,
    wavelengths: u.Quantity | str | os.PathLike[str] | None = None,
    scale: u.Quantity | None = None,
    hdu: int | str | None = None,
    spectral_axis: int | None = None,
    medium: Medium = None,
    scan: int | None = None,
    stokes: int | None = None,
    wavelength_card: str | None = None,
    wavelength_unit: u.UnitBase | str | None = None,
    line_center: u.Quantity | None = None,
    infer_fill: bool = True,
) -> NDCube:
    """
    Read a spectral scan, and repair its header.

    The scan may be a FITS cube, a La Palma cube, a FISS scan or the ``_c`` file of a compressed one, or a folder
    with one image for each wavelength. A FITS file may also hold the spectra of a slit, or one spectrum. The format
    is recognised from the content. :doc:`/guide/cubes` has an example of each.

    Parameters
    ----------
    path : path-like
        The file or the folder. A FITS file may be compressed.
    wavelengths : `~astropy.units.Quantity` or path-like, optional
        The wavelength of each plane, or a text file or CRISPEX's IDL save file that lists them. They replace
        the header's. For a folder they follow the order of the file names.
    scale : `~astropy.units.Quantity`, optional
        The size of a pixel, as in `read_map`. It is needed if the file has no coordinates on the sky.
    hdu : `int` or `str`, optional
        The number or name of the FITS extension to read. It is needed if the file holds several spectral windows.
    spectral_axis : `int`, optional
        The axis of a FITS cube's array that is wavelength. It is needed only if neither the header nor the number of
        ``wavelengths`` shows which axis that is.
    medium : {"air", "vacuum"}, optional
        Whether the wavelengths are in air or in vacuum. This only labels them, and does not convert them.
    scan, stokes : `int`, optional
        The scan to take from a series, and the Stokes parameter to take, counted from 0. ``stokes=0`` is Stokes I.
        By default these axes are kept, unless their length is 1.
    wavelength_card : `str`, optional
        For a folder, the header card that holds each image's wavelength, or its offset from ``line_center``.
    wavelength_unit : `~astropy.units.Unit` or `str`, optional
        The unit of that card, or of a list of wavelengths, if the file does not state one.
    line_center : `~astropy.units.Quantity`, optional
        The wavelength to add, if the card or ``wavelengths`` hold offsets. It is not taken as the zero of velocity.
    infer_fill : `bool`, optional
        Whether to treat the usual fill values, such as zeros and padded borders, as missing data when this cube is
        analysed. If false, only values that are masked or not finite are left out.

    Returns
    -------
    `~ndcube.NDCube`
        The scan, as floating-point numbers with NaN for ``BLANK``. The data of a La Palma cube are instead a read-only
        memory map of the stored numbers. A FITS cube of more than 34 million values holds a Dask array, which is read
        in pieces when it is used, so do not move or delete its file.

    Examples
    --------
    >>> import tempfile
    >>> import astropy.units as u
    >>> import numpy as np
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> wavelengths = np.linspace(8541, 8543, 27) * u.AA
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fits.writeto(f"{folder}/no_wcs.fits", np.ones((27, 60, 50)))
    ...     cube = sf.read_cube(f"{folder}/no_wcs.fits", wavelengths=wavelengths, scale=0.1 * u.arcsec / u.pix)
    >>> cube.array_axis_physical_types[0]
    ('em.wl',)
    """
    is_air(medium)
    if wavelengths is not None and wavelength_card is not None:
        raise ValueError("wavelengths and wavelength_card both say what the wavelengths are. Leave one out.")
    if wavelengths is None and wavelength_card is None and (wavelength_unit is not None or line_center is not None):
        raise ValueError("wavelength_unit and line_center need wavelengths or wavelength_card. Give one, or leave out.")
    if isinstance(wavelengths, str | os.PathLike):
        wavelengths = read_wavelengths(wavelengths)
    if wavelengths is not None:
        wavelengths = checked_wavelengths(absolute_wavelengths(wavelengths, wavelength_unit, line_center))
    options = CubeOptions(wavelengths, scale, hdu, spectral_axis, medium, scan, stokes)
    if isinstance(path, str | os.PathLike) and (folder := Path(path).expanduser()).is_dir():
        cube = folders.read_folder(folder, options, wavelength_card, wavelength_unit, line_center)
    elif wavelength_card is not None:
        raise ValueError(f"wavelength_card is for a folder of images, but {str(existing_file(path))!r} is a file.")
    else:
        with reading(file := existing_file(path)):
            read = (
                la_palma.read_scan
                if la_palma.matches(file)
                else fiss.read_scan
                if fiss.matches(file)
                else read_fits_cube
            )
            cube = read(file, options)
    if not infer_fill:
        cube.meta[INFER_FILL_KEY] = False
    return cube


def files_read(path: Path) -> list[Path]:
    """Return every file whose content goes into what is read from ``path``."""
    if path.is_dir():
        return folders.image_files(path)
    return [path, fiss.components_file(path)] if fiss.is_compressed(existing_file(path)) else [path]


def is_companion(path: Path) -> bool:
    """Tell whether a file only goes with a scan: FISS's components, or the transposed copy of an SST cube."""
    if (stem := path.name.removesuffix("_sp.fits")) != path.name and re.search(rb"NAXIS   = +5 ", first_block(path)):
        return any(path.with_name(stem + end).is_file() for end in ("_im.fits", ".fits"))
    return bool(fiss.COMPONENTS_NAME.search(path.name) or la_palma.TRANSPOSED_NAME.search(path.name))
