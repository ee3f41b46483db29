"""Images of the whole disk: tell them from others, and give them a pointing and a scale from their limb."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.arrays import finite_median, sample_at
from sunkit_fibril._utils.errors import ScaleError
from sunkit_fibril._utils.warnings import collecting, warn
from sunkit_fibril._world.disk.limb import ELLIPSE_COVERAGE, SMALLEST_RADIUS, Limb, find_limb
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers import axes, image_header
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.headers.dates import DATE_KEYS
from sunkit_fibril._world.headers.scale import Scale

# The Sun's radius in arcsec at 1 au, which it has on about this day.
_MEAN_RADIUS, _MEAN_DATE = 959.2, "2000-04-03T12:00:00"
# A field must span this share of the Sun's diameter to count as a whole disk.
_WHOLE = 0.9
# A stated scale agrees with the limb if it gives the Sun's radius within this fraction.
_SCALE_TOLERANCE = 0.05
_SECTORS, _MOST_SECTORS, _NEARLY_ALL_SECTORS = 12, 0.58, 0.8
# The Sun's rim has structure of 0.3 to 2% of its brightness unless that is stretched, and close-ups have 1.3 to 16%.
_FEATURELESS, _FAINT = 0.01, 0.025
# Towards the limb, darkening steepens by this factor (vignetting as r^4: 1.3), and radial slopes exceed the others.
_STEEPENING, _FORESHORTENING = 1.7, 1.05
# On a disk of fewer pixels in radius, a bright ring blends with the limb, and the scale would be over 1% off.
_RADIUS_FOR_SCALE = 110


def spans_the_disk(grid: SkyGrid) -> bool:
    """Tell whether the field is wide enough to hold the Sun, in enough pixels to find its limb."""
    radius = grid.solar_radius if grid.has_pointing else _MEAN_RADIUS
    sides = np.hypot(*grid.pixel_matrix)
    return bool((sides * grid.shape[::-1]).min() >= 2 * _WHOLE * radius and radius > 2 * SMALLEST_RADIUS * sides.max())


def disk_grid(data: NDArray[np.floating], grid: SkyGrid) -> SkyGrid | None:
    """
    Return a grid that says where the solar disk is in an image: its own, or else one made from its limb.

    The second has a nominal date, so it serves for distances from disk centre and not for coordinates.
    """
    if grid.has_pointing:
        return grid
    # Half the width will do, as the scale that comes with a picture is often a guess.
    if min(grid.shape) * grid.pixel_size < _MEAN_RADIUS or (limb := find_sun(data)) is None:
        return None
    dated = image_header(grid.cards | {"DATE-OBS": _MEAN_DATE}, grid.shape)
    return SkyGrid(_centred(dated, limb, rescale=True), grid.shape)


def header_with_limb(header: Cards, data: NDArray[Any], scale: Scale | None, name: str) -> Cards:
    """
    Return the `image_header`, with any scale or pointing that it lacks taken from the limb of a whole Sun.

    Any rotation is kept, and so is ``scale``. A warning that calls the image ``name`` says what was done.
    """
    try:
        cards = image_header(header, data.shape, scale=scale)
    except ScaleError as error:
        cards = _scaled_by_limb(header, data, error, name)
        found = f"its centre and its scale of {abs(cards['CDELT1']):.4g} arcsec a pixel"
    else:
        if (
            axes.has_pointing(cards)
            or "DATE-OBS" not in cards
            or not spans_the_disk(grid := SkyGrid(cards, data.shape))
        ):
            return cards
        if (limb := find_sun(data)) is None:
            return cards
        if abs(limb.radius * grid.pixel_size / cards["RSUN_OBS"] - 1) > _SCALE_TOLERANCE:
            warn(
                f"{name} looks like the whole Sun, but its limb gives {cards['RSUN_OBS'] / limb.radius:.4g} arcsec a "
                f"pixel, not {grid.pixel_size:.4g}, so it gets no pointing. Correct the scale, or leave it out."
            )
            return cards
        cards, found = _centred(cards, limb, rescale=False), "its centre"
    warn(
        f"{name} was taken for a picture of the whole Sun, and the limb gave {found}. North is assumed to "
        "be up, unless the header gives a rotation."
    )
    return cards | {"POINTING": "Measured from the limb"}


def _scaled_by_limb(header: Cards, data: NDArray[Any], error: ScaleError, name: str) -> Cards:
    """Return the cards of a whole Sun whose header gave this ``error``, or add to it why the limb is no help."""
    # The scale is only a trial, so warnings about it would mislead.
    with collecting():
        cards, limb = image_header(header, data.shape, scale=(1.0, 1.0)), find_sun(data)
    reason = str(error) if header.keys() - set(DATE_KEYS) else "it is a picture."
    if limb is None:
        raise ScaleError(f"{reason} No limb of the whole Sun was found in it." if "DATE-OBS" in cards else reason)
    if not limb.is_round:
        raise ScaleError(f"{reason} Its limb is not round: the diameters differ by {limb.flattening:.1%}.")
    if limb.radius < _RADIUS_FOR_SCALE:
        raise ScaleError(f"{reason} Its limb has a radius of only {limb.radius:.0f} pixels, too few for a scale.")
    if "DATE-OBS" not in cards:
        raise ScaleError(
            f"{name} has no usable plate scale. It shows the whole Sun, so its limb gives one if you say when it "
            "was taken, as in date='2011-03-06 08:26'. Or give the size of a pixel with scale=.",
            *("date", "time_pattern", "scale"),
        ) from None
    stated = math.sqrt(axes.pixel_area(axes.linear_part(header))) if axes.states_scale(header) else 1
    # A step of 1 is the standard's default, and one in pixels or micrometres says nothing of the sky.
    if math.isclose(stated, 1) or (header.get("CUNIT1") and np.isnan(axes.arcsec_per_unit(header)).all()):
        return _centred(cards, limb, rescale=True)
    if not math.isclose(measured := cards["RSUN_OBS"] / limb.radius, stated, rel_tol=_SCALE_TOLERANCE):
        raise ScaleError(f"{reason} Its limb gives {measured:.4g} arcsec a pixel, but its header gives {stated:.4g}.")
    return _centred(image_header(header, data.shape, scale=(stated, stated)), limb, rescale=False)


def find_sun(data: NDArray[Any]) -> Limb | None:
    """Return the limb in an image that may be of anything, such as a sunspot or a round field of view."""
    if not np.isfinite(data).any():
        return None
    if not np.isfinite(data).all():
        # A transparent or blank sky outlines the disk as well as a dark one.
        low, high = np.quantile(data[np.isfinite(data)], [0, 0.5])
        data = np.where(np.isfinite(data), data, min(low, 0, 2 * low - high))
    limb = find_limb(data)
    return limb if limb is not None and limb.coverage > ELLIPSE_COVERAGE and _is_a_sphere(data, limb) else None


def _centred(cards: Cards, limb: Limb, *, rescale: bool) -> Cards:
    cards = cards | {"CRPIX1": limb.centre.real + 1, "CRPIX2": limb.centre.imag + 1, "CRVAL1": 0.0, "CRVAL2": 0.0}
    matrix = axes.sky_matrix(cards)
    radius = limb.radius * math.sqrt(axes.pixel_area(matrix))
    if rescale:
        axes.set_matrix(cards, matrix * cards["RSUN_OBS"] / radius)
    else:
        cards["RSUN_OBS"] = radius
    cards.pop("WCSNAME", None)
    return cards


def _is_a_sphere(data: NDArray[Any], limb: Limb) -> bool:
    """Tell whether a round patch is bright, and has a rim whose structure is faint or is foreshortened."""

    def ring(inner: float, outer: float) -> NDArray[np.float64]:
        step = max(limb.radius / 500, 1)
        radii = np.arange(inner * limb.radius, outer * limb.radius, step)
        angles = np.linspace(0, 2 * np.pi, _SECTORS * math.ceil(2 * np.pi * radii.mean() / step / _SECTORS))
        return sample_at(data, limb.centre + radii * np.exp(1j * angles)[:, None])

    def by_sector(values: NDArray[np.float64]) -> NDArray[np.floating]:
        return values.reshape(_SECTORS, -1)

    rim = ring(0.93, 0.985)
    beyond = np.asarray(data)[::4, ::4][limb.zoomed(1 / 4).radial_distance(data[::4, ::4].shape) > 1.02]
    sky = np.quantile(beyond, 0.25) if beyond.size else np.inf
    inner, outer, edge = (finite_median(by_sector(part)) - sky for part in (ring(0.6, 0.7), ring(0.8, 0.85), rim))
    if not np.mean(inner > 0) >= _MOST_SECTORS:
        return False
    rim = np.nan_to_num(rim - finite_median(rim.T))
    noise, structure = (np.abs(rim[lag:] - rim[:-lag]).mean() for lag in (2, 12))
    if (contrast := (structure - noise) / np.nanmedian(inner)) < _FEATURELESS or rim.shape[1] < 6:
        return bool(contrast < _FEATURELESS)
    slopes = np.gradient(ndimage.gaussian_filter(rim, 1.0))
    along, across = (by_sector(np.abs(slope[:, 2:-2])).mean(axis=1) for slope in slopes)
    darkened = np.mean((outer < inner) & (outer - edge > _STEEPENING * (inner - outer))) >= _MOST_SECTORS
    # Structure this faint shows its foreshortening less clearly, so the limb darkening must confirm it.
    if contrast < _FAINT and darkened and np.median(across - _FORESHORTENING * along) > 0:
        return True
    return bool(np.mean(across > along) > _NEARLY_ALL_SECTORS)
