"""Find cloud and obstacles, from how the disk departs from the smooth limb darkening of a clear Sun."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.arrays import bin_image, finite_median, unbin_image
from sunkit_fibril._world.disk.limb import Limb

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]

#: A part of the disk with less than this share of the clear Sun's light is obscured.
LEAST_TRANSMISSION = 0.85
# Brightness is measured in cells of about 20 arcsec, and then as the median of a square of cells. That square is
# more than twice as wide as the widest filaments and most sunspots, which therefore leave no trace.
_CELLS_A_RADIUS, _SQUARE = 45, 7
# Beyond this many radii, the brightness depends too much on the seeing and on the fit of the limb.
_RIM = 0.97
# The clear Sun follows its limb darkening within this fraction.
_SCATTER = 0.05
# The passband of a narrow filter drifts across the field, which tilts the brightness by up to this much at the limb.
_FILTER_TILT = 0.08
# A large sunspot with its dark fibrils can dim a square too, but not over this share of the disk, nor below this.
_ACTIVE_REGION_AREA, _ACTIVE_REGION_BRIGHTNESS = 0.025, 0.65
# An obstacle too narrow for the squares is darker than any filament, and longer (in radii) than any umbra.
_OPAQUE, _OPAQUE_LENGTH = 0.25, 0.12
# Within this many radii, neighbouring cells of an unstretched image scatter by 1 to 2%, which is less than this.
_INNER_DISK, _NETWORK_CONTRAST = 0.8, 0.025
_ALL_NEIGHBOURS = np.ones((3, 3), bool)


class Transmission(NamedTuple):
    """What lies between the Sun and the camera."""

    #: The pixels of the disk that are hidden or dimmed, with a margin.
    obscured: Mask
    #: The root mean square of the disk's large-scale departure from the clear Sun, as a fraction.
    unevenness: float
    #: The brightness of the clear disk's centre above the sky.
    level: float


def measure_transmission(light: Floats, limb: Limb) -> Transmission:
    """Compare the disk with a clear Sun. ``light`` is zero where no light falls, and NaN where it is unknown."""
    fine = max(round(limb.radius / _CELLS_A_RADIUS / 5), 1)
    blocks = bin_image(light, fine)
    blocks[limb.zoomed(1 / fine).radial_distance(blocks.shape) > _RIM] = np.nan
    side = max(round(limb.radius / _CELLS_A_RADIUS / fine), 1)
    cells = finite_median(_squares(blocks, side)[::side, ::side])
    outline = limb.zoomed(1 / (fine * side))
    rows, columns = np.indices(cells.shape)
    places: NDArray[np.complex128] = np.asarray((columns + 1j * rows - outline.centre) / outline.radius)
    measured = np.isfinite(cells)
    if not (cells[measured] > 0).any():
        return Transmission(limb.radial_distance(light.shape) < 1, 1.0, 0.0)

    pedestal = _lost_pedestal(np.where(np.abs(places) < _INNER_DISK, cells, np.nan))
    cells, blocks = cells + pedestal, blocks + pedestal
    clear = _clear_sun(cells, np.sqrt(1 - np.minimum(np.abs(places), _RIM) ** 2))
    ratio = np.where(measured, finite_median(_squares(cells / clear, _SQUARE, centred=True)), np.nan)
    unevenness = float(np.sqrt(np.mean((ratio[measured] - 1) ** 2)))
    hidden = _hidden(ratio / _tilt(ratio, places))
    # The rim takes after the nearest cell that was measured.
    hidden = hidden[tuple(ndimage.distance_transform_edt(~measured, return_distances=False, return_indices=True))]
    hidden = unbin_image(ndimage.binary_dilation(hidden, _ALL_NEIGHBOURS), side, blocks.shape)

    opaque = _long_parts(blocks < _OPAQUE * unbin_image(clear, side, blocks.shape), _OPAQUE_LENGTH * limb.radius / fine)
    if opaque.any():
        hidden |= ndimage.maximum_filter(opaque, 2 * side + 3)
    obscured = unbin_image(hidden, fine, light.shape)
    if hidden.any():
        obscured &= limb.radial_distance(light.shape) < 1 + limb.flattening / 2
    return Transmission(obscured, unevenness, float(clear.max()) - pedestal)


def _lost_pedestal(cells: Floats) -> float:
    """Return the light to add to an image whose contrast was stretched, to make its network as faint as the Sun's."""
    # Cloud is smooth, and so hardly changes a second difference. For unit noise its median size is 1.65.
    scatter = finite_median(np.abs(np.diff(cells, 2, axis=0)).ravel()) / 1.65
    return float(np.fmax(scatter / _NETWORK_CONTRAST - finite_median(cells.ravel()), 0))


def _squares(image: Floats, side: int, *, centred: bool = False) -> Floats:
    """View the square that starts at each pixel, or is centred on it, with its values along the last axis."""
    before = side // 2 if centred else 0
    padded = np.pad(image, (before, side - 1 - before), constant_values=np.nan)
    return sliding_window_view(padded, (side, side)).reshape(*image.shape, -1)


def _clear_sun(cells: Floats, mu: Floats) -> Floats:
    """Return the limb darkening that most cells follow and few exceed, since cloud can only dim them."""
    lit = cells > 0
    values, best = np.log(cells[lit]), (-np.inf, mu)
    # From an image whose limb darkening was removed to one whose contrast was stretched.
    for darkening in np.arange(-0.1, 0.95, 0.05):
        law = 1 - darkening * (1 - mu)
        levels = np.sort(values - np.log(law[lit]))
        below, above, far_above = (levels.searchsorted(levels + _SCATTER * times) for times in (-1, 1, 2))
        scores = above - below - 1.5 * (len(levels) - far_above)
        if scores.max() > best[0]:
            best = scores.max(), law * np.exp(levels[scores.argmax()])
    clear = best[1]
    for _ in range(3):
        follows = np.abs(cells / clear - 1) < 1.5 * _SCATTER
        # The law is free to curve only where the clear cells span it.
        if not follows.any() or np.ptp(mu[follows]) < 0.5:
            break
        clear = np.polynomial.Polynomial.fit(mu[follows], cells[follows], 2)(mu).clip(0.05 * clear.max())
    return clear


def _tilt(ratio: Floats, places: NDArray[np.complex128]) -> Floats:
    """Return the plane through the nearly clear cells, no steeper than a filter can make it."""
    near = np.abs(ratio - 1) < 1 - LEAST_TRANSMISSION
    design = np.stack([np.ones(near.sum()), places[near].real, places[near].imag], axis=1)
    offset, *slopes = np.linalg.lstsq(design, ratio[near] - 1, rcond=None)[0]
    slope = complex(*slopes)
    slope *= _FILTER_TILT / max(abs(slope), _FILTER_TILT)
    return 1 + offset + (places * slope.conjugate()).real


def _hidden(ratio: Floats) -> Mask:
    """Return the dim cells, and the parts that they cut off unless those are clear."""
    dim = ratio < LEAST_TRANSMISSION
    # Cloud has soft edges, so a dim part reaches out to where half of that light is lost.
    dim = ndimage.binary_dilation(dim, iterations=_SQUARE // 2, mask=ratio < (1 + LEAST_TRANSMISSION) / 2)
    disk = np.isfinite(ratio)
    patches, _ = ndimage.label(dim, _ALL_NEIGHBOURS)
    large = np.bincount(patches.ravel())[patches] > _ACTIVE_REGION_AREA * disk.sum()
    dim &= large | np.isin(patches, patches[ratio < _ACTIVE_REGION_BRIGHTNESS])
    if not dim.any():
        return dim
    # A gap narrower than the square cannot be shown to be clear.
    gaps = ndimage.grey_opening(~dim, _SQUARE) & disk
    parts, count = ndimage.label(gaps)
    labels = np.arange(1, count + 1)
    follows = ndimage.sum_labels(np.abs(ratio - 1) < 2 * _SCATTER, parts, labels)
    kept = (follows > 0.75 * np.bincount(parts.ravel())[1:]) | (follows == follows.max(initial=0))
    return disk & ~np.isin(parts, labels[kept & (follows > 2 * _SQUARE**2)])


def _long_parts(region: Mask, length: float) -> Mask:
    parts, _ = ndimage.label(region, _ALL_NEIGHBOURS)
    extents = [np.hypot(*(side.stop - side.start for side in box)) for box in ndimage.find_objects(parts)]
    return np.array([0, *extents])[parts] > length
