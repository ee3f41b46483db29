"""The columns of a catalog that come from the spectra of its fibrils."""

from dataclasses import replace
from typing import Any, Literal

import astropy.units as u
import numpy as np
from ndcube import NDCube

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.analysis._lookup import Corners
from sunkit_fibril.analysis._points import points_of
from sunkit_fibril.analysis.scans.profiles import MeanSpectra, read_profiles, wavelengths_seen
from sunkit_fibril.analysis.scans.velocities import cloud_centres
from sunkit_fibril.fibrils.editing.extraction import extract, offsets_of, working_pixel
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.spectra.lines.setup import SPEED_OF_LIGHT, LineSetup, open_cube
from sunkit_fibril.spectra.lines.window import core_centre

# The core of the line reaches this share of its FWHM from the centre.
_CORE = 0.25


def measure_velocities(
    tracing: FibrilTracing,
    cube: NDCube,
    *,
    window: u.Quantity | Literal["all"] | None = None,
    rest_wavelength: u.Quantity | None = None,
    normalise_planes: Any = False,
    clean: bool = True,
    align: bool = True,
) -> FibrilTracing:
    """
    Give each fibril the wavelengths and the Doppler velocity that `~sunkit_fibril.trace_scan` measures.

    Use it for a tracing that was read from a file and edited, or that was made from one plane of the scan.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils. Their pixels must have the size and the direction of the cube's.
    cube, window, rest_wavelength, normalise_planes, clean, align
        As for `~sunkit_fibril.trace_scan`.

    Returns
    -------
    `~sunkit_fibril.FibrilTracing`
        Its catalog has :ref:`the columns of a scan <scan-catalog>`, also for fibrils that you draw, join or split.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> cube = sf.data.simulate_fibril_scan(shape=(96, 96), count=2).cube
    >>> tracing = sf.trace_fibrils(cube[15], method="threshold")
    >>> measure_velocities(tracing, cube).catalog["velocity"].unit
    Unit("km / s")
    """
    points_of(tracing)
    spectra = open_cube(cube, align)[1]
    if not np.allclose(tracing.grid.pixel_matrix, spectra.grid.pixel_matrix, atol=1e-4 * spectra.grid.pixel_size):
        raise ValueError("The pixels of tracing and cube differ in size or direction. Trace a plane of this cube.")
    polarity = "auto" if tracing.polarity == "bright" else "absorption"
    setup = LineSetup(spectra, window, rest_wavelength, None, polarity, normalise_planes, clean)
    setup.map_blocks(lambda *_: None, "Checking the planes")
    columns = SpectralColumns(setup, tracing.polarity == "bright", have_spectra=True)
    return columns(tracing, np.asarray(tracing.catalog["label"]))


class SpectralColumns:
    """Measures fibrils in one scan. A tracing keeps this, to measure the fibrils that edits make."""

    def __init__(self, setup: LineSetup, bright: bool, have_spectra: bool) -> None:
        self.setup, self.bright, self.have_spectra = setup, bright, have_spectra
        self.centre, self.rest, self.source = _centre_and_zero(setup, have_spectra)

    def __call__(self, tracing: FibrilTracing, labels: np.ndarray) -> FibrilTracing:
        """Return the tracing, whose field may be part of the scan's, with the fibrils of these ``labels`` measured."""
        curves, grid, step = extract(tracing, labels), self.setup.spectra.grid, working_pixel(tracing)
        x, y = tracing.grid.locate(grid, *tracing.grid.pixel_steps(curves.points), name="cube", own_name="the fibrils")
        if curves and not Corners.around(x, y, grid.shape).weights.any():
            raise ValueError("cube does not cover the fibrils. Give the scan that they were traced in.")
        curves = curves.with_points(offsets_of(grid, x, y))
        profiles = read_profiles(self.setup, curves, self.bright, step) if curves else None
        return self.add_to(tracing, labels, self.measure(curves, profiles, step))

    def measure(self, curves: Curves, profiles: MeanSpectra | None, step: float) -> dict[str, Any]:
        """Return the columns of some curves, given their ``profiles`` if there are any curves."""
        seen, (velocity, error) = np.empty((3, 0)), np.full((2, len(curves)), np.nan)
        if profiles is not None:
            seen = wavelengths_seen(self.setup.wavelengths, profiles.contrast) + profiles.shifts
            seen[:, np.isnan(profiles.on).all(axis=0)] = np.nan
        if curves and self.have_spectra:
            centres, errors = cloud_centres(self.setup, curves, self.bright, step)
            velocity, error = np.array([centres - self.rest, errors]) * SPEED_OF_LIGHT / self.rest
        reach = _CORE * self.setup.usual_line.width
        wing = 1 * (seen[1] > self.centre + reach) - (seen[2] < self.centre - reach)
        # A neighbour can hide one wing of a fibril, which then seems to move the other way.
        wing[wing * velocity < 0] = 0
        columns = dict(zip(("wavelength", "wavelength_min", "wavelength_max"), seen * u.AA, strict=True))
        columns |= {"velocity": velocity * u.km / u.s, "velocity_error": error * u.km / u.s}
        return columns | {"wing": wing.astype(np.int16)}

    def add_to(self, tracing: FibrilTracing, labels: np.ndarray, columns: dict[str, Any]) -> FibrilTracing:
        """Return the tracing with the ``columns`` of those of the ``labels`` that it has."""
        catalog = tracing.catalog.copy()
        known = np.isin(catalog["label"], labels)
        for name, values in columns.items():
            if known.all():
                catalog[name] = values[rows_of(labels, catalog["label"])]
            elif name in catalog.colnames:
                catalog[name][known] = values[rows_of(labels, catalog["label"][known])]
        inherited = tuple(dict.fromkeys([*tracing.inherited_columns, *columns]))
        return replace(tracing, catalog=catalog, inherited_columns=inherited, _measure_new=self)


def _centre_and_zero(setup: LineSetup, have_spectra: bool) -> tuple[float, float, str]:
    """Return the wavelength that parts the wings, the zero of velocity, and where that is from."""
    # Neither a scan of one wing nor a set of pictures shows where the line is.
    if setup.line is None or not have_spectra:
        if rest := setup.given_rest or setup.spectra.rest_wavelength:
            return rest, rest, "argument" if setup.given_rest else "cube"
        if not have_spectra:
            return setup.middle, np.nan, "none"
        warn("The scan does not show the core of a line, so the fibrils get no velocities. Give rest_wavelength.")
        return np.nan, np.nan, "none"
    usable = np.isfinite(setup.profile)
    centre = core_centre(setup.wavelengths[usable], setup.profile[usable], setup.line)
    rest, source = setup.reference(lambda: centre)
    # The mean profile of an emission line may be that of the moving fibrils themselves.
    return centre if setup.line.sign < 0 else rest, rest, source
