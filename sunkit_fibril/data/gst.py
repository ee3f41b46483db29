"""The test images of the FibrilNet paper (Jiang et al. 2021), taken by the Goode Solar Telescope at Big Bear."""

import astropy.units as u
import numpy as np
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._world.make_map import make_map
from sunkit_fibril.data._fetch import sample_path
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
