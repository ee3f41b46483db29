"""A real scan with reversed cores, from the Interferometric Bidimensional Spectrometer."""

import astropy.units as u
import numpy as np
from astropy.io import fits
from ndcube import NDCube

from sunkit_fibril._world.cube.make import make_cube
from sunkit_fibril.data._fetch import sample_path


def ibis_scan() -> NDCube:
    """
    Return a Ca II 8542 scan of a sunspot's umbra, from IBIS at the Dunn Solar Telescope.

    About half of its profiles have an emission core. It comes with MCALF (BSD 2-Clause licence), from which 0.3 MB are
    downloaded once. It has no pointing, and its scale is nominal.

    Returns
    -------
    `~ndcube.NDCube`
        The scan has 60 x 50 pixels of 0.1 arcsec, and 27 wavelengths in air. Its rest wavelength is that of MCALF.

    Examples
    --------
    >>> from sunkit_fibril.data import ibis_scan
    >>> ibis_scan().data.shape  # doctest: +REMOTE_DATA
    (27, 60, 50)
    """
    spectra = fits.getdata(sample_path("ibis/ibis8542_spectra.fits"), memmap=False).astype(np.float32)
    wavelengths = np.loadtxt(sample_path("ibis/ibis8542_wavelengths.txt")) * u.AA
    cube = make_cube(
        spectra, wavelengths, scale=0.1 * u.arcsec / u.pix, rest_wavelength=8542.099145 * u.AA, medium="air"
    )
    cube.meta.update(TELESCOP="DST", INSTRUME="IBIS")
    return cube
