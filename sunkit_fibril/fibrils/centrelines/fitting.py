"""Smooth, evenly sampled curves through measured centres, with their angles on the sky."""

import numpy as np

from sunkit_fibril._utils.angles import doubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.curves.polynomials import Floats, fit_y_on_x, smooth_fit
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.working_image import WorkingImage

#: The highest degree of the published fits of y on x; `None` is the parametric fit.
ORIENTATION_FITS = {"parametric": None, "polynomial": 10, "quadratic": 2}


def fit_curves(
    curves: Curves, centres: Curves, working: WorkingImage, pixel_matrix: Floats, orientation_fit: str
) -> Curves:
    """
    Fit the ``centres`` that were measured at the points of ``curves``, on the working grid.

    The result is in input pixels, whose ``pixel_matrix`` is given, and is evenly spaced on the sky. Its fields are the
    ``distance`` from the start in arcsec, the unit ``tangent`` as west + i north, the `doubled` orientation as
    ``axis``, and the ``orientation_error`` in degrees. The property ``curvature`` is what the fit has left out.
    """
    fitted, to_sky = smooth_fit(centres), pixel_matrix * working.zoom
    per_x, per_y = to_sky[0] + 1j * to_sky[1]
    spacing, slope = np.sqrt(abs(np.linalg.det(to_sky))), fitted["slope"]
    tangent = slope.real * per_x + slope.imag * per_y
    speed = np.maximum(np.abs(tangent), 1e-9 * spacing)
    # Oblong pixels stretch a small angle by this much on the sky.
    error = np.minimum(np.degrees(fitted["direction_error"] * np.abs(slope) * (spacing / speed) ** 2), 90.0)
    on_sky = Curves(fitted.points.real * per_x + fitted.points.imag * per_y, curves.starts, {}, curves.properties)
    fields = {"distance": on_sky.along, "tangent": tangent / speed, "orientation_error": error}
    if highest := ORIENTATION_FITS[orientation_fit]:
        west, north = to_sky @ curves.xy.T / spacing
        fields["axis"] = doubled(np.degrees(np.arctan(fit_y_on_x(west, north, curves.starts, highest))))
        fields["orientation_error"] = np.full_like(error, np.nan)
    measured = centres.points.real * per_x + centres.points.imag * per_y
    curvature = _parabola_curvature(
        on_sky, ((measured - on_sky.points) * tangent.conj() / speed).imag, centres["weight"]
    )
    even = resample(on_sky.with_fields(**fields).with_properties(curvature=curvature), step=spacing)
    tangent = np.exp(1j * np.angle(even["tangent"]))
    x, y = np.linalg.solve(to_sky, even.xy.T)
    even = even.with_fields(tangent=tangent, axis=np.exp(1j * np.angle(even["axis"])) if highest else tangent**2)
    return even.with_points(working.to_input(x + 1j * y))


def _parabola_curvature(curves: Curves, offsets: Floats, weights: Floats) -> Floats:
    """Return the unsigned curvature of the parabola that fits the sideways ``offsets`` from each curve."""
    along = curves.along - curves.mean(curves.along, weights)[curves.owners]
    second, third = (curves.mean(along**power, weights)[curves.owners] for power in (2, 3))
    # The square, less the straight line that fits it.
    term = along**2 - second - along * third / np.maximum(second, 1e-12)
    return 2 * np.abs(curves.mean(offsets * term, weights)) / np.maximum(curves.mean(term**2, weights), 1e-12)
