"""A real scan, from the Fast Imaging Solar Spectrograph."""

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from ndcube import NDCube

from sunkit_fibril._world.cube.make import make_cube
from sunkit_fibril._world.cube.wavelengths import find_spectral_axis
from sunkit_fibril.data._fetch import sample_path
from sunkit_fibril.io.cubes.read import read_cube


def fiss_scan() -> NDCube:
    """
    Return an H-alpha scan of a sunspot and its superpenumbral fibrils, from FISS at the Goode Solar Telescope.

    It was taken on 3 June 2014, and comes with fisspy (BSD 2-Clause licence), from which 1.5 MB are downloaded once.
    The files are compressed by principal components, which removed most of the noise. The pointing is nominal.

    Returns
    -------
    `~ndcube.NDCube`
        The scan has 256 x 130 pixels of 0.16 arcsec. Its 53 wavelengths, in air, are every fourth channel of the
        spectrograph within 2 Angstrom of the line centre. A raster is a mirror image of the sky, so its x axis
        points east.

    Examples
    --------
    >>> from sunkit_fibril.data import fiss_scan
    >>> fiss_scan().data.shape  # doctest: +REMOTE_DATA
    (53, 256, 130)
    """
    coefficients, _ = (sample_path(f"fiss/FISS_20140603_170841_A1_{part}.fts") for part in "cp")
    scan, channels = read_cube(coefficients), slice(156, 365, 4)
    wavelengths = find_spectral_axis(scan).wavelengths[channels] * u.AA
    center = SkyCoord(134 * u.arcsec, -318 * u.arcsec, frame="helioprojective")
    place = {"scale": 0.16 * u.arcsec / u.pix, "center": center, "date": "2014-06-03T17:08:24"}
    cube = make_cube(np.array(scan.data[channels]), wavelengths, unit=u.DN, medium="air", **place)
    cube.wcs.wcs.cdelt[0] *= -1
    cube.wcs.wcs.set()
    cube.meta.update(TELESCOP="GST", INSTRUME="FISS")
    return cube
