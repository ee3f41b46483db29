"""World coordinates for cubes, in forms that can be sliced, rebinned and pickled."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.wcs import WCS
from scipy.interpolate import make_interp_spline

from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._utils.warnings import FILTERS_LOCK
from sunkit_fibril._world.headers.axes import MATRIX_KEYS
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.wcs import WrappedWCS, build_wcs, key_axes

# The key in a cube's `meta` of how far each pixel's wavelengths lie above those of the WCS, in Angstrom.
SHIFT_KEY = "wavelength_shift"
# Where wavelengths differ in that, this holds a number N for each, and its shifts are under "wavelength_shift_N".
SHIFT_NUMBER_KEY = "wavelength_shift_number"
# The physical type of an axis that counts scans whose times are not known.
SCAN_TYPE = "custom:scan_number"


class UnevenWCS(WrappedWCS):
    """
    A FITS WCS with a list of wavelengths along one axis.

    A FITS -TAB axis would do the same, but such a WCS cannot be pickled, and ``wcs.spectral`` crashes on it.
    """

    def __init__(self, wcs: WCS, axis: int, wavelengths: np.ndarray) -> None:
        # The wrapped WCS has one Angstrom a pixel from zero, so a wavelength is a pixel of it.
        super().__init__(wcs)
        self._axis = axis
        self._to_wavelength = make_interp_spline(np.arange(len(wavelengths)), wavelengths, k=1)
        self._to_pixel = make_interp_spline(*np.unique(wavelengths, return_index=True), k=1)

    def pixel_to_world_values(self, *pixel_arrays: Any) -> Any:
        """Convert pixel coordinates to world coordinates."""
        pixels = list(pixel_arrays)
        pixels[self._axis] = self._to_wavelength(pixels[self._axis])
        return self.wrapped.pixel_to_world_values(*pixels)

    def world_to_pixel_values(self, *world_arrays: Any) -> Any:
        """Convert world coordinates to pixel coordinates."""
        pixels = list(self.wrapped.world_to_pixel_values(*world_arrays))
        pixels[self._axis] = self._to_pixel(pixels[self._axis])
        return tuple(pixels)


def spectral_wcs(header: Mapping[str, Any], wavelengths: np.ndarray, *, axis: int, in_air: bool) -> Any:
    """Return the WCS of ``header`` with ``wavelengths``, in Angstrom, along the FITS ``axis`` (counted from 1)."""
    step = (wavelengths[-1] - wavelengths[0]) / max(len(wavelengths) - 1, 1)
    even = len(wavelengths) == 1 or (step != 0 and np.abs(np.diff(wavelengths) - step).max() < 1e-9)
    cards = {key: value for key, value in header.items() if axis not in key_axes(key)}
    cards |= {f"CTYPE{axis}": "AWAV" if in_air else "WAVE", f"CUNIT{axis}": "Angstrom", f"CRPIX{axis}": 1.0}
    cards |= {f"CRVAL{axis}": wavelengths[0] if even else 0.0, f"CDELT{axis}": (step or 1.0) if even else 1.0}
    return build_wcs(cards) if even else UnevenWCS(build_wcs(cards), axis - 1, wavelengths)


def fit_sky(pixels: np.ndarray, degrees: np.ndarray, projection: Mapping[str, Any]) -> tuple[Cards, float]:
    """
    Return the cards of the linear WCS that best takes ``pixels`` (x and y, point) to ``degrees`` (lon and lat, point).

    ``projection`` holds CTYPE, CRVAL in degrees and any PV cards. Also return the largest misfit, in pixels.
    """
    with FILTERS_LOCK:
        plane = WCS(naxis=2)
    plane.wcs.ctype = [projection["CTYPE1"], projection["CTYPE2"]]
    plane.wcs.crval = [projection["CRVAL1"], projection["CRVAL2"]]
    plane.wcs.set_pv([(int(key[2]), int(key[4:]), value) for key, value in projection.items() if key[:2] == "PV"])
    arcsec = plane.wcs.s2p(degrees.T, 1)["pixcrd"] * 3600
    design = np.column_stack([*(pixels + 1), np.ones(pixels.shape[1])])
    solution = np.linalg.lstsq(design, arcsec, rcond=None)[0]
    # Rounding restores the header's own numbers, which the trip through the sphere has disturbed.
    matrix = solution[:2].T.round(9)
    inverse = np.linalg.pinv(solution[:2].T)
    steps = np.hypot(*matrix)
    if not (matrix[0, 1] or matrix[1, 0]):
        steps = np.diag(matrix)
    cards = dict(projection)
    for axis, pixel in enumerate((-inverse @ solution[2]).round(6), start=1):
        reference = round(((projection[f"CRVAL{axis}"] + 180) % 360 - 180) * 3600, 8)
        cards |= {f"CRPIX{axis}": pixel, f"CRVAL{axis}": reference, f"CDELT{axis}": steps[axis - 1]}
        cards[f"CUNIT{axis}"] = "arcsec"
    cards |= dict(zip(MATRIX_KEYS, (matrix / np.where(steps, steps, 1)[:, None]).ravel().tolist(), strict=True))
    return cards, float(np.abs((design @ solution - arcsec) @ inverse.T).max())


def tangent_plane(degrees: np.ndarray) -> Cards:
    """Return the ``projection`` for `fit_sky` that touches the sky in the middle of ``degrees``."""
    longitude, latitude = ((degrees + 180) % 360 - 180).mean(axis=1)
    return {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN", "CRVAL1": longitude, "CRVAL2": latitude}


def checked_wavelengths(wavelengths: Any) -> np.ndarray:
    """Return a user's list of wavelengths in Angstrom."""
    example = "(6562.8 + np.linspace(-1.5, 1.5, 17)) * u.AA"
    values = to_value(wavelengths, u.AA, "wavelengths", example=example)
    if np.ndim(values) != 1 or not len(values) or not np.all(values > 0):
        raise ValueError(f"wavelengths must be a list of absolute wavelengths, such as {example}, not {wavelengths}.")
    if len(values) > 1 and np.ptp(values) == 0:
        raise ValueError(f"wavelengths are all {values[0]} Angstrom. Give that of each plane, such as {example}.")
    return np.array(values)


def description(cards: Cards) -> Cards:
    """Return the cards that stay true of a cube when it is sliced or rebinned."""
    return {key: value for key, value in cards.items() if not key_axes(key) and not key.startswith("NAXIS")}
