"""Decide whether a full-disk image can be trusted."""

import math
from collections.abc import Iterator
from dataclasses import replace

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._utils.arrays import bin_image, sample_at, unbin_image
from sunkit_fibril._utils.errors import SpoiledDiskError
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.disk.limb import ELLIPSE_COVERAGE, PIXEL_SLACK, Limb, find_limb
from sunkit_fibril._world.disk.whole_disk import disk_grid, spans_the_disk
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.image import Image, unpack_map
from sunkit_fibril._world.maps import is_intensity
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.quality.result import DiskQuality
from sunkit_fibril.quality.sharpness import Detail, measure_detail
from sunkit_fibril.quality.transmission import Transmission, measure_transmission

# The limits below are explained in docs/methods/disks.rst. These two are fractions of the radius.
_OFF_CENTRE, _WRONG_RADIUS = 0.005, 0.015
# Fractions of the disk.
_OBSCURED, _HIDDEN = 0.02, 0.95
# Fractions of the brightness.
_UNEVEN, _NOISY = 0.08, 0.2
_SMEARED = 2.0
# At an edge that was cut, the first pixels have this share of the light of those further in.
_CUT = 0.8
# The mean wavelength of the fine structure, in pixels of about an arcsec.
_BLURRED = 26.0
# In Angstrom.
_SEEN_FROM_GROUND = 3000
_ANGLES = np.linspace(0, 2 * np.pi, 181)


def check_disk(smap: GenericMap) -> DiskQuality:
    """
    Check a full-disk image for a wrong pointing, cloud, obstacles, blur and noise.

    `trace_fibrils` does this by itself. Call it to screen frames without tracing them, or to see why one was refused.
    :doc:`/methods/disks` explains the measurements and gives their limits.

    Parameters
    ----------
    smap : `~sunpy.map.GenericMap`
        An intensity image of the whole disk, at any gain and offset. If it has no pointing, the limb is only
        checked for being round.

    Returns
    -------
    DiskQuality
        Whether the frame is usable, what is wrong with it if not, and the measurements behind that verdict.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> sf.check_disk(sf.data.simulate_disk(size=512)).usable
    True
    >>> sf.check_disk(sf.data.simulate_disk(size=512, shift=(10, 0))).reasons
    ('the disk is 42 arcsec from where the header puts it',)
    """
    image = unpack_map(smap)
    disk = disk_grid(image.data, image.grid) or image.grid
    if not spans_the_disk(disk):
        width, height = np.hypot(*image.grid.pixel_matrix) * image.grid.shape[::-1]
        raise ValueError(
            f"smap must show the whole disk, at least 80 pixels across, but it has {image.grid.shape} pixels that "
            f"cover {width:.0f} by {height:.0f} arcsec. Check the frame before you cut it."
        )
    return assess(image, disk)


def screen(
    image: Image, disk: SkyGrid | None, *, keep_spoiled: bool, name: str, off_centre: float = _OFF_CENTRE
) -> DiskQuality | None:
    """Check an image before it is traced, if it is a whole-disk filtergram. Refuse it, or warn, if spoiled."""
    # A field that is wide enough, and has a round edge but no proper limb, is a spoiled disk.
    if disk is None and spans_the_disk(image.grid) and find_limb(image.data) is not None:
        disk = image.grid
    if disk is None or not spans_the_disk(disk) or not is_filtergram(image):
        return None
    quality = assess(image, disk, off_centre)
    if keep_spoiled:
        return quality
    reasons = "; ".join(quality.reasons)
    if not quality.traceable:
        raise SpoiledDiskError(
            f"{name} is a spoiled full disk: {reasons}. check_disk(smap).plot() shows this. Choose another frame, or "
            "pass keep_spoiled=True to trace it all the same.",
            image.grid.cards | quality.header_cards(),
        )
    if not quality.usable:
        left_out = " The obscured parts were left out." if quality.obscured_fraction else ""
        warn(f"This full disk is not fit for statistics: {reasons}.{left_out}")
    elif quality.obscured_fraction:
        warn(f"{quality.obscured_fraction:.1%} of the disk is obscured, and was left out; see check_disk(smap).plot().")
    return quality


def is_filtergram(image: Image) -> bool:
    """Tell whether a dark patch means cloud, as it does not in a velocity, a line width or the corona."""
    return is_intensity(image.unit) and not image.grid.wavelength < _SEEN_FROM_GROUND


def assess(image: Image, disk: SkyGrid, off_centre: float = _OFF_CENTRE) -> DiskQuality:
    """Check an unpacked image, in which the grid ``disk`` says where the Sun is, within ``off_centre`` radii."""
    data, zoom = _on_square_pixels(image.data, np.hypot(*disk.pixel_matrix))
    arcsec = disk.pixel_size * math.sqrt(zoom.prod())

    def to_sky(points: NDArray[np.complex128]) -> NDArray[np.complex128]:
        return disk.to_sky((points.real + 0.5) * zoom[0] - 0.5, (points.imag + 0.5) * zoom[1] - 0.5)

    if disk.has_pointing:
        centre = (np.array(disk.to_pixels(np.zeros((), complex))) + 0.5) / zoom - 0.5
        stated = Limb(complex(*centre), disk.solar_radius / arcsec)
    else:
        stated = Limb(complex(*data.shape[::-1]) / 2, 0.4 * min(data.shape))
    if image.grid.has_pointing and (paint := _paint_of_sky(data, stated)) is not None:
        kept = ndimage.binary_fill_holes(image.valid & ~np.isclose(image.data, paint, rtol=1e-6, atol=0))
        image = replace(image, data=np.where(kept, image.data, np.nan), valid=image.valid & kept)
        data = _on_square_pixels(image.data, np.hypot(*disk.pixel_matrix))[0]
    # If the user has masked the sky, there is no limb to doubt the header with.
    sky_masked = np.isnan(sample_at(data, replace(stated, radius=stated.radius + 4).points(_ANGLES))).all()
    limb = None if sky_masked else find_limb(data)
    # A short arc will do to confirm a header. It proves nothing by itself, and its shape cannot be measured.
    if (
        limb
        and limb.coverage <= ELLIPSE_COVERAGE
        and (not disk.has_pointing or any(_faults_of_geometry(limb, stated, arcsec, off_centre)))
    ):
        limb = None
    # Without a pointing, the limb is all that says where the Sun is.
    expected = stated if image.grid.has_pointing or limb is None else limb
    misplaced = (
        [] if sky_masked and not image.valid.all() else list(_faults_of_geometry(limb, expected, arcsec, off_centre))
    )

    outline = limb or stated
    light = _above_sky(data, outline)
    seen = measure_transmission(light, outline)
    on_disk = outline.radial_distance(data.shape) < 1
    share = float(seen.obscured[on_disk].mean()) if on_disk.any() else 1.0
    detail = measure_detail(light, outline, seen.obscured)
    level = seen.level or math.nan
    angle = math.nan
    if math.isfinite(detail.elongation):
        start, end = to_sky(outline.centre + np.array([0, detail.direction]))
        angle = float(np.angle(end - start, deg=True) % 180)

    grid, found = image.grid, limb or Limb(complex(math.nan), math.nan)
    obscured = unbin_image(seen.obscured, zoom[::-1], grid.shape)
    x, y = disk.to_pixels(to_sky(limb.points(_ANGLES))) if limb else np.empty((2, 0))
    return DiskQuality(
        reasons=(*misplaced, *_faults_of_image(seen, share, detail, level)),
        traceable=not misplaced and share < _HIDDEN,
        sharpness=detail.amplitude / level,
        obscured_fraction=share,
        unevenness=seen.unevenness,
        noise=detail.noise / level,
        smear=detail.elongation,
        smear_angle=angle * u.deg,
        limb_offset=abs(found.centre - expected.centre) * arcsec * u.arcsec,
        limb_radius=found.radius * grid.pixel_size * math.sqrt(zoom.prod()) * u.arcsec,
        flattening=found.flattening,
        limb=grid.pixel_to_world(x, y),
        obscured=grid.to_map(obscured, name="Obscured parts", unit=u.one, cmap="Reds", provenance={}),
        image=grid.to_map(
            image.data, name="Checked image", kind=MapKind.IMAGE, unit=image.unit, cmap="gray", provenance={}
        ),
    )


def _on_square_pixels(
    data: NDArray[np.floating], sides: NDArray[np.float64]
) -> tuple[NDArray[np.floating], NDArray[np.float64]]:
    """Return the image on square pixels of about an arcsec or more, and their size in its own along x and y."""
    factor = max(round(1 / sides.max()), 1)
    data = bin_image(data, factor) if factor > 1 else data
    shape = np.rint(data.shape * sides[::-1] / sides.max())
    zoom = data.shape / shape
    if (zoom != 1).any():
        data = ndimage.zoom(data, 1 / zoom, order=1, mode="nearest", grid_mode=True)
    return data, factor * zoom[::-1]


def _paint_of_sky(data: NDArray[np.floating], stated: Limb) -> float | None:
    """Return the one value to which the sky was set, together with the rim of the disk, if it was."""
    rim = sample_at(data, stated.points(_ANGLES))
    rim = rim[np.isfinite(rim)]
    if rim.size == 0 or np.ptp(rim) > 1e-6 * abs(rim[0]):
        return None
    depth = ndimage.distance_transform_cdt(np.abs(data - rim[0]) > 1e-6 * abs(rim[0]))
    first, further = (np.abs(data[depth == pixels] - rim[0]) for pixels in (1, 4))
    # Seeing softens a true limb, which would be the edge of a disk that is smaller than its header says.
    return float(rim[0]) if further.size and np.median(first) > _CUT * np.median(further) else None


def _above_sky(data: NDArray[np.floating], limb: Limb) -> NDArray[np.floating]:
    """Take away the image's offset, and turn a negative into a positive."""
    small = bin_image(data, step := max(round(limb.radius / 100), 1))
    radius = limb.zoomed(1 / step).radial_distance(small.shape)
    sky, disk = (small[part & np.isfinite(small)] for part in (radius > 1.02, radius < 0.9))
    if sky.size == 0 or disk.size == 0:
        return data
    # The darkest part of the sky, since the rest may be brightened to show prominences.
    return (
        np.quantile(sky, 0.9) - data if np.quantile(disk, 0.9) < np.quantile(sky, 0.1) else data - np.quantile(sky, 0.1)
    )


def _faults_of_geometry(limb: Limb | None, expected: Limb, arcsec: float, off_centre: float) -> Iterator[str]:
    if limb is None:
        yield "no round limb can be found"
        return
    off_centre, wrong_radius = (max(share * expected.radius, PIXEL_SLACK) for share in (off_centre, _WRONG_RADIUS))
    if (offset := abs(limb.centre - expected.centre)) > off_centre:
        yield f"the disk is {offset * arcsec:.0f} arcsec from where the header puts it"
    if abs(limb.radius - expected.radius) > wrong_radius:
        seen, stated = limb.radius * arcsec, expected.radius * arcsec
        yield f"the limb's radius is {seen:.0f} arcsec, but the header says {stated:.0f}"
    if not limb.is_round:
        yield f"the limb is not round: its diameters differ by {limb.flattening:.1%}"


def _faults_of_image(seen: Transmission, share: float, detail: Detail, level: float) -> Iterator[str]:
    if share > _OBSCURED:
        yield f"{share:.0%} of the disk is obscured"
    elif seen.unevenness > _UNEVEN:
        yield f"the brightness is uneven by {seen.unevenness:.0%}, as under thin cloud"
    if detail.noise > _NOISY * level:
        yield f"the noise is {detail.noise / level:.0%} of the brightness"
    # A few features on a blank disk have shapes of their own, which say nothing of the seeing.
    if detail.structured > 0.5:
        if detail.elongation > _SMEARED:
            yield f"the image is smeared: its fine structure is {detail.elongation:.1f} times longer in one direction"
        if detail.frequency < 1 / _BLURRED:
            yield "the image is blurred: its fine structure is lost"
