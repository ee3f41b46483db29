"""Correct the pointing of a Map by matching it to another."""

from dataclasses import dataclass
from operator import itemgetter

import astropy.units as u
import numpy as np
from scipy import linalg
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.align import column_step
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.image import unpack_map
from sunkit_fibril._world.maps import check_map
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril._world.registration import Match, Motion, Plane, correlate, middle_of, offsets_of, refine
from sunkit_fibril._world.repoint import grid_at, map_on, with_view_of
from sunkit_fibril.analysis.alignment.features import features, is_magnetogram, resampled
from sunkit_fibril.analysis.tracking.linking.views import centre_of

# The pixels along each side of the Map in the search and in the final fit, and along the sky that is searched.
_SEARCH_SIDE, _FIT_SIDE, _LARGEST_SKY = 90, 400, 640
# A Map must be at least this many pixels of the search across.
_SMALLEST_SIDE = 16
# The search tries rolls up to this many degrees, and these scales. The fit reaches a little beyond both.
_MAX_ROLL, _SCALES = 11, (0.96, 1, 1.04)
# A match must correlate this many times better than any with the mirror image does.
_MARGIN = 1.35
# Beyond this share of the radius, the limb would outweigh everything else.
_DISK = 0.97
# Real images of two layers or times differ over whole active regions, which the scatter within a field cannot show.
# The benchmark "alignment" checks this factor, between cut-outs and a much larger field.
_ERROR_FACTOR = 2.5


@accepts_planes
def coalign(
    smap: GenericMap, reference: GenericMap, *, max_shift: u.Quantity = 120 * u.arcsec, full_search: bool = False
) -> GenericMap:
    """
    Correct the pointing, roll and scale of an image by matching it to a reference. Its pixels are not changed.

    Parameters
    ----------
    smap : `~sunpy.map.GenericMap`
        The image. It should show some plage, network or spots. Its roll may be 10 deg wrong, and its scale 5%.
    reference : `~sunpy.map.GenericMap`
        A line-of-sight magnetogram, a continuum image, AIA 1600 or 304, or another chromospheric image, whose
        pointing is trusted. The solar rotation between the two times is allowed for.
    max_shift : `~astropy.units.Quantity`, optional
        How far the pointing may be wrong along each axis.
    full_search : bool, optional
        Try every roll, and the mirror image. A Map without pointing needs this, and is then sought on the whole disk;
        if it has no date either, it gets that of the reference.

    Returns
    -------
    `~sunpy.map.GenericMap`
        The same pixels with corrected coordinates. The header records the correction and its errors; see
        :ref:`alignment`. Use `copy_pointing` to pass it on to a tracing or a cube.

    Raises
    ------
    ValueError
        If no match stands out from chance.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> sun = sf.data.simulate_disk(size=512)
    >>> part = sun.submap([150, 200] * u.pix, top_right=[249, 299] * u.pix)
    >>> wrong = part.shift_reference_coord(30 * u.arcsec, 0 * u.arcsec)
    >>> round(sf.coalign(wrong, sun).meta["coal_dx"])
    -30
    """
    own, reach = unpack_map(smap).grid, positive_value(max_shift, u.arcsec, "max_shift")
    check_map(reference, "reference")
    grid = own if own.has_pointing else with_view_of(own, reference, "reference")
    centre = centre_of(grid)
    sides = np.hypot(*grid.pixel_matrix) * grid.shape[::-1]
    size, radius = float(np.sqrt(sides.prod())), float(np.hypot(*sides)) / 2
    if grid is not own:
        if not full_search:
            raise ValueError("smap has no pointing to start from. Pass full_search=True to seek it on the whole disk.")
        centre, reach = 0j, max(grid.solar_radius - radius, reach)
    finest = max(grid.pixel_size, column_step(reference, "reference"))
    pixel = max(finest, size / _SEARCH_SIDE, 2 * (radius + reach) / _LARGEST_SKY)
    if sides.min() < _SMALLEST_SIDE * pixel:
        raise ValueError(
            f"smap is {sides.min():.3g} arcsec across, too small to be found with pixels of {pixel:.2g} arcsec. Use a "
            "larger field, a finer reference, or a better pointing with a smaller max_shift."
        )
    pair = _Pair(smap, reference, grid, is_magnetogram(smap), is_magnetogram(reference))
    kinds, mirrored, motion = _search(pair, centre, radius + reach, pixel, full_search)
    for step in (pixel, max(finest, size / _FIT_SIDE)):
        centre, start = centre + motion.shift, Motion(0j, motion.factor)
        sky = features(pair.sky(centre, 1.1 * radius + 8 * step, step), step, kinds[1])
        fitted = refine(sky, features(pair.image(step, mirrored), step, kinds[0]), start, scale=True)
        if fitted is None:
            raise ValueError("smap resembles reference, but their fine structure does not fix its roll and scale.")
        match, motion = fitted, Motion(fitted.motion.shift * step, fitted.motion.factor)
    return _corrected(smap, pair, centre + motion.shift, match, mirrored, step)


@dataclass(frozen=True)
class _Pair:
    """The two Maps, on square pixels."""

    smap: GenericMap
    reference: GenericMap
    grid: SkyGrid
    smap_is_magnetic: bool
    reference_is_magnetic: bool

    def matrix(self, mirrored: bool) -> tuple[np.ndarray, complex]:
        """Split the pixel matrix into a part that makes the pixels square, and the roll."""
        turn, stretch = linalg.polar(self.grid.pixel_matrix)
        flip = np.diag([1, np.sign(np.linalg.det(turn)) * (-1 if mirrored else 1)])
        return flip @ stretch, complex(*turn[:, 0])

    def image(self, pixel: float, mirrored: bool) -> Plane:
        """Return the Map, not yet rolled."""
        stretch = self.matrix(mirrored)[0]
        offsets = pixel * offsets_of((np.abs(np.diag(stretch)) * self.grid.shape[::-1] / pixel).astype(int)[::-1])
        x, y = np.tensordot(np.linalg.inv(stretch), [offsets.real, offsets.imag], axes=1)
        return resampled(self.smap, x + 1j * y + middle_of(self.grid.shape), magnetic=self.smap_is_magnetic)

    def sky(self, centre: complex, reach: float, pixel: float) -> Plane:
        """Return the reference round ``centre``, with north up, as it would be at the time of the Map."""
        shape = (2 * int(reach / pixel) + 1,) * 2
        y, x = np.indices(shape, float)
        x, y = grid_at(self.grid, shape, centre, pixel * np.eye(2)).locate(
            self.reference, x, y, name="reference", own_name="smap"
        )
        if self.grid.has_pointing:
            x[np.abs(centre + pixel * offsets_of(shape)) > _DISK * self.grid.solar_radius] = np.nan
        return resampled(self.reference, x + 1j * y, magnetic=self.reference_is_magnetic)

    def kinds(self) -> list[tuple[str, str]]:
        """Return the kinds of `features` that the two may have in common."""
        ours, theirs = ("flux" if each else "activity" for each in (self.smap_is_magnetic, self.reference_is_magnetic))
        if "flux" in (ours, theirs):
            return [(ours, theirs)]
        return [("brightness", "brightness"), ("spots", "spots")]


def _search(
    pair: _Pair, centre: complex, reach: float, pixel: float, everything: bool
) -> tuple[tuple[str, str], bool, Motion]:
    """Return the features that match best, whether the Map is mirrored, and its motion from ``centre`` in arcsec."""
    sky, image = pair.sky(centre, reach, pixel), pair.image(pixel, False)
    if not np.isfinite(sky).any():
        raise ValueError("reference does not cover the part of the disk round smap; check their pointing and dates.")
    # From one roll to the next, the corners move by two pixels.
    step = 4 / np.hypot(*image.shape)
    count = np.ceil(np.radians(180 if everything else _MAX_ROLL) / step)
    rolls = pair.matrix(False)[1] * np.exp(1j * step * np.arange(-count, count + 1))
    factors, found = np.outer(rolls, [1] if everything else _SCALES).ravel(), []
    for kinds in pair.kinds():
        ours, theirs = features(image, pixel, kinds[0]), features(sky, pixel, kinds[1])
        (direct, motion), (flipped, other) = (correlate(theirs, each, factors) for each in (ours, ours[::-1]))
        # The mirror image has the same texture and is nowhere on the Sun, so it shows what chance can do.
        found += [(direct / (flipped + 1e-9), kinds, False, motion), (flipped / (direct + 1e-9), kinds, True, other)]
    margin, kinds, mirrored, motion = max(found, key=itemgetter(0))
    if margin < _MARGIN:
        raise ValueError(
            f"No match between smap and reference stands out from chance: the best is {margin:.2f} times that of a "
            f"mirror image, and {_MARGIN} is needed. Use a larger field with plage or spots, or a reference nearer in "
            "time; if the pointing may be far off, raise max_shift or pass full_search=True."
        )
    if mirrored and not everything:
        raise ValueError("Only the mirror image of smap matches reference. Pass full_search=True to correct that too.")
    return kinds, mirrored, Motion(motion.shift * pixel, motion.factor)


def _corrected(
    smap: GenericMap, pair: _Pair, centre: complex, match: Match, mirrored: bool, pixel: float
) -> GenericMap:
    (stretch, roll), factor = pair.matrix(mirrored), match.motion.factor
    matrix = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]]) @ stretch
    shift = centre - centre_of(pair.grid)
    values = {"DX": shift.real, "DY": shift.imag, "ROL": np.angle(factor / roll, deg=True), "SCL": abs(factor)}
    errors = {"DXY": pixel * match.errors[:2].max(), "ROL": np.degrees(match.errors[2]), "SCL": match.errors[3]}
    record = {f"COAL_{key}": float(value) for key, value in (values | {"COR": match.correlation}).items()}
    record |= {f"COALE{key}": _ERROR_FACTOR * float(value) for key, value in errors.items()} | {"COAL_MIR": mirrored}
    grid = grid_at(pair.grid, pair.grid.shape, centre, matrix)
    return map_on(grid, smap, np.array(smap.data), record, keep_mask=True)
