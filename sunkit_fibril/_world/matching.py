"""How the pixels of one image relate to those of another, which may have another time, observer or frame."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame
from numpy.typing import NDArray
from scipy import ndimage
from sunpy.coordinates import Helioprojective, propagate_with_solar_surface

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.headers import axes
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.maps import FRAME_KEYS, image_wcs
from sunkit_fibril._world.rotation import seconds_between
from sunkit_fibril._world.wcs import SAME_PIXELS, same_pixels

# Frames under the same coordinates this close in time are one scan of a telescope that tracks its target.
_SCAN_SECONDS = 600
# The Sun turns by up to 0.3 arcsec in this time, which is less than any error of pointing.
_INSTANT_SECONDS = 120
_LONGEST_SECONDS = 24 * 3600
# Many positions are interpolated between exact ones this many pixels apart. sunpy takes over a second for a million.
_FEWEST_TO_INTERPOLATE, _LATTICE_STEP = 20_000, 8


@dataclass(frozen=True)
class GridMatch:
    """How two different grids relate. If ``simultaneous``, both are in one frame."""

    source_wcs: WCS
    target_wcs: WCS
    simultaneous: bool

    def context(self) -> AbstractContextManager[Any]:
        """Return the context in which to transform from one to the other."""
        return nullcontext() if self.simultaneous else propagate_with_solar_surface()

    def locate(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return where pixel positions of the target lie in the source; NaN where its observer does not see them."""
        located = self._interpolate(x, y)
        if located is None:
            return self._transform(x, y)
        if (left := np.isnan(located[0] + located[1])).any():
            located[:, left] = self._transform(x[left], y[left])
        return located[0], located[1]

    def _interpolate(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64] | None:
        """Locate a dense set of positions from a lattice. They are NaN where that is inexact, as near the limb."""
        if x.size < _FEWEST_TO_INTERPOLATE or x.shape != y.shape or not np.isfinite(np.ptp(x) + np.ptp(y)):
            return None
        cells = np.array([y - y.min(), x - x.min()]) / _LATTICE_STEP + 1
        counts = cells.reshape(2, -1).max(axis=1) // 1 + 3
        if counts.prod() > x.size / 4:
            return None
        rows, columns = (np.indices(counts.astype(int)) - 1) * _LATTICE_STEP
        nodes = np.array(self._transform(columns + x.min(), rows + y.min()))
        # Linear interpolation errs by an eighth of the second difference.
        error = np.abs([ndimage.correlate1d(nodes, [1, -2, 1], axis) for axis in (1, 2)]).sum(axis=0).max(axis=0) / 8
        nodes[:, ~(error < SAME_PIXELS)] = np.nan
        return np.array([ndimage.map_coordinates(each, cells, order=1) for each in nodes])

    def _transform(
        self, x: NDArray[np.float64], y: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if self.simultaneous:
            column, row = self.source_wcs.world_to_pixel_values(*self.target_wcs.pixel_to_world_values(x, y))
            return column, row
        with self.context(), ignoring(start="The conversion of these 2D helioprojective coordinates to 3D is all NaN"):
            position = self.target_wcs.pixel_to_world(x, y).transform_to(wcs_to_celestial_frame(self.source_wcs))
        column, row = self.source_wcs.world_to_pixel(position)
        seen = position.is_visible() if isinstance(position.frame, Helioprojective) else True
        return np.where(seen, column, np.nan), np.where(seen, row, np.nan)


def match_grids(
    source: Cards, source_wcs: WCS, target: Cards, target_wcs: WCS, *, name: str, target_name: str
) -> GridMatch | None:
    """Return `None` for equal grids, and refuse those that cannot be related. The target is helioprojective."""
    pair, shape = f"{name} and {target_name}", source_wcs.array_shape
    heliographic = axes.in_other_frame(source)
    has_pointing = [has_pointing_and_date(cards) for cards in (source, target)]
    seconds = abs(seconds_between(source, target)) if all(has_pointing) else 0
    same_view = not heliographic and (not all(has_pointing) or _same_observer(source, target))
    alike = same_view and shape == target_wcs.array_shape and seconds <= _SCAN_SECONDS
    # Against a bare array, only the steps can be compared.
    if alike and same_pixels(source_wcs, target_wcs, shape, steps_only=has_pointing[0] != has_pointing[1]):
        return None
    if has_pointing[0] != has_pointing[1] or (heliographic and not all(has_pointing)):
        raise ValueError(
            f"{pair} are on different grids, and {target_name if has_pointing[0] else name} has no pointing or no "
            "date to align them by. Give it both, with make_map(array, scale=..., center=..., date=...)."
        )
    if seconds > _LONGEST_SECONDS:
        raise ValueError(
            f"{pair} were taken {seconds / 3600:.1f} hours apart, too long to show the same structures. "
            "Use Maps less than a day apart, or correct their DATE-OBS."
        )

    simultaneous = same_view and seconds <= _INSTANT_SECONDS
    if simultaneous:
        geometry = {key: value for key, value in source.items() if key not in FRAME_KEYS}
        wcs = image_wcs(geometry | {key: target[key] for key in FRAME_KEYS if key in target}, shape)
    else:
        wcs = source_wcs.deepcopy()
        wcs.wcs.aux.rsun_ref = target["RSUN_REF"]
    return GridMatch(wcs, target_wcs, simultaneous)


def has_pointing_and_date(cards: Cards) -> bool:
    """Tell whether a repaired header says both where and when the Sun was seen."""
    return axes.has_pointing(cards) and "DATE-OBS" in cards


def _same_observer(first: Cards, second: Cards) -> bool:
    """Tell whether the Sun looks the same, to 0.3 arcsec, as it does from any two places on or near the Earth."""
    apart = np.hypot((first["HGLN_OBS"] - second["HGLN_OBS"] + 180) % 360 - 180, first["HGLT_OBS"] - second["HGLT_OBS"])
    return bool(apart < 0.02 and abs(first["DSUN_OBS"] / second["DSUN_OBS"] - 1) < 3e-4)
