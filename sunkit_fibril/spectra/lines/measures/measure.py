"""Measure a line in every spectrum of a cube, without a model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril.spectra.lines.maps import KM_PER_S, SHIFT_COLOURS, LineMaps, MapMaker
from sunkit_fibril.spectra.lines.measures import kernels
from sunkit_fibril.spectra.lines.measures.calibration import Curves, calibrate, correct
from sunkit_fibril.spectra.lines.planes import is_h_alpha
from sunkit_fibril.spectra.lines.setup import LineSetup, Polarity, open_cube
from sunkit_fibril.spectra.lines.status import STATUS_TYPE, FitStatus

# The parabola takes the samples within this share of the mean profile's width from the lowest one.
_CORE_REACH = 0.15
# The least height of a line, in standard deviations of the noise of the whole field.
_ABOVE_FIELD_NOISE = 4.0


_MAPS = ("core_intensity", "core_width", "core_velocity", "cog_velocity", "dopplergram")


@dataclass(frozen=True, eq=False, repr=False)
class LineMeasures(LineMaps):
    """
    Maps of a line's shape and shift that assume no model, from `measure_line`. Positive velocities are redshifts.

    Where the status is ``REVERSED`` the Maps of the core are NaN. The centre of gravity and the bisectors keep their
    values there if they are measured on the outer sides of the line.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> measures = sf.measure_line(sf.data.simulate_scan(shape=(40, 60)).cube)
    >>> list(measures.bisectors), measures.core_intensity.unit
    ([0.3, 0.5, 0.7], Unit("ct"))
    """

    core_intensity: GenericMap
    """The intensity at the vertex of a parabola through the core, in the cube's unit."""
    core_velocity: GenericMap
    """The Doppler velocity of that vertex, in km/s."""
    cog_velocity: GenericMap
    """The Doppler velocity of the centre of gravity of the line, in km/s."""
    bisectors: dict[float, GenericMap]
    """For each level, the velocity of the point midway between the line's two sides, in km/s."""
    core_width: GenericMap
    """The width halfway between the core and the mean intensity at `core_width_offset`, in Angstrom."""
    dopplergram: GenericMap
    """The difference of the two wings at `wing_offset`, over their sum. It has a value even where no core is found."""
    core_width_offset: u.Quantity
    """The distance from each pixel's core at which its wings were read for `core_width`."""
    wing_offset: u.Quantity
    """The distance from the rest wavelength at which the wings were read for `dopplergram`."""

    main_maps = _MAPS[:4]
    _format = "LineMeasures", 2
    _lengths = (*LineMaps._lengths, "core_width_offset", "wing_offset")

    def _maps(self) -> dict[str, GenericMap]:
        maps = {name: getattr(self, name) for name in (*_MAPS, "status")}
        return maps | {f"bisector_{number}": smap for number, smap in enumerate(self.bisectors.values(), start=1)}

    def _plotted(self) -> list[GenericMap]:
        return [getattr(self, name) for name in _MAPS] + list(self.bisectors.values())[len(self.bisectors) // 2 :][:1]

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps in one FITS file."""
        self._write(path, overwrite, {}, bisector_levels=list(self.bisectors))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        stored, fields = cls._read(path)
        levels = enumerate(stored.attributes["bisector_levels"], start=1)
        bisectors = {level: fields.pop(f"bisector_{number}") for number, level in levels}
        return cls(**fields, bisectors=bisectors)


def measure_line(
    cube: NDCube,
    *,
    window: u.Quantity | Literal["all"] | None = None,
    rest_wavelength: u.Quantity | None = None,
    quiet_sun: Any = None,
    polarity: Polarity = "auto",
    bisector_levels: Sequence[float] = (0.3, 0.5, 0.7),
    core_width_offset: u.Quantity | None = None,
    wing_offset: u.Quantity | None = None,
    normalise_planes: Any = False,
    clean: bool = True,
    align: bool = True,
) -> LineMeasures:
    """
    Measure the core, centre of gravity, bisectors, core width and wing Dopplergram of a line in each pixel.

    None of them assumes a model, and three wavelengths across the core are enough. If five or more wavelengths sample
    the core coarsely, the velocities are calibrated against the scan's own line profile.

    Parameters
    ----------
    cube, window, quiet_sun, normalise_planes, clean, align
        As for `fit_line`.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The zero of velocity. The default is the cube's own, or else the core of the quiet Sun's mean profile.
    polarity : {"auto", "absorption", "emission"}, optional
        The kind of line in all pixels. "auto" takes that of the mean profile.
    bisector_levels : sequence of `float`, optional
        The levels of the bisectors, between 0 (the core) and 1 (the lower of the two ends of the window).
    core_width_offset : `~astropy.units.Quantity`, optional
        The core width is measured halfway between the core and the mean intensity at this distance on either side.
        The default is 1 Angstrom, or as far as the window reaches.
    wing_offset : `~astropy.units.Quantity`, optional
        The Dopplergram compares the intensities at this distance on either side of the rest wavelength. The default
        is half the width of the mean profile.

    Returns
    -------
    `LineMeasures`
        Pixels that cannot be measured are NaN, and ``status`` gives the reason.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> five_points = [6562.2, 6562.4, 6562.8, 6563.2, 6563.4] * u.AA
    >>> cube = sf.data.simulate_scan(shape=(40, 60), wavelengths=five_points).cube
    >>> measures = sf.measure_line(cube, bisector_levels=[0.5], wing_offset=0.4 * u.AA)
    >>> measures.bisectors[0.5].unit
    Unit("km / s")
    """
    levels, spectra = _checked_levels(bisector_levels), open_cube(cube, align)[1]
    setup = LineSetup(spectra, window, rest_wavelength, quiet_sun, polarity, normalise_planes, clean)
    middle, line, every = setup.middle, setup.usual_line, setup.spectra.wavelengths
    (first, last), centre, width, sign = setup.wavelengths[[0, -1]], line.centre, line.width, line.sign
    reach, scanned = max(min(centre - first, last - centre), width / 2), min(centre - every[0], every[-1] - centre)
    width_offset = _offset(core_width_offset, "core_width_offset", min(1.0, reach), scanned)
    wing = _offset(wing_offset, "wing_offset", width / 2, scanned)
    measure = partial(
        kernels.measure_profiles,
        sign=sign,
        window=(first - middle, last - middle),
        core_reach=float(_CORE_REACH * width),
        width_offset=width_offset,
        wings=np.zeros((2, 1)),
        levels=levels,
        field_noise=0.0,
    )
    own, sample = replace(line, centre=centre - middle), setup.survey.sample[setup.band]
    calibration = calibrate(setup.wavelengths - middle, sample, own, sign < 0 and is_h_alpha(centre), measure)
    noise = 0.0 if calibration else setup.typical_noise
    measure = partial(measure, every - middle, field_noise=noise)

    def line_centre() -> float:
        # The quiet Sun takes a pass of its own, since the Dopplergram needs the rest wavelength first.
        profile = setup.check_quiet(setup.mean_of(setup.quiet))
        mean = measure(profile[:, None].astype(np.float32), levels=np.array([0.5]), field_noise=0.0)
        correct(mean[: kernels.BISECTORS], calibration)
        # The highest point of a self-reversed emission line is not its centre.
        offset = mean[kernels.CORE_X if sign < 0 else kernels.BISECTORS, 0]
        return middle + offset if np.isfinite(offset) else centre

    rest, source = setup.reference(line_centre)
    images, status = _measure_cube(setup, measure, calibration, levels, rest - middle, wing)
    setup.flag_filled_cores(status, images[1])
    cards = {"MODEL": "none", "WIDTHOFF": width_offset, "WINGOFF": wing, "VELCALIB": bool(calibration)}
    make = MapMaker(setup, status, rest, source, **cards)
    core, core_x, core_width = np.where(status == 0, images[:3], np.float32("nan"))
    make.add("core_intensity", core, "Core intensity", spectra.unit, "gray")
    make.add_velocity("core_velocity", core_x, "Core velocity")
    make.add("core_width", core_width, "Core width", u.AA, "magma")
    make.add_velocity("cog_velocity", images[3], "Centre-of-gravity velocity")
    make.add("dopplergram", images[4].copy(), "Dopplergram", "", SHIFT_COLOURS)
    bisectors = {
        level: make.make(make.velocity(x), f"Bisector velocity at {level:g}", KM_PER_S, SHIFT_COLOURS, BISLEVEL=level)
        for level, x in zip(levels.tolist(), images[5:], strict=True)
    }
    return LineMeasures(
        **make.fields, bisectors=bisectors, core_width_offset=width_offset * u.AA, wing_offset=wing * u.AA
    )


def _checked_levels(bisector_levels: Sequence[float]) -> np.ndarray:
    levels = np.unique(np.asarray(bisector_levels, dtype=float))
    if not np.all((levels > 0) & (levels < 1)):
        raise ValueError(f"bisector_levels must lie between 0 (the core) and 1 (the wings), not {bisector_levels}.")
    return levels


def _offset(given: u.Quantity | None, name: str, default: float, scanned: float) -> float:
    if given is None:
        return float(default)
    # The line is seldom quite in the middle of a scan whose ends the observer names.
    if (offset := positive_value(given, u.AA, name)) > 1.25 * scanned:
        raise ValueError(f"{name} is {given}, but the scan reaches {scanned:.3f} Angstrom from the line. Give less.")
    return offset


def _measure_cube(
    setup: LineSetup, measure: Any, calibration: Curves, levels: np.ndarray, rest_offset: float, wing: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return images of the core's intensity, offset and width, centre of gravity, Dopplergram and bisectors."""
    shape, sign = setup.spectra.grid.shape, setup.usual_line.sign
    images, status = np.empty((5 + len(levels), *shape), np.float32), np.empty(shape, STATUS_TYPE)

    def measure_block(block: np.ndarray, deviations: np.ndarray | None, rows: slice) -> None:
        shifts = 0.0 if setup.shifts is None else setup.shifts[rows].ravel()
        raw = measure(block, wings=rest_offset - shifts + np.array([[-wing], [wing]]))
        status[rows] = _judge(setup, block, raw, levels).reshape(-1, shape[1])
        correct(raw, calibration)
        blue, red = raw[kernels.BLUE_WING], raw[kernels.RED_WING]
        # A redshift brightens the blue wing of a dip, and the red wing of a peak.
        dopplergram = sign * (red - blue) / np.where(red + blue > 0, red + blue, np.nan)
        measured = raw[[kernels.CORE_VALUE, kernels.CORE_X, kernels.CORE_WIDTH, kernels.GRAVITY_X]]
        images[:, rows] = np.vstack([measured, dopplergram, raw[kernels.BISECTORS :]]).reshape(
            len(images), -1, shape[1]
        )

    setup.map_blocks(measure_block, "Measuring", slice(0, len(setup.spectra.wavelengths)))
    return images, status


def _judge(setup: LineSetup, block: np.ndarray, raw: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the status of each pixel, and set the centres of gravity and bisectors that it rules out to NaN."""
    sign = setup.usual_line.sign
    core, depth = -sign * raw[kernels.CORE_VALUE], sign * (raw[kernels.CORE_VALUE] - raw[kernels.TOP])
    faint = depth < _ABOVE_FIELD_NOISE * setup.typical_noise
    failures = {
        FitStatus.MASKED: raw[kernels.POINTS] == 0,
        FitStatus.TOO_FEW_POINTS: raw[kernels.POINTS] < 3,
        FitStatus.OUTSIDE_WINDOW: np.isnan(raw[kernels.CONTRAST]),
        FitStatus.NO_LINE: faint | (raw[kernels.CONTRAST] < kernels.SIGNIFICANT),
        FitStatus.DEGENERATE: np.isnan(raw[kernels.CORE_X]),
    }
    status = np.select(list(failures.values()), [flag.value for flag in failures])
    outer = raw[[kernels.GRAVITY_X, *range(kernels.BISECTORS, len(raw))]]
    outer[:, status != 0] = np.nan

    found = setup.core_tests.reversals(block[setup.band], sign)
    pixels = np.flatnonzero(np.isfinite(found[0]))
    # A reversal looks like noise to the test of significance. Unlike noise, it crosses its range only four times.
    spectra = block[setup.band, pixels]
    crossings = np.nansum(np.abs(np.diff(spectra, axis=0)), axis=0) / (
        np.fmax.reduce(spectra) - np.fmin.reduce(spectra)
    )
    status[pixels[(crossings < 8) | (status[pixels] == 0)]] = FitStatus.REVERSED
    # The kernel passes over a reversal that stays low, and a bisector must lie above both minima.
    crest, trough = (found[:, pixels] - core[pixels]) / depth[pixels]
    both_sides = (crest < kernels.HIGHEST_REVERSAL) & (np.append(1, levels)[:, None] > trough)
    outer[:, pixels] = np.where(both_sides, outer[:, pixels], np.nan)
    raw[kernels.GRAVITY_X], raw[kernels.BISECTORS :] = outer[0], outer[1:]
    return status
