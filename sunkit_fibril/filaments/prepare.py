"""From a user's Map to the flattened disk, the same way for finding filaments and for training."""

import math

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.disk.surface import radial_distance
from sunkit_fibril._world.disk.whole_disk import disk_grid
from sunkit_fibril._world.image import Image, unpack_map
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.working_image import WorkingImage, resize
from sunkit_fibril.filaments.flatten import WORKING_PIXEL, FlatDisk, flatten, texture
from sunkit_fibril.quality.check import is_filtergram, screen

# In solar radii. Further out, seeing and errors of centring mix the sky into the disk.
_RIM = 0.99
# In solar radii. A filament's own height shifts it by as much, so a header may be this far off centre.
_OFF_CENTRE = 0.02
# What the network is told of the distance from disk centre, if that is unknown.
_USUAL_RADIUS = 0.5
# In arcsec.
_SMALLEST_SIDE, _LARGEST_SIDE, _COARSEST_PIXEL = 60, 8000, 6
# In Angstrom: Ca II K and H, H-beta, H-alpha, Ca II 8542 and He I 10830, and how far from them a header may be.
_LINES, _LINE_REACH = np.array([3934, 3968, 4861, 6563, 8542, 10830]), 15
# The number of sharp, dark specks in a million square arcsec that marks a magnetogram.
_MOST_SPECKS = 100
_REMEDY = "Filaments are found in images of the chromosphere, such as H-alpha filtergrams."


def prepare_disk(smap: GenericMap, *, keep_spoiled: bool = False) -> tuple[Prepared, FlatDisk]:
    """Check a Map, keep to the clear part of the disk, and flatten it."""
    image = unpack_map(smap)
    _check_header(image)
    grid, disk = image.grid, disk_grid(image.data, image.grid)
    radius = None if disk is None else radial_distance(disk)
    radius = np.full(grid.shape, _USUAL_RADIUS, np.float32) if radius is None else radius
    seen = image.valid & (radius < _RIM)
    seen &= ~_padding(image.data, seen)
    flat = _flatten(image, seen, radius)
    if _is_magnetogram(flat):
        raise ValueError(f"smap is covered with sharp dark and bright specks, as a magnetogram is. {_REMEDY}")
    quality = screen(image, disk, keep_spoiled=keep_spoiled, name="smap", off_centre=_OFF_CENTRE)
    if quality is not None and disk is not None and not keep_spoiled:
        offset = quality.limb_offset.to_value(u.arcsec) / disk.solar_radius
        # The check also finds a sky and a rim that were painted over.
        clear = seen & (quality.obscured.data == 0) & np.isfinite(quality.image.data)
        if offset > (1 - _RIM) / 2:
            warn(f"The disk is {quality.limb_offset:.0f} from where the header puts it, and so are the filaments.")
            clear &= radius < _RIM - offset
        if (clear != seen).any():
            seen, flat = clear, _flatten(image, clear, radius)
    if flat.zero:
        warn(
            "The quiet Sun of smap is near or below zero, as if a background was subtracted. Filaments are found as "
            "usual, but their contrasts are on a nominal scale."
        )
    working = WorkingImage(flat.contrast, 0.0, flat.valid, seen, np.divide(grid.shape, flat.valid.shape)[::-1])
    min_width = 2 * max(WORKING_PIXEL, grid.pixel_size)
    return Prepared(image, working, False, min_width, seen, flat.valid, disk, quality), flat


def _check_header(image: Image) -> None:
    grid, sides = image.grid, np.hypot(*image.grid.pixel_matrix)
    if np.abs(_LINES - grid.wavelength).min() > _LINE_REACH:
        raise ValueError(f"By its header, smap was taken at {grid.waveband}. {_REMEDY}")
    if not is_filtergram(image):
        raise ValueError(f"smap is in units of {image.unit}, so it is not an intensity. {_REMEDY}")
    width, height = sides * grid.shape[::-1]
    if min(width, height) < _SMALLEST_SIDE or max(width, height) > _LARGEST_SIDE or sides.max() > _COARSEST_PIXEL:
        raise ValueError(
            f"smap covers {width:.0f} by {height:.0f} arcsec, in pixels of {sides.max():.3g}. Filaments need a field "
            f"of {_SMALLEST_SIDE} to {_LARGEST_SIDE} arcsec, and pixels of {_COARSEST_PIXEL} or less. Give another "
            "image, or check the scale."
        )


def _padding(data: NDArray[np.floating], seen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the zeros that reach the edge of what is seen. Those further in are filaments whose cores were clipped."""
    zeros = seen & (data == 0)
    if not zeros.any() or (data[seen] < 0).any():
        return np.zeros_like(seen)
    parts = ndimage.label(np.pad(zeros | ~seen, 1, constant_values=True))[0]
    return (parts == parts[0, 0])[1:-1, 1:-1]


def _flatten(image: Image, seen: NDArray[np.bool_], radius: NDArray[np.float32]) -> FlatDisk:
    sizes = np.hypot(*image.grid.pixel_matrix)[::-1] * image.grid.shape
    shape = tuple(round(size / WORKING_PIXEL) for size in sizes.tolist())
    # Linear interpolation would blur coarse pixels further, and so widen thin filaments.
    linear = image.grid.pixel_size < WORKING_PIXEL
    share = resize(seen.astype(np.float32), shape, linear=linear)
    if not (share > 0.7).any():
        raise ValueError("smap shows nothing of the solar disk: it is blank or, by its header, lies off the limb.")
    light = resize(np.where(seen, image.data, 0).astype(np.float32), shape, linear=linear) / np.maximum(share, 0.5)
    return flatten(light.astype(np.float32, copy=False), share > 0.7, resize(radius, shape, linear=True))


def _is_magnetogram(flat: FlatDisk) -> bool:
    """Tell whether dark specks abound, far beyond the noise. The chromosphere has few such features, and large ones."""
    inner = flat.valid & (flat.radius < 0.8)
    depth = ndimage.uniform_filter(flat.contrast, 9) - flat.contrast
    noise = max(1.48 * np.median(np.abs(depth[inner])) if inner.any() else math.inf, texture(flat.contrast, flat.valid))
    specks = min(
        ndimage.label(inner & (sign * depth > 5 * noise) & (sign * flat.contrast < -5 * noise))[1] for sign in (1, -1)
    )
    return bool(specks > 5 + _MOST_SPECKS * inner.sum() * WORKING_PIXEL**2 / 1e6)
