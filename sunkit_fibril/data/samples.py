"""Real observations: the GST images of the FibrilNet paper (Jiang et al. 2021), a FISS scan and an IBIS scan."""

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._world.cube.make import make_cube
from sunkit_fibril._world.cube.wavelengths import find_spectral_axis
from sunkit_fibril._world.make_map import make_map
from sunkit_fibril.data._fetch import sample_path
from sunkit_fibril.io.cubes.read import read_cube
from sunkit_fibril.io.images import read_map

_PREFIXES = {-0.6: "hab060", -0.4: "hab040", 0.0: "har000", 0.4: "har040", 0.6: "har060"}
_LINE_CENTRE = 6562.8
_SCALE = 0.1 * u.arcsec / u.pix


def gst_image(offset: u.Quantity = 0 * u.AA) -> GenericMap:
    """
    Return one of the five H-alpha images of AR 12665 on 2017 July 13 at 20:15:58 UT.

    The file is downloaded once, or read from the folder ``SUNKIT_FIBRIL_DATA``. It is a picture, so the Map has no
    pointing. Its scale of 0.1 arcsec per pixel is inferred from the field of view.

    Parameters
    ----------
    offset : `~astropy.units.Quantity`, optional
        The offset from the line centre, which may be -0.6, -0.4, 0, 0.4 or 0.6 Angstrom.

    Returns
    -------
    `~sunpy.map.GenericMap`
        The image, of 720 x 720 pixels.

    Examples
    --------
    >>> gst_image().data.shape  # doctest: +REMOTE_DATA
    (720, 720)
    """
    angstrom = float(np.round(to_value(offset, u.AA, "offset"), 3))
    if angstrom not in _PREFIXES:
        raise ValueError(f"offset is {offset}; the images are at {', '.join(map(str, _PREFIXES))} Angstrom.")
    return _read("image", angstrom)


def gst_label() -> GenericMap:
    """
    Return the fibrils that the tool of Jing et al. (2011) found in the line-centre `gst_image`.

    They were traced by that algorithm and not by a person. The lines are two pixels wide, so
    `~sunkit_fibril.fibrils.metrics.thicken` a tracing before you compare it with them.

    Returns
    -------
    `~sunpy.map.GenericMap`
        A mask that is above zero on the fibrils.

    Examples
    --------
    >>> gst_label().data.shape  # doctest: +REMOTE_DATA
    (720, 720)
    """
    return _read("label", 0.0)


def _read(folder: str, offset: float) -> GenericMap:
    picture = read_map(sample_path(f"gst/test/{folder}/{_PREFIXES[offset]}_20170713_201558.png"), scale=_SCALE)
    smap = make_map(picture.data, scale=_SCALE, date="2017-07-13T20:15:58")
    smap.meta.update({"obsrvtry": "BBSO", "telescop": "GST", "instrume": "VIS"})
    smap.meta.update({"wavelnth": _LINE_CENTRE + offset, "waveunit": "Angstrom"})
    return smap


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
